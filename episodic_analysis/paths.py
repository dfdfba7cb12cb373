"""Paths that users give, and files that only their owner may read."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from episodic_analysis.exceptions import EpisodicError

# One slash is enough, because pathlib has already turned "s3://bucket" into "s3:/bucket".
# A scheme has two letters or more, so "C:/logs" is no URL.
_URL = re.compile(r"\s*(?:\w+::)*([A-Za-z][A-Za-z0-9+.-]+):[/\\]")
_START_BYTES = 64


def local_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`, and refuse a URL, which would be taken for a folder named like `s3:`."""
    if url := _URL.match(os.fspath(path)):
        # The rest of a URL can hold a password, so it is not shown.
        raise EpisodicError(
            f"{url[1]}://... is a URL, and only local paths work. "
            "Use a local folder, and sync it or mount the remote one there."
        )
    return Path(path).expanduser()


def owner_only(path: str | os.PathLike[str], flags: int) -> int:
    """An `opener` for `open`: a file that it creates can be read only by its owner."""
    return os.open(path, flags, 0o600)


@contextmanager
def replacing(path: Path, draft_suffix: str = "") -> Iterator[BinaryIO]:
    """Write a file that only its owner can read. A kill leaves the old file or the new one."""
    descriptor, draft = tempfile.mkstemp(draft_suffix, ".", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def require_replaceable(path: Path, kind: str, is_kind: Callable[[bytes], bool]) -> None:
    """Refuse to overwrite anything but a file of the same kind, judged by its first bytes."""
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if is_kind(file.read(_START_BYTES)):
                return
    raise EpisodicError(f"{path} is not {kind}, so it is left alone. Give another name.")
