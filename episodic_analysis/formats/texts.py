"""Prompts, arguments and results, which are never cached: read from the log when asked for."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.detection import EPISODIC, READERS
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.formats.episodic.reader import EpisodicParser
from episodic_analysis.readers.batches import FileState, source_of
from episodic_analysis.readers.lines import Block, LineReader
from episodic_analysis.readers.parsed import number_parts
from episodic_analysis.recording.detail import read_detail
from episodic_analysis.schema import TEXT_FIELDS, Event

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
        _require_unchanged(path, state)
        lines = {event["line"] for event in events}
        if state.format == EPISODIC:
            found = self._episodic(_blocks(path, state, lines), lines)
            runs = {event["agent"] or event["run_id"] for event in events}
            detail = {run: read_detail(Path(path), run) for run in runs}
            return [
                found.get((e["line"], e["part"]), {})
                | detail[e["agent"] or e["run_id"]].get(e["step_index"], {})
                for e in events
            ]
        reader = READERS[state.format or ""]
        blocks = _blocks(path, state, lines) if reader.resumable else LineReader(path).blocks()
        source = source_of(path, blocks, text=True)
        parts: dict[int, int] = defaultdict(int)
        found = {(event["line"], event["part"]): {} for event in events}
        originals: dict[tuple[str, str | None], Text] = {}
        for event in reader.read(source):
            line = event.line or source.line
            if (text := found.get((line, parts[line]))) is not None:
                originals[event.event, event.uid] = text
            elif event.uid:
                text = originals.get((event.event, event.uid))
            if text is not None:
                _merge(text, event)
            parts[line] += 1
        return [found[event["line"], event["part"]] for event in events]

    def _episodic(self, blocks: Iterator[Block], lines: set[int]) -> dict[tuple[int, int], Text]:
        numbers = np.array(sorted(lines))
        wanted = [pair for block in blocks for pair in block.only(numbers)]
        block = Block(b"".join(data for _, data in wanted), [number for number, _ in wanted], None)
        events, origin, _ = EpisodicParser(self.format, "UTC", text=True).parse([block])
        number_parts(events, origin)
        names = [name for name in TEXT_FIELDS if name in events]
        columns = [events[name].to_pylist() for name in ("line", "part", *names)]
        return {
            (line, part): {
                n: _decoded(v) for n, v in zip(names, texts, strict=True) if v is not None
            }
            for line, part, *texts in zip(*columns, strict=True)
        }


def _blocks(path: str, state: FileState, lines: set[int]) -> Iterator[Block]:
    first, last = min(lines), max(lines)
    line, offset = max((point for point in state.checkpoints if point[0] < first), default=(0, 0))
    blocks = LineReader(path, line, line, offset).blocks(verifying=False)
    return takewhile(lambda block: block.numbers[0] <= last, blocks)


def _require_unchanged(path: str, state: FileState) -> None:
    try:
        status = Path(path).stat()
    except OSError as error:
        raise EpisodicError(f"Can't read the text in {state.name}: {error.strerror}") from None
    stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    if stamp != state.stamp and LineReader(path).digest_of(state.size) != state.digest:
        raise EpisodicError(f"{state.name} has changed since it was loaded. Load it again.")


def _merge(text: Text, event: Event) -> None:
    """One reply can be spread over several lines. Otherwise a copy only fills gaps."""
    for name in TEXT_FIELDS:
        if (value := getattr(event, name)) is not None:
            earlier = text.setdefault(name, value)
            joins = name in _JOINED and isinstance(value, str)
            if joins and isinstance(earlier, str) and value not in earlier:
                text[name] = f"{earlier}\n\n{value}" if earlier else value


def _decoded(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):  # NaN, or nested past the limit
        return text
