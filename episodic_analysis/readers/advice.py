"""How to make each change of the savings plan, in the program that wrote a log."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Advice:
    """Templates for `str.format`. The defaults suit an agent whose code the user can change."""

    program: str = "your agent"
    # `window` is the size at which to compact, plus `compaction_margin`.
    compact: str = "Replace the history with a summary once a request passes {window:,} tokens."
    compaction_margin: int = 0  # the program compacts this many tokens short of its setting
    min_compaction_tokens: int = 0  # it can't be set to compact before this size
    restart: str = (
        "Before a long wait on a context over {tokens:,} tokens, have the agent write a summary,"
        " and continue from that."
    )
    long_cache: str = 'Send "cache_control": {{"type": "ephemeral", "ttl": "1h"}}.'
    short_cache: str = 'Send "cache_control": {{"type": "ephemeral"}}, without a "ttl".'
    limit_results: str = (
        "Cut each tool result at {tokens:,} tokens (about {chars:,} characters), and tell the"
        " model how to ask for the rest."
    )
    usual_result_limit: float = math.inf  # what the program already cuts every result to
    trim_start: str = "Take {tokens:,} tokens out of the system prompt and the tool definitions."
    cap: str = "Stop a run once it has spent ${usd:g}."
    model: str = 'Send "model": "{model}".'
