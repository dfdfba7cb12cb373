"""Describe what ended a run that did not succeed. The `end_` columns of `runs` say what it was."""

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.run.divergence import called
from episodic_analysis.run.findings import Finding, Row, ceiling, events_of, fault
from episodic_analysis.run.step_text import readable
from episodic_analysis.run.steps import texts_of
from episodic_analysis.selection.run_rows import RunRows

_NOT_WORK = ("usage_total", "run_start")  # these may follow the last thing that the agent did
_LAST_EVENTS = {
    "llm_call": "a model call",
    "user_message": "a user's message",
    "tool_call": "a call to {}",
    "tool_response": "a response from {}",
    "phase_start": "the start of the phase",
    "phase_end": "the end of the phase",
}


def ending_of(run: RunRows) -> Finding | None:
    about = run.about
    stopped = about["ending"] in ("api_error", "cut_off")
    if about["status"] == "succeeded" or (about["status"] == "unknown" and not stopped):
        return None
    phase = about["end_phase"]
    if about["end_fault"] == "ceiling":
        ceilings = events_of(run, "cost_ceiling")
        if hit := _last(_in_phase(ceilings, phase)) or _last(ceilings):
            return Finding.at(hit, "ending", ceiling(hit))
    if about["end_step"] is not None:
        error = _last(run.rows("errors").filter(pc.field("step") == about["end_step"]))
        text = fault(error)
        if error["event"] != "error":
            text += ", and the run never recovered"
        return Finding.at(error, "ending", text, error["message"])
    events = run.rows("events")
    last = _last(events.filter(~pc.field("event").isin(_NOT_WORK))) or _last(events)
    if about["end_fault"] == "api_error":
        return Finding.at(last, "ending", "an API call failed", last["message"])
    if about["end_fault"] == "cut_off":
        event = _LAST_EVENTS.get(last["event"], "").format(called(last)) or last["event"]
        if last["event"] == "user_message" and last["automatic"]:
            event = "a person interrupted" if last["interrupted"] else "an automatic message"
        return Finding.at(last, "ending", f"the log stops after {event}")

    ends = events_of(run, "phase_end" if phase else "completion")
    ends = ends.filter(~pc.field("success") & pc.field("agent").is_null())
    end = _last(_in_phase(ends, phase)) or last
    text = f"the {'phase' if phase else 'run'} ended without success"
    why = end["message"] or _reasoning(run, end)
    if not why:
        text += ", and no error explains it"
    return Finding.at(end, "ending", text, why)


def _reasoning(run: RunRows, end: Row) -> str | None:
    """The reasons logged with a verdict, such as a grader's."""
    if end["event"] not in ("phase_end", "completion"):
        return None
    [texts] = texts_of(run, run.rows("events").slice(end["step"] - 1, 1))
    return "; ".join(readable(texts["reasoning"]).splitlines()) if "reasoning" in texts else None


def _in_phase(events: pa.Table, phase: str | None) -> pa.Table:
    return events.filter(pc.field("phase") == phase) if phase else events


def _last(table: pa.Table) -> Row:
    return table.slice(len(table) - 1).to_pylist()[0] if len(table) else {}
