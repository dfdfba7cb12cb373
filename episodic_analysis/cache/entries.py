"""The cache: one folder for each set of paths, brought up to date by parsing only what is new.

Files in it are never changed, and a manifest that is replaced in one step says which of them
count. So a process killed at any moment leaves the last complete state.
"""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import platformdirs
import pyarrow as pa
import xxhash
from filelock import FileLock, Timeout
from tqdm import tqdm

from episodic_analysis.cache import bundles, parsing, parts
from episodic_analysis.cache.parts import StoredPart
from episodic_analysis.cache.summary import summarise
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.paths import local_path
from episodic_analysis.readers.discovery import Found, Selection
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.recording.files import replacing
from episodic_analysis.tables.derive import derive
from episodic_analysis.tables.events.ordering import assign_runs
from episodic_analysis.version import __version__

UNUSED_DAYS = 30
MANIFEST, _SOURCES, _LOCK = "manifest", "sources", "lock"
_SMALL_BATCH_EVENTS, _SMALL_BATCHES = 2_000, 16
_LONG_LOAD_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Request:
    selection: Selection
    format: Format
    tz: str
    prices: dict[str, dict[str, float]]


class Manifest(msgspec.Struct):
    files: dict[str, FileState] = {}
    batches: list[parsing.StoredBatch] = []
    parts: list[StoredPart] = []
    copies: set[str] = set()
    unknown: set[str] = set()
    interleaved: dict[str, int] = {}
    prices: dict[str, dict[str, float]] = {}
    summary: str = ""


@dataclass(frozen=True)
class Loaded:
    files: dict[str, FileState]
    parts: list[bundles.Bundle]
    summary: bundles.Bundle


def cache_root() -> Path:
    chosen = os.environ.get("EPISODIC_CACHE_DIR")
    root = local_path(chosen) if chosen else platformdirs.user_cache_path("episodic-analysis")
    return root.absolute() / "episodic-tables"


def load(request: Request, keep: bool) -> Loaded:
    root = os.path.join(cache_root(), "")  # noqa: PTH118
    found = [file for file in request.selection.files() if not file.path.startswith(root)]
    try:
        with _entry(request) if keep else TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            try:
                old = msgspec.msgpack.decode(Path(folder, MANIFEST).read_bytes(), type=Manifest)
                return _refresh(Path(folder), old, request, found)
            except (FileNotFoundError, msgspec.DecodeError, pa.ArrowInvalid):  # new, or damaged
                return _refresh(Path(folder), Manifest(), request, found)
    except OSError as error:
        raise EpisodicError(
            f"Can't write the cache: {error}. Set EPISODIC_CACHE_DIR to a folder that has room."
        ) from None


def entries() -> list[Path]:
    return sorted(
        path.parent for path in cache_root().glob(f"*/{_LOCK}") if (path.parent / _SOURCES).exists()
    )


def discard(entry: Path, wait: bool = True) -> None:
    """Empty one folder of the cache. Its lock stays, since another process may be waiting on it."""
    with suppress(Timeout), FileLock(entry / _LOCK, timeout=-1 if wait else 0, mode=0o600):
        _sweep(entry, keep=set())


@contextmanager
def _entry(request: Request) -> Iterator[Path]:
    key = (request.selection.patterns, repr(request.format), request.tz, _versions())
    cache_root().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = cache_root() / xxhash.xxh3_128_hexdigest(ascii(key).encode())
    for path in (cache_root(), folder):
        path.mkdir(mode=0o700, exist_ok=True)
    with FileLock(folder / _LOCK, mode=0o600):
        os.utime(folder)
        yield folder


@cache
def _versions() -> str:
    """What the contents depend on. In a checkout the code changes while its version doesn't."""
    package = Path(__file__).parent.parent
    code = b"".join(path.read_bytes() for path in sorted(package.rglob("*.py")))
    libraries = map(version, ("genai-prices", "duckdb"))
    return " ".join([__version__, xxhash.xxh3_64_hexdigest(code), *libraries])


def _refresh(folder: Path, old: Manifest, request: Request, found: list[Found]) -> Loaded:
    new = old
    unchanged = [f for f in found if f.name in old.files and old.files[f.name].is_current(f.stamp)]
    if not (
        old.summary
        and len(found) == len(unchanged) == len(old.files)
        and old.prices == request.prices
    ):
        new = _read_changes(folder, old, request, found)
        _derive_changes(folder, old, new, request)
        pa.default_memory_pool().release_unused()  # DuckDB, which comes next, has its own
        bundles.write_private(folder / _SOURCES, b"\0".join(s.path for s in new.files.values()))
        with replacing(folder / MANIFEST) as file:
            file.write(msgspec.msgpack.encode(new))
        names = {stored.name for stored in new.batches} | {stored.name for stored in new.parts}
        _sweep(folder, keep=names | {new.summary, MANIFEST, _SOURCES})
        if folder.parent == cache_root():
            _forget_elsewhere(
                folder, {old.files[name].path for name in old.files.keys() - new.files.keys()}
            )
    stored = [bundles.read(folder / part.name) for part in new.parts]
    return Loaded(new.files, stored, bundles.read(folder / new.summary))


def _read_changes(folder: Path, old: Manifest, request: Request, found: list[Found]) -> Manifest:
    files, unread = {}, []
    kept = dict.fromkeys(old.files.keys() - {file.name for file in found}, 0)
    for path, name, stamp, expected in map(msgspec.structs.astuple, found):
        state = old.files.get(name)
        if state is None or not state.is_current(stamp):
            if state is None or not state.only_grew():
                state = FileState(os.fsencode(path), name, stamp, expected)
            if name in old.files:
                kept[name] = state.whole_lines
            state.stamp = stamp
            unread.append(state)
        files[name] = state
    batches = _without_dropped_lines(folder, old.batches, kept)
    size = sum(map(parsing.unread_bytes, unread))
    with _progress("Reading", size, "B", size > _LONG_LOAD_BYTES) as bar:
        added, states = parsing.parse(folder, unread, request.format, request.tz, bar.update)
    files |= {state.name: state for state in states}
    batches += added
    added, states = parsing.parse_rotated(folder, files, request.format, request.tz)
    if states:
        files |= {state.name: state for state in states}
        batches = _without_dropped_lines(folder, batches, {s.name: 0 for s in states}) + added
    return Manifest(files, batches, prices=request.prices)


def _without_dropped_lines(
    folder: Path, stored: list[parsing.StoredBatch], kept: dict[str, int]
) -> list[parsing.StoredBatch]:
    """Keep only so many lines of each file in `kept`, and merge batches that are small."""

    def outdated(batch: parsing.StoredBatch) -> bool:
        return any(batch.last_lines[n] > kept[n] for n in batch.last_lines.keys() & kept.keys())

    def survives(batch: parsing.StoredBatch) -> bool:
        return any(kept.get(name, 1) > 0 for name in batch.last_lines)

    batches = [batch for batch in stored if survives(batch)]
    small = [batch for batch in batches if batch.events < _SMALL_BATCH_EVENTS]
    if len(small) > _SMALL_BATCHES:
        batches = [b for b in batches if b not in small] + [parsing.combine(folder, small, kept)]
    return [parsing.combine(folder, [b], kept) if outdated(b) else b for b in batches]


def _derive_changes(folder: Path, old: Manifest, new: Manifest, request: Request) -> None:
    batches = {batch.name: bundles.read(folder / batch.name) for batch in new.batches}
    index = parts.Index(batches, new.files.values())
    new.copies, new.unknown, new.interleaved = index.copies, index.unknown, index.interleaved
    recount = (old.copies ^ new.copies) | (old.unknown ^ new.unknown)
    recount |= {name for name, _ in old.interleaved.items() ^ new.interleaved.items()}
    added = batches.keys() - {batch.name for batch in old.batches}
    reusable = old.parts if old.prices == new.prices else []
    kept, plans = index.plan(folder, reusable, added, recount)
    size = sum(plan.events for plan in plans)
    with _progress("Building tables", size, " events", size > parts.EVENTS_A_PART * 2) as bar:

        def build(plan: parts.Plan) -> StoredPart:
            events = parts.events_of(folder, plan, new.copies | new.unknown)
            assign_runs(events, index.roots)
            cumulative = request.format.cumulative
            tables = derive(events, request.tz, new.prices, cumulative, new.interleaved)
            name = bundles.write(folder, tables | {"members": pa.table({"run_id": plan.runs})})
            bar.update(plan.events)
            return StoredPart(name, plan.events, plan.batches)

        new.parts = kept + parsing.in_threads(build, plans)
    stored = [bundles.read(folder / part.name) for part in new.parts]
    summary = summarise(new.files.values(), index, stored)
    new.summary = bundles.write(folder, summary)


def _progress(what: str, size: int, unit: str, long: bool) -> "tqdm[None]":
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    hidden = not (long and watched)
    return tqdm(desc=what, total=size, unit=unit, unit_scale=True, leave=False, disable=hidden)  # type: ignore[return-value]


def _sweep(folder: Path, keep: set[str]) -> None:
    for name in sorted(
        {path.name for path in folder.iterdir()} - keep - {_LOCK}, key=MANIFEST.__ne__
    ):
        with suppress(OSError):  # Windows keeps a file that is mapped; a later sweep gets it
            (folder / name).unlink()


def _forget_elsewhere(own: Path, gone: set[bytes]) -> None:
    """Empty the other folders that are out of use, or that remember a file which is no more."""
    for entry in entries():
        with suppress(OSError):
            if entry == own:
                continue
            paths = (entry / _SOURCES).read_bytes().split(b"\0")
            if entry.stat().st_mtime < time.time() - UNUSED_DAYS * 86_400:
                shutil.rmtree(entry)
            elif gone.intersection(paths) or not any(map(os.path.exists, paths)):
                discard(entry, wait=False)
