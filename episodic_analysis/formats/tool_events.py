"""Fill in the events of a tool call and its result, in the same way for every format."""

from typing import Any

from episodic_analysis.readers.records import Source
from episodic_analysis.recording.tools.results import is_empty, is_error_text, reports_error
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import hash_and_size
from episodic_analysis.text.commands import describe
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.places import target

LOCAL_TOOL_MS = 5_000  # a file tool that takes longer than this was waiting for permission
_SHORT_RESULT = 4_000  # longer JSON is not decoded, so it need not be searched


def tool_call(
    source: Source, tool: str | None, call_id: str | None, args: Any, reply: Event | None = None
) -> Event:
    """Start the event for a call, and count its arguments as output of the `reply` that made it.

    `args` is None where the log leaves them out.
    """
    event = Event("tool_call", tool=tool, call_id=call_id)
    if isinstance(args, str):
        args = decode_json(args) if args else {}
    if args is None:
        return event
    event.command, event.piped = describe(tool or "", args)
    event.target = target(tool or "", args)
    event.args = args if source.text else None
    try:
        event.args_hash, size = hash_and_size(args)
    except RecursionError:  # deep nesting can decode and still fail to encode
        return event
    if reply is not None:
        reply.text_chars = (reply.text_chars or 0) + size
    return event


def describe_result(response: Event, result: Any) -> None:
    """Note whether a result is empty or reports an error. Most need no decoding to tell."""
    text = result if isinstance(result, str) else ""
    if text and not text.startswith(("{", "[")) and not text.isspace():
        response.empty, response.reports_error = False, is_error_text(text) or None
    elif len(text) < _SHORT_RESULT and text.startswith(('{"', '[{"')) and not _has_signs(text):
        response.empty = False
    else:
        response.empty, response.reports_error = is_empty(result), reports_error(result) or None


def _has_signs(text: str) -> bool:
    """JSON without any of these is neither empty nor an error."""
    return "[]" in text or "rror" in text or "false" in text or '"text"' in text


def flag_exit_code(response: Event, exit_code: int) -> None:
    """A negative code says that a signal ended the process, which then has no exit status."""
    response.is_error = exit_code != 0
    response.exit_code = exit_code if exit_code >= 0 else None


def set_exit_code(result: Event, exit_code: int, output: str) -> None:
    """A command that exits with an error has failed, although the log may not flag it."""
    result.exit_code = exit_code
    if exit_code:
        result.outcome, result.message = "failed", f"Exit code {exit_code}\n{output}"


def set_refused(result: Event, *, by_person: bool) -> None:
    """The logged text is not kept as the message, since it can hold the person's own words."""
    result.outcome, result.refused = "refused", True
    result.automatic = None if by_person else True
    reason = "The user declined the call." if by_person else "A permission rule denied the call."
    result.message = reason
