"""Which phases fail most often, and how many turns do they take?"""

import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.frames import fetch, largest_first, top
from episodic_analysis.analyses.sample_sizes import MIN_RUNS_TO_RANK, is_rough, rough_note
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, percent, plural
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import Totals, is_mostly_judged, totals

_SHOWN = [
    "phase", "attempts", "failed", "unfinished", "failure_rate", "turns_p50", "turns_p95",
    "p50_ms", "compactions", "tokens_saved",
]  # fmt: skip
_COLUMNS = [*_SHOWN, "turns_n", "p95_is_rough", "judged", "runs", "example_run_id"]
_JUDGED = ("succeeded", "failed")
_MEASURE = Measure(
    "failed",
    "failed_per_run",
    "failed attempts a run",
    "failed attempts a run",
    new="has begun to fail",
    unchanged="no phase fails more often",
    beside=("failure_rate", "turns_p95"),
)


@shows_titles
def phase_health(log: Log, baseline: Log | None = None) -> Report:
    """Which phases fail most often, and how many turns do they take?

    One row a phase, the highest `failure_rate` first. That rate is `failed` over `judged`, the
    `attempts` whose end says how they went, and is null if most ends don't. `turns_p50`,
    `turns_p95` and `p50_ms` leave out `unfinished` attempts. `compactions` and `tokens_saved` are
    sums.

    >>> ea.phase_health(ea.sample()).table.phase[0]
    'validate'
    """
    require_logs(log, baseline)
    runs = totals(log)
    table = _phases(log, runs)
    headline = _headline(table) if len(table) else why_empty(log, "These logs have no phases.")
    notes = rough_note(table, ["phase"])
    if unfinished := table["unfinished"].sum():
        notes.append(
            f"Left out of rates and turns: {plural(unfinished, 'attempt')} that never ended."
        )
    if silent := (table["attempts"] - table["judged"] - table["unfinished"]).sum():
        notes.append(f"Left out of rates: {plural(silent, 'attempt')} with no outcome logged.")
    failing = table["failed"].sum() > 0
    report = Report(
        "Phase health",
        table,
        headline,
        notes,
        lambda: charts.bars(
            table,
            label="phase",
            color="phase",
            value="failure_rate" if failing else "turns_p50",
            title=headline,
            axis="attempts that failed" if failing else "turns an attempt (median)",
            tooltip=["attempts", "failed", "turns_p95", "example_run_id"],
            other=False,
        ),
        _SHOWN,
    )
    if baseline is None:
        return report
    earlier = totals(baseline)
    before = _phases(baseline, earlier)
    return against(report, runs.phased, before, earlier.phased, ["phase"], _MEASURE)


def _phases(log: Log, runs: Totals) -> pd.DataFrame:
    attempts = log.phases
    if runs.uncounted:
        # Where runs interleave, an end can't be paired with its start, so only ends are attempts.
        attempts = attempts.join(log.runs.select("run_id", "counted"), "run_id")
        has_end = attempts.ended_at.notnull() | attempts.status.isin(_JUDGED)
        attempts = attempts.filter(attempts.counted | has_end)
        attempts = attempts.mutate(duration_ms=attempts.counted.ifelse(attempts.duration_ms, None))
    failed, ended = attempts.status == "failed", attempts.status != "unfinished"
    phases = attempts.group_by("phase").aggregate(
        attempts=attempts.count(),
        failed=attempts.count(where=failed),
        unfinished=attempts.count(where=~ended),
        judged=attempts.count(where=attempts.status.isin(_JUDGED)),
        runs=attempts.count(where=attempts.is_last),
        turns_p50=attempts.turns.quantile(0.5, where=ended),
        turns_p95=attempts.turns.quantile(0.95, where=ended),
        turns_n=attempts.turns.count(where=ended),
        p50_ms=attempts.duration_ms.quantile(0.5, where=ended),
        compactions=attempts.compactions.sum(),
        tokens_saved=attempts.tokens_saved.sum(),
        example_run_id=attempts.run_id.max(where=failed),
    )
    table = fetch(phases)
    table["failed"] = table["failed"].where(table["judged"] > 0)
    has_rate = is_mostly_judged(table["judged"], table["attempts"] - table["unfinished"])
    table["failure_rate"] = (table["failed"] / table["judged"]).where(has_rate)
    table["p95_is_rough"] = is_rough(table["turns_n"])
    return largest_first(table[_COLUMNS], ["failure_rate", "attempts"], ["phase"])


def _headline(table: pd.DataFrame) -> str:
    failed, judged = table["failed"].sum(), table["judged"].sum()
    if worst := top(table[table["runs"] >= MIN_RUNS_TO_RANK], "failure_rate"):
        return (
            f"The {worst['phase']} phase fails most often: {count(worst['failed'])} of "
            f"{plural(worst['judged'], 'attempt')} ({percent(worst['failure_rate'])})."
        )
    if failed and table["failure_rate"].isna().all():
        return f"{plural(failed, 'attempt')} at a phase failed; most don't log how they went."
    if failed:
        return (
            f"{count(failed)} of {plural(judged, 'attempt')} at a phase failed, "
            "in phases with too few runs to rank."
        )
    text = f"No phase failed in {plural(judged, 'attempt')}"
    text = text if judged else "The logs don't say whether phases succeeded"
    if unfinished := table["unfinished"].sum():
        return f"{text}, but {plural(unfinished, 'attempt')} never ended."
    if longest := top(table[table["runs"] >= MIN_RUNS_TO_RANK], "turns_p50"):
        turns = plural(longest["turns_p50"], "turn")
        return f"{text}; {longest['phase']} is the longest, at a median of {turns}."
    return f"{text}."
