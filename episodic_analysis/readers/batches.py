"""Files to batches of events. Small files share a batch, and a large one fills several."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import EVENT_TYPES, NAME, Groups, Rows, changes
from episodic_analysis.formats.detection import EPISODIC, READERS, Detector
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.readers import run_ids
from episodic_analysis.readers.discovery import Stamp
from episodic_analysis.readers.lines import BLOCK_BYTES, Block, LineReader
from episodic_analysis.readers.parsed import Parsed, from_events, make_safe, number_parts
from episodic_analysis.readers.records import Source
from episodic_analysis.readers.repair import Problem
from episodic_analysis.schema import Event

if TYPE_CHECKING:
    from episodic_analysis.formats.episodic.reader import EpisodicParser

_EVENTS_A_BATCH = 50_000
_SAVED_REPLAY = re.compile(rb'[^\n]*"replay": ?\{"format":')
_REMEMBERED_LINES = 500
_REJECTING_WARNINGS = ("not_json", "unfinished")
PROBLEM_TYPES = {
    **{"file": pa.string(), "line": pa.int64()},
    **dict.fromkeys(("severity", "code", "message"), pa.string()),
    "rejects": pa.bool_(),  # the line gave no event
}


class FileState(msgspec.Struct, array_like=True, gc=False):
    """What we have read of a file, and what it takes to read on when it grows."""

    path: bytes
    name: str
    stamp: Stamp
    expected: bool
    format: str | None = None
    is_replay: bool = False
    resumable: bool = False
    lines: int = 0
    continued: int = 0
    events: int = 0  # of its whole lines
    whole_lines: int = 0
    whole_bytes: int = 0
    whole_digest: int = 0
    size: int = 0  # the same two, with the unfinished line
    digest: int = 0
    checkpoints: tuple[tuple[int, int], ...] = ()  # line, byte
    runs: run_ids.RunsSoFar = msgspec.field(default_factory=run_ids.RunsSoFar)

    def only_grew(self) -> bool:
        """Whether what we have read of the file still stands."""
        can_resume = self.resumable and (self.format != EPISODIC or self.runs.settled)
        reader = LineReader(os.fsdecode(self.path))
        return can_resume and reader.digest_of(self.whole_bytes) == self.whole_digest


class Batch(NamedTuple):
    events: pa.Table
    problems: pa.Table


class BatchReader:
    """Reads each file from where its state says, and brings that state up to date."""

    def __init__(self, format: Format, tz: str, on_bytes: Callable[[int], object]) -> None:
        self._format, self._tz, self._on_bytes = format, tz, on_bytes
        self._detector = Detector(format)
        self._parser: EpisodicParser | None = None
        self._blocks: list[tuple[FileState, Block]] = []
        self._held_bytes = 0
        self._events: list[Event] = []
        self._sources: list[tuple[FileState, int, bool]] = []  # and where its events start
        self._problems: list[tuple[str, Problem]] = []
        # For each format, the file that its last batch ended in, and the events of its last lines.
        self._last_lines: dict[str, tuple[str, dict[int, int]]] = {}

    def read(self, files: Iterable[FileState]) -> Iterator[Batch]:
        for state in files:
            yield from self._read_file(state)
        if self._blocks:
            yield self._parse_blocks()
        if self._events or self._problems:
            yield self._convert_events()

    def _read_file(self, state: FileState) -> Iterator[Batch]:
        path = os.fsdecode(state.path)
        reader = LineReader(path, state.whole_lines, state.whole_lines, state.whole_bytes)
        blocks, certain = reader.blocks(), state.resumable
        if first := next(blocks, None):
            if not state.resumable:
                state.format, certain = self._detector.detect(first, state.expected)
                state.is_replay = bool(_SAVED_REPLAY.match(first.data, 0, 2**14))
            if state.format is None:
                return
            blocks = self._noting_checkpoints(state, chain([first], blocks))
            if state.format == EPISODIC:
                yield from self._hold_blocks(state, blocks)
            else:
                yield from self._hold_events(state, path, blocks, READERS[state.format].resumable)
                certain &= READERS[state.format].resumable
        self._problems += [(state.name, problem) for problem in reader.problems]
        state.resumable = certain and reader.resumable
        state.lines, state.continued = reader.lines, reader.continued
        state.whole_lines, state.whole_bytes = reader.whole_lines, reader.whole_bytes
        state.whole_digest = reader.hasher.intdigest()
        reader.hasher.update(reader.tail)
        state.size, state.digest = reader.whole_bytes + len(reader.tail), reader.hasher.intdigest()

    def _noting_checkpoints(self, state: FileState, blocks: Iterable[Block]) -> Iterator[Block]:
        for block in blocks:
            if (
                block.offset
                and block.offset > BLOCK_BYTES // 2 + max(state.checkpoints or [(0, 0)])[1]
            ):
                state.checkpoints += ((block.numbers[0] - 1, block.offset),)
            yield block
            self._on_bytes(len(block.data))

    def _hold_blocks(self, state: FileState, blocks: Iterable[Block]) -> Iterator[Batch]:
        for block in blocks:
            self._blocks.append((state, block))
            self._held_bytes += len(block.data)
            if self._held_bytes >= BLOCK_BYTES * 0.9:
                yield self._parse_blocks()

    def _hold_events(
        self, state: FileState, path: str, blocks: Iterable[Block], resumable: bool
    ) -> Iterator[Batch]:
        stretches = ([block] for block in blocks) if resumable else [blocks]
        for stretch in stretches:
            source = source_of(path, stretch)
            provisional = isinstance(stretch, list) and stretch[0].unfinished
            self._sources.append((state, len(self._events), provisional))
            for event in READERS[state.format or ""].read(source):
                if event.line is None:
                    event.line = source.line
                full = not resumable and len(self._events) >= _EVENTS_A_BATCH
                if full and event.line != self._events[-1].line:
                    yield self._convert_events()
                    self._sources.append((state, 0, False))
                self._events.append(event)
            self._problems += [(state.name, problem) for problem in source.problems]
            if len(self._events) >= _EVENTS_A_BATCH:
                yield self._convert_events()

    def _parse_blocks(self) -> Batch:
        if self._parser is None:  # DuckDB is slow to import, and other formats don't need it
            from episodic_analysis.formats.episodic.reader import EpisodicParser

            self._parser = EpisodicParser(self._format, self._tz)
        held, self._blocks, self._held_bytes = self._blocks, [], 0
        parsed = self._parser.parse([block for _, block in held])
        run_ids.assign(
            parsed,
            [(os.fsdecode(s.path), s.runs, b.unfinished) for s, b in held],
        )
        return self._finish(parsed, [(state, block.unfinished) for state, block in held], [])

    def _convert_events(self) -> Batch:
        events, sources, problems = self._events, self._sources, self._problems
        self._events, self._sources, self._problems = [], [], []
        sizes = np.diff([start for _, start, _ in sources] + [len(events)])
        parsed = from_events(events, np.repeat(np.arange(len(sources)), sizes), self._tz)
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
            make_safe(events)
            number_parts(events, events.codes("file"))
            line = events["line"].to_numpy()
            self._continue_lines(events)
            troubled = events.take(
                np.flatnonzero(np.isin(line, [p.line or 0 for _, p in problems]))
            )
            loaded = set(
                zip(troubled["file"].to_pylist(), troubled["line"].to_pylist(), strict=True)
            )
        rows = [
            (name, *problem, _rejects(problem) and (name, problem.line) not in loaded)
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
        last = np.flatnonzero(events.is_in("file", latest))[-_REMEMBERED_LINES:]
        kept = list(earlier.items())[-_REMEMBERED_LINES:] if latest == name else []
        parts = zip(line[last].tolist(), (part[last] + 1).tolist(), strict=True)
        self._last_lines[events["source"][-1].as_py()] = (latest, dict([*kept, *parts]))


def source_of(path: str, blocks: Iterable[Block], text: bool = False) -> Source:
    def lines(block: Block) -> Iterator[tuple[int, bytes]]:
        source.unfinished_line = block.numbers[0] if block.unfinished else None
        return block.lines()

    source = Source(Path(path), chain.from_iterable(map(lines, blocks)), text)
    return source


def _rejects(problem: Problem) -> bool:
    lost = problem.severity == "error" or problem.code in _REJECTING_WARNINGS
    return lost and problem.line is not None
