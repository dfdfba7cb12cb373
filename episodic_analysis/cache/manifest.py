"""What a load asks of the cache, and the record of what one folder of the cache holds."""

from dataclasses import dataclass

import msgspec

from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.readers.discovery import Selection
from episodic_analysis.readers.file_state import FileState


@dataclass(frozen=True)
class Request:
    selection: Selection
    format: Format
    tz: str
    prices: dict[str, dict[str, float]]


class StoredBatch(msgspec.Struct, array_like=True):
    """A bundle of events as they were parsed."""

    name: str
    events: int
    last_lines: dict[str, int]  # for each file, the last line with an event or a problem here


class StoredPart(msgspec.Struct, array_like=True):
    """A bundle with the tables of some whole runs, and the batches that they came from."""

    name: str
    events: int
    batches: list[str]


class Manifest(msgspec.Struct):
    files: dict[str, FileState] = {}
    batches: list[StoredBatch] = []
    parts: list[StoredPart] = []
    copies: set[str] = set()
    unknown: set[str] = set()
    interleaved: dict[str, int] = {}
    prices: dict[str, dict[str, float]] = {}
    summary: str = ""
