"""Every producer's usage gives the same four counts, and what is not understood is named."""

from types import SimpleNamespace

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from episodic_analysis.schema import TOKENS, Event
from episodic_analysis.usage import extra_requests, read_reply, read_usage


def counts(fields):
    assert "cost_gap" not in fields
    return tuple(fields.get(name, 0) for name in TOKENS)


# Each takes uncached input, cache reads, cache writes, visible output and reasoning.
def anthropic(fresh, read, write, said, thought):
    return {
        "input_tokens": fresh,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": write,
        "output_tokens": said + thought,
        "output_tokens_details": {"thinking_tokens": thought},
    }


def openai_chat(fresh, read, write, said, thought):
    return {
        "prompt_tokens": fresh + read + write,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": write},
        "completion_tokens": said + thought,
        "completion_tokens_details": {"reasoning_tokens": thought, "audio_tokens": 0},
        "total_tokens": fresh + read + write + said + thought,
    }


def openai_responses(fresh, read, write, said, thought):
    return {
        "input_tokens": fresh + read + write,
        "input_tokens_details": {"cached_tokens": read, "cache_write_tokens": write},
        "output_tokens": said + thought,
        "output_tokens_details": {"reasoning_tokens": thought},
    }


def xai(fresh, read, write, said, thought):
    usage = openai_chat(fresh + write, read, 0, said, thought)
    return usage | {"completion_tokens": said}


def gemini(fresh, read, write, said, thought):
    return {
        "promptTokenCount": fresh + read,
        "toolUsePromptTokenCount": write,
        "cachedContentTokenCount": read,
        "promptTokensDetails": [{"modality": "TEXT", "tokenCount": fresh + read}],
        "candidatesTokenCount": said,
        "thoughtsTokenCount": thought,
        "trafficType": "ON_DEMAND",
    }


def bedrock(fresh, read, write, said, thought):
    return {
        "inputTokens": fresh,
        "cacheReadInputTokens": read,
        "cacheWriteInputTokens": write,
        "cacheDetails": [{"ttl": "1h", "inputTokens": write}],
        "outputTokens": said + thought,
        "totalTokens": fresh + read + write + said + thought,
    }


COUNT = st.sampled_from([0, 1, 7, 100, 5000])


@pytest.mark.parametrize(
    ("write", "provider", "flavor"),
    [
        (anthropic, "anthropic", "default"),
        (openai_chat, "openai", "chat"),
        (openai_responses, "openai", "responses"),
        (xai, "x-ai", "chat"),
        (gemini, "google", "default"),
        (bedrock, "aws", "default"),
    ],
)
@given(numbers=st.tuples(*[COUNT] * 5))
def test_counts_agree_with_genai_prices(write, provider, flavor, numbers):
    usage = write(*numbers)
    reply = {"model": "m", "modelVersion": "m", "usage": usage, "usageMetadata": usage}
    seller = genai_prices.data_snapshot.get_snapshot().find_provider(None, provider, None)
    _, theirs = seller.extract_usage(reply, api_flavor=flavor)
    whole, read, written, output = (getattr(theirs, name) or 0 for name in TOKENS)
    assert counts(read_usage(usage)) == (whole - read - written, read, written, output)


# The same request: 100 uncached tokens, 40 read, 20 written, and 9 of output with 4 of reasoning.
SPELLINGS = {
    "LiteLLM": {
        "prompt_tokens": 160, "completion_tokens": 9, "cache_read_input_tokens": 40,
        "cache_creation_input_tokens": 20, "prompt_tokens_details": {"cached_tokens": 40},
    },
    "LangChain": {
        "input_tokens": 160, "output_tokens": 9, "output_token_details": {"reasoning": 4},
        "input_token_details": {"cache_read": 40, "cache_creation": 20},
    },
    "Vercel": {
        "inputTokens": 160, "outputTokens": 9, "outputTokenDetails": {"textTokens": 5},
        "inputTokenDetails": {"noCacheTokens": 100, "cacheReadTokens": 40, "cacheWriteTokens": 20},
    },
    "Strands": {
        "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 9,
        "gen_ai.usage.cache_read_input_tokens": 40, "gen_ai.usage.cache_write_input_tokens": 20,
        "gen_ai.usage.total_tokens": 169,
    },
    "Langfuse": {
        "input": 100, "input_cache_read": 40, "input_cache_creation": 20, "output": 5,
        "output_reasoning_tokens": 4,
    },
    "OpenCode": {"input": 100, "output": 5, "reasoning": 4, "cache": {"read": 40, "write": 20}},
    "older OpenCode": {
        "input": 100, "output": 9, "reasoning": 4, "cache": {"read": 40, "write": 20}, "total": 169,
    },
    "Pi": {"input": 100, "output": 9, "cacheRead": 40, "cacheWrite": 20, "cost": {"total": 0}},
    "Copilot": {
        "inputTokens": 160, "outputTokens": 9, "cacheReadTokens": 40, "cacheWriteTokens": 20,
        "reasoningTokens": 4,
    },
    "Inspect": {
        "input_tokens": 100, "output_tokens": 9, "input_tokens_cache_read": 40,
        "input_tokens_cache_write": 20,
    },
    "older Inspect": {
        "input_tokens": 160, "output_tokens": 9, "input_tokens_cache_read": 40,
        "input_tokens_cache_write": 20, "total_tokens": 169,
    },
    "ATIF": {
        "prompt_tokens": 160, "completion_tokens": 9, "cached_tokens": 40,
        "extra": {"cache_creation_input_tokens": 20, "cost_source": "estimate"},
    },
    "pydantic-ai": RequestUsage(
        input_tokens=160, cache_read_tokens=40, cache_write_tokens=20, output_tokens=9,
        details={"input_tokens": 90, "compaction_input_tokens": 10, "thoughts_tokens": 4},
    ),
}  # fmt: skip


@pytest.mark.parametrize("usage", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings(usage):
    assert counts(read_usage(usage)) == (100, 40, 20, 9)


def test_producers_that_never_write_to_a_cache():
    deepseek = {"prompt_tokens": 50, "prompt_cache_hit_tokens": 45, "prompt_cache_miss_tokens": 5}
    assert counts(read_usage(deepseek)) == (5, 45, 0, 0)
    gemini_cli = {"input": 50, "cached": 45, "tool": 2, "output": 9, "thoughts": 4, "total": 65}
    assert counts(read_usage(gemini_cli)) == (7, 45, 0, 13)


def test_a_format_can_say_what_its_counts_include():
    usage = {"input_tokens": 100, "cached_tokens": 40, "output_tokens": 9, "reasoning_tokens": 4}
    assert counts(read_usage(usage)) == (60, 40, 0, 9)
    apart = read_usage(usage, cache_in_input=False, reasoning_in_output=False)
    assert counts(apart) == (100, 40, 0, 13)


def test_what_changes_the_price():
    usage = {
        "cache_creation": {"ephemeral_5m_input_tokens": 3, "ephemeral_1h_input_tokens": 4},
        "server_tool_use": {"web_search_requests": 2, "web_fetch_requests": 5},
        "service_tier": "batch",
        "speed": "fast",
        "inference_geo": "US",
    }
    assert read_usage(usage) == {
        "cache_write_tokens": 7,
        "cache_write_1h_tokens": 4,
        "web_searches": 2,
        "service_tier": "batch",
        "speed": "fast",
        "inference_geo": "us",
    }
    assert read_usage({"service_tier": "default", "inference_geo": "not_available"}) == {}


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({"video_seconds": 1.5}, "video_seconds"),
        ({"prompt_tokens_details": {"audio_tokens": 3}}, "prompt_tokens_details.audio_tokens"),
        ({"promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 3}]}, "AUDIO"),
        ({"iterations": [{"type": "rehearsal"}]}, "iterations.rehearsal"),
        ({"cached_tokens": -1}, "cached_tokens"),
        ({"total_tokens": 99}, "total_tokens"),
    ],
)
def test_what_is_not_understood_is_named_unless_the_cost_is_logged(more, name):
    usage = {"input_tokens": 5, "output_tokens": 1, "new_tokens": 0, "queue_time": 0.2}
    assert "cost_gap" not in read_usage(usage)
    assert name in read_usage(usage | more)["cost_gap"]
    assert "cost_gap" not in read_usage(usage | more | {"cost": 0.5})


def test_iterations_outside_the_counts_are_requests():
    iterations = [
        {"type": "compaction", "input_tokens": 900},
        {"type": "message", "input_tokens": 5},
        {"type": "advisor_message", "model": "big", "input_tokens": 30},
    ]
    usage = {"input_tokens": 5, "speed": "fast", "iterations": iterations}
    assert read_usage(usage) == {"input_tokens": 5, "speed": "fast"}
    assert extra_requests(usage) == [
        {"input_tokens": 900, "speed": "fast"},
        {"input_tokens": 30, "model": "big"},
    ]


def test_replies_as_objects():
    class Usage(BaseModel, extra="allow"):
        prompt_tokens: int

    usage = Usage(prompt_tokens=9, prompt_cache_hit_tokens=4)
    reply = SimpleNamespace(model="m", service_tier="flex", usage=usage)
    assert read_reply(reply) == {
        "model": "m",
        "service_tier": "flex",
        "input_tokens": 5,
        "cache_read_tokens": 4,
    }
    unmeasured = RequestUsage(input_tokens=0, unmeasured_requests=1)
    assert read_reply(ModelResponse([], usage=unmeasured, model_name="m")) == {"model": "m"}


KEYS = st.sampled_from([*openai_chat(*[0] * 5), *bedrock(*[0] * 5), "iterations", "cost", "speed"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS | st.just("type"), inner),
    max_leaves=8,
)


@given(VALUES)
def test_any_value_gives_usable_fields(usage):
    for fields in (read_usage(usage), *extra_requests(usage)):
        event = Event("llm_call", **fields)
        assert all((getattr(event, name) or 0) >= 0 for name in TOKENS)
