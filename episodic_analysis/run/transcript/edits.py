"""Show a call that edits files as a diff, in whichever shape its tool takes the edit."""

import re
from typing import Any

from rapidfuzz.distance import Indel

_REPLACEMENTS = (
    ("old_string", "new_string"),
    ("oldString", "newString"),
    ("oldText", "newText"),
    ("old_text", "new_text"),
    ("old_str", "new_str"),
)
_NEW_FILE = ("content", "file_text")
_PATCHES = ("patch", "patchText", "input", "diff")
_WRITES = re.compile(r"write|create|edit", re.IGNORECASE)
_IS_PATCH = re.compile(r"\s*(?:\*\*\* Begin Patch|diff --git |--- .*\n\+\+\+ |@@ )").match
_MAX_COMPARED = 5_000  # lines a side; the work grows with the product of the sides


def diff_of(tool: str, args: Any, has_file: bool) -> tuple[str | None, Any]:
    r"""Split a call's arguments into its edit, as a diff, and the other arguments.

    >>> diff_of("Edit", {"path": "a.py", "old_str": "x\ny", "new_str": "x\nz"}, True)
    (' x\n-y\n+z', {'path': 'a.py'})
    """
    if not isinstance(args, dict):
        return (args, {}) if isinstance(args, str) and _IS_PATCH(args) else (None, args)
    for old, new in _REPLACEMENTS:
        if isinstance(args.get(old), str) and isinstance(args.get(new), str):
            return _replaced(args[old], args[new]), _without(args, old, new)
    if isinstance(edits := args.get("edits"), list) and edits:
        parts = [diff_of(tool, edit, False) for edit in edits]
        if all(diff is not None and not any(rest.values()) for diff, rest in parts):
            return "\n@@\n".join(diff or "" for diff, _ in parts), _without(args, "edits")
    for name in _PATCHES:
        if isinstance(args.get(name), str) and _IS_PATCH(args[name]):
            return args[name], _without(args, name)
    for name in _NEW_FILE:
        if has_file and isinstance(args.get(name), str) and _WRITES.search(tool):
            return _replaced("", args[name]), _without(args, name)
    return None, args


def sign_of(line: str) -> str:
    """Whether a line of a diff adds (+), removes (-), or does neither."""
    is_header = line.startswith(("+++ b/", "--- a/", "+++ /dev/null", "--- /dev/null"))
    return line[0] if line.startswith(("+", "-")) and not is_header else ""


def _replaced(old: str, new: str) -> str:
    before, after = old.splitlines(), new.splitlines()
    if max(len(before), len(after)) > _MAX_COMPARED:
        return "\n".join([*(f"-{line}" for line in before), *(f"+{line}" for line in after)])
    lines: list[str] = []
    i = j = 0
    for same in Indel.editops(before, after).as_matching_blocks():
        lines += (f"-{line}" for line in before[i : same.a])
        lines += (f"+{line}" for line in after[j : same.b])
        i, j = same.a + same.size, same.b + same.size
        lines += (f" {line}" for line in before[same.a : i])
    return "\n".join(lines)


def _without(args: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in args.items() if name not in names}
