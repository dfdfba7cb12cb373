"""How a Codex tool call went: from the text of its output, and from the record of its end."""

import re
from typing import Any

from episodic_analysis.formats.codex.lines import STATUSES, Payload, at
from episodic_analysis.formats.openai_shapes import (
    parsed,
    text_of,
)
from episodic_analysis.schema import Event

# Only the lines above "Output:" are Codex's own. Those below can say anything.
_HEADED = ("Chunk ID: ", "Command: ", "Wall time", "Exit code: ", "Process ", "Script ")
_HEADER = re.compile(
    r"^(?:(?:Process exited with code|Exit code:) (?P<exit>-?\d{1,12})"
    r"|Process running with session ID (?P<session>\d+)"
    r"|Wall time:? (?P<seconds>\d{1,9}(?:\.\d+)?) seconds"
    r"|Script (?P<script>completed|failed))",
    re.MULTILINE,
)
_NOT_RUN = re.compile(
    r"(?:exec_command|write_stdin|apply_patch verification|collab spawn) failed\b"
    r"|failed to parse function arguments|failed in sandbox|unsupported call: |execution error: "
)
_REFUSED = re.compile(
    r"(?:exec command |patch )?rejected by user|aborted by user|user (?:rejected|cancelled) MCP"
    r'|exec_command failed.*Rejected\(\\?"rejected by user',
    re.DOTALL,
)
_TRUNCATED = re.compile(r"…\d+ (?:tokens|chars) truncated…")


def read_status(event: Event, text: str) -> str | None:
    """Read a call's fate from its output. Return the id of a process that it left running."""
    status: dict[str | None, Any] = {}
    if text.startswith(_HEADED):
        header, _, event.message = text.partition("\nOutput:\n")
        status = {
            match.lastgroup: match[match.lastindex or 0] for match in _HEADER.finditer(header)
        }
    elif text.startswith('{"output":') and isinstance(wrapped := parsed(text), dict):
        event.message = text_of(wrapped.get("output"))
        code, seconds = (at(wrapped, "metadata", key) for key in ("exit_code", "duration_seconds"))
        status = {"exit": code} if isinstance(code, int) else {}
        if isinstance(seconds, int | float) and 0 <= seconds < 1e9:
            status["seconds"] = seconds
    elif _REFUSED.match(text):
        event.is_error = event.refused = True
    elif _NOT_RUN.match(text):
        event.is_error = True
    if "exit" in status:
        event.is_error = int(status["exit"]) != 0
        event.message = f"Exit code {status['exit']}\n{event.message}" if event.is_error else None
    elif "script" in status:
        event.is_error = status["script"] == "failed"
    if "seconds" in status:
        event.duration_ms = float(status["seconds"]) * 1000
    if ("…" in text and _TRUNCATED.search(text)) or "\n[... omitted " in text:
        event.truncated = True
    return status.get("session")


def read_end(event: Event, end: Payload, result: Any) -> None:
    """Read the record that some versions write when a call ends. It outranks the output's text."""
    if end.status == "declined":
        event.is_error = event.refused = True
    elif end.exit_code is not None:
        event.is_error = end.exit_code != 0
    elif end.success is not None:
        event.is_error = not end.success
    elif isinstance(result, dict) and result.keys() & {"Ok", "Err"}:
        event.is_error = "Err" in result or at(result, "Ok", "isError") is True
    elif end.status in STATUSES:
        event.is_error = end.status == "failed"
    if end.duration:
        event.duration_ms = end.duration.secs * 1000 + end.duration.nanos / 1e6
