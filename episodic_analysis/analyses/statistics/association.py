"""Which traits separate failures from successes, by more than chance."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

FALSE_ALARM_RATE = 0.05
# With enough runs any difference is significant. Below this ratio, most of the failures that have
# a trait would have had it anyway.
MIN_RATIO = 2


class Association(NamedTuple):
    trait: int
    present: bool  # whether failures tend to have the trait, or to lack it
    p_value: float  # two-sided, and corrected for the number of traits tried


def associations(
    in_failures: ArrayLike, failures: ArrayLike, in_successes: ArrayLike, successes: ArrayLike
) -> list[Association]:
    """Fisher's exact test of each trait, with Bonferroni's correction. The strongest comes first.

    >>> [found.trait for found in associations([5, 9, 0], 10, [6, 1, 8], 10)]
    [2, 1]
    """
    bad, all_bad, good, all_good = np.broadcast_arrays(
        in_failures, failures, in_successes, successes
    )
    having, everyone = bad + good, all_bad + all_good
    tried = np.flatnonzero((having > 0) & (having < everyone) & (all_bad > 0) & (all_good > 0))
    bad, all_bad, good, all_good = (x[tried] for x in (bad, all_bad, good, all_good))
    present = bad / all_bad > good / all_good
    bad, good = np.where(present, bad, all_bad - bad), np.where(present, good, all_good - good)
    marked = np.flatnonzero(bad * all_good >= MIN_RATIO * good * all_bad)
    tails = upper_tails(*(x[marked] for x in (bad, all_bad, good, all_good)))
    p_value = 2 * len(tried) * tails
    gap = (bad / all_bad - good / all_good)[marked]
    return [
        Association(int(tried[marked[i]]), bool(present[marked[i]]), float(p_value[i]))
        for i in np.lexsort((-gap, p_value))  # among very many runs, p values round to zero
        if p_value[i] <= FALSE_ALARM_RATE
    ]


def holds_across_tickets(
    has: np.ndarray, failed: np.ndarray, ticket: np.ndarray, tried: int
) -> bool:
    """Whether a trait of failures is more than a few tickets that were run again and again.

    Repeats of one ticket are not independent. So the trait must separate tickets from each other,
    or the runs within tickets, and still do so without the ticket that supports it most.
    """
    if len(np.unique(ticket)) == len(ticket):
        return True
    rest = ticket != np.bincount(ticket[has & failed]).argmax()
    level = FALSE_ALARM_RATE / 2
    return (
        _ticket_p_value(has, failed, ticket) <= level / tried
        and _ticket_p_value(has[rest], failed[rest], ticket[rest]) <= level
    )


def _ticket_p_value(has: np.ndarray, failed: np.ndarray, ticket: np.ndarray) -> float:
    """The smaller one-sided p of two tests: between tickets, and within them."""
    runs = np.zeros((ticket.max(initial=0) + 1, 2, 2), int)
    np.add.at(runs, (ticket, failed.astype(int), has.astype(int)), 1)
    # Fisher's test, in which a ticket's runs count once where they agree.
    good, bad = (runs > 0).sum(axis=0)
    [between] = upper_tails(*np.array([[bad[1]], [bad.sum()], [good[1]], [good.sum()]]))
    # The Cochran-Mantel-Haenszel test, with tickets as strata.
    runs = runs[runs.sum(axis=(1, 2)) > 1].astype(float)
    size, failures, having = runs.sum(axis=(1, 2)), runs[:, 1].sum(1), runs[:, :, 1].sum(1)
    excess = np.sum(runs[:, 1, 1] - failures * having / size) - 0.5
    variance = np.sum(
        failures * (size - failures) * having * (size - having) / size**2 / (size - 1)
    )
    within = math.erfc(excess / math.sqrt(2 * variance)) / 2 if variance else 1
    return float(min(between, within))


def upper_tails(
    bad: np.ndarray, all_bad: np.ndarray, good: np.ndarray, all_good: np.ndarray
) -> np.ndarray:
    """For each trait, the chance that so many or more of the runs that have it are failures.

    SciPy has this, but importing `scipy.stats` takes longer than the whole analysis.
    """
    most = (all_bad + all_good).max(initial=0)
    log_factorial = np.r_[0, np.cumsum(np.log(np.arange(1, most + 1)))]

    def log_ways(n: int, k: int | np.ndarray) -> np.ndarray:
        return np.asarray(log_factorial[n] - log_factorial[k] - log_factorial[n - k])

    tails = []
    for seen, failures, having, successes in zip(bad, all_bad, bad + good, all_good, strict=True):
        k = np.arange(seen, min(failures, having) + 1)
        ways = log_ways(failures, k) + log_ways(successes, having - k)
        tails.append(np.exp(ways - log_ways(failures + successes, having)).sum())
    return np.array(tails)
