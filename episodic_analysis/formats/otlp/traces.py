"""OpenTelemetry spans, as OTLP JSON or from the console exporter. A trace is one run."""

from collections.abc import Iterator
from typing import Any

from episodic_analysis.formats.otlp.errors import Failures, failure_of
from episodic_analysis.formats.otlp.messages import has_prompt, task_of
from episodic_analysis.formats.otlp.requests import extra_request_of, request_of
from episodic_analysis.formats.otlp.spans import Attributes, Span, hex_id, spans_in
from episodic_analysis.formats.otlp.tools import tool_call_of
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import encode_labels


def _recognises(record: dict[str, Any]) -> bool:
    context, batches = record.get("context"), record.get("batches")
    if isinstance(context, dict) and "start_time" in record:
        return "trace_id" in context and "span_id" in context
    if isinstance(batches, list):
        scopes = {"scopeSpans", "instrumentationLibrarySpans"}
        return any(isinstance(batch, dict) and batch.keys() & scopes for batch in batches)
    return isinstance(record.get("resourceSpans"), list)


def _read(source: Source) -> Iterator[Event]:
    earliest: dict[tuple[str, str], int] = {}
    failures = Failures()

    def is_earliest(event: str, trace: str, start: int) -> bool:
        """Say whether this span starts before the others so far. Their uid keeps only the first."""
        time = start or 2**63  # a span without a time goes last
        if time >= earliest.get((trace, event), 2**64):
            return False
        earliest[trace, event] = time
        return True

    for span, labels in spans_in(source):
        if not (trace := hex_id(span.trace_id)):
            source.warn("bad_field", "a span without a traceId was skipped")
            continue
        attributes, start = Attributes(source, span), span.start_time_unix_nano
        if is_earliest("run_start", trace, start):
            yield Event("run_start", trace, _ts(start), uid=trace, labels=encode_labels(**labels))
        failure = failure_of(attributes, span)
        events = _events(trace, span, attributes, failed=failure is not None)
        has_task = events[0].has_text and has_prompt(attributes, span)
        if has_task and is_earliest("user_message", trace, start):
            prompt = task_of(events[0].prompt)
            yield Event("user_message", trace, _ts(start), uid=trace, prompt=prompt)
        if events[0].event == "llm_call" and (extra := extra_request_of(attributes, events[0])):
            yield extra
        if failure:
            failure.run_id, failure.uid, failure.span_id = trace, events[0].uid, events[0].span_id
            failure.ts, failure.line = _ts(span.end_time_unix_nano or start), source.line
            failures.add(failure, hex_id(span.parent_span_id), events)
        yield from events
    yield from failures.origins()


def _ts(nanoseconds: int) -> str | None:
    return str(nanoseconds) if nanoseconds else None


def _events(trace: str, span: Span, attributes: Attributes, failed: bool) -> list[Event]:
    span_id, parent = hex_id(span.span_id), hex_id(span.parent_span_id)
    uid = span_id and trace + span_id
    request = request_of(attributes, span, failed)
    call = tool_call_of(attributes, span)
    if parent and not (request or call):  # most spans: only their place in the tree matters
        return [Event("span", trace, span_id=span_id, parent_span_id=parent, uid=uid)]
    events = [event for event in (request, call, None if parent else Event("completion")) if event]
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    for event in events:
        event.run_id, event.span_id, event.uid = trace, span_id, uid
        event.ts = _ts((end or start) if event.event == "completion" else start)
        event.duration_ms = (end - start) / 1e6 if 0 < start <= end else None
        event.parent_span_id = parent
    conversation = attributes.text("gen_ai.conversation.id", "session.id")
    events[-1].labels = encode_labels(conversation=conversation)
    return events


READER = Reader(
    "otlp", _recognises, _read, file_order=False, has_all_replies=False, timed_from_start=True
)
