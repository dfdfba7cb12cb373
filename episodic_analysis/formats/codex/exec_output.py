"""The output of `codex exec --json`. It has no times, model, prompt or requests."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from episodic_analysis.formats.openai_shapes import text_of, tool_name, value_at
from episodic_analysis.formats.session import Session, if_counted, read_sessions
from episodic_analysis.formats.tool_events import set_exit_code, set_refused
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.places import target
from episodic_analysis.usage import read_usage


class _Error(msgspec.Struct, gc=False):
    message: str = ""


class _Item(msgspec.Struct, gc=False):
    id: str = ""
    type: str = ""
    text: str = ""
    status: str | None = None
    command: str = ""
    aggregated_output: str = ""
    exit_code: int | None = None
    changes: list[dict[str, Any]] = []
    server: str | None = None
    tool: str | None = None
    arguments: Any = None
    result: Any = None
    error: _Error | None = None
    query: str = ""
    prompt: str | None = None
    receiver_thread_ids: list[str] = []


class _Line(msgspec.Struct, gc=False):
    type: str = ""
    thread_id: str | None = None
    item: _Item | None = None
    usage: dict[str, Any] | None = None
    error: _Error | None = None


_NO_ITEM = _Item()


def _recognises(record: dict[str, Any]) -> bool:
    return record.get("type") == "thread.started" and "thread_id" in record


def _read(source: Source) -> Iterator[Event]:
    return read_sessions(source.records(_Line), _is_header, partial(_Capture, source))


def _is_header(line: _Line) -> bool:
    return line.type == "thread.started"


class _Capture(Session):
    """Item ids start again when a thread is resumed, so a key is a hash of all that came before."""

    def __init__(self, source: Source, header: _Line) -> None:
        super().__init__(source, header.thread_id or source.path.stem)
        self._key = str(self.start.run_id)
        self._started: dict[str, str] = {}  # for an item's id, its call's

    def read(self, line: _Line) -> None:
        item = line.item or _NO_ITEM
        said = (item.id, item.text, item.command, item.aggregated_output, item.changes or None)
        # Archives store the keys, so what they are made of must not change.
        self._key = key = args_hash((self._key, line.type, line.usage, said, item.arguments))
        if line.type in ("item.started", "item.completed"):
            self._read_item(item, is_complete=line.type == "item.completed")
        elif line.type == "turn.completed":
            usage = read_usage(line.usage, cache_in_input=True, reasoning_in_output=True)
            if if_counted(usage):
                # The counts cover the whole thread. With one key, the largest are kept.
                total = Event("usage_total", **usage)
                total.cost_gap = "the model is not logged"
                self.add(total, f"{self.start.run_id}:total")
            self.add(Event("completion"), key)
        elif line.type == "turn.failed":
            self.add_api_error(key, line.error.message if line.error else None)

    def _read_item(self, item: _Item, *, is_complete: bool) -> None:
        key = self._key
        if item.type == "agent_message" and is_complete:
            self.add_reply(key, Event("planning"), item.text, "")
        elif item.type == "reasoning" and is_complete:
            self.add_reply(key, Event("planning"), "", item.text)
        # A search's query is known only at its end.
        elif (call := _call_of(item)) and (is_complete or item.type != "web_search"):
            if item.id not in self._started:
                self._started[item.id] = key
                event = self.add_call(key, call[0], key, call[1], None)
                if item.type == "file_change":  # the patch is not logged, so equal ones are unknown
                    event.target, event.args_hash = target("", call[1]), None
            if is_complete:
                self._read_result(item, self._started.pop(item.id))

    def _read_result(self, item: _Item, call_id: str) -> None:
        text = item.aggregated_output or text_of(value_at(item.result, "content"))
        text = item.error.message if item.error else text
        is_error = None if item.status == "in_progress" else item.status in ("failed", "declined")
        result = self.add_result(call_id, text, is_error=is_error)
        if item.status == "declined":
            set_refused(result, by_person=False)
        elif item.exit_code is not None:
            set_exit_code(result, item.exit_code, text)
        if item.type not in ("command_execution", "mcp_tool_call"):  # no result is logged
            result.result = result.empty = result.text_chars = None
        if item.tool == "spawn_agent" and item.receiver_thread_ids:
            result.started_agent = item.receiver_thread_ids[0]


def _call_of(item: _Item) -> tuple[str | None, Any] | None:
    """Return the tool, named as in a rollout, and its arguments. None if the item is no call."""
    match item.type:
        case "command_execution":
            return "exec_command", {"cmd": item.command}
        case "file_change":
            path = item.changes[0].get("path") if item.changes else None
            return "apply_patch", {"path": path, "changes": item.changes}
        case "mcp_tool_call":
            return tool_name(item.tool, item.server and f"mcp__{item.server}"), item.arguments
        case "web_search":
            return "web_search", {"query": item.query}
        case "collab_tool_call":
            return item.tool, {"message": item.prompt}
    return None


READER = Reader("codex-exec", _recognises, _read, has_requests=False, unique_ids=True)
