"""Where an agent would have replaced its history with a summary, and its requests' sizes then."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from episodic_analysis.columnar import Groups, pick, spread

# A context is not summarised until it is this many times what the summary would leave.
_MIN_GAIN = 1.5


class Summaries(NamedTuple):
    size: np.ndarray  # of every request
    at: np.ndarray  # the requests that follow a new summary
    before: np.ndarray  # the size that each of those would have had without it
    read_again: np.ndarray  # the tokens that the agent then reads again


def summaries(
    conversations: Groups,
    size: np.ndarray,
    floor: np.ndarray,
    limits: Sequence[tuple[float, np.ndarray | bool]],
    read_again: float,
) -> Summaries:
    """Summarise before each request that would pass a limit, of those where that limit holds.

    A summary leaves `floor` tokens, and the share `read_again` of the rest comes back. Each summary
    decides the place of the next, so each round finds one more in every conversation.
    """
    if not limits:
        return Summaries(size, np.zeros(0, int), np.zeros(0), np.zeros(0))
    grown = np.cumsum(np.maximum(np.diff(size, prepend=0), 0))
    least = floor * _MIN_GAIN
    passing = [np.flatnonzero((size > limit) & (size > least) & where) for limit, where in limits]
    last, end = conversations.starts, conversations.ends
    left = size[last]  # the size of each conversation's `last` request
    found = []
    while len(last):
        at, reached = end, np.zeros(len(last))
        for (limit, _), requests in zip(limits, passing, strict=True):
            threshold = np.maximum(limit, least[last])
            full = np.searchsorted(grown, grown[last] + threshold - left, "right")
            place = np.searchsorted(requests, np.maximum(full, last + 1))
            first = pick(requests, place, len(size)) if len(requests) else end
            at, reached = np.minimum(at, first), np.where(first < at, threshold, reached)
        goes_on = at < end
        at, last, end = at[goes_on], last[goes_on], end[goes_on]
        left, reached = left[goes_on], reached[goes_on]
        before = np.minimum(left + grown[at] - grown[last], size[at])
        again = read_again * np.maximum(reached - floor[at], 0)
        last, left = at, floor[at] + again
        found.append((at, before, again))
    at, before, again = map(np.concatenate, zip(*found, strict=True))
    latest = conversations.latest(spread(np.ones(len(at), bool), at, len(size), False))
    offset = spread(floor[at] + again - grown[at], at, len(size), np.inf)
    return Summaries(np.minimum(size, grown + pick(offset, latest, np.inf)), at, before, again)
