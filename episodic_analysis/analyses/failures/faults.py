"""The unsuccessful runs, each with the fault that ended it where its log shows one."""

import ibis
import pandas as pd

from episodic_analysis.analyses.frames import fetch
from episodic_analysis.analyses.run_counts import UNSUCCESSFUL, counted_runs
from episodic_analysis.log import Log

UNEXPLAINED = "unexplained"
CEILING = "cost ceiling"


def faults(log: Log) -> pd.DataFrame:
    """One row an unsuccessful run, with the `kind`, `cause` and `step` of its end."""
    runs = counted_runs(log)
    runs = runs.filter(runs.status.isin(UNSUCCESSFUL)).select(
        "run_id", "ticket", "started_at", "cost_usd", "unpriced_calls", "file", "line",
        "end_fault", "end_step", "steps",
        phase="end_phase",
        kind=runs.end_fault.fill_null(UNEXPLAINED),
    )  # fmt: skip
    errors = log.errors
    source = errors.command.coalesce(errors.tool)
    names_source = errors.signature.startswith(source).fill_null(True)
    errors = errors.select(
        "run_id", "step", "message", "file", "line",
        error_tool=(errors.event != "error").ifelse(errors.tool, None),
        error=names_source.ifelse(errors.signature, source + ": " + errors.signature),
    )  # fmt: skip
    rows = runs.left_join(errors, ["run_id", ("end_step", "step")], rname="error_{name}")
    hits = log.events.filter(log.events.event == "cost_ceiling")
    hits = hits.group_by(capped="run_id").aggregate(ceiling_step=hits.step.max())
    rows = rows.left_join(hits, [("run_id", "capped")])
    step = ibis.cases(
        (rows.kind == "ceiling", rows.ceiling_step),
        (rows.kind != UNEXPLAINED, rows.end_step.coalesce(rows.steps)),
    )
    cause = ibis.cases(
        (rows.kind == "ceiling", CEILING),
        (rows.error.notnull(), rows.error),
        (rows.kind == "api_error", "API failure"),
        (rows.kind == "cut_off", "cut off"),
        else_=UNEXPLAINED,
    )
    ended = rows.select(
        "run_id", "ticket", "started_at", "cost_usd", "unpriced_calls", "phase", "kind",
        "end_fault", "end_step", "error_tool",
        cause=cause,
        step=step,
        evidence=rows.message,
        file=rows.error_file.coalesce(rows.file),
        line=rows.error_line.coalesce(rows.line),
    )  # fmt: skip
    return fetch(ended)
