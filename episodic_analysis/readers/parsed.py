"""Events in columns: the form that every format is converted to."""

from collections import defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash
from msgspec.structs import astuple

from episodic_analysis.columnar import EVENT_TYPES, NAME, Groups, Rows, changes, order_by
from episodic_analysis.readers import clock_changes, values
from episodic_analysis.readers.repair import Problem
from episodic_analysis.schema import FIELDS, TEXT_FIELDS, Event
from episodic_analysis.text.masking import mask
from episodic_analysis.text.messages import key_error_line
from episodic_analysis.text.signatures import signature

MAX_MESSAGE = 300
_EVENTS_AT_A_TIME = 256
_PLACES = {name: place for place, name in enumerate(FIELDS) if name not in TEXT_FIELDS}


class Parsed(NamedTuple):
    """Events and problems, each with the number of the block or file that it came from."""

    events: Rows
    origin: np.ndarray
    problems: list[tuple[int, Problem]]
    # For a format that is parsed in blocks: the lines' text, and each event's row in it.
    lines: pa.Array = None
    line_rows: np.ndarray = np.array([], int)


class EventColumns:
    """Collects readers' events as columns, without their text.

    An event is large and mostly empty. So a few are taken apart at a time, while the processor's
    cache still holds them, and their memory serves for the next ones.
    """

    def __init__(self) -> None:
        self._waiting: list[Event] = []
        self._columns: defaultdict[str, list[Any]] = defaultdict(list)
        self._size = 0  # of the longest column

    def __len__(self) -> int:
        return self._size + len(self._waiting)

    def add(self, events: list[Event]) -> None:
        self._waiting += events
        if len(self._waiting) >= _EVENTS_AT_A_TIME // 2:
            self._take_apart()

    def parsed(self, origin: np.ndarray, tz: str) -> Parsed:
        self._take_apart()
        events = Rows({}, self._size)
        problems = []
        lines = self._columns["line"]
        for name, column in self._columns.items():
            column += [None] * (self._size - len(column))
            kind = FIELDS[name].kind
            if name == "uid":
                events[name] = uid_hashes(column)
            elif kind in ("time", "count", "amount"):
                logged = _array(column)
                bad, why = values.store(events, name, kind, logged, tz)
                if name == "ts":
                    clock_changes.note_repeated_hour(events, logged, tz)
                for row in bad:
                    problems.append((origin[row], Problem(lines[row], "warning", "bad_field", why)))
            else:
                arrow_type = EVENT_TYPES[name]
                events[name] = pa.array(column, pa.string() if arrow_type == NAME else arrow_type)
        return Parsed(events, origin, problems)

    def _take_apart(self) -> None:
        waiting, self._waiting = self._waiting, []
        for start in range(0, len(waiting), _EVENTS_AT_A_TIME):
            cells: list[Any] = []
            for event in waiting[start : start + _EVENTS_AT_A_TIME]:
                cells += astuple(event)  # twice as fast as `zip`
            width = len(FIELDS)
            nothing = [None] * (len(cells) // width)
            for name, place in _PLACES.items():
                if (found := cells[place::width]) != nothing:
                    column = self._columns[name]
                    column += [None] * (self._size - len(column))
                    column += found
            self._size += len(nothing)


def make_safe(events: Rows) -> None:
    """Cut the prose that we keep down to its key error line, with secrets masked."""
    events["message"] = values.each_distinct(events["message"], _message, NAME)
    events["signature"] = values.each_distinct(events["message"], _signature, NAME)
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
    return (_recurring if len(text) < 1000 else _key_line)(text)


def _key_line(text: str) -> str | None:
    # Masking is slow, and only a private key runs over several lines.
    return mask(key_error_line(mask(text) if "PRIVATE KEY" in text else text))[:MAX_MESSAGE] or None


# Most errors recur, batch after batch.
_recurring, _signature = lru_cache(2**13)(_key_line), lru_cache(2**13)(signature)


def hash_uid(uid: str) -> int:
    """The number that stands for a reader's `uid` in the tables."""
    return xxhash.xxh3_64_intdigest(uid.encode()) >> 1


def uid_hashes(uids: list[str | None]) -> pa.Array:
    return pa.array([hash_uid(uid) if uid else None for uid in uids], pa.int64())


def _array(column: list[Any]) -> pa.Array:
    try:
        return pa.array(column)
    except (OverflowError, pa.ArrowException):  # a number past 64 bits
        return pa.array([None if value is None else str(value) for value in column])
