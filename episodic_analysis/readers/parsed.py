"""Events in columns: the form that every format is converted to."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from msgspec.structs import astuple

from episodic_analysis.columnar import (
    EVENT_TYPES,
    NAME,
    Groups,
    Rows,
    changes,
    order_by,
    scatter,
)
from episodic_analysis.readers import clock_changes, values
from episodic_analysis.readers.repair import Problem
from episodic_analysis.schema import FIELDS, TEXT_FIELDS, Event
from episodic_analysis.text.masking import mask
from episodic_analysis.text.messages import key_error_line
from episodic_analysis.text.signatures import signature

MAX_MESSAGE = 300
_CHECKED = ("time", "count", "amount")  # the kinds of field that can hold an invalid value


class Parsed(NamedTuple):
    """Events and problems, each with the number of the block or file that it came from."""

    events: Rows
    origin: np.ndarray
    problems: list[tuple[int, Problem]]
    # For a format that is parsed in blocks: the lines' text, and each event's row in it.
    lines: pa.Array = None
    line_rows: np.ndarray = np.array([], int)


class EventColumns:
    """Collects readers' events as columns, without their text."""

    def __init__(self) -> None:
        self._size = 0
        # For each class of event: the rows that have it, and all their fields, end to end.
        self._classes: defaultdict[type[Event], tuple[list[int], list[Any]]]
        self._classes = defaultdict(lambda: ([], []))

    def __len__(self) -> int:
        return self._size

    def add(self, events: list[Event]) -> None:
        for row, event in enumerate(events, self._size):
            rows, cells = self._classes[type(event)]
            rows.append(row)
            cells += astuple(event)  # with slices, twice as fast as `zip`
        self._size += len(events)

    def parsed(self, origin: np.ndarray, tz: str) -> Parsed:
        events = Rows({}, self._size)
        faults = []
        for name, column in self._columns():
            kind = FIELDS[name].kind
            if kind in _CHECKED:
                bad, why = values.store(events, name, kind, column, tz)
                faults += [(row, why) for row in bad]
                if name == "ts":
                    clock_changes.note_repeated_hour(events, column, tz)
            else:
                events[name] = column
        line = events["line"]
        problems = [
            (origin[row], Problem(line[row].as_py(), "warning", "bad_field", why))
            for row, why in faults
        ]
        return Parsed(events, origin, problems)

    def _columns(self) -> Iterator[tuple[str, pa.Array]]:
        """Yield each field that has any value."""
        found: defaultdict[str, list[Any]] = defaultdict(list)
        rows_of: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        for kind, (row_list, cells) in self._classes.items():
            names, rows = kind.__struct_fields__, np.array(row_list)
            nothing = [None] * len(rows)
            for place, name in enumerate(names):
                if name not in TEXT_FIELDS and (part := cells[place :: len(names)]) != nothing:
                    found[name] += part
                    rows_of[name].append(rows)
        for name, column in found.items():
            yield name, scatter(_array(name, column), np.concatenate(rows_of[name]), self._size)


def mask_messages(events: Rows) -> None:
    """Cut each message down to its key error line, and mask secrets in all text that is kept."""
    events["message"] = values.each_distinct(events["message"], _message, NAME)
    events["signature"] = values.each_distinct(events["message"], _cached_signature, NAME)
    for name in ("reason", "set_by", "error_type", "target"):
        events[name] = values.each_distinct(events[name], lambda s: mask(s)[:MAX_MESSAGE], NAME)


def number_parts(events: Rows, origin: np.ndarray) -> None:
    """Number the events of each line. The last stands for the line when lines are counted."""
    line = events["line"].to_numpy()
    order = order_by(origin, line)
    begins = changes(origin[order], line[order])
    part, last = np.empty(len(order), np.int32), np.empty(len(order), bool)
    part[order], last[order] = Groups(begins).position(), np.roll(begins, -1)
    events["part"], events["counts_line"] = part, last


def _message(text: str) -> str | None:
    return (_cached_key_line if len(text) < 1000 else _key_line)(text)


def _key_line(text: str) -> str | None:
    # Masking is slow, and only a private key runs over several lines.
    return mask(key_error_line(mask(text) if "PRIVATE KEY" in text else text))[:MAX_MESSAGE] or None


# Most errors recur, batch after batch.
_cached_key_line, _cached_signature = lru_cache(2**13)(_key_line), lru_cache(2**13)(signature)


def hash_uid(uid: str) -> int:
    """The number that stands for a reader's `uid` in the tables."""
    return xxhash.xxh3_64_intdigest(uid.encode()) >> 1


def uid_hashes(uids: list[str | None]) -> pa.Array:
    return pa.array([hash_uid(uid) if uid else None for uid in uids], pa.int64())


def _array(name: str, column: list[Any]) -> pa.Array:
    if name == "uid":
        return uid_hashes(column)
    if FIELDS[name].kind in _CHECKED:
        try:
            return pa.array(column)
        except (OverflowError, pa.ArrowException):  # a number past 64 bits
            return pa.array([None if value is None else str(value) for value in column])
    if EVENT_TYPES[name] == NAME:
        return pa.array(column, pa.string()).dictionary_encode()
    return pa.array(column, EVENT_TYPES[name])
