"""The spans in an OTLP export, and the values of their attributes."""

from base64 import urlsafe_b64decode
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec

from episodic_analysis.readers.records import Source

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_REDACTED = ("__REDACTED__", "<REDACTED>")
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


class _Printed(msgspec.Struct, gc=False):
    """A span's event or resource, as the console exporter prints it."""

    name: str | None = None
    attributes: dict[str, msgspec.Raw] | None = None


class _Record(_Printed, gc=False):
    """An OTLP export, or else one span from the console exporter."""

    resource_spans: list[_Resource] | None = msgspec.field(default=None, name="resourceSpans")
    batches: list[_Resource] | None = None

    context: dict[str, str | None] | None = None
    parent_id: str | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None
    status: dict[str, str | None] | None = None
    events: list[_Printed] | None = None
    resource: _Printed | None = None


class Attributes:
    """A span's or resource's attributes, each decoded when asked for."""

    def __init__(self, source: Source, owner: _Attributed | None) -> None:
        self.source = source
        self.raw = {item.key: item.value for item in (owner and owner.attributes) or ()}

    def has(self, keys: frozenset[str]) -> bool:
        return not keys.isdisjoint(self.raw)

    def values(self, keys: Iterable[str]) -> dict[str, Any]:
        """Decode those of the keys that are present."""
        return {key: self.get(key) for key in keys if key in self.raw}

    def get(self, *keys: str, kind: Any = Any) -> Any:
        """Return the first usable value under any of the keys."""
        for key in keys:
            if key not in self.raw:
                continue
            try:
                value = _plain(self.source.decode(self.raw[key], object))
                if value is not None and value not in _REDACTED:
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
    """Return a trace or span id in lower-case hex, or None for the empty id."""
    # In base64, ids of 8 and of 16 bytes both end in padding.
    if identifier and identifier.endswith("="):
        with suppress(ValueError):
            identifier = urlsafe_b64decode(identifier).hex()
    identifier = identifier and identifier.removeprefix("0x")
    return identifier.lower() if identifier and identifier.strip("0") else None


def spans_in(source: Source) -> Iterator[tuple[Span, dict[str, str | None]]]:
    """Yield each span with the labels of its resource."""
    for record in source.records(_Record):
        if record.context:
            resource = _from_console(record.resource or _Printed())
            yield _console_span(record, record.context), _labels(Attributes(source, resource))
        for batch in record.resource_spans or record.batches or ():
            labels = _labels(Attributes(source, batch.resource))
            for scope in batch.scope_spans or batch.instrumentation_library_spans or ():
                for raw in scope.spans or ():
                    if span := source.decode(raw, Span):
                        yield span, labels


def _labels(resource: Attributes) -> dict[str, str | None]:
    return {
        "service": resource.text("service.name"),
        "version": resource.text("service.version"),
        "environment": resource.text("deployment.environment.name", "deployment.environment"),
    }


def _console_span(record: _Record, context: dict[str, str | None]) -> Span:
    status = record.status or {}
    return Span(
        name=record.name,
        attributes=_from_console(record).attributes,
        trace_id=context.get("trace_id"),
        span_id=context.get("span_id"),
        parent_span_id=record.parent_id,
        start_time_unix_nano=_nanoseconds(record.start_time),
        end_time_unix_nano=_nanoseconds(record.end_time),
        status=Status(status.get("status_code"), status.get("description")),
        events=[_from_console(event) for event in record.events or ()],
    )


def _from_console(printed: _Printed) -> _Attributed:
    """The console prints bare values. OTLP wraps each one in an object."""
    attributes = [
        _Attribute(key, msgspec.Raw(b'{"value":%b}' % bytes(value)))
        for key, value in (printed.attributes or {}).items()
    ]
    return _Attributed(printed.name, attributes)


def _nanoseconds(time: datetime | None) -> int:
    if time is None:
        return 0
    since = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
    return min(max(since // timedelta(microseconds=1) * 1000, 0), 2**63 - 1)
