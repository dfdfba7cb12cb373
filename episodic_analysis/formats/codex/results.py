"""How a Codex tool call ended, from the text of its output and from the record of its end."""

import re
from typing import Any

from episodic_analysis.formats.codex.lines import Payload
from episodic_analysis.formats.openai_shapes import text_of, value_at
from episodic_analysis.formats.tool_events import flag_exit_code
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json

# Only the header above "Output:" is written by Codex. The lines below it can say anything.
_HEADER_STARTS = ("Chunk ID: ", "Command: ", "Wall time", "Exit code: ", "Process ", "Script ")
_HEADER = re.compile(
    r"^(?:(?:Process exited with code|Exit code:) (?P<exit_code>-?\d{1,12})"
    r"|Process running with session ID (?P<process>\d+)"
    r"|Wall time:? (?P<seconds>\d{1,9}(?:\.\d+)?) seconds"
    r"|Script (?P<script>completed|failed|terminated))",
    re.MULTILINE,
)
_NOT_RUN = re.compile(
    r"(?:exec_command|write_stdin|apply_patch verification|collab spawn) failed\b"
    r"|failed to parse function arguments|failed in sandbox|execution error: "
    r"|unsupported (?:custom tool )?call: |unable to locate image "
)
_REASON_FOR_REFUSAL = (
    r"(?:(?:exec command |patch )?rejected by user|patch rejected: |user (?:rejected|cancelled) MCP"
    r"|This action was rejected |approval (?:request failed|policy is |required by policy)"
    r"|MCP tool call requires approval|`.*` rejected: )"
)
_REFUSED = re.compile(
    rf'{_REASON_FOR_REFUSAL}|exec_command failed.*?Rejected\(\\?"{_REASON_FOR_REFUSAL}', re.DOTALL
)
_UNKNOWN_IN_SCRIPT = re.compile(r"TypeError: tools\.\w+ is not a function")
_INTERRUPTED = re.compile(r"(?:Wall time: [\d.]+ seconds\n)?aborted by user")
_TRUNCATED = re.compile(r"…\d+ (?:tokens|chars) truncated…")
_BY_PERSON = re.compile(r"rejected by user(?! approval settings)|user (?:rejected|cancelled) MCP")


def is_refusal(text: str) -> bool:
    """Whether an output says that a person or a permission rule did not let the call run."""
    return _REFUSED.match(text[:10_000]) is not None


def set_outcome(response: Event, outcome: str, reason: str = "") -> None:
    response.is_error, response.outcome = True, outcome
    response.refused = True if outcome == "refused" else None
    if is_refusal(reason):
        response.automatic = None if _BY_PERSON.search(reason[:10_000]) else True


def read_output(response: Event, text: str) -> str | None:
    """Read a call's status from its output. Return the id of a process that it left running."""
    status: dict[str, Any] = {}
    body = text
    response.text_chars, response.empty = len(text), not text
    if _INTERRUPTED.match(text):
        set_outcome(response, "cancelled")
    elif text.startswith(_HEADER_STARTS):
        header, separator, body = text.partition("\nOutput:\n")
        response.empty = bool(separator) and (not body or body.isspace())
        for match in _HEADER.finditer(header):
            name = str(match.lastgroup)
            status[name] = match[name]
    elif text.startswith('{"output":') and isinstance(wrapped := decode_json(text), dict):
        body, status = text_of(wrapped.get("output")), _metadata(wrapped.get("metadata"))
    elif is_refusal(text):
        set_outcome(response, "refused", text)
    elif _NOT_RUN.match(text):
        response.is_error = True
        if text.startswith("unsupported "):
            response.rejected = "unknown_tool"
        elif text.startswith("failed to parse"):
            response.rejected = "invalid_arguments"

    response.message = body or text
    if "exit_code" in status:
        flag_exit_code(response, int(status["exit_code"]))
        response.message = f"Exit code {status['exit_code']}\n{body}"
    elif status.get("script") == "terminated":
        set_outcome(response, "cancelled")
    elif "script" in status:
        response.is_error = status["script"] == "failed"
        response.message = body.rpartition("Script error:\n")[2] or text
        if response.is_error and _UNKNOWN_IN_SCRIPT.match(response.message):
            response.rejected = "unknown_tool"
    if "seconds" in status:
        response.duration_ms = float(status["seconds"]) * 1000
    if ("…" in text and _TRUNCATED.search(text)) or "\n[... omitted " in text:
        response.truncated = True
    if "process" in status:
        response.empty = None  # more output can follow
    return status.get("process")


def _metadata(metadata: Any) -> dict[str, Any]:
    """Early versions write an output as JSON, with its status under `metadata`."""
    status: dict[str, Any] = {}
    exit_code, seconds = value_at(metadata, "exit_code"), value_at(metadata, "duration_seconds")
    if isinstance(exit_code, int) and abs(exit_code) < 10**12:
        status["exit_code"] = exit_code
    if isinstance(seconds, int | float) and 0 <= seconds < 1e9:
        status["seconds"] = seconds
    return status


def read_end(response: Event, end: Payload, result: Any) -> None:
    """Read the record that some versions write when a call ends. It overrides the output's text."""
    if end.status == "declined" or is_refusal(error_of(end, result)):
        set_outcome(response, "refused", error_of(end, result))
    elif response.outcome:
        pass  # only the output says that the call was refused or interrupted
    elif end.status == "interrupted":
        set_outcome(response, "cancelled")
    elif end.exit_code is not None:
        flag_exit_code(response, end.exit_code)
    elif end.success is not None:
        response.is_error = not end.success
    elif isinstance(result, dict) and result.keys() & {"Ok", "Err"}:
        response.is_error = "Err" in result or value_at(result, "Ok", "isError") is True
    elif end.status in ("completed", "failed"):
        response.is_error = end.status == "failed"
    elif end.status is None and response.is_error is None:
        response.is_error = False  # such tools write their end record only if they worked
    if end.read_only_hint is not None:
        response.acts = not end.read_only_hint
    if end.kind == "started":
        response.started_agent = end.agent_thread_id
    elif end.tool == "spawn_agent" and end.receiver_thread_ids:
        response.started_agent = end.receiver_thread_ids[0]
    if end.duration:
        response.duration_ms = end.duration.secs * 1000 + end.duration.nanos / 1e6


def error_of(end: Payload, result: Any) -> str:
    """Return why an MCP call gave no result, or an empty string."""
    return text_of(value_at(end.error, "message") or end.error or value_at(result, "Err"))


def api_error(message: str, info: Any) -> Event:
    """Return the event for a failed request. Codex logs some errors as the API's whole JSON."""
    message = text_of(value_at(decode_json(message), "error", "message")) or message
    event = Event("error", level="WARN", error_type="api_error", message=message or None)
    for detail in info.values() if isinstance(info, dict) else ():
        if (status := value_at(detail, "http_status_code")) in range(100, 600):
            event.http_status = int(status)
    return event
