"""What ended a run, if it did not succeed: a ceiling, an API error, an error, or being cut off."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import (
    NAME,
    Rows,
    choose,
    equal,
    joint_codes,
    named,
    pick,
    spread,
    typed,
)
from episodic_analysis.tables.columns import COLUMNS

# The columns that `with_endings` reads.
PHASE_COLUMNS = ("run_id", "phase", "status", "is_last", "hit_ceiling")
ERROR_COLUMNS = ("run_id", "step", "phase", "event", "level", "retry_worked")


def with_endings(runs: pa.Table, phases: pa.Table, errors: pa.Table) -> pa.Table:
    """Fill `end_fault`, `end_phase` and `end_step`.

    They don't depend on `status`, because the user's outcomes can change that later.
    """
    found, attempts = Rows.from_table(runs), Rows.from_table(phases)
    stopped = found.is_in("ending", "api_error", "cut_off") & ~found.has("failed_phase")
    found["end_phase"] = choose(stopped, found["last_phase"], found["failed_phase"])
    attempts["run"] = _run_rows(attempts, found)
    capped, capped_phase = _fatal_ceilings(found, attempts)
    error = _fatal_errors(found, stopped, attempts, Rows.from_table(errors), ~capped)
    found["end_fault"] = named(
        {
            "ceiling": capped,
            "api_error": stopped & found.is_in("ending", "api_error"),
            "error": error.has("step"),
            "cut_off": stopped,
        }
    )
    found["end_step"] = error["step"]
    found.fill("end_phase", capped_phase)
    found.fill("end_phase", error["phase"])
    for name in ("end_fault", "end_phase", "end_step"):
        column = typed(found[name], COLUMNS["runs"][name])
        runs = runs.set_column(runs.column_names.index(name), name, column)
    return runs


def _fatal_ceilings(runs: Rows, attempts: Rows) -> tuple[np.ndarray, pa.Array]:
    """Whether a ceiling ended each run, and in which phase. The run may have got past it."""
    hit = attempts.take(np.flatnonzero(attempts.is_true("hit_ceiling")))
    run = hit.numbers("run").astype(int)
    ended = runs.take(run)
    in_end_phase = equal(hit["phase"], ended["end_phase"])
    fatal = np.where(ended.has("end_phase"), in_end_phase, ~hit.is_in("status", "succeeded"))
    fatal = np.flatnonzero(fatal & hit.is_true("is_last"))
    attempt = spread(fatal, run[fatal], len(runs))
    outside_phases = runs.is_true("hit_ceiling") & (np.bincount(run, minlength=len(runs)) == 0)
    return (attempt >= 0) | outside_phases, hit.take(attempt)["phase"]


def _fatal_errors(
    runs: Rows, stopped: np.ndarray, attempts: Rows, errors: Rows, wanted: np.ndarray
) -> Rows:
    """For each run, the last error that it did not get past."""
    errors = errors.take(np.flatnonzero(~errors.is_true("retry_worked")))
    run = _run_rows(errors, runs)
    ended, step = runs.take(run), errors.numbers("step")
    passed = attempts.take(
        np.flatnonzero(attempts.is_true("is_last") & attempts.is_in("status", "succeeded"))
    )
    phase = joint_codes(errors["phase"], passed["phase"])
    key = np.r_[run, passed.numbers("run").astype(int)] * (phase.max(initial=0) + 2) + phase
    fatal = ~np.isin(key[: len(errors)], key[len(errors) :])
    both_known = errors.has("phase") & ended.has("end_phase")
    fatal &= ~both_known | equal(errors["phase"], ended["end_phase"])
    # A run that was stopped while it worked was not ended by a call that failed earlier.
    raised = errors.is_in("event", "error") & ~errors.is_in("level", "WARN")
    fatal &= ~stopped[run] | raised | (step >= ended.numbers("steps") - 1)
    rows = np.flatnonzero(fatal & pick(wanted, run, False))
    rows = rows[np.argsort(step[rows], kind="stable")]
    return errors.take(spread(rows, run[rows], len(runs)))


def _run_rows(rows: Rows, runs: Rows) -> np.ndarray:
    ids = typed(rows["run_id"], NAME)
    found: np.ndarray = pc.index_in(ids.dictionary, runs["run_id"]).take(ids.indices).to_numpy()
    return found
