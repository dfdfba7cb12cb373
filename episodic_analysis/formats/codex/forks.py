"""A Codex thread's parent and ancestors, and which of its lines are copied from them."""

import re
from functools import lru_cache

from episodic_analysis.formats.codex.lines import Payload
from episodic_analysis.formats.openai_shapes import value_at
from episodic_analysis.formats.session import elapsed_ms

UUID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-([0-9a-f])[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")
# Codex starts these threads by itself. They are no one's task, even if they name no parent.
_BACKGROUND_TYPES = ("guardian", "memory_consolidation", "compact")


@lru_cache(maxsize=64)  # each line of a copy asks about the same few threads
def _created(identifier: str | None) -> str | None:
    """Return the time in a version 7 UUID, as text that sorts."""
    match = UUID.fullmatch(identifier or "")
    return match[0][:13] if match and match[1] == "7" else None


def _agent_type(meta: Payload) -> str | None:
    subagent = value_at(meta.source, "subagent") or value_at(meta.source, "internal")
    if value_at(subagent, "thread_spawn"):
        name = value_at(subagent, "thread_spawn", "agent_role") or "default"
    else:
        name = value_at(subagent, "other") or subagent
    return name if isinstance(name, str) else None


def _parent(thread: str, meta: Payload, is_subagent: bool) -> str | None:
    spawner = value_at(meta.source, "subagent", "thread_spawn", "parent_thread_id")
    session = meta.session_id if is_subagent else None  # the id of the topmost thread
    candidates = (spawner, meta.parent_thread_id, session)
    return next((name for name in candidates if isinstance(name, str) and name != thread), None)


class Lineage:
    """Tracks which thread wrote the current line. A fork can open with its ancestors' lines."""

    def __init__(self, thread: str, meta: Payload) -> None:
        agent_type = _agent_type(meta)
        self.thread = thread
        self.parent = _parent(thread, meta, is_subagent=agent_type is not None)
        self.is_unlinked = not self.parent and agent_type in _BACKGROUND_TYPES
        self.agent_type = agent_type if self.parent or self.is_unlinked else None
        self.ancestors: list[str] = []  # nearest first
        self.copying = False
        self.turn_created: str | None = None
        self._first_own_ordinal = meta.subagent_history_start_ordinal
        self._last_ts: str | None = None
        self.inherit(meta.forked_from_id or (self.parent if self._first_own_ordinal else None))
        if meta.history_base and self._first_own_ordinal is None:
            self.copying = False  # it refers to its parent's lines instead of copying them

    def inherit(self, *ancestors: str | None) -> None:
        for ancestor in ancestors:
            if ancestor and ancestor != self.thread and ancestor not in self.ancestors:
                self.ancestors.append(ancestor)
                self.copying = True

    def start_turn(self, turn_id: str) -> None:
        """End the copy at the first turn that is newer than the thread."""
        self.turn_created = _created(turn_id)
        thread_created = _created(self.thread)
        if self.turn_created and thread_created and self.turn_created >= thread_created:
            self.copying = False

    def advance(self, ordinal: int | None, ts: str | None, *, has_usage: bool) -> None:
        """End the copy at its stated ordinal or, if no id holds a time, at the first pause."""
        if self._first_own_ordinal is not None and ordinal is not None:
            self.copying = ordinal < self._first_own_ordinal
        elif has_usage and not (self.turn_created and _created(self.thread)):
            self.copying = (elapsed_ms(self._last_ts, ts) or 0) < 1000
        self._last_ts = ts

    def author(self) -> str:
        """Return the thread that first wrote the current line."""
        if not self.copying:
            return self.thread
        for ancestor in self.ancestors:
            if not self.turn_created or (_created(ancestor) or "") <= self.turn_created:
                return ancestor
        return self.ancestors[-1]

    def origin(self, content: str) -> str:
        """Return a name for the current line that is the same in each of its copies."""
        if not self.turn_created:
            # Without the turn's time, a fork of a fork can't know the author. Use the oldest.
            return f"{self.ancestors[-1] if self.ancestors else self.thread}:{content}"
        return f"{self.author()}:{content}"
