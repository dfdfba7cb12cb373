"""What each producer calls the parts of a request's usage. Only `usage.py` reads this."""

import re
from functools import lru_cache
from typing import NamedTuple

# The spellings of each part, best first. Letter case, dots and underscores don't matter.
_SPELLINGS = {
    "input": """input_tokens prompt_tokens prompt_token_count total_input_tokens input prompt
        billed_units.input_tokens tokens.input_tokens tokens""",
    "output": """output_tokens completion_tokens candidates_token_count response_token_count
        total_output_tokens output completion billed_units.output_tokens tokens.output_tokens""",
    "read": """cache_read_tokens cache_read_input_tokens cached_input_tokens cached_tokens
        prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens
        input_token_details.cached_tokens input_tokens_details.cache_read_input_tokens
        input_token_details.cache_read input_token_details.cache_read_tokens
        input_token_details.priority_cache_read input_token_details.flex_cache_read
        prompt_details.cache_read prompt_cache_hit_tokens cached_content_token_count
        cached_content_tokens total_cached_tokens cached_prompt_text_tokens num_cached_tokens
        input_tokens_cache_read input_tokens.cached input_cached_tokens input_cache_read
        cache_read cached""",
    "write": """cache_write_tokens cache_creation_input_tokens cache_write_input_tokens
        cache_creation_tokens prompt_tokens_details.cache_write_tokens
        prompt_tokens_details.cache_creation_tokens input_tokens_details.cache_write_tokens
        input_token_details.cache_creation input_token_details.cache_write_tokens
        prompt_details.cache_write input_tokens_cache_write input_cache_creation
        input_cache_write_tokens cache_write cache_creation""",
    "write_5m": """cache_write_5m_tokens cache_creation.ephemeral_5m_input_tokens
        input_token_details.ephemeral_5m_input_tokens cache_details.5m.input_tokens
        prompt_tokens_details.cache_creation_token_details.ephemeral_5m_input_tokens
        input_cache_creation_5m""",
    "write_1h": """cache_write_1h_tokens cache_creation.ephemeral_1h_input_tokens
        input_token_details.ephemeral_1h_input_tokens cache_details.1h.input_tokens
        prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens
        input_cache_creation_1h cache_write_1h""",
    "reasoning": """reasoning_tokens reasoning_output_tokens output_reasoning_tokens
        completion_tokens_details.reasoning_tokens output_tokens_details.reasoning_tokens
        output_tokens_details.thinking_tokens output_token_details.reasoning
        output_token_details.reasoning_tokens output_token_details.priority_reasoning
        output_token_details.flex_reasoning completion_details.reasoning output_tokens.reasoning
        thoughts_token_count thoughts_tokens total_thought_tokens thinking_tokens
        output_reasoning reasoning thoughts""",
    "tool_input": "tool_use_prompt_token_count total_tool_use_tokens tool",
    "total": "total_tokens total_token_count total",
    "searches": """web_searches server_tool_use.web_search_requests web_search_requests
        prompt_tokens_details.web_search_requests num_search_queries
        tool_calls_details.search_web.invocation""",
    "cost": "cost_usd cost total_cost cost.total cost.total_cost",
    "service_tier": "service_tier service_tier.type traffic_type",
    "speed": "speed",
    "inference_geo": "inference_geo",
    # LangChain gives the tier as the name of a count.
    "priority": "input_token_details.priority",
    "flex": "input_token_details.flex",
    "iterations": "iterations",
}
# Fields that cost nothing, or that only divide a count whose parts have one price.
_NO_EFFECT = re.compile(
    r"""cost.+ | .+cost | .*(time|duration|latency|persecond|ms|limit|window)
    | max.* | requests | toolcalls
    | .*(predictiontokens|webfetchrequests|nocachetokens|cachemisstokens|toolsearchrequests)
    | .*text(prompt|read|cache|tool)?(tokens|tokencount)? | outputtokendetails(priority|flex)
    | (input|prompt|cache|tooluse).*(image|video|document)(read|tool)?(tokens|tokencount)?
    | (image|video|document)(prompt|cache)tokens | inputtooltokens | tooluse(prompt)?tokens
    | systeminstructiontokens | messageiterations
    | requestusageentries.* | billableprompt.*""",
    re.VERBOSE,
)
# Where spans keep usage.
NAMESPACES = (
    *("gen_ai.usage.", "gen_ai.aggregated_usage.", "llm.token_count.", "llm.usage."),
    *("ai.usage.", "anthropic.usage."),
)
# Objects inside a usage that repeat or extend it.
_INNER = ("details.", "extra.", "raw.", "experimental.")
_MAX_NAME = 200


class Meaning(NamedTuple):
    """`part` is a key of the table above, `unknown` or `ignored`. The lowest `rank` wins."""

    part: str
    rank: int
    path: str


def _squeeze(name: str) -> str:
    return name.lower().replace("_", "").replace(".", "")


_PARTS = {
    _squeeze(spelling): (part, rank)
    for part, spellings in _SPELLINGS.items()
    for rank, spelling in enumerate(spellings.split())
}


def meaning_of(path: str) -> Meaning:
    """Say which part of the usage a field holds.

    >>> meaning_of("gen_ai.usage.cache_read.input_tokens").part
    'read'
    """
    name, penalty = path[:_MAX_NAME], 0
    for position, prefix in enumerate((*NAMESPACES, *_INNER), start=1):
        if name.startswith(prefix):
            name, penalty = name.removeprefix(prefix), 100 * position
    name = _squeeze(name)
    if name in _PARTS:
        part, rank = _PARTS[name]
        return Meaning(part, rank + penalty, path)
    # pydantic-ai has added a compaction's tokens to the main counts.
    if _NO_EFFECT.fullmatch(name) or "details.compaction_" in path:
        return Meaning("ignored", 0, path)
    return Meaning("unknown", 0, path)


@lru_cache(maxsize=256)
def input_includes_cache(input_path: str, cache_path: str) -> bool:
    """Say what the producers that use these two spellings mean by their input count."""
    if input_path == "input":  # Pi, OpenCode and Langfuse; but Gemini CLI includes it
        return cache_path == "cached"
    apart = (
        *("cachereadinputtokens", "cachecreationinputtokens", "cachewriteinputtokens"),
        *("cachecreationephemeral", "inputtokenscache"),
    )
    # Anthropic, Bedrock and Inspect. The same names in a span follow the GenAI conventions.
    return not (_squeeze(input_path) == "inputtokens" and _squeeze(cache_path).startswith(apart))


@lru_cache(maxsize=256)
def output_includes_reasoning(output_path: str) -> bool:
    """Say what the producers that use this spelling mean by their output count."""
    apart = ("output", "candidatestokencount", "responsetokencount", "totaloutputtokens")
    return _squeeze(output_path) not in apart
