"""A step's text fields, which can hold any JSON, as text to read. They are already masked."""

import json
import re
from typing import Any

from episodic_analysis.display.words import count

LINE_CHARS = 200
_SHOWN_CHARS = 100_000  # of one field; the middle of a longer one is left out
# The argument that says most about a call comes first.
_MAIN_ARGUMENTS = (
    "command", "cmd", "pattern", "query", "url", "file_path", "filePath", "notebook_path",
    "absolute_path", "path", "skill", "description", "input", "code", "prompt", "message",
)  # fmt: skip
_ENCODED = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{2000,}+=*")


def one_line(text: str) -> str:
    line = " ".join(text[: 4 * LINE_CHARS].split())
    is_cut = len(line) > LINE_CHARS or len(text) > 4 * LINE_CHARS
    return line[: LINE_CHARS - 1] + "…" if is_cut else line


def gist(args: Any) -> str:
    """What a call was about, from its arguments.

    >>> gist({"timeout": 5, "cmd": ["ls", "-l"]}), gist({"order": 7, "refund": True})
    ('ls -l', 'order=7, refund=true')
    >>> gist({"command": "view", "path": "a.py"})
    'view a.py'
    """
    if not isinstance(args, dict):
        return "" if args is None else _compact(args)
    for name in _MAIN_ARGUMENTS:
        value = args.get(name)
        if value and isinstance(value, list) and all(isinstance(word, str) for word in value):
            value = " ".join(value)
        if value and isinstance(value, str):
            has_place = name in ("command", "pattern") and isinstance(args.get("path"), str)
            separator = " in " if name == "pattern" else " "
            return value + separator + args["path"] if has_place else value
    return ", ".join(f"{name}={_compact(value)}" for name, value in args.items())


def readable(value: Any) -> str:
    r"""A value as text in which line breaks and quotes are not escaped.

    >>> print(readable({"path": "a.py", "lines": [1, 2], "content": "x = 1\ny = 2"}))
    path: a.py
    lines: [1, 2]
    content:
      x = 1
      y = 2
    """
    text = _as_text(value).strip("\n")
    if len(text) > 2000 and " " not in text[len(text) // 2 :][:1000]:  # as in an image
        text = _ENCODED.sub(lambda found: f"[{count(len(found[0]))} encoded characters]", text)
    if (left := len(text) - _SHOWN_CHARS) > 0:
        half = _SHOWN_CHARS // 2
        return f"{text[:half]}\n[{count(left)} more characters are in steps()]\n{text[-half:]}"
    return text


def _as_text(value: Any) -> str:
    if isinstance(value, dict) and value:
        if value.keys() == {"type", "text"}:  # a content part
            return _as_text(value["text"])
        if value.keys() == {"role", "content"}:
            return _named(_compact(value["role"]), value["content"])
        return "\n".join(_named(name, item) for name, item in value.items())
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return "\n\n".join(map(_as_text, value))
    return _compact(value)


def _named(name: str, value: Any) -> str:
    text = _as_text(value)
    if "\n" in text or (isinstance(value, dict) and value):
        return f"{name}:\n  " + text.replace("\n", "\n  ")
    return f"{name}: {text}"


def _compact(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
