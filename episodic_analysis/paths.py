"""Paths that users give, and files that only their owner may read."""

import os
import re
from pathlib import Path

from episodic_analysis.exceptions import EpisodicError

# One slash is enough, because pathlib has already turned "s3://bucket" into "s3:/bucket".
# A scheme has two letters or more, so "C:/logs" is no URL.
_URL = re.compile(r"\s*(?:\w+::)*([A-Za-z][A-Za-z0-9+.-]+):[/\\]")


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
