"""Content parts and tool calls in the shapes of OpenAI's APIs, which several formats share."""

from contextlib import suppress
from typing import Any

from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json, encode_json

# The Responses API's items for tools. The provider runs the hosted ones, which have no output item.
CALL_ITEMS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
HOSTED_ITEMS = ("web_search_call", "image_generation_call")
MODEL_ITEMS = (*CALL_ITEMS, *HOSTED_ITEMS, "reasoning")  # the model's output that has no role
OUTPUT_ITEMS = ("function_call_output", "custom_tool_call_output", "tool_search_output")

_IMAGE_PARTS = ("input_image", "image_url", "image")
IMAGE_CHARS = 4_000  # text that takes about as many tokens as a full-size image


def value_at(value: Any, *keys: str) -> Any:
    """Follow keys through nested dictionaries. Return None where one is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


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
