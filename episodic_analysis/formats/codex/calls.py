"""The tool calls of one Codex thread, each matched with its output and the record of its end."""

from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from episodic_analysis.formats.codex.lines import Payload, text_in
from episodic_analysis.formats.codex.results import read_end, read_output, set_outcome
from episodic_analysis.formats.codex.scripts import (
    SCRIPT_TOOLS,
    finish_script,
    inner_call,
    read_printed_commands,
)
from episodic_analysis.formats.openai_shapes import (
    HOSTED_ITEMS,
    finish_hosted_call,
    image_chars,
    item_arguments,
    text_of,
    tool_name,
    value_at,
)
from episodic_analysis.formats.tool_events import LOCAL_TOOL_MS, tool_call
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json

# Earlier versions give these tools no namespace, so leave it out and they keep their names.
_OWN_NAMESPACES = ("collaboration", "multi_agent_v1")
_KILLED = (-1, 130, 137, 143)  # the exit codes of a process that a signal ended
_SHELLS_WITH_TIMEOUT = ("shell", "shell_command", "local_shell")
_LIMITS_MS = {
    "apply_patch": LOCAL_TOOL_MS,
    "view_image": LOCAL_TOOL_MS,
    "update_plan": LOCAL_TOOL_MS,
    "exec_command": 30_000 + LOCAL_TOOL_MS,  # by then it returns, and leaves the process running
    "request_user_input": 0,
    "message_user__request_user_input": 0,
    "request_permissions": 0,
    "clock__sleep": 0,
}


@dataclass
class _OpenCall:
    call: Event
    end: Payload | None = None
    continues: str | None = None  # the process that a `write_stdin` call writes to
    runs_commands: bool = False  # whether it is a script that calls `exec_command`
    inner: list[Event] = field(default_factory=list)  # the responses to a script's calls


@dataclass
class _Process:
    """A command that was still running when its call returned."""

    call: Event
    response: Event
    end: Payload | None = None
    was_stopped: bool = False
    reported: bool = False  # whether a later call gave its exit code


class Calls:
    """Remembers the calls and processes that have not ended."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._open: dict[str | None, _OpenCall] = {}
        self._by_process: dict[str | None, _Process] = {}
        self._by_call: dict[str | None, _Process] = {}
        self._script: _OpenCall | None = None  # the latest
        self.has_stopped = False  # whether the turn has ended or was interrupted
        self.logs_commands = False  # whether this rollout has end records for a script's commands

    def start(self, item: Payload, request: Event) -> Event:
        """Return the event for a call that the model made."""
        kind, self.has_stopped = item.type or "", False
        args = item_arguments(item.arguments, item.input, item.action)
        namespace = None if item.namespace in _OWN_NAMESPACES else item.namespace
        tool = tool_name(item.name, namespace) or kind.removesuffix("_call")
        call = tool_call(self._source, tool, item.call_id or item.id, args)
        if kind in HOSTED_ITEMS:
            finish_hosted_call(request, call, item.action, item.status)
            return call
        call.limit_ms = _limit_ms(tool, args)
        opened = self._open[call.call_id] = _OpenCall(call)
        if tool in SCRIPT_TOOLS:
            self._script = opened
            opened.runs_commands = "tools.exec_command" in text_of(item.input)
            if "request_user_input(" in text_of(item.input):
                call.limit_ms = 0
        elif tool == "write_stdin":
            opened.continues = str(value_at(args, "session_id"))
            if process := self._by_process.get(opened.continues):
                call.command, call.piped = process.call.command, process.call.piped
        return call

    def end(self, end: Payload) -> tuple[Event, Event] | None:
        """Take the record of a call's end. Return a call and its response, if a script made it."""
        call_id = end.call_id or end.id
        # Codex kills the commands that still run when it exits. That is not their failure.
        was_stopped = self.has_stopped and end.exit_code in _KILLED
        if call_id in self._open:
            self._open[call_id].end = end
            return None
        if process := self._by_call.get(call_id):
            process.end, process.was_stopped = end, was_stopped
            return None
        script = self._script
        is_running = script is not None and script.call.call_id in self._open
        if not script or not (is_running or str(call_id).startswith("exec-")):
            return None
        if end.source == "user_shell" or not (events := inner_call(self._source, end)):
            return None
        call, response = events
        self.logs_commands |= call.tool == "exec_command"
        call.parent_call_id = script.call.call_id
        call.limit_ms = _limit_ms(call.tool, None)
        if is_running:
            script.inner.append(response)
        elif was_stopped:
            set_outcome(response, "cancelled")
            response.duration_ms, response.untimed = None, True
        _drop_false_duration(call, response)
        return events

    def finish(self, item: Payload, output: Any, text: str) -> Event:
        """Return the event for a call's output."""
        response = Event("tool_response", call_id=item.call_id)
        response.result = output if self._source.text else None
        opened = self._open.pop(item.call_id, None) or _OpenCall(Event("tool_call"))
        call = opened.call
        left_running = read_output(response, text)
        if images := image_chars(output):
            response.text_chars, response.empty = len(text) + images, False
        if opened.end:
            read_end(response, opened.end, self._source.decode(opened.end.result, object))
        if opened.continues in self._by_process:
            self._by_process[opened.continues].reported |= response.is_error is not None
        elif left_running:
            self._by_process[left_running] = self._by_call[item.call_id] = _Process(call, response)
        self.has_stopped |= response.outcome == "cancelled"
        if call.tool == "spawn_agent":
            agent = text_of(value_at(decode_json(text), "agent_id"))
            response.started_agent = agent or response.started_agent
        if call.tool in SCRIPT_TOOLS:
            finish_script(response, text, opened.inner)
            if opened.runs_commands and not self.logs_commands:
                read_printed_commands(response, text)
        _drop_false_duration(call, response)
        if not response.is_error:
            response.message = None
        return response

    def late_responses(self) -> list[Event]:
        """Repeat the response of each command that no later call saw end, with its status.

        The copy has the first one's `uid`, so the two are merged.
        """
        responses = []
        for process in self._by_call.values():
            end = process.end
            if end and not process.reported and process.response.is_error is None:
                response = replace(process.response)
                read_end(response, end, None)
                if process.was_stopped:
                    set_outcome(response, "cancelled")
                elif response.is_error:
                    output = text_in(self._source, end.aggregated_output)
                    response.message = f"Exit code {end.exit_code}\n{output}"
                response.duration_ms = process.response.duration_ms
                responses.append(response)
        return responses


def _limit_ms(tool: str | None, args: Any) -> float | None:
    is_shell, timeout = tool in _SHELLS_WITH_TIMEOUT, value_at(args, "timeout_ms")
    if is_shell and isinstance(timeout, int | float) and 0 <= timeout < 1e12:
        return timeout + LOCAL_TOOL_MS
    return _LIMITS_MS.get(tool or "")


def _drop_false_duration(call: Event, response: Event) -> None:
    if call.limit_ms == 0:  # the time that it reports is a wait
        response.duration_ms = None
    elif response.duration_ms is not None and response.duration_ms < 1:
        # The command ended before Codex started its clock, so a long gap was a wait for approval.
        response.duration_ms = None
        call.limit_ms = LOCAL_TOOL_MS
