"""Which policy flags were set, by whom, and why?"""

from dataclasses import replace
from typing import Any

import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.counted_runs import runs_frame, why_empty
from episodic_analysis.analyses.frames import Row, fetch, largest_first, rows_of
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
    changes = _changes(log)
    table, by_flag = _settings(changes), _by_flag(changes)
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
    before = _changes(baseline)
    rows = against(report, runs, _settings(before), earlier, _KEYS, _MEASURE)
    # A reason often names what the run worked on, so most are new. The words are about flags.
    flags = replace(report, table=by_flag)
    flags = against(flags, runs, _by_flag(before), earlier, ["flag"], _MEASURE)
    return replace(flags, table=rows.table, shown=rows.shown)


def _changes(log: Log) -> pd.DataFrame:
    """One row a time that a flag was set, earliest first. `run` is null unless it is counted."""
    changes = fetch(log.flags.filter(log.flags.action == "set"))
    changes = changes.sort_values(["ts", "run_id", "step"], ignore_index=True)
    runs = runs_frame(log).set_index("run_id").loc[changes["run_id"]].reset_index(drop=True)
    # Only a flag's last setting has an effect, and a run that fails opens no pull request.
    is_last = changes["step"] == changes.groupby(["run_id", "flag"])["step"].transform("max")
    stood = pd.Series(False, changes.index)
    for flag, effect in EFFECTS.items():
        stood |= (changes["flag"] == flag) & runs[effect.column].eq(True)
    run = changes["run_id"].where(runs["counted"])
    return changes.assign(
        run=run,
        leaked_run=run.where(changes["leaked"].eq(True)),
        example_run_id=changes["run_id"],
        first_seen_at=changes["ts"].dt.tz_convert(log.tz),
        mattered=is_last & stood & runs["counted"] & runs["status"].isin(["succeeded", "unknown"]),
    )


def _settings(changes: pd.DataFrame) -> pd.DataFrame:
    settings = changes.groupby(_KEYS, dropna=False)
    table = changes.drop_duplicates(_KEYS)
    table = table.assign(explanation=[_explanation(row) for row in rows_of(table)])
    table["runs"] = settings["run"].transform("nunique")[table.index]
    table["leaked"] = settings["leaked_run"].transform("nunique")[table.index]
    columns = [*_SHOWN, "first_seen_at", "file", "line", "explanation"]
    return largest_first(table[columns], ["runs", "leaked"], _KEYS)


def _by_flag(changes: pd.DataFrame) -> pd.DataFrame:
    """One row a flag. A run may set one flag for two reasons, so the table's rows don't add up."""
    flags = changes.groupby("flag", dropna=False, as_index=False).agg(
        runs=("run", "nunique"), leaks=("leaked_run", "nunique"), example_run_id=("run_id", "max")
    )
    return largest_first(flags, ["runs"], ["flag"])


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
