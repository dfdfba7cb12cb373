"""Find the lines whose bytes may spell a phrase, without parsing them.

A line that does spell it is never missed, however JSON escaped it, in whatever letter case, and
whatever escape codes lie inside it. Some other lines are found too.
"""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
import stringzilla

from episodic_analysis.readers.lines import Block, line_offsets

Key = TypeVar("Key")
_THREADS = min(os.cpu_count() or 1, 8)
_BATCH_BYTES = 2**20
_MAX_CHARS = 24  # of a phrase; more would hardly narrow the scan
_LAST_CASED = 0x1E943

# These patterns are for RE2, on bytes. JSON inside a JSON string has more backslashes.
# The start of anything that `printable` removes.
_HIDDEN = (
    r"(?:\\(?:b|u00[0189]|u007[fF]|u202[a-eA-E]|u206[6-9]|u[dD][89a-fA-F]|u[fF]{3}[efEF])"
    r"|[\x00-\x08\x0e-\x1f\x7f]|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]"
    r"|\xef\xbf[\xbe\xbf])"
)
_INSIDE_WORD = rf"(?:\\*{_HIDDEN}.*)?"
# Between words there may be JSON's own punctuation, as in ["git", "push"].
_BETWEEN_WORDS = rf"(?:[^0-9A-Za-z]|\\[fnrt]|\\u[0-9a-fA-F]{{4}})*(?:{_HIDDEN}.*)?"
# A damaged byte is shown as U+FFFD, which the log does not hold.
_SEPARATORS = re.compile(r"[\x00-/:-@\[-`{-\x7f\ud800-\udfff\ufffd]+")

# What can keep an ASCII word from being written plainly is an escape, something hidden, or one of
# the four other letters that are a case of i, k or s. Each holds one of these strings or bytes.
_UNUSUAL_STRINGS = (rb"\u", rb"\b", b"\xe2\x81")
_UNUSUAL_BYTES = bytes(
    [*range(9), *range(14, 32), 0x7F, *range(0xAA, 0xAF), 0xC2, 0xC4, 0xC5, 0xEF]
)


def matching_lines(
    phrases: Sequence[str], blocks: Iterable[tuple[Key, Block]]
) -> Iterator[tuple[Key, Block]]:
    """Cut each block down to its lines that match, in order. Blocks with none are left out."""
    each = [_words_of(phrase) for phrase in phrases]
    if not each or not all(each):  # any line may match
        yield from blocks
        return
    scan = partial(_scan, "|".join(map(_any_spelling, each)))
    # The pattern is slow, so try it only on lines that have the plain words or something unusual.
    if all(plain := [_plain_words(words) for words in each]):
        blocks = ((key, _possible_lines(plain, block)) for key, block in blocks)
    with ThreadPoolExecutor(_THREADS) as pool:  # Arrow releases the interpreter's lock
        pending: deque[Future[list[tuple[Key, Block]]]] = deque()
        for batch in _batches(blocks):
            pending.append(pool.submit(scan, batch))
            while pending and (len(pending) > _THREADS or pending[0].done()):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _words_of(phrase: str) -> list[str]:
    words = " ".join(_SEPARATORS.split(phrase)).strip(" ")[:_MAX_CHARS].split(" ")
    return [word for word in words if word]


def _any_spelling(words: list[str]) -> str:
    return _BETWEEN_WORDS.join(_INSIDE_WORD.join(map(_spellings, word)) for word in words)


def _plain_words(words: list[str]) -> list[bytes]:
    """The ASCII parts in lower case, longest first."""
    parts = re.findall(r"[0-9A-Za-z]+", " ".join(words))
    return sorted((part.lower().encode() for part in parts), key=len, reverse=True)


@cache
def _spellings(char: str) -> str:
    """A character in each letter case, as UTF-8 and as JSON's escapes."""
    spellings = []
    for form in {char, *regex.findall(regex.escape(char), _cased(), regex.IGNORECASE)}:
        spellings.append("".join(rf"\x{byte:02x}" for byte in form.encode()))
        units = form.encode("utf-16-be").hex(" ", 2).split()
        spellings.append("".join(rf"\\+u(?i:{unit})" for unit in units))
    return f"(?:{'|'.join(sorted(spellings))})"


@cache
def _cased() -> str:
    return np.arange(_LAST_CASED + 1, dtype="<u4").tobytes().decode("utf-32-le", "ignore")


def _batches(blocks: Iterable[tuple[Key, Block]]) -> Iterator[list[tuple[Key, Block]]]:
    """Small files are scanned together, since each scan compiles the pattern again."""
    batch, size = [], 0
    for key, block in blocks:
        if block.data:
            batch.append((key, block))
            size += len(block.data)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _scan(pattern: str, batch: list[tuple[Key, Block]]) -> list[tuple[Key, Block]]:
    data = b"".join(block.data for _, block in batch)
    offsets = line_offsets(data).astype(np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    lines = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    matches = np.array(pc.match_substring_regex(lines, pattern), bool)
    found, start = [], 0
    for key, block in batch:
        if rows := np.flatnonzero(matches[start : start + len(block.numbers)]).tolist():
            kept = b"".join(lines[start + row].as_py() for row in rows)
            found.append((key, Block(kept, [block.numbers[row] for row in rows], None)))
        start += len(block.numbers)
    return found


def _possible_lines(phrases: list[list[bytes]], block: Block) -> Block:
    """The lines that hold all the words of a phrase, or something unusual."""
    data, find = block.data, stringzilla.find
    lowered = (np.frombuffer(data, np.uint8) | 0x20).data  # digits stay as they are
    spans = set(_spans(data, partial(stringzilla.find_first_of, data, _UNUSUAL_BYTES)))
    for unusual in _UNUSUAL_STRINGS:
        spans.update(_spans(data, partial(find, data, unusual)))
    for longest, *others in phrases:
        for start, end in _spans(data, partial(find, lowered, longest)):
            if all(find(lowered, word, start, end) >= 0 for word in others):
                spans.add((start, end))
    lines, numbers, row, counted = [], [], 0, 0
    for start, end in sorted(spans):
        row += stringzilla.count(data, b"\n", counted, start)
        lines.append(data[start:end])
        numbers.append(block.numbers[row])
        row, counted = row + 1, end
    return Block(b"".join(lines), numbers, None)


def _spans(data: bytes, find_from: Callable[[int], int]) -> Iterator[tuple[int, int]]:
    """The start and the end of each line in which something is found."""
    end = 0
    while end < len(data) and (found := find_from(end)) >= 0:
        end = data.index(b"\n", found) + 1
        yield data.rfind(b"\n", 0, found) + 1, end
