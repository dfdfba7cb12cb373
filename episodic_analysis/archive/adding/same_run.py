"""Whether two views of a run id show the same run."""

from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from episodic_analysis.archive.storage.batches import Entry, runs_of
from episodic_analysis.archive.storage.catalog import Contents, Segment
from episodic_analysis.archive.storage.fingerprints import (
    CONTENT,
    QUARTER_HOUR,
    hashed,
    prefix_hashes,
)
from episodic_analysis.columnar import Rows

MAX_ZONE_SHIFT = timedelta(hours=26)
# Other formats than ours correct a request's numbers as later lines arrive.
_FIXED_COLUMNS = [CONTENT.index(name) for name in ("call_id", "args_hash", "prompt_hash")]
_MICROSECOND = timedelta(microseconds=1)


class Steps(NamedTuple):
    """One run's events as numbers, a row an event."""

    rows: np.ndarray  # in the table that they came from
    time: np.ndarray  # microseconds, or NaN
    step_index: np.ndarray  # of the main agent, or NaN
    line: np.ndarray  # a hash of the line's number and the kind of event
    content: np.ndarray  # a hash for each of the `CONTENT` columns; 0 for null
    prefixes: np.ndarray
    starts: np.ndarray
    completes: np.ndarray

    def places(self, shift: timedelta = timedelta(0)) -> np.ndarray:
        """A hash of each event's line and time."""
        time = np.nan_to_num(self.time + shift / _MICROSECOND, nan=0).astype(np.int64)
        places: np.ndarray = self.line + time
        return places


class View(NamedTuple):
    """A run in a log or in the archive. `steps` is None once its events have expired."""

    entry: Entry
    steps: Steps | None


def steps_by_run(events: pa.Table) -> dict[str, Steps]:
    if not len(events):
        return {}
    rows, runs = Rows.from_table(events), runs_of(events)
    main = ~rows.has("agent")
    content = [np.where(rows.has(name), hashed(events, name), 0) for name in CONTENT]
    columns = (
        np.arange(len(events)),
        rows.numbers("ts"),
        np.where(main, rows.numbers("step_index"), np.nan),
        hashed(events, "line", "event"),
        np.column_stack(content),
        prefix_hashes(events),
        main & rows.is_in("event", "run_start"),
        main & rows.is_in("event", "completion"),
    )
    ids = events["run_id"].take(runs.starts).to_pylist()
    return {
        run: Steps(*(column[start:end] for column in columns))
        for run, start, end in zip(ids, runs.starts, runs.ends, strict=True)
    }


def stored_views(
    archive: Contents, segments: list[Segment], entries: dict[str, Entry]
) -> dict[str, View]:
    steps: dict[str, Steps] = {}
    for segment in segments:
        steps |= steps_by_run(archive.read(segment, ["events"]).only(entries)["events"])
    return {name: View(entry, steps.get(name)) for name, entry in entries.items()}


def overlaps(new: Entry, steps: Steps, held: View, is_episodic: bool) -> bool:
    """Whether the views have events in common, and disagree on none of them."""
    if held.steps is None:
        return _overlaps_expired(new, steps, held.entry)
    columns = list(range(len(CONTENT))) if is_episodic else _FIXED_COLUMNS
    if new.started_at and held.entry.started_at:
        columns = [column for column in columns if CONTENT[column] != "duration_ms"]
        for shift in (timedelta(0), _zone_shift(new, held.entry)):
            ours, theirs = _aligned(steps.places(shift), held.steps.places())
            if len(np.unique(steps.time[ours] % 1e6)) > 2:
                return True  # two runs don't agree on several fractions of a second
            if len(ours):
                return _agree(steps.content[ours], held.steps.content[theirs], columns)
        # The lines have moved, as when files are joined.
        ours, theirs = _aligned(_moments(steps), _moments(held.steps))
        return len(ours) > 0 and _agree(steps.content[ours], held.steps.content[theirs], columns)
    if _is_numbered(steps) and _is_numbered(held.steps):
        ours, theirs = _aligned(_numbers(steps), _numbers(held.steps))
        return len(ours) > 0 and _agree(steps.content[ours], held.steps.content[theirs], columns)
    # With no times or step numbers, one view can only be the start or the end of the other.
    size = min(len(steps.rows), len(held.steps.rows))
    return any(
        _agree(steps.content[part], held.steps.content[part], columns)
        for part in (slice(size), slice(-size, None))
    )


def continues(new: View, held: View, is_episodic: bool) -> bool:
    """Whether two views with no event in common are pieces of one run."""
    if new.entry.started_at and held.entry.started_at:
        if not is_episodic:  # those formats never reuse an id
            return True
        if new.entry.started_at == held.entry.started_at:
            return False
        earlier, later = (
            (held, new) if held.entry.started_at < new.entry.started_at else (new, held)
        )
    elif new.steps and held.steps and _is_numbered(new.steps) and _is_numbered(held.steps):
        is_first = np.nanmin(held.steps.step_index) < np.nanmin(new.steps.step_index)
        earlier, later = (held, new) if is_first else (new, held)
    else:
        return False
    if later.steps is None:
        return earlier.steps is not None and not earlier.steps.completes.any()
    if earlier.steps is None:
        first_step = np.nanmin(later.steps.step_index) if _is_numbered(later.steps) else 0
        return not (later.steps.starts[0] and first_step <= 1)
    if _is_numbered(earlier.steps) and _is_numbered(later.steps):
        return bool(np.nanmin(later.steps.step_index) > np.nanmin(earlier.steps.step_index))
    is_over = earlier.steps.completes.any() or earlier.steps.starts.any()
    return not (later.steps.starts.any() and is_over)


def _overlaps_expired(new: Entry, steps: Steps, held: Entry) -> bool:
    if not (new.started_at and new.ended_at and held.started_at and held.ended_at):
        return held.content is None or held.content in steps.prefixes
    shift = _zone_shift(new, held)
    if shift and (new.size, new.ended_at + shift) == (held.size, held.ended_at):
        return True
    return new.started_at <= held.ended_at and held.started_at <= new.ended_at


def _zone_shift(new: Entry, held: Entry) -> timedelta:
    """How far the new view's times are behind, if reading in another zone can explain it."""
    assert new.started_at
    assert held.started_at
    shift = held.started_at - new.started_at
    # Format 1 did not record the zone. A whole day is more likely a daily job.
    limit = MAX_ZONE_SHIFT if held.tz else timedelta(hours=23)
    if new.tz == held.tz or abs(shift) > limit or shift / _MICROSECOND % QUARTER_HOUR:
        return timedelta(0)
    return shift


def _is_numbered(steps: Steps) -> bool:
    return not np.isnan(steps.step_index).all()


def _moments(steps: Steps) -> np.ndarray:
    timed = ~np.isnan(steps.time)
    return np.where(timed, steps.places() - steps.line + steps.content[:, 0], 0)


def _numbers(steps: Steps) -> np.ndarray:
    numbers = np.nan_to_num(steps.step_index).astype(np.int64) + steps.content[:, 0]
    return np.where(np.isnan(steps.step_index), 0, numbers)


def _aligned(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions at which each key that both have first occurs. 0 is no key."""
    keys, in_ours, in_theirs = np.intersect1d(ours, theirs, return_indices=True)
    return in_ours[keys != 0], in_theirs[keys != 0]


def _agree(ours: np.ndarray, theirs: np.ndarray, columns: list[int]) -> bool:
    """A null agrees with any value, because another `Format` may read more of a line."""
    ours, theirs = ours[:, columns], theirs[:, columns]
    return bool(((ours == theirs) | (ours == 0) | (theirs == 0)).all())
