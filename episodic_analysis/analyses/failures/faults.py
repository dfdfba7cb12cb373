"""The unsuccessful runs, each with the fault that ended it where its log shows one."""

import pandas as pd

from episodic_analysis.analyses.counted_runs import counted_frame
from episodic_analysis.analyses.frames import fetch
from episodic_analysis.analyses.statistics.association import MIN_RATIO
from episodic_analysis.log import Log
from episodic_analysis.tables.status import UNSUCCESSFUL

UNEXPLAINED = "unexplained"
CEILING = "cost ceiling"
_CAUSES = {"ceiling": CEILING, "api_error": "API failure", "cut_off": "cut off"}
_OF_RUNS = [
    "run_id", "ticket", "source", "started_at", "cost_usd", "unpriced_calls", "end_fault",
    "end_step", "file", "line",
]  # fmt: skip


def faults(log: Log) -> pd.DataFrame:
    """One row an unsuccessful run, with the `kind`, `cause` and `step` of its end."""
    runs = counted_frame(log)
    runs = runs[runs["status"].isin(UNSUCCESSFUL)].set_index("run_id", drop=False)
    cut_off = (runs["end_fault"] == "cut_off") & (runs["status"] == "failed")
    if cut_off.any() and _successes_are_cut_off_too(log):
        runs["end_fault"] = runs["end_fault"].mask(cut_off)
    table = runs[_OF_RUNS].assign(
        phase=runs["end_phase"],
        kind=runs["end_fault"].fillna(UNEXPLAINED),
        cause=runs["end_fault"].map(_CAUSES).fillna(UNEXPLAINED).astype("str"),
        step=runs["end_step"].fillna(runs["steps"]).where(runs["end_fault"].notna()),
        evidence=None,
        error_tool=None,
    )
    if runs["end_step"].notna().any():
        errors = _last_errors(log).reindex(runs.index)
        table["evidence"], table["error_tool"] = errors["message"], errors["tool"]
        for name in ("cause", "file", "line"):
            table[name] = errors[name].fillna(table[name]).astype(table[name].dtype)
    if (capped := table["kind"] == "ceiling").any():
        hits = log.events.filter(log.events.event == "cost_ceiling")
        last = fetch(hits.group_by("run_id").aggregate(step=hits.step.max())).set_index("run_id")
        table["step"] = table["step"].mask(capped, last["step"].reindex(runs.index))
    return table.reset_index(drop=True)


def _successes_are_cut_off_too(log: Log) -> bool:
    """Whether that is just how these logs end. It is judged on all the runs that were loaded."""
    runs = log._all_runs
    cut_off = (runs.ending == "cut_off").fill_null(False).ifelse(1, 0)
    shares = {name: cut_off.mean(where=runs.status == name) for name in ("failed", "succeeded")}
    failed, succeeded = fetch(runs.aggregate(**shares)).iloc[0]
    return bool(failed < MIN_RATIO * succeeded)


def _last_errors(log: Log) -> pd.DataFrame:
    """The error at each run's `end_step`, by run id. Its `cause` names the tool or command."""
    errors = log.origin.table("errors")
    source = errors.command.coalesce(errors.tool)
    names_source = errors.signature.startswith(source).fill_null(True)
    errors = errors.select(
        "run_id", "step", "message", "file", "line",
        tool=(errors.event != "error").ifelse(errors.tool, None),
        cause=names_source.ifelse(errors.signature, source + ": " + errors.signature),
    )  # fmt: skip
    ends = log.origin.table("runs").select("run_id", step="end_step")
    found = fetch(errors.semi_join(ends, ["run_id", "step"]))
    return found.drop_duplicates("run_id").set_index("run_id")
