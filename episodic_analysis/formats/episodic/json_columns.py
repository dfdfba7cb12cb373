"""JSON objects to one string column a key, by DuckDB's vectorised parser.

The parser wants its keys up front, and listing a block's keys costs as much as parsing it. So we
parse with the keys seen so far, and prove by counting that none was missed.
"""

import json
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import accumulate

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import whole
from episodic_analysis.readers.lines import Block, count_equal, line_offsets
from episodic_analysis.readers.repair import MAX_NESTING, Problem, repair

MAX_KEYS = 256
_REMEMBERED_KEYS = 64
_ROWS_PER_TASK = 8192
_local = threading.local()


def query(select: str, lines: pa.Array) -> pa.Table:
    """Run `select` over the column `line`, in order."""
    if not hasattr(_local, "connection"):
        # Beside other threads that parse, more threads of DuckDB's own only get in the way.
        alone = threading.current_thread() is threading.main_thread()
        _local.connection = duckdb.connect(config={} if alone else {"threads": 1})
        _local.connection.execute("PRAGMA disable_progress_bar")
    batches = pa.table({"line": lines}).to_batches(_ROWS_PER_TASK)
    _local.connection.register("lines", pa.Table.from_batches(batches))
    try:
        return _local.connection.sql(f"SELECT {select} FROM lines").to_arrow_table()
    finally:
        _local.connection.unregister("lines")


class Lines:
    """The lines of several blocks. After `repair_all`, each is one valid JSON object."""

    def __init__(self, blocks: list[Block]) -> None:
        data = b"".join(block.data for block in blocks)
        data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
        raw_bytes = np.frombuffer(data, np.uint8)
        offsets = line_offsets(data).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        self.text = pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)
        self.block = np.repeat(np.arange(len(blocks)), [len(b.numbers) for b in blocks])
        self.number = np.concatenate([block.number_array() for block in blocks])
        self.problems: list[tuple[int, Problem]] = []
        self._unfinished = [block.unfinished for block in blocks]
        intact = (raw_bytes[offsets[:-1]] == ord("{")) & (raw_bytes[offsets[1:] - 2] == ord("}"))
        # Only the repair checks depth, and only a line with many brackets can be deep.
        long = np.flatnonzero(np.diff(offsets) > 2 * MAX_NESTING)
        for row in long[_brackets(raw_bytes, offsets, long) > MAX_NESTING]:
            intact[row] &= _decodes(data[offsets[row] : offsets[row + 1]])
        if not _is_utf8(data):
            intact &= [_is_utf8(line) for line in self.text.view(pa.binary()).to_pylist()]
        self._repair(~intact)

    def repair_all(self) -> None:
        """Find and repair the damage that a line's first and last byte don't show."""
        self._repair(~query("json_valid(line)", self.text)[0].to_numpy())

    def _repair(self, damaged: np.ndarray) -> None:
        if not damaged.any():
            return
        repaired, origins = [], []
        rows = np.flatnonzero(damaged)
        for row, line in zip(rows, self.text.view(pa.binary()).take(rows).to_pylist(), strict=True):
            if not line.isspace():
                block = int(self.block[row])
                objects, problems = repair(
                    line, int(self.number[row]), last=self._unfinished[block]
                )
                repaired += [found + b"\n" for found in objects]
                origins += [row] * len(objects)
                self.problems += [(block, problem) for problem in problems]
        origin = np.r_[np.flatnonzero(~damaged), np.array(origins, int)]
        self.text = self.text.filter(~damaged)
        if repaired:
            order = np.argsort(origin, kind="stable")
            self.text = pa.concat_arrays([self.text, pa.array(repaired, pa.string())]).take(order)
            origin = origin[order]
        self.block, self.number = self.block[origin], self.number[origin]


class Splitter:
    """Splits objects by key. Where `keeps_json(path)`, values stay JSON; else strings are bare."""

    def __init__(self, is_known: Callable[[str], bool], keeps_json: Callable[[str], bool]) -> None:
        self._is_known, self._keeps_json = is_known, keeps_json
        self._seen: dict[str, set[str]] = vars(_local).setdefault("seen", {})

    def split(self, objects: pa.Array, prefix: str = "") -> dict[str, pa.Array]:
        """Return a column for each key that has a value somewhere, named `prefix` + key."""
        seen = self._seen.get(prefix, set())
        tried: set[str] = set()
        columns: dict[str, pa.Array] = {}
        if len(objects) > _ROWS_PER_TASK:
            tried = seen or self._keys(objects.take(np.arange(0, len(objects), 13)), prefix)
            columns = self._extract(objects, tried, prefix)
        keys = tried
        if not (tried and _holds_every_value(columns.values(), objects)):
            keys = self._keys(objects, prefix)
            kept = {name: c for name, c in columns.items() if name.removeprefix(prefix) in keys}
            columns = kept | self._extract(objects, keys - tried, prefix)
        self._seen[prefix] = seen | keys if len(seen | keys) <= _REMEMBERED_KEYS else set()
        return dict(sorted(columns.items()))

    def _keys(self, objects: pa.Array, prefix: str) -> set[str]:
        """The objects' keys. Of too many, the known ones and then the commonest are kept."""
        keys, counts = pc.value_counts(
            pc.list_flatten(query("json_keys(line)", objects)[0])
        ).flatten()
        ranked = sorted(
            (not self._is_known(prefix + key), -count, key)
            for key, count in zip(keys.to_pylist(), counts.to_pylist(), strict=True)
            if key and key.isprintable()
        )
        return {key for _, _, key in ranked[:MAX_KEYS]}

    def _extract(self, objects: pa.Array, keys: Iterable[str], prefix: str) -> dict[str, pa.Array]:
        # DuckDB's structs can't hold two names that differ only in case: such keys take turns.
        turns: list[dict[str, str]] = []
        for key in sorted(keys):
            if all(key.lower() in turn for turn in turns):
                turns.append({})
            free = next(turn for turn in turns if key.lower() not in turn)
            free[key.lower()] = key
        columns = {}
        for turn in turns:
            types = {
                k: "JSON" if self._keeps_json(prefix + k) else "VARCHAR" for k in turn.values()
            }
            # A quoted constant, because a query with parameters takes five times as long.
            structure = duckdb.ConstantExpression(json.dumps(types))
            table = query(f"unnest(json_transform(line, {structure}))", objects)
            for key, column in zip(types, table.columns, strict=True):
                if column.null_count < len(column):
                    columns[prefix + key] = whole(column)
        return columns


def _holds_every_value(columns: Collection[pa.Array], objects: pa.Array) -> bool:
    """Whether the objects have no key but those of the columns, unless its value is null."""
    found = sum(len(column) - column.null_count for column in columns)
    # Values can hold keys too. They are mostly in small columns, so start with those.
    by_size = sorted(columns, key=lambda column: column.nbytes)
    return any(
        count(objects) in accumulate(map(count, by_size), initial=found)
        for count in (_count_keys, _count_keys_with_values)
    )


def _raw_bytes(strings: pa.Array) -> np.ndarray:
    _, offsets, data = strings.buffers()
    first, last = np.frombuffer(offsets, np.int32)[[strings.offset, strings.offset + len(strings)]]
    return np.frombuffer(data or b"", np.uint8)[first:last]


def _count_keys(strings: pa.Array) -> int:
    """Count `":`, which ends every key, as 16-bit words at even and at odd offsets."""
    halves = (_raw_bytes(strings)[start:] for start in (0, 1))
    return sum(count_equal(o[: len(o) & ~1].view("<u2"), 0x3A22) for o in halves)


def _count_keys_with_values(strings: pa.Array) -> int:
    raw_bytes = _raw_bytes(strings)
    after = np.flatnonzero((raw_bytes[:-1] == ord('"')) & (raw_bytes[1:] == ord(":"))) + 2
    after += raw_bytes.take(after, mode="clip") == ord(" ")
    return (
        int(np.count_nonzero(raw_bytes.take(after, mode="clip") != ord("n"))) if len(after) else 0
    )


def _brackets(raw_bytes: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> np.ndarray:
    opening = np.flatnonzero(raw_bytes | 0x20 == ord("{")) if len(rows) else rows  # { or [
    return np.diff(np.searchsorted(opening, [offsets[rows], offsets[rows + 1]]), axis=0).ravel()


def _decodes(line: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(msgspec.json.decode(line, type=msgspec.Raw))
    return False


def _is_utf8(data: bytes) -> bool:
    with suppress(pa.ArrowInvalid):
        return data.isascii() or pa.array([data], pa.binary()).cast(pa.string()) is not None
    return False
