"""The changes that apply to some logs, each with the settings to try, mildest first."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from episodic_analysis.analyses.savings.charges import Charges
from episodic_analysis.analyses.savings.requests import LONG_LIFE_MS, SHORT_LIFE_MS, Requests
from episodic_analysis.display.words import count, usd
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.readers.advice import Advice
from episodic_analysis.tables.status import UNSUCCESSFUL

FEW_RUNS = 20  # to choose a cap by
ROUND_NUMBERS = (1, 1.5, 2, 3, 4, 5, 7.5)
_CONTEXT_SIZES = (500_000, 300_000, 200_000, 150_000, 100_000, 75_000, 50_000, 30_000)
_RESULT_SIZES = (10_000, 5000, 3000, 2000)
_MAX_RESULTS_CUT = 0.05
_CHARS_PER_TOKEN = 2.5
_START_SHARE, _MIN_START_CUT = 0.25, 1000


class Option(NamedTuple):
    """A change at one setting."""

    setting: dict[str, Any]  # fields of `Changes`
    change: str
    advice: str  # the field of `Advice` that says how
    values: dict[str, Any]  # for its template
    risk: str
    values_by_source: Mapping[str, dict[str, Any]] = {}  # where programs need their own


def options(requests: Requests) -> dict[str, list[Option]]:
    """By kind of change. Without token counts, only a cap can be priced."""
    found = {"cap": list(_caps(requests.charges))}
    if len(requests):
        found |= {
            "compaction": list(_compactions(requests)),
            "pause": list(_restarts(requests)),
            "cache": list(_lifetimes(requests)),
            "results": list(_result_limits(requests)),
            "start": list(_start_cuts(requests)),
            "model": list(_models(requests)),
        }
    return found


def _context_sizes(requests: Requests, largest: float) -> list[int]:
    """Those that some request passes, and that leave room to work after a summary."""
    after_summary = np.median(requests.start) + requests.compaction_tokens[1]
    return [size for size in _CONTEXT_SIZES if 2 * after_summary <= size < largest]


def _advice(requests: Requests) -> list[Advice]:
    """That of each program whose requests are replayed."""
    runs = requests.run[requests.conversations.starts]
    sources = requests.charges.runs["source"].take(runs).unique().to_pylist()
    return [traits_of(source).advice for source in sources]


def _compactions(requests: Requests) -> Iterator[Option]:
    lowest = max(advice.min_compaction_tokens for advice in _advice(requests))
    for size in _context_sizes(requests, requests.size.max()):
        if size >= lowest:
            yield Option(
                {"compact_at": size},
                f"Compact at {count(size)} tokens",
                "compact",
                {"tokens": size},
                "A summary loses detail, so the agent may repeat work or forget an instruction.",
            )


def _restarts(requests: Requests) -> Iterator[Option]:
    paused = requests.is_main & (requests.gap_ms > SHORT_LIFE_MS) & (requests.history_hit < 0.5)
    for size in _context_sizes(requests, requests.size[paused].max(initial=0)):
        yield Option(
            {"restart_over": size},
            f"Start afresh after a pause when the context is over {count(size)} tokens",
            "restart",
            {"tokens": size},
            "A summary loses detail. It must be written before the pause, while the cache is warm,"
            " and not every pause is foreseen.",
        )


def _lifetimes(requests: Requests) -> Iterator[Option]:
    is_long = requests.hour_share > 0
    if (requests.has_two_lifetimes & requests.is_main & ~is_long).any():
        yield Option(
            {"cache_life_ms": LONG_LIFE_MS},
            "Keep the prompt cache for an hour",
            "long_cache",
            {},
            "None to quality. Every cache write costs more, so it loses money if pauses get rarer.",
        )
    if (requests.has_two_lifetimes & is_long).any():
        yield Option(
            {"cache_life_ms": SHORT_LIFE_MS},
            "Keep the prompt cache for five minutes",
            "short_cache",
            {},
            "None to quality. Each pause of over five minutes then sends the whole context again.",
        )


def _result_limits(requests: Requests) -> Iterator[Option]:
    tokens = requests.results[1]
    usual = min(advice.usual_result_limit for advice in _advice(requests))
    limits = [limit for limit in _RESULT_SIZES if limit < usual]
    for limit in limits:
        cut = int((tokens > limit).sum())
        if cut and (limit == limits[0] or cut <= _MAX_RESULTS_CUT * len(tokens)):
            yield Option(
                {"result_limit": limit},
                f"Limit tool results to {count(limit)} tokens",
                "limit_results",
                {"tokens": limit, "chars": round(limit * _CHARS_PER_TOKEN)},
                f"It shortens {count(cut)} of {count(len(tokens))} results. The agent may miss"
                " what was cut, or ask for it again.",
            )


def _start_cuts(requests: Requests) -> Iterator[Option]:
    usual = float(np.median(requests.start))
    if usual * _START_SHARE >= _MIN_START_CUT:
        cut = int(max(n for n in _round_numbers(usual * _START_SHARE) if n <= usual * _START_SHARE))
        yield Option(
            {"start_cut": cut},
            f"Trim the starting context by {count(cut)} tokens",
            "trim_start",
            {"tokens": cut},
            f"It is usually {count(usual)} tokens, and the log doesn't show how much of that the"
            " agent can do without.",
        )


def _caps(charges: Charges) -> Iterator[Option]:
    """A cap that stops only runs known to have failed. Stopping others just gets less done."""
    cost, failed = charges.by_run(charges.cost), charges.runs.is_in("status", *UNSUCCESSFUL)
    if (cost > 0).sum() < FEW_RUNS or not (largest := cost[~failed].max(initial=0)):
        return
    cap = min(number for number in _round_numbers(largest) if number >= largest)
    if cost.max() > cap:
        yield Option(
            {"cap_usd": cap},
            f"Cap each run at {usd(cap)}",
            "cap",
            {"usd": cap},
            "It stops only runs that did not succeed here, but a harder task may need more.",
        )


def _models(requests: Requests) -> Iterator[Option]:
    """Each program is told to replace the model on which it spent most."""
    moves, charges = requests.cheaper_models, requests.charges
    if not moves:
        return
    cost = (charges.cost * charges.inside)[requests.places]
    source = np.array(charges.runs["source"].to_pylist())[requests.run]
    spent = pd.DataFrame(
        {model: pd.Series(cost[at]).groupby(source[at]).sum() for model, (at, _) in moves.items()}
    )
    cheaper = {model: prices.model for model, (_, prices) in moves.items()}
    model = str(spent.sum().idxmax())
    pair = f"{cheaper[model]} for {model}"
    yield Option(
        {"cheaper_model": True},
        f"Use {pair}" if len(moves) == 1 else f"Use cheaper models, such as {pair}",
        "model",
        {},
        "This is the same tokens at lower prices. A weaker model may fail more often or take"
        " more turns: try it on some tickets, and use compare.",
        {str(name): {"model": cheaper[str(own)]} for name, own in spent.idxmax(axis=1).items()},
    )


def _round_numbers(near: float) -> list[float]:
    power = math.floor(math.log10(near))
    return [float(f"{n}e{p}") for p in (power - 1, power, power + 1) for n in ROUND_NUMBERS]
