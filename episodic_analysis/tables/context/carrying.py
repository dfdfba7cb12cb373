"""Charge each request's input to the things that it held.

Between two shrinks, the context only grows at its end, so each thing keeps its place. A request
pays one rate up to the end of its cache read, another for its cache write, and a third for the
rest. So a thing's cost is a sum over three bounds of each request, and not over pairs.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from episodic_analysis.columnar import Groups, Rows, changes
from episodic_analysis.tables.cost.charges import or_zero, ratio

# The parts of a request's input, oldest first.
INPUTS = ("cache_read_tokens", "cache_write_tokens", "input_tokens")


class _Layout(NamedTuple):
    """Things in order, each with the stretch of requests in which it has this many tokens."""

    thing: np.ndarray
    stretch: np.ndarray
    tokens: np.ndarray


def carried(
    requests: Rows, first: np.ndarray, tokens: np.ndarray, counts: np.ndarray
) -> dict[str, np.ndarray]:
    """Return each thing's `requests`, `cost_usd` and `INPUTS`, over the requests that `counts`.

    `requests` are rows of `llm_calls`, in order within each conversation. The things are in order
    too: `first` is the request that first held each, and `tokens` its size then.
    """
    parts = [or_zero(requests.numbers(name)) for name in INPUTS]
    bounds = np.array(list(accumulate(parts)), np.int64)
    rates = _rates(requests)
    is_priced = counts & ~np.isnan(rates[0])
    # What a token pays for lying below each bound.
    steps = -np.diff(or_zero(rates) * counts, axis=0, append=0)

    begins = requests.numbers("conversation") == requests.numbers("step")
    kept = bounds[-1] - np.bincount(first, tokens, len(requests)).astype(np.int64)
    stretches = Groups(begins | (kept < np.roll(bounds[-1], 1)))
    sums = {name: np.zeros(len(first)) for name in ("requests", "priced", "cost_usd", *INPUTS)}
    own = _Layout(np.arange(len(first)), stretches.ids[first], tokens)
    for layout, held in _layouts(own, stretches, begins, kept, bounds[0]):
        since = np.maximum(first[layout.thing], stretches.starts[layout.stretch])
        for name, wanted in (("requests", counts), ("priced", is_priced)):
            so_far = np.append(0, np.cumsum(wanted))
            sums[name][layout.thing] += so_far[stretches.ends[layout.stretch]] - so_far[since]
        below, usd = _below(
            layout, stretches.ids[held], bounds[:, held], counts[held], steps[:, held]
        )
        sums["cost_usd"][layout.thing] += usd
        for name, amounts in zip(INPUTS, np.diff(below, axis=0, prepend=0), strict=True):
            sums[name][layout.thing] += amounts
    sums["cost_usd"] = np.where(sums.pop("priced") > 0, or_zero(sums["cost_usd"]), np.nan)
    return sums


def _rates(requests: Rows) -> np.ndarray:
    """Return each request's dollars a token, for each of the `INPUTS`."""
    read, write, hour_write, fresh = (
        requests.numbers(f"{name}_usd_per_token")
        for name in ("cache_read", "cache_write", "cache_write_1h", "input")
    )
    hour = ratio(requests.numbers("cache_write_1h_tokens"), requests.numbers("cache_write_tokens"))
    return np.array([read, write + np.minimum(or_zero(hour), 1) * (hour_write - write), fresh])


def _layouts(
    own: _Layout, stretches: Groups, begins: np.ndarray, kept: np.ndarray, read: np.ndarray
) -> Iterator[tuple[_Layout, np.ndarray]]:
    """Yield every conversation's first stretch, then its second, and so on, with their requests."""
    depth = Groups(begins[stretches.starts]).position()
    of_thing, of_request = depth[own.stretch], depth[stretches.ids]
    layout = own
    for level in range(depth.max() + 1):
        arrived = _Layout(*(column[of_thing == level] for column in own))
        if level:
            goes_on = np.append(depth[1:] > 0, False)[layout.stretch]
            thing, stretch, tokens = (column[goes_on] for column in layout)
            request = stretches.starts[stretch + 1]
            tokens = _shrunk(Groups(changes(stretch)), tokens, kept[request], read[request])
            both = map(np.append, (thing, stretch + 1, tokens), arrived)
            layout = _Layout(*both)
            order = np.argsort(layout.thing, kind="stable")
            layout = _Layout(*(column[order[layout.tokens[order] > 0]] for column in layout))
        else:
            layout = arrived
        yield layout, np.flatnonzero(of_request == level)


def _shrunk(groups: Groups, tokens: np.ndarray, kept: np.ndarray, read: np.ndarray) -> np.ndarray:
    """The starting context and what the cache still had are intact. The rest shrinks evenly."""
    end, size = groups.running(tokens), groups.reduce(np.add, tokens)[groups.ids]
    intact = np.minimum(np.maximum(read, tokens[groups.starts][groups.ids]), kept)
    scale = (kept - intact) / (size - intact)

    def moved(place: np.ndarray) -> np.ndarray:
        return np.where(place > intact, intact + np.round((place - intact) * scale), place)

    sizes: np.ndarray = (moved(end) - moved(end - tokens)).astype(np.int64)
    return sizes


def _below(
    layout: _Layout, stretch: np.ndarray, bounds: np.ndarray, counts: np.ndarray, usd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each thing, add up its tokens below each of the requests' bounds, and their price."""
    groups, size = Groups(changes(layout.stretch)), len(layout.thing)
    start = np.cumsum(layout.tokens) - layout.tokens  # on one line, for all the stretches
    first = np.searchsorted(layout.stretch, stretch)
    below = np.zeros((len(bounds), size))
    whole_usd, partial_usd = np.zeros(size), np.zeros(size)
    for part, bound in enumerate(bounds + start[first]):
        cut = np.maximum(np.searchsorted(start, bound) - 1, first)  # the thing that the bound is in
        inside = bound - start[cut]
        cuts = np.bincount(cut, counts, size)
        so_far = np.cumsum(cuts)
        later = groups.repeat(so_far[groups.ends - 1]) - so_far
        below[part] = later * layout.tokens + np.bincount(cut, inside * counts, size)
        whole_usd += np.bincount(cut, usd[part], size)
        partial_usd += np.bincount(cut, inside * usd[part], size)
    # Summed stretch by stretch, so that rounding doesn't depend on the other runs.
    later_usd = Groups(changes(layout.stretch[::-1])).accumulate("cumsum", whole_usd[::-1])[::-1]
    return below, (later_usd - whole_usd) * layout.tokens + partial_usd
