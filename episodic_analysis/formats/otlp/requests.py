"""A span as a model request, in each convention's spelling."""

from typing import Any

from episodic_analysis.formats.otlp import messages
from episodic_analysis.formats.otlp.spans import Attributes, Span
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import TOKENS, Event
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.usage import SUMMED_GAP, USAGE_GAP, read_usage
from episodic_analysis.usage_fields import NAMESPACES

KIND = ("gen_ai.operation.name", "openinference.span.kind", "langfuse.observation.type")
REQUEST_KINDS = (
    "chat",
    "generate_content",
    "text_completion",
    "embeddings",
    "LLM",
    "EMBEDDING",
    "generation",
    "embedding",
)
_AGENT_KINDS = ("invoke_agent", "invoke_workflow", "AGENT", "CHAIN", "agent")
_SMALLEST_LONG_CONTEXT = 128_000

# Each tuple is one value's spellings. A span often has several, and the first wins.
_MODEL = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "ai.model.id",
    "langfuse.observation.model.name",
    "embedding.model_name",
)
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "ai.model.provider")
_RESPONSE_ID = ("gen_ai.response.id", "ai.response.id")
_COST = ("llm.cost.total", "gen_ai.cost.total_cost")
_SERVICE_TIER = (
    "openai.response.service_tier",
    "gen_ai.openai.response.service_tier",
    "anthropic.response.service_tier",
    "openai.request.service_tier",
    "gen_ai.openai.request.service_tier",
)
_FINISH_REASON = (
    "gen_ai.response.finish_reasons",
    "gen_ai.completion.0.finish_reason",
    "ai.response.finishReason",
    "llm.finish_reason",
)
_LANGFUSE_USAGE = "langfuse.observation.usage_details"
_CLAUDE_CODE_USAGE = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens")
_COMPACTION = "anthropic.usage.compaction."
_SIGNS = frozenset((*KIND, *_COST, _LANGFUSE_USAGE, "input_tokens"))


def request_of(attributes: Attributes, span: Span, failed: bool) -> Event | None:
    """Return the request that a span describes. A failed one counts only if it has usage."""
    keys = [key for key in attributes.raw if key.startswith(NAMESPACES)]
    if not keys and not attributes.has(_SIGNS):
        return None
    fields, kind = _usage(attributes, span, keys), attributes.text(*KIND)
    counts = [fields.get(name, 0) for name in TOKENS]
    if not (any(counts) or "cost_usd" in fields):
        if failed or kind not in REQUEST_KINDS:
            return None
        # Zeros stand for unknown.
        fields = {name: value for name, value in fields.items() if name not in TOKENS}
    event = Event("llm_call", **fields)
    event.model, event.provider = attributes.text(*_MODEL), attributes.text(*_PROVIDER)
    event.response_id = attributes.text(*_RESPONSE_ID)
    is_embedding = "embed" in f"{kind} {event.model}".lower()
    if is_embedding and event.input_tokens and event.output_tokens is None:
        event.output_tokens = 0
    if kind in _AGENT_KINDS and sum(counts[:3]) > _SMALLEST_LONG_CONTEXT:
        event.cost_gap = SUMMED_GAP
    event.abnormal_stop = _abnormal_stop(attributes)
    event.has_text = messages.has_prompt(attributes, span) or messages.has_reply(attributes)
    if attributes.source.text:
        event.prompt = messages.prompt_of(attributes, span)
        event.reply, event.reasoning = messages.reply_of(attributes, span)
    return event


def extra_request_of(attributes: Attributes, request: Event) -> Event | None:
    """Return the compaction that Anthropic ran within a request, and left out of its counts."""
    if _COMPACTION + "input_tokens" not in attributes.raw:
        return None
    usage = {name: attributes.get(_COMPACTION + name) for name in ("input_tokens", "output_tokens")}
    event = Event("llm_call", request.run_id, request.ts, **read_usage(usage))
    event.model, event.provider = request.model, request.provider
    event.service_tier, event.speed = request.service_tier, request.speed
    event.cost_gap = "a compaction's cached tokens were not logged"
    event.uid = request.uid and f"{request.uid}:compaction"
    event.response_id = request.response_id and f"{request.response_id}:0"
    return event


def _abnormal_stop(attributes: Attributes) -> str | None:
    reason = attributes.get(*_FINISH_REASON)
    if isinstance(reason, list):  # one for each choice
        reason = next(iter(reason), None)
    return ABNORMAL_STOPS.get(reason.lower()) if isinstance(reason, str) else None


def _usage(attributes: Attributes, span: Span, keys: list[str]) -> dict[str, Any]:
    usage = attributes.values(key for key in keys if not key.startswith(_COMPACTION))
    cache_in_input = None
    if span.name == "claude_code.llm_request" and "input_tokens" in attributes.raw:
        usage, cache_in_input = attributes.values((*_CLAUDE_CODE_USAGE, "speed")), False
    if not usage:
        usage = _json_object(attributes, _LANGFUSE_USAGE)
    cost = attributes.get(*_COST)
    if cost is None:
        cost = _json_object(attributes, "langfuse.observation.cost_details").get("total")
    if cost is not None:
        usage["cost_usd"] = cost
    if tier := attributes.text(*_SERVICE_TIER):
        usage["service_tier"] = tier
    fields = read_usage(usage, cache_in_input=cache_in_input)
    unread = fields.get("cost_gap", "").removeprefix(USAGE_GAP)
    if isinstance(usage.get(unread), str):
        attributes.source.warn("bad_field", f"{unread}: not a usable value")
    return fields


def _json_object(attributes: Attributes, key: str) -> dict[str, Any]:
    value = decode_json(attributes.get(key))
    return value if isinstance(value, dict) else {}
