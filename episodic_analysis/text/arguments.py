"""A hash that is equal for two tool calls with the same arguments."""

from typing import Any

import msgspec
import xxhash

_encode = msgspec.json.Encoder(order="sorted").encode


def args_hash(args: Any) -> str:
    """Return a short hash of JSON arguments that ignores the order of their keys.

    >>> args_hash({"a": 1, "b": 2}) == args_hash({"b": 2, "a": 1})
    True
    """
    return hash_and_size(args)[0]


def hash_and_size(args: Any) -> tuple[str, int]:
    """Return `args_hash`, and the size of the arguments as compact JSON."""
    encoded = _encode(args)
    return xxhash.xxh3_64_hexdigest(encoded), len(encoded)
