"""The events in log files that may match a search. Only what the scan points to is parsed."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.formats.texts import BLOCK_BYTES, has_changed, require_unchanged
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.readers.lines import Block, LineReader
from episodic_analysis.readers.parsed import hash_uid
from episodic_analysis.readers.records import Reader, source_of
from episodic_analysis.recording.layout import DETAIL_FOLDER, DETAIL_SUFFIX, file_stem
from episodic_analysis.schema import TEXT_FIELDS
from episodic_analysis.search.query import Query
from episodic_analysis.search.scanning import matching_lines


class Candidate(NamedTuple):
    """An event with its text; or without `text`, all events of a line, or of a whole file."""

    file: str
    line: int | None = None
    part: int | None = None
    uid: tuple[str, int] | None = None  # finds the event if this line only continues or repeats it
    text: dict[str, Any] | None = None


class _Piece(NamedTuple):
    name: str  # of the log file
    is_whole: bool  # a match here means that the whole log file must be read


def candidates(
    query: Query,
    states: Mapping[str, FileState],
    files: Mapping[str, Iterable[str]],
    gaps: list[str],
) -> Iterator[Candidate]:
    """Search `files`, each given with its runs' ids. Add to `gaps` why any can't be read."""
    blocks = _blocks(states, files, gaps)
    matches = matching_lines(query.phrases, blocks)
    for name, pieces in groupby(matches, key=lambda match: match[0].name):
        state = states[name]
        format = traits_of(state.format)
        for piece, block in pieces:
            if not isinstance(format, Reader):
                lines = [None] if piece.is_whole else block.numbers
                yield from (Candidate(name, line) for line in lines)
            else:
                yield from _parsed(query, state, format, _own(state) if piece.is_whole else [block])
            if piece.is_whole:
                break


def _blocks(
    states: Mapping[str, FileState], files: Mapping[str, Iterable[str]], gaps: list[str]
) -> Iterator[tuple[_Piece, Block]]:
    """All the bytes that each file's text comes from. Those of other files come first."""
    details_in = cache(_details_in)
    for name, run_ids in files.items():
        state = states[name]
        path, format = os.fsdecode(state.path), traits_of(state.format)
        try:
            if isinstance(format, Reader) and format.unpack:
                has_changed(path, state)  # a database may change, but must be there
            else:
                require_unchanged(path, state)
        except EpisodicError as error:
            gaps.append(str(error))
            continue
        others = [os.fsdecode(other) for other, _ in state.companions]
        if not isinstance(format, Reader) and (details := details_in(Path(path).parent)):
            stems = {Path(path).name.partition(".")[0], *map(file_stem, run_ids)}
            others = [detail for stem in stems for detail in details.get(stem, ())]
        elif isinstance(format, Reader) and (format.unpack or format.resumable):
            others = []
        for other in others:
            reader = LineReader(other, block_bytes=BLOCK_BYTES)
            yield from ((_Piece(name, is_whole=True), block) for block in reader.blocks())
        is_whole = isinstance(format, Reader) and not (format.resumable and not format.unpack)
        yield from ((_Piece(name, is_whole), block) for block in _own(state, gaps))


def _own(state: FileState, gaps: list[str] | None = None) -> Iterator[Block]:
    format = traits_of(state.format)
    unpack = format.unpack if isinstance(format, Reader) else None
    reader = LineReader(os.fsdecode(state.path), block_bytes=BLOCK_BYTES, unpack=unpack)
    yield from reader.blocks()
    if gaps is not None and not reader.lines and reader.problems:
        gaps.append(f"Can't read the text in {state.name}: {reader.problems[0].message}")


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
        values = ((name, getattr(event, name)) for name in TEXT_FIELDS)
        if text := {
            n: value for n, value in values if value is not None and query.may_match(value)
        }:
            uid = (event.event, hash_uid(event.uid)) if event.uid else None
            yield Candidate(state.name, None if rows_moved else line, parts[line], uid, text)
        parts[line] += 1
