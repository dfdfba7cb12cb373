"""What ended a run that did not go well: a ceiling, an error, or being cut off."""

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.run.findings import Finding, Row, ceiling, events_of, fault, name_of
from episodic_analysis.selection.run_rows import RunRows

_LAST_ACTS = {
    **{"llm_call": "a model call", "user_message": "a user's message"},
    **{"tool_call": "a call to {}", "tool_response": "a response from {}"},
    **{"phase_start": "the start of the phase", "phase_end": "the end of the phase"},
}


def ending_of(run: RunRows) -> Finding | None:
    about = run.about
    stopped = about["ending"] in ("api_error", "cut_off") and not about["failed_phase"]
    if about["status"] == "succeeded" or (about["status"] == "unknown" and not stopped):
        return None
    phase = about["last_phase"] if stopped else about["failed_phase"]
    if hit := _fatal_ceiling(run, phase):
        return Finding.at(hit, "ending", ceiling(hit))
    if error := _fatal_error(run, phase, stopped):
        outcome = ", and the run never recovered" * (error["event"] != "error")
        return Finding.at(error, "ending", fault(error) + outcome, error["message"])
    last = _last(run.rows("events"))
    if stopped and about["ending"] == "api_error":
        return Finding.at(last, "ending", "an API call failed", last["message"])
    if stopped:
        act = _LAST_ACTS.get(last["event"], "").format(name_of(last)) or last["event"]
        return Finding.at(last, "ending", f"the log stops after {act}")
    ends = events_of(run, "phase_end" if phase else "completion")
    ends = ends.filter(~pc.field("success") & pc.field("agent").is_null())
    end = _last(ends.filter(pc.field("phase") == phase) if phase else ends) or last
    said = f"the {'phase' if phase else 'run'} ended without success"
    said += ", and no error explains it" * (not end["message"])
    return Finding.at(end, "ending", said, end["message"])


def _fatal_ceiling(run: RunRows, phase: str | None) -> Row:
    """One in a phase that the run got past, or in an attempt that it made again, didn't end it."""
    if not run.about["hit_ceiling"]:
        return {}
    ceilings = events_of(run, "cost_ceiling")
    if not (capped := run.rows("phases").filter(pc.field("hit_ceiling")).to_pylist()):
        return _last(ceilings)
    fatal = [
        attempt["phase"]
        for attempt in capped
        if attempt["is_last"]
        and (attempt["phase"] == phase if phase else attempt["status"] != "succeeded")
    ]
    return _last(ceilings.filter(pc.field("phase").isin(fatal))) if fatal else {}


def _fatal_error(run: RunRows, phase: str | None, stopped: bool) -> Row:
    def holds(column: str, value: object) -> pc.Expression:
        return pc.coalesce(pc.field(column) == value, False)

    fatal = ~pc.field("recovered") & ~holds("refused", True)
    if phase:
        fatal &= holds("phase", phase) | pc.field("phase").is_null()
    if stopped:  # while it worked on, so not by a call that failed earlier
        raised = holds("event", "error") & ~holds("level", "WARN")
        fatal &= raised | (pc.field("step") >= run.about["steps"] - 1)
    return _last(run.rows("errors").filter(fatal))


def _last(table: pa.Table) -> Row:
    return table.slice(len(table) - 1).to_pylist()[0] if len(table) else {}
