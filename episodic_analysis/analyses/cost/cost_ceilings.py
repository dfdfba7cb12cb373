"""Which tickets hit cost ceilings, and did they get anything for the money?"""

import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.frames import fetch, largest_first
from episodic_analysis.analyses.grouping import BARS, with_names
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, listing, plural
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals

_SHOWN = [
    "ticket", "phases", "runs", "runs_hit", "before_output", "always", "cap_usd", "cost_usd",
    "example_run_id",
]  # fmt: skip
_OF_RUNS = [
    "run_id", "ticket", "counted", "hit_ceiling", "status", "last_phase", "cost_usd",
    "unpriced_calls",
]  # fmt: skip
_UNTRACED = "Ceilings were hit by runs that can't be told apart, and are in no row: log a run_id."
_MEASURE = Measure("runs_hit", "run_share", "of runs", "runs that hit a ceiling", "ceiling hits")


@shows_titles
def cost_ceilings(log: Log, output_phase: str = "execute", baseline: Log | None = None) -> Report:
    """Which tickets hit cost ceilings, and did they get anything for the money?

    One row a `ticket` that hit one, in `runs_hit` of its `runs`; runs with no ticket share a row.
    `before_output`: a run hit one and never completed `output_phase`. `always`: every one of the
    ticket's runs, at least two, hit one. `cost_usd` is what the runs that hit one cost.

    >>> table = ea.cost_ceilings(ea.sample()).table
    >>> sorted(table[table.always].ticket)
    ['BILL-310', 'SHIP-204', 'SHOP-77']
    """
    require_logs(log, baseline)
    capped = _capped_runs(log)
    table, runs = _tickets(log, capped, output_phase), totals(log)
    notes = []
    has_more = not capped["counted"].all()
    if len(table):
        headline = _headline(table, runs.runs)
        if table["runs_before_output"].isna().all():
            notes.append(
                f"No run has a phase named {output_phase!r}, so it is unknown which ceilings came "
                "before any output. Name the phase that makes it with output_phase."
            )
        if has_more:
            notes.append(_UNTRACED)
    elif has_more:
        headline = _UNTRACED
    else:
        headline = why_empty(log, "No run logged hitting a cost ceiling.")
    if unpriced := table["unpriced_calls"].sum():
        notes.append(f"The costs leave out {plural(unpriced, 'call')} with no price.")
    report = Report(
        "Cost ceilings",
        table,
        headline,
        notes,
        lambda: charts.bars(
            with_names(table.head(BARS), ["ticket"]),
            label="group",
            value="runs_hit",
            color="phases" if table["phases"].notna().any() else None,
            title=headline,
            axis="runs that hit a ceiling",
            tooltip=["runs", "before_output", "cost_usd", "example_run_id"],
        ),
        _SHOWN,
    )
    if baseline is None:
        return report
    before = _tickets(baseline, _capped_runs(baseline), output_phase)
    return against(report, runs.runs, before, totals(baseline).runs, ["ticket"], _MEASURE)


def _capped_runs(log: Log) -> pd.DataFrame:
    """The runs that hit a ceiling, in order of id, each with how many `runs` its ticket has."""
    runs = fetch(log.runs.select(*_OF_RUNS))
    runs["runs"] = runs.groupby("ticket", dropna=False, sort=False)["counted"].transform("sum")
    return runs[runs["hit_ceiling"]].sort_values("run_id")


def _tickets(log: Log, capped: pd.DataFrame, output_phase: str) -> pd.DataFrame:
    hit, attempts = capped[capped["counted"]], log.phases
    attempts = attempts.filter(attempts.hit_ceiling | (attempts.phase == output_phase))
    attempts = attempts.select("run_id", "phase", "cap_usd", "ended_at", "hit_ceiling", "status")
    found = fetch(attempts).merge(hit[["run_id", "ticket", "last_phase"]])
    outputs = found[found["phase"] == output_phase]
    # An attempt that logs no outcome was completed if it has an end, or if the run went on.
    left = outputs["ended_at"].notna() | (outputs["last_phase"] != output_phase)
    done = (outputs["status"] == "succeeded") | ((outputs["status"] == "unknown") & left)
    finished = hit["run_id"].isin(outputs["run_id"][done])
    knowable = hit["last_phase"].notna() & ((hit["status"] != "running") | finished)
    if len(hit) and outputs.empty and _is_misnamed(log, output_phase):
        knowable &= False
    by_ticket = hit.assign(early=(~finished).astype(float).where(knowable)).groupby(
        "ticket", dropna=False
    )
    table = by_ticket.agg(
        runs=("runs", "first"),
        runs_hit=("run_id", "size"),
        unpriced_calls=("unpriced_calls", "sum"),
        example_run_id=("run_id", "last"),
    )
    table[["cost_usd", "runs_before_output"]] = by_ticket[["cost_usd", "early"]].sum(min_count=1)
    table["cap_usd"] = found.groupby("ticket", dropna=False)["cap_usd"].max()
    places = found[found["hit_ceiling"]].drop_duplicates(["ticket", "phase"])
    places = places.assign(name=places["phase"] + ", ").sort_values("name")
    table["phases"] = places.groupby("ticket", dropna=False)["name"].sum().str.removesuffix(", ")
    table = table.reset_index()
    early = table["runs_before_output"]
    table["before_output"] = (early > 0).astype("boolean").mask(early.isna())
    table["always"] = (table["runs_hit"] == table["runs"]) & (table["runs"] > 1)
    table["always"] &= table["ticket"].notna()
    table = table[[*_SHOWN, "runs_before_output", "unpriced_calls"]]
    table = largest_first(table, ["always", "runs_hit", "cost_usd"], ["ticket"])
    return table.assign(always=table["always"].astype("boolean").mask(table["ticket"].isna()))


def _is_misnamed(log: Log, phase: str) -> bool:
    """Whether runs succeed without any having this phase, which then can't be what makes output."""
    phases, runs = log.origin.table("phases"), log.origin.table("runs")
    if (phases.phase == phase).any().execute():
        return False
    return any((table.status == "succeeded").any().execute() for table in (runs, log.runs))


def _headline(table: pd.DataFrame, runs: int) -> str:
    hit, early = table["runs_hit"].sum(), table["runs_before_output"].sum()
    text = f"{count(hit)} of {plural(runs, 'run')} hit a cost ceiling"
    if early:
        text += f", {'all' if early == hit > 1 else count(early)} before producing any output"
    if always := table["ticket"][table["always"]].tolist():
        text += f"; {listing(always, 3)} hit one every time"
    return f"{text}."
