"""Resize the recorded requests as some changes would have, and price them again."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from episodic_analysis.analyses.savings.charges import under_caps
from episodic_analysis.analyses.savings.requests import LONG_LIFE_MS, SHORT_LIFE_MS, Requests
from episodic_analysis.analyses.savings.summaries import Summaries, summaries
from episodic_analysis.tables.cost.charges import or_zero

_TOKENS_PER_READ, _OUTPUT_PER_CALL = 5000, 150  # of a request that reads something again


@dataclass(frozen=True)
class Changes:
    """What to do differently. Sizes are in tokens, and None leaves a thing as it was."""

    compact_at: float | None = None
    restart_over: float | None = None  # after a pause that outlasts the cache
    cache_life_ms: float | None = None
    result_limit: float | None = None
    start_cut: float | None = None
    cap_usd: float | None = None
    cheaper_model: bool = False

    @property
    def delays_compactions(self) -> bool:
        return self.compact_at is None and bool(self.result_limit or self.start_cut)


class Assumptions(NamedTuple):
    """What a log can't show."""

    summary_size: float  # times the usual
    read_again: float  # the share of what a summary dropped that the agent reads again
    asked_again: float  # the share of shortened results whose rest the agent asks for
    room_refilled: float  # the share of freed room that fills up again before a compaction
    misses_avoided: float  # the share of idle misses that a longer cache prevents
    start_shared: float  # the share of starting contexts that other runs keep warm in a short cache
    cut_was_cached: float  # how far forward, where it is more often cached, the start is trimmed
    model_tokens: float  # how many tokens a cheaper model takes for each one


LOW = Assumptions(1.5, 0.25, 0.5, 1, 0.75, 0, 1, 1.3)
LIKELY = Assumptions(1, 0.1, 0.25, 0.5, 0.9, 0.5, 0.5, 1)
HIGH = Assumptions(0.5, 0, 0, 0, 1, 1, 0, 1)


class _Cache(NamedTuple):
    """For each request, as in `Requests`."""

    start_hit: np.ndarray
    history_hit: np.ndarray
    other_read: np.ndarray
    hour_share: np.ndarray
    expired: np.ndarray


def replay(requests: Requests, changes: Changes, assume: Assumptions = LIKELY) -> np.ndarray:
    """Return what each of the runs' charges would have cost."""
    charges = requests.charges
    cost = charges.cost.copy()
    if len(requests):
        cost[requests.places] = _request_costs(requests, changes, assume)
    if changes.cap_usd is not None:
        cost = next(under_caps(charges, cost, [changes.cap_usd])).cost
    return cost


def saving_range(requests: Requests, changes: Changes, likely: float) -> tuple[float, float]:
    """The least and the most that some changes save, given their likely saving."""
    ends = [requests.charges.saved(replay(requests, changes, x)).sum() for x in (LOW, HIGH)]
    margin = _timing_margin(requests, changes) if changes.delays_compactions else 0
    return min(likely, *ends) - margin, max(likely, *ends) + margin


def _timing_margin(requests: Requests, changes: Changes) -> float:
    """Two standard deviations of the luck in delaying the recorded compactions.

    A smaller context fills later. The run may then end without the compaction, or pay for one more
    request at full size.
    """
    groups, charges = requests.conversations, requests.charges
    last = groups.ends - 1
    trimmed = (requests.size - _trimmed(requests, changes, LIKELY)[0])[last]
    growth = (requests.size[last] - requests.size[groups.starts]) / (groups.ends - groups.starts)
    chance = np.minimum(trimmed / np.maximum(growth, 1), 1)
    cost = charges.cost[requests.places]
    usd_per_token = groups.reduce(np.add, cost) / groups.reduce(np.add, requests.size)
    summary_usd = requests.compaction_tokens[0] * requests.rates[-1, last]
    stake = requests.size[last] * usd_per_token + summary_usd
    counts = (requests.ends_in_compaction & charges.inside[requests.places])[last]
    return 2 * float(np.sqrt((chance * stake**2)[counts].sum()))


def _request_costs(requests: Requests, changes: Changes, assume: Assumptions) -> np.ndarray:
    size, start, extra_calls = _trimmed(requests, changes, assume)
    trimmed = requests.size - size
    cache = _cache(requests, start, changes.cache_life_ms, assume)
    summary, kept = (tokens * assume.summary_size for tokens in requests.compaction_tokens)
    limits = [
        (limit, where)
        for limit, where in ((changes.compact_at, True), (changes.restart_over, cache.expired))
        if limit is not None
    ]
    cuts = summaries(requests.conversations, size, start + kept, limits, assume.read_again)
    size, resent = cuts.size, requests.resent(cuts.size, start)
    read = cache.start_hit * start + cache.history_hit * resent + cache.other_read
    read[cuts.at] = (cache.start_hit * start)[cuts.at]
    read = np.minimum(read, size)

    fresh_usd, read_usd, write_usd, hour_usd, output_usd = _rates(requests, changes, size, assume)
    write_usd = write_usd + cache.hour_share * (hour_usd - write_usd)

    def input_usd(at: np.ndarray | slice, size: np.ndarray, read: np.ndarray) -> np.ndarray:
        fresh = np.minimum(size - read, requests.max_unwritten[at])
        usd = read * read_usd[at] + fresh * fresh_usd[at] + (size - read - fresh) * write_usd[at]
        return np.asarray(usd)

    sent_usd = input_usd(slice(None), size, read)
    cost: np.ndarray = sent_usd + requests.output * output_usd + requests.fees
    at, summary_read = cuts.at, _read_for_summaries(cuts, start, cache, changes)
    cost[at] += input_usd(at, cuts.before, summary_read) + summary * output_usd[at]
    extra_calls[at] += cuts.read_again / _TOKENS_PER_READ
    cost += extra_calls * (size * read_usd + _OUTPUT_PER_CALL * output_usd)
    if changes.delays_compactions:
        # An agent that compacts when it is full would have used the room for later turns.
        cost += assume.room_refilled * requests.ends_in_compaction * trimmed * sent_usd / size
    return cost


def _trimmed(
    requests: Requests, changes: Changes, assume: Assumptions
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each request's size and starting context, and the calls that it would add."""
    size, start, extra_calls = requests.size, requests.start, np.zeros(len(requests))
    if changes.result_limit is not None:
        request, tokens = requests.results
        excess = or_zero(tokens - changes.result_limit)
        removed = requests.conversations.running(np.bincount(request, excess, len(requests)))
        size = np.maximum(size - removed * (1 - assume.asked_again), start)
        extra_calls += np.bincount(request, excess > 0, len(requests)) * assume.asked_again
    if changes.start_cut is not None:
        cut = np.minimum(changes.start_cut, start / 2)
        size, start = size - cut, start - cut
    return size, start, extra_calls


def _cache(
    requests: Requests, start: np.ndarray, life_ms: float | None, assume: Assumptions
) -> _Cache:
    start_hit, history_hit = requests.start_hit, requests.history_hit
    other_read, hour_share = requests.other_read, requests.hour_share
    if start is not requests.start:
        read = start_hit * requests.start
        least, most = or_zero(read - (requests.start - start)), np.minimum(read, start)
        start_hit = (most - assume.cut_was_cached * (most - least)) / start
    is_long = requests.was_long_lived
    past_short, past_long = requests.gap_ms > SHORT_LIFE_MS, requests.gap_ms > LONG_LIFE_MS
    if life_ms == LONG_LIFE_MS:  # for main agents only, since a subagent waits for nobody
        moves = requests.has_two_lifetimes & requests.is_main
        is_saved = moves & ~is_long & past_short & ~past_long & ~requests.prompt_changed
        start_hit = start_hit + is_saved * assume.misses_avoided * (1 - start_hit)
        history_hit = history_hit + is_saved * assume.misses_avoided * (1 - history_hit)
        hour_share, is_long = np.where(moves, 1, hour_share), is_long | moves
    elif life_ms == SHORT_LIFE_MS:
        moves = requests.has_two_lifetimes & (hour_share > 0)
        is_lost = moves & past_short
        is_new = moves & requests.is_first & ~requests.rows.is_true("after_compaction")
        start_hit = np.where(is_lost | is_new, start_hit * assume.start_shared, start_hit)
        history_hit, other_read = history_hit * ~is_lost, other_read * ~is_lost
        hour_share, is_long = hour_share * ~moves, is_long & ~moves
    expired = np.where(is_long, past_long, past_short) & (history_hit < 0.5) & requests.is_main
    return _Cache(start_hit, history_hit, other_read, hour_share, expired)


def _rates(
    requests: Requests, changes: Changes, size: np.ndarray, assume: Assumptions
) -> np.ndarray:
    moved = [(at, prices) for at, prices in requests.long_requests if len(at)]
    rates: np.ndarray = requests.rates.copy() if moved or changes.cheaper_model else requests.rates
    for at, prices in moved:
        rates[:, at] *= prices.at(size[at]) / prices.at(requests.size[at])
    if changes.cheaper_model:
        for at, prices in requests.cheaper_models.values():
            rates[:, at] = prices.at(size[at]) * assume.model_tokens
    return rates


def _read_for_summaries(
    cuts: Summaries, start: np.ndarray, cache: _Cache, changes: Changes
) -> np.ndarray:
    """The tokens that each request for a summary reads from the cache."""
    at = cuts.at
    previous = np.minimum(cuts.size[at - 1], cuts.before)
    read = cache.start_hit[at] * start[at] + cache.history_hit[at] * or_zero(previous - start[at])
    if changes.restart_over is None:
        return np.asarray(read)
    # Before a pause, the summary is written while the cache is still warm.
    is_pause = cache.expired[at] & (cuts.before > changes.restart_over)
    return np.asarray(np.where(is_pause, previous, read))
