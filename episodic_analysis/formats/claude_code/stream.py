"""What `claude --output-format stream-json` prints.

Its assistant lines hold only an early output count. The `result` line has the true totals.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import astuple

from episodic_analysis.formats.claude_code import events
from episodic_analysis.formats.claude_code.lines import Line, Message
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event

_CONTEXT_SIZE = re.compile(r"\[\w+\]$")
_MODEL_FAMILY = re.compile(r"claude(?:-(?!\d{8}|v\d)[a-z\d]+)+")


class _Total(Struct, gc=False):
    """One model's totals, under the names that `Event` has for them."""

    input_tokens: int = msgspec.field(default=0, name="inputTokens")
    cache_read_tokens: int = msgspec.field(default=0, name="cacheReadInputTokens")
    cache_write_tokens: int = msgspec.field(default=0, name="cacheCreationInputTokens")
    output_tokens: int = msgspec.field(default=0, name="outputTokens")
    cost_usd: float | None = msgspec.field(default=None, name="costUSD")


class _Compaction(Struct, gc=False):
    pre_tokens: int | None = None
    post_tokens: int | None = None


class _Line(Line, gc=False):
    parent_tool_use_id: str | None = None
    task_id: str | None = None
    tool_use_id: str | None = None
    claude_code_version: str | None = None
    error_status: int | None = None
    compact_metadata: _Compaction | None = None
    is_error: bool | None = None
    duration_ms: float | None = None
    total_cost_usd: float | None = None
    totals: dict[str, _Total] | None = msgspec.field(default=None, name="modelUsage")
    result: Raw = Raw(b"null")


@dataclass
class _Run:
    """What a `result` line must be read against."""

    totals: dict[str | None, _Total] = field(default_factory=dict)  # on the previous one
    contexts: dict[str | None, int] = field(default_factory=dict)  # of the calls since then
    models: set[str] = field(default_factory=set)
    failed: bool = False  # the main agent's latest response was an API failure


def recognises(record: dict[str, Any]) -> bool:
    """Whether a record is a line of stream-json."""
    if "session_id" not in record or "sessionId" in record:
        return False
    kind = record.get("type")
    if kind in ("user", "assistant"):
        message = record.get("message")
        return isinstance(message, dict) and "role" in message
    if kind == "system":
        return "subtype" in record and ("uuid" in record or "tools" in record)
    if kind == "result":
        return "subtype" in record and ("total_cost_usd" in record or "num_turns" in record)
    return kind in ("rate_limit_event", "stream_event") and "uuid" in record


def read(source: Source) -> Iterator[Event]:
    """Yield the events of every run in a stream."""
    runs: defaultdict[str, _Run] = defaultdict(_Run)
    tasks: dict[str, str] = {}  # the id that a transcript has for each call's subagent
    run_id = source.path.name.partition(".")[0]
    for line in source.records(_Line):
        run_id = line.session_id or run_id
        agent, message = line.parent_tool_use_id, line.message
        agent = agent and tasks.get(agent, agent)
        if line.type == "assistant" and isinstance(message, Message):
            found = events.assistant_events(source, line, message, run_id, agent)
            if found:
                _note(runs[run_id], found[0])
            yield from found
        elif line.type == "user" and isinstance(message, Message):
            if found := events.tool_responses(source, line, message, run_id, agent):
                yield from found
            elif not (text := events.text_of(source, message)).startswith("<local-command-"):
                prompt = text if source.text else None
                yield events.line_event("user_message", line, run_id, agent, prompt=prompt)
        elif line.type == "result":
            yield from _totals(line, run_id, runs[run_id])
            yield from _ending(source, line, run_id, runs[run_id])
        elif line.subtype == "init":
            labels = events.labels(line.cwd, None, line.claude_code_version)
            yield events.line_event("run_start", line, run_id, agent, labels=labels)
        elif line.subtype == "task_started" and line.tool_use_id and line.task_id:
            tasks[line.tool_use_id] = line.task_id
        elif line.subtype == "api_retry":
            yield events.retry(line, run_id, agent, line.error_status)
        elif line.subtype == "compact_boundary":
            saved = events.tokens_saved(*astuple(line.compact_metadata or _Compaction()))
            yield events.line_event("compaction", line, run_id, agent, tokens_saved=saved)


def _note(run: _Run, event: Event) -> None:
    if event.agent is None:
        run.failed = event.event == "error"
    if event.model:
        run.models.add(event.model)
        run.contexts[event.uid] = _context(event)


def _context(counts: Event | _Total) -> int:
    cached = (counts.cache_read_tokens or 0) + (counts.cache_write_tokens or 0)
    return (counts.input_tokens or 0) + cached


def _totals(line: _Line, run_id: str, run: _Run) -> Iterator[Event]:
    """What was spent since the previous `result` line."""
    totals: dict[str | None, _Total] = dict(list((line.totals or {}).items()))
    if not totals:
        if not line.total_cost_usd:  # a crash reports 0, whatever was spent
            return
        totals[None] = _Total(cost_usd=line.total_cost_usd)
    earlier = run.totals if _carries_on(run, totals) else {}
    run.totals, run.contexts = totals, {}
    for name, total in totals.items():
        event = events.line_event("usage_total", line, run_id, None)
        event.uid = line.uuid and f"{line.uuid}:{name}"
        event.model = name and _as_called(name, run.models)
        for key in total.__struct_fields__ if name else ("cost_usd",):
            if (value := getattr(total, key)) is not None:
                setattr(event, key, value - (getattr(earlier.get(name), key, 0) or 0))
        yield event


def _carries_on(run: _Run, totals: dict[str | None, _Total]) -> bool:
    """Whether totals include the previous ones. One process's do; a resumed run's start afresh."""
    for name, before in run.totals.items():
        pairs = zip(astuple(before), astuple(totals.get(name, _Total())), strict=True)
        if any((old or 0) > (new or 0) for old, new in pairs):
            return False
    growth = sum(map(_context, totals.values())) - sum(map(_context, run.totals.values()))
    return None in totals or growth >= sum(run.contexts.values())


def _as_called(name: str, models: set[str]) -> str:
    """Totals name the model that was asked for (`claude-opus-4-6[1m]`), not as its calls do."""
    name = _CONTEXT_SIZE.sub("", name)
    family = _MODEL_FAMILY.findall(name)
    same = [model for model in models if family and _MODEL_FAMILY.findall(model) == family]
    return same[0] if len(same) == 1 else name


def _ending(source: Source, line: _Line, run_id: str, run: _Run) -> Iterator[Event]:
    # `success` only means that the program ended, so it says nothing about the task.
    end = events.line_event("completion", line, run_id, None, duration_ms=line.duration_ms)
    result = source.decode(line.result, object) if source.text or line.is_error else None
    if line.subtype and line.subtype.startswith("error"):
        end.ending = "api_error" if run.failed else "cut_off"
        kind = {"error_type": line.subtype, "message": line.subtype, "level": "ERROR"}
        if not run.failed:
            yield events.line_event("error", line, run_id, None, **kind)
    elif line.is_error:
        end.ending = "api_error"
        if not run.failed:
            text = result if isinstance(result, str) else None
            yield events.api_error(line, run_id, None, text, line.api_error_status, final=True)
    else:
        end.ending = "finished"
    if source.text:
        end.output = result
    run.failed = False
    yield end


READER = Reader("claude-stream", recognises, read)
