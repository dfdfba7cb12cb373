"""The events in log files that may match a search. Only what the scan points to is parsed."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.log_texts import (
    BLOCK_BYTES,
    has_changed,
    reader_of,
    require_unchanged,
)
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.readers.lines import Block, LineReader
from episodic_analysis.readers.parsed import hash_uid
from episodic_analysis.readers.records import Reader, source_of
from episodic_analysis.recording.file_names import DETAIL_FOLDER, DETAIL_SUFFIX, file_stem
from episodic_analysis.schema import TEXT_FIELDS
from episodic_analysis.search.query import Query
from episodic_analysis.search.scanning import Scanner

_THREADS = min(os.cpu_count() or 1, 8)
_GROUP_BYTES, _AHEAD_BYTES = 2**22, 2**20


class _Hit(NamedTuple):
    file: FileState
    lines: Block | None = None  # None if the whole file must be read


class Candidate(NamedTuple):
    """An event with its text; or without `text`, all events of a line, or of a whole file."""

    file: str
    line: int | None = None
    part: int | None = None
    uid: tuple[str, int] | None = None  # finds the event if this line only continues or repeats it
    text: dict[str, Any] | None = None


def candidates(
    query: Query,
    states: Mapping[str, FileState],
    files: Mapping[str, Iterable[str]],
    gaps: list[str],
) -> Iterator[Candidate]:
    """Search `files`, each given with its runs' ids. Add to `gaps` why any can't be read."""
    scanner, details_in = Scanner(query.phrases), cache(_details_in)

    def scan(group: list[FileState]) -> Iterator[_Hit]:
        for state in group:
            try:
                others = _other_files(state, files[state.name], details_in)
                yield from _hits(scanner, state, others)
            except EpisodicError as error:
                gaps.append(str(error))

    for state, block in _in_threads(map(scan, _groups(states[name] for name in files))):
        if format := reader_of(state):
            blocks = [block] if block else _line_reader(state).blocks()
            yield from _parsed(query, state, format, blocks)
        elif block:
            yield from (Candidate(state.name, line) for line in block.numbers)
        else:
            yield Candidate(state.name)


def _groups(states: Iterable[FileState]) -> Iterator[list[FileState]]:
    """Small files are scanned together, since handing work to a thread takes time."""
    group, size = [], 0
    for state in states:
        group.append(state)
        size += state.size
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group


def _in_threads(scans: Iterable[Iterator[_Hit]]) -> Iterator[_Hit]:
    """Chain the scans. Threads work ahead, on the next few and until they have found much."""

    def begin(scan: Iterator[_Hit]) -> Iterator[_Hit]:
        hits, size = [], 0
        while size < _AHEAD_BYTES and (hit := next(scan, None)):
            hits.append(hit)
            size += len(hit.lines.data) if hit.lines else 0
        return chain(hits, scan)

    with ThreadPoolExecutor(_THREADS) as pool:
        pending: deque[Future[Iterator[_Hit]]] = deque()
        for scan in scans:
            pending.append(pool.submit(begin, scan))
            if len(pending) > 4 * _THREADS:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()


def _hits(scanner: Scanner, state: FileState, others: list[str]) -> Iterator[_Hit]:
    """Scan all the bytes that a file's text comes from."""
    path, format = os.fsdecode(state.path), reader_of(state)
    is_packed = format and format.unpack
    if is_packed:
        has_changed(path, state)  # a database may change, but must be there
    else:
        require_unchanged(path, state)

    def has_match(reader: LineReader) -> bool:
        return any(scanner.matching_lines(block).data for block in reader.blocks())

    own = _line_reader(state)
    if any(has_match(LineReader(other, block_bytes=BLOCK_BYTES)) for other in others):
        yield _Hit(state)
        return
    if is_packed or (format and not format.resumable):
        if has_match(own):
            yield _Hit(state)
            return
    else:
        found = map(scanner.matching_lines, own.blocks())
        yield from (_Hit(state, lines) for lines in found if lines.data)
    if own.problems and not own.lines:
        raise EpisodicError(f"Can't read the text in {state.name}: {own.problems[0].message}")


def _line_reader(state: FileState) -> LineReader:
    format = reader_of(state)
    unpack = format.unpack if format else None
    return LineReader(os.fsdecode(state.path), block_bytes=BLOCK_BYTES, unpack=unpack)


def _other_files(
    state: FileState, run_ids: Iterable[str], details_in: Callable[[Path], dict[str, list[str]]]
) -> list[str]:
    """The files that hold more of this file's text."""
    format = reader_of(state)
    if format:
        has_own_text = format.unpack or format.resumable
        return [] if has_own_text else [os.fsdecode(other) for other, _ in state.companions]
    path = Path(os.fsdecode(state.path))
    if not (details := details_in(path.parent)):
        return []
    stems = {path.name.partition(".")[0], *map(file_stem, run_ids)}
    return [detail for stem in stems for detail in details.get(stem, ())]


def _details_in(folder: Path) -> dict[str, list[str]]:
    """The Recorder's detail files, by the name that stands for their run."""
    found = defaultdict(list)
    for path in (folder / DETAIL_FOLDER).glob(f"*{DETAIL_SUFFIX}*"):
        found[path.name.partition(".")[0]].append(str(path))
    return found


def _parsed(
    query: Query, state: FileState, format: Reader, blocks: Iterable[Block]
) -> Iterator[Candidate]:
    path = os.fsdecode(state.path)
    rows_moved = bool(format.unpack) and has_changed(path, state)
    source = source_of(path, blocks, text=True)
    parts: dict[int, int] = defaultdict(int)
    for event in format.read(source):
        line = event.line or source.line
        text = {name: value for name in TEXT_FIELDS if (value := getattr(event, name)) is not None}
        if text := query.possible(text):
            uid = (event.event, hash_uid(event.uid)) if event.uid else None
            yield Candidate(state.name, None if rows_moved else line, parts[line], uid, text)
        parts[line] += 1
