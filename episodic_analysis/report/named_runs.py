"""The runs that a page names. Each links to its story and timeline, further down the page."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from markupsafe import Markup

from episodic_analysis.display.grid import run_ids, short_id
from episodic_analysis.display.report import DISTINCT_ID
from episodic_analysis.display.shown_rows import ShownRows
from episodic_analysis.display.words import known_usd, plain, when
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.log import Log
from episodic_analysis.report.chart import chart_html
from episodic_analysis.run.run import Run
from episodic_analysis.run.timeline_chart import timeline
from episodic_analysis.selection.titles import IS_TYPED, first_line, titles_of

_WORD = re.compile(r"(?P<lead>\b[Rr]un )?(?P<word>[^\s(\"]*[^\s(\".,;:)])")
_SHORT_ID = 16
_MESSAGES_SHOWN = 6
_MESSAGE_CHARS = 200
# A long run's story takes up to 0.1 s and 150 KB. Past this many, a run that only a folded row
# names has its title and its command alone.
_STORIES = 20


class RunCard(NamedTuple):
    anchor: str
    id: str
    title: str
    facts: list[str]
    command: str
    messages: Sequence[tuple[int, str]] = ()  # the step and first line of some that were typed
    message_count: int = 0
    story: str = ""  # HTML, with the timeline


class NamedRuns:
    """Of the runs in these tables and sentences, those that `log` was loaded with."""

    def __init__(self, log: Log | None, tables: list[ShownRows], sentences: list[str]) -> None:
        in_view = [run_id for rows in tables for run_id in run_ids(rows.top)]
        in_view += [_run_id(found) for text in sentences for found in _WORD.finditer(text)]
        folded = [run_id for rows in tables for run_id in run_ids(rows.folded)]
        self._runs = _runs_among(log, list(dict.fromkeys(in_view + folded))) if log else {}
        self._with_story = {*in_view, *list(self._runs)[:_STORIES]}
        self.titles: dict[str, str] = {}  # a run without a title goes by its ticket
        if log and self._runs:
            tickets = {run_id: run.about["ticket"] for run_id, run in self._runs.items()}
            self.titles = {run_id: plain(name, 80) for run_id, name in tickets.items() if name}
            self.titles |= titles_of(log, self._runs)
        self.links = {run_id: f"#run-{n}" for n, run_id in enumerate(self._runs, 1)}

    def linked(self, sentence: str) -> Markup:
        """The sentence, with each run's id replaced by a link that has its title."""
        pieces, end = [], 0
        for found in _WORD.finditer(sentence):
            if (run_id := _run_id(found)) in self.links:
                name = short_id(run_id)
                text = f"“{self.titles[run_id]}”" if run_id in self.titles else name
                if text != name and len(name) <= _SHORT_ID:
                    text += f" ({name})"
                link = Markup('<a href="{}">{}</a>').format(self.links[run_id], text)
                pieces += [sentence[end : found.start("word")], link]
                end = found.end()
        return Markup("").join([*pieces, sentence[end:]])

    def cards(self, arguments: Sequence[str]) -> list[RunCard]:
        """The most expensive first. `arguments` tell `episodic show` where the logs are."""
        runs = sorted(self._runs.values(), key=lambda run: -round(run.about["cost_usd"] or 0, 7))
        return [self._card(run, arguments) for run in runs]

    def _card(self, run: Run, arguments: Sequence[str]) -> RunCard:
        about, name = run.about, plain(run.id, 200)
        facts = [plain(about[label], 60) for label in ("project", "git_branch") if about.get(label)]
        if about["started_at"]:
            facts.append(when(about["started_at"], run.log.tz)[:10])
        if about["status"] != "unknown":
            facts.append(about["status"])
        if about["cost_usd"] is not None:
            facts.append(known_usd(about["cost_usd"], about["cost_complete"]))
        quoted = shlex.quote(short_id(name))
        card = RunCard(
            self.links[run.id].removeprefix("#"),
            short_id(name),
            self.titles.get(run.id, ""),
            facts,
            " ".join(["episodic show", quoted, *arguments]),
        )
        if run.id not in self._with_story:
            return card
        messages, count = _messages(run)
        story = Markup(run._story.html(named=False)) + chart_html(timeline(run, "", ""))
        return card._replace(messages=messages, message_count=count, story=story)


def _run_id(found: re.Match[str]) -> str:
    """The word, if it could be a run's id. A short one must follow "run"."""
    word = found["word"]
    is_distinct = len(word) >= DISTINCT_ID and not word.isalpha()
    return word if found["lead"] or is_distinct else ""


def _runs_among(log: Log, ids: list[str]) -> dict[str, Run]:
    """Read them with one query. An alarm or a comparison can name a run outside the selection."""
    # With nothing selected, use the log itself: what the analyses worked out is kept with it.
    whole = replace(log, runs=log._all_runs, _span=None) if log._is_filtered else log
    rows = whole.runs.filter(whole.runs.run_id.isin(ids)).to_pyarrow()
    places = {run_id: place for place, run_id in enumerate(rows["run_id"].to_pylist())}
    found = [run_id for run_id in ids if run_id in places]
    return {run_id: Run(whole, run_id, {"runs": rows.slice(places[run_id], 1)}) for run_id in found}


def _messages(run: Run) -> tuple[list[tuple[int, str]], int]:
    """A few of the person's messages from start to end, since a long session changes subject."""
    typed = run.rows("events").filter(IS_TYPED)
    if len(typed) < 2:  # the title has it
        return [], len(typed)
    shown = min(len(typed), _MESSAGES_SHOWN)
    rows = typed.take([n * len(typed) // shown for n in range(shown)]).to_pylist()
    try:
        texts = run.log.origin.texts(rows)
    except EpisodicError:  # the story says that the text has gone
        return [], len(typed)
    lines = [first_line(text.get("prompt") or "", _MESSAGE_CHARS) for text in texts]
    return [(row["step"], line) for row, line in zip(rows, lines, strict=True) if line], len(typed)
