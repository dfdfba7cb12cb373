"""Build the events of one session. The formats of several coding agents share this."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from episodic_analysis.formats.openai_shapes import value_at
from episodic_analysis.formats.tool_events import (
    describe_result,
    tool_call,
)
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import TOKENS, Event, Identity
from episodic_analysis.text.json_text import decode_json, encode_labels
from episodic_analysis.text.places import project

R = TypeVar("R")
MISSING_USAGE = "a response's usage is missing"
_LOG = int(Identity.LOG)


class Session:
    """Collects events in order. Set `ts` and `agent` before adding the events that they describe.

    A `key` identifies an event wherever it is copied to: another file, a fork or an archive.
    """

    keys_are_times = False  # they are made of times and text, since the log has no ids that last

    def __init__(self, source: Source, run_id: str, ts: str | None = None) -> None:
        self.source, self.ts = source, ts
        self.start = Event("run_start", run_id, ts, line=source.line)
        self.events: list[Event] = []
        self.agent: str | None = None
        self.cwd: str | None = None
        self.git_branch: str | None = None
        self._calls: dict[str | None, Event] = {}
        self._attached: dict[str | None, int] = {}
        self._is_idle = True

    def read(self, record: Any) -> None:
        """Add a record's events. A format that uses `read_sessions` defines this in a subclass."""
        raise NotImplementedError

    def describe(self, cwd: str | None, repository: str | None = None, **labels: object) -> None:
        """Set the run's labels."""
        self.cwd = cwd
        self.start.labels = encode_labels(
            cwd=cwd, git_branch=self.git_branch, project=project(cwd, repository), **labels
        )

    def set_system_prompt(self, text: str) -> None:
        if self.source.text:
            self.start.prompt = text or None

    def move_to_ms(self, epoch_ms: int | None) -> None:
        if epoch_ms is not None:
            self.ts = str(epoch_ms)

    def add(self, event: Event, key: str) -> Event:
        event.ts, event.line, event.agent = self.ts, self.source.line, self.agent
        event.uid, event.identity = key, _LOG
        self.events.append(event)
        return event

    def add_prompt(
        self, key: str, text: str, *, automatic: bool = False, image_chars: int = 0
    ) -> Event:
        is_subagent = bool(self.agent or self.start.parent_run_id or self.start.agent)
        event = Event("user_message", automatic=automatic or is_subagent)
        event.text_chars = len(text) + image_chars
        event.waited = self._is_idle and not is_subagent
        event.prompt = text if self.source.text else None
        return self.add(event, key)

    def attach(self, chars: int) -> None:
        """Note text that enters the context with the next request, and is no event of its own."""
        self._attached[self.agent] = self._attached.get(self.agent, 0) + chars

    def add_reply(self, key: str, event: Event, text: str, reasoning: str) -> Event:
        """Add an `llm_call`, or a `planning` event for a reply that has no token counts."""
        event.text_chars, event.attached_chars = len(text), self._attached.pop(self.agent, None)
        event.cwd, event.git_branch = self.cwd, self.git_branch
        if self.source.text:
            event.reply, event.reasoning = text or None, reasoning or None
        if not self.agent:
            self._is_idle = False
        return self.add(event, key)

    def add_call(
        self, key: str, tool: str | None, call_id: str | None, args: Any, reply: Event | None
    ) -> Event:
        """Add a tool call. Its arguments count as output of the `reply` that asked for it."""
        call = self._calls[call_id] = tool_call(self.source, tool, call_id, args, reply)
        if reply is not None:
            reply.ending, self._is_idle = None, False
        return self.add(call, key)

    def add_result(
        self, call_id: str | None, text: str, *, is_error: bool | None, image_chars: int = 0
    ) -> Event:
        """Add what a tool returned. If the call failed in any way, this is also the message."""
        event = Event("tool_response", call_id=call_id, is_error=is_error)
        event.text_chars = len(text) + image_chars
        if is_error:
            event.message = _error_in(text) or None
        else:
            describe_result(event, text)
        if image_chars:
            event.empty = False
        event.result = text if self.source.text else None
        call = self._calls.pop(call_id, None)
        return self.add(event, str(call.uid) if call else f"{call_id}:{self.ts}")

    def open_call(self, call_id: str | None) -> Event | None:
        """Return the call with this id, if it has no result yet."""
        return self._calls.get(call_id)

    def add_compaction(self, key: str, summary: str) -> Event:
        event = Event("compaction", text_chars=len(summary), waited=self._is_idle)
        event.reply = (summary or None) if self.source.text else None
        return self.add(event, key)

    def add_api_error(self, key: str, message: str | None, http_status: int | None = None) -> Event:
        """Add a failed request, which ends the turn."""
        event = Event("error", level="ERROR", error_type="api_error", ending="api_error")
        event.message, event.http_status = message or None, http_status
        self._is_idle |= not self.agent
        return self.add(event, key)

    def finish_turn(self, reply: Event) -> None:
        """Note that a reply is an answer, after which the agent waits for its user."""
        reply.ending = "finished"
        self._is_idle |= not self.agent

    def interrupt(self) -> None:
        """Note that a person stopped the agent. That stops its subagents too, and counts once."""
        self._is_idle = True
        if self.events and not self.start.parent_run_id:
            self.events[-1].interrupted = True

    def close(self) -> list[Event]:
        if self.keys_are_times:
            self._separate_opening()
        start = self.start
        start.uid = f"{start.run_id}:start"
        for event in self.events:
            event.run_id = start.run_id
            if event.agent is None:
                event.agent, event.agent_type = start.agent, start.agent_type
        return [start, *self.events]

    def _separate_opening(self) -> None:
        """Add the first reply's key to the keys before it.

        Runs that a script starts together can have the same prompt in the same millisecond.
        """
        replies = (e.uid for e in self.events if e.event in ("llm_call", "planning"))
        first_reply = next(replies, self.start.run_id)
        for event in self.events:
            if event.event != "user_message":
                break
            event.uid = f"{event.uid}:{first_reply}"


def starts_with(pattern: bytes) -> Callable[[Path, bytes], bool]:
    """Know a document by its usual first bytes, which saves decoding it to find its format."""
    match = re.compile(pattern).match
    return lambda path, start: bool(match(start))


def read_sessions(
    records: Iterable[R], is_header: Callable[[R], object], begin: Callable[[R], Session]
) -> Iterator[Event]:
    """Give each record to the session that the latest header began. Files get joined end to end."""
    session = None
    for record in records:
        if is_header(record):
            if session:
                yield from session.close()
            session = begin(record)
        if session:
            session.read(record)
    if session:
        yield from session.close()


def if_counted(usage: dict[str, Any]) -> dict[str, Any]:
    """Return nothing where no count or cost is above 0, which is how producers log no usage."""
    return usage if "cost_usd" in usage or any(map(usage.get, TOKENS)) else {}


def _error_in(text: str) -> str:
    """Some tools answer with a JSON object.

    >>> _error_in('{"status": "error", "error": "no provider"}')
    'no provider'
    """
    error = value_at(decode_json(text), "error") if text.startswith("{") else None
    return error if isinstance(error, str) else text


def elapsed_ms(start: str | int | None, end: str | None) -> int | None:
    """Return the time between two ISO 8601 times. `start` can also be in epoch milliseconds.

    >>> elapsed_ms("2026-06-01T12:00:00Z", "2026-06-01T12:00:01.5Z")
    1500
    """
    if start is None or end is None:
        return None
    try:
        elapsed = _epoch_ms(end) - (start if isinstance(start, int) else _epoch_ms(start))
    except (ValueError, OverflowError):
        return None
    return elapsed if elapsed >= 0 else None


def _epoch_ms(time: str) -> int:
    return round(datetime.fromisoformat(time).timestamp() * 1000)
