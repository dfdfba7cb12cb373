"""Save a page that quotes the logs."""

import os
from pathlib import Path

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import local_path
from episodic_analysis.recording.files import replacing

_PAGE_START = b"<!doctype html"


def save_page(path: str | os.PathLike[str], page: str) -> Path:
    """Only its owner can read the file, and it is replaced in one step."""
    target = local_path(path).resolve()
    require_replaceable(target)
    with replacing(target) as file:
        file.write(page.encode(errors="replace"))
    return target


def require_replaceable(path: Path) -> None:
    """Only an HTML page may be replaced, so that no log or notebook is ever overwritten."""
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise EpisodicError(f"Can't write in {path.parent}: it must be a folder of yours.")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(len(_PAGE_START)).lower()
        if start == _PAGE_START or (not start and path.suffix == ".html"):
            return
    raise EpisodicError(f"{path} is not a page, so it is left alone. Give another name.")
