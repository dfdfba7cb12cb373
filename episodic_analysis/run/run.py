"""One run: its story, its steps and its timeline."""

import difflib
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from episodic_analysis.display.words import listing, plain, plural
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.run.findings import Finding
from episodic_analysis.run.steps import steps
from episodic_analysis.run.story import LATEST_FIRST, Story

if TYPE_CHECKING:
    from episodic_analysis.display.report import Report
    from episodic_analysis.log import Log
    from episodic_analysis.replay.replay import Replay

_SEARCHED = 20_000  # the latest runs, among which a near match is sought


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One run of a log. Its display says how it ended, and what went wrong on the way.

    >>> ea.sample().run("BILL-482").findings[["step", "kind"]].head(2)
       step     kind
    0    39     flag
    1    38  trigger
    """

    log: "Log"
    id: str
    _rows: dict[str, pa.Table] = field(default_factory=dict)

    def rows(self, table: str) -> pa.Table:
        """This run's rows of one of the log's tables, in step order."""
        if table == "runs" and table not in self._rows:
            self._rows[table] = self.log.runs.filter(self.log.runs.run_id == self.id).to_pyarrow()
        if table not in self._rows:
            found = self.log.origin.rows(table, self.id)
            ticket = pa.repeat(self.rows("runs")["ticket"][0], len(found))  # outcomes may set it
            found = found.set_column(found.column_names.index("ticket"), "ticket", ticket)
            in_order = found["step"].to_pandas().is_monotonic_increasing
            self._rows[table] = found if in_order else found.sort_by("step")
        return self._rows[table]

    @cached_property
    def about(self) -> dict[str, Any]:
        """Its row of `runs`."""
        row: dict[str, Any] = self.rows("runs").to_pylist()[0]
        return row

    @property
    def headline(self) -> str:
        """One sentence: what ended the run, or why its pull request opened as a draft."""
        return self._story.headline

    @property
    def findings(self) -> pd.DataFrame:
        """One row a thing worth knowing: what ended the run, its flags, then earlier trouble."""
        found = pd.DataFrame(self._story.findings, columns=list(Finding._fields))
        return found.astype(dict.fromkeys(("step", "turn", "line"), "Int64"))

    def steps(self, around: int | None = None) -> pd.DataFrame:
        """One row a step, with its text where that was recorded. Secrets are masked.

        `around` keeps one step, and the five before and after it.
        """
        return steps(self, around)

    def chart(self) -> Any:
        """A timeline of phases, calls, errors, flags and cumulative cost."""
        from episodic_analysis.display.renderer import ready
        from episodic_analysis.run.timeline import timeline

        return ready(timeline(self, self.headline, self._story.summary))

    def replay(
        self, turn: int | None = None, phase: str | None = None, step: int | None = None
    ) -> "Replay":
        """The recording of everything before a turn, a phase or a step; with none, of it all."""
        from episodic_analysis.replay.extract import extract

        return extract(self, turn=turn, phase=phase, step=step)

    def diff(self, other: "Run") -> "Report":
        """The two runs' steps aligned, where they first part, and what that cost."""
        from episodic_analysis.run.diff import diff

        return diff(self, other)

    @cached_property
    def _story(self) -> Story:
        return Story(self)

    def __repr__(self) -> str:
        return self._story.text()

    def _repr_html_(self) -> str:
        return self._story.html()


def find_run(log: "Log", key: str) -> Run:
    """Find a run by its id, else its ticket (the latest run), else a unique start of its id."""
    if not key:
        raise EpisodicError('Say which run, by its id or its ticket, as in log.run("BILL-482").')
    runs = log.runs
    starts = runs.run_id.startswith(key)
    found = runs.filter(starts | (runs.ticket == key)).to_pyarrow().sort_by(LATEST_FIRST)
    ids, tickets = found["run_id"].to_pylist(), found["ticket"].to_pylist()
    if key in ids or key in tickets or len(ids) == 1:
        index = ids.index(key) if key in ids else tickets.index(key) if key in tickets else 0
        return Run(log, ids[index], {"runs": found.slice(index, 1)})
    if ids:
        some = listing(plain(run_id, 80) for run_id in ids)
        raise EpisodicError(f"{plural(len(ids), 'run id')} start with {key!r}: {some}. Give more.")
    raise EpisodicError(f"No run has the id or ticket {key!r}{_hint(log, key)}")


def _hint(log: "Log", key: str) -> str:
    every = log.origin.table("runs")
    elsewhere = every.filter(every.run_id.startswith(key) | (every.ticket == key))
    if elsewhere.count().execute():
        return " in this selection, though the whole log has one."
    latest = log.runs.select("ticket", *dict(LATEST_FIRST)).to_pyarrow()
    latest = latest.sort_by(LATEST_FIRST).slice(0, _SEARCHED)
    ids = latest["run_id"].to_pylist()
    if not ids:
        return ": no runs are selected."
    tickets, wanted = latest["ticket"].drop_null().unique().to_pylist(), key.lower()
    starts = {name[: len(key)].lower(): name for name in reversed(ids)}
    names = starts | {name.lower(): name for name in tickets}
    near = [name for name in [*tickets, *ids] if wanted in name.lower()][:5]
    near = near or [names[name] for name in difflib.get_close_matches(wanted, names, 5, 0.7)]
    lead = "Near matches" if near else "The latest runs"
    return f". {lead}: {', '.join(plain(name, 80) for name in near or ids[:3])}."
