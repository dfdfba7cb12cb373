"""Which tools are slowest, and which fail?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.frames import TIMES, Row, top
from episodic_analysis.analyses.grouping import (
    BARS,
    MANY,
    by_time_chart,
    described,
    grouping,
    with_names,
)
from episodic_analysis.analyses.sample_sizes import is_rough, rough_note
from episodic_analysis.analyses.tools.groups import TAKEN, UNRATED, tool_groups
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, duration, listing, percent, plural, usd
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals

_OWN = ("tool", "command", "phase", "agent", "agent_type", *TIMES)
_MEASURE = Measure(
    "failed",
    "failed_per_run",
    "failed calls a run",
    "failed calls a run",
    "the total",
    new="has begun to fail",
    unchanged="nothing fails more often",
    beside=("error_rate", "p95_ms", "timed"),
)
_SLOWER = 1.5


@shows_titles
def tool_performance(
    log: Log, by: str | Sequence[str] = ("tool", "command"), baseline: Log | None = None
) -> Report:
    """Which tools are slowest, and which fail?

    One row a group, the largest `work_ms` first. `by` takes tool, command, phase, agent,
    agent_type, day, week, ticket, run_id, status or a label. `error_rate` is `failed` over
    `rated`, the calls that worked or failed. `work_ms` is `total_ms` without the waits that hide
    in gaps between lines, and `lost_ms` its part in failed calls. `top_error` is their most common
    message. The percentiles are of `timed` calls. The results put `tokens` in the context, and
    carrying them cost `cost_usd`.

    >>> ea.tool_performance(ea.sample(), by="tool").table.tool[0]
    'run_tests'
    """
    require_logs(log, baseline)
    keys, of_runs = grouping(log, by, _OWN, TAKEN)
    table = tool_groups(log, keys, of_runs)
    if table.empty:
        headline = why_empty(log, "These runs have no tool calls.")
    else:
        headline = _headline(table, keys)
    shown, notes = [*keys, *_shown(table)], _notes(table, keys)
    title = "Tool performance"
    if keys != ["tool", "command"]:
        title += f" by {listing(keys)}"
    report = Report(title, table, headline, notes, lambda: _chart(table, keys, headline), shown)
    if baseline is None:
        return report
    before = tool_groups(baseline, *grouping(baseline, by, _OWN, TAKEN))
    report = against(report, totals(log).runs, before, totals(baseline).runs, keys, _MEASURE)
    return replace(report, headline=report.headline + _slowed(report.table, keys))


def _shown(table: pd.DataFrame) -> list[str]:
    counts = ["calls", "rated"] if (table["rated"] < table["calls"]).any() else ["calls"]
    times = ["p50_ms", "p95_ms", "work_ms", "lost_ms"]
    return [*counts, "failed", "error_rate", *times, "cost_usd", "top_error"]


def _headline(table: pd.DataFrame, keys: list[str]) -> str:
    failing, slow = top(table, "failed"), top(table, "work_ms")
    if failing:
        text = f"{described(failing, keys)} has the most failures ({_failures(failing)})"
    elif rated := table["rated"].sum():
        text = f"No tool call failed, of {count(rated)} with an outcome"
    else:
        text = f"The logs give no outcome for {plural(table['calls'].sum(), 'tool call')}"
    if not slow:
        return f"{text}." if table["timed"].any() else f"{text}; no call is timed."
    time = f"about {duration(slow['work_ms'])}" if slow["gaps"] else duration(slow["work_ms"])
    if failing and described(failing, keys) == described(slow, keys):
        return f"{text} and takes the most time ({time})."
    calls = plural(slow["timed"], "call" if slow["timed"] == slow["calls"] else "timed call")
    return f"{text}; {described(slow, keys)} takes the most time ({time} in {calls})."


def _failures(row: Row) -> str:
    failed = count(row["failed"])
    if pd.isna(row["error_rate"]):
        return f"{failed} of {plural(row['calls'], 'call')}, the rest with no outcome logged"
    calls = plural(row["rated"], "call" if row["rated"] == row["calls"] else "rated call")
    return f"{failed} of {calls}, {percent(row['error_rate'])}"


def _slowed(table: pd.DataFrame, keys: list[str]) -> str:
    firm = table[~is_rough(table["timed"]) & ~is_rough(table["baseline_timed"])]
    slower = firm[firm["p95_ms"] >= _SLOWER * firm["baseline_p95_ms"]]
    if not (most := top(slower.assign(rise=slower["p95_ms"] - slower["baseline_p95_ms"]), "rise")):
        return ""
    before, now = duration(most["baseline_p95_ms"]), duration(most["p95_ms"])
    return f" The p95 of {described(most, keys)} rose from {before} to {now}."


def _notes(table: pd.DataFrame, keys: list[str]) -> list[str]:
    notes = []
    if piped := table["piped"].sum():
        notes.append(
            f"{plural(piped, 'call')} went through a pipe, which hides an exit status, so some may "
            "have failed unseen."
        )
    reasons = {name: name for name in UNRATED} | {"no_outcome": "with no outcome logged"}
    unrated = [f"{count(table[n].sum())} {why}" for n, why in reasons.items() if table[n].any()]
    if unrated:
        notes.append(f"Calls that no error rate counts: {listing(unrated)}.")
    if empty := table["no_match"].sum():
        notes.append(f"{plural(empty, 'search', 'searches')} found nothing, which is no failure.")
    if table["timed"].any() and (untimed := (table["calls"] - table["timed"]).sum()):
        notes.append(f"{plural(untimed, 'call')} had no duration logged, or only a long wait.")
    if gaps := table["gaps"].sum():
        notes.append(
            f"For {plural(gaps, 'call')} the log gives only the gap between two lines, which can "
            "hide a wait. The percentiles include such waits. Work and lost time count each gap as "
            "at most the median of calls like it, unless the call ran a subagent."
        )
    if most := top(table, "cost_usd"):
        notes.append(
            "The cost is that of carrying the results in the context. It is highest for "
            f"{described(most, keys)}, at {usd(most['cost_usd'])}."
        )
    if ((table["failed"] > 0) & table["error_rate"].isna()).any():
        notes.append("A tool has no error rate where the log marks none of its calls as working.")
    return notes + rough_note(table, keys)


def _chart(table: pd.DataFrame, keys: list[str], title: str) -> Any:
    tooltip = ["calls", "error_rate", "p50_ms", "p95_ms", "cost_usd", "top_error", "example_run_id"]
    if set(keys) & set(TIMES):
        value, axis = ("failed", "failed calls") if table["failed"].any() else ("calls", "calls")
        return by_time_chart(table, keys, value=value, title=title, axis=axis, tooltip=tooltip)
    timed = table["work_ms"].any()
    whole, lost, axis = ("work_ms", "lost_ms", "time") if timed else ("calls", "failed", "calls")
    table = table.head(BARS) if len(table) > MANY else table
    named, bad = with_names(table, keys), table[lost].fillna(0)
    stack = "time_ms" if timed else "number"
    parts = pd.concat(
        [
            named.assign(outcome="failed", **{stack: bad}),
            named.assign(outcome="other calls", **{stack: table[whole] - bad}),
        ]
    )
    return charts.bars(
        parts[parts[stack] > 0],
        label="group",
        value=stack,
        color="outcome" if bad.any() else None,
        title=title,
        axis=axis,
        tooltip=tooltip,
    )
