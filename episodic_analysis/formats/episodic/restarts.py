"""Separate the runs that share an id.

A logged id starts again when its `step_index` restarts, or a `run_start` follows its completion.
An id made from a run's first event is shared by every run that begins alike.

The events are first cut into pieces: what one file holds of one run. A piece is then a copy of
another, the continuation of one, or a new run.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from episodic_analysis.columnar import NAME, Groups, Rows, changes, choose, order_by, pick
from episodic_analysis.formats.episodic import TRAITS
from episodic_analysis.recording.file_names import STEPS_PER_RECORDING

# These can be logged late, under the step that they answer.
_ANSWERS = ("tool_response", "phase_end", "completion", "error", "evaluation")


class _Piece(NamedTuple):
    rows: np.ndarray
    uids: np.ndarray
    times: np.ndarray  # infinite where unknown
    first_step: str | None  # the kind of event that has the id's lowest step_index
    has_later_steps: bool
    announced: bool  # it has a run_start
    completed_at: float | None


@dataclass
class _Run:
    pieces: list[_Piece]

    @property
    def start(self) -> float:
        return float(min(piece.times[0] for piece in self.pieces))


def split_restarts(events: Rows) -> None:
    """Give each run of a shared id its own id. Call this once subagents have their root's id."""
    main = events.is_in("source", TRAITS.name)
    main &= ~events.has("agent")
    if not main.any():
        return
    renamed: list[tuple[str, np.ndarray]] = []
    starts: dict[int, list[tuple[float, str]]] = {}
    ids, codes = events["run_id"].dictionary, events.codes("run_id")
    made_up = events.is_true("made_up_id")
    for pieces in _pieces(events, np.flatnonzero(main & _may_be_shared(events, main))):
        row = pieces[0].rows[0]
        runs = _runs(pieces, made_up[row])
        if len(runs) > 1:
            names = _names(ids[codes[row]].as_py(), runs, made_up[row])
            starts[codes[row]] = [(run.start, name) for run, name in zip(runs, names, strict=True)]
            for run, name in zip(runs, names, strict=True):
                renamed += [(name, piece.rows) for piece in run.pieces]
    if renamed:
        renamed += _subagents(events, np.flatnonzero(~main & np.isin(codes, list(starts))), starts)
        place = np.full(len(events), -1)
        for number, (_, rows) in enumerate(renamed):
            place[rows] = number
        new_ids = pa.array([name for name, _ in renamed], NAME).take(np.maximum(place, 0))
        events["run_id"] = choose(place >= 0, new_ids, events["run_id"])


def _may_be_shared(events: Rows, main: np.ndarray) -> np.ndarray:
    """A quick test without sorting, which nearly all runs fail."""
    run, size = events.codes("run_id"), len(events["run_id"].dictionary)

    def extreme(function: np.ufunc, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found = np.full(size, np.nan)
        function.at(found, run[rows], values[rows])
        return found

    opens = main & events.is_in("event", "run_start")
    shared = np.bincount(run[opens], minlength=size) > 1
    if "step_index" in events:
        step = events.numbers("step_index")
        is_first = main & (step == extreme(np.fmin, step, main)[run])
        shared |= np.bincount(run[is_first], minlength=size) > 1
        opens |= is_first
    time = events.numbers("ts")
    completed = extreme(np.fmin, time, main & events.is_in("event", "completion"))
    shared |= extreme(np.fmax, time, opens) > completed
    if "run_file" in events:
        file, made_up = events.codes("run_file").astype(float), events.has("run_file")
        shared |= extreme(np.fmax, file, made_up) > extreme(np.fmin, file, made_up)
    result: np.ndarray = shared[run]
    return result


def _pieces(events: Rows, rows: np.ndarray) -> list[list[_Piece]]:
    """The pieces of each id that has several."""
    if not len(rows):
        return []
    events = events.take(rows)
    run, file, made_up = events.codes("run_id"), events.ranks("file"), events.has("run_file")
    began_in = np.where(made_up, events.ranks("run_file"), file)
    # The file in which a run began comes before the rotated files that continue it.
    elsewhere = pc.not_equal(events["file"].cast(pa.string()), events["run_file"].cast(pa.string()))
    is_continued = elsewhere.fill_null(False).to_numpy(zero_copy_only=False)
    order = order_by(run, began_in, is_continued, file, events.numbers("position"))
    stretches = Groups(changes(run[order], began_in[order]))
    time = np.nan_to_num(stretches.fill(events.numbers("ts")[order]), nan=np.inf)
    by_time = order_by(stretches.ids, time)
    order, time = order[by_time], time[by_time]
    rows, events, run, made_up = rows[order], events.take(order), run[order], made_up[order]

    ids, step = Groups(changes(run)), events.numbers("step_index")
    is_first = step == ids.reduce(np.fmin, step)[ids.ids]
    # A Recorder that continues a run numbers its steps from a multiple of STEPS_PER_RECORDING.
    announces = events.is_in("event", "run_start") & ~(step > STEPS_PER_RECORDING)
    completes = events.is_in("event", "completion")
    cuts = _cuts(events, stretches, time, is_first, announces) & ~made_up
    pieces = Groups(cuts | changes(stretches.ids))

    uid = events["uid"].fill_null(0).to_numpy()
    first_steps = events.take(pieces.first(is_first))["event"].to_pylist()
    has_later_steps = pieces.count(~is_first & ~np.isnan(step)) > 0
    announced, completion = pieces.count(announces) > 0, pieces.first(completes)
    of_id = ids.ids[pieces.starts]
    found: dict[int, list[_Piece]] = {}
    for i in np.flatnonzero(np.bincount(of_id)[of_id] > 1).tolist():
        own = slice(pieces.starts[i], pieces.ends[i])
        completed_at = time[completion[i]] if completion[i] >= 0 else None
        facts = (first_steps[i], has_later_steps[i], announced[i], completed_at)
        found.setdefault(of_id[i], []).append(_Piece(rows[own], uid[own], time[own], *facts))
    return list(found.values())


def _cuts(
    events: Rows, files: Groups, time: np.ndarray, is_first: np.ndarray, announces: np.ndarray
) -> np.ndarray:
    """The rows at which an id starts again within one file."""
    step, phase = events.numbers("step_index"), events.codes("phase")
    completes, answers = events.is_in("event", "completion"), events.is_in("event", *_ANSWERS)
    steps_again = is_first & ~answers
    # A count that starts again with each phase does not start a run.
    first_phase = pick(phase, files.first(is_first), -1)[files.ids]
    restarts = steps_again & (files.before(is_first) >= 0) & (phase == first_phase)
    restarts &= pick(step, files.before(~np.isnan(step))) > step

    opens = steps_again | announces
    latest = files.before(opens | completes)
    is_later = (time > pick(time, latest)) | (files.before(opens) >= 0)
    result: np.ndarray = restarts | (opens & pick(completes, latest, False) & is_later)
    return result


def _runs(pieces: list[_Piece], made_up: bool) -> list[_Run]:
    """Gather the pieces of one id into runs, in the order in which they began."""
    originals = _with_copies(pieces)
    originals.sort(key=lambda run: (run.start, min(piece.rows[0] for piece in run.pieces)))
    runs = originals[:1]
    for run in originals[1:]:
        if made_up or _starts_again(runs[-1], run):
            runs.append(run)
        else:
            runs[-1].pieces += run.pieces
    return runs


def _with_copies(pieces: list[_Piece]) -> list[_Run]:
    """Put each piece with the longer one that it repeats: from its start, or in an exact time."""
    runs: list[_Run] = []
    by_prefix: dict[int, _Run] = {}
    by_line: dict[int, _Run] = {}
    for piece in sorted(pieces, key=lambda piece: -len(piece.rows)):
        prefixes = np.cumsum(piece.uids[piece.uids != 0]).tolist()
        times = np.where(np.isinf(piece.times), 0, piece.times)
        # Parallel runs can log equal lines as they start, or within one second.
        lines = piece.uids[(times % 1e6 != 0) & (times > times[0]) & (piece.uids != 0)].tolist()
        run = by_prefix.get(prefixes[-1]) if prefixes else None
        if run is None and lines:
            run = by_line.get(lines[0])
        if run is None:
            runs.append(run := _Run([]))
        run.pieces.append(piece)
        by_prefix |= dict.fromkeys(prefixes, run)
        by_line |= dict.fromkeys(lines, run)
    return runs


def _starts_again(earlier: _Run, later: _Run) -> bool:
    piece = min(later.pieces, key=lambda piece: piece.times[0])
    if not (piece.announced or piece.first_step):
        return False
    completions = [p.completed_at for p in earlier.pieces if p.completed_at is not None]
    if completions and min(completions) < later.start:
        return True
    if piece.announced and completions and any(p.announced for p in earlier.pieces):
        return True
    has_moved_on = bool(completions) or any(p.has_later_steps for p in earlier.pieces)
    repeats_step = any(p.first_step == piece.first_step for p in earlier.pieces)
    return piece.first_step is not None and repeats_step and has_moved_on


def _names(shared: str, runs: list[_Run], made_up: bool) -> list[str]:
    """Name runs by what they hold where possible, so that a name outlasts the other runs."""
    if made_up:
        return [f"{shared}@{xxhash.xxh32_hexdigest(r.pieces[0].uids.tobytes())}" for r in runs]
    starts = Counter(run.start // 1e6 for run in runs if np.isfinite(run.start))
    names = [shared]
    for number, run in enumerate(runs[1:], start=2):
        if np.isfinite(run.start) and starts[run.start // 1e6] == 1:
            start = datetime.fromtimestamp(run.start // 1e6, UTC)
            names.append(f"{shared}@{start:%Y-%m-%dT%H:%M:%S}")
        else:
            names.append(f"{shared}@{number}")
    return names


def _subagents(
    events: Rows, rows: np.ndarray, starts: dict[int, list[tuple[float, str]]]
) -> list[tuple[str, np.ndarray]]:
    """A subagent's event belongs to the run that began last before it."""
    run, time = events.codes("run_id"), np.nan_to_num(events.numbers("ts"), nan=-np.inf)
    rows = rows[np.argsort(run[rows], kind="stable")]
    renamed = []
    for own in np.split(rows, np.flatnonzero(changes(run[rows])))[1:]:
        times, names = zip(*starts[run[own[0]]], strict=True)
        places = np.maximum(np.searchsorted(times, time[own], "right") - 1, 0)
        renamed += [(names[place], own[places == place]) for place in np.unique(places)]
    return renamed
