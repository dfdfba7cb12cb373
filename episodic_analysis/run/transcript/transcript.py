"""What `Run.transcript` returns."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

from episodic_analysis.display.words import plain
from episodic_analysis.run.steps import window
from episodic_analysis.run.story import Story
from episodic_analysis.run.transcript.entries import Entry
from episodic_analysis.run.transcript.excerpt import Excerpt
from episodic_analysis.run.transcript.html import as_html
from episodic_analysis.run.transcript.plain_text import as_text
from episodic_analysis.run.transcript.saving import save_page
from episodic_analysis.schema import TEXT_FIELDS
from episodic_analysis.selection.run_rows import RunRows

_STEPS_AROUND = 20
_DISPLAYED_STEPS = 10_000  # a notebook that holds many more is slow to open
_FACTS = [
    "event", "agent_type", "phase", "automatic", "model", "context_tokens", "tool", "outcome",
    "exit_code", "response_step", "duration_ms", "message",
]  # fmt: skip


class Transcript:
    """A run as a conversation. It displays as HTML, and `str()` gives plain text."""

    def __init__(self, run: RunRows, story: Story, around: int | None) -> None:
        self._run, self._story = run, story
        self._first, self._last = window(run, around, _STEPS_AROUND)
        self._around = None if around is None else int(around)

    def text(self, full: bool = False) -> str:
        """Plain text. Unless `full`, the middle of a long result is left out."""
        return as_text(self._whole, full)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one page that needs no other file, and that only you can read."""
        return save_page(path, as_html(self._whole, as_page=True))

    def to_dict(self) -> dict[str, Any]:
        """The same as JSON values. A call and its result are one item of `steps`."""
        about = self._run.about
        return {
            "run_id": plain(self._run.id),
            "title": self._story.title,
            "headline": self._story.headline,
            **{name: about[name] for name in ("status", "cost_usd", "cost_complete")},
            "findings": [finding._asdict() for finding in self._story.findings],
            "notes": self._whole.notes(),
            "steps": [_as_dict(entry) for entry in self._whole.entries],
        }

    @cached_property
    def _whole(self) -> Excerpt:
        return Excerpt(self._run, self._story, self._first, self._last, self._around)

    @cached_property
    def _displayed(self) -> Excerpt:
        if self._last - self._first < _DISPLAYED_STEPS:
            return self._whole
        return Excerpt(self._run, self._story, 1, _DISPLAYED_STEPS, None)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return as_text(self._displayed, full=False)

    def _repr_html_(self) -> str:
        return as_html(self._displayed, as_page=False)


def _as_dict(entry: Entry) -> dict[str, Any]:
    row = entry.row
    found = {
        "step": entry.step,
        "ts": entry.ts and entry.ts.isoformat(),
        "agent": row["agent"] and plain(row["agent"]),
        **{name: row.get(name) for name in _FACTS},
        "cost_usd": entry.cost_usd,
        **{name: entry.texts.get(name) for name in TEXT_FIELDS},
        "file": row["file"],
        "line": row["line"],
    }
    return {name: value for name, value in found.items() if value is not None}
