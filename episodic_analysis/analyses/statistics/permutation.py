"""Permutation tests of a change in a ratio of sums, with intervals that agree with them.

Each run has a total and a count, such as its failed calls and its calls. `after` marks its side,
and `group` numbers its ticket from 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor

import numpy as np

MIN_UNITS = 5  # independent runs or groups, on each side
_DRAWS = 3999
_LARGE = 300  # with this many on the smaller side, Student's t stands in for the shuffles
_MAX_SHUFFLED = 1500  # of the larger side, a sample of this many is shuffled
_TIE = 1e-7


@dataclass(frozen=True)
class Difference:
    """A change, its standard error, and the sorted values that their ratio took when shuffled.

    Student's t is a floor under the shuffles, which are few and lumpy where events are rare.
    """

    change: float
    error: float
    freedom: float
    shuffled: np.ndarray

    def p_value(self) -> float:
        from scipy.special import stdtr

        t = self.change / self.error
        tail = float(stdtr(self.freedom, -abs(t)))
        if len(self.shuffled):
            beyond = np.sum(self.shuffled * (-1 if t < 0 else 1) >= abs(t) - _TIE)
            tail = max(tail, (1 + int(beyond)) / (1 + len(self.shuffled)))
        return min(1, 2 * tail)

    def interval(self, alpha: float) -> tuple[float, float]:
        """It leaves out zero exactly when `p_value` is at most `alpha`."""
        from scipy.special import stdtrit

        below = above = float(stdtrit(self.freedom, 1 - alpha / 2))
        if len(self.shuffled):
            rank = floor(alpha / 2 * (len(self.shuffled) + 1) + _TIE)
            below = max(below, self.shuffled[-rank] + _TIE)
            above = max(above, -self.shuffled[rank - 1] + _TIE)
        return self.change - below * self.error, self.change + above * self.error


def holm_intervals(differences: Sequence[Difference], alpha: float) -> list[tuple[float, float]]:
    """Each interval is at the level at which Holm's method judged it, or gave up."""
    p_values = [difference.p_value() for difference in differences]
    levels, left = {}, len(differences)
    for index in np.argsort(p_values, kind="stable"):
        levels[index] = alpha / left
        left -= p_values[index] <= alpha / left
    return [difference.interval(levels[index]) for index, difference in enumerate(differences)]


def between_groups(
    total: np.ndarray, count: np.ndarray, after: np.ndarray, group: np.ndarray, is_rate: bool
) -> Difference | None:
    """Shuffle whole groups between the sides. A group that is on both swaps its two halves."""
    if min(len(np.unique(group[(after == side) & (count > 0)])) for side in (0, 1)) < MIN_UNITS:
        return None
    ratio = total.sum() / count.sum()
    runs, excess, counts = _by_side(group, after, np.ones(len(group)), total - ratio * count, count)
    as_given, swapped = _moments(excess, counts), _moments(excess[:, ::-1], counts[:, ::-1])
    min_error = _TIE * (abs(ratio) or 1)
    change, error = _studentised(as_given.sum(0), is_rate, min_error)
    fewer = int((counts > 0).sum(0).min())
    if fewer >= _LARGE:
        return Difference(float(change), float(error), fewer - 1, np.empty(0))

    random = np.random.default_rng(0)
    on_before, on_after = (runs > 0).T
    kinds = (on_before & ~on_after, on_after & ~on_before, on_before & on_after)
    early, late, both = (random.permutation(np.flatnonzero(kind))[:_MAX_SHUFFLED] for kind in kinds)
    sides = np.arange(len(early) + len(late)) >= len(early)
    moved = random.permuted(np.tile(sides, (_DRAWS, 1)), axis=1) != sides
    moved = np.hstack([moved, random.random((_DRAWS, len(both))) < 0.5])
    kept = np.r_[early, late, both]
    sums = as_given[kept].sum(0) + moved @ (swapped - as_given)[kept]
    changes, errors = _studentised(sums[sums[:, 2:4].min(1) > _TIE].T, is_rate, min_error)
    # Welch's degrees of freedom lie between the smaller side's and both sides' together.
    return Difference(float(change), float(error), fewer - 1, np.sort(changes / errors))


def within_groups(
    total: np.ndarray, count: np.ndarray, after: np.ndarray, group: np.ndarray, is_rate: bool
) -> Difference | None:
    """Shuffle runs within each group that is on both sides. A group weighs the same on either."""
    (runs,) = _by_side(group, after, np.ones(len(group)))
    shared = runs.min(1)[group] > 0
    total, count, after, group = total[shared], count[shared], after[shared], group[shared]
    fewer = runs.min(1)
    if min(fewer.sum(), *(np.sum(count[after == side] > 0) for side in (0, 1))) < MIN_UNITS:
        return None
    size = runs.sum(1)[group]
    weight = runs[group, 1 - after] / size
    ratio = (weight @ total) / (weight @ count)
    excess = total - ratio * count
    excess -= np.bincount(group, excess)[group] / size
    # With these weights, the change is a fixed multiple of the excess that falls on one side.
    scale = np.mean([1 / (weight * count)[after == side].sum() for side in (0, 1)])
    variance = np.sum(weight * (1 - weight) * size / (size - 1) * excess**2)
    variance += is_rate * max(after.mean(), 1 - after.mean()) ** 2
    error = max(scale * np.sqrt(variance), _TIE * (abs(ratio) or 1))
    change = scale * excess[after].sum()
    if fewer.sum() >= _LARGE:
        return Difference(float(change), float(error), np.inf, np.empty(0))

    random, sums = np.random.default_rng(0), np.zeros(_DRAWS)
    for number in np.flatnonzero(fewer):
        values, drawn = excess[group == number], int(fewer[number])
        if len(values) > 20 * drawn:  # so few of so many are seldom drawn twice
            picked = random.choice(values, (_DRAWS, drawn))
        else:
            picked = random.permuted(np.tile(values, (_DRAWS, 1)), axis=1)[:, :drawn]
        sums += picked.sum(1) * (1 if drawn == runs[number, 1] else -1)
    return Difference(float(change), float(error), np.inf, np.sort(scale * sums / error))


def _by_side(group: np.ndarray, after: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """Add up each column, into one row a group and one column a side."""
    cells = 2 * (group.max(initial=0) + 1)
    return [np.bincount(2 * group + after, column, cells).reshape(-1, 2) for column in columns]


def _moments(excess: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """All that a change and its error need from a group, in a form that adds up over groups."""
    sums = np.hstack([excess, counts])
    return np.hstack([sums, (sums[:, :, None] * sums[:, None, :]).reshape(-1, 16)])


def _studentised(
    moments: np.ndarray, is_rate: bool, min_error: float
) -> tuple[np.ndarray, np.ndarray]:
    """The change in the ratio, and its standard error by the delta method over groups."""
    counts = moments[2:4]
    before, after = moments[:2] / counts
    slope = np.array([-1 / counts[0], 1 / counts[1], before / counts[0], -after / counts[1]])
    products = moments[4:].reshape(4, 4, *moments.shape[1:])
    variance = np.einsum("i...,ij...,j...->...", slope, products, slope)
    # No failure in ten runs is no proof of a rate of zero: allow each side one more surprise.
    variance += is_rate * np.sum(counts**-2, axis=0)
    return after - before, np.sqrt(np.maximum(variance, min_error**2))
