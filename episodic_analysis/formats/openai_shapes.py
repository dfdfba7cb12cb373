"""Content parts and tool calls in the shapes of OpenAI's APIs, which several formats share."""

from contextlib import suppress
from typing import Any

from episodic_analysis.readers.records import Source
from episodic_analysis.recording.tools.results import is_empty, is_error_text, reports_error
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import hash_and_size
from episodic_analysis.text.commands import describe
from episodic_analysis.text.json_text import decode_json, encode_json
from episodic_analysis.text.places import target

# The Responses API's items for tools. The provider runs the hosted ones, which have no output item.
CALL_ITEMS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
HOSTED_ITEMS = ("web_search_call", "image_generation_call")
MODEL_ITEMS = (*CALL_ITEMS, *HOSTED_ITEMS, "reasoning")  # the model's output that has no role
OUTPUT_ITEMS = ("function_call_output", "custom_tool_call_output", "tool_search_output")

_SHORT_RESULT = 4_000  # longer JSON is not decoded, so it need not be searched
_IMAGE_PARTS = ("input_image", "image_url", "image")
IMAGE_CHARS = 4_000  # text that takes about as many tokens as a full-size image


def text_of(content: Any) -> str:
    """Return the text of a message's content: a string, or a list of parts."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        return ""
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "\n".join(text for text in texts if isinstance(text, str))


def blocks_of(content: Any) -> list[dict[str, Any]]:
    """Return the blocks of a message's content. Plain text has none."""
    if not isinstance(content, list):
        return []
    return [block for block in content if isinstance(block, dict)]


def image_chars(content: Any) -> int:
    """Return the length of text that would take as much context as a message's images."""
    if not isinstance(content, list):
        return 0
    return IMAGE_CHARS * sum(block.get("type") in _IMAGE_PARTS for block in blocks_of(content))


def argument_chars(*candidates: Any) -> int:
    """Return the length of a call's arguments, which are the first of these that is not None."""
    for arguments in candidates:
        if arguments is not None:
            if isinstance(arguments, str):
                return len(arguments)
            with suppress(RecursionError):
                return len(encode_json(arguments))
    return 0


def tool_name(name: str | None, namespace: str | None) -> str | None:
    """Join a tool's name to its namespace, so that two servers' `search` tools stay apart.

    >>> tool_name("search", "mcp__docs")
    'mcp__docs__search'
    """
    if not name or not namespace or namespace == "functions":
        return name
    return f"{namespace.rstrip('_')}__{name.lstrip('_')}"


def join_paragraphs(first: str | None, second: str | None) -> str | None:
    return "\n\n".join(text for text in (first, second) if text) or None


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


def item_arguments(arguments: Any, free_text: Any, action: Any) -> Any:
    """Return a call's arguments from whichever field holds them. A custom tool takes free text."""
    if arguments is not None:
        return decode_json(arguments)
    if free_text is None:
        return action
    return free_text if isinstance(free_text, dict) else {"input": free_text}


def finish_hosted_call(request: Event, call: Event, action: Any, status: Any) -> None:
    """Mark a call that the provider ran, and charge its fee to the request."""
    if status in ("completed", "failed"):
        call.is_error = status == "failed"
    call.untimed = call.truncated = True
    if call.tool != "web_search" or not isinstance(action, dict):
        request.cost_gap = f"the fee for {call.tool} is unknown"
    elif action.get("type") == "search":  # opening a page is free
        request.web_searches = (request.web_searches or 0) + 1
