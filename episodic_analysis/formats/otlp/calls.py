"""A span as a model request or a tool call, in each convention's spelling."""

import re
from typing import Annotated, Any

import msgspec

from episodic_analysis.formats.openai_shapes import (
    Tokens,
    parsed,
    set_tokens,
    text_of,
    tool_call,
)
from episodic_analysis.formats.otlp.spans import Attributes, Span
from episodic_analysis.schema import Event


def _usage(gen_ai: str, others: str) -> tuple[str, ...]:
    spaces = ("gen_ai.usage", "gen_ai.aggregated_usage")
    return (*(f"{space}.{name}" for space in spaces for name in gen_ai.split()), *others.split())


# Each is one value's spellings. A span often has several: the first wins.
_COUNTS = (
    _usage(
        "input_tokens prompt_tokens",
        "llm.token_count.prompt ai.usage.inputTokens ai.usage.promptTokens ai.usage.tokens",
    ),
    _usage(
        "cache_read.input_tokens cache_read_input_tokens cache_read_tokens cached_input_tokens"
        " details.cache_read_tokens",
        "llm.token_count.prompt_details.cache_read ai.usage.inputTokenDetails.cacheReadTokens"
        " ai.usage.cachedInputTokens",
    ),
    _usage(
        "cache_write.input_tokens cache_creation.input_tokens cache_creation_input_tokens"
        " cache_write_tokens details.cache_write_tokens",
        "llm.token_count.prompt_details.cache_write ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    _usage(
        "output_tokens completion_tokens",
        "llm.token_count.completion ai.usage.outputTokens ai.usage.completionTokens",
    ),
)
_COST = ("llm.cost.total", "gen_ai.usage.cost")
USAGE = frozenset(_COST).union(*_COUNTS)
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.model.id")
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "ai.model.provider")
KIND = ("gen_ai.operation.name", "openinference.span.kind")
_TOOL = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
TOOL_SIGNS = frozenset(KIND + _TOOL)
_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "ai.toolCall.id")
_ARGUMENTS = (
    *("gen_ai.tool.call.arguments", "ai.toolCall.args", "ai.toolCall.input", "tool_arguments"),
    *("gcp.vertex.agent.tool_call_args", "input.value"),
)
_RESULT = (
    *("gen_ai.tool.call.result", "ai.toolCall.result", "ai.toolCall.output", "tool_response"),
    *("gcp.vertex.agent.tool_response", "output.value"),
)
_MESSAGES = ("gen_ai.input.messages", "ai.prompt.messages")
PROMPTS = frozenset((*_MESSAGES, "gen_ai.prompt.0.role", "llm.input_messages.0.message.role"))
_FLAT_MESSAGE = re.compile(r"(?:gen_ai\.prompt|llm\.input_messages)\.(\d{1,6})\.(?:message\.)?role")
_REPLY = (
    *("ai.response.text", "ai.response.object", "gen_ai.completion.0.content"),
    "llm.output_messages.0.message.content",
)


def request_of(attributes: Attributes) -> Event | None:
    counts = [attributes.get(*spellings, kind=Tokens) for spellings in _COUNTS]
    cost = attributes.get(*_COST, kind=Annotated[float, msgspec.Meta(ge=0, le=1e12)])
    if not (any(counts) or cost):  # zeros stand for unknown, and must not hide a parent's counts
        return None
    event = Event("llm_call", cost_usd=cost, provider=attributes.text(*_PROVIDER))
    event.model = attributes.text(*_MODEL, "embedding.model_name")
    set_tokens(event, *counts)
    if attributes.source.text:
        output = parsed(attributes.get("gen_ai.output.messages"))
        event.prompt = _messages(attributes) or None
        event.reply = _last_said(output, "assistant", "text") or attributes.text(*_REPLY)
        event.reasoning = _last_said(output, "assistant", "reasoning", "thinking")
    return event


def tool_call_of(attributes: Attributes, span: Span) -> Event | None:
    kind, name = attributes.text(*KIND), attributes.text(*_TOOL)
    is_tool = kind in ("execute_tool", "TOOL")
    # Google's ADK sums up parallel calls in one more span.
    if not (is_tool or (name and not kind)) or name == "(merged tools)":
        return None
    source, name = attributes.source, name or (span.name or "").removeprefix("execute_tool ")
    event = tool_call(source, name or None, attributes.text(*_CALL_ID), attributes.get(*_ARGUMENTS))
    result = attributes.get(*_RESULT)
    event.is_error, event.truncated = False, result is None or None
    event.result = result if source.text else None
    return event


def task_of(attributes: Attributes) -> str | None:
    """Return the last thing that the user said in a request's input."""
    return _last_said(_messages(attributes), "user", "text")


def _messages(attributes: Attributes) -> Any:
    """Return a request's input, logged as one list or as an attribute for each field."""
    roles = filter(None, map(_FLAT_MESSAGE.fullmatch, attributes.raw))
    return parsed(attributes.get(*_MESSAGES)) or [
        {"role": attributes.get(key[0]), "content": attributes.get(key[0][:-4] + "content")}
        for key in sorted(roles, key=lambda key: int(key[1]))
    ]


def _last_said(messages: Any, role: str, *kinds: str) -> str | None:
    for message in reversed(messages if isinstance(messages, list) else []):
        if not isinstance(message, dict) or message.get("role") != role:
            continue
        if isinstance(parts := message.get("parts"), list):
            said = [
                p.get("content") for p in parts if isinstance(p, dict) and p.get("type") in kinds
            ]
            text = text_of(said)
        else:
            text = text_of(message.get("content")) if "text" in kinds else ""
        if text:
            return text
    return None
