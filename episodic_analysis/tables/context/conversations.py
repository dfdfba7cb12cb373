"""Divide model requests into conversations: series in which each request resends the one before."""

import numpy as np

from episodic_analysis.columnar import Groups, Rows, changes, order_by, pick
from episodic_analysis.tables.timeline import Timeline
from episodic_analysis.usage import SUMMED_GAP

# Each shrink lays out the whole context again. This limit keeps that work linear.
_MAX_SHRINKS = 200


class Conversations:
    """Arrays with one value for each request that has an input count, grouped by conversation.

    `charges` has the row of each in the charges, and `rows` its row in the timeline.
    """

    def __init__(self, timeline: Timeline, charges: Rows) -> None:
        size = charges.numbers("context_tokens")
        is_one_request = charges.is_true("is_call") & ~charges.is_in("cost_gap", SUMMED_GAP)
        at = np.flatnonzero(is_one_request & (size > 0))
        rows = charges.numbers("row").astype(int)
        at = at[order_by(timeline.lane[rows[at]])]
        lane = timeline.lane[rows[at]]
        compactions = np.flatnonzero(timeline.is_("compaction"))
        compacted = np.searchsorted(
            np.sort(self._key(timeline, compactions)), self._key(timeline, rows[at])
        )
        period = np.cumsum(changes(lane, compacted, timeline.attempt[rows[at]]))
        is_aside = _are_asides(period, charges.codes("model")[at], size[at])
        order = order_by(lane, is_aside)
        self.charges, self.lane, self.is_aside = at[order], lane[order], is_aside[order]
        self.rows, self.size = rows[self.charges], size[self.charges]
        self.growth = np.diff(self.size, prepend=0)

        is_first = changes(self.lane) | self.is_aside
        is_first |= changes(timeline.attempt[self.rows]) & (self.growth < 0)
        # The starting context is the first request's size, until a request is smaller than that.
        self.starting = Groups(is_first).accumulate("cummin", self.size)
        self._keys = self._key(timeline, self.rows)
        request = self.next_request(timeline, compactions)
        self.compaction = np.full(len(at), -1)  # the row of the one just before the request
        self.compaction[request[request >= 0]] = compactions[request >= 0]
        self.compaction[is_first] = -1
        self.is_new = is_first | (changes(self.starting) & (self.compaction < 0))
        begins = self.is_new | (self.compaction >= 0)
        shrinks = (self.growth < 0) & ~begins
        begins |= shrinks & (Groups(begins).running(shrinks) % _MAX_SHRINKS == 0)
        self.begins, self.groups = begins, Groups(begins)

    def next_request(self, timeline: Timeline, rows: np.ndarray) -> np.ndarray:
        """For each of the timeline's `rows`, its agent's next request that is no aside, or -1."""
        main = np.flatnonzero(~self.is_aside)
        found = pick(main, np.searchsorted(self._keys[main], self._key(timeline, rows)), -1)
        return np.where(pick(self.lane, found, -1) == timeline.lane[rows], found, -1)

    @staticmethod
    def _key(timeline: Timeline, rows: np.ndarray) -> np.ndarray:
        keys: np.ndarray = timeline.lane[rows].astype(np.int64) * len(timeline.events) + rows
        return keys


def _are_asides(period: np.ndarray, model: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Find small requests, such as for a title, after which the conversation goes on as it was.

    An aside is one request, or several in a row to another model. It lies inside one `period`:
    an agent's requests with no compaction or new phase between them.
    """
    is_aside = np.zeros(len(size), bool)
    for stretches in (Groups(np.ones(len(size), bool)), Groups(changes(period, model))):
        before, after = stretches.starts - 1, stretches.ends
        is_inside = pick(period, before, -1) == pick(period, after, -2)
        is_small = stretches.reduce(np.maximum, size) < pick(size, before) / 2
        goes_on = pick(size, after) >= pick(size, before)
        is_aside |= (is_inside & is_small & goes_on)[stretches.ids]
    return is_aside
