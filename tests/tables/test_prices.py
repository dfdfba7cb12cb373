"""A request is priced for its tier, speed, region and provider, or else the gap is named."""

from datetime import UTC, datetime

import genai_prices
import pytest

from tests.logs import log_of, rows

NOW = "2027-01-04"
OWN = {"input": 10, "output": 0}


def charge(folder, model, prices=None, **fields):
    """The cost of 100,000 input tokens, its gap, and whether the run's cost is complete."""
    request = {"event": "llm_call", "run_id": "r", "ts": NOW, "model": model}
    request |= {"input_tokens": 100_000, "output_tokens": 0} | fields
    log = log_of(folder, request, prices=prices)
    [(cost, gap)] = rows(log.spend, "cost_usd", "cost_gap")
    assert rows(log.runs, "cost_complete") == [gap is None]
    return cost and round(cost, 9), gap


@pytest.mark.parametrize(
    ("model", "fields", "context"),
    [
        ("gpt-5", {"service_tier": "flex"}, {"service_tier": "flex"}),
        ("gpt-5", {"service_tier": "priority"}, {"service_tier": "priority"}),
        ("gpt-5", {"service_tier": "default"}, {}),
        ("claude-opus-5-6", {"service_tier": "batch"}, {"processing": "batch"}),
        ("claude-opus-5-6", {"speed": "fast"}, {"speed": "fast"}),
    ],
)
def test_tiers_agree_with_calc_price(tmp_path, model, fields, context):
    price = genai_prices.calc_price(
        genai_prices.Usage(input_tokens=100_000),
        model,
        genai_request_timestamp=datetime(2027, 1, 4, tzinfo=UTC),
        price_context=context,
    )
    assert charge(tmp_path, model, **fields) == (float(price.total_price), None)


@pytest.mark.parametrize(
    ("model", "fields", "cost", "gap"),
    [
        ("claude-opus-4-6", {"inference_geo": "us"}, 0.55, None),
        ("claude-opus-4-6", {"region": "us-east-1"}, 0.5, None),  # where the agent is deployed
        ("claude-opus-4-6", {"inference_geo": "moon"}, 0.5, "no price for region moon"),
        ("claude-opus-4-6", {"speed": "fast"}, 0.5, "no price for claude-opus-4-6 fast"),
        ("claude-opus-4-6", {"speed": "fast", "cost_usd": 3}, 3, None),
        # The standard price would be too high, so it is no lower bound.
        ("claude-opus-4-6", {"service_tier": "flex"}, None, "no price for claude-opus-4-6 flex"),
        (
            "gpt-5",
            {"service_tier": "priority", "ts": "2026-06-01"},
            0.25,
            "no price for gpt-5 priority before 2026-10-12",
        ),
    ],
)
def test_a_missing_price_is_named(tmp_path, model, fields, cost, gap):
    assert charge(tmp_path, model, **fields) == (cost, gap)


def test_the_user_can_price_a_tier(tmp_path):
    assert charge(tmp_path, "acme", {"acme": OWN}, speed="fast") == (1, "no price for acme fast")
    for model in ("acme", "claude-opus-4-6"):
        assert charge(tmp_path, model, {f"{model} fast": OWN}, speed="fast") == (1, None)


@pytest.mark.parametrize(
    ("logged", "provider", "model"),
    [
        ("groq.chat", "groq", "openai/gpt-oss-120b"),
        ("togetherai.chat", "together", "meta-llama/Llama-3-8b-chat-hf"),
        ("x_ai", "x-ai", "grok-4.3"),
    ],
)
def test_decorated_provider_names(tmp_path, logged, provider, model):
    usage = genai_prices.Usage(input_tokens=100_000)
    price = genai_prices.calc_price(usage, model, provider_id=provider)
    assert charge(tmp_path, model, provider=logged) == (float(price.total_price), None)
