"""Write a file that holds, or will hold, the logs' text."""

from pathlib import Path

from episodic_analysis.paths import replacing


def write_privately(path: Path, text: str) -> None:
    """Only its owner can read the file, and it is replaced in one step."""
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))
