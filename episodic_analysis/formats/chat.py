"""Chat messages: a record is one run, held as an OpenAI-style list of messages."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import xxhash

from episodic_analysis.formats.openai_shapes import (
    Tokens,
    labels_of,
    set_tokens,
    text_of,
    tool_call,
)
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event

_ROLES: dict[str | None, str] = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
    **{"human": "user", "ai": "assistant", "model": "assistant"},
}
_FULL_REWARD = 1 - 1e-6


class _Cached(msgspec.Struct, gc=False):
    cached_tokens: Tokens | None = None
    cache_write_tokens: Tokens | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: Tokens | None = None
    completion_tokens: Tokens | None = None
    prompt_tokens_details: _Cached | None = None


class _Call(msgspec.Struct, gc=False):
    id: str | None = None
    name: str | None = None
    arguments: Any = None
    function: "_Call | None" = None


class _Message(msgspec.Struct, gc=False):
    role: str | None = None
    content: Any = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    function_call: _Call | None = None
    tool_call_id: str | None = None
    name: str | None = None
    is_error: bool | None = None
    model: str | None = None
    usage: _Usage | None = None
    timestamp: str | int | float | None = None

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            role = (self.role or "").strip().lower()
            self.role = _ROLES.get(role, role)


class _Record(msgspec.Struct, gc=False):
    messages: list[_Message] | None = None
    traj: list[_Message] | None = None
    run_id: str | int | None = None
    task_id: str | int | None = None
    instance_id: str | int | None = None
    trial: str | int | None = None
    model: str | None = None
    usage: _Usage | None = None
    reward: bool | float | None = None
    success: bool | None = None
    resolved: bool | None = None


def _recognises(record: dict[str, Any]) -> bool:
    # An event of a home-grown log may carry the conversation so far.
    is_event = any(key.lower().replace("_", "") in ("type", "event", "eventtype") for key in record)
    messages = record.get("traj") or (None if is_event else record.get("messages"))
    return isinstance(messages, list) and any(isinstance(m, dict) and "role" in m for m in messages)


def _read(source: Source) -> Iterator[Event]:
    seen: Counter[str] = Counter()
    for raw in source.records(msgspec.Raw):
        record = source.decode(raw, _Record)
        if record is None or (record.messages is None and record.traj is None):
            continue
        # An id made from the content survives a file that grows, moves or is formatted again.
        digest = xxhash.xxh3_64_hexdigest(msgspec.json.format(raw, indent=-1))[:12]
        ticket = record.instance_id if record.task_id is None else record.task_id
        made_up = "-".join(str(part) for part in (ticket, record.trial, digest) if part is not None)
        name = made_up if record.run_id is None else str(record.run_id)
        seen[name] += 1
        run_id = name if seen[name] == 1 else f"{name}~{seen[name]}"
        for position, event in enumerate(_run(source, record)):
            event.run_id, event.uid = run_id, f"{digest}:{position}"
            if position == 0:
                event.ticket = None if ticket is None else str(ticket)
                event.labels = labels_of(trial=record.trial)
            yield event


def _run(source: Source, record: _Record) -> Iterator[Event]:
    messages = record.traj or record.messages or []
    start = Event("run_start")
    if source.text:
        system = (text_of(m.content) for m in messages if m.role in ("system", "developer"))
        start.prompt = "\n\n".join(system) or None
    yield start
    for message in messages:
        for event in _events(source, record, message):
            event.ts = None if message.timestamp is None else str(message.timestamp)
            yield event
    if record.usage and not any(message.usage for message in messages):
        yield _with_usage(Event("usage_total", model=record.model), record.usage)
    success = record.resolved if record.success is None else record.success
    if success is None and record.reward is not None:
        success = record.reward >= _FULL_REWARD
    if success is not None:
        yield Event("completion", success=success)


def _events(source: Source, record: _Record, message: _Message) -> Iterator[Event]:
    content = message.content
    if message.role == "assistant":
        calls = message.tool_calls or ([message.function_call] if message.function_call else [])
        calls = calls + [
            _Call(_string(part, "id"), _string(part, "name"), part.get("input"))
            for part in _parts(content, "tool_use")
        ]
        event = Event("llm_call", model=message.model or record.model)
        event.ending = None if calls else "finished"
        if source.text:
            event.reply, event.reasoning = text_of(content) or None, message.reasoning_content
        yield _with_usage(event, message.usage) if message.usage else event
        for call in calls:
            function = call.function or call
            yield tool_call(source, function.name, call.id, function.arguments)
    elif message.role in ("tool", "function"):
        yield _response(source, record, message)
    elif message.role == "user":
        results = _parts(content, "tool_result")
        for part in results:
            result = _Message(content=part.get("content"), is_error=part.get("is_error") is True)
            result.tool_call_id = _string(part, "tool_use_id")
            yield _response(source, record, result)
        if not results or text_of(content):
            prompt = text_of(content) if source.text else None
            yield Event("user_message", prompt=prompt, waited=True)
    elif message.role not in _ROLES:
        source.warn("bad_field", "a message is left out, since its role is unknown")


def _response(source: Source, record: _Record, message: _Message) -> Event:
    event = Event("tool_response", tool=message.name, call_id=message.tool_call_id)
    event.is_error = message.is_error
    # tau-bench words every failure this way. Elsewhere the wording of a result proves nothing.
    if event.is_error is None and record.traj:
        event.is_error = text_of(message.content).startswith("Error")
    event.message = text_of(message.content) if event.is_error else None
    event.result = message.content if source.text else None
    return event


def _with_usage(event: Event, usage: _Usage) -> Event:
    cached = usage.prompt_tokens_details or _Cached()
    read, write = cached.cached_tokens, cached.cache_write_tokens
    set_tokens(event, usage.prompt_tokens, read, write, usage.completion_tokens)
    return event


def _parts(content: Any, kind: str) -> list[dict[str, Any]]:
    """Find Anthropic's calls and results, which are parts of the content."""
    if not isinstance(content, list):
        return []
    return [part for part in content if isinstance(part, dict) and part.get("type") == kind]


def _string(part: dict[str, Any], key: str) -> str | None:
    return value if isinstance(value := part.get(key), str) else None


READER = Reader("chat", _recognises, _read)
