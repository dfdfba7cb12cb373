"""A benchmark's reward as an outcome."""

import math

_FULL_REWARD = 1 - 1e-6  # parts of a reward may not add up exactly


def is_success(reward: float | None) -> bool | None:
    """Return None where the run was not graded, which pandas and NumPy write as NaN.

    >>> is_success(1), is_success(0.5), is_success(math.nan)
    (True, False, None)
    """
    if reward is None or not math.isfinite(reward):
        return None
    return reward >= _FULL_REWARD
