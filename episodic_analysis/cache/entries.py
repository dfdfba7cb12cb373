"""The cache: one folder for each set of paths, brought up to date by parsing only what is new.

Files in it are never changed, and a manifest that is replaced in one step says which of them
count. So a process killed at any moment leaves the last complete state.
"""

import os
import shutil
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

from episodic_analysis.cache import bundles
from episodic_analysis.cache.manifest import Manifest as Manifest
from episodic_analysis.cache.manifest import Request
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import local_path, replacing
from episodic_analysis.readers.discovery import Found
from episodic_analysis.readers.file_state import FileState

UNUSED_DAYS = 30
MANIFEST, _SOURCES, _LOCK = "manifest", "sources", "lock"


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
    code = xxhash.xxh3_64()
    for folder, _, names in sorted(os.walk(Path(__file__).parent.parent)):
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(f"{folder}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                code.update(file.read())
    return " ".join([code.hexdigest(), *map(version, ("genai-prices", "duckdb"))])


def _refresh(folder: Path, old: Manifest, request: Request, found: list[Found]) -> Loaded:
    new = old
    if not _is_current(old, request, found):
        from episodic_analysis.cache.updating import update  # this imports every format

        new = update(folder, old, request, found)
        with replacing(folder / _SOURCES) as file:
            file.write(b"\0".join(state.path for state in new.files.values()))
        with replacing(folder / MANIFEST) as file:
            file.write(msgspec.msgpack.encode(new))
        names = {stored.name for stored in new.batches} | {stored.name for stored in new.parts}
        _sweep(folder, keep=names | {new.summary, MANIFEST, _SOURCES})
        if folder.parent == cache_root():
            gone = old.files.keys() - new.files.keys()
            _forget_elsewhere(folder, {old.files[name].path for name in gone})
    parts = [bundles.read(folder / part.name) for part in new.parts]
    return Loaded(new.files, parts, bundles.read(folder / new.summary))


def _is_current(old: Manifest, request: Request, found: list[Found]) -> bool:
    if not old.summary or old.prices != request.prices or len(found) != len(old.files):
        return False
    return all(f.name in old.files and old.files[f.name].is_current(f.stamp) for f in found)


def _sweep(folder: Path, keep: set[str]) -> None:
    """Delete the other files, the manifest first."""
    for path in sorted(folder.iterdir(), key=lambda path: path.name != MANIFEST):
        if path.name not in keep and path.name != _LOCK:
            with suppress(OSError):  # Windows keeps a file that is mapped; a later sweep gets it
                path.unlink()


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
