"""The few array operations that readers and tables are written in.

Most of what a log means is "the latest such event of this run". On rows sorted by run that is one
NumPy pass, an order of magnitude quicker than a SQL window. A row number of -1 means "no such row".
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.schema import FIELDS, PYTHON_TYPES

TIME = pa.timestamp("us", "UTC")
NAME = pa.dictionary(pa.int32(), pa.string())
_ARROW = {str: NAME, int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_MOSTLY_DISTINCT = (
    "call_id",
    "parent_call_id",
    "response_id",
    "args_hash",
    "prompt_hash",
    "span_id",
    "parent_span_id",
    "extra",
)
EVENT_TYPES: dict[str, pa.DataType] = {
    **{
        name: _ARROW[PYTHON_TYPES[name]] if name in PYTHON_TYPES else pa.string() for name in FIELDS
    },
    **dict.fromkeys(_MOSTLY_DISTINCT, pa.string()),
    **dict.fromkeys(("file", "run_file", "source", "signature", "unused"), NAME),
    **{"ts": TIME, "uid": pa.int64(), "identity": pa.int8(), "part": pa.int32()},
    **{"position": pa.int64(), "counts_line": pa.bool_(), "made_up_id": pa.bool_()},
}


def present(column: pa.Array) -> np.ndarray:
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count == 0)
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """One array, without the copy that `combine_chunks` always makes."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def where_present(column: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert only the values that are there. Most fields are on few of a log's events."""
    if not column.null_count:
        return convert(column)
    rows = np.flatnonzero(present(column))
    found = convert(column.take(rows))
    numbers = found.indices if pa.types.is_dictionary(found.type) else found
    if not pa.types.is_primitive(numbers.type):
        return found.take(_Choice(spread(np.arange(len(rows)), rows, len(column))).arrow)
    valid = np.packbits(spread(present(found), rows, len(column), False), bitorder="little")
    zero = pa.scalar(0).cast(numbers.type)
    data = pa.array(spread(numbers.fill_null(zero).to_numpy(False), rows, len(column), 0))
    result = pa.Array.from_buffers(
        numbers.type, len(column), [pa.py_buffer(valid), data.buffers()[1]]
    )
    return (
        result
        if numbers is found
        else pa.DictionaryArray.from_arrays(result, found.dictionary, safe=False)
    )


def typed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if column.type == pa.float64():
        column = column.cast(pa.int64(), safe=False)
    return column.dictionary_encode() if kind == NAME else column.cast(kind)


class Rows:
    """Named columns of one length. An absent column is all null, and `take` copies on demand."""

    def __init__(self, columns: Mapping[str, pa.Array], size: int) -> None:
        self._size = size
        self._columns: dict[str, tuple[pa.Array, _Choice | None]] = {}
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
        column, choice = self._columns[name]
        if choice is not None:
            self._columns[name] = (column := column.take(choice.arrow), None)
        return column

    def __setitem__(self, name: str, column: Any) -> None:
        if isinstance(column, np.ndarray):
            column = pa.array(column, from_pandas=True)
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
        taken = Rows({}, len(rows))
        if len(rows) == self._size and (rows == np.arange(len(rows))).all():
            taken._columns = dict(self._columns)
            return taken
        choices: dict[_Choice | None, _Choice] = {None: _Choice(rows)}
        for name, (column, earlier) in self._columns.items():
            if earlier is not None and earlier not in choices:
                choices[earlier] = _Choice(pick(earlier.rows, rows, -1))
            taken._columns[name] = (column, choices[earlier])
        return taken

    def has(self, name: str) -> np.ndarray:
        return present(self[name]) if name in self else np.zeros(self._size, bool)

    def is_true(self, name: str, value: bool = True) -> np.ndarray:
        if name not in self:
            return np.zeros(self._size, bool)
        return present(pc.if_else(pc.equal(self[name], value), True, None))

    def codes(self, name: str) -> np.ndarray:
        """A number for each distinct value; -1 for null."""
        if name not in self:
            return np.full(self._size, -1)
        column = self[name].dictionary_encode()
        codes = _indices(column).astype(np.intp)
        return np.where(present(column), codes, -1) if column.null_count else codes

    def ranks(self, name: str) -> np.ndarray:
        """As `codes`, in the order of the values."""
        distinct = self[name].dictionary_encode().dictionary
        return pick(np.argsort(pc.sort_indices(distinct).to_numpy()), self.codes(name), -1)

    def is_in(self, name: str, *wanted: str) -> np.ndarray:
        if name not in self:
            return np.zeros(self._size, bool)
        column = self[name].dictionary_encode()
        matches = pc.is_in(column.dictionary, pa.array(wanted, pa.string())).to_numpy(False)
        result: np.ndarray = among(_indices(column), matches) & present(column)
        return result

    def numbers(self, name: str) -> np.ndarray:
        """Floats, with NaN for null. Times are in microseconds, which a float holds exactly."""
        if name not in self:
            return np.full(self._size, np.nan)
        column = self[name].view(pa.int64()) if self[name].type == TIME else self[name]
        return np.asarray(column.to_numpy(zero_copy_only=False), np.float64)

    def table(self, types: Mapping[str, pa.DataType]) -> pa.Table:
        """The columns named in `types` that hold anything."""
        return pa.table({n: typed(self[n], kind) for n, kind in types.items() if n in self})


def among(codes: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """`matches[codes]`. Comparing with each of a few codes is quicker than looking all up."""
    if len(wanted := np.flatnonzero(matches)) > 8:
        return matches.take(codes, mode="clip")
    found = np.zeros(len(codes), bool)
    for code in wanted.tolist():
        found |= codes == code
    return found


def _indices(column: pa.DictionaryArray) -> np.ndarray:
    """Without a copy, and so with any value at all where the column is null."""
    return np.frombuffer(column.indices.buffers()[1], np.int32, len(column), column.offset * 4)


class _Choice:
    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        missing = rows < 0
        self.arrow = pa.array(rows, pa.int64(), mask=missing if missing.any() else None)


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


def choose(mask: np.ndarray, yes: pa.Array, no: pa.Array) -> pa.Array:
    kind = NAME if NAME in (yes.type, no.type) else no.type if yes.type == pa.null() else yes.type
    both = pa.concat_arrays([typed(yes, kind), typed(no, kind)])
    return both.take(np.arange(len(mask)) + np.where(mask, 0, len(mask)))


def equal(one: pa.Array, other: pa.Array) -> np.ndarray:
    """Whether two columns of text are equal in each row. A null equals nothing."""
    same = pc.equal(one.cast(pa.string()), other.cast(pa.string()))
    result: np.ndarray = same.fill_null(False).to_numpy(zero_copy_only=False)
    return result


def named(conditions: Mapping[str, np.ndarray], default: str | None = None) -> pa.Array:
    """For each row, the name of the first condition that holds."""
    words = [*conditions, default] if default else list(conditions)
    codes = np.select(list(conditions.values()), range(len(conditions)), len(conditions))
    return pa.array(words).dictionary_encode().take(pa.array(codes, mask=codes == len(words)))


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


def find(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The first row at which each wanted key stands."""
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


class Groups:
    """Stretches of consecutive rows, given by where each begins."""

    def __init__(self, begins: np.ndarray) -> None:
        self.starts = np.flatnonzero(begins)
        self.ends = np.append(self.starts[1:], len(begins))[: len(self.starts)]

    @cached_property
    def ids(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts)), self.ends - self.starts)

    @cached_property
    def _start(self) -> np.ndarray:
        return np.repeat(self.starts, self.ends - self.starts)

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
        turns = mask.copy()
        turns[self.starts] = True
        rows = np.flatnonzero(turns)
        found: np.ndarray = np.where(mask.take(rows), rows, -1)
        return found.repeat(np.diff(rows, append=len(mask)))

    def before(self, mask: np.ndarray) -> np.ndarray:
        """As `latest`, but never the row itself."""
        found = np.roll(self.latest(mask), 1)
        found[self.starts] = -1
        return found

    def count(self, mask: np.ndarray) -> np.ndarray:
        return np.diff(np.searchsorted(np.flatnonzero(mask), self.ends), prepend=0)

    def running(self, mask: np.ndarray) -> np.ndarray:
        """For each row, how many of its group's rows so far meet `mask`."""
        sums = np.cumsum(mask)
        result: np.ndarray = sums - (sums - mask)[self._start]
        return result

    def position(self) -> np.ndarray:
        places: np.ndarray = np.arange(len(self._start)) - self._start
        return places

    def reduce(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        result: np.ndarray = function.reduceat(values, self.starts) if len(self) else values[:0]
        return result

    def fill(self, values: np.ndarray) -> np.ndarray:
        """Carry floats forward over NaN, and each group's first back to its start."""
        if (known := ~np.isnan(values)).all() or not known.any():
            return values
        return either(pick(values, self.latest(known)), pick(values, self.first(known))[self.ids])


def concat(tables: Iterable[pa.Table]) -> pa.Table:
    """Stack tables, with nulls where one lacks a column."""
    filled = [table for table in tables if len(table)]
    return pa.concat_tables(filled, promote_options="default") if filled else pa.table({})
