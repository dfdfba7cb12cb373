"""Server-sent events, as model APIs use them: each `data` line is one JSON object."""

import re
from collections.abc import Iterator

import msgspec

from episodic_analysis.recording.apis.api import Json

_DATA = re.compile(rb"^data: ?(\{.*)", re.MULTILINE)
_decode = msgspec.json.Decoder(Json).decode


def read(stream: bytes) -> Iterator[tuple[Json, int]]:
    """Yield each event, with the offset at which it ends."""
    for line in _DATA.finditer(stream):
        try:
            yield _decode(line[1]), line.end()
        except ValueError:  # the stream broke in this line
            continue


def write(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return name.encode() + b"data: " + msgspec.json.encode(event) + b"\n\n"


def error_in(event: Json) -> Json | None:
    """The error that an event or a whole reply reports, as an object with a `message`."""
    error = event.get("error") or (event.get("response") or {}).get("error")
    if error is None and event.get("type") == "error":
        error = event
    if not error:
        return None
    return error if isinstance(error, dict) else {"message": str(error)}
