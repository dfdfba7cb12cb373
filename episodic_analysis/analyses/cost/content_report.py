"""The words and chart of a cost breakdown by what filled the context."""

from typing import Any

import pandas as pd

from episodic_analysis.analyses.cost.content_groups import CONTENTS
from episodic_analysis.analyses.frames import TIMES, Row, largest_first, rows_of
from episodic_analysis.analyses.grouping import (
    BARS,
    CHANGING_LABELS,
    CONTENT_KEYS,
    OF_RESULTS,
    by_time_chart,
    described,
    group_name,
    with_names,
)
from episodic_analysis.display import charts
from episodic_analysis.display.shown_rows import ROWS
from episodic_analysis.display.words import compact, listing, percent, plural, usd

# A thing stays in the context while these change.
_AT_ENTRY = ("phase", "model", *TIMES, *CHANGING_LABELS)
_NAMES = {
    "starting context": "the starting context",
    "model output": "the models' earlier output",
    "summary": "summaries",
}


def content_headline(table: pd.DataFrame, keys: list[str], *, is_archive: bool) -> str:
    things = table[table["items"] > 0]
    if things.empty:
        text = "These runs have no token counts for each request, to tell what filled the context."
        return text + (" If an older version archived them, add them again." if is_archive else "")
    named = [key for key in keys if key in OF_RESULTS]
    is_priced = things["cost_usd"].any()
    if named:
        candidates = things[things[named].notna().any(axis=1)]
    else:
        candidates = table[table["content"] != "unattributed"] if is_priced else things
    if candidates.empty:
        text = f"No tool result in the context has a {named[0]}."
        needs_key = is_archive and "target" in named
        return f"{text} An archive needs its key to show them." if needs_key else text
    [top] = rows_of(largest_first(candidates, ["cost_usd", "tokens"], []).head(1))
    subject = _subject(top, keys)
    if not is_priced:
        return (
            f"The cost of the context is unknown, as its requests have no price. Of its "
            f"{compact(things['tokens'].sum())} tokens, the most, {compact(top['tokens'])}, "
            f"came from {subject}."
        )
    spent = f"Of the {usd(table['cost_usd'].sum())} spent"
    amount = f"{percent(top['share'])} ({usd(top['cost_usd'])})"
    if not named:
        doing = CONTENTS[top["content"]].description + _within(top, keys)
        return f"{spent}, the largest share, {amount}, went on {doing}."
    unnamed = things[(things["content"] == "tool result") & things[named].isna().all(axis=1)]
    if (other_usd := unnamed["cost_usd"].sum()) > candidates["cost_usd"].sum():
        return (
            f"{spent}, {usd(other_usd)} went on carrying tool results that name no {named[-1]}, "
            f"and only {usd(candidates['cost_usd'].sum())} on those that do. Of these, {subject} "
            f"cost most, {usd(top['cost_usd'])}."
        )
    others = listing([named[-1], *(key for key in keys if key not in (*CONTENT_KEYS, "part"))])
    return (
        f"{spent}, {amount} went on carrying {subject} in the context, more than for any other "
        f"{others}: {compact(top['tokens'])} tokens in {plural(top['items'], 'result')}. "
        f"The most expensive is step {top['example_step']} of run {top['example_run_id']}."
    )


def _subject(row: Row, keys: list[str]) -> str:
    named = [key for key in keys if key in OF_RESULTS and not pd.isna(row[key])]
    if not named:
        return _NAMES.get(row["content"], f"{row['content']}s") + _within(row, keys)
    calls = [key for key in named if key != "target"]
    parts = [f"the results of {described(row, calls)}"] if calls else []
    if "target" in named:
        parts.append(group_name(row, ["target"]))
    return " on ".join(parts) + _within(row, keys)


def _within(row: Row, keys: list[str]) -> str:
    others = [key for key in keys if key not in (*CONTENT_KEYS, "part")]
    is_dated = set(others) & set(TIMES) and row["items"]
    lead = "counting all later requests, for what entered on " if is_dated else ""
    return f" ({lead}{described(row, others)})" if others else ""


def content_notes(table: pd.DataFrame, keys: list[str], *, is_archive: bool) -> list[str]:
    if not table["items"].any():
        return []
    notes = [
        "Every request sends the context again, so a thing costs its tokens on each request until "
        "a compaction. Output is what the models wrote, and model output is the cost of sending "
        "it back to them."
    ]
    named = [key for key in keys if key in OF_RESULTS]
    rest = table[table[named].isna().all(axis=1) & (table["cost_usd"] > 0)]
    if named and len(rest):
        costs = rest.groupby("content")["cost_usd"].sum().sort_values(ascending=False)
        names = {"tool result": f"results with no {named[0]}"}
        amounts = [f"{names.get(str(name), name)} {usd(cost)}" for name, cost in costs.items()]
        notes.append(f"The rest of the cost: {listing(amounts, len(amounts))}.")
    if at_entry := [key for key in keys if key in _AT_ENTRY]:
        notes.append(
            f"A thing's whole cost counts under the {listing(at_entry)} in which it entered the "
            "context."
        )
    if is_archive and table["cost_usd"][table["content"] == "unattributed"].any():
        notes.append("The input of runs that an older version archived is unattributed.")
    return notes


def content_columns(table: pd.DataFrame, keys: list[str]) -> list[str]:
    if not table["items"].any():
        return ["content", "cost_usd", "share"]
    figures = ["cost_usd", "share", "runs", "items", "tokens"]
    if not set(keys) & set(OF_RESULTS):
        return [*keys, *figures, "remedy"]
    # Where every row that is shown is a tool result, saying so only takes room.
    is_mixed = (table["content"].head(ROWS + 3) != "tool result").any()
    shown = [key for key in keys if key != "content" or is_mixed]
    return [*shown, *figures, "example_step", "example_run_id"]


def content_chart(table: pd.DataFrame, keys: list[str], title: str) -> Any:
    if named := [key for key in keys if key in OF_RESULTS]:
        table = table[table[named].notna().any(axis=1)]
    things = table[table["items"] > 0]
    if things.empty:
        return None
    value, axis = ("cost_usd", "cost") if things["cost_usd"].any() else ("tokens", "tokens")
    common: dict[str, Any] = {"value": value, "title": title, "axis": axis}
    common["tooltip"] = ["share", "runs", "items", "example_run_id", "example_step"]
    table = table[table[value] > 0]
    if set(keys) & set(TIMES):
        return by_time_chart(table, keys, **common | {"axis": f"{axis} of what entered then"})
    return charts.bars(with_names(table.head(BARS), keys), label="group", **common)
