"""When a call is the recorded one, and how it differs when it isn't."""

import difflib
import json
from collections.abc import Collection, Sequence
from typing import Any

from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.json_text import decode_json

_LINES, _WIDTH, _COMPARED, _LEAD = 30, 160, 2000, 21


def arguments(args: Any) -> Any:
    """OpenAI's API gives arguments as JSON inside a string."""
    return decode_json(args) if isinstance(args, str) and args.startswith("{") else args


def canonical(value: Any, ignore: Collection[str] = ()) -> Any:
    """Drop the ignored names at any depth, and write 1.0 as 1.

    >>> canonical({"a": [{"b": 1.0, "now": 5}], "now": 6}, ["now"])
    {'a': [{'b': 1}]}
    """
    if isinstance(value, dict):
        return {key: canonical(item, ignore) for key, item in value.items() if key not in ignore}
    if isinstance(value, list):
        return [canonical(item, ignore) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def key_of(args: Any, ignore: Collection[str] = ()) -> str:
    return args_hash(canonical(arguments(args), ignore))


def brief(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"


def contrast(one: Any, other: Any) -> tuple[str | None, str | None]:
    """Two values as text, from shortly before their first difference. None stays None.

    >>> contrast({"n": 1, "path": "src/" * 20 + "a.py"}, {"n": 1, "path": "src/" * 20 + "b.py"})
    ('…/src/src/src/src/src/a.py"}', '…/src/src/src/src/src/b.py"}')
    """
    a, b = (
        x if x is None or isinstance(x, str) else json.dumps(x, ensure_ascii=False, sort_keys=True)
        for x in (one, other)
    )
    if a and b and (shared := _shared(a, b)) > 2 * _LEAD:
        return f"…{a[shared - _LEAD :]}", f"…{b[shared - _LEAD :]}"
    return a, b


def difference(recorded: Any, given: Any) -> str:
    """A short unified diff of two JSON values, from their first difference."""
    old, new = _lines(recorded), _lines(given)
    same = _shared(old, new)
    part = slice(max(same - 3, 0), same + _COMPARED)
    diff = difflib.unified_diff(old[part], new[part], "recorded", "now", lineterm="")
    shown = [line for line in diff if not line.startswith("@@")]
    if len(shown) > _LINES:
        shown[_LINES:] = ["…"]
    return "\n".join(shown)


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of their common prefix."""
    differing = (i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


def _lines(value: Any) -> list[str]:
    """Long strings break at their own line ends and then by width, so no change is cut off."""
    text = json.dumps(value, ensure_ascii=False, indent=2, sort_keys=True)
    lines = text.replace("\\n", "\\n\n").split("\n")
    return [line[i : i + _WIDTH] for line in lines for i in range(0, len(line), _WIDTH)]
