"""A trace's failed spans, as one error where each exception began."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from episodic_analysis.formats.openai_shapes import Tokens
from episodic_analysis.formats.otlp.calls import KIND
from episodic_analysis.formats.otlp.spans import Attributes, Span, Status
from episodic_analysis.schema import Event

_REQUESTS = ("chat", "generate_content", "text_completion", "embeddings", "LLM", "EMBEDDING")
_MAX_COMPARED = 100


class Faults:
    """A file's failed spans. An exception fails every span that it passes through."""

    def __init__(self) -> None:
        self.held: list[Event] = []
        self.below: dict[tuple[str | None, str | None], dict[str, None]] = defaultdict(dict)
        self.from_api: set[tuple[str | None, str | None]] = set()

    def add(self, fault: Event, parent: str | None, events: list[Event]) -> None:
        """Note the fault on its span's events, and take out those that wait for the whole file."""
        self.below[fault.run_id, parent][fault.message or ""] = None
        if fault.ending:
            self.from_api.add((fault.run_id, fault.message))
        for event in events:
            if event.event in ("tool_call", "completion"):
                event.error_type, event.message = fault.error_type, fault.message
                event.stack, event.http_status = fault.stack, fault.http_status
            if event.event == "tool_call":
                event.is_error, event.truncated = True, None
        if not any(event.is_error for event in events):
            self.held.append(fault)
        if parent is None:
            events[-1].success, events[-1].line = False, fault.line
            self.held.append(events.pop())

    def origins(self) -> Iterator[Event]:
        for event in self.held:
            if event.event == "completion":
                event.ending = (
                    "api_error" if (event.run_id, event.message) in self.from_api else None
                )
            if event.event == "completion" or not self._passed_on(event):
                yield event

    def _passed_on(self, fault: Event) -> bool:
        below = self.below.get((fault.run_id, fault.span_id), {})
        if not fault.message:
            return bool(below)
        # An outer span may wrap the message in words of its own.
        wraps = (said and said in fault.message for said in islice(below, _MAX_COMPARED))
        return fault.message in below or any(wraps)


def fault_of(attributes: Attributes, span: Span) -> Event | None:
    status = span.status or Status()
    error_type = attributes.text("error.type") if "error.type" in attributes.raw else None
    if status.code not in (2, "2", "STATUS_CODE_ERROR", "ERROR") and not error_type:
        return None
    thrown = [event for event in span.events or () if event.name == "exception"]
    exception = Attributes(attributes.source, thrown[-1] if thrown else None)
    fault = Event("error", level="ERROR", error_type=exception.text("exception.type") or error_type)
    fault.message = exception.text("exception.message") or status.message or None
    fault.http_status = attributes.get("http.response.status_code", "http.status_code", kind=Tokens)
    fault.stack = exception.text("exception.stacktrace") if attributes.source.text else None
    kind = attributes.text(*KIND)
    if kind in _REQUESTS or (kind is None and "gen_ai.request.model" in attributes.raw):
        fault.ending = "api_error"
    return fault
