"""The spans in an OTLP export, and the values of their attributes."""

from base64 import urlsafe_b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any

import msgspec

from episodic_analysis.readers.records import Source

_Nanoseconds = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class _Attribute(msgspec.Struct, gc=False):
    key: str = ""
    value: msgspec.Raw = msgspec.Raw(b"{}")  # most are long text that nothing reads


class _Attributed(msgspec.Struct, gc=False):
    name: str | None = None
    attributes: list[_Attribute] | None = None


class Status(msgspec.Struct, gc=False):
    code: int | str | None = None
    message: str | None = None


class Span(_Attributed, gc=False, rename="camel"):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: _Nanoseconds = 0
    end_time_unix_nano: _Nanoseconds = 0
    status: Status | None = None
    events: list[_Attributed] | None = None


class _Scope(msgspec.Struct, gc=False):
    spans: list[msgspec.Raw] | None = None  # decoded singly, so a bad span costs no other


class _Resource(msgspec.Struct, gc=False, rename="camel"):
    resource: _Attributed | None = None
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None


class _Export(msgspec.Struct, gc=False, rename="camel"):
    resource_spans: list[_Resource] | None = None
    batches: list[_Resource] | None = None


class Attributes:
    """A span's or resource's attributes, each decoded when asked for."""

    def __init__(self, source: Source, owner: _Attributed | None) -> None:
        self.source = source
        self.raw = {item.key: item.value for item in (owner and owner.attributes) or ()}

    def has(self, keys: frozenset[str]) -> bool:
        return not keys.isdisjoint(self.raw)

    def get(self, *keys: str, kind: Any = Any) -> Any:
        for key in keys:
            if key not in self.raw:
                continue
            try:
                value = _plain(self.source.decode(self.raw[key], object))
                if value is not None and value != "__REDACTED__":
                    return value if kind is Any else msgspec.convert(value, kind, strict=False)
            except (ValueError, RecursionError):
                self.source.warn("bad_field", f"{key}: not a usable value")
        return None

    def text(self, *keys: str) -> str | None:
        value = self.get(*keys)
        return str(value) if isinstance(value, str | int) and value != "" else None


def _plain(value: Any) -> Any:
    """Unwrap an AnyValue, such as {"intValue": "42"}."""
    if not isinstance(value, dict):
        return value
    for kind, held in value.items():
        if held is None:
            continue
        if kind == "arrayValue":
            return [_plain(item) for item in _values(held)]
        if kind == "kvlistValue":
            return {str(item.get("key")): _plain(item.get("value")) for item in _values(held)}
        return msgspec.convert(held, int, strict=False) if kind == "intValue" else held
    return None


def _values(held: Any) -> list[dict[str, Any]]:
    return msgspec.convert(held, dict[str, list[dict[str, Any]]]).get("values", [])


def hex_id(identifier: str | None) -> str | None:
    # In base64, ids of 8 and of 16 bytes both end in padding.
    if identifier and identifier.endswith("="):
        with suppress(ValueError):
            identifier = urlsafe_b64decode(identifier).hex()
    return identifier.lower() if identifier and identifier.strip("0") else None


def spans_in(source: Source) -> Iterator[tuple[Span, dict[str, str | None]]]:
    for export in source.records(_Export):
        for resource in export.resource_spans or export.batches or ():
            about = Attributes(source, resource.resource)
            labels = {
                "service": about.text("service.name"),
                "version": about.text("service.version"),
                "environment": about.text("deployment.environment.name", "deployment.environment"),
            }
            for scope in resource.scope_spans or resource.instrumentation_library_spans or ():
                for raw in scope.spans or ():
                    if span := source.decode(raw, Span):
                        yield span, labels
