"""Watching a series of runs for a lasting rise, with a limit on the chance of ever being wrong.

Each run has a total and a count, such as its failed calls and its calls. We bet that each run will
be higher than those before it, at odds that are fair if nothing has changed. By Ville's inequality,
fair bets multiply a stake by 1/alpha with a chance of at most alpha, however long they go on. The
stake is spread over the sizes that a rise may have, and the times at which it may begin. The odds
are estimated from earlier runs, so the limit is not proved: benchmarks/alarms.py measures it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

BASELINE = 20  # runs that only set the odds
MIN_RISE = 1.2
_SIZES = np.array([[1 / 8], [1 / 4], [1 / 2], [1]])  # in standard deviations
_CLIP = 4  # so that no single run or wave is a trend
_EARLY = 400  # three tenths of the stake go on a rise that begins within this many waves


@dataclass(frozen=True)
class Series:
    """Runs in order. With `in_logs`, totals are logarithms, and a level is a geometric mean."""

    total: np.ndarray
    count: np.ndarray
    in_logs: bool

    def level(self, part: slice | np.ndarray) -> float:
        mean = self.total[part].sum() / self.count[part].sum()
        return float(np.exp(mean) if self.in_logs else mean)


class Rise(NamedTuple):
    """Positions in a series. `end` is the first run after the rise, or else the series' length."""

    start: int
    alarm: int
    end: int
    stable: np.ndarray  # the earlier runs that were part of no rise


def rises(
    series: Series, alpha: np.ndarray, group: np.ndarray, spaced: np.ndarray, wave: np.ndarray
) -> Iterator[Rise]:
    """Each rise in turn. No later wave has a say in when an alarm is raised.

    The runs of a `group` are alike, unless `spaced` apart. Those of a `wave` may be correlated.
    """
    firsts = np.flatnonzero(np.diff(wave, prepend=-1))
    edges = np.r_[firsts, len(wave)]
    total, count = np.add.reduceat([series.total, series.count], firsts, axis=1)
    waves = Series(total, count, series.in_logs)
    gained = _by_wave(_gains(series, group, spaced), firsts)
    stable = np.ones(len(firsts), bool)
    begin = 1
    while found := _first_alarm(waves, gained, alpha[firsts], stable, begin):
        start, alarm, before, after = found
        end = _end(waves, start, alarm, before, after)
        start = _start(waves, stable, begin, alarm, min(2 * alarm - start + 2, end))
        earlier = np.flatnonzero(np.repeat(stable[:start], np.diff(edges[: start + 1])))
        yield Rise(int(edges[start]), int(edges[alarm + 1]) - 1, int(edges[end]), earlier)
        stable[start:end], begin = False, end


def _gains(series: Series, group: np.ndarray, spaced: np.ndarray) -> np.ndarray:
    """The logarithm of what each bet returned: one row a size of rise, one column a run.

    A run is compared with its own group once that has a baseline. Until then it is compared with
    all runs, if `spaced` from its group's last, or else not bet on.
    """
    often = np.flatnonzero(np.bincount(group)[group] > BASELINE)
    often = often[np.argsort(group[often], kind="stable")]
    pools = [(np.flatnonzero(spaced), np.zeros(spaced.sum())), (often, group[often])]
    found, known = np.zeros((len(_SIZES), len(group))), BASELINE
    # Old and new runs need one scale. It is made again each time the series has doubled.
    while known < len(group):
        payout = np.exp(_SIZES * _scores(series, known))
        # One error in 200 runs may understate the rate by far, so the odds allow for one more.
        margin = 1 + (np.maximum.accumulate(payout, axis=1) - payout) / np.cumsum(payout, axis=1)
        for members, among in (pool for pool in pools if len(pool[0])):
            runs, among = members[members < 2 * known], among[members < 2 * known]
            position, paid = np.arange(len(runs)), payout[:, runs]
            first = np.maximum.accumulate(position * (np.diff(among, prepend=-1) != 0))
            seen, sums = position - first + 1, np.cumsum(paid, axis=1)
            new = np.flatnonzero((seen > BASELINE) & (runs >= known))
            # Dividing by the mean payout so far makes the odds fair, whatever the distribution.
            mean = (sums[:, new] - sums[:, first[new]] + paid[:, first[new]]) / seen[new]
            found[:, runs[new]] = np.log(paid[:, new] / mean / margin[:, runs[new]])
        known *= 2
    return found


def _scores(series: Series, known: int) -> np.ndarray:
    """How high the first `known` runs and as many more are, in standard deviations of the first."""
    total, count = series.total[: 2 * known], series.count[: 2 * known]
    expected = count * total[:known].sum() / count[:known].sum()
    # Where many errors are expected each says less, since the calls of a run are correlated.
    excess = (total - expected) / (1 if series.in_logs else np.sqrt(1 + expected))
    # The floor keeps rounding errors in a constant series from counting as movement.
    scores: np.ndarray = excess / max(np.sqrt(np.mean(excess[:known] ** 2)), 1e-4)
    return scores.clip(-_CLIP, _CLIP)


def _by_wave(gained: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Add up each wave's gains, and discount them by how much a wave's runs have moved as one."""
    sums = np.add.reduceat(gained, firsts, axis=1)
    apart = np.cumsum(np.add.reduceat(gained[0] ** 2, firsts))
    together = np.cumsum(sums[0] ** 2) / np.maximum(apart, 1e-12)
    discounted: np.ndarray = np.minimum(sums / np.maximum(together, 1), _CLIP)
    return discounted


def _first_alarm(
    series: Series, gained: np.ndarray, alpha: np.ndarray, stable: np.ndarray, begin: int
) -> tuple[int, int, float, float] | None:
    """A rough start, the alarm, and the means before and after, for a rise from `begin` on."""
    unspent = (1 + np.arange(begin - 1, len(alpha)) / _EARLY) ** -0.5
    won = np.cumsum(gained[:, begin:], axis=1)
    so_far = won - gained[:, begin:]
    entry = np.log(-np.diff(unspent) / len(_SIZES)) - so_far
    wealth = np.minimum(won + np.logaddexp.accumulate(entry, axis=1), 100)
    crossed = np.flatnonzero(np.exp(wealth).sum(0) * alpha[begin:] >= 1)
    if not len(crossed):
        return None
    is_low = so_far <= np.minimum.accumulate(so_far, axis=1)
    lows = np.maximum.accumulate(is_low * np.arange(len(alpha) - begin), axis=1)
    starts, alarms = begin + lows[wealth[:, crossed].argmax(0), crossed], begin + crossed
    sums = np.cumsum(np.array([series.total, series.count]) * stable, axis=1)
    before = np.divide(*sums[:, starts - 1])
    after = np.divide(*(sums[:, alarms] - sums[:, starts - 1]))
    large = after > (before + np.log(MIN_RISE) if series.in_logs else before * MIN_RISE)
    first = large.argmax()
    found = int(starts[first]), int(alarms[first]), before[first], after[first]
    return found if large.any() else None


def _start(series: Series, stable: np.ndarray, begin: int, alarm: int, stop: int) -> int:
    """The likeliest place for one step up, judged by the series until `stop`."""
    from scipy.special import xlogy

    sums = np.cumsum(np.array([series.total, series.count])[:, :stop] * stable[:stop], axis=1)
    early = sums[:, begin - 1 : alarm]
    totals, counts = np.stack([early, sums[:, -1:] - early], axis=1)
    means = totals / counts
    # The normal likelihood for logarithms, and Poisson's for rates.
    fit = (totals * means if series.in_logs else xlogy(totals, means)).sum(0)
    return begin + int(np.where(means[1] > means[0], fit, -np.inf).argmax())


def _end(series: Series, start: int, alarm: int, before: float, after: float) -> int:
    """Where the series went back to the old level, once the evidence for that is strong."""
    raised, later = slice(start, alarm + 1), slice(alarm + 1, None)
    excess = series.total[raised] - after * series.count[raised]
    # An alarm picks a high stretch, so the new level is taken as lower than it looked.
    step = (after - before) * 2 / 3
    variance = max(np.sum(excess**2) / series.count[raised].sum(), step**2)
    support = (series.total[later] - (before + step / 2) * series.count[later]) * step / variance
    walk = np.r_[0, np.cumsum(np.clip(support, -1, 1))]
    fallen = np.maximum.accumulate(walk) - walk > 2 + np.log1p(np.arange(len(walk)))
    return alarm + 1 + int(walk[: fallen.argmax()].argmax()) if fallen.any() else len(series.total)
