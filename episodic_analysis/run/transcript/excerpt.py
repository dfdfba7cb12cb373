"""The steps that a transcript shows, and what it says above them."""

from collections import defaultdict
from heapq import nlargest
from typing import NamedTuple

from episodic_analysis.display.words import count, plain, usd
from episodic_analysis.run.findings import Finding
from episodic_analysis.run.steps import costs_by_step
from episodic_analysis.run.story import Story
from episodic_analysis.run.transcript.entries import Entry, entries_of, nested
from episodic_analysis.run.transcript.lines import context_size, remarks
from episodic_analysis.selection.run_rows import RunRows

_MOST_EXPENSIVE = 5


class Mark(NamedTuple):
    step: int
    kind: str  # as in `Finding`
    text: str


class Excerpt:
    """Steps `first` to `last` of a run. `around` is the step that was asked for."""

    def __init__(self, run: RunRows, story: Story, first: int, last: int, around: int | None):
        self.story, self.around = story, around
        self._run, self._first, self._last = run, first, last
        self.is_whole = (first, last) == (1, len(run.rows("events")))
        marked = {around or 0, *(finding.step for finding in story.findings)}
        self.entries = entries_of(run, first, last, marked)
        self.items = nested(self.entries)
        self.by_step = {step: entry for entry in self.entries for step in entry.steps}
        self.folder = plain(run.about.get("cwd") or "").rstrip("/")
        self._findings: dict[int, list[Finding]] = defaultdict(list)
        for finding in story.findings:
            if finding.kind != "reply":  # the reply is there to read
                self._findings[finding.step].append(finding)

    def marks(self, entry: Entry) -> list[Mark]:
        """The findings at an entry, and how it was cut short."""
        found = [f for step in set(entry.steps) for f in self._findings.get(step, ())]
        marks = [Mark(f.step, f.kind, f.finding) for f in found]
        return marks or [Mark(entry.step, "interruption", text) for text in remarks(entry)]

    def most_expensive(self) -> list[Mark]:
        costs = {e.step: e.cost_usd for e in self.entries if e.cost_usd}
        if not self.is_whole:
            costs = costs_by_step(self._run.rows("spend"))
        marks = []
        for step in nlargest(_MOST_EXPENSIVE, sorted(costs), costs.__getitem__):
            size = context_size(self.by_step[step]) if step in self.by_step else ""
            text = usd(costs[step]) + (f" at {size} tokens" if size else "")
            marks.append(Mark(step, "cost", text))
        return marks if len(costs) > _MOST_EXPENSIVE else []

    def notes(self) -> list[str]:
        """Which steps are left out, and why text or cost is missing."""
        about, notes = self._run.about, []
        if not self.is_whole:
            shown = f"These are steps {self._first} to {self._last} of {count(about['steps'])}."
            rest = "" if self.around else " For the others, use transcript(around=STEP) or save()."
            notes.append(shown + rest)
        gone = list(dict.fromkeys(e.texts["note"] for e in self.entries if "note" in e.texts))
        if gone:
            others = f" The text of {count(len(gone) - 1)} more of its files has gone too."
            notes.append(gone[0].removesuffix(".") + "." + (others if gone[1:] else ""))
        elif not any(entry.texts for entry in self.entries):
            notes.append(self._run.log.origin.why_no_text)
        return notes + self.story.cost_notes()
