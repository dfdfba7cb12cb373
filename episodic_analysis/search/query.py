"""What a search looks for, and the text that it looks in."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from re import _parser  # type: ignore[attr-defined]
from typing import Any

import regex

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.text.controls import printable
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.masking import MASK, mask_value

_SECONDS = 2  # for one text
_BEFORE, _SNIPPET = 24, 150  # characters
_MAX_PATTERN = 2_000
_MEDIA_KEYS = ("data", "base64", "image", "image_url", "url")
_BASE64 = re.compile(r"(?:data:[^,]{0,100},)?[A-Za-z0-9+/=]{100,}")
_ROLES = ("system", "developer", "user", "assistant", "tool")
_ESCAPES = re.compile(r"\\\\|(?:\\u(?!0022|005[cC])[0-9a-fA-F]{4})+")
# The `regex` library gives a meaning to these, where `re` reads them as plain characters.
_EXTENDED = re.compile(r"\[:|\{[^{}]*[deis]")
_LARGE_REPEAT = re.compile(r"\{(\d+)")


@dataclass(frozen=True)
class Query:
    """A match always holds one of `phrases`, outside any mask. If there are none, nothing is known.

    Only the phrases are ever compared with unmasked text. So whether a step matches depends on
    its masked text alone, and no search can tell anything about a secret.
    """

    pattern: regex.Pattern[str]
    phrases: tuple[str, ...]
    any_phrase: regex.Pattern[str]

    @classmethod
    def of(cls, text: str, is_regex: bool = False) -> "Query":
        if not isinstance(text, str) or not text.strip():
            raise EpisodicError('Say what to search for, as in "flaky".')
        if len(text) > _MAX_PATTERN:
            raise EpisodicError(f"Search for at most {_MAX_PATTERN:,} characters.")
        if is_regex:
            pattern, phrases = _compiled(text), _phrases_of(text)
        elif _is_part_of_mask(text):  # "asked" should not find each "[masked]"
            pattern = _caseless(f"{regex.escape(MASK)}(*SKIP)(*FAIL)|{regex.escape(text)}")
            phrases = [text]
        else:
            pattern, phrases = _caseless(regex.escape(text)), _longest_phrase(text)
        return cls(pattern, tuple(phrases), _caseless("|".join(map(regex.escape, phrases))))

    def snippet(self, value: Any) -> str | None:
        """The text around the first match in a field's value, or None if there is no match.

        >>> Query.of("push").snippet({"command": "git PUSH", "password": "pushkin"})
        'command: git PUSH password: [masked]'
        >>> Query.of("pushk").snippet({"password": "pushkin"})
        """
        text = shown_text(value)
        try:
            found = self.pattern.search(text, timeout=_SECONDS)
        except TimeoutError:
            raise EpisodicError(
                f"This regular expression took over {_SECONDS} seconds on one text. Avoid a repeat "
                "inside a repeat, as in (a+)+, and don't start with .*"
            ) from None
        if found is None:
            return None
        start = max(found.start() - _BEFORE, 0)
        if start and (space := re.search(r"\s", text[start : found.start()])):
            start += space.end()
        words = " ".join(text[start : start + _SNIPPET].split())
        return f"{'…' if start else ''}{words}{'…' if start + _SNIPPET < len(text) else ''}"

    def possible(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if self.may_match(value)}

    def may_match(self, value: Any) -> bool:
        """A quick test that leaves out the masking, which is the slow part."""
        return not self.phrases or bool(self.any_phrase.search(shown_text(value, masked=False)))


def shown_text(value: Any, masked: bool = True) -> str:
    r"""A field's value as a person would read it: no JSON, escape codes, images or secrets.

    Unlike a transcript, it adds no word of its own, since the scan of the bytes would miss that.

    >>> shown_text({"argv": ["git", "push"], "out": [{"type": "text", "text": "\x1b[1mdone"}]})
    'argv: git push\nout:\ndone'
    """
    try:
        readable = _readable(value)
        return "\n".join(_lines(mask_value(readable) if masked else readable))
    except RecursionError:  # too deeply nested to mask, so it is never shown
        return ""


def _readable(value: Any) -> Any:
    if isinstance(value, str):
        if value.startswith(("{", "[")) and "\\u" in value:  # JSON that a tool returned as text
            value = _ESCAPES.sub(_unescaped, value)
        return printable(value)
    if isinstance(value, list | tuple):
        return [_readable(item) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {
        printable(str(key)): _readable(item)
        for key, item in value.items()
        if not (key in _MEDIA_KEYS and isinstance(item, str) and _BASE64.fullmatch(item))
    }
    # These names only wrap the text, and a reader may have added them.
    if list(fields) == ["cmd"]:
        return fields["cmd"]
    if fields.get("type") == "text" and "text" in fields:
        del fields["type"]
        return [[fields.pop("text")], fields]
    if fields.get("role") in _ROLES and "content" in fields:
        del fields["role"]
        return [[fields.pop("content")], fields]
    return fields


def _unescaped(found: re.Match[str]) -> str:
    quoted = f'"{found[0]}"'
    decoded: str = decode_json(quoted)
    return found[0] if decoded in (quoted, "\\") else decoded


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if _is_flat(item):
                yield " ".join([f"{key}:", *_lines(item)])
            else:
                yield from (f"{key}:", *_lines(item))
    elif isinstance(value, list):
        lines = [line for item in value for line in _lines(item)]
        yield from [" ".join(lines)] if _is_flat(value) else lines
    elif value is not None:
        yield str(value).lower() if isinstance(value, bool) else str(value)


def _is_flat(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return not any(item is None or isinstance(item, dict | list) for item in items)


def _caseless(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.IGNORECASE | regex.MULTILINE)


def _compiled(pattern: str) -> regex.Pattern[str]:
    size = 1
    for repeat in _LARGE_REPEAT.findall(pattern):  # `regex` writes out each repeat, in memory
        size *= max(int(repeat), 1)
    try:
        if size > 10**6:
            raise regex.error("its repeat counts are too large")
        return _caseless(pattern)
    except (regex.error, RecursionError, ValueError) as error:
        raise EpisodicError(f"That is not a valid regular expression: {error}.") from None


def _phrases_of(pattern: str) -> list[str]:
    r"""
    >>> _phrases_of(r"git push.*(--force|-f\b)"), _phrases_of("flaky|time ?out"), _phrases_of("a|.")
    (['git push'], ['flaky', 'time'], [])
    """
    if _EXTENDED.search(pattern):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            return _required(_parser.parse(pattern))
    except (re.error, RecursionError, OverflowError):
        return []


def _required(parts: Any) -> list[str]:
    """Phrases of which each match of this parsed expression holds one; the longer the better."""
    choices: list[list[str]] = [[]]
    for kind, run in groupby(parts, key=lambda part: part[0]):
        values = [value for _, value in run]
        if kind is _parser.LITERAL:
            choices.append(_longest_phrase("".join(map(chr, values))))
        elif kind is _parser.SUBPATTERN:
            choices += [_required(group[-1]) for group in values]
        elif kind is _parser.BRANCH:
            for _, branches in values:
                each = [_required(branch) for branch in branches]
                if all(each):
                    choices.append([phrase for phrases in each for phrase in phrases])
    return max(choices, key=lambda phrases: min(map(len, phrases), default=0))


def _longest_phrase(literal: str) -> list[str]:
    """Brackets can be the edges of a mask, and lines can come from different places in a log."""
    parts = [part for part in re.split(r"[\[\]\n]", literal) if not _is_part_of_mask(part)]
    return [max(parts, key=len)] if parts else []


def _is_part_of_mask(text: str) -> bool:
    return bool(_caseless(regex.escape(text)).search(MASK.strip("[]")))
