"""A file's bytes as blocks of numbered UTF-8 lines, however the file was saved."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import stringzilla
import xxhash

from episodic_analysis.readers.repair import Problem
from episodic_analysis.readers.streams import READ_ERRORS, read_text

BLOCK_BYTES = 24 * 2**20  # below 32 MB, the allocator reuses a block's memory
MAX_LINE_BYTES = 256 * 2**20
MAX_UNPACKED_BYTES = 4 * 2**30  # or MAX_RATIO times the file's size, if that is more
MAX_RATIO = 100

# After any banner lines: an array of objects, or an object that is spread over several lines.
_DOCUMENT = re.compile(
    rb"(\xef\xbb\xbf)?+(\s*+(?!\[\s*[{\]])[^{\n]*+\n){0,20}+"
    rb'\s*(\[\s*[{\]]|\{(?![^\n]*+(?<=\}))([^\n]*[\[{,])?[ \t]*\r?\n[ \t"])'
    # Or an indented object after whatever a program printed, as long as that was not JSON.
    rb'|((?![^\n]*\{\s*+")[^\n]*+\n){1,200}+\{\r?\n[ \t]+"'
    rb'|[^{\n]++\{\r?\n[ \t]+"'  # what it printed may lack a newline
)
_BANNER = re.compile(r'[^{]|\{[ \t]*[^\s"}]')  # printed text, a Python dictionary included
_BANNER_BEFORE_OBJECT = re.compile(r'[^{"\n]++(?=\{\r?\n[ \t]+")')
_BETWEEN_RECORDS = re.compile(r"[\s,\[\]\xef\xbb\xbf]*")
_DECODER = json.JSONDecoder(parse_int=str)
_VALIDATOR = msgspec.json.Decoder(msgspec.Raw)


class Block(NamedTuple):
    data: bytes  # whole lines, each with its newline
    numbers: Sequence[int]
    offset: int | None  # of its first byte, where reading can start there
    unfinished: bool = False  # the file's last line, which had no newline

    def lines(self) -> Iterator[tuple[int, bytes]]:
        return zip(self.numbers, io.BytesIO(self.data), strict=True)

    def only(self, wanted: np.ndarray) -> list[tuple[int, bytes]]:
        """The lines that have these numbers, found without a walk through the others."""
        rows = np.flatnonzero(np.isin(self.number_array(), wanted)).tolist()
        starts = line_offsets(self.data) if rows else np.array([])
        return [(self.numbers[row], self.data[starts[row] : starts[row + 1]]) for row in rows]

    def number_array(self) -> np.ndarray:
        if isinstance(self.numbers, range):
            return np.arange(self.numbers.start, self.numbers.stop)
        return np.array(self.numbers, int)


@dataclass
class LineReader:
    """Reads one file, and keeps what is needed to continue when the file has grown."""

    path: str
    lines: int = 0  # so far, the unfinished one included
    whole_lines: int = 0
    whole_bytes: int = 0
    continued: int = 0  # lines that only continue a record
    tail: bytes = b""
    resumable: bool = True
    block_bytes: int = BLOCK_BYTES
    problems: list[Problem] = field(default_factory=list)
    hasher: xxhash.xxh3_64 = field(default_factory=xxhash.xxh3_64)
    unpack: Callable[[Path], Iterator[bytes]] | None = None  # as in `Reader`
    _opened: Iterator[bytes] | None = None

    def peek(self, size: int) -> bytes:
        """Return the start of the file's text. `blocks` goes on without opening it again."""
        chunks = self._chunks()
        first = next(chunks, b"")
        self._opened = chain([first], chunks)
        return first[:size]

    def blocks(self, verifying: bool = True) -> Iterator[Block]:
        """Yield the lines after `whole_bytes`. If `verifying`, `hasher` sees those before too."""
        chunks = self._opened or self._chunks(0 if verifying else self.whole_bytes)
        first = self._skip(chunks, self.whole_bytes if verifying else 0) or next(chunks, b"")
        if not (self.whole_bytes or self.unpack) and _DOCUMENT.match(first):
            self.resumable = False
            yield from self._document(first, chunks)
        else:
            yield from self._json_lines(first, chunks)

    def digest_of(self, size: int) -> int:
        """Hash the file's first `size` bytes."""
        self._skip(self._chunks(), size)
        return self.hasher.intdigest()

    def _skip(self, chunks: Iterator[bytes], size: int) -> bytes:
        while size and (chunk := next(chunks, b"")):
            self.hasher.update(memoryview(chunk)[:size])
            if len(chunk) > size:
                return chunk[size:]
            size -= len(chunk)
        return b""

    def _json_lines(self, chunk: bytes, chunks: Iterator[bytes]) -> Iterator[Block]:
        self.lines = self.whole_lines
        too_long = False
        while chunk:
            end = chunk.rfind(b"\n") + 1
            first_part = chunk.index(b"\n") if end else len(chunk)
            if not too_long and len(self.tail) + first_part > MAX_LINE_BYTES:
                too_long, self.tail = True, b""
                self.lines += 1
                self._refuse_line(self.lines)
            if too_long and end:
                too_long, chunk = False, chunk[first_part + 1 :]
                self.whole_lines = self.lines
                end = chunk.rfind(b"\n") + 1
            if end:
                whole = not self.tail and end == len(chunk)
                data = chunk if whole else b"".join((self.tail, memoryview(chunk)[:end]))
                self.hasher.update(data)
                numbers = range(self.lines + 1, self.lines + 1 + stringzilla.count(data, b"\n"))
                offset = self.whole_bytes if self.resumable else None
                self.lines = self.whole_lines = numbers.stop - 1
                self.whole_bytes += len(data)
                self.tail = b""
                yield Block(data, numbers, offset)
            if not too_long:
                self.tail += chunk[end:]
            chunk = next(chunks, b"")
        if len(self.tail) > MAX_LINE_BYTES:
            self.tail = b""
            self.lines += 1
            self._refuse_line(self.lines)
        elif self.tail:
            self.lines += 1
            yield Block(self.tail + b"\n", [self.lines], None, unfinished=True)

    def _document(self, first: bytes, chunks: Iterator[bytes]) -> Iterator[Block]:
        """Put each record of a JSON document on a line, numbered by the line where it began."""
        text, position, line = "", 0, 1
        chunk: bytes | None = first
        while chunk is not None:
            self.hasher.update(chunk)
            self.whole_bytes += len(chunk)
            data, chunk = chunk, next(chunks, None)
            if data is first and chunk is None and _is_one_object(data):
                self.continued = stringzilla.count(data.rstrip(), b"\n")
                self.lines = stringzilla.count(data, b"\n") + (not data.endswith(b"\n"))
                yield Block(data.replace(b"\n", b" ") + b"\n", [1], None)
                return
            # Latin-1 keeps each byte as it is; the parser only has to find the records' ends.
            text, position = text[position:] + data.decode("latin-1"), 0
            records, numbers = [], []
            while True:
                gap = _BETWEEN_RECORDS.match(text, position)
                start = gap.end() if gap else position
                line += text.count("\n", position, start)
                position = start
                if start == len(text) or (end := _record_end(text, start, chunk is None)) is None:
                    break
                if end - start > MAX_LINE_BYTES:
                    self._refuse_line(line)
                else:
                    records.append(text[start:end].replace("\n", " ") + "\n")
                    numbers.append(line)
                span = text.count("\n", start, end)
                self.continued += span
                position, line = end, line + span
            self.lines = line - (text.endswith("\n") and position == len(text))
            if records:
                yield Block("".join(records).encode("latin-1"), numbers, None)
            if len(text) - position > MAX_LINE_BYTES:
                self._refuse_line(line)
                return

    def _chunks(self, start: int = 0) -> Iterator[bytes]:
        """The file's text in large pieces. Damage ends it, and what came before is kept."""
        parts: list[bytes] = []
        buffered = total = 0
        try:
            if self.unpack:
                stream = self._unpacked(self.unpack(Path(self.path)))
            else:
                stream = read_text(self.path, start, self.block_bytes)
            for part in stream:
                parts.append(part)
                buffered, total = buffered + len(part), total + len(part)
                if total > MAX_UNPACKED_BYTES and total > (limit := self._unpacked_limit()):
                    self._refuse(None, "too_large", f"{limit / 2**30:.0f} GB when unpacked")
                    break
                if buffered >= self.block_bytes:
                    yield b"".join(parts)
                    parts, buffered = [], 0
        except READ_ERRORS as error:
            cause = getattr(error, "strerror", None) or str(error)
            self.problems.append(Problem(None, "error", "unreadable", cause))
            self.resumable = False
        if parts:
            yield b"".join(parts)

    def _unpacked_limit(self) -> int:
        return max(MAX_UNPACKED_BYTES, Path(self.path).stat().st_size * MAX_RATIO)

    def _unpacked(self, records: Iterator[bytes]) -> Iterator[bytes]:
        self.resumable = False
        for number, record in enumerate(records, start=1):
            if len(record) > MAX_LINE_BYTES:
                self._refuse_line(number)
                yield b"\n"
            else:
                yield record.replace(b"\n", b" ") + b"\n"

    def _refuse_line(self, line: int) -> None:
        self._refuse(line, "line_too_long", f"{MAX_LINE_BYTES >> 20} MB for a line or record")

    def _refuse(self, line: int | None, code: str, limit: str) -> None:
        self.resumable = False
        self.problems.append(Problem(line, "error", code, f"past the limit of {limit}"))


def _slices(values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Comparing a whole block at once takes fresh memory, which costs more than the comparing."""
    return ((start, values[start : start + 2**18]) for start in range(0, len(values), 2**18))


def line_offsets(data: bytes) -> np.ndarray:
    """Where each line starts, and where the last one ends."""
    raw_bytes = np.frombuffer(data, np.uint8)
    ends = (np.flatnonzero(piece == 10) + start + 1 for start, piece in _slices(raw_bytes))
    return np.concatenate([[0], *ends])


def count_equal(values: np.ndarray, wanted: int) -> int:
    return sum(int(np.count_nonzero(piece == wanted)) for _, piece in _slices(values))


def _is_one_object(data: bytes) -> bool:
    """Most documents are one object, and this check is many times as fast as `_record_end`."""
    try:
        return data.startswith(b"{") and len(_VALIDATOR.decode(data)) <= MAX_LINE_BYTES
    except (ValueError, RecursionError):
        return False


def _record_end(text: str, start: int, final: bool) -> int | None:
    """Where the record at `start` ends; None if that needs more of the file."""
    rest = len(text) if final else None
    if before_object := _BANNER_BEFORE_OBJECT.match(text, start):
        return before_object.end()
    if _BANNER.match(text, start):
        return end if (end := text.find("\n", start)) > 0 else rest
    try:
        return _DECODER.raw_decode(text, start)[1]
    except json.JSONDecodeError as error:
        if not final and text.find("\n", error.pos) < 0:
            return None
    except RecursionError:
        pass
    # A damaged record runs up to the next one that is indented as it is.
    margin = text[text.rfind("\n", 0, start) + 1 : start]
    following = text.find(f"\n{margin}{{", start) if not margin.strip() else text.find("\n", start)
    return following if following > 0 else rest
