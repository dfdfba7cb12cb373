"""Where a run's files are.

Each recording of a run id has files of its own, so no two processes ever write to one file:

    logs/r1.jsonl      logs/detail/r1.detail.jsonl
    logs/r1.2.jsonl    logs/detail/r1.2.detail.jsonl
"""

import os
import re
from pathlib import Path

import xxhash

DETAIL_FOLDER, DETAIL_SUFFIX = "detail", ".detail.jsonl"
# Each recording of a run id numbers its steps in a range of its own, which needs no lock.
STEPS_PER_RECORDING = 10**9
COMPRESSED = (".gz", ".zst")
_SAFE = re.compile(r"(?!(?:con|prn|aux|nul|com\d|lpt\d)$)[a-z0-9][a-z0-9_-]{0,63}")


def file_stem(run_id: str, recording: int = 1) -> str:
    """Return a file name that no other run has, even on a disk that ignores case.

    >>> file_stem("r1"), file_stem("r1", 2), file_stem("../Team/R1")[:8]
    ('r1', 'r1.2', 'team-r1+')
    """
    if not _SAFE.fullmatch(run_id):
        readable = "-".join(re.findall(r"[a-z0-9]+", run_id[:48].lower()))
        digest = xxhash.xxh3_64_hexdigest(run_id.encode(errors="backslashreplace"))
        run_id = f"{readable}+{digest}"
    return run_id if recording == 1 else f"{run_id}.{recording}"


def log_path(folder: Path, run_id: str, recording: int = 1) -> Path:
    return folder / f"{file_stem(run_id, recording)}.jsonl"


def detail_path(folder: Path, run_id: str, recording: int = 1) -> Path:
    return folder / DETAIL_FOLDER / f"{file_stem(run_id, recording)}{DETAIL_SUFFIX}"


def was_recorded(folder: Path, run_id: str, recording: int) -> bool:
    """Say whether a recording has left any file."""
    paths = log_path(folder, run_id, recording), detail_path(folder, run_id, recording)
    return any(os.path.lexists(f"{path}{end}") for path in paths for end in ("", *COMPRESSED))


def stored_forms(path: Path) -> list[Path]:
    """The names that a file may have now: its own, or that of its compressed copy."""
    return [path.with_name(path.name + end) for end in ("", *COMPRESSED)]
