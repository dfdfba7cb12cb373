"""Read files into batches of events. Small files share a batch, and a large one fills several."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import EVENT_TYPES, NAME, Groups, Rows, changes
from episodic_analysis.readers import clock_changes, run_ids
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.readers.lines import BLOCK_BYTES, Block, LineReader
from episodic_analysis.readers.parsed import EventColumns, Parsed, mask_messages, number_parts
from episodic_analysis.readers.records import FIRST_BYTES, Reader, Traits, source_of
from episodic_analysis.readers.repair import Problem
from episodic_analysis.readers.run_boundaries import RunsSoFar, Start
from episodic_analysis.schema import EVENTS, Event

_EVENTS_PER_BATCH = 50_000
_MAX_LAST_LINES = 500
_REJECTING_WARNINGS = ("not_json", "unfinished")
# Almost any program logs an "error", so that event alone proves little.
_KNOWN_EVENTS = [name for name in EVENTS if name != "error"]
_KNOWN_FIELDS = ("cost_usd", "phase")
PROBLEM_TYPES = {
    "file": pa.string(),
    "line": pa.int64(),
    "severity": pa.string(),
    "code": pa.string(),
    "message": pa.string(),
    "rejects": pa.bool_(),  # the line gave no event
}
# For a rotated file's name: the runs of the file before it, and how it starts itself.
Follows = Mapping[str, tuple[RunsSoFar, Start | None]]


class Detected(NamedTuple):
    format: Traits | None  # None if the file is not a log
    certain: bool  # more lines could not change that
    is_replay: bool = False
    producer: str | None = None


class Formats(Protocol):
    """What reading needs from the formats. One that is not a `Reader` is parsed in blocks."""

    def named(self, name: str) -> Traits: ...
    def of_file(self, path: Path, start: bytes) -> Reader | None: ...
    def of_block(self, block: Block, expected: bool) -> Detected: ...
    def parse_blocks(self, blocks: list[Block], tz: str) -> Parsed: ...


class Batch(NamedTuple):
    events: pa.Table
    problems: pa.Table


class BatchReader:
    """Reads each file from where its state says, and brings that state up to date."""

    def __init__(
        self, formats: Formats, tz: str, on_bytes: Callable[[int], object], follows: Follows
    ) -> None:
        self._formats, self._tz, self._on_bytes, self._follows = formats, tz, on_bytes, follows
        self._blocks: list[tuple[FileState, Block]] = []
        self._pending_bytes = 0
        self._columns = EventColumns()
        self._sources: list[tuple[FileState, int, bool]] = []  # and where its events start
        self._problems: list[tuple[str, Problem]] = []
        # For each format, the file that its last batch ended in, and the events of its last lines.
        self._last_lines: dict[str, tuple[str, dict[int, int]]] = {}

    def read(self, files: Iterable[FileState]) -> Iterator[Batch]:
        for state in files:
            yield from self._read_file(state)
        if self._blocks:
            yield self._parse_blocks()
        if self._columns or self._problems:
            yield self._convert_events()

    def _read_file(self, state: FileState) -> Iterator[Batch]:
        name = os.fsdecode(state.path)
        path = Path(name)
        reader = LineReader(name, state.whole_lines, state.whole_lines, state.whole_bytes)
        format: Traits | None
        if state.resumable and state.format:
            format = self._formats.named(state.format)
        elif format := self._formats.of_file(path, reader.peek(FIRST_BYTES)):
            state.format = format.name
            _note_companions(state, format, path)  # first, so that no later change is missed
            if format.unpack:
                reader = LineReader(name, unpack=format.unpack)
        blocks, certain = reader.blocks(), format is not None
        if first := next(blocks, None):
            start = [first]
            if format is None:
                detected = self._formats.of_block(first, state.expected)
                # A last line without a newline is a block of its own, and may be the only record.
                if not detected.certain and (second := next(blocks, None)):
                    start.append(second)
                    both = Block(first.data + second.data, [*first.numbers, *second.numbers], None)
                    detected = self._formats.of_block(both, state.expected)
                format, certain, state.is_replay, state.producer = detected
                if format is None:
                    return
                state.format = format.name
                _note_companions(state, format, path)
            blocks = self._with_checkpoints(state, chain(start, blocks))
            if isinstance(format, Reader):
                state.understood = True
                yield from self._hold_events(state, path, format, blocks)
                certain &= format.resumable
            else:
                yield from self._hold_blocks(state, blocks)
        self._note_problems(state, reader.problems)
        if reader.unpack:
            state.unpacking_failed = any(p.code == "unreadable" for p in reader.problems)
        state.resumable = certain and reader.resumable
        state.lines, state.continued = reader.lines, reader.continued
        state.whole_lines, state.whole_bytes = reader.whole_lines, reader.whole_bytes
        state.whole_digest = reader.hasher.intdigest()
        reader.hasher.update(reader.tail)
        state.size, state.digest = reader.whole_bytes + len(reader.tail), reader.hasher.intdigest()

    def _note_problems(self, state: FileState, problems: list[Problem]) -> None:
        for problem in problems:
            self._problems.append((state.name, problem))

    def _with_checkpoints(self, state: FileState, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            latest = state.checkpoints[-1][1] if state.checkpoints else 0
            if block.offset and block.offset > latest + BLOCK_BYTES // 2:
                state.checkpoints += ((block.numbers[0] - 1, block.offset),)
            yield block
            self._on_bytes(len(block.data))

    def _hold_blocks(self, state: FileState, blocks: Iterable[Block]) -> Iterator[Batch]:
        for block in blocks:
            self._blocks.append((state, block))
            self._pending_bytes += len(block.data)
            if self._pending_bytes >= BLOCK_BYTES * 0.9:
                yield self._parse_blocks()

    def _hold_events(
        self, state: FileState, path: Path, format: Reader, blocks: Iterable[Block]
    ) -> Iterator[Batch]:
        resumable = format.resumable
        sections = ([block] for block in blocks) if resumable else [blocks]
        for section in sections:
            source = source_of(path, section)
            provisional = isinstance(section, list) and section[0].unfinished
            self._sources.append((state, len(self._columns), provisional))
            events: list[Event] = []
            room = _EVENTS_PER_BATCH - len(self._columns)
            for event in format.read(source):
                if event.line is None:
                    event.line = source.line
                if not resumable and len(events) >= room and event.line != events[-1].line:
                    self._columns.add(events)
                    yield self._convert_events()
                    self._sources.append((state, 0, False))
                    events, room = [], _EVENTS_PER_BATCH
                events.append(event)
            self._columns.add(events)
            self._note_problems(state, source.problems)
            if len(self._columns) >= _EVENTS_PER_BATCH:
                yield self._convert_events()

    def _parse_blocks(self) -> Batch:
        pending, self._blocks, self._pending_bytes = self._blocks, [], 0
        parsed = self._formats.parse_blocks([block for _, block in pending], self._tz)
        clocks = [
            dict(state.clocks) if block.unfinished else state.clocks for state, block in pending
        ]
        clock_changes.resolve(parsed.events, parsed.origin, clocks)
        origins = [
            run_ids.Origin(state.name, state.runs, block.unfinished, self._follows.get(state.name))
            for state, block in pending
        ]
        run_ids.assign(parsed, origins)
        for block in np.flatnonzero(_has_known_content(parsed, len(pending))):
            pending[block][0].understood = True
        return self._finish(parsed, [(state, block.unfinished) for state, block in pending], [])

    def _convert_events(self) -> Batch:
        columns, sources, problems = self._columns, self._sources, self._problems
        self._columns, self._sources, self._problems = EventColumns(), [], []
        sizes = np.diff([start for _, start, _ in sources] + [len(columns)])
        parsed = columns.parsed(np.repeat(np.arange(len(sources)), sizes), self._tz)
        clocks = [dict(state.clocks) if last else state.clocks for state, _, last in sources]
        clock_changes.resolve(parsed.events, parsed.origin, clocks)
        return self._finish(parsed, [(state, last) for state, _, last in sources], problems)

    def _finish(
        self,
        parsed: Parsed,
        files: list[tuple[FileState, bool]],
        earlier: list[tuple[str, Problem]],
    ) -> Batch:
        events, origin = parsed.events, parsed.origin
        names = pa.array([state.name for state, _ in files], NAME)
        loaded: set[tuple[str, int | None]] = set()
        problems = earlier + [(files[at][0].name, problem) for at, problem in parsed.problems]
        if len(events):
            firsts = []
            for (state, provisional), size in zip(
                files, np.bincount(origin, minlength=len(files)).tolist(), strict=True
            ):
                firsts.append(state.events)
                state.events += 0 if provisional else size
            events["position"] = np.array(firsts)[origin] + Groups(changes(origin)).position()
            events["file"] = names.take(origin)
            events["source"] = pa.array([state.format for state, _ in files], NAME).take(origin)
            mask_messages(events)
            number_parts(events, events.codes("file"))
            line = events["line"].to_numpy()
            self._continue_lines(events)
            with_problems = events.take(
                np.flatnonzero(np.isin(line, [p.line or 0 for _, p in problems]))
            )
            loaded = set(
                zip(
                    with_problems["file"].to_pylist(),
                    with_problems["line"].to_pylist(),
                    strict=True,
                )
            )
        rows = [
            (name, *problem, _loses_line(problem) and (name, problem.line) not in loaded)
            for name, problem in dict.fromkeys(problems)
        ]
        columns = list(zip(*rows, strict=True)) or [()] * len(PROBLEM_TYPES)
        return Batch(events.table(EVENT_TYPES), pa.table(columns, schema=pa.schema(PROBLEM_TYPES)))

    def _continue_lines(self, events: Rows) -> None:
        """One line's events can fall into two batches."""
        name, earlier = self._last_lines.get(events["source"][0].as_py(), ("", {}))
        line, part = events["line"].to_numpy(), events["part"].to_numpy().copy()
        again = events.is_in("file", name) & np.isin(line, list(earlier))
        part[again] += np.array([earlier[number] for number in line[again].tolist()], np.int32)
        events["part"], events["counts_line"] = part, events.is_true("counts_line") & ~again
        latest = events["file"][-1].as_py()
        last = np.flatnonzero(events.is_in("file", latest))[-_MAX_LAST_LINES:]
        kept = list(earlier.items())[-_MAX_LAST_LINES:] if latest == name else []
        parts = zip(line[last].tolist(), (part[last] + 1).tolist(), strict=True)
        self._last_lines[events["source"][-1].as_py()] = (latest, dict([*kept, *parts]))


def _note_companions(state: FileState, format: Traits, path: Path) -> None:
    if isinstance(format, Reader) and format.companions:
        state.note_companions(format.companions(path))


def _has_known_content(parsed: Parsed, blocks: int) -> np.ndarray:
    """Whether each block has a known event or field, or else only errors."""
    events = parsed.events
    known = events.is_in("event", *_KNOWN_EVENTS)
    for name in _KNOWN_FIELDS:
        known |= events.has(name)

    def any_in_block(mask: np.ndarray) -> np.ndarray:
        return np.bincount(parsed.origin[mask], minlength=blocks) > 0

    is_error = events.is_in("event", "error")
    result: np.ndarray = any_in_block(known) | (any_in_block(is_error) & ~any_in_block(~is_error))
    return result


def _loses_line(problem: Problem) -> bool:
    lost = problem.severity == "error" or problem.code in _REJECTING_WARNINGS
    return lost and problem.line is not None
