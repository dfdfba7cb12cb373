"""Read prompts, arguments and results from the log on demand. They are never cached."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.formats.episodic.reader import EpisodicParser
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.readers.discovery import stamp_of
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.readers.lines import Block, LineReader
from episodic_analysis.readers.parsed import hash_uid, number_parts
from episodic_analysis.readers.records import Reader, Source, source_of
from episodic_analysis.recording.detail import read_detail
from episodic_analysis.schema import TEXT_FIELDS, Event
from episodic_analysis.text.json_text import decode_json

Text = dict[str, Any]
_JOINED = ("reply", "reasoning")
_REPLY_LINES = 500  # the lines of one reply, with its calls and their results, lie within these
BLOCK_BYTES = 2**21


@dataclass(frozen=True)
class LogTexts:
    """Gives each event's text fields, unmasked, from the files that a log was loaded from."""

    files: Mapping[str, FileState]
    format: Format

    def __call__(self, events: list[dict[str, Any]]) -> list[Text]:
        """`events` are rows of the events table; the answer has a dictionary for each."""
        texts: list[Text] = [{} for _ in events]
        by_file: dict[str, list[int]] = defaultdict(list)
        for i, event in enumerate(events):
            by_file[event["file"]].append(i)
        for name, rows in by_file.items():
            for i, text in zip(rows, self._of_file(name, [events[i] for i in rows]), strict=True):
                texts[i] = text
        return texts

    def titles(self, runs: list[dict[str, Any]]) -> list[str | None]:
        """`runs` are rows of the runs table; the answer has the logged title of each, or None."""
        by_file = {name: self._titles_in(name) for name in {run["file"] for run in runs}}
        found = ((by_file[run["file"]], run["run_id"]) for run in runs)
        return [titles.get(run_id, titles.get(None)) for titles, run_id in found]

    def _titles_in(self, name: str) -> dict[str | None, str]:
        state = self.files[name]
        format = traits_of(state.format)
        if not isinstance(format, Reader) or not format.titles:
            return {}
        found = format.titles(partial(_records_with, os.fsdecode(state.path), format))
        return {run_id: title for run_id, title in found if title and isinstance(title, str)}

    def _of_file(self, name: str, events: list[dict[str, Any]]) -> list[Text]:
        state = self.files[name]
        path = os.fsdecode(state.path)
        format = traits_of(state.format)
        if isinstance(format, Reader) and format.unpack and has_changed(path, state):
            return _by_uid(path, state, format, events)
        require_unchanged(path, state)
        lines = {event["line"] for event in events}
        if isinstance(format, Reader):
            if format.resumable and not format.unpack:
                blocks = _near(_blocks(path, state, min(lines)), lines, _reach(events))
            else:
                blocks = LineReader(path, block_bytes=BLOCK_BYTES, unpack=format.unpack).blocks()
            return _by_line(source_of(path, blocks, text=True), format, events)
        found = self._episodic(_near(_blocks(path, state, min(lines)), lines, 0))
        detail = cache(partial(read_detail, Path(path)))
        texts = []
        for event in events:
            # Detail is kept under the logged id, which a run that shares its id no longer has.
            logged_id, text = found.get((event["line"], event["part"]), (None, {}))
            run = logged_id or event["agent"] or event["run_id"]
            texts.append(text | detail(run).get(event["step_index"], {}))
        return texts

    def _episodic(self, blocks: Iterator[Block]) -> dict[tuple[int, int], tuple[str | None, Text]]:
        """The logged run id and the text of each event in these blocks."""
        parts = list(blocks)
        numbers = [number for part in parts for number in part.numbers]
        block = Block(b"".join(part.data for part in parts), numbers, None)
        parsed = EpisodicParser(self.format, "UTC", text=True).parse([block])
        events = parsed.events
        number_parts(events, parsed.origin)
        names = [name for name in TEXT_FIELDS if name in events]
        columns = [events[name].to_pylist() for name in ("line", "part", "run_id", *names)]
        found = {}
        for line, part, run, *values in zip(*columns, strict=True):
            pairs = zip(names, values, strict=True)
            found[line, part] = (run, {n: decode_json(v) for n, v in pairs if v is not None})
        return found


def _by_line(source: Source, format: Reader, events: list[dict[str, Any]]) -> list[Text]:
    parts: dict[int, int] = defaultdict(int)
    found: dict[tuple[int, int], Text] = {(event["line"], event["part"]): {} for event in events}
    originals: dict[tuple[str, str | None], Text] = {}
    missing, end = len(found), max(found)[0] + _reach(events)
    for event in format.read(source):
        line = event.line or source.line
        if not missing and line > end:
            break
        if (text := found.get((line, parts[line]))) is not None:
            originals[event.event, event.uid] = text
            missing -= 1
        elif event.uid:
            text = originals.get((event.event, event.uid))
        if text is not None:
            _merge(text, event)
        parts[line] += 1
    return [found[event["line"], event["part"]] for event in events]


def _by_uid(
    path: str, state: FileState, format: Reader, events: list[dict[str, Any]]
) -> list[Text]:
    """A database in use changes all the time, and its rows move. Their uids stay."""
    keys = [(event["event"], event["uid"]) for event in events]
    wanted = {key for key in keys if key[1] is not None}
    found: dict[tuple[str, int | None], Text] = {}
    source = source_of(path, LineReader(path, unpack=format.unpack).blocks(), text=True)
    for event in format.read(source):
        if event.uid and (key := (event.event, hash_uid(event.uid))) in wanted:
            _merge(found.setdefault(key, {}), event)
    if wanted - found.keys() or not wanted:
        raise _changed(state)
    return [found.get(key, {}) for key in keys]


def _reach(events: list[dict[str, Any]]) -> int:
    """How many lines after their own can add to these events' text."""
    return 0 if all(event["event"] == "user_message" for event in events) else _REPLY_LINES


def _blocks(path: str, state: FileState, first: int) -> Iterator[Block]:
    """The file's blocks, from a point before line `first`."""
    line, offset = max((point for point in state.checkpoints if point[0] < first), default=(0, 0))
    return LineReader(path, line, line, offset, block_bytes=BLOCK_BYTES).blocks(verifying=False)


def _near(blocks: Iterator[Block], lines: set[int], reach: int) -> Iterator[Block]:
    """Keep only these lines, and the `reach` lines after each."""
    wanted = np.array(sorted(lines))
    for block in blocks:
        numbers = block.number_array()
        before = np.searchsorted(wanted, numbers, side="right") - 1
        is_near = (before >= 0) & (numbers - wanted[before] <= reach)
        if is_near.all():
            yield block
        elif kept := block.only(numbers[is_near]):
            yield Block(b"".join(data for _, data in kept), [number for number, _ in kept], None)
        if numbers[-1] > wanted[-1] + reach:
            return


def _records_with(path: str, format: Reader, marker: bytes) -> Iterator[dict[str, Any]]:
    """Scan a file's bytes, and decode only the lines that hold the marker."""

    def lines() -> Iterator[tuple[int, bytes]]:
        for block in LineReader(path, block_bytes=BLOCK_BYTES, unpack=format.unpack).blocks():
            data, end = block.data, 0
            while (found := data.find(marker, end)) >= 0:
                end = data.index(b"\n", found) + 1
                yield 0, data[data.rfind(b"\n", 0, found) + 1 : end]

    return Source(Path(path), lines()).records(dict[str, Any])


def has_changed(path: str, state: FileState) -> bool:
    try:
        return not state.is_current(stamp_of(Path(path).stat()))
    except OSError as error:
        raise EpisodicError(f"Can't read the text in {state.name}: {error.strerror}") from None


def require_unchanged(path: str, state: FileState) -> None:
    """Lines may have been added, but those that were loaded must be the same."""
    if has_changed(path, state) and LineReader(path).digest_of(state.size) != state.digest:
        raise _changed(state)


def _changed(state: FileState) -> EpisodicError:
    return EpisodicError(f"{state.name} has changed since it was loaded. Load it again.")


def _merge(text: Text, event: Event) -> None:
    """One reply can be spread over several lines. Otherwise a copy only fills gaps."""
    for name in TEXT_FIELDS:
        if (value := getattr(event, name)) is not None:
            earlier = text.setdefault(name, value)
            joins = name in _JOINED and isinstance(value, str)
            if joins and isinstance(earlier, str) and value not in earlier:
                text[name] = f"{earlier}\n\n{value}" if earlier else value
