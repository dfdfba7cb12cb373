"""The two measures of the release gate: how each changed, and how sure that is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from episodic_analysis.analyses.statistics import permutation
from episodic_analysis.analyses.statistics.proportions import paired_interval, unpaired_interval

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Estimate:
    before: float
    after: float
    change: float
    # The 95% interval of the change, if there were this many times the runs, with the same results.
    interval: Callable[[float], tuple[float, float]]
    runs: int  # on the smaller side

    def verdict(self, limit: float, scale: float = 1) -> str:
        low, high = self.interval(scale)
        if high <= limit + _ROUNDING:
            return "holds"
        return "worse" if low > _ROUNDING else "unclear"

    def runs_needed(self, limit: float) -> int | None:
        """About how many more runs a side would give a verdict. None if no sensible number does."""
        for scale in np.geomspace(1.05, 10_000, 200):
            if self.verdict(limit, scale) != "unclear":
                return max(int(float(f"{(scale - 1) * self.runs:.2g}")), 1)
        return None


def failure_rate(runs: pd.DataFrame, paired: bool) -> Estimate | None:
    """The change as a difference of rates. `runs` have `after`, `group` and `failed`."""
    if runs["after"].nunique() < 2:
        return None
    before, after = runs.groupby("after")["failed"].mean()
    tickets = runs.groupby(["group", "after"])["failed"]
    rates, sizes = tickets.mean().unstack(), tickets.size().unstack(fill_value=0)
    if not paired:
        # Repeats of a ticket may all share one result, so each ticket counts once (Kish's rule).
        early, late = sizes.sum() ** 2 / (sizes**2).sum()
        return Estimate(
            before,
            after,
            after - before,
            lambda scale: unpaired_interval(before, early * scale, after, late * scale),
            int(sizes.sum().min()),
        )
    pairs = sizes.min(axis=1)
    if not (total := int(pairs.sum())):
        return None
    broken = (pairs * rates[True] * (1 - rates[False])).sum() / total
    fixed = (pairs * rates[False] * (1 - rates[True])).sum() / total
    return Estimate(
        before, after, broken - fixed, lambda n: paired_interval(broken, fixed, total * n), total
    )


def cost_per_run(runs: pd.DataFrame, paired: bool, limit: float) -> Estimate | None:
    """The change as a share of the cost before. `runs` have `after`, `group` and `cost_usd`."""
    cost, after, group = (runs[name].to_numpy() for name in ("cost_usd", "after", "group"))
    if after.all() or not after.any():
        return None
    test = permutation.within_groups if paired else permutation.between_groups
    ones = np.ones(len(runs))
    # Shuffling is fair only between sides that are alike, so the limit gets a test of its own.
    as_given = test(cost, ones, after, group, False)
    at_limit = test(np.where(after, cost, cost * (1 + limit)), ones, after, group, False)
    if as_given is None or at_limit is None:
        return None
    # The tests weigh tickets, and what they divide by must be weighed in the same way.
    base = (as_given.change - at_limit.change) / limit if limit else cost[~after].mean()
    base = max(base, _ROUNDING)
    change = as_given.change / base
    below = change - as_given.interval(0.05)[0] / base
    above = limit + at_limit.interval(0.05)[1] / base - change
    return Estimate(
        cost[~after].mean(),
        cost[after].mean(),
        change,
        lambda scale: (max(change - below / scale**0.5, -1), change + above / scale**0.5),
        int(min(after.sum(), (~after).sum())),
    )
