"""Which policy flags were set, by whom, and why?"""

from dataclasses import replace
from typing import Any

import ibis
import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.examples import numbered, of_example
from episodic_analysis.analyses.frames import Row, fetch, largest_first, rows_of
from episodic_analysis.analyses.run_counts import why_empty
from episodic_analysis.display import charts
from episodic_analysis.display.flags import EFFECTS, flag_cause
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import listing, plural
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals

_KEYS = ["flag", "set_by", "reason"]
_SHOWN = [*_KEYS, "runs", "leaked", "phase", "turn", "example_run_id"]
_MEASURE = Measure("runs", "run_share", "of runs", "runs with the flag")


@shows_titles
def policy_flags(log: Log, baseline: Log | None = None) -> Report:
    """Which policy flags were set, by whom, and why?

    One row a `flag`, `set_by` and `reason`. Of its `runs`, `leaked` counts those that showed the
    flag though nothing in them set it. `phase`, `turn`, `file` and `line` are of the earliest, in
    `example_run_id`, and `explanation` describes that one in a sentence.

    >>> ea.policy_flags(ea.sample().where(ticket="BILL-482")).table.set_by.tolist()
    ['blast_radius']
    """
    require_logs(log, baseline)
    table, by_flag = _settings(log), _by_flag(log)
    if table.empty:
        headline = why_empty(log, "No policy flag was set.")
    elif len(table) == 1 and table["runs"].sum() <= 1:
        headline = table["explanation"].iloc[0]
    else:
        headline = _headline(by_flag)
    notes = []
    if len(leaks := table[table["leaked"] > 0]):
        notes.append(
            "A leaked flag shows in a run that never set it. Check that flags are reset between "
            f"runs, starting at {leaks['file'].iloc[0]}:{leaks['line'].iloc[0]}."
        )
    report = Report(
        "Policy flags", table, headline, notes, lambda: _chart(by_flag, headline), _SHOWN
    )
    if baseline is None:
        return report
    runs, earlier = totals(log).runs, totals(baseline).runs
    rows = against(report, runs, _settings(baseline), earlier, _KEYS, _MEASURE)
    # A reason often names what the run worked on, so most are new. The words are about flags.
    flags = replace(report, table=by_flag)
    flags = against(flags, runs, _by_flag(baseline), earlier, ["flag"], _MEASURE)
    return replace(flags, table=rows.table, shown=rows.shown)


def _settings(log: Log) -> pd.DataFrame:
    changes = log.flags.filter(log.flags.action == "set")
    effects = [effect.column for effect in EFFECTS.values()]
    changes = changes.join(log.runs.select("run_id", "counted", "status", *effects), "run_id")
    # Only a flag's last setting has an effect, and a run that fails opens no pull request.
    is_last = changes.step == changes.step.max().over(group_by=["run_id", "flag"])
    stood = ibis.cases(*((changes.flag == f, changes[e.column]) for f, e in EFFECTS.items()))
    mattered = is_last & stood & changes.counted & changes.status.isin(["succeeded", "unknown"])
    changes = numbered(changes.mutate(mattered=mattered.fill_null(False)), _KEYS)
    settings = changes.group_by(_KEYS).aggregate(
        runs=changes.run_id.nunique(where=changes.counted),
        leaks=changes.run_id.nunique(where=changes.counted & changes.leaked),
        first_seen_at=changes.ts.min(),
        **of_example(changes, "phase", "turn", "leaked", "mattered"),
    )
    table = fetch(settings)
    table["explanation"] = [_explanation(row) for row in rows_of(table)]
    table["leaked"] = table["leaks"]
    table["first_seen_at"] = table["first_seen_at"].dt.tz_convert(log.tz)
    columns = [*_SHOWN, "first_seen_at", "file", "line", "explanation"]
    return largest_first(table[columns], ["runs", "leaked"], _KEYS)


def _by_flag(log: Log) -> pd.DataFrame:
    """One row a flag. A run may set one flag for two reasons, so the table's rows don't add up."""
    changes = log.flags.filter(log.flags.action == "set")
    changes = changes.join(log.runs.select("run_id", "counted"), "run_id")
    flags = changes.group_by("flag").aggregate(
        runs=changes.run_id.nunique(where=changes.counted),
        leaks=changes.run_id.nunique(where=changes.counted & changes.leaked),
        example_run_id=changes.run_id.max(),
    )
    return largest_first(fetch(flags), ["runs"], ["flag"])


def _headline(by_flag: pd.DataFrame) -> str:
    if not by_flag["runs"].any():
        return f"Runs that can't be told apart set {listing(by_flag['flag'], 3)}."
    flags = rows_of(by_flag)
    first, *others = flags
    counts = [f"{first['flag']} was on in {plural(first['runs'], 'run')}"]
    counts += [f"{row['flag']} in {plural(row['runs'], 'run')}" for row in others]
    text = listing(counts, 3)
    leaks = [
        f"{row['flag']} leaked into {plural(row['leaks'], 'run')}" for row in flags if row["leaks"]
    ]
    return f"The flag {text}" + (f"; {listing(leaks, 2)} that never set it." if leaks else ".")


def _chart(by_flag: pd.DataFrame, title: str) -> Any:
    parts = pd.concat(
        [
            by_flag.assign(how="set by the run", runs=by_flag["runs"] - by_flag["leaks"]),
            by_flag.assign(how="leaked", runs=by_flag["leaks"]),
        ]
    )
    return charts.bars(
        parts[parts["runs"] > 0],
        label="flag",
        value="runs",
        color="how" if by_flag["leaks"].any() else None,
        title=title,
        axis="runs",
        tooltip=["example_run_id"],
        other=False,
    )


def _explanation(row: Row) -> str:
    if row["mattered"]:
        return f"{EFFECTS[row['flag']].sentence} because {flag_cause(row)}."
    return f"In run {row['example_run_id']}, {flag_cause(row)}."
