"""Ids for the events that a log leaves without one.

Such an event belongs to the run that its file named last. Where the file names none, the run gets
an id from its first event, so that the id survives when the file is moved, copied or extended.
Different runs that begin alike are separated later, by `split_restarts`.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from episodic_analysis.columnar import NAME, Groups, Rows, changes, choose, pick
from episodic_analysis.readers.parsed import Parsed
from episodic_analysis.readers.repair import Problem
from episodic_analysis.readers.run_boundaries import OPENERS, OpenRun, RunsSoFar, Start, Step
from episodic_analysis.schema import Identity

_MARKERS = ("run_start", "phase_start", "phase_end", "completion")
_WORK = ("tool_call", "tool_response", "llm_call", "phase_end", "completion")
_INTERLEAVED = "runs without ids interleave here, so their run-level figures are withheld"


class Origin(NamedTuple):
    """The file that a block of lines came from."""

    name: str
    state: RunsSoFar
    unfinished: bool  # the block is a last line that will be read again
    follows: tuple[RunsSoFar, Start | None] | None  # the file before it, and its own start


def assign(parsed: Parsed, origins: Sequence[Origin]) -> None:
    """Fill `run_id`, and bring each file's state up to date."""
    events = parsed.events
    blocks = Groups(changes(parsed.origin))
    logged, time = events.has("run_id"), events.numbers("ts")
    last_named = events.take(blocks.last(logged)).values("run_id")
    last_times = pick(time, blocks.last(~np.isnan(time))).tolist()
    inference = None if logged.all() else _Inference(parsed, blocks)
    for i, block in enumerate(parsed.origin[blocks.starts].tolist()):
        origin = origins[block]
        state = origin.state
        if origin.follows and state.start is None:
            _continue_rotated(state, *origin.follows)
        if origin.unfinished:
            state = copy.deepcopy(state)
        if inference:
            inference.add_block(i, block, origin.name, state)
            origin.state.start = state.start
        state.named = last_named[i] or state.named
        if not math.isnan(last_times[i]):
            state.latest_micros = last_times[i]
    if inference:
        inference.store()


def cost_scope(events: Rows) -> np.ndarray:
    """2 where an event reports a run's cost, 1 for a phase's, else 0."""
    scope = 2 * events.is_in("event", "completion") + events.is_in("event", "phase_end")
    result: np.ndarray = scope * events.has("cost_usd")
    return result


def _possible_boundaries(events: Rows, blocks: Groups) -> np.ndarray:
    """The few rows at which the run can change."""
    closes = events.is_in("action", "reset") | events.is_in("event", "completion")
    opens = events.is_in("event", *OPENERS)
    points: np.ndarray = closes | events.is_in("event", *_MARKERS) | changes(blocks.ids)
    points |= opens & pick(closes, blocks.before(opens | closes), True)
    for name in ("ticket", "phase"):
        codes = events.codes(name)
        points |= (codes >= 0) & (codes != pick(codes, blocks.before((codes >= 0) & ~closes), -1))
    return points


def _continue_rotated(state: RunsSoFar, earlier: RunsSoFar, start: Start | None) -> None:
    state.start, state.carried = start, copy.deepcopy(earlier.carried_to(start))
    if state.carried:
        state.named, state.boundaries = copy.deepcopy(state.carried)


def _hash_line(line: bytes) -> int:
    """Spaces are left out, so that indenting a file changes no id."""
    return xxhash.xxh3_64_intdigest(line.translate(None, b" \t\r\n"))


class _Inference:
    """Finds the run at each possible boundary before a block's first id, and fills in the rest."""

    def __init__(self, parsed: Parsed, blocks: Groups) -> None:
        self._parsed, self._blocks = parsed, blocks
        events = parsed.events
        logged = events.has("run_id")
        self._first_named, self._source = blocks.first(logged), blocks.latest(logged)
        work = events.is_in("event", *_WORK) & (self._source < 0)
        self._work_before = blocks.count(work)
        self._points = np.flatnonzero((self._source < 0) & _possible_boundaries(events, blocks))
        self._bounds = np.searchsorted(self._points, [*blocks.starts, len(events)]).tolist()
        at_points = events.take(self._points)
        self._steps = list(map(Step, *map(at_points.values, Step._fields)))
        self._worked = (np.add.reduceat(work, self._points) > 0).tolist()
        self._lines, self._times = events["line"].to_numpy(), events.numbers("ts")
        self._untimed = np.isnan(self._times) & (self._source < 0)
        # For an event without a time: a hash of its file's untimed lines, up to its own.
        self._digests = np.zeros(len(events), np.uint64)
        self._ids: list[str | None] = []
        self._files: list[str | None] = []

    def add_block(self, i: int, block: int, file: str, state: RunsSoFar) -> None:
        points = range(self._bounds[i], self._bounds[i + 1])
        if not state.settled and self._first_named[i] >= 0 and not self._work_before[i]:
            state.named = self._parsed.events["run_id"][self._first_named[i]].as_py()
        if state.named is not None or not points:
            self._ids += [state.named] * len(points)
            self._files += [None] * len(points)
            return
        first, end = self._blocks.starts[i], self._blocks.ends[i]
        self._hash_untimed(first + np.flatnonzero(self._untimed[first:end]), state)
        if state.start is None:
            micros = None if self._untimed[first] else float(self._times[first])
            line = self._parsed.lines[int(self._parsed.line_rows[first])].as_py()
            state.start = Start(_hash_line(line.encode()), micros)
        for point in points:
            new_run = partial(self._new_run, point, file, state)
            run, interleaved = state.boundaries.advance(self._steps[point], new_run)
            run.worked |= self._worked[point]
            self._ids.append(run.id)
            self._files.append(run.file)
            if interleaved:
                problem = Problem(
                    int(self._lines[self._points[point]]),
                    "warning",
                    "interleaved_runs",
                    _INTERLEAVED,
                )
                self._parsed.problems.append((block, problem))

    def store(self) -> None:
        events, source = self._parsed.events, self._source
        latest_point = np.searchsorted(self._points, np.arange(len(events)), "right") - 1
        columns = {"run_id": pa.array(self._ids, NAME), "run_file": pa.array(self._files, NAME)}
        inferred = Rows(columns, len(self._ids)).take(np.where(source < 0, latest_point, -1))
        events["run_id"] = choose(source >= 0, events.take(source)["run_id"], inferred["run_id"])
        events["run_file"] = inferred["run_file"]
        events["made_up_id"] = inferred.has("run_file")
        # With these, the lines that a copy of the file repeats count once.
        unhashed = self._digests == 0
        events.fill("uid", pa.array(self._digests.view(np.int64), mask=unhashed))
        identity = np.full(len(events), Identity.FILES, np.int8)
        events.fill("identity", pa.array(identity, mask=unhashed))

    def _hash_untimed(self, rows: np.ndarray, state: RunsSoFar) -> None:
        if len(rows):
            lines = self._parsed.lines.take(self._parsed.line_rows[rows]).view(pa.binary())
            hashes = [state.untimed_digest, *map(_hash_line, lines.to_pylist())]
            sums = np.cumsum(np.array(hashes, np.uint64))
            self._digests[rows], state.untimed_digest = sums[1:], int(sums[-1])

    def _new_run(self, point: int, file: str, state: RunsSoFar) -> OpenRun:
        row, step = self._points[point], self._steps[point]
        if self._untimed[row]:
            content = str(self._digests[row])
        else:
            # Runs that start at one moment differ by their order, or else by their line.
            micros, (latest, tied) = float(self._times[row]), state.latest_start
            if micros < latest:
                nth = -int(self._lines[row])
            else:
                nth = tied + 1 if micros == latest else 0
                state.latest_start = (micros, nth)
            content = f"{micros:.0f} {nth} {step.event} {step.phase} {step.ticket}"
        return OpenRun(f"run-{xxhash.xxh3_64_hexdigest(content.encode())[:12]}", file)
