"""Read prompts, arguments and results from the log on demand. They are never cached."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import stringzilla

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.readers.discovery import stamp_of
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.readers.lines import Block, LineReader
from episodic_analysis.readers.parsed import hash_uid, number_parts
from episodic_analysis.readers.records import Reader, Source, source_of
from episodic_analysis.recording.detail import read_detail
from episodic_analysis.schema import TEXT_FIELDS, Event
from episodic_analysis.text.json_text import decode_json

Text = dict[str, Any]
# The logged run id and the text of a file's events, by line and part.
LoggedTexts = dict[tuple[int, int], tuple[str | None, Text]]
_JOINED = ("reply", "reasoning")
_REPLY_LINES = 500  # the lines of one reply, with its calls and their results, lie within these
_FIRST_LINES = 20  # hold a file's header
BLOCK_BYTES = 2**21  # small enough to stay in the processor's cache


@dataclass(frozen=True)
class LogTexts:
    """Gives each event's text fields, unmasked, from the files that a log was loaded from."""

    files: Mapping[str, FileState]
    format: Format

    def __call__(self, events: list[dict[str, Any]]) -> list[Text]:
        """`events` are rows of the events table; the answer has a dictionary for each."""
        by_file: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for event in events:
            by_file[event["file"]].append(event)
        texts: dict[str, Iterator[Text]] = {}
        episodic = {}
        for name, own in by_file.items():
            if format := reader_of(self.files[name]):
                texts[name] = iter(_of_file(self.files[name], format, own))
            else:
                episodic[name] = own
        for lines in self._episodic_lines(episodic):
            for name, found in self._parse_episodic(lines).items():
                texts[name] = iter(_with_detail(self.files[name], episodic[name], found))
        return [next(texts[event["file"]]) for event in events]

    def titles(self, runs: list[dict[str, Any]]) -> list[str | None]:
        """`runs` are rows of the runs table; the answer has the logged title of each, or None."""
        by_file = {name: self._titles_in(name) for name in {run["file"] for run in runs}}
        found = ((by_file[run["file"]], run["run_id"]) for run in runs)
        return [titles.get(run_id, titles.get(None)) for titles, run_id in found]

    def _titles_in(self, name: str) -> dict[str | None, str]:
        state = self.files[name]
        format = reader_of(state)
        if not format or not format.titles:
            return {}
        found = format.titles(partial(_records_with, os.fsdecode(state.path), format))
        return {run_id: title for run_id, title in found if title and isinstance(title, str)}

    def _episodic_lines(
        self, by_file: dict[str, list[dict[str, Any]]]
    ) -> Iterator[dict[str, Block]]:
        """The events' lines, by file. A parse has a fixed cost, so small files come together."""
        blocks: dict[str, Block] = {}
        size = 0
        for name, events in by_file.items():
            state = self.files[name]
            path = os.fsdecode(state.path)
            require_unchanged(path, state)
            parts = list(_within(path, state, [(e["line"], e["line"]) for e in events]))
            numbers = [number for part in parts for number in part.numbers]
            blocks[name] = Block(b"".join(part.data for part in parts), numbers, None)
            size += len(blocks[name].data)
            if size >= BLOCK_BYTES:
                yield blocks
                blocks, size = {}, 0
        if blocks:
            yield blocks

    def _parse_episodic(self, blocks: dict[str, Block]) -> dict[str, LoggedTexts]:
        from episodic_analysis.formats.episodic.reader import EpisodicParser

        parsed = EpisodicParser(self.format, "UTC", text=True).parse(list(blocks.values()))
        events = parsed.events
        number_parts(events, parsed.origin)
        names = [name for name in TEXT_FIELDS if name in events]
        columns = [events[name].to_pylist() for name in ("line", "part", "run_id", *names)]
        found: list[LoggedTexts] = [{} for _ in blocks]
        for block, line, part, run, *values in zip(parsed.origin, *columns, strict=True):
            pairs = zip(names, values, strict=True)
            found[block][line, part] = (run, {n: decode_json(v) for n, v in pairs if v is not None})
        return dict(zip(blocks, found, strict=True))


def _with_detail(state: FileState, events: list[dict[str, Any]], found: LoggedTexts) -> list[Text]:
    detail = cache(partial(read_detail, Path(os.fsdecode(state.path))))
    texts = []
    for event in events:
        # Detail is kept under the logged id, which a run that shares its id no longer has.
        logged_id, text = found.get((event["line"], event["part"]), (None, {}))
        run = logged_id or event["agent"] or event["run_id"]
        texts.append(text | detail(run).get(event["step_index"], {}))
    return texts


def _of_file(state: FileState, format: Reader, events: list[dict[str, Any]]) -> list[Text]:
    """Parse as few lines as will do."""
    path = os.fsdecode(state.path)
    if format.unpack and has_changed(path, state):
        return _by_uid(path, state, format, events)
    require_unchanged(path, state)
    if format.resumable and not format.unpack:
        spans = [(event["line"], event["line"] + _reach(event, format)) for event in events]
        return _by_line(path, _within(path, state, spans), format, events)[0]
    if format.file_order and not format.unpack and len(events) * 10 < state.events:
        # A line can depend on earlier ones. If those that it needs are near, its uid is the same.
        spans = [(e["line"] - _REPLY_LINES, e["line"] + _reach(e, format)) for e in events]
        blocks = _within(path, state, [(1, _FIRST_LINES), *spans])
        texts, uids = _by_line(path, blocks, format, events)
        if all(uid and hash_uid(uid) == e["uid"] for uid, e in zip(uids, events, strict=True)):
            return texts
    blocks = LineReader(path, block_bytes=BLOCK_BYTES, unpack=format.unpack).blocks()
    return _by_line(path, blocks, format, events)[0]


def _by_line(
    path: str, blocks: Iterator[Block], format: Reader, events: list[dict[str, Any]]
) -> tuple[list[Text], list[str | None]]:
    """The text and the uid that these blocks have in each event's place."""
    places = [(event["line"], event["part"]) for event in events]
    found: dict[tuple[int, int], Text] = {place: {} for place in places}
    uids: dict[tuple[int, int], str | None] = {}
    originals: dict[tuple[str, str | None], Text] = {}
    parts: dict[int, int] = defaultdict(int)
    end = max(event["line"] + _reach(event, format) for event in events)
    source = source_of(path, blocks, text=True)
    for event in format.read(source):
        line = event.line or source.line
        if len(uids) == len(found) and line > end:
            break
        if (text := found.get((line, parts[line]))) is not None:
            originals[event.event, event.uid] = text
            uids[line, parts[line]] = event.uid
        elif event.uid:
            text = originals.get((event.event, event.uid))
        if text is not None:
            _merge(text, event)
        parts[line] += 1
    return [found[place] for place in places], [uids.get(place) for place in places]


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


def _reach(event: dict[str, Any], format: Reader) -> int:
    """How many lines after its own can add to an event's text."""
    is_whole = event["event"] == "user_message"
    is_whole |= event["event"] == "tool_response" and format.resumable
    return 0 if is_whole else _REPLY_LINES


def _within(path: str, state: FileState, spans: list[tuple[int, int]]) -> Iterator[Block]:
    """The file's lines that are in one of these spans, each from its first line to its last."""
    firsts, lasts = np.array(sorted(spans)).T
    lasts = np.maximum.accumulate(lasts)
    earlier = (point for point in state.checkpoints if point[0] < firsts[0])
    line, offset = max(earlier, default=(0, 0))
    reader = LineReader(path, line, line, offset, block_bytes=BLOCK_BYTES)
    for block in reader.blocks(verifying=False):
        numbers = block.number_array()
        span = np.searchsorted(firsts, numbers, side="right") - 1
        is_inside = (span >= 0) & (numbers <= lasts[span])
        if is_inside.all():
            yield block
        elif kept := block.only(numbers[is_inside]):
            yield Block(b"".join(data for _, data in kept), [number for number, _ in kept], None)
        if numbers[-1] >= lasts[-1]:
            return


def _records_with(path: str, format: Reader, marker: bytes) -> Iterator[dict[str, Any]]:
    """Scan a file's bytes, and decode only the lines that hold the marker."""

    def lines() -> Iterator[tuple[int, bytes]]:
        for block in LineReader(path, block_bytes=BLOCK_BYTES, unpack=format.unpack).blocks():
            data, end = block.data, 0
            while (found := stringzilla.find(data, marker, end)) >= 0:
                end = data.index(b"\n", found) + 1
                yield 0, data[data.rfind(b"\n", 0, found) + 1 : end]

    return Source(Path(path), lines()).records(dict[str, Any])


def reader_of(state: FileState) -> Reader | None:
    """None for the episodic format, whose parser works on columns."""
    return _reader_named(state.format)


@cache
def _reader_named(name: str | None) -> Reader | None:
    from episodic_analysis.formats.registry import traits_of  # a load from the cache needs none

    format = traits_of(name)
    return format if isinstance(format, Reader) else None


def has_changed(path: str, state: FileState) -> bool:
    try:
        return not state.is_current(stamp_of(os.stat(path)))  # noqa: PTH116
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
