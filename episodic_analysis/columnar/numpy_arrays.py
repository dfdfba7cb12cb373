"""Look-ups, sums and sorts on NumPy arrays. A missing row is -1, and a missing number NaN."""

from typing import Any

import numpy as np
import pyarrow as pa


def pick(column: np.ndarray, rows: np.ndarray, missing: Any = np.nan) -> np.ndarray:
    """`column[rows]`, with `missing` for row -1 and for the row past the end."""
    if 2 * len(rows) < len(column):
        return np.where((rows < 0) | (rows == len(column)), missing, column.take(rows, mode="clip"))
    return np.append(column, missing).take(rows)


def either(*columns: np.ndarray) -> np.ndarray:
    """The first of each row's floats that is not NaN."""
    result = columns[0]
    for column in columns[1:]:
        result = np.where(np.isnan(result), column, result)
    return result


def total(ids: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum by id, leaving out id -1; NaN where an id has no value."""
    known = np.flatnonzero(~np.isnan(values) & (ids >= 0))
    ids = ids[known]
    sums = np.bincount(ids, values[known], size)
    return np.where(np.bincount(ids, minlength=size) > 0, sums, np.nan)


def order_by(*keys: np.ndarray) -> np.ndarray:
    """A stable sort that skips what is in order already, as logs mostly are."""
    is_sorted = (keys[0][1:] >= keys[0][:-1]).all()
    order = np.arange(len(keys[0])) if is_sorted else np.argsort(keys[0], kind="stable")
    tied = np.ones(max(len(order) - 1, 0), bool)
    for key in keys:
        ordered = key if is_sorted else key.take(order)
        if (tied & (ordered[1:] < ordered[:-1])).any():
            return np.lexsort(keys[::-1])
        tied &= ordered[1:] == ordered[:-1]
    return order


def first_seen(*keys: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of keys, which are -1 or more, as they first appear."""
    codes = np.zeros(len(keys[0]), np.int64)
    for key in keys:
        size = int(key.max(initial=0)) + 2
        if int(codes.max(initial=0)) * size > 2**62:
            codes = first_seen(codes)
        codes = codes * size + key + 1
    numbers: np.ndarray = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    return numbers


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The first row that has each wanted key."""
    order = np.argsort(keys, kind="stable")
    rows = pick(order, np.searchsorted(keys[order], wanted), -1)
    return np.where(pick(keys, rows, -1) == wanted, rows, -1)


def spread(values: np.ndarray, rows: np.ndarray, size: int, missing: Any = -1) -> np.ndarray:
    """Undo `take`: an array of `size` with `values` at `rows`."""
    result = np.full(size, missing, values.dtype)
    result[rows] = values
    return result


def changes(*keys: np.ndarray) -> np.ndarray:
    """Whether each row's keys differ from those of the row before."""
    differs = np.zeros(len(keys[0]), bool)
    differs[:1] = True
    for key in keys:
        differs[1:] |= key[1:] != key[:-1]
    return differs


def among(codes: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """`matches[codes]`. Comparing with each of a few codes is faster than a look-up."""
    if len(wanted := np.flatnonzero(matches)) > 8:
        return matches.take(codes, mode="clip")
    found = np.zeros(len(codes), bool)
    for code in wanted.tolist():
        found |= codes == code
    return found
