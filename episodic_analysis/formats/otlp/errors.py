"""A trace's failed spans, as one error where each exception began."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import msgspec

from episodic_analysis.formats.otlp.requests import KIND, REQUEST_KINDS
from episodic_analysis.formats.otlp.spans import Attributes, Span, Status
from episodic_analysis.schema import Event

_HttpStatus = Annotated[int, msgspec.Meta(ge=0, le=999)]
# Exceptions that frameworks raise to steer a run, and the outcome that each gives a tool call.
_CONTROL_FLOW = {
    "GraphInterrupt": "paused",
    "NodeInterrupt": "paused",
    "ApprovalRequired": "paused",
    "CallDeferred": "paused",
    "InterruptException": "paused",
    "CancelledError": "cancelled",
    "KeyboardInterrupt": "cancelled",
    "AbortError": "cancelled",
    "ParentCommand": "ok",  # LangGraph's handoff to another agent
}
_EXCEPTION_NAME = re.compile(r"(?:\w+\.)*(\w+)(?:[:(]|$)")
_MAX_COMPARED = 100


class Failures:
    """A file's failed spans. An exception fails every span that it passes through."""

    def __init__(self) -> None:
        self.held: list[Event] = []
        self.below: dict[tuple[str | None, str | None], dict[str, None]] = defaultdict(dict)
        self.from_api: set[tuple[str | None, str | None]] = set()

    def add(self, failure: Event, parent: str | None, events: list[Event]) -> None:
        """Mark a span's events as failed, and hold back those that need the whole file."""
        if failure.outcome:
            _note_control_flow(failure, events)
            return
        self.below[failure.run_id, parent][failure.message or ""] = None
        if failure.ending:
            self.from_api.add((failure.run_id, failure.message))
        for event in events:
            if event.event in ("tool_call", "completion"):
                event.error_type, event.message = failure.error_type, failure.message
                event.stack, event.http_status = failure.stack, failure.http_status
            if event.event == "tool_call":
                event.is_error, event.truncated = True, None
        if not any(event.event == "tool_call" for event in events):
            self.held.append(failure)
        if parent is None:
            events[-1].success, events[-1].line = False, failure.line
            self.held.append(events.pop())

    def origins(self) -> Iterator[Event]:
        """Yield the failed completions, and the errors that began in their own span."""
        for event in self.held:
            if event.event == "completion":
                is_api_error = (event.run_id, event.message) in self.from_api
                event.ending = "api_error" if is_api_error else None
                yield event
            elif not self._passed_on(event):
                yield event

    def _passed_on(self, failure: Event) -> bool:
        below = self.below.get((failure.run_id, failure.span_id), {})
        if not failure.message:
            return bool(below)
        # An outer span may wrap the message in its own text.
        wraps = (text and text in failure.message for text in islice(below, _MAX_COMPARED))
        return failure.message in below or any(wraps)


def _note_control_flow(failure: Event, events: list[Event]) -> None:
    for event in events:
        if event.event == "tool_call":
            event.is_error, event.outcome = True, failure.outcome
            event.error_type = failure.error_type
        elif event.event == "completion" and failure.outcome != "ok":
            event.ending = "cut_off"


def failure_of(attributes: Attributes, span: Span) -> Event | None:
    """Return a failed span's error. It has an `outcome` if the exception was no real failure."""
    status = span.status or Status()
    error_type = attributes.text("error.type") if "error.type" in attributes.raw else None
    if status.code not in (2, "2", "STATUS_CODE_ERROR", "ERROR") and not error_type:
        return None
    thrown = [event for event in span.events or () if event.name == "exception"]
    exception = Attributes(attributes.source, thrown[-1] if thrown else None)
    error_type = exception.text("exception.type") or error_type
    failure = Event("error", level="ERROR", error_type=error_type)
    failure.message = exception.text("exception.message") or status.message or None
    failure.http_status = attributes.get(
        "http.response.status_code", "http.status_code", kind=_HttpStatus
    )
    failure.stack = exception.text("exception.stacktrace") if attributes.source.text else None
    if name := _EXCEPTION_NAME.match((failure.error_type or status.message or "")[:200]):
        failure.outcome = _CONTROL_FLOW.get(name[1])
    kind = attributes.text(*KIND)
    if kind in REQUEST_KINDS or (kind is None and "gen_ai.request.model" in attributes.raw):
        failure.ending = "api_error"
    return failure
