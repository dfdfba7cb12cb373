"""Splitting an event's fields between the skeleton, which all may read, and the private detail."""

import math
import re
import traceback
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from episodic_analysis.recording.tools.results import is_empty, reports_error, text_of
from episodic_analysis.recording.values import describe_exception, to_json, to_masked_json, type_of
from episodic_analysis.schema import COMPOUND, FIELDS, TEXT_FIELDS, TOOL
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.commands import describe
from episodic_analysis.text.masking import mask_value
from episodic_analysis.text.messages import key_error_line
from episodic_analysis.text.places import target

Fields = dict[str, Any]

_SHORT = 300
_MEASURED = {"user_message": "prompt", "llm_call": "reply"} | dict.fromkeys(TOOL, "result")
_NAMES = {
    alias: name
    for name, field in reversed(FIELDS.items())
    if field.kind != "internal"
    for alias in (name, *field.aliases.split())
}
_PUBLIC = (_NAMES.keys() | COMPOUND.keys()) - {k for k, v in _NAMES.items() if v in TEXT_FIELDS}
# Another value for one of these would move the line to another run, or break the order.
_RESERVED = {alias for alias, name in _NAMES.items() if name in ("event", "run_id", "step_index")}
# On `run_start` a reader takes these for the line's own fields, never for labels.
_NOT_LABELS = {"event", "run_id", "step_index", "ts"} | {
    alias
    for alias, name in _NAMES.items()
    if not FIELDS[name].on and name not in ("event", "run_id", "ts", "ticket", *TEXT_FIELDS)
}
_PROMPT_NAME = re.compile(
    "(task|query|input|goal|instructions?|message|prompt|question|description|request|text|content"
    "|title|subject|summary|reason)$",
    re.IGNORECASE,
)
_WORD = re.compile(r"[!-~]{0,100}")
_PLAIN = frozenset(k for k in _PUBLIC - _RESERVED if _NAMES.get(k) == k) - {"message"}
_masked_name = lru_cache(maxsize=4096)(to_masked_json)


class TypedResult(NamedTuple):
    """A result whose tool has a return annotation, from which a replay can rebuild it."""

    value: Any


def encoded(value: Any) -> msgspec.Raw:
    """Mark JSON that holds no secret, so that it goes to the detail without being searched."""
    return msgspec.Raw(msgspec.json.encode(value))


def split_fields(event: str, fields: Fields, skeleton: Fields) -> Fields:
    """Add the public fields to `skeleton` and return the private ones, all masked."""
    detail: Fields = {}
    for key, value in fields.items():
        kind = type(value)
        if value is None and key not in ("result", "reply"):
            continue
        if event == "run_start" and _is_label_name(key):
            _place_label(key, value, skeleton, detail)
        # Most fields are numbers and names that recur, and this is the Recorder's hot path.
        elif key in _PLAIN and (
            (kind is int and 0 <= value < 2**63)
            or (kind is float and math.isfinite(value))
            or kind is bool
        ):
            skeleton[key] = value
        elif key in _PLAIN and kind is str and len(value) <= _SHORT:
            skeleton[key] = _masked_name(value)
        elif kind is msgspec.Raw:  # already encoded, and masked if it needs to be
            place = detail if key in TEXT_FIELDS else _other_fields(detail)
            place[key] = value
        else:
            _place(event, key, value, skeleton, detail)
    if detail:
        _describe_text(event, detail, skeleton)
    if skeleton.get("truncated"):
        detail["truncated"] = True
    return detail


def _describe_text(event: str, detail: Fields, skeleton: Fields) -> None:
    """Add what the analyses need to know of the private text."""
    if "args" in detail and event == "tool_call":
        tool, args = str(skeleton.get("tool")), detail["args"]
        skeleton["args_hash"] = args_hash(args)
        command, piped = describe(tool, args)
        if command is not None:
            skeleton.setdefault("command", command)
        if piped is not None:
            skeleton.setdefault("piped", piped)
        if place := target(tool, args):
            skeleton.setdefault("target", place)
    measured = _MEASURED.get(event, "")
    if measured not in detail:
        return
    if "text_chars" not in skeleton:
        skeleton["text_chars"] = len(text_of(detail[measured]))
    if measured == "result" and not skeleton.get("is_error"):
        if is_empty(detail["result"]) and "outcome" not in skeleton:
            skeleton.setdefault("empty", True)
        elif reports_error(detail["result"]):
            skeleton.setdefault("reports_error", True)


def label_name(name: str) -> str:
    """Return the name that an argument of `Recorder.run` is recorded under.

    >>> label_name("session_id"), label_name("level")
    ('session_id', 'label_level')
    """
    return f"label_{name}" if name.lower() in _NOT_LABELS else name


def _is_label_name(key: str) -> bool:
    return key not in _NOT_LABELS and _NAMES.get(key, key) not in ("ticket", "detail", *TEXT_FIELDS)


def _place_label(key: str, value: Any, skeleton: Fields, detail: Fields) -> None:
    """A label is a number or a few words. A task's wording is a prompt, however short."""
    (plain,) = mask_value({key: to_json(value)[0]}).values()
    if isinstance(plain, str) and not _WORD.fullmatch(plain):
        is_public = len(plain) <= 80 and len(plain.split()) <= 4 and not _PROMPT_NAME.search(key)
    else:
        is_public = not isinstance(plain, list | dict)
    if not is_public:
        _other_fields(detail)[key] = plain
    elif plain is not None:
        skeleton[key] = plain


def _place(event: str, key: str, value: Any, skeleton: Fields, detail: Fields) -> None:
    name = "reply" if (event, key) == ("llm_call", "response") else _NAMES.get(key, key)
    if name == "error" and isinstance(value, BaseException):
        return _place_exception(event, value, skeleton, detail)
    is_annotated = isinstance(value, TypedResult)
    value = value.value if is_annotated else value
    plain, faithful = to_json(value)
    if name in TEXT_FIELDS:
        detail[name] = mask_value(plain)
        if not faithful and name in ("result", "reply", "output"):
            _other_fields(detail)["type"] = type_of(value)
            if is_annotated:
                detail["detail"]["type"]["annotated"] = True
            elif name == "result":
                skeleton["truncated"] = True
            else:
                detail["truncated"] = True
        return
    (plain,) = mask_value({key: plain}).values()
    if name == "detail":
        _other_fields(detail).update(plain if isinstance(plain, dict) else {"value": plain})
    elif name in ("message", "error") and isinstance(plain, str):
        skeleton[name] = key_error_line(plain)[:_SHORT]
        if skeleton[name] != plain:
            _other_fields(detail)["message"] = plain
    elif key not in _RESERVED and (key in _PUBLIC or _is_one_word(plain)):
        skeleton[key] = plain[:_SHORT] if isinstance(plain, str) else plain
    else:
        _other_fields(detail)[key] = plain


def _place_exception(event: str, error: BaseException, skeleton: Fields, detail: Fields) -> None:
    described = _other_fields(detail)["exception"] = to_masked_json(describe_exception(error))
    if error.__traceback__:
        detail["stack"] = to_masked_json("".join(traceback.format_exception(error)))
    if event.startswith("tool_"):
        skeleton["is_error"] = True
    skeleton["error_type"] = type(error).__name__
    skeleton["message"] = key_error_line(described["message"])[:_SHORT] or type(error).__name__
    status = getattr(error, "status_code", None)
    if type(status) is int:
        skeleton["http_status"] = status


def _other_fields(detail: Fields) -> Fields:
    rest: Fields = detail.setdefault("detail", {})
    return rest


def _is_one_word(value: Any) -> bool:
    """An unknown field is public if it is a number or one word."""
    if isinstance(value, str):
        return bool(_WORD.fullmatch(value))
    return not isinstance(value, list | dict)
