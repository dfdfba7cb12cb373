"""A record of chat messages as a run: its id, its system prompt, its totals and its outcome."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec
import xxhash

from episodic_analysis.formats.chat.inputs import input_events
from episodic_analysis.formats.chat.messages import Message
from episodic_analysis.formats.chat.mini_swe_agent import standard_messages
from episodic_analysis.formats.chat.replies import Reply
from episodic_analysis.formats.openai_shapes import blocks_of, text_of
from episodic_analysis.formats.rewards import is_success
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import encode_labels
from episodic_analysis.usage import read_usage


class _Record(msgspec.Struct, gc=False):
    messages: list[Message] | None = None
    traj: list[Message] | None = None
    system: Any = None
    instructions: Any = None
    run_id: str | int | None = None
    task_id: str | int | None = None
    instance_id: str | int | None = None
    trial: str | int | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None
    reward: bool | float | None = None
    success: bool | None = None
    resolved: bool | None = None
    trajectory_format: str | None = None
    info: msgspec.Raw = msgspec.Raw(b"{}")


class _Stats(msgspec.Struct, gc=False):
    instance_cost: float | None = None


class _Info(msgspec.Struct, gc=False):
    exit_status: str | None = None
    model_stats: _Stats | None = None
    resolved: bool | None = None


def _recognises(record: dict[str, Any]) -> bool:
    # An event of a home-grown log may carry the conversation so far.
    is_event = any(key.lower().replace("_", "") in ("type", "event", "eventtype") for key in record)
    messages = record.get("traj") or (None if is_event else record.get("messages"))
    return any("role" in m or m.get("type") in ("human", "ai") for m in blocks_of(messages))


def _read(source: Source) -> Iterator[Event]:
    seen: Counter[str] = Counter()
    for raw in source.records(msgspec.Raw):
        record = source.decode(raw, _Record)
        if record is None or (record.messages is None and record.traj is None):
            continue
        # An id made from the content stays the same when the file grows, moves or is reformatted.
        digest = xxhash.xxh3_64_hexdigest(msgspec.json.format(raw, indent=-1))[:12]
        ticket = record.instance_id if record.task_id is None else record.task_id
        parts = [str(part) for part in (ticket, record.trial, digest) if part is not None]
        name = "-".join(parts) if record.run_id is None else str(record.run_id)
        seen[name] += 1
        run_id = name if seen[name] == 1 else f"{name}~{seen[name]}"
        events = _run(source, record)
        events[0].ticket = None if ticket is None else str(ticket)
        events[0].labels = encode_labels(trial=record.trial)
        for position, event in enumerate(events):
            event.run_id, event.uid = run_id, f"{digest}:{position}"
        yield from events


def _run(source: Source, record: _Record) -> list[Event]:
    messages, info = record.traj or record.messages or [], _Info()
    if (record.trajectory_format or "").startswith("mini-swe-agent"):
        messages = list(standard_messages(messages))
        info = source.decode(record.info, _Info) or info
    events = _conversation(source, messages, record.model)
    for event in events:
        if event.event == "tool_response":
            # tau-bench words every failure this way. Elsewhere a result's wording proves nothing.
            if event.is_error is None and record.traj:
                event.is_error = (event.message or "").startswith("Error")
            if event.is_error:
                event.reports_error = None
            else:
                event.message = None
    # A record is saved whole, so it can end on the user's goodbye or on a last call's result.
    is_complete = len(events) > 1 and events[-1].event in ("user_message", "tool_response")
    if events and (info.exit_status == "Submitted" if info.exit_status else is_complete):
        events[-1].ending = "finished"

    total = read_usage({"cost": info.model_stats.instance_cost}) if info.model_stats else {}
    if record.usage and not any(message.usage or message.usage_metadata for message in messages):
        total |= read_usage(record.usage)
    if total:
        events.append(Event("usage_total", model=record.model, **total))
    flags = (record.success, record.resolved, info.resolved, is_success(record.reward))
    success = next((flag for flag in flags if flag is not None), None)
    if success is not None:
        events.append(Event("completion", success=success))
    system_prompt = _system_prompt(record, messages) if source.text else None
    return [Event("run_start", prompt=system_prompt), *events]


def _conversation(source: Source, messages: list[Message], model: str | None) -> list[Event]:
    events: list[Event] = []
    reply, attached_chars = None, 0  # the size of the system messages since the last request
    for message in messages:
        if reply and not reply.is_continued_by(message):
            events += reply.close()
            reply = None
        if message.role == "assistant":
            if not reply:
                reply = Reply(source, message, model)
                reply.request.attached_chars, attached_chars = attached_chars, 0
            reply.add(message)
        elif message.role in ("system", "developer"):
            attached_chars += len(text_of(message.content))
        else:
            for event in input_events(source, message):
                event.ts = message.time()
                events.append(event)
    return events + reply.close() if reply else events


def _system_prompt(record: _Record, messages: list[Message]) -> str | None:
    given = [record.system, record.instructions]
    given += [message.content for message in messages if message.role in ("system", "developer")]
    texts = dict.fromkeys(map(text_of, given))
    return "\n\n".join(filter(None, texts)) or None


READER = Reader("chat", _recognises, _read)
