"""Which format a file is in, by its name, its first bytes or its first records."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from episodic_analysis.formats import episodic
from episodic_analysis.formats.episodic.mapping import Format, flatten, squash
from episodic_analysis.formats.registry import READERS, traits_of
from episodic_analysis.formats.unknown import producer_of
from episodic_analysis.readers.batches import Detected
from episodic_analysis.readers.lines import Block
from episodic_analysis.readers.parsed import Parsed
from episodic_analysis.readers.records import FIRST_LINES, Reader, Traits, first_records

if TYPE_CHECKING:
    from episodic_analysis.formats.episodic.reader import EpisodicParser

_OBJECT = re.compile(rb'\{\s*"')
_SAVED_REPLAY = re.compile(rb'[^\n]*"replay": ?\{"format":')


class Detector:
    """The `Formats` that a `BatchReader` asks: the listed ones, then the episodic format."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._names = format.event_names()
        self._event = set(format.paths("event"))
        self._context = {*format.paths("ts"), *format.paths("run_id")}
        self._parser: EpisodicParser | None = None

    def named(self, name: str) -> Traits:
        return traits_of(name)

    def of_file(self, path: Path, start: bytes) -> Reader | None:
        """The format that knows a file by its name or first bytes."""
        for reader in READERS:
            if reader.recognises_file and reader.recognises_file(path, start):
                return reader
        return None

    def of_block(self, block: Block, expected: bool) -> Detected:
        """The format of a file that begins with this block."""
        plausible, producer = expected, None
        if expected or _OBJECT.search(block.data, 0, 2**16):
            for record in first_records(block):
                for reader in READERS:
                    if reader.recognises(record):
                        return Detected(reader, certain=True)
                producer = producer or producer_of(record)
                keys = {squash(key): value for key, value in flatten(record)}
                names = [keys[key] for key in self._event & keys.keys()]
                if any(isinstance(name, str) and squash(name) in self._names for name in names):
                    is_replay = bool(_SAVED_REPLAY.match(block.data, 0, 2**14))
                    return Detected(episodic.TRAITS, True, is_replay, producer)
                # package.json has a "type" too, so an unknown name alone proves nothing.
                has_context = "event" in self._format.fields or self._context & keys.keys()
                plausible |= bool(producer or (names and has_context))
        certain = len(block.numbers) >= FIRST_LINES
        return Detected(episodic.TRAITS if plausible else None, certain, producer=producer)

    def parse_blocks(self, blocks: list[Block], tz: str) -> Parsed:
        if self._parser is None:  # DuckDB is slow to import, and other formats don't need it
            from episodic_analysis.formats.episodic.reader import EpisodicParser

            self._parser = EpisodicParser(self._format, tz)
        return self._parser.parse(blocks)
