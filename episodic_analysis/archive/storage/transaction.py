"""Changing an archive, all or nothing.

New files are written beside the old, and take effect once a new catalog lists them. A journal names
every file that a change creates or retires, so that the next writer can clean up after a kill
without looking at the rest.
"""

import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from filelock import FileLock

from episodic_analysis.archive.storage.batches import TYPES, Batch, base_id, conformed, runs_of
from episodic_analysis.archive.storage.catalog import (
    FORMAT,
    Catalog,
    Contents,
    Segment,
    checksum,
    is_archive,
    lookup_hashes,
    read_catalog,
)
from episodic_analysis.archive.storage.upgrades import UPGRADES
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import owner_only
from episodic_analysis.readers.discovery import ARCHIVE_MARKER

_LOCK, _JOURNAL, _DRAFT = ".lock", ".journal", ".draft"
_OURS = re.compile(r"\w+/ended_on=[\d-]+/\w+\.parquet")
_SMALL_SEGMENT = 50_000  # events
_INDEXED_EVENTS = 3


class Transaction(Contents):
    def put(self, day: date, batch: Batch) -> None:
        """Store whole runs and files. They join the day's small segment, so that files stay few."""
        if not len(batch["ledger"]):
            return
        for small in [s for s in self.catalog.segments if s.day == day]:
            if small.events < _SMALL_SEGMENT:
                batch = Batch.joined(self.read(small), batch)
                self.retire(small)
        ledger, history = batch["ledger"], batch["history"]
        firsts = history["event_id"].to_numpy()[runs_of(history).position() < _INDEXED_EVENTS]
        entries = batch.entries().values()
        ids = {name for entry in entries for name in (entry.id, *entry.aliases)}
        segment = Segment(
            name=uuid.uuid4().hex,
            day=day,
            checksums={},
            events=len(batch["events"]),
            labels=[name for name in batch["runs"].column_names if name not in TYPES["runs"]],
            first_at=pc.min(ledger["started_at"]).as_py(),
            last_at=pc.max(ledger["ended_at"]).as_py(),
            lookup=lookup_hashes(sorted(ids | set(map(base_id, ids))), firsts).tobytes(),
            revision=len(UPGRADES),
            has_format_1_runs=any(entry.from_format_1 for entry in entries),
        )
        kinds = [kind for kind in TYPES if len(batch[kind])]
        self._note(map(segment.path, kinds))
        for kind in kinds:
            sink = pa.BufferOutputStream()
            pq.write_table(
                conformed(kind, batch[kind]), sink, compression="zstd", store_schema=False
            )
            segment.checksums[kind] = checksum(data := sink.getvalue())
            _write(self.folder / segment.path(kind), memoryview(data))
        self.catalog.segments.append(segment)
        self.catalog.format = FORMAT

    def upgrade(self) -> None:
        """Write older segments again, so that readers need not upgrade them each time."""
        outdated = [s for s in self.having("runs") if s.revision < len(UPGRADES)]
        for segment in outdated:
            self.retire(segment)
        for segment in outdated:  # its files stay until the transaction ends
            self.put(segment.day, self.read(segment))

    def retire(self, segment: Segment) -> None:
        self._note(map(segment.path, segment.checksums))
        self.catalog.segments = [s for s in self.catalog.segments if s is not segment]

    def _note(self, paths: Iterable[str]) -> None:
        with open(self.folder / _JOURNAL, "a", opener=owner_only) as file:
            file.write("".join(f"\n{path}" for path in paths))


@contextmanager
def writing(folder: Path, create: bool = False) -> Iterator[Transaction]:
    """Wait for other writers, then commit unless the block raises."""
    try:
        if not is_archive(folder):
            if create:
                _prepare(folder)
            else:
                read_catalog(folder)  # raises, with the reason
        with FileLock(folder / _LOCK, mode=0o600):
            if not is_archive(folder):
                _commit(folder, Catalog(FORMAT))
            _clean_up(folder)
            try:
                transaction = Transaction(folder)
                before = msgspec.json.encode(transaction.catalog)
                yield transaction
                transaction.catalog.segments.sort(key=lambda segment: segment.day)
                if msgspec.json.encode(transaction.catalog) != before:
                    _commit(folder, transaction.catalog)
            finally:
                _clean_up(folder)
    except OSError as error:
        raise EpisodicError(
            f"Can't write to the archive in {folder}: {error.strerror or error}. "
            "It has lost nothing; fix that and run this again."
        ) from None


def _prepare(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    names = {path.name for path in folder.iterdir() if not path.name.startswith(".")}
    if names - {"lost+found"} and not is_archive(folder):
        raise EpisodicError(f"{folder} holds other files. Give the archive a folder of its own.")
    folder.chmod(0o700)


def _commit(folder: Path, catalog: Catalog) -> None:
    _write(draft := folder / _DRAFT, msgspec.json.encode(catalog))
    draft.replace(folder / ARCHIVE_MARKER)
    _sync(folder)


def _clean_up(folder: Path) -> None:
    """Delete the files that the journal names and the catalog doesn't."""
    (folder / _DRAFT).unlink(missing_ok=True)
    if not (journal := folder / _JOURNAL).exists():
        return
    kept = {segment.name for segment in read_catalog(folder).segments}
    # Windows keeps a file that is mapped; a later writer deletes it.
    with suppress(PermissionError):
        for path in map(folder.joinpath, filter(_OURS.fullmatch, journal.read_text().split())):
            if path.stem not in kept:
                path.unlink(missing_ok=True)
                with suppress(OSError):  # only an empty folder goes
                    path.parent.rmdir()
        journal.unlink()


def _write(path: Path, data: bytes | memoryview) -> None:
    """The file is on the disk before anything refers to it."""
    for folder in (path.parent.parent, path.parent):
        if not folder.exists():
            folder.mkdir(0o700)
            _sync(folder.parent)
    with open(path, "wb", opener=owner_only) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    _sync(path.parent)


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
