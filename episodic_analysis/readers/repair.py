"""Repair a line that is not one JSON object: keep the whole objects, and report the rest."""

import json
import re
from typing import Any, Literal, NamedTuple

MAX_NESTING = 500
_MAX_RESTARTS = 64
_DECODER = json.JSONDecoder(strict=False, parse_constant=str)
_SURROGATE = re.compile("[\ud800-\udfff]")
_TRAILING_COMMA = re.compile(r",\s*[}\]]")
_STRING_OR_TRAILING_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+"?)|,(?=\s*+[}\]])')
_PADDING = " \t\r\n\0\ufeff\x1e,"


class Problem(NamedTuple):
    """A fault in the input. An `error` lost data; after a `warning` the line's events are kept."""

    line: int | None
    severity: Literal["error", "warning"]
    code: str
    message: str


def repair(data: bytes, line: int, *, last: bool = False) -> tuple[list[bytes], list[Problem]]:
    """Return the whole objects on a line, as valid JSON, and what was wrong with it.

    `last` says that the file ends here without a newline, so that a writer may still be at work.

    >>> repair(b'{"a":1}{"a":2}', 1)
    ([b'{"a":1}', b'{"a":2}'], [])
    """
    text = data.decode(errors="replace")
    problems = []
    if "\0" in text:
        problems.append(Problem(line, "warning", "nul_bytes", "NUL bytes, as a crash leaves"))
    if text.count("\ufffd") > data.count("\ufffd".encode()):
        problems.append(Problem(line, "warning", "bad_encoding", "a byte that is not UTF-8"))
    text = text.strip(_PADDING)
    try:
        objects, rest = _leading_objects(text)
        if rest and _TRAILING_COMMA.search(rest):  # DuckDB accepts these, so every format does
            more, unread = _leading_objects(_STRING_OR_TRAILING_COMMA.sub(r"\1", rest))
            if more:
                objects, rest = objects + more, unread
        if rest and (appended := _appended_object(rest)) is not None:
            objects.append(appended)
            if rest.startswith("{"):
                problems.append(
                    Problem(line, "error", "cut_off", "a record is cut off by the next")
                )
            else:
                problems.append(
                    Problem(line, "warning", "prefix", "text before the JSON was skipped")
                )
        elif rest:
            problems.append(_unreadable(rest, line, last))
        return [_encode(value) for value in objects], problems
    except RecursionError:
        return [], [too_deep(line)]


def too_deep(line: int) -> Problem:
    return Problem(line, "error", "too_deep", f"nested past the limit of {MAX_NESTING} levels")


def _leading_objects(text: str) -> tuple[list[Any], str]:
    objects: list[Any] = []
    position = 0
    while position < len(text):
        try:
            value, end = _DECODER.raw_decode(text, position)
        except ValueError:
            break
        found = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) for item in found):
            break
        objects += found
        position = end
        while position < len(text) and text[position] in _PADDING:
            position += 1
    return objects, text[position:]


def _appended_object(text: str) -> Any:
    """Find a record that runs to the end of the line, and is no part of the cut one before it."""
    start = 0
    for _ in range(_MAX_RESTARTS):
        if (start := text.find('{"', start + 1)) < 0:
            break
        try:
            value, end = _DECODER.raw_decode(text, start)
        except ValueError:
            continue
        if end == len(text):
            # After a colon, comma or bracket it may only be the cut record's last nested value.
            # A record of its own shares the key that the cut one began with.
            nested = text.startswith("{") and text[:start].rstrip()[-1] in ":,["
            first_key = text[2:].partition('"')[0]
            return value if not nested or first_key == next(iter(value)) else None
    return None


def _unreadable(text: str, line: int, last: bool) -> Problem:
    if not text.startswith("{"):
        return Problem(line, "warning", "not_json", "not a JSON object")
    if last:
        return Problem(line, "warning", "unfinished", "the last line is only half written")
    try:
        _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = (
            f"{error.msg.removesuffix(' at').removesuffix(' starting')} at column {error.pos + 1}"
        )
    except ValueError:
        cause = "a number is too long"
    return Problem(line, "error", "invalid_json", f"invalid JSON: {cause}")


def _encode(value: Any) -> bytes:
    # A writer that cuts a string between the halves of an emoji leaves a lone surrogate.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return _SURROGATE.sub("\ufffd", text).encode()
