"""Turn a tool's result, as a message or as a block of one, into an event."""

from typing import Any

from episodic_analysis.formats.chat.messages import (
    string_in,
)
from episodic_analysis.formats.openai_shapes import (
    argument_chars,
    image_chars,
    text_of,
)
from episodic_analysis.readers.records import Source
from episodic_analysis.recording.tools.results import is_empty, reports_error
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json

_SIGNS = ("[]", "rror", "false", '"text"')


def block_response(source: Source, block: dict[str, Any]) -> Event:
    content = block.get("content")
    event = response(source, string_in(block, "tool_use_id"), content)
    event.is_error = bool(event.is_error) or block.get("is_error") is True
    if isinstance(content, dict) and (code := string_in(content, "error_code")):
        event.is_error, event.message = True, code
    return event


def response(source: Source, call_id: str | None, content: Any) -> Event:
    text = text_of(content)
    event = Event("tool_response", call_id=call_id, message=text)
    event.result = content if source.text else None
    # Most results are JSON data. Decode only those that can be empty or report an error.
    may_say_more = not text.startswith(('{"', '[{"')) or any(sign in text for sign in _SIGNS)
    if content is not None:
        event.text_chars = len(text) + image_chars(content) or argument_chars(content)
        event.empty = is_empty(content) if may_say_more else False
        event.reports_error = (may_say_more and reports_error(content)) or None
    result = decode_json(content) if '"isError"' in text else content
    if isinstance(result, dict) and isinstance(flag := result.get("isError"), bool):  # from MCP
        event.is_error, event.message = flag, text_of(result.get("content"))
    return event
