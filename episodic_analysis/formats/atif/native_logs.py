"""The log that an agent wrote in its own format, which Harbor keeps in the trial's folder."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from episodic_analysis.readers.lines import LineReader
from episodic_analysis.readers.records import Reader, first_records, source_of

_SUFFIXES = (".jsonl", ".json", ".txt", ".log", ".db", ".gz", ".zst")


def candidates(folder: Path) -> list[Path]:
    """List the files that may be the log. Each agent chooses its name and its subfolder."""
    files = [path for path in folder.rglob("*") if path.suffix in _SUFFIXES and path.is_file()]
    return sorted(files, key=lambda path: (len(path.parts), path))


def native_run_id(folder: Path, readers: Sequence[Reader]) -> str | None:
    """Return the id of the main agent's run, in the first file that one of the readers knows."""
    for path in candidates(folder):
        if reader := _reader_of(path, readers):
            blocks = LineReader(str(path), unpack=reader.unpack).blocks()
            events = reader.read(source_of(str(path), blocks))
            first = next((event for event in events if not event.agent), None)
            if first and not first.parent_run_id:
                return first.run_id
    return None


def _reader_of(path: Path, readers: Sequence[Reader]) -> Reader | None:
    for block in islice(LineReader(str(path), block_bytes=2**20).blocks(), 1):
        for reader in readers:
            if reader.recognises_file and reader.recognises_file(path, block.data):
                return reader
        for record in first_records(block):
            for reader in readers:
                if reader.recognises(record):
                    return reader
    return None
