"""The detail of successful runs, kept for some days in case the run is later judged a failure.

Each such run has one marker, `detail/.provisional/<the hour it expires, UTC>/<run>`. The marker
lists the run's detail files, and for each the steps that stay after that hour.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from episodic_analysis.paths import replacing
from episodic_analysis.recording.detail import keep_only
from episodic_analysis.recording.file_names import DETAIL_SUFFIX, file_stem, stored_forms
from episodic_analysis.recording.files import DAMAGED, opened

_FOLDER = ".provisional"
_HOUR = "%Y-%m-%dT%H"
KeptSteps = dict[str, list[int]]  # by the name of a detail file


class _Marker(msgspec.Struct):
    run_id: str
    files: KeptSteps


@dataclass(frozen=True)
class Provisional:
    """One run's provisional detail, with that of its subagents."""

    run_id: str
    expires_at: datetime
    files: KeptSteps
    marker: Path

    def keep(self) -> None:
        """Make the detail permanent."""
        self.marker.unlink(missing_ok=True)
        with suppress(OSError):  # other runs expire in that hour
            self.marker.parent.rmdir()

    def delete(self) -> None:
        """Delete the detail, except for the steps that every run keeps."""
        delete_detail(self.marker.parents[2], self.files)
        self.keep()


def delete_detail(detail_folder: Path, files: KeptSteps) -> None:
    for name, steps in files.items():
        if name.endswith(DETAIL_SUFFIX) and Path(name).name == name:
            for path in filter(Path.exists, stored_forms(detail_folder / name)):
                keep_only(path, set(steps))


def mark(detail_folder: Path, run_id: str, files: KeptSteps, expires_at: float) -> None:
    hour = datetime.fromtimestamp(math.ceil(expires_at / 3600) * 3600, UTC)
    folder = detail_folder / _FOLDER / hour.strftime(_HOUR)
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with replacing(folder / file_stem(run_id)) as file:
        file.write(msgspec.json.encode(_Marker(run_id, files)))


def unmark(detail_folder: Path, run_id: str) -> KeptSteps:
    """Take back the marker of a run that is being continued, and return what it listed."""
    files: KeptSteps = {}
    for folder, hour in _hours(detail_folder):
        for path in stored_forms(folder / file_stem(run_id)):
            if run := _read(path, hour):
                files |= run.files
                run.keep()
    return files


def provisional_runs(folder: Path) -> Iterator[Provisional]:
    """Find the provisional detail anywhere under a folder, expired or not."""
    for markers in sorted(folder.rglob(_FOLDER)):
        for hour_folder, hour in _hours(markers.parent):
            yield from _runs(hour_folder, hour)


def delete_expired(detail_folder: Path, now: float) -> None:
    for folder, hour in _hours(detail_folder):
        if hour.timestamp() <= now:
            for run in _runs(folder, hour):
                run.delete()


def _hours(detail_folder: Path) -> Iterator[tuple[Path, datetime]]:
    for folder in _children(detail_folder / _FOLDER):
        with suppress(ValueError):  # not one of ours
            yield folder, datetime.strptime(folder.name, _HOUR).replace(tzinfo=UTC)


def _runs(folder: Path, hour: datetime) -> Iterator[Provisional]:
    return filter(None, (_read(path, hour) for path in _children(folder)))


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def _read(path: Path, hour: datetime) -> Provisional | None:
    try:
        with opened(path) as file:
            marker = msgspec.json.decode(file.read(), type=_Marker)
    except (FileNotFoundError, msgspec.DecodeError, *DAMAGED):  # another process may have swept it
        return None
    return Provisional(marker.run_id, hour, marker.files, path)
