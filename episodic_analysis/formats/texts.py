"""Read prompts, arguments and results from the log on demand. They are never cached."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import takewhile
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

    def _of_file(self, name: str, events: list[dict[str, Any]]) -> list[Text]:
        state = self.files[name]
        path = os.fsdecode(state.path)
        format = traits_of(state.format)
        if isinstance(format, Reader) and format.unpack and _has_changed(path, state):
            return _by_uid(path, state, format, events)
        _require_unchanged(path, state)
        lines = {event["line"] for event in events}
        if isinstance(format, Reader):
            if format.resumable and not format.unpack:
                blocks = _blocks(path, state, lines)
            else:
                blocks = LineReader(path, unpack=format.unpack).blocks()
            return _by_line(source_of(path, blocks, text=True), format, events)
        found = self._episodic(_blocks(path, state, lines), lines)
        detail = cache(partial(read_detail, Path(path)))
        texts = []
        for event in events:
            # Detail is kept under the logged id, which a run that shares its id no longer has.
            logged_id, text = found.get((event["line"], event["part"]), (None, {}))
            run = logged_id or event["agent"] or event["run_id"]
            texts.append(text | detail(run).get(event["step_index"], {}))
        return texts

    def _episodic(
        self, blocks: Iterator[Block], lines: set[int]
    ) -> dict[tuple[int, int], tuple[str | None, Text]]:
        """The logged run id and the text of each event on these lines."""
        numbers = np.array(sorted(lines))
        wanted = [pair for block in blocks for pair in block.only(numbers)]
        block = Block(b"".join(data for _, data in wanted), [number for number, _ in wanted], None)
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
    for event in format.read(source):
        line = event.line or source.line
        if (text := found.get((line, parts[line]))) is not None:
            originals[event.event, event.uid] = text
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


def _blocks(path: str, state: FileState, lines: set[int]) -> Iterator[Block]:
    first, last = min(lines), max(lines)
    line, offset = max((point for point in state.checkpoints if point[0] < first), default=(0, 0))
    blocks = LineReader(path, line, line, offset).blocks(verifying=False)
    return takewhile(lambda block: block.numbers[0] <= last, blocks)


def _has_changed(path: str, state: FileState) -> bool:
    try:
        return not state.is_current(stamp_of(Path(path).stat()))
    except OSError as error:
        raise EpisodicError(f"Can't read the text in {state.name}: {error.strerror}") from None


def _require_unchanged(path: str, state: FileState) -> None:
    """Lines may have been added, but those that were loaded must be the same."""
    if _has_changed(path, state) and LineReader(path).digest_of(state.size) != state.digest:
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
