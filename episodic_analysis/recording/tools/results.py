"""What the skeleton may say of a tool's result without quoting it."""

import re
from typing import Any

from episodic_analysis.text.json_text import decode_json, encode_json

_LONGEST_REPORT = 4000  # longer text is not decoded to look for an error
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_ERROR_TEXT = re.compile(
    r"\s*(?:Error\b(?! (?:rate|count|log))|(?:error|ERROR):|[A-Z]\w*(?:Error|Exception)[:(]"
    r"|Traceback \(most recent call last\)"
    r"|An error occurred while )"  # the Agents SDK's words for an exception
)
_RETRY_REQUEST = "Fix the errors and try again."  # pydantic-ai's words for one


def content_of(result: Any) -> Any:
    """The text of a result that is only text blocks, as MCP's often are; else the result."""
    if isinstance(result, str):
        return result
    blocks = result
    if isinstance(result, dict) and not result.keys().isdisjoint(("is_error", "isError")):
        structured = result.get("structured_content") or result.get("structuredContent")
        blocks = result.get("content") or structured or []
    if isinstance(blocks, list) and all(map(is_text_block, blocks)):
        return "\n".join(block["text"] for block in blocks)
    return result


def text_of(result: Any) -> str:
    """The text of a result, or else its JSON."""
    content = content_of(result)
    return content if isinstance(content, str) else encode_json(content)


def is_empty(result: Any) -> bool:
    """None is not empty: it is what a tool returns when it has nothing to report.

    >>> [is_empty(result) for result in ("", "[]", {"hits": [], "total": 0}, 0, None, {"n": 0})]
    [True, True, True, False, False, False]
    """
    value = _decoded(content_of(result))
    if isinstance(value, dict) and any(item == [] for item in value.values()):
        return not any(value.values())
    return not value.strip() if isinstance(value, str) else value in ([], {})


def reports_error(result: Any) -> bool:
    """
    >>> [reports_error(r) for r in ({"error": "no"}, '{"ok": false}', "Error: x", {"error": None})]
    [True, True, True, False]
    """
    value = _decoded(content_of(result))
    if not isinstance(value, dict):
        return is_error_text(value)
    error = value.get("error")
    return (
        (bool(error) and not isinstance(error, float))
        or value.get("ok") is False
        or value.get("success") is False
        or value.get("status") == "error"
    )


def is_error_text(result: Any) -> bool:
    """Whether it reads as an exception that an agent passed on to its model."""
    text = content_of(result)
    return isinstance(text, str) and bool(_ERROR_TEXT.match(text) or text.endswith(_RETRY_REQUEST))


def _decoded(value: Any) -> Any:
    is_short_json = isinstance(value, str) and len(value) <= _LONGEST_REPORT
    return decode_json(value) if is_short_json and value.startswith(("{", "[")) else value


def is_text_block(block: Any) -> bool:
    is_typed = isinstance(block, dict) and block.get("type") in _TEXT_BLOCKS
    return is_typed and isinstance(block.get("text"), str)
