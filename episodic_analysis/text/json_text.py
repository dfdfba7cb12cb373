"""Convert between JSON text and Python values."""

from contextlib import suppress
from typing import Any

import msgspec


def decode_json(value: Any) -> Any:
    """Decode a string that holds JSON. Return any other value unchanged.

    >>> decode_json('{"a": 1}'), decode_json("plain text"), decode_json(None)
    ({'a': 1}, 'plain text', None)
    """
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def encode_json(value: Any) -> str:
    """Return a value as compact JSON text."""
    return msgspec.json.encode(value).decode()


def encode_labels(**labels: object) -> str | None:
    """Return the value for `Event.labels`, without the labels that are None or empty.

    >>> encode_labels(trial=2, cwd=None)
    '{"trial":"2"}'
    """
    known = {name: str(value) for name, value in labels.items() if value not in (None, "")}
    return encode_json(known) if known else None
