"""Convert logged values to typed columns. An invalid value becomes null."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import (
    EVENT_TYPES,
    NAME,
    TIME,
    Rows,
    present,
    to_arrow,
    where_present,
)
from episodic_analysis.schema import Kind

_MAX_NAME = 512
_MAX_VALUE = 1e13  # sums of a million such values still fit in 64 bits
_FIRST_US, _LAST_US = 31_536_000e6, 7_258_118_400e6  # 1971 and 2200: beyond, it is not a clock time
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TRUE = {
    "true",
    "1",
    "1.0",
    "yes",
    "y",
    "ok",
    "success",
    "succeeded",
    "passed",
    "pass",
    "completed",
}
_FALSE = {
    "false",
    "0",
    "0.0",
    "no",
    "n",
    "error",
    "failure",
    "failed",
    "fail",
    "timeout",
    "timed_out",
    "rate_limited",
    "max_steps",
    "max_turns",
}
_BLANK = ("", "null", "None", "n/a", "N/A")
_AMBIGUOUS_DATE = re.compile(r"\s*(\d\d?)[/.-](\d\d?)[/.-]\d\d")


def store(events: Rows, name: str, kind: Kind, raw: pa.Array, tz: str) -> tuple[np.ndarray, str]:
    """Set a field from its logged values. Return the rows where that failed, and why."""
    readers: dict[Kind, tuple[Callable[[pa.Array], pa.Array], str]] = {
        "name": (names, "a short name"),
        "time": (lambda strings: times(strings, tz), "an unambiguous time"),
        "count": (counts, "a whole number, 0 or more"),
        "amount": (amounts, "a number, 0 or more"),
        "flag": (flags, "true or false"),
    }
    read, expected = readers.get(kind, (names, ""))
    if EVENT_TYPES.get(name) == pa.string() and kind == "name":  # too varied for a dictionary
        read = _valid_names
    if name == "exit_code":  # negative after a signal
        read, expected = integers, "a whole number"
    plain = _plain_counts(raw) if kind == "count" else None
    events[name] = column = plain or (where_present(raw, read) if kind in readers else raw)
    if column.null_count == raw.null_count:
        return np.array([], int), ""
    blank = pc.is_in(raw.cast(pa.string()), pa.array(_BLANK)).to_numpy(zero_copy_only=False)
    return np.flatnonzero(present(raw) & ~present(column) & ~blank), f"{name} is not {expected}"


def each_distinct(column: pa.Array, convert: Callable[[Any], Any], kind: pa.DataType) -> pa.Array:
    """Apply a Python function once to each distinct value."""
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)

    def converted(values: pa.Array) -> pa.Array:
        encoded = values.dictionary_encode()
        results = [convert(value) for value in encoded.dictionary.to_pylist()]
        if kind == NAME:
            return pa.array(results, pa.string()).dictionary_encode().take(encoded.indices)
        return pa.array(results, kind).take(encoded.indices)

    return where_present(column, converted)


def names(strings: pa.Array) -> pa.Array:
    encoded = strings.dictionary_encode()
    valid = _valid_names(encoded.dictionary)
    return valid.dictionary_encode().take(encoded.indices) if valid.null_count else encoded


def _valid_names(words: pa.Array) -> pa.Array:
    size = pc.binary_length(words).to_numpy()
    nested = pc.or_(pc.starts_with(words, '{"'), pc.starts_with(words, '["'))
    valid = (size > 0) & (size <= _MAX_NAME) & ~nested.to_numpy(zero_copy_only=False)
    return words if valid.all() else pc.if_else(valid, words, None)


def flag(text: str) -> bool | None:
    """Read a word that means yes or no.

    >>> flag("TRUE"), flag("failed"), flag("maybe")
    (True, False, None)
    """
    word = text.strip().lower()
    return True if word in _TRUE else False if word in _FALSE else None


def flags(strings: pa.Array) -> pa.Array:
    return each_distinct(strings, flag, pa.bool_())


def amounts(column: pa.Array) -> pa.Array:
    numbers = _floats(column)
    return to_arrow(numbers, (numbers >= 0) & (numbers < _MAX_VALUE))


def counts(column: pa.Array) -> pa.Array:
    return integers(column, least=0)


def integers(column: pa.Array, least: float = -_MAX_VALUE) -> pa.Array:
    numbers = _floats(column)
    valid = (numbers >= least) & (numbers < _MAX_VALUE) & (numbers == np.floor(numbers))
    return to_arrow(np.where(valid, numbers, 0).astype(np.int64), valid)


def _plain_counts(column: pa.Array) -> pa.Array | None:
    """A fast cast, for a column whose values are all valid."""
    if column.type in (pa.string(), pa.int64()):
        with suppress(pa.ArrowInvalid):
            numbers = column.cast(pa.int64())
            least, most = (value.as_py() or 0 for value in pc.min_max(numbers).values())
            return numbers if 0 <= least <= most < _MAX_VALUE else None
    return None


def times(strings: pa.Array, tz: str) -> pa.Array:
    """Read ISO 8601, epochs and the other usual spellings. One without a zone is in `tz`."""
    try:
        micros = _cast_to_micros(strings, tz)
    except pa.ArrowInvalid:
        zone = ZoneInfo(tz)
        read = each_distinct(strings, lambda text: _micros(text, zone), pa.float64())
        micros = read.to_numpy(zero_copy_only=False)
    valid = (micros >= _FIRST_US) & (micros < _LAST_US)
    return to_arrow(np.where(valid, micros, 0).astype(np.int64), valid).view(TIME)


def is_ambiguous_date(text: str) -> bool:
    """Whether the day and the month could be swapped.

    >>> is_ambiguous_date("01/02/2026"), is_ambiguous_date("13/02/2026")
    (True, False)
    """
    date = _AMBIGUOUS_DATE.match(text)
    return bool(date and 12 >= int(date[1]) != int(date[2]) <= 12)


def _floats(column: pa.Array) -> np.ndarray:
    try:
        numbers = column.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        numbers = each_distinct(column, _float, pa.float64())
    result: np.ndarray = numbers.to_numpy(zero_copy_only=False)
    return result


def _float(text: str) -> float | None:
    with suppress(ValueError):
        return float(text.strip().removeprefix("$"))
    return None


def _cast_to_micros(strings: pa.Array, tz: str) -> Any:
    # A failing cast is slow, so the first value chooses which one to try.
    first = next((value.as_py() for value in strings if value.is_valid), "")
    if _float(first) is not None:
        return _from_epoch(strings.cast(pa.float64()).to_numpy(zero_copy_only=False))
    unit = "ns" if re.search(r"\.\d{7}", first) else "us"
    if re.search(r":.*(Z|[+-][\d:]+)$", first):
        moments = strings.cast(pa.timestamp(unit, "UTC"))
    else:
        moments = pc.assume_timezone(
            strings.cast(pa.timestamp(unit)), tz, ambiguous="earliest", nonexistent="raise"
        )
    micros = moments.cast(TIME, safe=False).cast(pa.int64())
    return micros.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _from_epoch(numbers: Any) -> Any:
    scale = np.select([numbers < 1e11, numbers < 1e14, numbers < 1e17], [1e6, 1e3, 1.0], 1e-3)
    with np.errstate(all="ignore"):
        return np.round(numbers * scale)


def _micros(text: str, zone: ZoneInfo) -> float | None:
    if (number := _float(text)) is not None:
        return float(_from_epoch(np.float64(number)))
    try:
        moment: datetime | None = datetime.fromisoformat(text)
    except ValueError:
        moment = _parse_written_date(text)
    if moment is None:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or zone) - _EPOCH) / timedelta(microseconds=1)


def _parse_written_date(text: str) -> datetime | None:
    from dateutil import parser

    if len(text) > 80 or is_ambiguous_date(text):
        return None
    # JavaScript writes "GMT+0200 (CEST)", which dateutil would read with the POSIX sign.
    text = re.sub(r"(GMT|UTC) ?(?=[+-])|\(.*\)|\[.*\]", "", text)
    with suppress(ValueError, OverflowError, LookupError):
        # Two defaults expose a missing year or day, which would be taken from today.
        first, second = (
            parser.parse(text, default=datetime(2000 + n, n, n), tzinfos=_zone) for n in (1, 2)
        )
        first.utcoffset()
        return first if first == second else None
    return None


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise LookupError(f"{name} names several zones")
    return offset
