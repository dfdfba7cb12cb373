"""Intervals for a change in a failure rate that hold with few runs and rare failures.

Each combines two Clopper-Pearson intervals by Zou and Donner's MOVER method.
"""

import math

_TAIL = 0.025


def unpaired_interval(
    before: float, size_before: float, after: float, size_after: float
) -> tuple[float, float]:
    """A 95% interval for the rate `after` less the rate `before`, from independent runs.

    >>> [round(bound, 3) for bound in unpaired_interval(0, 20, 0, 20)]
    [-0.168, 0.168]
    """
    return _difference(_margins(after, size_after), _margins(before, size_before), after - before)


def paired_interval(broken: float, fixed: float, pairs: float) -> tuple[float, float]:
    """The same, from the shares of pairs of runs that fail only after, and only before.

    >>> [round(bound, 3) for bound in paired_interval(6 / 20, 0, 20)]
    [0.053, 0.543]
    """
    # No pair is both broken and fixed, so the two shares move against each other.
    correlation = math.sqrt(broken * fixed / ((1 - broken) * (1 - fixed))) if broken * fixed else 0
    return _difference(_margins(broken, pairs), _margins(fixed, pairs), broken - fixed, correlation)


def _difference(
    first: tuple[float, float], second: tuple[float, float], change: float, opposed: float = 0
) -> tuple[float, float]:
    def combined(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 + 2 * opposed * one * other)

    return change - combined(first[0], second[1]), change + combined(first[1], second[0])


def _margins(rate: float, size: float) -> tuple[float, float]:
    """How far the Clopper-Pearson interval reaches below and above a rate."""
    from scipy.special import betaincinv

    hits, misses = rate * size, (1 - rate) * size
    low = betaincinv(hits, misses + 1, _TAIL) if hits > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - _TAIL) if misses > 0 else 1
    return rate - float(low), float(high) - rate
