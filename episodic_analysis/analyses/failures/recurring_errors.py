"""Which errors keep coming back?"""

from typing import Any

import ibis
import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.examples import numbered, of_example
from episodic_analysis.analyses.frames import fetch, largest_first, rows_of
from episodic_analysis.analyses.grouping import BARS, group_name
from episodic_analysis.analyses.run_counts import JUDGED, UNSUCCESSFUL, count_runs, why_empty
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, is_unknown, percent, plain, plural
from episodic_analysis.log import Log, require_logs

_SHOWN = [
    "message", "tool", "command", "runs", "errors", "recovered_share", "unsuccessful_runs",
    "first_seen_at", "example_run_id",
]  # fmt: skip
_COLUMNS = ["signature", *_SHOWN, "elsewhere", "last_seen_at", "file", "line"]
_MEASURE = Measure(
    "runs",
    "run_share",
    "of runs",
    "runs affected",
    name=lambda row, _: f'"{plain(row["signature"], 80)}"',
)
_SILENT = "no message"  # the signature of an error that the log says nothing about


def recurring_errors(log: Log, baseline: Log | None = None) -> Report:
    """Which errors keep coming back?

    One row a `signature`, the one that affected most `runs` first. `tool` and `command` are where
    it is most common, and `elsewhere` counts its other `errors`. `message`, `example_run_id`,
    `file` and `line` are of the earliest one there. A person's refusal is no error.

    >>> ea.recurring_errors(ea.sample()).table.signature[0]
    'AssertionError: expected <n>, got <n>'
    """
    require_logs(log, baseline)
    table, runs = _signatures(log), count_runs(log).runs
    headline = _headline(table, runs) if len(table) else why_empty(log, "No errors were logged.")
    notes = ["An error is recovered if its tool and command later worked, or its phase succeeded."]
    report = Report(
        "Recurring errors",
        table,
        headline,
        notes if len(table) else [],
        lambda: charts.bars(
            table.head(BARS),
            label="signature",
            value="runs",
            title=headline,
            axis="runs affected",
            tooltip=["errors", "recovered_share", "tool", "command", "example_run_id"],
        ),
        _SHOWN,
    )
    if baseline is None:
        return report
    return against(
        report, runs, _signatures(baseline), count_runs(baseline).runs, ["signature"], _MEASURE
    )


def _told_once(errors: ibis.Table) -> ibis.Table:
    """A failed call stands for the error events that link to it, unless it has no message."""

    def among_linked(holds: Any) -> Any:
        return holds.cast("int64").max().over(group_by=["run_id", "trigger_step"]) > 0

    raised = errors.event == "error"
    call_tells = among_linked(~raised & errors.message.notnull())
    kept = raised.ifelse(~call_tells, call_tells | ~among_linked(raised))
    return errors.mutate(kept=kept).filter(ibis._.kept)


def _signatures(log: Log) -> pd.DataFrame:
    errors = _told_once(log.errors.filter(~log.errors.refused.fill_null(False)))
    # Two tools that fail without a word have no fault in common.
    source = (errors.command.coalesce(errors.tool) + ": ").fill_null("")
    errors = errors.mutate(
        signature=(errors.signature == _SILENT).ifelse(source + _SILENT, errors.signature)
    )
    errors = errors.select(
        "run_id",
        "step",
        "ts",
        "signature",
        "message",
        "tool",
        "command",
        "recovered",
        "file",
        "line",
        here=errors.step.count().over(group_by=["signature", "tool", "command"]),
    ).join(log.runs.select("run_id", "counted", "status"), "run_id")
    errors = numbered(errors, ["signature"], [ibis.desc("here")])
    signatures = errors.group_by("signature").aggregate(
        runs=errors.run_id.nunique(where=errors.counted),
        errors=errors.count(),
        elsewhere=errors.count() - errors.here.max(),
        recoveries=errors.count(where=errors.recovered),
        judged=errors.count(where=errors.status.isin(JUDGED)),
        unsuccessful_runs=errors.run_id.nunique(
            where=errors.counted & errors.status.isin(UNSUCCESSFUL)
        ),
        first_seen_at=errors.ts.min(),
        last_seen_at=errors.ts.max(),
        **of_example(errors, "message", "tool", "command"),
    )
    table = fetch(signatures)
    table["message"] = table["message"].fillna(table["signature"])
    table["recovered_share"] = table["recoveries"] / table["errors"]
    table["unsuccessful_runs"] = table["unsuccessful_runs"].where(table["judged"] > 0)
    for name in ("first_seen_at", "last_seen_at"):
        table[name] = table[name].dt.tz_convert(log.tz)
    return largest_first(table[_COLUMNS], ["runs", "errors"], ["signature"])


def _headline(table: pd.DataFrame, runs: int) -> str:
    first, errors = rows_of(table.head(1))[0], table["errors"].sum()
    message = f'"{plain(first["message"], 100)}"'
    if first["signature"].endswith(_SILENT):
        message = "one with no message"
    if errors == 1:
        return f"The only error was {message}" + "." * (not message.endswith('."'))
    if first["runs"] < 2:
        spread = "none in more than one run" if runs else "in runs that can't be told apart"
        return f"{plural(errors, 'error')} of {plural(len(table), 'kind')} came up, {spread}."
    if not is_unknown(first["tool"]) and first["elsewhere"] * 2 < first["errors"]:
        message += ", mostly" * (first["elsewhere"] > 0)
        message += f" from {group_name(first, ['tool', 'command'])}"
    return (
        f"The most widespread error, {message}, hit {count(first['runs'])} of "
        f"{plural(runs, 'run')} and was recovered from {percent(first['recovered_share'])} "
        "of the time."
    )
