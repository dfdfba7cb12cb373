"""One quick pass over a text, which says which of the slow patterns are worth trying on it.

A hint is an RE2 pattern, on UTF-8 bytes, that is found wherever its rule would mask something.
"""

from collections.abc import Callable, Iterable

import re2

_ON_BYTES = re2.Options()
_ON_BYTES.encoding = re2.Options.Encoding.LATIN1


class Hints:
    """Hints that are looked for together."""

    def __init__(self, hints: Iterable[str]) -> None:
        self._hints = list(dict.fromkeys(hints))
        self._set = re2.Set.SearchSet(_ON_BYTES)
        for hint in self._hints:
            self._set.Add(hint.encode())
        self._set.Compile()

    def found_in(self, text: str) -> list[str]:
        """
        >>> Hints(["a+b", "c"]).found_in("aab")
        ['a+b']
        """
        found = self._set.Match(text.encode("utf-8", "surrogatepass"))
        return [self._hints[index] for index in found] if found else []


class HintedLines:
    """The lines that hold a hint."""

    def __init__(self, hint: str) -> None:
        self._line = re2.compile(f"(?m)^.*(?:{hint}).*".encode(), _ON_BYTES)

    def replace(self, change: Callable[[str], str], text: str) -> str:
        r"""
        >>> HintedLines("b").replace(str.upper, "a\nabc\nc")
        'a\nABC\nc'
        """
        data, parts, kept = text.encode("utf-8", "surrogatepass"), [], 0
        for found in self._line.finditer(data):
            start, end = found.span()
            line = change(data[start:end].decode("utf-8", "surrogatepass"))
            parts += [data[kept:start], line.encode("utf-8", "surrogatepass")]
            kept = end
        return b"".join([*parts, data[kept:]]).decode("utf-8", "surrogatepass")
