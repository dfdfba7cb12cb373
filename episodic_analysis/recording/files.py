"""Writing a recording's files, so that a kill loses nothing that was written."""

import gzip
import re
import sys
import zlib
from contextlib import suppress
from io import FileIO
from itertools import count
from pathlib import Path
from typing import IO, Any

from episodic_analysis.paths import owner_only
from episodic_analysis.recording.file_names import (
    STEPS_PER_RECORDING,
    detail_path,
    log_path,
    was_recorded,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# What reading a compressed file raises where it was cut short or damaged.
DAMAGED = (EOFError, gzip.BadGzipFile, zlib.error, zstd.ZstdError)


class Appender:
    """Hands each line to the operating system at once. Opens its file when it first has to."""

    def __init__(self, path: Path, private: bool = False) -> None:
        self.path = path
        self._private = private
        self._file: FileIO | None = None
        self._ends_mid_line = False

    def open(self, mode: str = "a") -> FileIO:
        self.path.parent.mkdir(0o700 if self._private else 0o777, parents=True, exist_ok=True)
        self._file = FileIO(self.path, mode, opener=owner_only if self._private else None)
        return self._file

    def write(self, line: bytes) -> None:
        file = self._file or self.open()
        # A full disk can cut a line short. The next line must not be joined to it.
        rest = b"\n" + line if self._ends_mid_line else line
        while rest:
            rest = rest[file.write(rest) :]
            self._ends_mid_line = bool(rest)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class RunFiles:
    """The first pair of files that no other recording of the run id has taken."""

    def __init__(self, folder: Path, run_id: str, after: int = 0) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for recording in count(after + 1):
            if not was_recorded(folder, run_id, recording):
                self.skeleton = Appender(log_path(folder, run_id, recording))
                with suppress(FileExistsError):  # another process was quicker
                    self.skeleton.open("x")
                    break
        self.recording = recording
        self.detail = Appender(detail_path(folder, run_id, recording), private=True)
        self.last_step = (recording - 1) * STEPS_PER_RECORDING
        self.last_turn = _last_turn(log_path(folder, run_id, recording - 1)) if recording > 1 else 0

    def close(self) -> None:
        self.skeleton.close()
        self.detail.close()


def opened(path: Path) -> IO[bytes]:
    """Open a file to read it, whether or not it has been compressed."""
    codec = codec_of(path)
    file: IO[bytes] = codec.open(path) if codec else path.open("rb")
    return file


def codec_of(path: Path) -> Any:
    """The module that compresses files with this suffix, or None."""
    return {".gz": gzip, ".zst": zstd}.get(path.suffix)


def _last_turn(path: Path) -> int:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 65_536))
            return max(map(int, re.findall(rb'"turn":(\d+)', file.read())), default=0)
    except OSError:
        return 0
