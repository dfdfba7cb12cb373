"""Finding secrets in text and in JSON values, by their shape or by their name.

Masked results get replayed, so ordinary code and prose are left alone. Every pattern takes linear
time: a repeat is bounded, or never gives text back, or stops where the next match could start.
"""

import re
from functools import lru_cache
from typing import Any

from episodic_analysis.text.controls import ESCAPE_CODES
from episodic_analysis.text.secret_arguments import (
    LIST_HINT,
    PROGRAM_HINT,
    is_secret_pair,
    mask_arguments,
    mask_commands,
    mask_printed_lists,
)
from episodic_analysis.text.secret_hints import HintedLines, Hints
from episodic_analysis.text.secret_names import NAME_HINT, Risk, is_secret, risk_of
from episodic_analysis.text.secret_shapes import MASK as MASK
from episodic_analysis.text.secret_shapes import PLACEHOLDER, SHAPE_HINTS, mask_shapes

_NAMED = re.compile(
    r"""(?<![\w-])(?:(?P<name>[\w-]++)(?:\\?["'])?\]?(?::\ str\ (?==))?"""
    r"(?P<sign>[ \t]{0,40}+(?::=|=>|[:=])(?![:=])[ \t]*+)|(?P<option>--[\w-]++)\ (?![-=:]))",
    re.ASCII,
)
_NAMED_HINT = rf"""{NAME_HINT}[\w-]*(?:\\?["'])?\]?[ \t]*[:=]|--[\w-]*{NAME_HINT}[\w-]* """
_NAMED_LINES = HintedLines(_NAMED_HINT)
_hints_in = Hints([*SHAPE_HINTS, PROGRAM_HINT, LIST_HINT, NAME_HINT, _NAMED_HINT]).found_in
_VALUE = re.compile(
    r"""(?P<quote>\\?["'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n]))*+)"""
    r"""|(?P<scheme>(?i:basic|bearer|token|digest)\ )?(?P<bare>[^\s"'`\\&]*+)"""
)
_COOKIES = re.compile(r"""(?P<bare>[\w.-]++=[^\n"'\\]++)""")
_IS_PLACEHOLDER = re.compile(PLACEHOLDER).match
# What follows a quote that closes a string, as in `input("Password: ")`.
_IS_AFTER_STRING = re.compile(r"\)(?:[\s;.,)]|$)|,?\s\S").match
_IS_CODE = re.compile(
    r"[(\[|>!-]|[A-Za-z_][\w.?]*+[(\[<]|[A-Za-z_]\w*+(?:\??\.[A-Za-z_]++)++$|[frb]$"
    r"|(?i:none|null|nil|undefined|true|false|str|string|secretstr|bytes|int|number|bool|boolean"
    r"|any|await|new|required|optional|missing|invalid|expired|include|bearer|basic)$"
).match
_TOKEN = re.compile(r"""(?:\\?["'])?(?P<bare>[\w.~+/-]{12,400}+={0,2}+)(?![\w(\[<])""")


def is_secret_key(key: str) -> bool:
    """Say whether the values under this name are usually secrets.

    >>> [is_secret_key(key) for key in ("X-Api-Key", "dbPassword", "max_tokens", "session_key")]
    [True, True, False, False]
    """
    return risk_of(key) >= Risk.LIKELY


def mask(text: str) -> str:
    """Replace each secret in `text` with `[masked]`. Masking twice changes nothing more.

    >>> mask("DB_PASSWORD=hunter2 psql postgres://app:s3cret@db/shop")
    'DB_PASSWORD=[masked] psql postgres://app:[masked]@db/shop'
    """
    masked = _mask_once(text)
    # A mask changes the context of the text next to it, which can reveal another secret.
    while masked != text:
        text, masked = masked, _mask_once(masked)
    return text


def mask_value(value: Any) -> Any:
    """Return a copy of a JSON value with its secrets masked, by shape and by name.

    >>> mask_value({"headers": [("x-api-key", "abc")], "token": "USDC"})
    {'headers': [['x-api-key', '[masked]']], 'token': 'USDC'}
    """
    return _mask_under("", Risk.NONE, value)


def _mask_under(name: str, risk: Risk, value: Any, in_list: bool = False) -> Any:
    """`name` is the nearest name around the value that has any `risk`."""
    if isinstance(value, str):
        return MASK if risk and is_secret(risk, value) else mask(value)
    if isinstance(value, dict):
        return _mask_dict(name, risk, value)
    if isinstance(value, list | tuple):
        return _mask_list(name, risk, value, in_list)
    is_pin = risk == Risk.CERTAIN and type(value) is int and "pass" in name.lower()
    return MASK if is_pin else value


def _mask_dict(name: str, risk: Risk, value: dict[Any, Any]) -> dict[Any, Any]:
    if risk == Risk.LIKELY:  # an `authorization` with fields of its own is usually a record
        risk = Risk.POSSIBLE
    masked = {}
    for key, item in value.items():
        own = key
        if key in ("value", "Value"):  # as in {"name": "API_KEY", "value": ...}
            own = value.get("name") or value.get("Name") or value.get("key") or value.get("Key")
        if isinstance(own, str) and (own_risk := risk_of(own)) and own_risk >= risk:
            item = _mask_under(own, own_risk, item)
        else:
            item = _mask_under(name, risk, item)
        masked[_mask_key(key) if isinstance(key, str) else key] = item
    return masked


@lru_cache(maxsize=4096)
def _mask_key(key: str) -> str:
    return mask(key)


def _mask_list(name: str, risk: Risk, value: Any, in_list: bool) -> list[Any]:
    items = [_mask_under(name, risk, item, in_list=True) for item in value]
    words = [item if isinstance(item, str) else "" for item in items]
    if any(word.startswith("-") for word in words):
        changes = zip(items, words, mask_arguments(words), strict=True)
        items = [item if masked == word else masked for item, word, masked in changes]
    is_pair = len(words) == 2 and all(words)
    if is_pair and (name == "auth" or is_secret_pair(words[0], words[1], in_list)):
        items[1] = MASK
    return items


def _mask_once(text: str) -> str:
    # Color codes can separate a secret from its name, so text that holds a secret loses them.
    if "\x1b" in text:
        bare = ESCAPE_CODES.sub("", text)
        if (masked := _mask_as_written(bare)) != bare:
            return masked
    return _mask_as_written(text)


def _mask_as_written(text: str) -> str:
    if len(text) < 6 or not (hints := _hints_in(text)):
        return text
    if not SHAPE_HINTS.isdisjoint(hints) and len(text) >= 10:  # no shape is shorter
        text, hints = _with_hints(mask_shapes(text, _hints_in), text, hints)
    has_program = PROGRAM_HINT in hints and "-" in text
    if has_program:
        text, hints = _with_hints(mask_commands(text), text, hints)
    may_list_one = LIST_HINT in hints and (has_program or NAME_HINT in hints)
    if may_list_one and ("'," in text or '",' in text):
        text, hints = _with_hints(mask_printed_lists(text), text, hints)
    return _NAMED_LINES.replace(_mask_named, text) if _NAMED_HINT in hints else text


def _with_hints(masked: str, text: str, hints: list[str]) -> tuple[str, list[str]]:
    return masked, hints if masked == text else _hints_in(masked)


def _mask_named(line: str) -> str:
    """Mask the values in `name=value`, `"name": "value"` and `--name value`."""
    parts, kept, position = [], 0, 0
    while named := _NAMED.search(line, position):
        name, position = (named["name"] or named["option"])[-80:], named.end()
        if not (risk := risk_of(name)):
            continue
        cookies = _COOKIES.match(line, position) if name.lower().endswith("cookie") else None
        value = cookies or (_TOKEN if risk == Risk.POSSIBLE else _VALUE).match(line, position)
        if not value:
            continue
        fields = value.groupdict()
        quoted = fields["bare"] is None
        start, end = value.span("quoted" if quoted else "bare")
        secret = line[start:end] if quoted else line[start:end].rstrip(",;)]}:")
        if risk != Risk.POSSIBLE:  # after a mere `key`, the value may hold another name
            position = end
        end = start + len(secret)
        if fields.get("scheme"):
            risk = Risk.CERTAIN
        if _is_literal_secret(name, risk, named["sign"], secret, quoted, line[end : end + 1]):
            parts += [line[kept:start], MASK]
            kept, position = end, max(position, end)
    return "".join([*parts, line[kept:]])


def _is_literal_secret(
    name: str, risk: Risk, sign: str | None, value: str, quoted: bool, after: str
) -> bool:
    """Distinguish a secret from code or prose that only mentions one."""
    if not value or _IS_PLACEHOLDER(value) or (_IS_AFTER_STRING if quoted else _IS_CODE)(value):
        return False
    if risk == Risk.POSSIBLE:
        return is_secret(risk, value)
    is_word = value.replace("_", "").isalpha() and len(value) < 24
    if name == "token" and (" " in value or (is_word and sign != "=" and not quoted)):
        return False  # parsers have tokens too
    if risk == Risk.LIKELY and (len(value) < 6 or sign != "=") and not is_secret(risk, value):
        return False
    if quoted or not is_word:
        return True
    if value.lower() == name.lower() or (is_secret_key(value) and not name.isupper()):
        return False  # a variable that is passed on
    if sign == "=":
        return name.isupper() or after not in (",", ")")
    return after in ("", "\r", "\\") and "_" not in value
