"""What has been read of a file, and what is needed to continue when the file grows."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from episodic_analysis.readers.discovery import Stamp, stamp_of
from episodic_analysis.readers.run_boundaries import RunsSoFar


class FileState(msgspec.Struct, array_like=True, gc=False):
    path: bytes
    name: str
    stamp: Stamp
    expected: bool
    format: str | None = None
    producer: str | None = None  # the program that wrote it, where no format reads that
    understood: bool = False  # it has a known event or field
    is_replay: bool = False
    unpacking_failed: bool = False  # a lock can pass without any change to the file
    resumable: bool = False
    companions: tuple[tuple[bytes, Stamp | None], ...] = ()  # other files that its format reads
    lines: int = 0
    continued: int = 0  # lines that only continue a record
    events: int = 0  # of its whole lines
    whole_lines: int = 0
    whole_bytes: int = 0
    whole_digest: int = 0
    size: int = 0  # as `whole_bytes`, with the unfinished line
    digest: int = 0
    checkpoints: tuple[tuple[int, int], ...] = ()  # line, byte
    runs: RunsSoFar = msgspec.field(default_factory=RunsSoFar)
    clocks: dict[str, float] = {}  # for `clock_changes`

    def unread(self) -> "FileState":
        """The same file, to be read from its start."""
        return FileState(self.path, self.name, self.stamp, self.expected)

    def note_companions(self, paths: Iterable[Path]) -> None:
        self.companions = tuple((path, _stamp(path)) for path in map(os.fsencode, paths))

    def content(self) -> tuple[object, ...]:
        """Equal for copies. The same bytes beside other companions can give other events."""
        return (self.size, self.digest, *(path for path, stamp in self.companions if stamp))

    def is_current(self, stamp: Stamp) -> bool:
        """Whether the file, which has this stamp now, and its companions are as they were read."""
        if stamp != self.stamp or self.unpacking_failed:
            return False
        return not self.companions or self.same_companions()

    def same_companions(self) -> bool:
        return all(_stamp(path) == stamp for path, stamp in self.companions)

    def only_grew(self) -> bool:
        """Whether all that was read of the file still holds."""
        from episodic_analysis.readers.lines import LineReader  # an unchanged log needs no reader

        if not self.resumable or self.runs.provisional or not self.same_companions():
            return False
        return LineReader(os.fsdecode(self.path)).digest_of(self.whole_bytes) == self.whole_digest


def _stamp(path: bytes) -> Stamp | None:
    try:
        return stamp_of(os.stat(path))  # noqa: PTH116
    except OSError:
        return None
