"""The many ways in which a policy-flag object describes a change and its state."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from episodic_analysis.readers.parsed import MAX_MESSAGE
from episodic_analysis.readers.values import flag as read_flag
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.masking import mask

_ACTIONS = {
    "set": ("set", "enable", "enabled", "raised", "true"),
    "cleared": ("clear", "cleared", "unset", "disable", "disabled", "false"),
    "reset": ("reset",),
}
_DETAILS = {"_reason": 0, "_reasons": 0, "_set_by": 1, "_source": 1}
_NO_FLAGS = ("reason", "reasons", "set_by", "source", "turn", "phase", "ts", "timestamp")


class Change(NamedTuple):
    flag: str | None = None
    action: str | None = None
    reason: str | None = None
    set_by: str | None = None


def snake_case(name: str) -> str:
    """
    >>> snake_case("blockPRCreation"), snake_case("force-draft")
    ('block_pr_creation', 'force_draft')
    """
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub(r"[\s_-]+", "_", spaced).lower()


def action_of(word: Any) -> str | None:
    spelling = str(word).lower()
    return next((action for action, words in _ACTIONS.items() if spelling in words), None)


@lru_cache(maxsize=1024)
def read_mutation(text: str) -> Change:
    """Read an object, or a name such as "setForceDraft".

    >>> read_mutation("setForceDraft")
    Change(flag='force_draft', action='set', reason=None, set_by=None)
    """
    value = decode_json(text)
    if not isinstance(value, dict):
        return _named(text)
    keys = {snake_case(key): item for key, item in value.items()}

    def first(*names: str) -> Any:
        return next((keys[name] for name in names if keys.get(name) is not None), None)

    named = _named(str(first("action", "type", "op", "kind", "event") or ""))
    flag = first("flag", "name", "key")
    action = "cleared" if keys.get("value") is False and named.action != "reset" else named.action
    return Change(
        snake_case(flag) if isinstance(flag, str) else named.flag,
        action or (None if isinstance(flag, str) or named.flag else "changed"),
        _text(first("reason")),
        _text(first("set_by", "source", "by")),
    )


def read_snapshot(text: str) -> str | None:
    """Return the flags that are set, as JSON: each name with its reason and setter.

    >>> read_snapshot('{"forceDraft": true, "forceDraftReason": "big", "blockPr": false}')
    '{"force_draft":["big",null]}'
    """
    value = decode_json(text)
    if isinstance(value, list):
        value = dict.fromkeys(map(str, value), True)
    if not isinstance(value, dict):
        return None
    states = {snake_case(key): state for key, state in value.items()}
    found = {}
    for name, state in states.items():
        if name in _NO_FLAGS or name.endswith(tuple(_DETAILS)):
            continue
        about: list[str | None] = [None, None]
        if isinstance(state, dict):
            inner = {snake_case(key): item for key, item in state.items()}
            about = [_text(inner.get("reason")), _text(inner.get("set_by", inner.get("source")))]
            switches = (inner[key] for key in ("set", "value", "active", "enabled") if key in inner)
            state = next(switches, bool(inner))
        for suffix, slot in _DETAILS.items():
            about[slot] = about[slot] or _text(states.get(name + suffix))
        if state is True or (isinstance(state, str) and read_flag(state)):
            found[name] = about
    return msgspec.json.encode(found).decode()


def _named(text: str) -> Change:
    words = [word for word in snake_case(text).split("_") if word not in ("flag", "flags", "all")]
    for verb, rest in ((words[:1], words[1:]), (words[-1:], words[:-1])):
        if verb and (action := action_of(verb[0])):
            return Change("_".join(rest) or None, action)
    # A bare word may be a flag or only the hook's name; the snapshots show which.
    return Change(action="changed")


def _text(value: Any) -> str | None:
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    return mask(value)[:MAX_MESSAGE] if value and isinstance(value, str) else None
