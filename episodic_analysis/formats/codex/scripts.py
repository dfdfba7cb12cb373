"""Code mode: the model writes a script, and the calls in it are logged only when they end."""

import re
from typing import Any
from urllib.parse import unquote

import msgspec

from episodic_analysis.formats.codex.lines import Payload, text_in
from episodic_analysis.formats.codex.results import error_of, is_refusal, read_end, set_outcome
from episodic_analysis.formats.openai_shapes import text_of, tool_name, value_at
from episodic_analysis.formats.tool_events import tool_call
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.places import target

SCRIPT_TOOLS = ("exec", "wait")  # `wait` continues a script that is still running
_COMMANDS = ("CommandExecution", "exec_command_end")
_PATCHES = ("FileChange", "patch_apply_end")
_AGENT_TOOLS = {"wait": "wait_agent"}  # the end record's name for a tool, and the model's
_PRINTED_COMMAND = re.compile(r'^\{"chunk_id":.*"exit_code":-?[1-9].*', re.MULTILINE)
_EMPTY_TEXT = msgspec.Raw(b'""')
_NOT_STARTED = re.compile(r"exec_command failed: .*")


def inner_call(source: Source, end: Payload) -> tuple[Event, Event] | None:
    """Return the call and the response that an end record describes, if it is a tool's."""
    tool, args = _tool_and_arguments(source, end)
    if tool is None:
        return None
    call = tool_call(source, tool, end.call_id or end.id, args)
    if end.type in _PATCHES and isinstance(args["changes"], dict):
        call.target = target("", {"path": next(iter(args["changes"]), None)})

    response = Event("tool_response", call_id=call.call_id)
    # Its size as logged, without quotes. The model is sent only what the script prints of it.
    response.text_chars = max(len(end.aggregated_output), len(end.stdout), len(end.result)) - 2
    result = source.decode(end.result, object)
    read_end(response, end, result)
    if end.exit_code is not None:
        response.empty = end.aggregated_output == _EMPTY_TEXT
    elif isinstance(result, dict):
        response.empty = result.get("content") == [] and not result.get("structuredContent")
    if result is None and (source.text or response.is_error):
        streams = (source.decode(raw, object) for raw in (end.aggregated_output, end.stdout))
        result = next(filter(None, streams), "")
    if response.is_error:
        content = value_at(result, "content") or value_at(result, "Ok", "content") or result
        problem = error_of(end, result) or text_in(source, end.stderr)
        if end.exit_code is None:
            response.message = problem or text_of(content) or None
        else:
            response.message = f"Exit code {end.exit_code}\n{text_of(content)}"
    response.result = result if source.text else None
    return call, response


def _tool_and_arguments(source: Source, end: Payload) -> tuple[str | None, Any]:
    """Name the tool as the model does when it calls it directly."""
    invocation = end.invocation or end
    tool = invocation.tool
    if end.type in _COMMANDS:
        return "exec_command", {"cmd": _without_shell(end.command)}
    if end.type in _PATCHES:
        return "apply_patch", {"changes": source.decode(end.changes, object)}
    if end.type == "ImageView":
        return "view_image", {"path": unquote(text_of(end.path).removeprefix("file://"))}
    if end.type == "WebSearch":
        return "web_search", end.action or {"query": end.query}
    if end.type == "Extension" and isinstance(end.kind, str):
        return end.kind.replace(".", "__"), end.action
    if not isinstance(tool, str):
        return None, None
    if end.type == "CollabAgentToolCall":
        args = {"message": end.prompt} if end.prompt else {"targets": end.receiver_thread_ids}
        return _AGENT_TOOLS.get(tool, tool), args
    namespace = end.namespace
    if isinstance(invocation.server, str) and "mcp_resource" not in tool:
        namespace, tool = (re.sub(r"\W", "_", name) for name in (f"mcp__{invocation.server}", tool))
    return tool_name(tool, namespace), invocation.arguments


def _without_shell(command: Any) -> Any:
    """Codex logs `ls` as `["/bin/bash", "-lc", "ls"]`."""
    if isinstance(command, list) and len(command) >= 3 and command[-2] in ("-lc", "-c", "-Command"):
        return command[-1]
    return command


def finish_script(script: Event, text: str, inner: list[Event]) -> None:
    """Read a script's response beside its calls' responses, so that nothing counts twice."""
    if inner:
        script.duration_ms, script.empty, script.untimed = None, None, True
    # A call that could not start throws an error, which only the script's output holds.
    not_started = [response for response in inner if response.is_error and not response.message]
    for response, error in zip(not_started, _NOT_STARTED.findall(text), strict=False):
        response.message = error
    error = script.message if script.is_error and not script.outcome else None
    if error and not_started and not not_started[-1].message:
        not_started[-1].message = error
    for response in not_started:
        if is_refusal(response.message or ""):
            set_outcome(response, "refused", response.message or "")
    if error and is_refusal(error):
        is_counted = bool(inner) and inner[-1].outcome == "refused"
        set_outcome(script, "cancelled" if is_counted else "refused", error)


def read_printed_commands(script: Event, text: str) -> None:
    """Judge a script by what it printed, in a rollout that has no end records for commands."""
    if script.is_error is False:
        if failure := _PRINTED_COMMAND.search(text):
            printed = decode_json(failure[0])
            script.is_error = True
            script.message = (
                f"Exit code {value_at(printed, 'exit_code')}\n{value_at(printed, 'output')}"
            )
        elif '"exit_code":0' not in text:
            script.is_error = None
