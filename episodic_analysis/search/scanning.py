"""Find the lines whose bytes may spell a phrase, without parsing them.

A line that does spell it is never missed, however JSON escaped it, in whatever letter case, and
whatever escape codes lie inside it. Some other lines are found too.
"""

import re
import threading
from collections.abc import Sequence
from functools import cache

import hyperscan
import numpy as np
import re2
import regex
import stringzilla

from episodic_analysis.readers.lines import Block

_MAX_CHARS = 24  # of a phrase; more would hardly narrow the scan
_MAX_PHRASES = 5  # of several words; more are slow to compile, so each one's longest word is used
_LAST_CASED = 0x1E943

# These patterns are on bytes. JSON inside a JSON string has more backslashes.
# The start of anything that `printable` removes.
_HIDDEN = (
    r"(?:\\(?:b|u00[0189]|u007[fF]|u202[a-eA-E]|u206[6-9]|u[dD][89a-fA-F]|u[fF]{3}[efEF])"
    r"|[\x00-\x08\x0e-\x1f\x7f]|\xc2[\x80-\x9f]|\xe2\x80[\xaa-\xae]|\xe2\x81[\xa6-\xa9]"
    r"|\xef\xbf[\xbe\xbf])"
)
_INSIDE_WORD = rf"(?:\\*{_HIDDEN}.*)?"
# Between words there may be JSON's own punctuation, as in ["git", "push"].
_BETWEEN_WORDS = r"(?:[^0-9A-Za-z\n]|\\[fnrt]|\\u[0-9a-fA-F]{4})*"
# Any other spelling has something hidden, an escape, or one of the four other letters that
# are a case of i, k or s. Each holds one of these, which are quick to look for.
_UNUSUAL = (
    r"\\u", r"\\b", r"[\x00-\x08\x0e-\x1f\x7f\xc4\xc5]", r"\xc2[\x80-\x9f]",
    r"\xe2\x80[\xaa-\xae]", r"\xe2\x81", r"\xe2\x84", r"\xef\xbf",
)  # fmt: skip
# A damaged byte is shown as U+FFFD, which the log does not hold.
_SEPARATORS = re.compile(r"[\x00-/:-@\[-`{-\x7f\ud800-\udfff\ufffd]+")


class Scanner:
    """Hyperscan finds the lines that spell a phrase in the usual way, or hold something unusual.

    The pattern for every spelling is ten times as slow, so RE2 tries it on the unusual lines only.
    Both libraries release the interpreter's lock, so threads can scan at the same time.
    """

    def __init__(self, phrases: Sequence[str]) -> None:
        each = [_words_of(phrase) for phrase in phrases]
        self._keeps_all = not each or not all(each)
        if self._keeps_all:
            return
        if len(each) > _MAX_PHRASES:
            each = [[max(words, key=len)] for words in each]
        patterns = [*_UNUSUAL, *map(_usual_spelling, each)]
        self._quick = hyperscan.Database()
        self._quick.compile(
            # A match ends with its line, so that each pattern reports a line once.
            [rf"{pattern}.*\n".encode() for pattern in patterns],
            ids=list(range(len(patterns))),
        )
        on_bytes = re2.Options()
        on_bytes.encoding = re2.Options.Encoding.LATIN1
        self._thorough = re2.compile("|".join(map(_any_spelling, each)).encode(), on_bytes)
        self._thread = threading.local()

    def matching_lines(self, block: Block) -> Block:
        """Cut a block down to its lines that may spell one of the phrases."""
        if self._keeps_all:
            return block
        data, usual, unusual = block.data, set[int](), set[int]()

        def note(pattern: int, _start: int, end: int, _flags: int, _context: object) -> None:
            (unusual if pattern < len(_UNUSUAL) else usual).add(end)

        if not hasattr(self._thread, "scratch"):
            self._thread.scratch = hyperscan.Scratch(self._quick)
        self._quick.scan(data, note, scratch=self._thread.scratch)
        lines, numbers = [], []
        row = counted = 0
        for end in sorted(usual | unusual):
            start = data.rfind(b"\n", 0, end - 1) + 1
            if end in usual or self._thorough.search(data[start:end]):
                row += stringzilla.count(data, b"\n", counted, start)
                lines.append(data[start:end])
                numbers.append(block.numbers[row])
                row, counted = row + 1, end
        return Block(b"".join(lines), numbers, None)


def _words_of(phrase: str) -> list[str]:
    words = " ".join(_SEPARATORS.split(phrase)).strip(" ")[:_MAX_CHARS].split(" ")
    return [word for word in words if word]


def _usual_spelling(words: list[str]) -> str:
    spelled = ("".join(c if c.isascii() else _spellings(c) for c in word) for word in words)
    return f"(?i:{_BETWEEN_WORDS.join(spelled)})"


def _any_spelling(words: list[str]) -> str:
    spelled = (_INSIDE_WORD.join(map(_spellings, word)) for word in words)
    return f"{_BETWEEN_WORDS}(?:{_HIDDEN}.*)?".join(spelled)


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
