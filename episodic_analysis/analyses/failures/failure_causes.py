"""Why do runs fail?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.counted_runs import (
    GIVE_OUTCOMES,
    NO_OUTCOMES,
    counted_frame,
    why_empty,
)
from episodic_analysis.analyses.failures.associations import ToolAssociation, ToolUse
from episodic_analysis.analyses.failures.faults import CEILING, UNEXPLAINED, faults
from episodic_analysis.analyses.failures.interruptions import how_often
from episodic_analysis.analyses.failures.origins import DIVERGENCE, QUIET_FAULT, with_origins
from episodic_analysis.analyses.frames import Row, fetch, is_among, largest_first, rows_of
from episodic_analysis.analyses.grouping import MANY
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, is_unknown, listing, percent, plain, plural
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.stops import stops
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import Totals, totals

_KEYS = ["phase", "cause"]
_SHOWN = [
    *_KEYS, "runs", "share", "cost_usd", "evidence", "first_seen_at", "example_run_id",
    "example_step",
]  # fmt: skip
_ENDINGS = {
    "api_error": "ended in an API error",
    "error": "ended on an error",
    "cut_off": "stopped before finishing",
}


@shows_titles
def failure_causes(log: Log, baseline: Log | None = None) -> Report:
    """Why do runs fail?

    One row a `phase` and `cause`, the most common first. Each failed or abandoned run has exactly
    one, so the `share` column adds up to 1. `kind` is quiet_fault, divergence, ceiling, api_error,
    error, cut_off, association, ticket or unexplained. `evidence` is one message, or the counts
    that set failures apart. `example_run_id` is the earliest such run, and `example_step`, `file`
    and `line` are where it went wrong. `run_ids` lists all its runs, and `steps` their steps.

    >>> ea.failure_causes(ea.sample().where(ticket="SHOP-77")).table[["phase", "cause", "runs"]]
        phase         cause  runs
    0  refine  cost ceiling     4
    """
    require_logs(log, baseline)
    runs, found = totals(log), list[ToolAssociation]()
    failures, origin_notes = with_origins(log, faults(log))
    if (failures["kind"] == UNEXPLAINED).any() and runs.judged > len(failures):
        used = ToolUse(log, failures)
        found = used.associations()
        failures = used.explain(found)
    table = _causes(failures, log.tz)
    endings = _endings(log) if runs.runs > runs.judged else []
    headline = _headline(log, table, runs, endings)
    notes = [*origin_notes, *_notes(table, runs, found, endings)]
    if runs.runs - runs.judged > runs.judged and len(stopped := stops(log)):
        lead = f"People stopped the agent in {plural(stopped['run_id'].nunique(), 'run')}"
        headline += f" {lead}, with {how_often(stopped)}: see interruptions for where and why."
    report = Report(
        "Failure causes",
        table,
        headline,
        notes,
        lambda: charts.bars(
            table.head(MANY),
            label="cause",
            value="runs",
            color="phase" if table["phase"].notna().any() else None,
            title=headline,
            axis="unsuccessful runs",
            tooltip=["cost_usd", "evidence", "example_run_id", "example_step"],
            other=len(table) <= MANY,
        ),
        _SHOWN,
    )
    if baseline is None:
        return report
    # Use the same associations on both sides, or a smaller baseline would make them look new.
    before = with_origins(baseline, faults(baseline)).failures
    if found and (before["kind"] == UNEXPLAINED).any():
        before = ToolUse(baseline, before).explain(found)
    measure = Measure("runs", "run_share", "of runs", "runs that failed", "failures", name=_name)
    earlier = totals(baseline).judged
    return against(report, runs.judged, _causes(before, log.tz), earlier, _KEYS, measure)


def _causes(failures: pd.DataFrame, tz: str) -> pd.DataFrame:
    in_order = failures.sort_values(["started_at", "run_id"], ignore_index=True)
    steps = in_order["step"].astype("Int64")
    causes = in_order.groupby(_KEYS, dropna=False, sort=False)
    table = in_order.assign(
        runs=causes["run_id"].transform("size"),
        cost_usd=causes["cost_usd"].transform("sum", min_count=1),
        unpriced_calls=causes["unpriced_calls"].transform("sum"),
        first_seen_at=in_order["started_at"].dt.tz_convert(tz),
        example_run_id=in_order["run_id"],
        example_step=steps,
        ticket=in_order["ticket"].where(causes["ticket"].transform("nunique", dropna=False) == 1),
    ).drop_duplicates(_KEYS)
    table["share"] = table["runs"] / len(failures)
    table = table[[*_SHOWN, "kind", "ticket", "unpriced_calls", "file", "line"]]
    members = in_order.groupby(causes.ngroup()).indices.values()
    for name, column in (("run_ids", in_order["run_id"]), ("steps", steps)):
        values = np.where(column.isna(), np.array(None), column.astype(object))
        table[name] = pd.Series([list(values[rows]) for rows in members], table.index, object)
    return largest_first(table, ["runs", "cost_usd"], _KEYS)


def _endings(log: Log) -> list[Row]:
    """How the runs of unknown outcome ended, where that was badly."""
    runs, errors = counted_frame(log), log.origin.table("errors")
    runs = runs[runs["status"] == "unknown"]
    ending = runs["ending"]
    if (at_end := (runs["end_step"] == runs["steps"]) & (ending != "api_error")).any():
        raised = errors.filter(errors.event == "error", (errors.level != "WARN").fill_null(True))
        crashed = runs[at_end].merge(fetch(raised.select("run_id", steps="step")))
        ending = ending.mask(is_among(runs["run_id"], crashed["run_id"]), "error")
    found = runs.groupby(ending.where(ending.isin(list(_ENDINGS))))["run_id"]
    return rows_of(found.agg(runs="size", example="last").reset_index())


def _name(row: Row, _: Sequence[str] = ()) -> str:
    cause = plain(row["cause"], 80)
    if row["cause"] not in (CEILING, UNEXPLAINED):
        cause = f'"{cause}"'
    return cause if is_unknown(row["phase"]) else f"{cause} in {row['phase']}"


def _headline(log: Log, table: pd.DataFrame, runs: Totals, endings: list[Row]) -> str:
    if not runs.runs:
        return why_empty(log, "These logs hold only warm-ups, or runs that can't be told apart.")
    ended = listing(f"{count(row['runs'])} {_ENDINGS[row['ending']]}" for row in endings)
    if not runs.judged:
        if not runs.unknown:
            return f"No run has ended yet, of {count(runs.runs)}."
        ended = ended or "none shows an API error or a stop before finishing"
        return f"{NO_OUTCOMES} ({GIVE_OUTCOMES}); of {plural(runs.runs, 'run')}, {ended}."
    failed = table["runs"].sum()
    text = _how_many_failed(failed, runs)
    if not failed:
        return f"{text}; where the outcome is unknown, {ended}." if ended else f"{text}."
    explained = table[table["kind"] != UNEXPLAINED]
    if explained.empty:
        return f"{text}, and the logs show no cause."
    first, unexplained = rows_of(explained.head(1))[0], failed - explained["runs"].sum()
    if mostly_unexplained := unexplained >= first["runs"]:
        text += f", {count(unexplained)} of them unexplained"
    if first["kind"] == "ticket":
        tickets = rows_of(explained[explained["kind"] == "ticket"])
        repeats = listing((f"{count(row['runs'])} are of {row['cause']}" for row in tickets), 2)
        return f"{text}; {repeats}."
    if first["kind"] == "association":
        where = "" if is_unknown(first["phase"]) else f" in {first['phase']}"
        return f"{text}; failure{where} is {first['cause']} ({first['evidence']})."
    only = ""
    if first["kind"] == DIVERGENCE and first["runs"] > 1 and not is_unknown(first["ticket"]):
        only = f", all of ticket {plain(first['ticket'], 60)}"
    if len(table) == 1:
        return f"{text}{only}; {_name(first)} is the cause."
    lead = "the most common known cause" if mostly_unexplained else "the most common cause"
    if (explained["runs"] == first["runs"]).sum() > 1:
        lead = "one cause"
    return f"{text}; {lead} is {_name(first)}, with {plural(first['runs'], 'run')}{only}."


def _how_many_failed(failed: int, runs: Totals) -> str:
    unknown = runs.runs - runs.judged
    if unknown > runs.judged:
        return (
            f"{count(unknown)} of {count(runs.runs)} runs have no known outcome, and "
            f"{count(failed) if failed else 'none'} of the rest failed"
        )
    known = plural(runs.judged, "run")
    if unknown:
        known += " with a known outcome"
    if not failed:
        return f"No run failed, of {known}"
    return f"{count(failed)} of {known} failed ({percent(failed / runs.judged)})"


def _notes(
    table: pd.DataFrame, runs: Totals, found: list[ToolAssociation], endings: list[Row]
) -> list[str]:
    notes = []
    if general := [one for one in found if one.tickets is None]:
        summary = (
            f"{one.doing}{f' in {one.phase}' if one.phase else ''}, {one.evidence} "
            f"(p = {max(one.p_value, 1e-300):.1g})"
            for one in general[:4]
        )
        notes += [
            f"Associated with failure: {'; '.join(summary)}.",
            "An association is not a cause: it may mark a harder task or another set-up, or "
            "follow from giving up. A run with several counts under the strongest.",
        ]
    if table["kind"].isin([DIVERGENCE, QUIET_FAULT]).any():
        notes.append(
            "A run counts under the earliest step that sets it apart from passing runs, not under "
            "what followed. Read it with log.run(example_run_id).transcript(around=example_step)."
        )
    if (table["kind"] == "ticket").any():
        notes.append(
            "Where failures share a tool only because they repeat a ticket, the ticket is named. "
            "Compare one of its failed runs with a successful one."
        )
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
    if table["cost_usd"].notna().any() and (unpriced := table["unpriced_calls"].sum()):
        notes.append(f"The costs leave out {plural(unpriced, 'call')} with no price.")
    return notes
