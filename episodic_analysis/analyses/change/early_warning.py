"""Is something getting worse, since when, and what is to blame?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from episodic_analysis.analyses.change.alarms import FALSE_ALARMS, Alarm, Finding, findings
from episodic_analysis.analyses.change.signals import Signal, in_order, measured, signals
from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.statistics.sequential import BASELINE
from episodic_analysis.display import charts
from episodic_analysis.display.cells import cell
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import listing, plain, plural, when
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles

_SHOWN = ("signal", "tool", "started_at", "alarm_at", "before", "after", "suspect", "still_raised")
_TIME = "datetime64[us, UTC]"
_TYPES = {
    "signal": "str", "started_at": _TIME, "alarm_at": _TIME, "before": "float", "after": "float",
    "suspect": "str", "still_raised": "bool", "cleared_at": _TIME, "suspect_kind": "str",
    "tool": "str", "also": "object", "runs": "int", "example_run_id": "str", "unit": "str",
}  # fmt: skip
_MIN_RUNS_TO_WATCH, _MIN_WAVES = 2 * BASELINE, 10
_DESCRIBED, _POINTS = 5, 40


@shows_titles
def early_warning(log: Log) -> Report:
    """Have failures, warnings, latency or cost risen by more than chance can explain?

    The signals are `failure_rate`, `warn_rate`, `retries`, `steps`, `cost`, and each tool's
    `tool_errors` and `tool_latency`. Each log format is watched apart from the others.

    One row an alarm: the first `signal` to show it, when the rise began
    (`started_at`), when the runs so far sufficed to raise it (`alarm_at`), the level `before` and
    `after`, a `suspect` tool, model or label, whether it is `still_raised` or when it had
    `cleared_at`, and the signals that `also` rose from the same cause. If nothing changes, the
    chance of any alarm is under 5%.

    >>> ea.early_warning(ea.sample()).table.suspect[0]
    'search_code'
    """
    require_logs(log)
    runs, tools = measured(log)
    report = watch(runs, tools, log.tz)
    return report if len(runs) else replace(report, headline=why_empty(log, report.headline))


def watch(runs: pd.DataFrame, tools: pd.DataFrame, tz: str) -> Report:
    """Watch the two frames of `signals.measured`."""
    given = len(runs)
    runs, tools = in_order(runs, tools)
    watched = signals(runs, tools)
    weighed = int((runs["spaced"] | (runs.groupby("group").cumcount() >= BASELINE)).sum())
    lack = _why_too_little(given, runs, weighed)
    found = [] if lack else findings(watched, runs, tools)
    rows = [_row(finding, runs) for finding in found]
    table = pd.DataFrame(rows, columns=list(_TYPES)).astype(_TYPES)
    notes = [_sentence(f, row, tz) for f, row in zip(found[:_DESCRIBED], rows, strict=False)]
    title = notes.pop(0) if found else lack or f"No alarm in {plural(len(runs), 'run')}."
    headline = title
    if len(table) > 1:
        raised = table["still_raised"].sum()
        headline = f"{plural(len(table), 'alarm')}, {raised:,} still raised. {title}"
    notes += [
        f"With {plain(finding.alarms[0].signal.words, 80)}, these rose too: {listing(others)}."
        for finding in found[:_DESCRIBED]
        if (others := _others(finding))
    ]
    if not lack:
        notes.append(
            f"{plural(len(watched), 'signal')} watched, run by run. If nothing changes, the chance "
            f"of any alarm is under {FALSE_ALARMS:.0%}."
        )
    left_out = {
        "Quick repeats of a ticket, which add no evidence": 0 if lack else len(runs) - weighed,
        "Without times, and left out": given - len(runs) if len(runs) else 0,
    }
    notes += [f"{why}: {plural(number, 'run')}." for why, number in left_out.items() if number]
    lead = found[0].alarms[0] if found else None
    drawn = lead.signal if lead else next((s for s in watched if s.name == "warn_rate"), None)

    def draw() -> Any:
        return _chart(drawn, lead, runs, title, tz) if drawn and not lack else None

    return Report("Early warning", table, headline, notes, draw, _SHOWN)


def _why_too_little(given: int, runs: pd.DataFrame, weighed: int) -> str:
    """Why these runs can't be watched, if they can't."""
    if given and runs.empty:
        return "The logs have no times, so nothing can be watched for a change."
    if weighed < _MIN_RUNS_TO_WATCH:
        some = plural(weighed, "run")
        if weighed < len(runs):
            some = f"without quick repeats of a ticket, {len(runs):,} runs count as {weighed}"
        return f"Too little data to watch: {some}, of {_MIN_RUNS_TO_WATCH} needed."
    if (most := runs["label source"].value_counts().max()) < _MIN_RUNS_TO_WATCH:
        return (
            f"Too little data to watch: each log format needs {_MIN_RUNS_TO_WATCH} runs of its "
            f"own, and the commonest has {most}."
        )
    if (waves := runs["wave"].nunique()) < _MIN_WAVES:
        return (
            f"Too little data to watch: the runs overlap in time, and came in "
            f"{plural(waves, 'wave')}, of {_MIN_WAVES} needed."
        )
    return ""


def _others(finding: Finding) -> list[str]:
    return list(dict.fromkeys(plain(alarm.signal.words, 80) for alarm in finding.alarms))[1:]


def _row(finding: Finding, runs: pd.DataFrame) -> dict[str, Any]:
    first, blamed = finding.alarms[0], finding.suspect
    signal, raised = first.signal, slice(first.rise.start, first.rise.end)
    worst = signal.runs[raised][signal.series.total[raised].argmax()]
    return {
        "signal": signal.name,
        "started_at": runs["at"][first.start],
        "alarm_at": runs["known_at"][first.raised],
        "before": signal.series.level(first.rise.stable),
        "after": signal.series.level(raised),
        "suspect": blamed and blamed.name,
        "still_raised": finding.end == len(runs),
        "cleared_at": runs["at"].get(finding.end),
        "suspect_kind": blamed and blamed.kind,
        "tool": signal.tool,
        "also": _others(finding),
        "runs": raised.stop - raised.start,
        "example_run_id": runs["run_id"][worst],
        "unit": signal.unit,
    }


def _sentence(finding: Finding, row: dict[str, Any], tz: str) -> str:
    signal, suspect = finding.alarms[0].signal, row["suspect"]
    before, after = (cell(signal.unit, row[side]) for side in ("before", "after"))
    span = f"Since {when(row['started_at'], tz)}"
    if not row["still_raised"]:
        span = f"From {when(row['started_at'], tz)} until {when(row['cleared_at'], tz)}"
    blame = "" if suspect in (None, signal.tool) else f" Suspect: {plain(suspect, 80)}."
    return f"{span}, {plain(signal.words, 80)} rose from {before} to {after}.{blame}"


def _chart(signal: Signal, alarm: Alarm | None, runs: pd.DataFrame, title: str, tz: str) -> Any:
    """Each point is a batch of runs, so that a quiet hour is no spike."""
    size, times = len(signal.runs), runs["at"].dt.tz_convert(tz)
    cut = [alarm.rise.start] if alarm else []
    step = max(size // _POINTS, BASELINE // 2)
    batches = [
        batch
        for part in np.split(np.arange(size), cut)
        for batch in np.array_split(part, max(len(part) // step, 1))
    ]
    value = f"level_{signal.unit}"
    frame = pd.DataFrame(
        {
            "time": times[signal.runs[batch[len(batch) // 2]]],
            value: signal.series.level(batch),
            "runs": len(batch),
            "run_id": runs["run_id"][signal.runs[batch[signal.series.total[batch].argmax()]]],
        }
        for batch in batches
    )
    rules = []
    if alarm:
        raised_at = runs["known_at"][alarm.raised].tz_convert(tz)
        rules = [(times[alarm.start], "began"), (raised_at, "alarm")]
    return charts.over_time(
        frame,
        time="time",
        value=value,
        title=title,
        axis=signal.words.removeprefix("the "),
        line=True,
        rules=rules,
        tooltip=("runs", "run_id"),
    )
