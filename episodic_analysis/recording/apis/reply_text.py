"""The text and the reasoning in a reply, from any provider or framework."""

from collections.abc import Iterator
from typing import Any, NamedTuple

_TEXT_TYPES = (None, "message", "ai", "AIMessageChunk", "text", "output_text", "refusal")
_REASONING_TYPES = ("thinking", "reasoning", "summary_text", "reasoning_text")
_REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning", "summary")
_TEXT_FIELDS = ("message", "content", "text", "refusal", "parts", "output")


class ReplyText(NamedTuple):
    text: str
    reasoning: str


def is_model_reply(value: Any) -> bool:
    """Whether this is a provider's or a framework's reply, and not the agent's own data."""
    if not isinstance(value, dict):
        return False
    return (
        value.get("role") == "assistant"
        or value.get("type") in ("ai", "AIMessageChunk")
        or "response" in (value.get("object"), value.get("kind"))
        or value.keys() >= {"output", "stopReason"}  # Bedrock's Converse
        or any(_has_messages(value.get(name)) for name in ("choices", "candidates"))
    )


def reply_text_of(reply: Any) -> ReplyText:
    """
    >>> thinking = {"type": "thinking", "thinking": "Hm."}
    >>> text = {"type": "text", "text": "Yes."}
    >>> reply_text_of({"role": "assistant", "content": [thinking, text]})
    ReplyText(text='Yes.', reasoning='Hm.')
    """
    found = list(_strings(reply, is_reasoning=False))
    text = "\n".join(string for string, is_reasoning in found if not is_reasoning)
    return ReplyText(text, "\n".join(string for string, is_reasoning in found if is_reasoning))


def _has_messages(choices: Any) -> bool:
    first = choices[0] if isinstance(choices, list) and choices else None
    return isinstance(first, dict) and isinstance(first.get("message", first.get("content")), dict)


def _strings(value: Any, is_reasoning: bool) -> Iterator[tuple[str, bool]]:
    if isinstance(value, str) and value:
        yield value, is_reasoning
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item, is_reasoning)
    elif isinstance(value, dict):
        kind = value.get("part_kind") or value.get("type")
        if kind not in _TEXT_TYPES and kind not in _REASONING_TYPES:
            return
        if isinstance(choices := value.get("choices") or value.get("candidates"), list):
            yield from _strings(choices[:1], is_reasoning)
            return
        is_reasoning = is_reasoning or kind in _REASONING_TYPES or value.get("thought") is True
        # A whole response has settings under `reasoning` and `text`.
        is_whole = value.get("object") == "response"
        reasoning = next(filter(None, map(value.get, _REASONING_FIELDS)), None)
        if not is_whole:
            yield from _strings(reasoning, True)
        for name in ("output",) if is_whole else _TEXT_FIELDS:
            yield from _strings(value.get(name), is_reasoning)
