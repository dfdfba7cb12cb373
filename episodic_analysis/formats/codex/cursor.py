"""The current place in a Codex thread, which gives each event its position and its `uid`."""

from episodic_analysis.formats.codex.forks import Lineage
from episodic_analysis.formats.codex.lines import Line
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event, Identity

_LOG = int(Identity.LOG)


class Cursor:
    def __init__(self, source: Source, lineage: Lineage) -> None:
        self.source, self.lineage = source, lineage
        self.ts: str | None = None
        self.previous_ts: str | None = None
        self.copied_prompts = 0  # counted only in a rollout whose lines have no ordinal
        self._prompts = 0
        self._ordinal: int | None = None
        self._uids: dict[str, int] = {}

    def move_to(self, line: Line) -> None:
        self.previous_ts, self._ordinal = self.ts, line.ordinal
        self.ts = None if line.timestamp is None else str(line.timestamp)

    def count_prompt(self) -> None:
        """Where lines have no ordinal, the number of prompts so far takes its place."""
        self._prompts += 1
        if self._ordinal is None and self.lineage.copying and self.lineage.turn_created:
            self.copied_prompts = self._prompts

    def place(self, event: Event, key: str | None = None) -> Event:
        """Put an event at the current line. `key` identifies it within the thread."""
        lineage = self.lineage
        event.run_id, event.identity = lineage.thread, _LOG
        event.ts, event.line = self.ts, self.source.line
        event.ordinal = self._prompts if self._ordinal is None else self._ordinal
        event.untimed = event.untimed or lineage.copying
        if lineage.copying:
            event.duration_ms = None
        if lineage.copying and lineage.parent:
            event.agent = "inherited"  # the parent's work, though not all of it
        else:
            event.agent = lineage.thread if lineage.is_unlinked else None
            event.agent_type = lineage.agent_type
        if key is not None:
            event.uid = self.uid(lineage.origin(f"{event.event}:{key}"))
        return event

    def uid(self, name: str) -> str:
        """Number each use of a name. Archives store the result, so it must not change."""
        # A running total that was reset can reach the same value again.
        number = self._uids[name] = self._uids.get(name, 0) + 1
        return f"{name}:{number}"
