"""Find the lines whose bytes may spell a phrase, without parsing them.

A line that does spell it is never missed, however JSON escaped it, in whatever letter case, and
whatever escape codes lie inside it. Some other lines are found too.
"""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from episodic_analysis.readers.lines import Block

Key = TypeVar("Key")
_THREADS = min(os.cpu_count() or 1, 8)
_BATCH_BYTES, _PIECE_BYTES = 2**24, 2**20
_MAX_CHARS = 24  # of a phrase; more would hardly narrow the scan
_LAST_CASED = 0x1E943

# These patterns are for RE2, on bytes. JSON inside a JSON string has more backslashes.
# The start of anything that `printable` removes.
_HIDDEN = (
    r"(?:\\(?:b|u00[0189]|u007[fF]|u202[a-eA-E]|u206[6-9]|u[dD][89a-fA-F]|u[fF]{3}[efEF])"
    r"|[\x00-\x08\x0e-\x1f\x7f]|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]"
    r"|\xef\xbf[\xbe\xbf])"
)
# What can keep an ASCII word from being written plainly: an escape, something hidden, or one of
# the four other letters that are a case of i, k or s.
_UNUSUAL = rf"\\|{_HIDDEN}|\xc4[\xb0\xb1]|\xc5\xbf|\xe2\x84\xaa"
_INSIDE_WORD = rf"(?:\\*{_HIDDEN}.*)?"
# Between words there may be JSON's own punctuation, as in ["git", "push"].
_BETWEEN_WORDS = rf"(?:[^0-9A-Za-z]|\\[fnrt]|\\u[0-9a-fA-F]{{4}})*(?:{_HIDDEN}.*)?"
# A damaged byte is shown as U+FFFD, which the log does not hold.
_SEPARATORS = re.compile(r"[\x00-/:-@\[-`{-\x7f\ud800-\udfff\ufffd]+")


def matching_lines(
    phrases: Sequence[str], blocks: Iterable[tuple[Key, Block]]
) -> Iterator[tuple[Key, Block]]:
    """Cut each block down to its lines that match, in order. Blocks with none are left out."""
    each = [_words_of(phrase) for phrase in phrases]
    if not each or not all(each):  # any line may match
        yield from blocks
        return
    scan = partial(_scan, "|".join(map(_any_spelling, each)), set(map(_plain_word, each)))
    with ThreadPoolExecutor(_THREADS) as pool:  # Arrow and NumPy release the interpreter's lock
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


def _plain_word(words: list[str]) -> str:
    return str(max(re.findall(r"[0-9A-Za-z]+", " ".join(words)), key=len, default=""))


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


def _scan(pattern: str, words: set[str], batch: list[tuple[Key, Block]]) -> list[tuple[Key, Block]]:
    """`pattern` is slow, so try it only on lines that have a plain word or something unusual."""
    lines, residues = zip(*(_split(block.data) for _, block in batch), strict=True)
    is_possible = _matches(residues, _UNUSUAL)
    for word in words:
        is_possible |= _matches(lines, f"(?i){word}")
    matches = is_possible.copy()
    matches[is_possible] = _matches(pa.chunked_array(lines).filter(is_possible).chunks, pattern)
    found, start = [], 0
    for (key, block), own in zip(batch, lines, strict=True):
        rows = np.flatnonzero(matches[start : start + len(own)]).tolist()
        start += len(own)
        if rows:
            data = b"".join(own[row].as_py() for row in rows)
            found.append((key, Block(data, [block.numbers[row] for row in rows], None)))
    return found


def _matches(lines: Sequence[pa.Array], pattern: str) -> np.ndarray:
    matches = pc.match_substring_regex(pa.chunked_array(lines, pa.large_binary()), pattern)
    return np.array(matches, bool)


def _split(data: bytes) -> tuple[pa.Array, pa.Array]:
    r"""The lines, and the residue of each: what is not printable ASCII, and the \ of \u or \b."""
    values, places = np.frombuffer(data, np.uint8), []
    for start in range(0, len(values), _PIECE_BYTES):
        piece = values[start : start + _PIECE_BYTES]
        following = values[start + 1 : start + 1 + _PIECE_BYTES]
        is_kept = (piece + 1).view(np.int8) <= ord(" ")
        is_escape = (following == ord("u")) | (following == ord("b"))
        is_kept[: len(following)] |= is_escape & (piece[: len(following)] == ord("\\"))
        places.append(np.flatnonzero(is_kept) + start)
    kept = np.concatenate(places)
    residue = values[kept]
    newlines = np.flatnonzero(residue == ord("\n"))
    return _lines(values, kept[newlines]), _lines(residue, newlines)


def _lines(values: np.ndarray, newlines: np.ndarray) -> pa.Array:
    offsets = np.concatenate([[0], newlines + 1], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(newlines), buffers)
