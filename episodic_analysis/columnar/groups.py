"""`Groups`: questions about consecutive rows, such as those of one run."""

from functools import cached_property
from typing import Literal

import numpy as np

from episodic_analysis.columnar.numpy_arrays import either, pick


class Groups:
    """Groups of consecutive rows, given by a mask of where each begins.

    >>> runs = Groups(np.array([True, False, False, True]))
    >>> runs.ids.tolist(), runs.last(np.array([True, True, False, False])).tolist()
    ([0, 0, 0, 1], [1, -1])
    """

    def __init__(self, begins: np.ndarray) -> None:
        self.starts, self._size = np.flatnonzero(begins), len(begins)
        self.ends = np.append(self.starts[1:], len(begins))[: len(self.starts)]

    @cached_property
    def ids(self) -> np.ndarray:
        return self.repeat(np.arange(len(self)))

    def repeat(self, values: np.ndarray) -> np.ndarray:
        """Give each row its group's value."""
        return np.repeat(values, self.ends - self.starts)

    def __len__(self) -> int:
        return len(self.starts)

    def first(self, mask: np.ndarray) -> np.ndarray:
        """Each group's first row where `mask` holds."""
        rows = np.flatnonzero(mask)
        found = pick(rows, np.searchsorted(rows, self.starts), -1)
        return np.where(found < self.ends, found, -1)

    def last(self, mask: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero(mask)
        found = pick(rows, np.searchsorted(rows, self.ends) - 1, -1)
        return np.where(found >= self.starts, found, -1)

    def latest(self, mask: np.ndarray) -> np.ndarray:
        """For each row, the latest row of its group, itself included, where `mask` holds."""
        boundaries = mask.copy()
        boundaries[self.starts] = True
        rows = np.flatnonzero(boundaries)
        found: np.ndarray = np.where(mask.take(rows), rows, -1)
        return found.repeat(np.diff(rows, append=len(mask)))

    def before(self, mask: np.ndarray) -> np.ndarray:
        """Like `latest`, but never the row itself."""
        found = np.roll(self.latest(mask), 1)
        found[self.starts] = -1
        return found

    def count(self, mask: np.ndarray) -> np.ndarray:
        return self.reduce(np.add, mask.astype(np.int32)).astype(int)

    def any(self, mask: np.ndarray) -> np.ndarray:
        """For each row, whether `mask` holds anywhere in its group."""
        return self.repeat(self.count(mask) > 0)

    def running(self, mask: np.ndarray) -> np.ndarray:
        """For each row, how many of its group's rows so far meet `mask`."""
        sums = np.cumsum(mask)
        result: np.ndarray = sums - self.repeat(sums[self.starts] - mask[self.starts])
        return result

    def accumulate(
        self, how: Literal["cumsum", "cummin", "cummax"], values: np.ndarray
    ) -> np.ndarray:
        """A running figure of floats. Its rounding doesn't depend on the other groups."""
        import pandas as pd  # slow, and the processes that parse never get here

        return pd.Series(values).groupby(self.ids).transform(how).to_numpy()

    def position(self) -> np.ndarray:
        """Each row's place in its group, from 0."""
        places: np.ndarray = np.arange(self._size) - self.repeat(self.starts)
        return places

    def reduce(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        if len(self) == self._size:
            return values
        result: np.ndarray = function.reduceat(values, self.starts)
        return result

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Carry floats forward over NaN, and each group's first back to its start."""
        if (known := ~np.isnan(values)).all() or not known.any():
            return values
        return either(
            pick(values, self.latest(known)), self.repeat(pick(values, self.first(known)))
        )
