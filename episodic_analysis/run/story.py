"""A run's display: how it went, phase by phase, and its findings."""

from collections import Counter
from functools import cached_property
from itertools import groupby
from textwrap import wrap
from typing import NamedTuple

import pyarrow.compute as pc

from episodic_analysis.display import markup
from episodic_analysis.display.flags import EFFECTS, flag_cause
from episodic_analysis.display.palette import FIXED, GREY, MARKS
from episodic_analysis.display.words import (
    compact,
    count,
    duration,
    file_name,
    known_usd,
    plain,
    plural,
    usd,
    when,
)
from episodic_analysis.run.divergence import called, comparison_of
from episodic_analysis.run.ending import ending_of
from episodic_analysis.run.findings import Finding, Row, findings
from episodic_analysis.selection.log_tables import LATEST_FIRST
from episodic_analysis.selection.quiet_faults import FAULTS
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.selection.titles import title_of
from episodic_analysis.tables.status import UNSUCCESSFUL

_SHOWN = 12
_PHASES_SHOWN = 12
_NOTABLE_SHARE, _NOTABLE_USD = 0.01, 0.1  # for one result
# When there are too many findings, show the latest few of each kind, and these kinds first.
_PER_KIND = 2
_PRIORITY = (
    "divergence", "ending", "reply", "flag", "trigger", "ceiling", "repeat",
    "quiet_fault", "interruption", "refusal", "error", "compaction",
)  # fmt: skip
_PHASE_WORDS = {"succeeded": "ok", "failed": "FAILED", "unfinished": "unfinished", "unknown": ""}
_VERBS = {"failed": "Failed", "abandoned": "Abandoned", "running": "Still running"}


class _Phase(NamedTuple):
    name: str
    result: str = ""  # one word for the text display
    color: str = GREY
    details: tuple[str, ...] = ()


class Story:
    def __init__(self, run: RunRows) -> None:
        self._run, self._about = run, run.about

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self._run, self._ending)

    @cached_property
    def title(self) -> str | None:
        return title_of(self._run)

    @cached_property
    def headline(self) -> str:
        about = self._about
        if self._ending:
            first = self.findings[0]
            verb = _VERBS.get(about["status"], "Unfinished")
            return f"{verb}{_where(first)}: {first.finding}. {self._first_fault}".rstrip()
        if self._effect:
            return self._effect
        size = plural(about["turns"], "turn") if about["turns"] else plural(about["steps"], "step")
        if about["status"] == "succeeded":
            return f"Succeeded in {size}."
        verb = "Finished in" if about["ending"] == "finished" else "Ran for"
        return f"{verb} {size}; the log doesn't say whether the task was solved."

    @property
    def summary(self) -> str:
        return " · ".join([self.name, self._status(), *self._totals()])

    def text(self, pointer: bool = True) -> str:
        """`pointer` adds a line that says how to open the transcript."""
        shown = self.most_important()
        lines = [self.summary, self.title or ""]
        lines.append(" > ".join(f"{p.name} {p.result}".strip() for p in self._phases()))
        lines += _wrapped(self._effect or self._first_fault, "")
        steps = max((len(str(f.step)) for f in shown), default=0)
        width = max((len(_place(f)) for f in shown), default=0)
        for finding in shown:
            cells = [f"step {finding.step:<{steps}}", _place(finding).ljust(width)]
            lines.append("  ".join(filter(None, [*cells, finding.finding, _source(finding)])))
            if finding.quote:
                lines += _wrapped(f'"{finding.quote}"', " " * (steps + 7))
        return "\n".join(filter(None, [*lines, *self._notes(shown, pointer)]))

    def html(self, named: bool = True) -> str:
        """Unless it is `named`, the page around it names the run and says how to read it."""
        shown = self.most_important()
        rows = [
            f._asdict()
            | {"place": _place(f), "source": _source(f), "color": MARKS.get(f.kind, GREY)}
            for f in shown
        ]
        story = markup.render(
            "story.html",
            about=self.about(named),
            phases=self._phases(),
            findings=rows,
            notes=self._notes(shown, pointer=named),
        )
        return markup.output(story)

    def about(self, named: bool = True) -> dict[str, object]:
        """What the template `transcript_heading.html` shows."""
        return {
            "name": self.name if named else "",
            "title": self.title if named else None,
            "headline": self.headline,
            "status": self._status(),
            "color": FIXED[self._about["status"]],
            "facts": [*self._totals(), *self._sizes()],
        }

    @cached_property
    def _ending(self) -> Finding | None:
        return ending_of(self._run)

    @cached_property
    def _first_fault(self) -> str:
        """Name the earliest quiet fault, which the ending or a missing call may only follow."""
        if not self._ending or self._about["status"] not in UNSUCCESSFUL:
            return ""
        lead = self.findings[0]
        faults = [(f.step, f.finding) for f in self.findings if f.kind in ("quiet_fault", "repeat")]
        # These are findings as errors, under their own messages.
        rejected = self._run.rows("tool_calls").filter(pc.field("rejected").isin(list(FAULTS)))
        faults += [
            (call["step"], FAULTS[call["rejected"]].format(called(call)))
            for call in rejected.slice(0, 1).to_pylist()
        ]
        # A missing call is placed where it was due, which can be before the fault that caused it.
        is_missing = lead.kind == "divergence" and (comparison_of(self._run) or {})["missing"]
        if not faults or (min(faults)[0] >= lead.step and not is_missing):
            return ""
        step, fault = min(faults)
        return f"It may have begun at step {step}: {fault}."

    @cached_property
    def _effect(self) -> str:
        """Why the pull request was blocked, or opened as a draft, if the run got that far."""
        for flag, effect in EFFECTS.items():
            if self._about[effect.column] and not self._ending:
                changes = self._run.rows("flags").to_pylist()
                sets = [c for c in changes if (c["flag"], c["action"]) == (flag, "set")]
                return f"{effect.sentence} because {flag_cause(sets[-1])}."
        return ""

    @cached_property
    def name(self) -> str:
        name = f"run {plain(self._run.id, 80)}"
        if (ticket := self._about["ticket"]) is None:
            return name
        runs = self._run.log.runs
        same = runs.filter(runs.ticket == ticket).to_pyarrow().sort_by(LATEST_FIRST)
        later = same["run_id"].to_pylist().index(self._run.id)
        which = f"{count(len(same) - later) if later else 'latest'} of {count(len(same))}"
        name += f" · {plain(ticket, 80)}"
        return f"{name} ({which})" if len(same) > 1 else name

    def _status(self) -> str:
        status = self._about["status"].replace("unknown", "outcome unknown")
        return ", ".join([status, *(e.short for e in EFFECTS.values() if self._about[e.column])])

    def _totals(self) -> list[str]:
        about = self._about
        totals = [] if about["active_ms"] is None else [duration(about["active_ms"])]
        if about["cost_usd"] is not None:
            totals.append(known_usd(about["cost_usd"], about["cost_complete"]))
        if about["unpriced_calls"]:
            totals.append(f"{plural(about['unpriced_calls'], 'call')} with no price")
        if not about["counted"]:
            totals.append("not counted as a run (a warm-up, or several runs interleaved)")
        return totals

    def _sizes(self) -> list[str]:
        about, tz = self._about, self._run.log.tz
        sizes = [plural(about["turns"], "turn")] if about["turns"] else []
        if about["tool_calls"]:
            failed = f", {count(about['tool_errors'])} failed" if about["tool_errors"] else ""
            sizes.append(plural(about["tool_calls"], "tool call") + failed)
        if about["main_model"]:
            sizes.append(plain(about["main_model"], 60))
        if about["started_at"]:
            start, end = when(about["started_at"], tz), when(about["ended_at"], tz)
            sizes.append(f"{start} {tz}" if start[:10] == end[:10] else f"{start} to {end} {tz}")
        return sizes

    def _phases(self) -> list[_Phase]:
        """The attempts at phases. Consecutive ones with the same name and status are merged."""
        attempts = self._run.rows("phases").to_pylist() if self._about["last_phase"] else []
        groups = groupby(attempts, lambda attempt: (attempt["phase"], attempt["status"]))
        phases = [_phase(list(group)) for _, group in groups]
        if (extra := len(phases) - _PHASES_SHOWN) > 1:
            phases[3 : 3 + extra] = [_Phase(f"{count(extra)} more")]
        return phases

    def most_important(self) -> list[Finding]:
        """The findings that a display has room for."""
        seen = Counter[str]()
        ranks = []
        for index, finding in reversed(list(enumerate(self.findings))):
            seen[kind := finding.kind] += 1
            priority = _PRIORITY.index(kind) if kind in _PRIORITY else len(_PRIORITY)
            ranks.append((max(seen[kind], _PER_KIND), priority, -index))
        kept = sorted(-rank[-1] for rank in sorted(ranks)[:_SHOWN])
        return [self.findings[i] for i in kept]

    def cost_notes(self) -> list[str]:
        gap = self._about["cost_gap"]
        return [f"The cost is incomplete: {plain(gap, 200)}."] if gap else []

    def _notes(self, shown: list[Finding], pointer: bool) -> list[str]:
        notes = []
        if left := len(self.findings) - len(shown):
            where = "in .findings" if pointer else "marked at their steps in the transcript"
            notes.append(f"{count(left)} more {where}")
        if not shown:
            notes.append("The log shows no errors, flags or other trouble.")
        notes += _expensive_results(self._run)
        notes += self.cost_notes()
        file = plain(self._about["file"])
        if not any(_source(finding).startswith(f"{file}:") for finding in shown):
            notes.append(f"The run starts at {file}:{self._about['line']}")
        if pointer:
            at_step = f", or at a step with .transcript(around={shown[0].step})" if shown else ""
            notes.append(f"Read the run with .transcript(){at_step}")
        return notes


def _expensive_results(run: RunRows) -> list[str]:
    """Name the results that cost most to carry in the context, if they are part of a real sum."""
    least = max(_NOTABLE_SHARE * (run.about["cost_usd"] or 0), _NOTABLE_USD)
    is_notable = (pc.field("content") == "tool result") & (pc.field("cost_usd") >= least)
    results = run.rows("context").filter(is_notable).sort_by([("cost_usd", "descending")])
    named = []
    for row in results.slice(0, 3).to_pylist():
        subject = row["command"] or (row["target"] and file_name(row["target"]))
        call = plain(" ".join(filter(None, [row["tool"], subject])), 60)
        carried = f"{compact(row['tokens'])} tokens in {plural(row['requests'], 'request')}"
        named.append(f"{call} at step {row['step']} ({usd(row['cost_usd'])}: {carried})")
    return [f"The most expensive results to carry: {'; '.join(named)}."] if named else []


def _wrapped(text: str, indent: str) -> list[str]:
    return wrap(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def _where(lead: Finding) -> str:
    if lead.kind == "divergence":
        return f" at step {lead.step}"
    phase = f" in {lead.phase}" if lead.phase else ""
    return phase if lead.turn is None else f"{phase} at turn {lead.turn}"


def _place(finding: Finding) -> str:
    turn = None if finding.turn is None else f"turn {finding.turn}"
    return ", ".join(filter(None, [finding.phase, turn]))


def _source(finding: Finding) -> str:
    return f"{file_name(finding.file)}:{finding.line}"


def _phase(attempts: list[Row]) -> _Phase:
    first = attempts[0]
    result = _PHASE_WORDS[first["status"]]
    details = []
    if len(attempts) > 1:
        result = f"{result} {len(attempts)} times".strip()
    if result not in ("", "ok"):
        details.append(result.lower())
    if len(attempts) == 1 and first["duration_ms"] is not None:
        details.append(duration(first["duration_ms"]))
    if len(attempts) == 1 and first["cost_usd"] is not None:
        details.append(usd(first["cost_usd"]))
    return _Phase(plain(first["phase"], 40), result, FIXED[first["status"]], tuple(details))
