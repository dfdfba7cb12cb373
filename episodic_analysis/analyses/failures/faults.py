"""What ended each unsuccessful run, where its log shows a fault."""

import ibis
import pandas as pd

from episodic_analysis.analyses.frames import fetch
from episodic_analysis.analyses.run_counts import UNSUCCESSFUL, counted_runs
from episodic_analysis.log import Log

UNEXPLAINED = "unexplained"
CEILING = "cost ceiling"
_OF_RUN = ("run_id", "ticket", "started_at", "cost_usd", "unpriced_calls")


def _unsuccessful_runs(log: Log) -> ibis.Table:
    """With `phase`: where the run failed or stopped. One that got through them all has none."""
    runs = counted_runs(log)
    runs = runs.filter(runs.status.isin(UNSUCCESSFUL))
    stopped = runs.ending.isin(["api_error", "cut_off"]).fill_null(False)
    return runs.select(
        *_OF_RUN,
        "steps",
        "ending",
        "hit_ceiling",
        "file",
        "line",
        phase=runs.failed_phase.coalesce(stopped.ifelse(runs.last_phase, None)),
        stopped=stopped & runs.failed_phase.isnull(),
    )


def faults(log: Log) -> pd.DataFrame:
    """One row an unsuccessful run, with the `kind` and `cause` of its end."""
    runs = _unsuccessful_runs(log)
    ceilings, errors = _ceilings(log, runs), _last_errors(log, runs)
    rows = runs.left_join(ceilings, "run_id", rname="ceiling_{name}").left_join(
        errors, "run_id", rname="error_{name}"
    )
    # A run may hit a ceiling outside any phase. One in a phase that it got past did not end it.
    capped = rows.hit_ceiling & (rows.ceiling_run_id.isnull() | rows.capped_in.notnull())
    erred = ~capped & rows.error_run_id.notnull()
    kind = ibis.cases(
        (capped, "ceiling"),
        (rows.stopped & (rows.ending == "api_error"), "api_error"),
        (erred, "error"),
        (rows.stopped, "cut_off"),
        else_=UNEXPLAINED,
    )
    cause = ibis.cases(
        (capped, CEILING),
        (erred, (rows.source + ": ").fill_null("") + rows.signature),
        (kind == "api_error", "API failure"),
        (kind == "cut_off", "cut off"),
        else_=UNEXPLAINED,
    )
    ended = rows.select(
        *_OF_RUN,
        phase=rows.phase.coalesce(rows.capped_in, erred.ifelse(rows.error_phase, None)),
        kind=kind,
        cause=cause,
        evidence=erred.ifelse(rows.message, None),
        file=erred.ifelse(rows.error_file, rows.file),
        line=erred.ifelse(rows.error_line, rows.line),
    )
    return fetch(ended)


def _ceilings(log: Log, runs: ibis.Table) -> ibis.Table:
    attempts = log.phases.filter(log.phases.hit_ceiling)
    attempts = attempts.select("run_id", "is_last", "status", attempted="phase").join(
        runs.select("run_id", "phase"), "run_id"
    )
    fatal = (attempts.attempted == attempts.phase).fill_null(attempts.status != "succeeded")
    return attempts.group_by("run_id").aggregate(
        capped_in=attempts.attempted.max(where=attempts.is_last & fatal)
    )


def _last_errors(log: Log, runs: ibis.Table) -> ibis.Table:
    errors = log.errors
    errors = errors.filter(~errors.recovered, ~errors.refused.fill_null(False)).select(
        "run_id",
        "step",
        "phase",
        "event",
        "level",
        "signature",
        "message",
        "file",
        "line",
        source=errors.command.coalesce(errors.tool),
    )
    errors = errors.join(runs.select("run_id", "steps", "stopped", ended_in="phase"), "run_id")
    # A run that was stopped while it worked on was not ended by a call that failed earlier.
    raised = (errors.event == "error") & (errors.level != "WARN").fill_null(True)
    errors = errors.filter(
        (errors.phase == errors.ended_in).fill_null(True),
        ~errors.stopped | raised | (errors.step >= errors.steps - 1),
    )
    place = ibis.row_number().over(group_by="run_id", order_by=ibis.desc("step"))
    last = errors.mutate(place=place).filter(ibis._.place == 0)
    return last.select("run_id", "phase", "source", "signature", "message", "file", "line")
