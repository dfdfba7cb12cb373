"""Python calls, values and exceptions as the JSON that is recorded, and that replay matches."""

import base64
import dataclasses
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

import msgspec

from episodic_analysis.text.masking import mask, mask_value

_MAX_DEPTH = 100
_ONLY_STR = frozenset([str])
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
BINARY = "data:application/octet-stream;base64,"


def to_json(value: Any) -> tuple[Any, bool]:
    """Return the nearest JSON value, and whether it can stand in for the original.

    >>> to_json({"a": [1, None]}), to_json({"a": (1, float("inf"))})
    (({'a': [1, None]}, True), ({'a': [1, 'inf']}, False))
    """
    classes: set[str] = set()
    return _convert(value, classes, ()), not classes


def _convert(item: Any, classes: set[str], ancestors: tuple[int, ...]) -> Any:
    """Add the name of each class that JSON lacks to `classes`."""
    kind = type(item)
    if (kind is str and item.isascii()) or _is_scalar(item):
        return item
    if id(item) in ancestors or len(ancestors) > _MAX_DEPTH:
        classes.add("...")
        return "..."
    ancestors += (id(item),)
    if kind is list:
        return [_convert(each, classes, ancestors) for each in item]
    if kind is dict and _ONLY_STR.issuperset(map(type, item)):
        return {
            _convert(key, classes, ancestors): _convert(each, classes, ancestors)
            for key, each in item.items()
        }
    classes.add("dict with other keys" if kind is dict else kind.__qualname__)
    try:
        return _convert(_simpler(item), classes, ancestors)
    except Exception:  # the value's own methods failed
        return f"<{kind.__name__}>"


def to_masked_json(value: Any) -> Any:
    """Return a value as it stands in a recording."""
    return mask_value(to_json(value)[0])


def type_of(value: Any) -> dict[str, Any]:
    """Name a value's class and the others in it that JSON lacks, so that a replay can check."""
    kind = type(value)
    described: dict[str, Any] = {"module": kind.__module__, "name": kind.__qualname__}
    inside: set[str] = set()
    _convert(value, inside, ())
    if inside := inside - {kind.__qualname__}:
        described["holds"] = sorted(inside)
    return described


def bytes_from(text: str) -> bytes:
    """The reverse of how `to_json` writes bytes."""
    if text.startswith(BINARY):
        return base64.b64decode(text.removeprefix(BINARY))
    return text.encode()


def describe_exception(error: BaseException) -> dict[str, Any]:
    """Return what it takes to raise `error` again; `args` and `attributes` if JSON holds them.

    >>> describe_exception(KeyError("id"))
    {'module': 'builtins', 'name': 'KeyError', 'message': "'id'", 'args': ['id']}
    """
    kind = type(error)
    described: dict[str, Any] = {"module": kind.__module__, "name": kind.__qualname__}
    described["message"] = ""
    with suppress(Exception):  # the exception's own methods failed
        described["message"] = str(error)
        if kind.__name__ == "GraphInterrupt":  # LangGraph stopped to ask a person this
            described["question"] = to_json(error.args[0][0].value)[0]
        # Unlike `args`, this has the file name of an OSError.
        args, faithful = to_json(list(error.__reduce__()[1]))
        if faithful:
            described["args"] = args
        converted = {name: to_json(value) for name, value in vars(error).items()}
        if held := {name: plain for name, (plain, same) in converted.items() if same}:
            described["attributes"] = held
    return described


def _is_scalar(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        return bool(_without_surrogates(value) == value)
    if kind is int:
        return bool(-(2**63) <= value < 2**64)
    return math.isfinite(value) if kind is float else kind is bool or value is None


def _without_surrogates(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _simpler(value: Any) -> Any:
    """Take one step towards JSON. Equal values give equal results, in any process."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return _without_surrogates(value)
    if isinstance(value, bytes | bytearray):
        return _bytes_as_text(bytes(value))
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if hasattr(value, "model_dump"):  # pydantic
        try:
            return value.model_dump(mode="json")
        except ValueError:  # it holds binary data, or a class that pydantic can't write
            return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if getattr(value, "shape", None) == ():  # a NumPy scalar
        return value.item()
    return _ADDRESS.sub("", str(value))


def _bytes_as_text(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if not data.startswith(BINARY.encode()):
            return data.decode()
    # Masked first, because no secret can be found once it is encoded.
    return BINARY + base64.b64encode(mask(data.decode("latin-1")).encode("latin-1")).decode()
