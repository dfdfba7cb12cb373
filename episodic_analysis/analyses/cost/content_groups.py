"""The cost of each group of things in the context, with rows for the rest of what was spent."""

from collections.abc import Mapping
from typing import Any

import ibis
import pandas as pd

from episodic_analysis.analyses.cost.context_in_span import context_in_span
from episodic_analysis.analyses.cost.groups import with_run_labels
from episodic_analysis.analyses.cost.parts import PARTS, Part
from episodic_analysis.analyses.frames import TIMES, fetch, largest_first
from episodic_analysis.analyses.grouping import CONTENT_KEYS, OF_RESULTS, key_column
from episodic_analysis.log import Log
from episodic_analysis.schema import TOKENS
from episodic_analysis.selection.log_tables import charges

CONTENTS = {
    "starting context": PARTS["starting context"],
    "tool result": Part(
        "carrying tool results in the context",
        "Read parts of files, filter long output, or hand searches to a subagent.",
    ),
    "model output": Part(
        "sending the models' earlier output back to them",
        "Compact sooner, start a new run for a new task, or lower the reasoning effort.",
    ),
    "prompt": Part("carrying later prompts in the context", "Name a file instead of pasting it."),
    "attachment": Part(
        "carrying attachments and other added text in the context",
        "Shorten what hooks, reminders and open files add.",
    ),
    "summary": Part(
        "carrying the summaries that compactions left", "Start a new run for a new task."
    ),
    "output": PARTS["output"],
    "unattributed": PARTS["unattributed"],
}
_INPUTS = [name for name in TOKENS if name != "output_tokens"]
_SUMS = ("cost_usd", "items", "tokens", *TOKENS, "llm_calls", "unpriced_calls")
COLUMNS = [
    "cost_usd", "share", "runs", "cost_per_run", *_SUMS[1:], "counted_usd", "example_run_id",
    "example_step", "remedy",
]  # fmt: skip
# The example is the largest of these numbers: its size, then its step. So ties are broken alike.
_STEPS, _DIGITS = 10**7, 19


def content_groups(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    """`keys` include `content`. Named tools, commands or targets come before the other rows."""
    own = [key for key in keys if key not in of_runs and key != "part"]
    charged = ibis.union(_things(log, own), *_other_charges(log, own))
    runs = log.runs.select(**{"run_id": "run_id", "counted": "counted", **of_runs})
    rows = charged.join(runs, "run_id")
    example = (rows.largest + 10 ** (_DIGITS - 1)).cast("string") + rows.run_id
    table = fetch(
        rows.group_by([key for key in keys if key != "part"]).aggregate(
            **{name: rows[name].sum() for name in _SUMS},
            runs=rows.count(where=rows.counted),
            counted_usd=rows.cost_usd.sum(where=rows.counted),
            example=example.max(),
        )
    )
    table = table[(table[list(_SUMS)] > 0).any(axis=1)]
    calls = ["llm_calls", "unpriced_calls"]
    table[calls] = table[calls].fillna(0).astype(int)
    examples = table["example"].astype("string")
    table = table.assign(
        share=table["cost_usd"] / (table["cost_usd"].sum() or float("nan")),
        cost_per_run=table["counted_usd"] / table["runs"].where(table["runs"] > 0),
        example_run_id=examples.str[_DIGITS:],
        example_step=examples.str[:_DIGITS].astype("Int64") % _STEPS,
        remedy=table["content"].map({name: kind.remedy for name, kind in CONTENTS.items()}),
        part=table["content"].where(table["content"].isin(PARTS), "context growth"),
        is_named=table[[key for key in keys if key in OF_RESULTS]].notna().any(axis=1),
    )
    return largest_first(table, ["is_named", "cost_usd", "tokens"], keys)[[*keys, *COLUMNS]]


def _things(log: Log, keys: list[str]) -> ibis.Table:
    """One row for each run and group, from `context`."""
    things = with_run_labels(log, context_in_span(log), keys)
    if log._span and set(keys) & set(TIMES):  # what entered earlier counts on the span's first day
        first_day = pd.Timestamp(log._span[0]).tz_convert(log.tz).date()
        things = things.mutate(day=(things.day < first_day).ifelse(first_day, things.day))
    size = (things.cost_usd * 1e5).round().cast("int64").coalesce(things.tokens // 1000)
    sums = {name: things[name].sum() for name in ("cost_usd", "tokens", *_INPUTS)}
    sums |= {"items": things.count(), "largest": (size * _STEPS + things.step).max()}
    by = [key_column(things, key).name(key) for key in ("run_id", *keys)]
    return _aligned(things.aggregate(by=by, **sums), keys, {name: name for name in sums})


def _other_charges(log: Log, keys: list[str]) -> list[ibis.Table]:
    """The same for output, and for what `context` doesn't hold, from `spend`."""
    spend = with_run_labels(log, charges(log), keys)
    is_left = spend.conversation.isnull()
    input_usd = spend.starting_context_usd + spend.context_growth_usd
    has_output = spend.output_tokens.notnull()
    amounts = {
        "output": {
            "cost_usd": spend.output_usd.sum(),
            "output_tokens": spend.output_tokens.sum(),
            "llm_calls": spend.count(where=spend.is_call & has_output),
        },
        "unattributed": {
            "cost_usd": (spend.unattributed_usd + is_left.ifelse(input_usd, 0)).sum(),
            **{name: spend[name].sum(where=is_left) for name in _INPUTS},
            "llm_calls": spend.count(where=spend.is_call & ~has_output),
            "unpriced_calls": spend.count(where=spend.unpriced),
        },
    }
    of_charges = [key for key in ("run_id", *keys) if key not in CONTENT_KEYS]
    wide = spend.aggregate(
        by=[key_column(spend, key).name(key) for key in of_charges],
        **{f"{content} {n}": x for content, sums in amounts.items() for n, x in sums.items()},
    )
    tables = []
    for content, sums in amounts.items():
        rows = wide.mutate(content=ibis.literal(content))
        holds = ibis.or_(*(rows[f"{content} {name}"] > 0 for name in sums))
        tables.append(_aligned(rows.filter(holds), keys, {n: f"{content} {n}" for n in sums}))
    return tables


def _aligned(table: ibis.Table, keys: list[str], sums: Mapping[str, str]) -> ibis.Table:
    """Give a table every key and sum, with nulls for those that it lacks."""
    columns: dict[str, Any] = {
        key: table[key] if key in table.columns else ibis.null("string")
        for key in ("run_id", *keys)
    }
    for name in (*_SUMS, "largest"):
        kind = "float64" if name == "cost_usd" else "int64"
        columns[name] = table[sums[name]].cast(kind) if name in sums else ibis.null(kind)
    return table.select(**columns)
