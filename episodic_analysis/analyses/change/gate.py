"""Is a change safe to release?"""

from typing import Any, NamedTuple

import pandas as pd

from episodic_analysis.analyses.change import cohorts
from episodic_analysis.analyses.change.gate_measures import Estimate, cost_per_run, failure_rate
from episodic_analysis.analyses.counted_runs import is_priced
from episodic_analysis.analyses.frames import Row, rows_of
from episodic_analysis.analyses.statistics.permutation import MIN_UNITS
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, listing, percent, plain, plural, usd
from episodic_analysis.log import Log
from episodic_analysis.selection.totals import is_mostly_judged
from episodic_analysis.tables.status import JUDGED, UNSUCCESSFUL

FAILURES, COST = "failure rate", "cost per run"
_COLUMNS = [
    "measure", "before", "after", "change", "low", "high", "limit", "verdict", "runs_needed",
]  # fmt: skip
_MAX_MISSING = 0.05  # beyond this share of the runs after, the rest may not represent them


class Decision(NamedTuple):
    verdict: str  # holds, worse or unclear
    report: Report


def gate(before: Log, after: Log, max_failures: float, max_cost: float) -> Decision:
    """Whether the failure rate and the cost per run are both shown to stay within their limits.

    One row a measure. `change`, `low`, `high` and `limit` are differences of rates for failures,
    and shares of the cost before for cost.
    """
    # A run that has just crashed still looks like a running one, so those are kept.
    early, late = (cohorts.runs_of(log, running=True) for log in (before, after))
    return decide(early, late, max_failures, max_cost)


def decide(
    before: pd.DataFrame, after: pd.DataFrame, max_failures: float, max_cost: float
) -> Decision:
    """Apply the gate to two frames of `cohorts.runs_of`."""
    runs, notes = cohorts.both_sides(before, after)
    paired, _ = cohorts.ticket_mix(runs)
    runs = runs.assign(failed=runs["status"].isin(UNSUCCESSFUL))
    judged = runs["status"].isin(JUDGED) & cohorts.is_graded(runs)
    priced = is_priced(runs)
    estimates = {
        FAILURES: failure_rate(runs[judged], paired) if judged.any() else None,
        COST: cost_per_run(runs[priced], paired, max_cost),
    }
    rows = []
    for name, known, limit in ((FAILURES, judged, max_failures), (COST, priced, max_cost)):
        row, note = _row(name, estimates[name], runs.assign(known=known), limit)
        rows.append(row)
        if note:
            notes.append(note)
    table = pd.DataFrame(rows, columns=_COLUMNS).astype({"runs_needed": "Int64"})
    verdicts = set(table["verdict"]) - {"skipped"}
    verdict = "holds" if verdicts == {"holds"} else "worse" if "worse" in verdicts else "unclear"
    notes += [*_new_failures(runs[judged]), *cohorts.program_mix(runs), _sizes(runs, paired)]
    return Decision(verdict, Report("Release gate", table, _headline(verdict, table), notes))


def _row(
    name: str, estimate: Estimate | None, runs: pd.DataFrame, limit: float
) -> tuple[dict[str, Any], str]:
    row: dict[str, Any] = {"measure": name, "limit": limit, "verdict": "unclear"}
    what = "outcome" if name == FAILURES else "cost"
    if not runs["known"].any():
        return row | {"verdict": "skipped"}, f"The {name} is skipped: no run has a known {what}."
    known = runs[runs["known"]].groupby("after").size().reindex([False, True], fill_value=0)
    if not known.all():
        side = "after" if known[False] else "before"
        return row, f"The {name} can't be compared: no run {side} has a known {what}."
    if estimate is None:
        row["runs_needed"] = max(MIN_UNITS - known.min(), 1)
        return row, f"The {name} needs {MIN_UNITS} independent runs or tickets on each side."
    row |= {"before": estimate.before, "after": estimate.after, "change": estimate.change}
    row["low"], row["high"] = estimate.interval(1)
    row["verdict"] = estimate.verdict(limit)
    if row["verdict"] == "unclear":
        row["runs_needed"] = estimate.runs_needed(limit)
    missing = (~runs["known"]).groupby(runs["after"])
    if not missing.any().any():
        return row, ""
    early, late = map(count, missing.sum())
    note = f"Runs without a known {what}: {early} before and {late} after."
    mostly_known = is_mostly_judged(known, missing.size()).all()
    more_missing = missing.mean().diff().iloc[-1] > _MAX_MISSING
    if row["verdict"] == "holds" and (more_missing or not mostly_known):
        row["verdict"] = "unclear"
        note += f" They could hide a rise in the {name}."
    return row, note


def _headline(verdict: str, table: pd.DataFrame) -> str:
    rows = table[table["verdict"] == verdict]
    names = listing(f"the {name}" for name in rows["measure"])
    if verdict == "holds":
        limits = "their limits" if len(rows) > 1 else "its limit"
        return f"Safe: {names} stayed within {limits}."
    if verdict == "worse":
        return f"Worse: {listing(map(_rise, rows_of(rows)))}."
    if rows.empty:
        return "Not shown to be safe: these runs have neither outcomes nor costs."
    text = f"Not shown to be safe: {names} could be over the limit."
    if rows["runs_needed"].notna().all():
        more = plural(rows["runs_needed"].max(), "more run")
        text += f" At these rates, about {more} on each side would settle it."
    return text


def _rise(row: Row) -> str:
    if row["after"] <= row["before"]:
        return f"the {row['measure']} rose ticket for ticket"
    before, after = (level(row["measure"], row[side]) for side in ("before", "after"))
    return f"the {row['measure']} rose from {before} to {after}"


def level(measure: object, value: Any) -> str:
    return percent(value) if measure == FAILURES else usd(value)


def _new_failures(runs: pd.DataFrame) -> list[str]:
    passed_before = runs[~runs["after"]].groupby("ticket")["failed"].any().loc[lambda s: ~s].index
    broken = runs[runs["after"] & runs["failed"] & runs["ticket"].isin(passed_before)]
    first = broken.drop_duplicates("ticket").sort_values("ticket")
    named = [f"{plain(row.ticket, 60)} (run {plain(row.run_id, 60)})" for row in first.itertuples()]
    return [f"Failed after, and never before: {listing(named, 10)}."] if named else []


def _sizes(runs: pd.DataFrame, paired: bool) -> str:
    after = int(runs["after"].sum())
    text = f"{plural(len(runs) - after, 'run')} before and {count(after)} after"
    if paired:
        return f"{text}, compared ticket for ticket."
    if runs["ticket"].notna().any():
        return f"{text}. They ran different tickets; the same ones would settle it sooner."
    return f"{text}."
