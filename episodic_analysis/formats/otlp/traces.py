"""OTLP JSON: a trace is one run. Reads the GenAI conventions, OpenInference and Vercel's AI SDK."""

from collections.abc import Iterator
from typing import Any

from episodic_analysis.formats.openai_shapes import labels_of
from episodic_analysis.formats.otlp.calls import (
    PROMPTS,
    TOOL_SIGNS,
    USAGE,
    request_of,
    task_of,
    tool_call_of,
)
from episodic_analysis.formats.otlp.errors import Faults, fault_of
from episodic_analysis.formats.otlp.spans import Attributes, Span, hex_id, spans_in
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event


def _recognises(record: dict[str, Any]) -> bool:
    batches = record.get("batches")
    return isinstance(record.get("resourceSpans"), list) or (
        isinstance(batches, list)
        and any(
            isinstance(batch, dict) and batch.keys() & {"scopeSpans", "instrumentationLibrarySpans"}
            for batch in batches
        )
    )


def _read(source: Source) -> Iterator[Event]:
    earliest: dict[tuple[str, str], int] = {}
    faults = Faults()

    def leads(event: str) -> bool:
        """Whether no span so far gave this trace an earlier one. Their uid keeps the first."""
        if is_first := (start or 2**63) < earliest.get((trace, event), 2**64):
            earliest[trace, event] = start or 2**63
        return is_first

    for span, labels in spans_in(source):
        if not (trace := hex_id(span.trace_id) or ""):
            source.warn("bad_field", "a span without a traceId was skipped")
            continue
        attributes, start = Attributes(source, span), span.start_time_unix_nano
        if leads("run_start"):
            yield Event("run_start", trace, _ts(start), uid=trace, labels=labels_of(**labels))
        events = _events(trace, span, attributes)
        if events[0].event == "llm_call" and attributes.has(PROMPTS) and leads("user_message"):
            prompt = task_of(attributes) if source.text else None
            yield Event("user_message", trace, _ts(start), uid=trace, prompt=prompt)
        if fault := fault_of(attributes, span):
            fault.run_id, fault.uid, fault.span_id = trace, events[0].uid, events[0].span_id
            fault.ts, fault.line = _ts(span.end_time_unix_nano or start), source.line
            faults.add(fault, hex_id(span.parent_span_id), events)
        yield from events
    yield from faults.origins()


def _ts(nanoseconds: int) -> str | None:
    return str(nanoseconds) if nanoseconds else None


def _events(trace: str, span: Span, attributes: Attributes) -> list[Event]:
    span_id, parent = hex_id(span.span_id), hex_id(span.parent_span_id)
    uid = span_id and trace + span_id
    request = request_of(attributes) if attributes.has(USAGE) else None
    call = tool_call_of(attributes, span) if attributes.has(TOOL_SIGNS) else None
    if parent and not (request or call):  # most spans: only their place in the tree matters
        return [Event("span", trace, span_id=span_id, parent_span_id=parent, uid=uid)]
    events = [event for event in (request, call, None if parent else Event("completion")) if event]
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    for event in events:
        event.run_id, event.span_id, event.uid = trace, span_id, uid
        event.ts = _ts((end or start) if event.event == "completion" else start)
        event.duration_ms = (end - start) / 1e6 if 0 < start <= end else None
        # Some frameworks nest a tool under the request that asked for it. That request's
        # usage does not repeat what the tool spent, so ancestry stops at a tool.
        event.parent_span_id = None if call else parent
    conversation = attributes.text("gen_ai.conversation.id", "session.id")
    events[-1].labels = labels_of(conversation=conversation)
    return events


READER = Reader("otlp", _recognises, _read, file_order=False)
