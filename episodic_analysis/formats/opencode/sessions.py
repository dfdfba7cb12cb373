"""Turn OpenCode's sessions into events. A subagent is a session that names its parent."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from episodic_analysis.formats.openai_shapes import IMAGE_CHARS
from episodic_analysis.formats.opencode import store
from episodic_analysis.formats.opencode.records import Info, Part, Place, Record, from_version_2
from episodic_analysis.formats.opencode.tools import add_tool
from episodic_analysis.formats.session import (
    MISSING_USAGE,
    Session,
    if_counted,
    read_sessions,
    starts_with,
)
from episodic_analysis.readers.containers import write_ahead_log
from episodic_analysis.readers.records import Find, Reader, Source
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.usage import read_usage

_START = rb'\s*\{\s*"info":\s*\{\s*"id":\s*"ses_'
_PLACEHOLDER_TITLE = re.compile(r"(?:New|Child) session - \d{4}-")
_REASONING_APART_FROM = [1, 3, 16]  # earlier versions count reasoning inside the output


def _recognises(record: dict[str, Any]) -> bool:
    info = record.get("info")
    return (
        "messages" in record and isinstance(info, dict) and str(info.get("id")).startswith("ses_")
    )


def _read(source: Source) -> Iterator[Event]:
    return read_sessions(source.records(Record), _is_header, partial(_Session, source))


def _is_header(record: Record) -> bool:
    return record.messages is not None and record.info is not None


class _Session(Session):
    """A fork copies messages with new ids, so keys are made of their times and content."""

    keys_are_times = True

    def __init__(self, source: Source, header: Record) -> None:
        info = header.info or Info()
        super().__init__(source, info.id or source.path.stem)
        self.move_to_ms(info.time.created)
        self.start.ts, self.start.parent_run_id = self.ts, info.parent_id
        self.describe((info.location or info).directory, version=info.version)
        version = [int(number) for number in re.findall(r"\d{1,9}", info.version or "")[:3]]
        self._is_old = [0, 0, 0] < version < _REASONING_APART_FROM  # previews are all 0.0.0
        self._reasoning_in_output = False

    def read(self, record: Record) -> None:
        for message in [record] if record.messages is None else record.messages:
            if message.type != "idle":
                self._read_message(message)

    def _read_message(self, message: Record) -> None:
        info, parts = (message.info, message.parts) if message.info else from_version_2(message)
        self._reasoning_in_output = self._is_old and message.info is not None
        self.move_to_ms(info.time.created)
        if info.role == "user":
            self._read_prompt(parts)
        elif info.role == "assistant":
            if isinstance(info.path, Place):
                self.cwd = info.path.cwd or self.cwd
            if self.start.parent_run_id:
                self.start.agent_type = self.start.agent_type or info.agent
            self._read_steps(info, parts)

    def _read_prompt(self, parts: list[Part]) -> None:
        typed = []
        for part in parts:
            if part.type == "text" and part.synthetic:
                self.attach(len(part.text))
            elif part.type in ("text", "subtask") and not part.ignored:
                typed.append(part.text or part.prompt)
            elif part.mime.startswith("image/"):
                self.attach(IMAGE_CHARS)
        if text := "\n\n".join(typed):
            self.add_prompt(f"{self.ts}:{args_hash(text)}", text)

    def _read_steps(self, info: Info, parts: list[Part]) -> None:
        """Each `step-finish` part ends one request. The message only repeats their usage."""
        step: list[Part] = []
        for part in parts:
            if part.type == "step-finish":
                self._read_step(info, step, part)
                step = []
            elif part.text or part.state:
                step.append(part)
        if step:
            self._read_step(info, step, Part())
        key = f"{info.time.created}:{self.events[-1].uid if self.events else None}"
        self.move_to_ms(info.time.completed)
        if error := info.error:
            detail = error.data or error
            if error.name == "MessageAbortedError" or error.type == "aborted":
                if detail.message != "Interrupted by server restart.":
                    self.interrupt()
            else:
                self.add_api_error(
                    key, detail.message or error.name, detail.status_code or detail.status
                )
        elif bytes(info.summary) == b"true":
            compaction = self.add_compaction(key, _joined(parts, "text"))
            compaction.waited = None
            if not any(part.tokens for part in parts):
                compaction.cost_gap = "a compaction's request"

    def _read_step(self, info: Info, parts: list[Part], finish: Part) -> None:
        created = info.time.created
        text, reasoning = _joined(parts, "text"), _joined(parts, "reasoning")
        tools = [part for part in parts if part.state]
        reply = self._request(finish)
        if reply is None and (text or reasoning or finish.type):
            reply = Event("planning", cost_gap=MISSING_USAGE)
        if reply is not None:
            reply.model, reply.provider = info.model, info.provider
            reply.abnormal_stop = ABNORMAL_STOPS.get(finish.reason or "")
            # A message is completed only when its tools are.
            self.move_to_ms(created if tools else info.time.completed or created)
            content = args_hash([text, reasoning, [tool.call_id for tool in tools]])
            self.add_reply(f"{created}:{content}:{reply.input_tokens}", reply, text, reasoning)
            if finish.type and not tools and bytes(info.summary) != b"true":
                self.finish_turn(reply)
        for part in tools:
            add_tool(self, created, part, reply)

    def _request(self, finish: Part) -> Event | None:
        if not finish.tokens:
            return None
        inside = None if finish.tokens.get("total") else self._reasoning_in_output
        usage = finish.tokens | {"cost": finish.cost}
        fields = read_usage(usage, cache_in_input=False, reasoning_in_output=inside)
        return Event("llm_call", **fields) if if_counted(fields) else None


def _joined(parts: list[Part], kind: str) -> str:
    return "\n\n".join([part.text for part in parts if part.type == kind and part.text])


def _titles(find: Find) -> Iterator[tuple[str | None, Any]]:
    for record in filter(_recognises, find(b'"messages"')):
        title = record["info"].get("title")
        if not _PLACEHOLDER_TITLE.match(str(title)):
            yield str(record["info"]["id"]), title


EXPORT_READER = Reader(
    "opencode", _recognises, _read, recognises_file=starts_with(_START), titles=_titles
)
STORE_READER = Reader(
    "opencode-store",
    lambda record: False,
    _read,
    recognises_file=store.is_store,
    unpack=store.records,
    companions=write_ahead_log,
    titles=_titles,
)
