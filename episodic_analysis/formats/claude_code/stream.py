"""What `claude --output-format stream-json` prints.

Its assistant lines hold only an early output count. The `result` line has the true totals.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Raw, Struct

from episodic_analysis.formats.claude_code import events
from episodic_analysis.formats.claude_code.advice import ADVICE
from episodic_analysis.formats.claude_code.events import Totals
from episodic_analysis.formats.claude_code.lines import NULL, CallStatus, Line, Message
from episodic_analysis.formats.claude_code.responses import response_events
from episodic_analysis.formats.claude_code.tools import tool_responses
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import TOKENS, Event

_INPUT_COUNTS = TOKENS[:3]
_SUMMARY = "This session is being continued from a previous conversation"


class _Compaction(Struct, gc=False):
    pre_tokens: int | None = None
    post_tokens: int | None = None


class _Line(Line, gc=False):
    parent_tool_use_id: str | None = None
    task_id: str | None = None
    tool_use_id: str | None = None
    tool_result_meta: list[CallStatus] | None = None
    claude_code_version: str | None = None
    error_status: int | None = None
    compact_metadata: _Compaction | None = None
    is_synthetic: bool | None = msgspec.field(default=None, name="isSynthetic")
    is_error: bool | None = None
    terminal_reason: str | None = None
    duration_ms: float | None = None
    total_cost_usd: float | None = None
    model_usage: dict[str, dict[str, Any]] | None = msgspec.field(default=None, name="modelUsage")
    model_usage_since_last_result: dict[str, dict[str, Any]] | None = None
    result: Raw = NULL

    def call_status(self, call_id: str | None) -> CallStatus:
        statuses = self.tool_result_meta or ()
        return next((status for status in statuses if status.id == call_id), CallStatus())


@dataclass
class _Run:
    """What earlier lines said about a run."""

    cwd: str | None = None
    totals: Totals = field(default_factory=dict)  # on the previous `result` line
    inputs: dict[str | None, int] = field(default_factory=dict)  # of each request since then
    failed: bool = False  # the main agent's latest response was an API failure


def recognises(record: dict[str, Any]) -> bool:
    """Return whether a record is a line of stream-json."""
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
    subagents: dict[str, str] = {}  # by the call that started it, each one's id in the transcripts
    run_id = source.path.name.partition(".")[0]
    for line in source.records(_Line):
        run_id = line.session_id or run_id
        run, message = runs[run_id], line.message
        agent = line.parent_tool_use_id
        if agent in subagents:
            agent = subagents[agent]
        if line.type == "assistant" and isinstance(message, Message):
            found = response_events(source, line, message, run_id, agent)
            if found:
                _track_response(run, found[0])
            yield from found
        elif line.type == "user" and isinstance(message, Message):
            found = tool_responses(source, line, message, run_id, agent)
            yield from found or [_user_event(source, line, message, run_id, agent)]
        elif line.type == "result":
            for model, total in _spent_since_last_result(line, run).items():
                event = events.line_event("usage_total", line, run_id, None, model=model, **total)
                event.uid = line.uuid and f"{line.uuid}:{model}"
                yield event
            yield from _ending(source, line, run_id, run)
        elif line.subtype == "init":
            run.cwd = line.cwd
            labels = events.labels(line.cwd, None, line.claude_code_version)
            yield events.line_event("run_start", line, run_id, agent, labels=labels)
        elif line.subtype == "task_started" and line.tool_use_id and line.task_id:
            subagents[line.tool_use_id] = line.task_id
        elif line.subtype == "api_retry":
            yield events.retry(line, run_id, agent, line.error_status)
        elif line.subtype == "compact_boundary":
            sizes = line.compact_metadata or _Compaction()
            yield events.compaction(line, run_id, agent, sizes.pre_tokens, sizes.post_tokens)


def _user_event(
    source: Source, line: _Line, message: Message, run_id: str, agent: str | None
) -> Event:
    text = events.text_of(source, message)
    if text.startswith(_SUMMARY):
        return events.summary(line, run_id, agent, len(text))
    if text.startswith("<local-command-"):
        return events.attachment(line, run_id, agent, len(text))
    event = events.user_message(source, line, message, text, run_id, agent)
    if line.is_synthetic:
        event.automatic = True
    return event


def _track_response(run: _Run, event: Event) -> None:
    if event.agent is None:
        run.failed = event.event == "error"
    if event.event == "llm_call":
        event.cwd = run.cwd
        cached = (event.cache_read_tokens or 0) + (event.cache_write_tokens or 0)
        run.inputs[event.uid] = (event.input_tokens or 0) + cached


def _spent_since_last_result(line: _Line, run: _Run) -> Totals:
    """`modelUsage` keeps running within a process, and in new versions over a resume or a fork."""
    if line.model_usage_since_last_result is not None:
        return events.read_totals(line.model_usage_since_last_result)
    totals = events.read_totals(line.model_usage or {})
    if not totals:
        if not line.total_cost_usd:  # a crash reports 0, whatever was spent
            return {}
        totals = {None: {"cost_usd": line.total_cost_usd}}
    earlier = run.totals if _continues(run, totals) else {}
    run.totals, run.inputs = totals, {}
    return {
        model: {name: value - earlier.get(model, {}).get(name, 0) for name, value in total.items()}
        for model, total in totals.items()
    }


def _continues(run: _Run, totals: Totals) -> bool:
    """Return whether these totals include the previous ones and the requests since then."""
    for model, before in run.totals.items():
        if any(value > totals.get(model, {}).get(name, 0) for name, value in before.items()):
            return False
    return None in totals or _input(totals) - _input(run.totals) >= sum(run.inputs.values())


def _input(totals: Totals) -> int:
    return sum(total.get(name, 0) for total in totals.values() for name in _INPUT_COUNTS)


def _ending(source: Source, line: _Line, run_id: str, run: _Run) -> Iterator[Event]:
    # `success` only means that the program ended, so it says nothing about the task.
    end = events.line_event("completion", line, run_id, None, duration_ms=line.duration_ms)
    result = source.decode(line.result, object) if source.text or line.is_error else None
    if line.terminal_reason in ("aborted_streaming", "aborted_tools"):  # interrupted
        end.ending = "cut_off"
    elif line.subtype and line.subtype.startswith("error"):
        end.ending = "api_error" if run.failed else "cut_off"
        if not run.failed:
            error = events.line_event("error", line, run_id, None, level="ERROR")
            error.error_type = error.message = line.subtype
            yield error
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


READER = Reader("claude-stream", recognises, read, advice=ADVICE)
