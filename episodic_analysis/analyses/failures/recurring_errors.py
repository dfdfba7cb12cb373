"""Which errors keep coming back?"""

import ibis
import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.frames import fetch, largest_first, rows_of
from episodic_analysis.analyses.grouping import BARS, group_name
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, is_unknown, percent, plain, plural
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals
from episodic_analysis.tables.status import JUDGED, UNSUCCESSFUL

_SHOWN = [
    "signature", "tool", "command", "runs", "errors", "recovered_share", "unsuccessful_runs",
    "first_seen_at", "example_run_id",
]  # fmt: skip
_COLUMNS = ["signature", "message", *_SHOWN[1:], "elsewhere", "last_seen_at", "file", "line"]
_OF_EXAMPLE = ("message", "tool", "command", "file", "line")
_MEASURE = Measure(
    "runs",
    "run_share",
    "of runs",
    "runs affected",
    name=lambda row, _: f'"{plain(row["signature"], 80)}"',
)


@shows_titles
def recurring_errors(log: Log, baseline: Log | None = None) -> Report:
    """Which errors keep coming back?

    One row a `signature`, the one that affected most `runs` first. `tool` and `command` are where
    it is most common, and `elsewhere` counts its other `errors`. `message`, `example_run_id`,
    `file` and `line` are of the earliest one there. Only failed calls and error events count.

    >>> ea.recurring_errors(ea.sample()).table.signature[0]
    'AssertionError: expected <n>, got <n>'
    """
    require_logs(log, baseline)
    table, runs = _signatures(log), totals(log).runs
    headline = _headline(table, runs) if len(table) else why_empty(log, "No errors were logged.")
    notes = [
        "An error is recovered if the same call, command or target later worked. Unless its run "
        "failed, it is enough that the tool later worked, or that the phase or run succeeded."
    ]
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
        report, runs, _signatures(baseline), totals(baseline).runs, ["signature"], _MEASURE
    )


def _signatures(log: Log) -> pd.DataFrame:
    errors = log.errors.filter(~log.errors.is_duplicate)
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
    order = [errors.here.desc(), ibis.asc(errors.ts, nulls_first=False), "run_id", "step"]
    errors = errors.mutate(place=ibis.row_number().over(group_by="signature", order_by=order))
    is_example = errors.place == 0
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
        example_run_id=errors.run_id.max(where=is_example),
        **{name: errors[name].max(where=is_example) for name in _OF_EXAMPLE},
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
    if errors == 1:
        return f'The only error was "{plain(first["message"], 100).removesuffix(".")}".'
    if first["runs"] < 2:
        spread = "none in more than one run" if runs else "in runs that can't be told apart"
        return f"{plural(errors, 'error')} of {plural(len(table), 'kind')} came up, {spread}."
    # The counts are the pattern's, so the pattern is quoted and not one of its messages.
    error = f'"{plain(first["signature"], 100)}"'
    if not is_unknown(first["tool"]) and first["elsewhere"] * 2 < first["errors"]:
        link = ", mostly from" if first["elsewhere"] else " from"
        error += f"{link} {group_name(first, ['tool', 'command'])}"
    return (
        f"The most widespread error, {error}, hit {count(first['runs'])} of "
        f"{plural(runs, 'run')} and was recovered from {percent(first['recovered_share'])} "
        "of the time."
    )
