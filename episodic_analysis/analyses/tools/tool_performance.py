"""Which tools are slowest, and which fail?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.frames import TIMES, top
from episodic_analysis.analyses.grouping import (
    BARS,
    MANY,
    described,
    grouping,
    with_names,
)
from episodic_analysis.analyses.run_counts import count_runs, why_empty
from episodic_analysis.analyses.sample_sizes import is_rough, rough_note
from episodic_analysis.analyses.tools.groups import SHOWN, TAKEN, tool_groups
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, duration, listing, percent, plural
from episodic_analysis.log import Log, require_logs

_OWN = ("tool", "command", "phase", "agent", *TIMES)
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


def tool_performance(
    log: Log, by: str | Sequence[str] = ("tool", "command"), baseline: Log | None = None
) -> Report:
    """Which tools are slowest, and which fail?

    One row a group, the largest `total_ms` first. `by` takes tool, command, phase, agent, day,
    week, ticket, run_id, status or a label. `errors` is as logged, and includes the `refused`.
    `error_rate` is `failed` over `rated`, and neither counts refusals. `lost_ms` is the time in
    failed calls, and `top_error` their most common message. The percentiles are of `timed` calls.

    >>> ea.tool_performance(ea.sample(), by="tool").table.tool[0]
    'run_tests'
    """
    require_logs(log, baseline)
    keys, of_runs = grouping(log, by, _OWN, TAKEN)
    table = tool_groups(log, keys, of_runs)
    if table.empty:
        headline = why_empty(log, "These logs have no tool calls.")
    else:
        headline = _headline(table, keys)
    shown = [*keys, *(name for name in SHOWN if name != "refused" or table[name].any())]
    notes = _notes(table, keys)
    title = "Tool performance" + f" by {listing(keys)}" * (keys != ["tool", "command"])
    report = Report(title, table, headline, notes, lambda: _chart(table, keys, headline), shown)
    if baseline is None:
        return report
    before = tool_groups(baseline, *grouping(baseline, by, _OWN, TAKEN))
    report = against(
        report, count_runs(log).runs, before, count_runs(baseline).runs, keys, _MEASURE
    )
    return replace(report, headline=report.headline + _slowed(report.table, keys))


def _headline(table: pd.DataFrame, keys: list[str]) -> str:
    failing, slow = top(table, "failed"), top(table, "total_ms")
    worst, slowest = (row and described(row, keys) for row in (failing, slow))
    calls = plural(table["calls"].sum(), "tool call")
    if failing:
        of = f"{plural(failing['rated'], 'call')}, {percent(failing['error_rate'])}"
        if pd.isna(failing["error_rate"]):
            of = f"{plural(failing['calls'], 'call')}, the rest with no outcome logged"
        text = f"{worst} has the most failures ({count(failing['failed'])} of {of})"
    elif rated := table["rated"].sum():
        text = f"No tool call failed, of {count(rated)} with an outcome"
    else:
        text = f"The logs give no outcome for {calls}"
    if not slow:
        return f"{text}." if table["timed"].any() else f"{text}; no call is timed."
    time = duration(slow["total_ms"])
    if failing and worst == slowest:
        return f"{text} and takes the most time ({time})."
    return f"{text}; {slowest} takes the most time ({time} in {plural(slow['timed'], 'call')})."


def _slowed(table: pd.DataFrame, keys: list[str]) -> str:
    firm = table[~is_rough(table["timed"]) & ~is_rough(table["baseline_timed"])]
    slower = firm[firm["p95_ms"] >= _SLOWER * firm["baseline_p95_ms"]]
    if not (most := top(slower.assign(rise=slower["p95_ms"] - slower["baseline_p95_ms"]), "rise")):
        return ""
    before, now = duration(most["baseline_p95_ms"]), duration(most["p95_ms"])
    return f" The p95 of {described(most, keys)} rose from {before} to {now}."


def _notes(table: pd.DataFrame, keys: list[str]) -> list[str]:
    counts = {
        "piped": "went through a pipe, which hides an exit status, so some may have failed unseen",
        "no_outcome": "had no outcome logged, and no error rate counts them",
        "refused": "met a person's refusal: in errors, but not in the error rate or time lost",
    }
    notes = [
        f"{plural(table[name].sum(), 'call')} {text}."
        for name, text in counts.items()
        if table[name].any()
    ]
    if table["timed"].any() and (untimed := (table["calls"] - table["timed"]).sum()):
        notes.append(f"{plural(untimed, 'call')} had no duration logged.")
    if ((table["failed"] > 0) & table["error_rate"].isna()).any():
        notes.append("A tool that logs only its failures has no rate: log is_error on every call.")
    return notes + rough_note(table, keys)


def _chart(table: pd.DataFrame, keys: list[str], title: str) -> Any:
    tooltip = ["calls", "error_rate", "p50_ms", "p95_ms", "top_error", "example_run_id"]
    if time := next((key for key in keys if key in TIMES), None):
        rest = [key for key in keys if key != time]
        failing = table["failed"].any()
        value, axis = ("failed", "failed calls") if failing else ("calls", "calls")
        return charts.over_time(
            with_names(table, rest),
            time=time,
            value=value,
            color="group" if rest else None,
            title=title,
            axis=axis,
            tooltip=tooltip,
        )
    timed = table["total_ms"].any()
    whole, lost, axis = ("total_ms", "lost_ms", "time") if timed else ("calls", "failed", "calls")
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
