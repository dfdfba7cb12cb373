"""One run: its story, its transcript, its steps and its timeline."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from episodic_analysis.display.report import Report
from episodic_analysis.run.findings import Finding
from episodic_analysis.run.steps import steps
from episodic_analysis.run.story import Story
from episodic_analysis.selection.run_rows import RunRows

if TYPE_CHECKING:
    from episodic_analysis.replay.replay import Replay
    from episodic_analysis.run.transcript.transcript import Transcript


class Run(RunRows):
    """One run of a log. Its display says how it ended, and what went wrong on the way.

    >>> ea.sample().run("BILL-482").findings[["step", "kind"]].head(2)
       step     kind
    0    39     flag
    1    38  trigger
    """

    @property
    def title(self) -> str | None:
        """The logged title, else the first line that a person typed. Secrets are masked."""
        return self._story.title

    @property
    def headline(self) -> str:
        """One sentence: what ended the run, or why its pull request opened as a draft."""
        return self._story.headline

    @property
    def findings(self) -> pd.DataFrame:
        """One row per finding: what ended the run, its flags, then earlier trouble."""
        found = pd.DataFrame(self._story.findings, columns=list(Finding._fields))
        return found.astype(dict.fromkeys(("step", "turn", "line"), "Int64"))

    def transcript(self, around: int | None = None) -> "Transcript":
        """The run as a conversation, with each request's cost. Secrets are masked.

        It displays as HTML, `str()` gives plain text, and `.save(path)` writes one page.
        `around` opens one step, with the twenty before and after it, and reads no other text.

        >>> "expected 77.00" in str(ea.sample().where(status="failed").run("BILL-482").transcript())
        True
        """
        from episodic_analysis.run.transcript.transcript import Transcript

        return Transcript(self, self._story, around)

    def steps(self, around: int | None = None) -> pd.DataFrame:
        """One row per step, with its text where that was recorded. Secrets are masked.

        `around` keeps one step, and the five before and after it. The data frame displays one
        short line a step; select columns, as in `steps[["args", "result"]]`, to see the others.
        """
        return steps(self, around)

    def chart(self) -> Any:
        """A timeline of phases, calls, errors, flags and cumulative cost."""
        from episodic_analysis.display.renderer import ready
        from episodic_analysis.run.timeline_chart import timeline

        return ready(timeline(self, self.headline, self._story.summary))

    def replay(
        self, turn: int | None = None, phase: str | None = None, step: int | None = None
    ) -> "Replay":
        """The recording of everything before a turn, a phase or a step, or of the whole run."""
        from episodic_analysis.replay.extract import extract

        return extract(self, turn=turn, phase=phase, step=step)

    def diff(self, other: "Run | None" = None) -> Report:
        """Align the two runs' steps, and show where they first differ and what that cost.

        Without `other`, compare a failed run with a passing run of its ticket.
        """
        from episodic_analysis.run.diff.report import diff

        return diff(self, other)

    @cached_property
    def _story(self) -> Story:
        return Story(self)

    def __repr__(self) -> str:
        return self._story.text()

    def _repr_html_(self) -> str:
        return self._story.html()
