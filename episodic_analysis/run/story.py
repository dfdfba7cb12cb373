"""A run's display: how it went, phase by phase, and its findings."""

from collections import Counter
from functools import cached_property
from itertools import groupby
from textwrap import wrap
from typing import TYPE_CHECKING

from episodic_analysis.display import markup
from episodic_analysis.display.flags import EFFECTS, flag_cause
from episodic_analysis.display.markup import MUTED, RULE, dot, tag
from episodic_analysis.display.palette import FIXED, GREY, MARKS
from episodic_analysis.display.words import count, duration, file_name, plain, plural, usd, when
from episodic_analysis.run.ending import ending_of
from episodic_analysis.run.findings import Finding, Row, findings

if TYPE_CHECKING:
    from episodic_analysis.run.run import Run

# Without times, the later run is the one that stands later in the logs.
LATEST_FIRST = [(name, "descending") for name in ("started_at", "file", "line", "run_id")]
_SHOWN = 12
_PHASES_SHOWN = 12
# Of too many findings, the latest few of each kind are shown, and these kinds before others.
_OF_A_KIND = 2
_PRIORITY = ("ending", "reply", "flag", "trigger", "ceiling", "repeat", "error", "compaction")
_PHASE_WORDS = {"succeeded": "ok", "failed": "FAILED", "unfinished": "unfinished", "unknown": ""}
_VERBS = {"failed": "Failed", "abandoned": "Abandoned", "running": "Still running"}


class Story:
    def __init__(self, run: "Run") -> None:
        self._run, self._about = run, run.about

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self._run, self._ending)

    @cached_property
    def headline(self) -> str:
        about = self._about
        if ending := self._ending:
            where = f" in {ending.phase}" * bool(ending.phase)
            where += f" at turn {ending.turn}" * (ending.turn is not None)
            return f"{_VERBS.get(about['status'], 'Unfinished')}{where}: {ending.finding}."
        if self._effect:
            return self._effect
        size = plural(about["turns"], "turn") if about["turns"] else plural(about["steps"], "step")
        if about["status"] == "succeeded":
            return f"Succeeded in {size}."
        verb = "Finished in" if about["ending"] == "finished" else "Ran for"
        return f"{verb} {size}; the log doesn't say whether the task was solved."

    @property
    def summary(self) -> str:
        return " · ".join([self._name, self._status(), *self._totals()])

    def text(self) -> str:
        shown, notes = self._shown()
        lines = [self.summary]
        lines += [" > ".join(f"{name} {word}".strip() for name, word, _ in self._phases())]
        lines += _wrapped(self._effect, "")
        steps = max((len(str(f.step)) for f in shown), default=0)
        width = max((len(_place(f)) for f in shown), default=0)
        for finding in shown:
            cells = [f"step {finding.step:<{steps}}", _place(finding).ljust(width)]
            lines.append("  ".join(filter(None, [*cells, finding.finding, _source(finding)])))
            lines += _wrapped(f'"{finding.quote}"', " " * (steps + 7)) if finding.quote else []
        return "\n".join(filter(None, [*lines, *notes]))

    def html(self) -> str:
        about, (shown, notes) = self._about, self._shown()
        facts = [*self._totals(), *self._sizes()]
        status = tag("b", "", "", dot(FIXED[about["status"]]), self._status())
        chips = [
            tag(
                "span",
                "phase",
                f"display:inline-block;margin:0 4px 4px 0;padding:2px 10px;border:{RULE};"
                "border-radius:12px;font-size:12px",
                dot(FIXED.get(attempt.get("status", ""), GREY)),
                name,
                tag("span", "", MUTED, *(f" · {x}" for x in _details(word, attempt))),
            )
            for name, word, attempt in self._phases()
        ]
        return markup.output(
            markup.lead(self._name, self.headline),
            tag("div", "facts", "font-size:13px", status, *(f" · {fact}" for fact in facts)),
            tag("div", "phases", "margin:10px 0 0", *chips) if chips else "",
            tag("div", "findings", "margin:8px 0;max-width:960px", *map(_finding_html, shown)),
            markup.notes(notes) if notes else "",
        )

    @cached_property
    def _ending(self) -> Finding | None:
        return ending_of(self._run)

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
    def _name(self) -> str:
        name = f"run {plain(self._run.id, 80)}"
        if (ticket := self._about["ticket"]) is None:
            return name
        runs = self._run.log.runs
        same = runs.filter(runs.ticket == ticket).to_pyarrow().sort_by(LATEST_FIRST)
        later = same["run_id"].to_pylist().index(self._run.id)
        which = f"{count(len(same) - later) if later else 'latest'} of {count(len(same))}"
        return f"{name} · {plain(ticket, 80)}" + f" ({which})" * (len(same) > 1)

    def _status(self) -> str:
        status = self._about["status"].replace("unknown", "outcome unknown")
        return ", ".join([status, *(e.short for e in EFFECTS.values() if self._about[e.column])])

    def _totals(self) -> list[str]:
        about = self._about
        totals = [] if about["active_ms"] is None else [duration(about["active_ms"])]
        if about["cost_usd"] is not None:
            totals.append("at least " * (not about["cost_complete"]) + usd(about["cost_usd"]))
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
        sizes += [plain(about["main_model"], 60)] if about["main_model"] else []
        return sizes + ([f"{when(about['started_at'], tz)} {tz}"] if about["started_at"] else [])

    def _phases(self) -> list[tuple[str, str, Row]]:
        """Each attempt's name, a word for its end, and its row. Like attempts in a row are one."""
        attempts = self._run.rows("phases").to_pylist() if self._about["last_phase"] else []
        found = []
        for (name, status), alike in groupby(attempts, lambda a: (a["phase"], a["status"])):
            first, *rest = alike
            word = f"{_PHASE_WORDS[status]} {f'{1 + len(rest)} times' if rest else ''}".strip()
            found.append((plain(name, 40), word, {"status": status} if rest else first))
        if (extra := len(found) - _PHASES_SHOWN) > 1:
            found[3 : 3 + extra] = [(f"{count(extra)} more", "", {})]
        return found

    def _shown(self) -> tuple[list[Finding], list[str]]:
        """The findings that matter most, and the notes that go below them."""
        seen = Counter[str]()
        ranks = []
        for index, finding in reversed(list(enumerate(self.findings))):
            seen[kind := finding.kind] += 1
            priority = _PRIORITY.index(kind) if kind in _PRIORITY else len(_PRIORITY)
            ranks.append((max(seen[kind], _OF_A_KIND), priority, -index))
        kept = sorted(-rank[-1] for rank in sorted(ranks)[:_SHOWN])
        shown, left = [self.findings[i] for i in kept], len(self.findings) - len(kept)
        notes = [f"{count(left)} more in .findings"] * (left > 0)
        notes += ["The log shows no errors, flags or other trouble."] * (not shown)
        file = plain(self._about["file"])
        if not any(_source(finding).startswith(f"{file}:") for finding in shown):
            notes.append(f"The run starts at {file}:{self._about['line']}")
        return shown, notes


def _wrapped(text: str, indent: str) -> list[str]:
    return wrap(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


def _place(finding: Finding) -> str:
    turn = None if finding.turn is None else f"turn {finding.turn}"
    return ", ".join(filter(None, [finding.phase, turn]))


def _source(finding: Finding) -> str:
    return f"{file_name(finding.file)}:{finding.line}"


def _details(word: str, attempt: Row) -> list[str]:
    shown = [word.lower()] if word not in ("", "ok") else []
    shown += [] if attempt.get("duration_ms") is None else [duration(attempt["duration_ms"])]
    return shown + ([] if attempt.get("cost_usd") is None else [usd(attempt["cost_usd"])])


def _finding_html(finding: Finding) -> str:
    small = f"font-size:12px;{MUTED}"
    where = ", ".join(filter(None, [f"step {finding.step}", _place(finding)]))
    quote = "font-family:monospace;font-size:12px;margin:3px 0 0 18px;word-wrap:break-word"
    weight = "font-weight:600" if finding.kind in ("ending", "flag") else ""
    return tag(
        "div",
        "finding",
        f"display:flex;padding:6px 0;border-top:{RULE};font-size:13px;line-height:18px",
        tag("div", "", f"width:190px;min-width:190px;{small}", where),
        tag(
            "div",
            "",
            "width:100%;min-width:0;padding:0 12px",
            tag("div", "", weight, dot(MARKS.get(finding.kind, GREY)), finding.finding),
            tag("div", "quote", f"{quote};{MUTED}", finding.quote) if finding.quote else "",
        ),
        tag(
            "div",
            "source",
            f"white-space:nowrap;{small}",
            _source(finding),
            title=f"{finding.file}:{finding.line}",
        ),
    )
