"""Which file a rotated log file continues."""

import re
from collections import defaultdict
from collections.abc import Iterable

from episodic_analysis.readers.file_state import FileState

# agent.jsonl.1, agent.jsonl-20260601, agent-2026-06-01.jsonl, agent-2026-06-01T10-00-00.jsonl
_NAME = re.compile(
    r"(?P<stem>.*?)[._-]?(?:(?P<date>20\d\d-?\d\d-?\d\d)(?P<time>[T_.-][\d_.-]{2,12}Z?)?)?"
    r"(?P<extension>\.[a-z]+)(?:[.-](?P<suffix>\d[\d_T-]*))?(?:\.gz|\.zst)?",
    re.DOTALL,
)
_MAX_NUMBER_DIGITS = 5  # a longer suffix is a date


def in_order(files: Iterable[FileState]) -> list[tuple[FileState | None, FileState]]:
    """Pair each file with the one that it follows, if any. Older files of a log come first."""
    files = [file for file in files if file.events or file.runs.start]
    if not any(file.runs.start for file in files):  # every file begins with a run id
        return []
    pairs: list[tuple[FileState | None, FileState]] = []
    logs: dict[tuple[str, str], list[tuple[re.Match[str], FileState]]] = defaultdict(list)
    for file in files:
        if name := _NAME.fullmatch(file.name):
            logs[name["stem"], name["extension"]].append((name, file))
    for members in logs.values():
        ordered = [file for _, file in sorted(members, key=lambda member: _oldest_first(member[0]))]
        # Files that are all named by a time of day are one run each, not one log.
        is_rotated = not all(name["time"] for name, _ in members)
        is_daily = all(name["date"] for name, _ in members)
        for place, file in enumerate(ordered):
            earlier = ordered[place - 1] if place and is_rotated else None
            # A file for each day may hold a run for each day. Only its times can show otherwise.
            is_untimed = file.runs.start is not None and file.runs.start.micros is None
            pairs.append((None if is_daily and is_untimed else earlier, file))
    return pairs


def _oldest_first(name: re.Match[str]) -> tuple[int, str, int]:
    """A key that sorts by date, then by falling number, with the file in use last."""
    date, suffix = (name["date"] or "") + (name["time"] or ""), name["suffix"] or ""
    if suffix.isdigit() and len(suffix) <= _MAX_NUMBER_DIGITS:
        return (not date, date, -int(suffix) - 1)
    return (not (date or suffix), date + suffix, 0)
