"""Turning recorded JSON back into what a tool's return annotation names.

Only the annotation chooses a class. A log can choose among its subclasses, and never imports one.
"""

import collections.abc
import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args, get_origin

import msgspec

from episodic_analysis.recording.values import BINARY, bytes_from, to_json, type_of
from episodic_analysis.replay.calls import Call, detail_of

_COLLECTIONS = (list, set, frozenset, tuple)


def restored(call: Call, annotated: Any) -> Any:
    """Raise `TypeError` unless the result comes back with the recorded classes and values."""
    recorded = detail_of(call.line)["type"]
    hint = annotated if isinstance(annotated, type) else _return_type(annotated)
    if "iterated" in detail_of(call.line) or get_origin(hint) is collections.abc.Awaitable:
        hint = get_args(hint)[0]
        hint = types.GenericAlias(list, hint) if "iterated" in detail_of(call.line) else hint
    for choice in _choices(hint, recorded["name"]):
        with suppress(Exception):  # the class's own validation
            value = _convert(call.result, choice)
            found = type_of(value)
            has_classes = all(found.get(key) == recorded.get(key) for key in ("name", "holds"))
            # A validator may change a value a second time, and an alias may lose it.
            if has_classes and _unordered(to_json(value)[0]) == _unordered(call.result):
                return value
    raise TypeError(hint)


def _unordered(value: Any) -> Any:
    """Sort JSON's lists, because pydantic writes a set in another order in each process."""
    if isinstance(value, dict):
        return {name: _unordered(value[name]) for name in sorted(value)}
    return sorted(map(_unordered, value), key=repr) if isinstance(value, list) else value


def _return_type(function: Any) -> Any:
    """Read only this annotation: the others may name classes that exist only for type checkers."""
    hint = inspect.signature(function).return_annotation
    holder = types.SimpleNamespace(__annotations__={"return": hint})
    inner = inspect.unwrap(getattr(function, "func", function))
    names = dict(getattr(inner, "__globals__", {}))
    with suppress(TypeError, ValueError):  # a class that is local to an enclosing function
        names |= inspect.getclosurevars(inner).nonlocals
    return typing.get_type_hints(holder, names)["return"]


def _choices(hint: Any, name: str) -> Iterator[Any]:
    for member in _members(hint):
        yield member
        if isinstance(member, type) and member not in (object, *_COLLECTIONS, dict):
            yield from (kind for kind in subclasses(member) if kind.__qualname__ == name)


def subclasses(kind: type) -> Iterator[type]:
    children: list[type] = type.__subclasses__(kind)
    for child in children:
        yield child
        yield from subclasses(child)


def _members(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _convert(value: Any, hint: Any) -> Any:
    if len(members := _members(hint)) > 1:
        for member in members:
            with suppress(Exception):
                return _convert(value, member)
        raise TypeError(hint)
    kind, arguments = get_origin(hint) or hint, get_args(hint)
    if kind is Any or kind is object or isinstance(kind, typing.TypeVar):
        return _untyped(value)
    if kind in (bytes, bytearray):
        return kind(bytes_from(value))
    if hasattr(kind, "model_validate"):
        return _pydantic(value, kind)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _dataclass(value, kind)
    if isinstance(value, list) and isinstance(kind, type):
        if hasattr(kind, "_fields"):  # a named tuple
            hints = typing.get_type_hints(kind)
            return kind(*map(_convert, value, (hints.get(name, Any) for name in kind._fields)))
        if kind is tuple and arguments and arguments[-1] is not ...:
            return tuple(_convert(*pair) for pair in zip(value, arguments, strict=True))
        if kind in _COLLECTIONS or kind in (collections.abc.Sequence, collections.abc.Iterable):
            items = [_convert(item, arguments[0] if arguments else Any) for item in value]
            build: Any = kind if kind in _COLLECTIONS else list
            return build(items)
    if isinstance(value, dict) and typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind)
        return {name: _convert(item, hints.get(name, Any)) for name, item in value.items()}
    if isinstance(value, dict) and kind in (dict, collections.abc.Mapping) and arguments:
        keys = (msgspec.convert(key, arguments[0], strict=False) for key in value)
        return {k: _convert(v, arguments[1]) for k, v in zip(keys, value.values(), strict=True)}
    if isinstance(value, str) and str(getattr(kind, "__module__", "")).startswith("pathlib"):
        return kind(value)
    return msgspec.convert(value, hint)


def _pydantic(value: Any, kind: Any) -> Any:
    if (with_bytes := _untyped(value)) != value:
        return kind.model_validate(with_bytes, by_name=True, strict=False)
    return kind.model_validate_json(msgspec.json.encode(value), by_name=True)


def _dataclass(value: dict[str, Any], kind: type) -> Any:
    """Its `__post_init__` has already had its effect on the recorded values, so it is not run."""
    hints: dict[str, Any] = {}
    with suppress(NameError):
        hints = typing.get_type_hints(kind)
    built: Any = object.__new__(kind)
    for field in dataclasses.fields(kind):
        converted = _convert(value[field.name], hints.get(field.name, Any))
        if converted == [] and field.default == ():
            converted = ()
        object.__setattr__(built, field.name, converted)
    return built


def _untyped(value: Any) -> Any:
    """Binary data and LangChain's messages, as in a LangGraph `Command`, say what they are."""
    if isinstance(value, dict):
        langchain = sys.modules.get("langchain_core.messages")
        if langchain and value.keys() >= {"type", "content", "additional_kwargs"}:
            return langchain.messages_from_dict([{"type": value["type"], "data": value}])[0]
        return {name: _untyped(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_untyped(item) for item in value]
    return bytes_from(value) if isinstance(value, str) and value.startswith(BINARY) else value
