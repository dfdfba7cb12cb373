"""What the money bought: the four parts of every charge, each with its own remedy."""

from typing import Any, NamedTuple

import ibis

from episodic_analysis.schema import TOKENS


class Part(NamedTuple):
    description: str
    remedy: str


PARTS = {
    "starting context": Part(
        "re-sending the starting context",
        "Trim the system prompt, tool definitions and memory files, or take fewer turns.",
    ),
    "context growth": Part(
        "context that grew during runs",
        "Shorten tool results, compact sooner, or hand long searches to a subagent.",
    ),
    "output": Part(
        "the models' output",
        "Lower the reasoning effort, ask for edits and not whole files, or use a cheaper model.",
    ),
    "unattributed": Part(
        "charges that can't be split into parts",
        "Log each model call with its token counts, and give prices for unknown models.",
    ),
}


def amounts_of(spend: ibis.Table) -> dict[str, Any]:
    """What a charge adds to each total."""
    counts = {"llm_calls": spend.is_call, "unpriced_calls": spend.unpriced}
    own = {name: spend[name] for name in ("cost_usd", *TOKENS)}
    return own | {name: is_one.cast("int64") for name, is_one in counts.items()}


def part_amounts(spend: ibis.Table) -> dict[str, dict[str, Any]]:
    """For each part, its share of a charge's amounts. The shares add up to the whole."""
    amounts: dict[str, dict[str, Any]] = {
        part: {"cost_usd": spend[f"{part.replace(' ', '_')}_usd"]} for part in PARTS
    }
    # The starting context is the front of a request, and that is what a cache holds.
    left, is_split = spend.starting_tokens.fill_null(0), spend.starting_tokens.notnull()
    for name in ("cache_read_tokens", "cache_write_tokens", "input_tokens"):
        tokens = spend[name]
        start = (tokens > left).ifelse(left, tokens)
        amounts["starting context"][name] = start
        amounts["context growth"][name] = (tokens - start) * is_split.ifelse(1, 0)
        amounts["unattributed"][name] = tokens * is_split.ifelse(0, 1)
        left = left - start.fill_null(0)
    amounts["output"]["output_tokens"] = spend.output_tokens
    # A call counts under one part only. One with no price is unattributed.
    whole, has_output = amounts_of(spend), spend.output_tokens.notnull()
    amounts["output"]["llm_calls"] = whole["llm_calls"] * has_output.ifelse(1, 0)
    amounts["unattributed"]["llm_calls"] = whole["llm_calls"] * has_output.ifelse(0, 1)
    amounts["unattributed"]["unpriced_calls"] = whole["unpriced_calls"]
    return {part: {n: x * 0 for n, x in whole.items()} | own for part, own in amounts.items()}
