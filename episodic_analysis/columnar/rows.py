"""`Rows`: a table that is changed in place, one column at a time."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar.arrow_arrays import (
    choose,
    present,
    raw_values,
    taken,
    to_arrow,
    typed,
    unpacked,
    whole,
)
from episodic_analysis.columnar.event_types import EVENT_TYPES, NAME
from episodic_analysis.columnar.numpy_arrays import among, pick


class Rows:
    """Named columns of one length. An absent column is all null, and `take` copies on demand.

    >>> rows = Rows({"tool": pa.array(["read", "edit"])}, 2)
    >>> rows.take(np.array([1, -1]))["tool"].to_pylist(), rows.has("model").tolist()
    (['edit', None], [False, False])
    """

    def __init__(self, columns: Mapping[str, pa.Array], size: int) -> None:
        self._size = size
        self._columns: dict[str, tuple[pa.Array, _Selection | None]] = {}
        for name, column in columns.items():
            self[name] = column

    @classmethod
    def from_table(cls, table: pa.Table) -> "Rows":
        return cls({name: whole(table[name]) for name in table.column_names}, len(table))

    @classmethod
    def from_records(cls, records: Sequence[Sequence[Any]], names: Sequence[str]) -> "Rows":
        columns = zip(names, zip(*records, strict=True), strict=False)
        return cls({name: pa.array(column) for name, column in columns}, len(records))

    def __len__(self) -> int:
        return self._size

    def __contains__(self, name: str) -> bool:
        return name in self._columns

    def __getitem__(self, name: str) -> pa.Array:
        if name not in self:
            return pa.nulls(self._size, EVENT_TYPES.get(name, pa.float64()))
        column, selection = self._columns[name]
        if selection is not None:
            self._columns[name] = (column := taken(column, selection.rows, selection.found), None)
        return column

    def __setitem__(self, name: str, column: Any) -> None:
        if isinstance(column, np.ndarray):
            column = to_arrow(column) if column.dtype.kind in "biuf" else pa.array(column)
        if column.null_count == len(column):
            self._columns.pop(name, None)
        else:
            self._columns[name] = (column, None)

    def names(self) -> list[str]:
        return list(self._columns)

    def drop(self, name: str) -> pa.Array:
        column = self[name]
        self._columns.pop(name, None)
        return column

    def fill(self, name: str, other: pa.Array) -> None:
        """Take `other` wherever the column is null."""
        if name not in self:
            self[name] = other
        elif other.null_count < len(other):
            self[name] = choose(self.has(name), self[name], other)

    def take(self, rows: np.ndarray) -> "Rows":
        """The rows with these numbers, where -1 gives nulls."""
        result = Rows({}, len(rows))
        if len(rows) == self._size and (rows == np.arange(len(rows))).all():
            result._columns = dict(self._columns)
            return result
        selections: dict[_Selection | None, _Selection] = {None: _Selection(rows)}
        for name, (column, earlier) in self._columns.items():
            if earlier is not None and earlier not in selections:
                selections[earlier] = _Selection(pick(earlier.rows, rows, -1))
            result._columns[name] = (column, selections[earlier])
        return result

    def has(self, name: str) -> np.ndarray:
        if name not in self:
            return np.zeros(self._size, bool)
        column, selection = self._columns[name]
        known = present(column)
        return known if selection is None else pick(known, selection.rows, False)

    def is_true(self, name: str, value: bool = True) -> np.ndarray:
        if name not in self:
            return np.zeros(self._size, bool)
        column = self[name] if value else pc.invert(self[name])
        result: np.ndarray = unpacked(column, 1) & present(column)
        return result

    def codes(self, name: str) -> np.ndarray:
        """A number for each distinct value; -1 for null."""
        if name not in self:
            return np.full(self._size, -1)
        column = self[name].dictionary_encode()
        codes = raw_values(column.indices)
        return (np.where(present(column), codes, -1) if column.null_count else codes).astype(int)

    def ranks(self, name: str) -> np.ndarray:
        """Like `codes`, but in the order of the values."""
        distinct = self[name].dictionary_encode().dictionary
        if len(distinct) < 2:
            return self.codes(name)
        return pick(np.argsort(pc.sort_indices(distinct).to_numpy()), self.codes(name), -1)

    def is_in(self, name: str, *wanted: str) -> np.ndarray:
        if name not in self:
            return np.zeros(self._size, bool)
        column = self[name].dictionary_encode()
        matches = pc.is_in(column.dictionary, pa.array(wanted, pa.string())).to_numpy(False)
        result: np.ndarray = among(raw_values(column.indices), matches) & present(column)
        return result

    def numbers(self, name: str) -> np.ndarray:
        """Floats, with NaN for null. Times are in microseconds, which a float holds exactly."""
        if name not in self:
            return np.full(self._size, np.nan)
        column = self[name]
        if column.null_count:
            return np.where(present(column), raw_values(column), np.nan)
        return np.asarray(raw_values(column), np.float64)

    def values(self, name: str) -> list[Any]:
        """Python objects. `to_pylist` is slow on a dictionary, so that is decoded first."""
        column = self[name]
        found: list[Any] = (column.cast(pa.string()) if column.type == NAME else column).to_pylist()
        return found

    def table(self, types: Mapping[str, pa.DataType]) -> pa.Table:
        """The columns named in `types` that hold anything."""
        return pa.table({n: typed(self[n], kind) for n, kind in types.items() if n in self})


class _Selection:
    """The rows that `take` chose, shared by the columns that are not yet copied."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows.astype(np.int64, copy=False)

    @cached_property
    def found(self) -> np.ndarray:
        return self.rows >= 0
