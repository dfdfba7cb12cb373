"""What an archive's folder holds, and reading it.

episodic-archive.json                     the format, the settings, and the current segments
<kind>/ended_on=<day>/<segment>.parquet   never changed, once written
"""

import os
from collections.abc import Collection, Iterable
from datetime import date, datetime
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from numpy.typing import ArrayLike

from episodic_analysis.archive.storage.batches import OF_RUNS, TYPES, Batch, Entry, conformed
from episodic_analysis.archive.storage.tiers import Tiers
from episodic_analysis.archive.storage.upgrades import changed_since, upgraded
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.readers.discovery import ARCHIVE_MARKER

FORMAT = 2


class Segment(msgspec.Struct, frozen=True):
    """Whole runs and log files that ended on one day (UTC), in one Parquet file per kind."""

    name: str
    day: date
    checksums: dict[str, str]  # by kind
    events: int
    labels: list[str]
    first_at: datetime | None
    last_at: datetime | None
    # Short hashes of its ids, and of the first events that each run may share with another.
    # They let an add open only the segments that concern it.
    lookup: bytes = msgspec.field(name="clues")
    revision: int = 0  # how many of the `UPGRADES` its tables have had
    has_format_1_runs: bool = True

    def path(self, kind: str) -> str:
        return f"{kind}/ended_on={self.day}/{self.name}.parquet"


class _Version(msgspec.Struct):
    format: int


class Catalog(_Version):
    key_id: str | None = None
    tiers: Tiers = Tiers()
    segments: list[Segment] = []


class Contents:
    """An archive as its catalog had it at one moment."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.catalog = folder, read_catalog(folder)
        self._pinned: dict[str, pa.Buffer] = {}

    @classmethod
    def pinned(cls, folder: Path, kinds: Collection[str] = TYPES) -> "Contents":
        """Needs no lock: a memory map stays valid after a writer has deleted its file."""
        while True:
            contents = cls(folder)
            segments = contents.catalog.segments
            paths = [s.path(kind) for s in segments for kind in s.checksums if kind in kinds]
            try:
                contents._pinned = {path: contents._mapped(path) for path in paths}
                return contents
            except EpisodicError:
                if read_catalog(folder) == contents.catalog:  # else a writer has changed it
                    raise

    def having(self, kind: str) -> list[Segment]:
        return [segment for segment in self.catalog.segments if kind in segment.checksums]

    def segments_with(self, wanted: np.ndarray) -> list[Segment]:
        """The segments that have one of these `lookup_hashes`."""
        segments = self.catalog.segments
        held = np.frombuffer(b"".join(segment.lookup for segment in segments), "<u4")
        owner = np.repeat(np.arange(len(segments)), [len(s.lookup) // 4 for s in segments])
        hit = pc.is_in(held, pa.array(wanted)).to_numpy(zero_copy_only=False)
        return [segments[i] for i in np.unique(owner[hit])]

    def data(self, segment: Segment, kind: str) -> pa.Buffer:
        path = segment.path(kind)
        data = self._pinned.get(path) or self._mapped(path)
        if checksum(data) != segment.checksums[kind]:
            raise _damaged(self.folder / path, "it is not as it was written")
        return data

    def read(self, segment: Segment, kinds: Collection[str] = TYPES) -> Batch:
        """Some of a segment's tables, with the columns that this version has."""
        if not changed_since(segment.revision, kinds):
            return self._read_as_stored(segment, kinds)
        stored = self._read_as_stored(segment, {*kinds, *OF_RUNS})
        return upgraded(stored, segment.revision).kinds(*kinds)

    def entries(self, segments: Iterable[Segment]) -> dict[str, Entry]:
        """The ledger of these segments, by id."""
        return Batch.joined(*(self.read(segment, ["ledger"]) for segment in segments)).entries()

    def _read_as_stored(self, segment: Segment, kinds: Collection[str]) -> Batch:
        files = {k: pq.ParquetFile(self.data(segment, k)) for k in segment.checksums if k in kinds}
        return Batch({kind: conformed(kind, file.read()) for kind, file in files.items()})

    def _mapped(self, path: str) -> pa.Buffer:
        try:
            with pa.memory_map(str(self.folder / path)) as file:
                return file.read_buffer()
        except OSError as error:
            why = "it is missing" if isinstance(error, FileNotFoundError) else error
            raise _damaged(self.folder / path, why) from None


def is_archive(folder: Path) -> bool:
    return os.path.isfile(folder / ARCHIVE_MARKER)  # noqa: PTH113  (pathlib raises without permission)


def read_catalog(folder: Path) -> Catalog:
    try:
        data = (folder / ARCHIVE_MARKER).read_bytes()
        if (version := msgspec.json.decode(data, type=_Version).format) > FORMAT:
            raise EpisodicError(
                f"The archive in {folder} has format {version}, and this version reads up to "
                f"{FORMAT}. Upgrade episodic-analysis."
            )
        return msgspec.json.decode(data, type=Catalog)
    except (FileNotFoundError, NotADirectoryError):
        raise EpisodicError(f"There is no archive in {folder}. Add logs to start one.") from None
    except PermissionError:
        raise EpisodicError(f"You may not read the archive in {folder}. Ask its owner.") from None
    except (OSError, msgspec.DecodeError, UnicodeDecodeError) as error:
        raise _damaged(folder / ARCHIVE_MARKER, error) from None


def lookup_hashes(ids: Iterable[str], event_ids: ArrayLike = ()) -> np.ndarray:
    hashes = [xxhash.xxh32_intdigest(name.encode()) for name in ids]
    return np.append(np.array(hashes, np.int64), np.asarray(event_ids, np.int64)).astype("<u4")


def checksum(data: pa.Buffer) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def _damaged(path: Path, why: object) -> EpisodicError:
    return EpisodicError(
        f"Can't read {path}: {why}. If the archive is being copied, let that finish; "
        "else restore the file from a backup."
    )
