"""Telling a Codex thread's own lines from the history that it copied when it was forked."""

import re
from contextlib import suppress
from datetime import datetime

from episodic_analysis.formats.codex.lines import Payload, at

UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-([0-9a-f])[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


def _created(identifier: str | None) -> str | None:
    """Return the time in a version 7 UUID, as text that sorts."""
    match = UUID.fullmatch(identifier or "")
    return match[0][:13] if match and match[1] == "7" else None


class Lineage:
    """Whose work the current line records. A fork opens with a copy of its ancestors' history."""

    def __init__(self, thread: str, meta: Payload) -> None:
        spawner = at(meta.source, "subagent", "thread_spawn", "parent_thread_id")
        self.thread = thread
        self.parent = spawner if isinstance(spawner, str) else meta.parent_thread_id
        self.first_own = meta.subagent_history_start_ordinal
        self.ancestors: list[str] = []  # nearest first
        self.copying = False
        self.turn_created: str | None = None
        self.last_ts: str | None = None
        self.inherit(meta.forked_from_id or (self.parent if self.first_own else None))

    def inherit(self, *ancestors: str | None) -> None:
        for ancestor in ancestors:
            if ancestor and ancestor != self.thread and ancestor not in self.ancestors:
                self.ancestors.append(ancestor)
                self.copying = True

    def start_turn(self, turn_id: str) -> None:
        self.turn_created = _created(turn_id)
        if self.turn_created and self.turn_created >= (_created(self.thread) or "z"):
            self.copying = False

    def advance(self, ordinal: int | None, ts: str | None, *, counted: bool) -> None:
        """End the copy at its stated ordinal or, with nothing better, at the first pause."""
        if self.first_own is not None and ordinal is not None:
            self.copying = ordinal < self.first_own
        elif counted and not (self.turn_created and _created(self.thread)):
            with suppress(ValueError, TypeError):  # a line without a time shows no pause
                gap = datetime.fromisoformat(ts or "") - datetime.fromisoformat(self.last_ts or "")
                self.copying = gap.total_seconds() < 1
        self.last_ts = ts

    def author(self) -> str:
        """Return the thread that first wrote the current line."""
        if not self.copying:
            return self.thread
        turn = self.turn_created or "z"
        return next((a for a in self.ancestors if (_created(a) or "") <= turn), self.ancestors[-1])

    def origin(self, content: str) -> str:
        """Return a name for where the current line came from, the same in each of its copies."""
        if not self.turn_created:
            # Without dated turns a fork of a fork can't tell the author, but it copies content.
            return f"{self.ancestors[-1] if self.ancestors else self.thread}:{content}"
        return f"{self.author()}:{content}"
