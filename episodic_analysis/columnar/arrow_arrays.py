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
    return unpacked(column, 0)


def unpacked(column: pa.Array, buffer: int) -> np.ndarray:
    """One of a column's buffers of bits: 0 says which values are present, and 1 holds booleans."""
    bits = np.unpackbits(np.frombuffer(column.buffers()[buffer], np.uint8), bitorder="little")
    return bits[column.offset : column.offset + len(column)].view(bool)


def raw_values(column: pa.Array) -> np.ndarray:
    """A column of numbers or times, without a copy. Where it is null, it holds any value."""
    kind = np.dtype(f"i{column.type.byte_width}")
    if not pa.types.is_temporal(column.type):
        kind = np.dtype(column.type.to_pandas_dtype())
    return np.frombuffer(column.buffers()[1], kind, len(column), column.offset * kind.itemsize)


def taken(column: pa.Array, rows: np.ndarray, found: np.ndarray) -> pa.Array:
    """`column.take(rows)`, null where not `found`. With nulls, NumPy is faster."""
    if pa.types.is_dictionary(column.type):
        indices = taken(column.indices, rows, found)
        return pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)
    if column.type == pa.bool_() or not pa.types.is_primitive(column.type) or not len(column):
        return column.take(to_arrow(rows, found))
    known = found & present(column).take(rows) if column.null_count else found
    return to_arrow(raw_values(column).take(rows), known).view(column.type)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """One array, without the copy that `combine_chunks` always makes."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_arrow(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    """Numbers or booleans as a column, null where not `known`. `pa.array` is far slower."""
    if known is None and values.dtype.kind == "f":
        known = ~np.isnan(values)
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if known is None or known.all() else _bits(known), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _bits(mask: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def scatter(column: pa.Array, rows: np.ndarray, size: int) -> pa.Array:
    """Undo `take`: a column of `size` with these values at `rows`, and null elsewhere."""
    if pa.types.is_dictionary(column.type):
        indices = scatter(column.indices, rows, size)
        return pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)
    known = spread(present(column), rows, size, False)
    if not pa.types.is_primitive(column.type):
        return column.take(to_arrow(spread(np.arange(len(rows)), rows, size, 0), known))
    values = column.fill_null(pa.scalar(0).cast(column.type)) if column.null_count else column
    data = spread(values.to_numpy(zero_copy_only=False), rows, size, 0)
    return to_arrow(data, known).view(column.type)


def null_unless(mask: np.ndarray, column: pa.Array) -> pa.Array:
    """The column where `mask` holds, and null elsewhere."""
    if pa.types.is_dictionary(column.type):
        indices = null_unless(mask, column.indices)
        return pa.DictionaryArray.from_arrays(indices, column.dictionary, safe=False)
    return pc.if_else(to_arrow(mask), column, pa.scalar(None, column.type))


def where_present(column: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Convert only the values that are not null. Most fields are on few of a log's events."""
    if not column.null_count:
        return convert(column)
    rows = np.flatnonzero(present(column))
    return scatter(convert(column.take(rows)), rows, len(column))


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
    yes, no = typed(yes, kind), typed(no, kind)
    if not mask.any():
        return no
    if kind != NAME:
        return pc.if_else(to_arrow(mask), yes, no)
    names = pa.concat_arrays([no.dictionary, yes.dictionary]).dictionary_encode()
    shifted = pc.add(yes.indices, pa.scalar(len(no.dictionary), pa.int32()))
    return names.take(pc.if_else(to_arrow(mask), shifted, no.indices))


def joint_codes(*columns: pa.Array) -> np.ndarray:
    """Number the distinct texts of several columns, laid end to end; -1 for null."""
    joined = pa.concat_arrays([typed(column, NAME) for column in columns])
    codes: np.ndarray = joined.indices.fill_null(-1).to_numpy().astype(int)
    return codes


def equal(one: pa.Array, other: pa.Array) -> np.ndarray:
    """Whether two columns of text are equal in each row. A null equals nothing."""
    same = pc.equal(one.cast(pa.string()), other.cast(pa.string()))
    result: np.ndarray = same.fill_null(False).to_numpy(zero_copy_only=False)
    return result


def named(conditions: Mapping[str, np.ndarray], default: str | None = None) -> pa.Array:
    """For each row, the name of the first condition that holds."""
    words = [*conditions, default] if default else list(conditions)
    masks = list(conditions.values())
    codes = np.full(len(masks[0]), len(masks), np.int32)
    for code, mask in reversed(list(enumerate(masks))):
        codes[np.flatnonzero(mask)] = code
    indices = to_arrow(codes, codes < len(words))
    return pa.DictionaryArray.from_arrays(indices, pa.array(words, pa.string()), safe=False)


def concat(tables: Iterable[pa.Table]) -> pa.Table:
    """Stack tables, with nulls where one lacks a column."""
    filled = [table for table in tables if len(table)]
    return pa.concat_tables(filled, promote_options="default") if filled else pa.table({})
