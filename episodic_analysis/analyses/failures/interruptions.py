"""Where did a person stop the agent, and what did they say?"""

from typing import Any

import pandas as pd

from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.frames import fetch
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, listing, plural, usd
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.stops import in_context, stops
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals

_SHOWN = ["run_id", "step", "kind", "tool", "command", "said", "cost_usd"]
_NO_CALL = "no tool call yet"


@shows_titles
def interruptions(log: Log) -> Report:
    """Where did a person stop the agent, and what did they say?

    One row a stop, the most expensive first. `kind` is interrupted or refused. `tool` and `command`
    are the call that was refused, or the last one before an interruption. `said` is read from the
    log and masked. `cost_usd` is what was spent since the person last wrote or stopped the agent.

    >>> ea.interruptions(ea.sample().where(ticket="BILL-482")).headline
    'The logs mark no interruption, and no call that a person refused.'
    """
    require_logs(log)
    found = in_context(log, stops(log))
    table = found.sort_values("cost_usd", ascending=False, kind="stable", ignore_index=True)
    table = table[[*_SHOWN, "file", "line"]]
    if table.empty:
        nothing = "The logs mark no interruption, and no call that a person refused."
        return Report("Interruptions", table, why_empty(log, nothing), _by_rule(log, 0))
    headline = _headline(log, table)
    notes = [
        "The cost is what was spent since the person last wrote or stopped the agent. "
        "Not all of that work was lost.",
        "Read a stop with log.run(run_id).transcript(around=step).",
    ]
    if unpriced := table["cost_usd"].isna().sum():
        notes.append(f"The cost before {plural(unpriced, 'stop')} is unknown.")
    notes += _by_rule(log, (table["kind"] == "refused").sum())
    return Report("Interruptions", table, headline, notes, lambda: _chart(table, headline), _SHOWN)


def how_often(found: pd.DataFrame) -> str:
    """Count stops in words, as in "2 interruptions and 1 refusal"."""
    kinds = found["kind"].value_counts()
    nouns = {"interrupted": "interruption", "refused": "refusal"}
    return listing(plural(kinds[kind], noun) for kind, noun in nouns.items() if kind in kinds)


def _headline(log: Log, table: pd.DataFrame) -> str:
    runs = plural(max(totals(log).runs, table["run_id"].nunique()), "run")
    text = f"People stopped the agent in {count(table['run_id'].nunique())} of {runs}"
    text += f", with {how_often(table)}"
    if spent := table["cost_usd"].sum():
        at_least = "at least " if table["cost_usd"].isna().any() else ""
        text += f", after {at_least}{usd(spent)} of work"
    tools = table["tool"].value_counts()
    if len(tools) and tools.iloc[0] > 1 and not (tools.iloc[1:] == tools.iloc[0]).any():
        text += f"; most often it was using {tools.index[0]} ({plural(tools.iloc[0], 'time')})"
    return f"{text}."


def _by_rule(log: Log, by_people: int) -> list[str]:
    calls = log.tool_calls
    refused = fetch(calls.aggregate(calls=calls.count(where=calls.outcome == "refused")))
    if others := refused["calls"][0] - by_people:
        return [f"Left out: {plural(others, 'call')} that a permission rule refused."]
    return []


def _chart(table: pd.DataFrame, title: str) -> Any:
    tool = table["tool"].astype("string").fillna(_NO_CALL)
    doing = (tool + ": " + table["command"].astype("string")).fillna(tool)
    groups = table.assign(doing=doing).groupby(["doing", "kind"], as_index=False)
    rows = groups.agg(stops=("step", "size"), example_run_id=("run_id", "first"))
    return charts.bars(
        rows,
        label="doing",
        value="stops",
        color="kind",
        title=title,
        axis="times stopped",
        tooltip=["example_run_id"],
    )
