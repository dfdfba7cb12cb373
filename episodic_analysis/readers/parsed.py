"""Events in columns: the form that every format is converted to."""

from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from episodic_analysis.columnar import EVENT_TYPES, NAME, Groups, Rows, changes, order_by
from episodic_analysis.readers import clock_changes, values
from episodic_analysis.readers.repair import Problem
from episodic_analysis.schema import FIELDS, TEXT_FIELDS, Event
from episodic_analysis.text.masking import mask
from episodic_analysis.text.messages import key_error_line
from episodic_analysis.text.signatures import signature

MAX_MESSAGE = 300


class Parsed(NamedTuple):
    """Events and problems, each with the number of the block or file that it came from."""

    events: Rows
    origin: np.ndarray
    problems: list[tuple[int, Problem]]
    # For a format that is parsed in blocks: the lines' text, and each event's row in it.
    lines: pa.Array = None
    line_rows: np.ndarray = np.array([], int)


def from_events(found: list[Event], origin: np.ndarray, tz: str) -> Parsed:
    """Turn a reader's events into columns, without their text."""
    events = Rows({}, len(found))
    problems = []
    cells: list[Any] = []
    for event in found:  # twice as fast as `zip`, whose tuples wake the garbage collector
        cells += msgspec.structs.astuple(event)
    nothing = [None] * len(found)
    for place, (name, field) in enumerate(FIELDS.items()):
        if name in TEXT_FIELDS or (column := cells[place :: len(FIELDS)]) == nothing:
            continue
        if name == "uid":
            events[name] = uid_hashes(column)
        elif field.kind in ("time", "count", "amount") or name == "web_searches":
            kind = "count" if field.kind == "internal" else field.kind
            logged = _array(column)
            bad, why = values.store(events, name, kind, logged, tz)
            if name == "ts":
                clock_changes.note_repeated_hour(events, logged, tz)
            lines = map(attrgetter("line"), map(found.__getitem__, bad))
            problems += [
                (at, Problem(line, "warning", "bad_field", why))
                for at, line in zip(origin[bad], lines, strict=True)
            ]
        else:
            kind = EVENT_TYPES[name]
            events[name] = pa.array(column, pa.string() if kind == NAME else kind)
    return Parsed(events, origin, problems)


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
