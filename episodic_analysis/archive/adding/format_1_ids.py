"""Recognizing the runs that format 1 stored under other ids than a log now gives them.

It named a run without an id after its file, split such a run where the file was rotated, joined
the runs that share a logged id, and did not link every subagent to its parent.
"""

import re
from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import xxhash

from episodic_analysis.archive.adding.same_run import Steps, View, overlaps, stored_views
from episodic_analysis.archive.storage.batches import Batch, Entry, base_id
from episodic_analysis.archive.storage.catalog import Contents, Segment

_NAMED_AFTER_FILE = re.compile(r".*-[\da-f]{10}").fullmatch
_NAMED_AFTER_CONTENT = re.compile(r"run-[\da-f]{12}(?:@.*)?").fullmatch
# Format 1 read a time in the hour that repeats when clocks go back as the earlier one.
_HOUR = timedelta(hours=1)


class Format1Runs:
    """The runs from format 1 that a batch may hold again."""

    def __init__(self, archive: Contents, batch: Batch, root: Path) -> None:
        self._archive, self._batch, self._root = archive, batch, root
        self._segments = segments_near(archive, batch)
        held = archive.entries(self._segments)
        self.entries = {name: entry for name, entry in held.items() if entry.from_format_1}
        self._views: dict[str, View] = {}
        self._index: dict[object, list[str]] = defaultdict(list)

    def read(self) -> None:
        """Index the runs by their events' places and content, or else by their start and end."""
        runs = {name: entry for name, entry in self.entries.items() if entry.is_run and entry.size}
        self._views = stored_views(self._archive, self._segments, runs)
        for name in filter(_NAMED_AFTER_FILE, runs):
            for key in _keys(self._views[name]):
                self._index[key].append(name)

    def holds_several(self, name: str) -> bool:
        """Whether several of today's runs can be parts of this one."""
        return name in self._views and not _NAMED_AFTER_FILE(name)

    def match(
        self, run: Entry, steps: Steps, found: str | None, taken: Collection[str]
    ) -> tuple[str | None, np.ndarray]:
        """Return the run's archived id, unless it is `found` already, and the events of it that
        other archived runs hold."""
        parts = [self._views[name] for name in run.agents if name in self._views]
        if _NAMED_AFTER_CONTENT(run.id):
            parts += self._same_content(run, steps, set(taken) - {found})
            if found is None and parts:  # its last piece is the one that can still grow
                found = max(parts, key=_end).entry.id
        elif found is None and (whole := self._views.get(base_id(run.id))):
            is_part = whole.steps and _is_mostly_in(steps, whole.steps)
            found = whole.entry.id if is_part else None
        copies = np.zeros(len(steps.rows), bool)
        for part in parts:
            if part.entry.id != found:
                copies |= _held_by(part, steps)
        return found, copies

    def file_ids(self) -> dict[str, str]:
        """A file's id depends on its first run's, so look for its name and length instead."""
        held = Batch.joined(*(self._archive.read(s, ["files"]) for s in self._segments))
        ids = {
            (row["file"], row["lines"]): row["file_id"]
            for row in held.only(self.entries)["files"].to_pylist()
        }
        new, files = self._batch.entries(), self._batch["files"].to_pylist()
        # It counted no lines in a file that it skipped.
        skipped = {row["file_id"]: ids[key] for row in files if (key := (row["file"], 0)) in ids}
        return skipped | {
            row["file_id"]: old_id
            for row in files
            if (old_id := ids.get((row["file"], row["lines"])))
            and (new[row["file_id"]].ended_at is None) == (self.entries[old_id].ended_at is None)
        }

    def _same_content(self, run: Entry, steps: Steps, taken: Collection[str]) -> list[View]:
        if run.started_at and run.ended_at:
            keys = [*steps.places().tolist(), *steps.places(-_HOUR).tolist()]
            keys += [run.started_at, run.ended_at, run.started_at - _HOUR, run.ended_at - _HOUR]
        else:
            keys = steps.prefixes.tolist()
        names = dict.fromkeys(name for key in keys for name in self._index.get(key, ()))
        if not run.started_at and (name := self._id_from_path(steps)) in self._views:
            names = {name: None} | names
        same = [
            self._views[name]
            for name in names
            if name not in taken and _is_part(self._views[name], run, steps)
        ]
        # Of runs that began alike, the longest is this one. Pieces of it begin at different times.
        by_start = {
            view.entry.started_at: view for view in sorted(same, key=lambda v: v.entry.size)
        }
        return list(by_start.values())

    def _id_from_path(self, steps: Steps) -> str:
        """The id of a run without times, which is all that is left once its events expire."""
        events, row = self._batch["events"], int(steps.rows[0])
        path = self._root / events["file"][row].as_py()
        return id_from_place(path, events["line"][row].as_py(), None)


def id_from_place(path: Path, line: int, time: datetime | None) -> str:
    """The id that format 1 gave to the first run of a file, which began at this line or time."""
    place: tuple[str, float, float] = (str(path), float(line), float("nan"))
    if time:
        folder = path.parent.name if time.microsecond else str(path.parent)
        place = (folder, 0, float(round(time.timestamp() * 1e6)))
    return f"{file_stem(path)}-{xxhash.xxh3_64_hexdigest(ascii(place).encode())[:10]}"


def file_stem(path: Path) -> str:
    return path.name.lstrip(".").partition(".")[0]


def segments_near(archive: Contents, batch: Batch) -> list[Segment]:
    """The segments with runs from format 1 that may be from the time of the batch's runs."""
    older = [segment for segment in archive.catalog.segments if segment.has_format_1_runs]
    new = batch.entries().values() if older else []
    return [segment for segment in older if _may_hold(segment, new)]


def _may_hold(segment: Segment, entries: Collection[Entry]) -> bool:
    first, last = segment.first_at, segment.last_at
    return any(
        not (entry.started_at and entry.ended_at and first and last)
        or (first <= entry.ended_at + _HOUR and entry.started_at - _HOUR <= last)
        for entry in entries
        if entry.is_run
    )


def _keys(view: View) -> list[object]:
    entry, steps = view
    if entry.started_at:
        return [int(steps.places()[0])] if steps else [entry.started_at, entry.ended_at]
    return [int(steps.prefixes[-1]) if steps else entry.content]


def _is_part(held: View, run: Entry, steps: Steps) -> bool:
    if held.steps is None and held.entry.size > run.size:
        return False
    is_timed = run.started_at and held.entry.started_at
    if held.steps and is_timed and _is_mostly_in(held.steps, steps):
        return True
    return overlaps(run, steps, held, is_episodic=True)


def _is_mostly_in(part: Steps, whole: Steps) -> bool:
    return bool(np.isin(_lines(part), _lines(whole)).mean() > 0.5)


def _lines(steps: Steps) -> np.ndarray:
    """A hash of each event's line and content, and of its time within the hour."""
    minutes = np.nan_to_num(steps.time % (_HOUR.total_seconds() * 1e6)).astype(np.int64)
    hashes: np.ndarray = steps.line + minutes + steps.content.sum(axis=1)
    return hashes


def _end(view: View) -> float:
    return view.entry.ended_at.timestamp() if view.entry.ended_at else 0


def _held_by(part: View, steps: Steps) -> np.ndarray:
    start, end = part.entry.started_at, part.entry.ended_at
    if part.steps:
        return np.isin(steps.places(), part.steps.places())
    if not (start and end):
        return np.zeros(len(steps.rows), bool)
    held: np.ndarray = (start.timestamp() <= steps.time / 1e6) & (
        steps.time / 1e6 <= end.timestamp()
    )
    return held
