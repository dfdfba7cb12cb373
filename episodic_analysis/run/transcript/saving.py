"""Save a page that quotes the logs."""

import os
from pathlib import Path

from episodic_analysis import paths
from episodic_analysis.exceptions import EpisodicError

_PAGE_START = b"<!doctype html"


def save_page(path: str | os.PathLike[str], page: str) -> Path:
    """Only its owner can read the file, and it is replaced in one step."""
    target = paths.local_path(path).resolve()
    require_replaceable(target)
    with paths.replacing(target) as file:
        file.write(page.encode(errors="replace"))
    return target


def require_replaceable(path: Path) -> None:
    """Only an HTML page may be replaced, so that no log or notebook is ever overwritten."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise EpisodicError(f"Can't write in {path.parent}: it must be a folder of yours.")

    def is_page(start: bytes) -> bool:
        return start.lower().startswith(_PAGE_START) or (not start and path.suffix == ".html")

    paths.require_replaceable(path, "a page", is_page)
