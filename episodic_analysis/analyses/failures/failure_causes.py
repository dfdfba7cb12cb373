"""Why do runs fail?"""

from collections.abc import Sequence

import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.failures.associations import Habit, habits, uses, with_habits
from episodic_analysis.analyses.failures.faults import CEILING, UNEXPLAINED, faults
from episodic_analysis.analyses.frames import Row, fetch, largest_first, rows_of
from episodic_analysis.analyses.grouping import MANY
from episodic_analysis.analyses.run_counts import (
    GIVE_OUTCOMES,
    NO_OUTCOMES,
    RunCounts,
    count_runs,
    counted_runs,
    why_empty,
)
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, is_unknown, listing, percent, plain, plural
from episodic_analysis.log import Log, require_logs

_KEYS = ["phase", "cause"]
_SHOWN = [*_KEYS, "runs", "share", "cost_usd", "evidence", "first_seen_at", "example_run_id"]
_ENDINGS = {
    "api_error": "ended in an API error",
    "error": "ended on an error",
    "cut_off": "stopped before finishing",
}


def failure_causes(log: Log, baseline: Log | None = None) -> Report:
    """Why do runs fail?

    One row a `phase` and `cause`, the commonest first. Each failed or abandoned run has exactly
    one, so the `share` column adds up to 1. `kind` is ceiling, api_error, error, cut_off,
    association or unexplained. `evidence` is one message, or an association's counts. `file` and
    `line` lead to the earliest such run, `example_run_id`.

    >>> ea.failure_causes(ea.sample().where(ticket="SHOP-77")).table[["phase", "cause", "runs"]]
        phase         cause  runs
    0  refine  cost ceiling     4
    """
    require_logs(log, baseline)
    runs, failures, found = count_runs(log), faults(log), list[Habit]()
    if (failures["kind"] == UNEXPLAINED).any() and runs.judged > len(failures):
        used = uses(log, failures)
        found = habits(log, failures, used, runs.judged - len(failures))
        failures = with_habits(failures, used, found)
    table = _causes(failures, log.tz)
    endings = _endings(log) if runs.runs > runs.judged else []
    headline = _headline(log, table, runs, found, endings)
    report = Report(
        "Failure causes",
        table,
        headline,
        _notes(table, runs, found, endings),
        lambda: charts.bars(
            table.head(MANY),
            label="cause",
            value="runs",
            color="phase" if table["phase"].notna().any() else None,
            title=headline,
            axis="unsuccessful runs",
            tooltip=["cost_usd", "evidence", "example_run_id"],
            other=len(table) <= MANY,
        ),
        _SHOWN,
    )
    if baseline is None:
        return report
    # The same habits are looked for on both sides, or a smaller baseline would make them look new.
    before = faults(baseline)
    if found and (before["kind"] == UNEXPLAINED).any():
        before = with_habits(before, uses(baseline, before), found)
    measure = Measure("runs", "run_share", "of runs", "runs that failed", "failures", name=_name)
    earlier = count_runs(baseline).judged
    return against(report, runs.judged, _causes(before, log.tz), earlier, _KEYS, measure)


def _causes(failures: pd.DataFrame, tz: str) -> pd.DataFrame:
    in_order = failures.sort_values(["started_at", "run_id"], ignore_index=True)
    causes = in_order.groupby(_KEYS, dropna=False)
    table = in_order.assign(
        runs=causes["run_id"].transform("size"),
        cost_usd=causes["cost_usd"].transform("sum", min_count=1),
        unpriced_calls=causes["unpriced_calls"].transform("sum"),
        first_seen_at=in_order["started_at"].dt.tz_convert(tz),
        example_run_id=in_order["run_id"],
    ).drop_duplicates(_KEYS)
    table["share"] = table["runs"] / len(failures)
    table = table[[*_SHOWN, "kind", "unpriced_calls", "file", "line"]]
    return largest_first(table, ["runs", "cost_usd"], _KEYS)


def _endings(log: Log) -> list[Row]:
    """How the runs of unknown outcome ended, where that was badly."""
    runs, errors = counted_runs(log), log.errors
    raised = errors.filter(
        errors.event == "error", (errors.level != "WARN").fill_null(True), ~errors.recovered
    ).select(crashed="run_id", at="step")
    runs = runs.filter(runs.status == "unknown")
    runs = runs.left_join(raised, [("run_id", "crashed"), ("steps", "at")])
    crashed = runs.crashed.notnull() & (runs.ending != "api_error").fill_null(True)
    runs = runs.select("run_id", ending=crashed.ifelse("error", runs.ending))
    runs = runs.filter(runs.ending.isin(list(_ENDINGS)))
    found = runs.group_by("ending").aggregate(runs=runs.count(), example=runs.run_id.max())
    return rows_of(fetch(found.order_by("ending")))


def _name(row: Row, _: Sequence[str] = ()) -> str:
    cause = plain(row["cause"], 80)
    cause = cause if row["cause"] in (CEILING, UNEXPLAINED) else f'"{cause}"'
    return cause if is_unknown(row["phase"]) else f"{cause} in {row['phase']}"


def _headline(
    log: Log, table: pd.DataFrame, runs: RunCounts, found: list[Habit], endings: list[Row]
) -> str:
    if not runs.runs:
        return why_empty(log, "These logs hold only warm-ups, or runs that can't be told apart.")
    told = listing(f"{count(row['runs'])} {_ENDINGS[row['ending']]}" for row in endings)
    if not runs.judged:
        if not log.runs.filter(log.runs.counted, log.runs.status == "unknown").count().execute():
            return f"No run has ended yet, of {count(runs.runs)}."
        told = told or "none shows an API error or a stop before finishing"
        return f"{NO_OUTCOMES} ({GIVE_OUTCOMES}); of {plural(runs.runs, 'run')}, {told}."
    known, unknown = plural(runs.judged, "run"), runs.runs - runs.judged
    failed = table["runs"].sum()
    if unknown > runs.judged:
        said = f"{count(unknown)} of {count(runs.runs)} runs have no known outcome, and "
        said += f"{count(failed) if failed else 'none'} of the rest failed"
    else:
        known += " with a known outcome" * (unknown > 0)
        said = f"{count(failed)} of {known} failed ({percent(failed / runs.judged)})"
        said = said if failed else f"No run failed, of {known}"
    if not failed:
        return f"{said}; where the outcome is unknown, {told}." if told else f"{said}."
    explained = table[table["kind"] != UNEXPLAINED]
    if explained.empty:
        return f"{said}, and the logs show no cause."
    first, unexplained = rows_of(explained.head(1))[0], failed - explained["runs"].sum()
    if is_mostly_open := unexplained >= first["runs"]:
        said += f", {count(unexplained)} of them unexplained"
    if first["kind"] == "association":
        where = found[0].phase and f" in {found[0].phase}"
        return f"{said}; failure{where} is associated with {found[0].doing} ({found[0].evidence})."
    if len(table) == 1:
        return f"{said}; {_name(first)} is the cause."
    lead = "the commonest known cause" if is_mostly_open else "the commonest cause"
    if (explained["runs"] == first["runs"]).sum() > 1:
        lead = "one cause"
    return f"{said}; {lead} is {_name(first)}, with {plural(first['runs'], 'run')}."


def _notes(table: pd.DataFrame, runs: RunCounts, found: list[Habit], endings: list[Row]) -> list[str]:
    notes = []
    if found:
        told = (
            f"{habit.doing}{habit.phase and f' in {habit.phase}'}, {habit.evidence} "
            f"(p = {max(habit.p_value, 1e-300):.1g})"
            for habit in found[:4]
        )
        notes += [
            f"Associated with failure: {'; '.join(told)}.",
            "An association is no proof of cause: it may mark a harder task or another set-up, or "
            "follow from giving up. A run with several counts under the strongest.",
        ]
    if (table["kind"] == UNEXPLAINED).any():
        notes.append(
            "Unexplained runs show no fault, nor any tool or command that sets failures apart "
            "by more than chance."
        )
    if runs.judged and runs.runs > runs.judged:
        left = plural(runs.runs - runs.judged, "run")
        notes.append(f"Left out: {left} still running or of unknown outcome.")
    notes += [
        f"{plural(row['runs'], 'run')} of unknown outcome {_ENDINGS[row['ending']]}, "
        f"such as {row['example']}."
        for row in endings
    ]
    if unpriced := table["unpriced_calls"].sum():
        notes.append(f"The costs leave out {plural(unpriced, 'call')} with no price.")
    return notes
