"""Traces downloaded from Langfuse, with their `trace` or, from version 4, without. One run each."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from episodic_analysis.formats.openai_shapes import argument_chars, text_of, value_at
from episodic_analysis.formats.otlp.messages import task_of
from episodic_analysis.formats.otlp.tools import set_result
from episodic_analysis.formats.session import MISSING_USAGE, elapsed_ms, if_counted
from episodic_analysis.formats.tool_events import tool_call
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json, encode_json, encode_labels
from episodic_analysis.usage import read_usage


class _Score(msgspec.Struct, gc=False, rename="camel"):
    name: str = ""
    data_type: str = ""
    value: float | None = None
    string_value: str | None = None
    observation_id: str | None = None
    comment: str | None = None


class _Trace(msgspec.Struct, gc=False, rename="camel"):
    id: str | None = None
    name: str | None = None
    session_id: str | None = None
    environment: str | None = None
    release: str | None = None
    input: Any = None  # these two can be JSON inside a string
    output: Any = None
    scores: list[_Score] = []


class _Observation(_Trace, gc=False, rename="camel"):
    type: str = ""
    trace_id: str | None = None
    trace_name: str | None = None
    parent_observation_id: str | None = None
    start_time: str | None = None
    completion_start_time: str | None = None
    end_time: str | None = None
    level: str | None = None
    status_message: str | None = None
    model: str | None = None
    metadata: Any = None
    usage_details: dict[str, Any] | None = None
    cost_details: dict[str, Any] | None = None
    total_cost: float | None = None


class _Download(msgspec.Struct, gc=False):
    trace: _Trace | None = None
    observations: list[_Observation] = []
    scores: list[_Score] = []


def _recognises(record: dict[str, Any]) -> bool:
    observations = record.get("observations")
    if not isinstance(observations, list) or not record.keys() & {"trace", "scores"}:
        return False
    if "htmlPath" in record:  # the API's answer, which has another shape
        return False
    return any(isinstance(o, dict) and "traceId" in o and "startTime" in o for o in observations)


def _read(source: Source) -> Iterator[Event]:
    for download in source.records(_Download):
        traces = defaultdict(list)
        for observation in sorted(download.observations, key=lambda o: o.start_time or "~"):
            if trace_id := observation.trace_id or (download.trace and download.trace.id):
                traces[trace_id].append(observation)
            else:
                source.warn("bad_field", "an observation without a traceId was skipped")
        for trace_id, observations in traces.items():
            for event in _run(source, download, observations):
                # These are the uids of the same trace in OpenTelemetry's format.
                event.run_id, event.uid = trace_id, trace_id + (event.span_id or "")
                yield event


def _run(source: Source, download: _Download, observations: list[_Observation]) -> Iterator[Event]:
    roots = [o for o in observations if not o.parent_observation_id]
    first = (roots or observations)[0]
    trace, started = download.trace or first, observations[0].start_time
    scores = trace.scores or download.scores
    labels = encode_labels(
        application=trace.name if download.trace else first.trace_name,
        conversation=trace.session_id,
        environment=trace.environment,
        version=trace.release,
        **_score_labels(scores),
    )
    yield Event("run_start", ts=started, labels=labels)
    inputs = [trace.input, *(o.input for o in observations if o.type == "GENERATION")]
    if task := next(filter(None, (task_of(_messages(given, "user")) for given in inputs)), None):
        prompt = task if source.text else None
        yield Event("user_message", ts=started, text_chars=len(task), prompt=prompt)
    for position, observation in enumerate(observations):
        for event in _events(source, observation):
            event.span_id = observation.id or str(position)
            event.parent_span_id = observation.parent_observation_id
            yield event
    if roots and all(root.end_time for root in roots):
        last = max(roots, key=lambda root: root.end_time or "")
        end = Event("completion", ts=last.end_time, span_id=last.id)
        # One of several roots is only a step, whose failure the run can survive.
        if len(roots) == 1 and last.level == "ERROR":
            end.success, end.message = False, last.status_message
        if source.text:
            comments = [f"{score.name}: {score.comment}" for score in scores if score.comment]
            end.output, end.reasoning = decode_json(trace.output), "\n".join(comments) or None
        yield end


def _score_labels(scores: list[_Score]) -> dict[str, object]:
    """Scores are no outcomes, since nothing says whether a high one is good."""
    labels: dict[str, object] = {}
    for score in scores:
        if score.observation_id:
            continue
        if score.data_type == "CATEGORICAL":
            labels[f"score_{score.name}"] = score.string_value
        elif score.data_type in ("NUMERIC", "BOOLEAN") and score.value is not None:
            labels[f"score_{score.name}"] = f"{score.value:g}"
    return labels


def _events(source: Source, observation: _Observation) -> Iterator[Event]:
    """Wrappers are typed as requests too. The tables keep the innermost, as for any span."""
    failed = observation.level == "ERROR"
    is_request = observation.type in ("GENERATION", "EMBEDDING")
    cost = (observation.cost_details or {}).get("total", observation.total_cost)
    usage = if_counted(read_usage((observation.usage_details or {}) | {"cost_usd": cost}))
    events = []
    if observation.type == "TOOL":
        events.append(_tool_call(source, observation))
    if usage or (is_request and not failed):
        events.append(_request(source, observation, usage))
    for event in events or [Event("span")]:
        event.ts = observation.start_time
        event.duration_ms = elapsed_ms(observation.start_time, observation.end_time)
        yield event
    if failed and observation.type != "TOOL":
        error = Event("error", ts=observation.end_time or observation.start_time, level="ERROR")
        error.message = observation.status_message
        error.error_type = "api_error" if is_request and observation.model else None
        yield error


def _request(source: Source, observation: _Observation, usage: dict[str, Any]) -> Event:
    event = Event("llm_call", model=observation.model, **usage)
    if not usage:
        event.cost_gap = MISSING_USAGE
    elif observation.type == "EMBEDDING":
        event.output_tokens = event.output_tokens or 0
    attributes = _attributes(observation)
    event.response_id = attributes.get("gen_ai.response.id")
    event.abnormal_stop = ABNORMAL_STOPS.get(attributes.get("ai.response.finishReason", ""))
    event.first_token_ms = elapsed_ms(observation.start_time, observation.completion_start_time)
    event.has_text = observation.input is not None or observation.output is not None
    replies = _messages(observation.output, "assistant")
    reply = replies[-1] if replies else {}
    text = text_of(reply.get("content"))
    calls = reply.get("tool_calls") or attributes.get("ai.response.toolCalls")
    if reply or calls:
        event.text_chars = len(text) + argument_chars(calls)
    if source.text:
        event.prompt, event.reply = _messages(observation.input, "user") or None, text or None
    return event


def _tool_call(source: Source, observation: _Observation) -> Event:
    attributes = _attributes(observation)
    name = attributes.get("ai.toolCall.name") or attributes.get("gen_ai.tool.name")
    call_id = attributes.get("ai.toolCall.id") or attributes.get("gen_ai.tool.call.id")
    event = tool_call(source, name or observation.name, call_id, observation.input)
    event.is_error = observation.level == "ERROR"
    set_result(source, event, observation.output)
    if observation.level == "ERROR":
        event.message, event.truncated = observation.status_message or event.message, None
    elif observation.end_time is None:
        event.is_error = None
    return event


def _attributes(observation: _Observation) -> dict[str, str]:
    """Return the attributes of the span that an observation was made from."""
    attributes = value_at(decode_json(observation.metadata), "attributes")
    if not isinstance(attributes, dict):
        return {}
    return {name: value for name, value in attributes.items() if isinstance(value, str)}


def _messages(logged: Any, role: str) -> list[dict[str, Any]]:
    """Return an input or output as chat messages. Any other value is one message from `role`."""
    value = decode_json(logged)
    listed = value.get("messages", [value]) if isinstance(value, dict) else value
    if isinstance(listed, list) and all(isinstance(m, dict) and "role" in m for m in listed):
        return listed
    if value is None:
        return []
    return [{"role": role, "content": value if isinstance(value, str) else encode_json(value)}]


READER = Reader(
    "langfuse", _recognises, _read, file_order=False, has_all_replies=False, timed_from_start=True
)
