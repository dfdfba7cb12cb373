"""Find the lines whose bytes may spell a phrase, without parsing them.

A line that does spell it is never missed, however JSON escaped it, in whatever letter case, and
whatever escape codes lie inside it. Some other lines are found too.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from episodic_analysis.readers.lines import Block, line_offsets

Key = TypeVar("Key")
_THREADS = min(os.cpu_count() or 1, 8)
_BATCH_BYTES = 2**22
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


def byte_pattern(phrases: Sequence[str]) -> str:
    """A pattern for the lines that may hold any of these phrases. Empty if all lines may."""
    each = [_of_phrase(phrase) for phrase in phrases]
    return "|".join(each) if all(each) else ""


def matching_lines(
    pattern: str, blocks: Iterable[tuple[Key, Block]]
) -> Iterator[tuple[Key, Block]]:
    """Cut each block down to its lines that match, in order. Blocks with none are left out."""
    with ThreadPoolExecutor(_THREADS) as pool:  # Arrow and NumPy release the interpreter's lock
        pending: deque[Future[list[tuple[Key, Block]]]] = deque()
        for batch in _batches(blocks):
            pending.append(pool.submit(_scan, pattern, batch))
            while pending and (len(pending) > _THREADS or pending[0].done()):
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def _of_phrase(phrase: str) -> str:
    words = _SEPARATORS.split(" ".join(_SEPARATORS.split(phrase)).strip(" ")[:_MAX_CHARS])
    return _BETWEEN_WORDS.join(_INSIDE_WORD.join(map(_spellings, word)) for word in words if word)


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
        batch.append((key, block))
        size += len(block.data)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _scan(pattern: str, batch: list[tuple[Key, Block]]) -> list[tuple[Key, Block]]:
    lines = [_lines_of(block.data) for _, block in batch]
    matches = pc.match_substring_regex(pa.chunked_array(lines), pattern).to_numpy()
    found, start = [], 0
    for (key, block), own in zip(batch, lines, strict=True):
        rows = np.flatnonzero(matches[start : start + len(own)]).tolist()
        start += len(own)
        if rows:
            data = b"".join(own[row].as_py() for row in rows)
            found.append((key, Block(data, [block.numbers[row] for row in rows], None)))
    return found


def _lines_of(data: bytes) -> pa.Array:
    offsets = line_offsets(data).astype(np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
