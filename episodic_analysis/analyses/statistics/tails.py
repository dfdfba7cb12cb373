"""How large a value must be to stand apart from a tail that may be heavy."""

import numpy as np

_MIN_GAP = np.log(1.5)  # counts and flat prices come in steps, which are no gaps
_MIN_SPACINGS, _MAX_SPACINGS = 6, 30
_MAX_OUTLIERS = 0.05
_TIGHT, _FAR_FROM_TIGHT = np.log(1.5), np.log(3)


def outlier_bound(ratios: np.ndarray, chance: float) -> float:
    """The ratio to the usual above which a value stands apart, given ten ratios or more.

    Outliers are the values above a gap that the tail below leaves only with this `chance`. Under
    a power law, the gap below the j-th largest logarithm, times j, is exponential with one scale
    for every j, and under a lighter tail the top gaps are smaller. Each gap is compared with the
    next ones down, so outliers of similar size don't hide each other.

    That test misses outliers where nine values in ten are close to the usual. There, the least gap
    is enough for a value that is three times the usual.

    >>> round(outlier_bound(np.array([1, 1, 1, 1, 1, 1, 1, 1, 4, 4]), 0.05), 6)
    1.5
    """
    logs = np.sort(np.log(ratios))[::-1]
    gaps = -np.diff(logs)
    scaled = np.concatenate([[0], np.cumsum(gaps * np.arange(1, len(logs)))])
    spacings = int(np.clip(len(logs) // 3, _MIN_SPACINGS, _MAX_SPACINGS))
    above = np.arange(1, max(int(len(logs) * _MAX_OUTLIERS), 2) + 1)
    share = chance / (above * (above + 1))  # these add up to `chance` at most
    below = scaled[above + spacings] - scaled[above]
    needed = below * (share ** (-1 / spacings) - 1) / above
    if logs[len(logs) // 10] <= _TIGHT:
        needed = np.minimum(needed, _FAR_FROM_TIGHT - logs[above])
    needed = np.maximum(needed, _MIN_GAP)
    last = np.flatnonzero(gaps[above - 1] > needed + 1e-9).max(initial=0)
    return float(np.exp(logs[last + 1] + needed[last]))
