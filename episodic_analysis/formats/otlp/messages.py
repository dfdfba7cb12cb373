"""A request's prompt and reply: as one JSON list, an attribute for each field, or span events."""

import re
from collections import defaultdict
from typing import Any

from episodic_analysis.formats.openai_shapes import blocks_of, text_of
from episodic_analysis.formats.otlp.spans import Attributes, Span
from episodic_analysis.text.json_text import decode_json

_INPUT = ("gen_ai.input.messages", "ai.prompt.messages", "langfuse.observation.input")
_OUTPUT = ("gen_ai.output.messages", "langfuse.observation.output")
_REPLY_TEXT = ("ai.response.text", "ai.response.object")
_PROMPT_SIGNS = frozenset((*_INPUT, "gen_ai.prompt.0.role", "llm.input_messages.0.message.role"))
_REPLY_SIGNS = frozenset(
    (*_OUTPUT, *_REPLY_TEXT, "gen_ai.completion.0.content", "llm.output_messages.0.message.role")
)
_FLAT_FIELD = (
    r"\.(\d{1,6})\.(?:message\.)?(?:(role)|content|contents\.(\d{1,6})\.message_content\.text)"
)
_FLAT_INPUT = re.compile(r"(?:gen_ai\.prompt|llm\.input_messages)" + _FLAT_FIELD)
_FLAT_OUTPUT = re.compile(r"(?:gen_ai\.completion|llm\.output_messages)" + _FLAT_FIELD)
_DETAILS_EVENT = "gen_ai.client.inference.operation.details"
_ROLE_OF_EVENT = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}


def has_prompt(attributes: Attributes, span: Span) -> bool:
    """Say whether a span holds its request's input, without decoding it."""
    if attributes.has(_PROMPT_SIGNS):
        return True
    names = [event.name for event in span.events or ()]
    return any(name == _DETAILS_EVENT or name in _ROLE_OF_EVENT for name in names)


def has_reply(attributes: Attributes) -> bool:
    """Say whether a span's attributes hold its reply."""
    return attributes.has(_REPLY_SIGNS)


def prompt_of(attributes: Attributes, span: Span) -> list[Any] | None:
    """Return a request's input messages, with any system instructions first."""
    given = decode_json(_logged(attributes, span, *_INPUT))
    if isinstance(given, dict):
        given = given.get("messages")
    elif isinstance(given, str):
        given = [{"role": "user", "content": given}]
    if not isinstance(given, list):
        given = _flat_messages(attributes, _FLAT_INPUT) or _event_messages(attributes, span)
    instructions = decode_json(_logged(attributes, span, "gen_ai.system_instructions"))
    system = _text_of_parts(instructions, "text")
    if system and not any(_has_role(message, "system") for message in given):
        given = [{"role": "system", "content": system}, *given]
    for number, message in enumerate(given):
        if _has_role(message, "system"):
            given[number] = {"role": "system", "content": _text(message, "text")}
    return given or None


def reply_of(attributes: Attributes, span: Span) -> tuple[str | None, str | None]:
    """Return what the model said, and its reasoning."""
    output = decode_json(_logged(attributes, span, *_OUTPUT))
    if isinstance(output, str):
        return output or None, None
    if isinstance(output, dict):
        output = [output]
    output = output or _flat_messages(attributes, _FLAT_OUTPUT)
    reply = _last_text(output, "assistant", "text") or attributes.text(*_REPLY_TEXT)
    for choice in events_named(attributes, span, "gen_ai.choice"):
        reply = reply or _content_text(choice.get("message"))
    return reply or None, _last_text(output, "assistant", "reasoning", "thinking")


def task_of(prompt: Any) -> str | None:
    """Return the last thing that the user said in a request's input."""
    return _last_text(prompt, "user", "text")


def events_named(attributes: Attributes, span: Span, name: str) -> list[Attributes]:
    """Return the attributes of a span's events that have this name."""
    events = span.events or ()
    return [Attributes(attributes.source, event) for event in events if event.name == name]


def _logged(attributes: Attributes, span: Span, *keys: str) -> Any:
    for holder in (attributes, *events_named(attributes, span, _DETAILS_EVENT)):
        if (value := holder.get(*keys)) is not None:
            return value
    return None


def _flat_messages(attributes: Attributes, pattern: re.Pattern[str]) -> list[Any]:
    roles: dict[int, Any] = {}
    texts: dict[int, dict[int, Any]] = defaultdict(dict)
    for match in filter(None, map(pattern.fullmatch, attributes.raw)):
        if match[2]:
            roles[int(match[1])] = attributes.get(match[0])
        else:
            texts[int(match[1])][int(match[3] or -1)] = attributes.get(match[0])
    messages = []
    for number in sorted(roles.keys() | texts.keys()):
        parts = [texts[number][part] for part in sorted(texts[number])]
        messages.append({"role": roles.get(number, "assistant"), "content": text_of(parts) or None})
    return messages


def _event_messages(attributes: Attributes, span: Span) -> list[Any]:
    messages = []
    for event in span.events or ():
        if role := _ROLE_OF_EVENT.get(event.name or ""):
            content = Attributes(attributes.source, event).get("content")
            messages.append({"role": role, "content": _content_text(content)})
    return messages


def _content_text(content: Any) -> str:
    """Strands logs a list of blocks as JSON text. Other text is the message itself."""
    blocks = decode_json(content)
    return text_of(blocks if isinstance(blocks, list) else content)


def _last_text(messages: Any, role: str, *kinds: str) -> str | None:
    for message in reversed(messages if isinstance(messages, list) else []):
        if _has_role(message, role) and (text := _text(message, *kinds)):
            return text
    return None


def _has_role(message: Any, role: str) -> bool:
    return isinstance(message, dict) and message.get("role") == role


def _text(message: dict[str, Any], *kinds: str) -> str:
    if isinstance(message.get("parts"), list):
        return _text_of_parts(message["parts"], *kinds)
    return text_of(message.get("content")) if "text" in kinds else ""


def _text_of_parts(parts: Any, *kinds: str) -> str:
    if not isinstance(parts, list):
        return text_of(parts)
    return text_of([part.get("content") for part in blocks_of(parts) if part.get("type") in kinds])
