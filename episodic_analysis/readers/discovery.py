"""Find the files in the paths, folders and globs that a user gives."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import msgspec

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import local_path

Stamp = tuple[int, int, int, int]  # size, modified, changed, inode
ARCHIVE_MARKER = "episodic-archive.json"

# Claude Code keeps large results in tool-results, and a Recorder its markers in .provisional.
_SKIPPED_FOLDERS = {
    ".git",
    ".ipynb_checkpoints",
    ".venv",
    "__pycache__",
    "node_modules",
    "tool-results",
    ".provisional",
}
_DETAIL_FILES = (".detail.jsonl", ".detail.jsonl.gz", ".detail.jsonl.zst")
_LOG_NAME = re.compile(r"\.(jsonl|ndjson)([.-][\w-]+)*$", re.IGNORECASE)
_WILDCARD = re.compile(r"[*?[]")


class Found(msgspec.Struct, gc=False):
    path: str
    name: str  # relative to the folder that holds everything asked for
    stamp: Stamp
    expected: bool  # named by the user or like a log, so a fault in it is worth reporting


@dataclass(frozen=True)
class Selection:
    """Files, folders and globs, made absolute."""

    patterns: tuple[str, ...]
    root: Path

    @classmethod
    def of(cls, paths: Sequence[str | os.PathLike[str]]) -> "Selection":
        patterns = sorted({os.path.abspath(local_path(path)) for path in paths})  # noqa: PTH100
        return cls(tuple(patterns), Path(os.path.commonpath([_folder(p) for p in patterns])))

    def files(self) -> list[Found]:
        """List each file once, however many paths and links lead to it."""
        seen: set[object] = set()
        prefix = len(os.path.join(self.root, ""))  # noqa: PTH118
        found = []
        for pattern in self.patterns:
            named = os.path.lexists(pattern)
            if not (matches := [pattern] if named else _matches(pattern)):
                raise EpisodicError(f"No such file or folder: {pattern}")
            for path, status in _walk(matches, seen):
                # A Recorder's detail is read with its run. A workflow's journal is not a log.
                if path.endswith(_DETAIL_FILES) or (
                    path.endswith("journal.jsonl") and "subagents" in path
                ):
                    continue
                name = path[prefix:].encode(errors="backslashreplace").decode()
                stamp = stamp_of(status)
                expected = path.endswith(".jsonl") or path == pattern or _LOG_NAME.search(name)
                is_macos_metadata = path.rpartition(os.sep)[2].startswith("._")
                found.append(Found(path, name, stamp, bool(expected) and not is_macos_metadata))
        return found


def stamp_of(status: os.stat_result) -> Stamp:
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def _folder(pattern: str) -> Path:
    path = Path(pattern)
    if path.exists():
        return path if path.is_dir() else path.parent
    return Path(*takewhile(lambda part: not _WILDCARD.search(part), path.parent.parts))


def _matches(pattern: str) -> list[str]:
    # The folders that exist are meant literally, whatever characters their names hold.
    base = next(parent for parent in Path(pattern).parents if parent.exists())
    rest = str(Path(pattern).relative_to(base))
    return sorted(str(base / match) for match in glob.glob(rest, root_dir=base, recursive=True))  # noqa: PTH207


def _walk(paths: list[str], seen: set[object]) -> Iterator[tuple[str, os.stat_result]]:
    # Strings and os calls: pathlib would double the time of a cached load of many files.
    pending = paths[::-1]
    while pending:
        path = pending.pop()
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:  # a dangling link, or a file rotated away just now
            continue
        identity = (status.st_dev, status.st_ino) if status.st_ino else path
        if identity in seen:
            continue
        seen.add(identity)
        if stat.S_ISREG(status.st_mode):
            yield path, status
        elif stat.S_ISDIR(status.st_mode):
            try:
                names = set(os.listdir(path)) - _SKIPPED_FOLDERS  # noqa: PTH208
            except OSError:
                yield path, status  # reading it fails too, and becomes a problem row
                continue
            if ARCHIVE_MARKER in names:
                continue
            folder = os.path.join(path, "")  # noqa: PTH118
            pending += [folder + name for name in sorted(names, reverse=True)]
