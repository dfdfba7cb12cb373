"""What the money bought: the four parts of every charge, each with its own remedy."""

from typing import Any, NamedTuple

import ibis
import pandas as pd


class Part(NamedTuple):
    description: str
    remedy: str


PARTS = {
    "starting context": Part(
        "re-sending the starting context",
        "Trim the system prompt, tool definitions and memory files, hand less history to subagents "
        "and forks, or take fewer turns.",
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


def part_cost(spend: ibis.Table, part: str) -> Any:
    return spend[f"{part.replace(' ', '_')}_usd"]


def part_sums(spend: ibis.Table) -> dict[str, Any]:
    """Aggregates, each named for a part and an amount. The parts add up to the whole."""
    sums, is_estimate = {}, spend.basis == "estimated"
    for part in PARTS:
        cost = part_cost(spend, part)
        sums[f"{part}: cost_usd"] = cost.sum()
        sums[f"{part}: estimated_usd"] = cost.sum(where=is_estimate)
    # The starting context is the front of a request, and that is what a cache holds.
    left, is_split = spend.starting_tokens, spend.starting_tokens.notnull()
    for name in ("cache_read_tokens", "cache_write_tokens", "input_tokens"):
        tokens = spend[name]
        start = ibis.least(tokens.fill_null(0), left.fill_null(0))
        sums[f"starting context: {name}"] = start.sum()
        sums[f"context growth: {name}"] = (tokens - start).sum(where=is_split)
        sums[f"unattributed: {name}"] = tokens.sum(where=~is_split)
        left = left - start
    # A call counts under one part only. One with no price is unattributed.
    has_output = spend.output_tokens.notnull()
    return sums | {
        "output: output_tokens": spend.output_tokens.sum(),
        "output: llm_calls": spend.count(where=spend.is_call & has_output),
        "unattributed: llm_calls": spend.count(where=spend.is_call & ~has_output),
        "unattributed: unpriced_calls": spend.count(where=spend.unpriced),
    }


def in_parts(wide: pd.DataFrame, keys: list[str], amounts: list[str]) -> pd.DataFrame:
    """Make a row for each part, from rows that have the whole `amounts` and their `part_sums`."""
    parts = []
    for part in PARTS:
        own = wide.reindex(columns=[f"{part}: {name}" for name in amounts]).fillna(0)
        own = own.set_axis(amounts, axis=1).where(wide[amounts].notna())
        parts.append(wide.assign(part=part)[keys].join(own))
    return pd.concat(parts, ignore_index=True)
