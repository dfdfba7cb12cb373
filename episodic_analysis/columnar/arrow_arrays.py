"""Conversions and choices on Arrow columns."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar.event_types import NAME
from episodic_analysis.columnar.numpy_arrays import spread


def present(column: pa.Array) -> np.ndarray:
    """Whether each value is not null."""
    if column.null_count in (0, len(column)):
        return np.full(len(column), column.null_count == 0)
    bits = np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """One array, without the copy that `combine_chunks` always makes."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def where_present(column: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert only the values that are not null. Most fields are on few of a log's events."""
    if not column.null_count:
        return convert(column)
    rows = np.flatnonzero(present(column))
    found = convert(column.take(rows))
    numbers = found.indices if pa.types.is_dictionary(found.type) else found
    if not pa.types.is_primitive(numbers.type):
        place = spread(np.arange(len(rows)), rows, len(column))
        return found.take(pa.array(place, mask=place < 0))
    valid = np.packbits(spread(present(found), rows, len(column), False), bitorder="little")
    zero = pa.scalar(0).cast(numbers.type)
    data = pa.array(spread(numbers.fill_null(zero).to_numpy(False), rows, len(column), 0))
    result = pa.Array.from_buffers(
        numbers.type, len(column), [pa.py_buffer(valid), data.buffers()[1]]
    )
    if numbers is found:
        return result
    return pa.DictionaryArray.from_arrays(result, found.dictionary, safe=False)


def typed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Cast a column. Floats may stand for integers, because NumPy has no null integer."""
    if column.type == kind:
        return column
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if column.type == pa.float64():
        column = column.cast(pa.int64(), safe=False)
    return column.dictionary_encode() if kind == NAME else column.cast(kind)


def choose(mask: np.ndarray, yes: pa.Array, no: pa.Array) -> pa.Array:
    """`np.where` for Arrow columns, including those of names."""
    kind = no.type if no.type == NAME or yes.type == pa.null() else yes.type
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


def concat(tables: Iterable[pa.Table]) -> pa.Table:
    """Stack tables, with nulls where one lacks a column."""
    filled = [table for table in tables if len(table)]
    return pa.concat_tables(filled, promote_options="default") if filled else pa.table({})
