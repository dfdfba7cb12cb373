"""A notebook that has run, as one page without code: alarms and findings first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from markupsafe import Markup

from episodic_analysis.analyses.counted_runs import GIVE_OUTCOMES, NO_OUTCOMES
from episodic_analysis.display import markup
from episodic_analysis.display.report import Report
from episodic_analysis.log import Log
from episodic_analysis.report.figures import figures
from episodic_analysis.report.findings import Finding
from episodic_analysis.report.named_runs import NamedRuns
from episodic_analysis.report.outputs import output_html, prose
from episodic_analysis.study import Study
from episodic_analysis.version import __version__

_HEADING = re.compile(r"\s*(##?) +(.+)\n?")
_ASKS_FOR_OUTCOMES = re.compile(r"with_outcomes|--outcomes")
_ANSWERS = 4


class Cell(NamedTuple):
    """A cell's Markdown, or what its code showed: reports, charts and Jupyter's mime bundles."""

    markdown: str
    outputs: Sequence[Any]
    tags: Sequence[str]


@dataclass(eq=False)
class _Block:
    """Prose, or a card that holds a finding or another output."""

    html: str = ""
    is_card: bool = False
    finding: Finding | None = None
    tags: Sequence[str] = ()
    reading: str = ""  # how to read it


@dataclass
class _Section:
    heading: str
    blocks: list[_Block] = field(default_factory=list)
    empty: list[Finding] = field(default_factory=list)

    @property
    def answers(self) -> list[_Block]:
        """For the summary: the first finding, and the next few that are not folded."""
        found = [block for block in self.blocks if block.finding and "alarms" not in block.tags]
        return (found[:1] + [b for b in found[1:] if "folded" not in b.tags])[:_ANSWERS]


def page(
    cells: Sequence[Cell], log: Log | None, study: Study | None, arguments: Sequence[str] = ()
) -> str:
    """The whole page. It runs no script and loads nothing.

    `arguments` follow the run's id in each `episodic show` command.
    """
    title, sections = _sections(cells)
    blocks = [block for section in sections for block in section.blocks]
    empty = [finding for section in sections for finding in section.empty]
    unjudged = [f for f in empty if _ASKS_FOR_OUTCOMES.search(f.report.headline)]
    quiet = [finding for finding in empty if finding not in unjudged]
    shown = [block.finding for block in blocks if block.finding]
    sentences = [finding.report.headline for finding in (*shown, *quiet)]
    sentences += [note for finding in shown for note in finding.report.notes]
    runs = NamedRuns(log, [finding.rows for finding in shown], sentences)
    html = markup.render(
        "page.html",
        title=title or "Report",
        about=study.about if study else "",
        quotes=not study or study.text,
        alarms=[block for block in blocks if block.finding and "alarms" in block.tags],
        figures=log and figures(log, study.baseline if study else None),
        sections=[section for section in sections if section.blocks],
        blocks=blocks,
        outcomes_line=_outcomes_line(unjudged),
        quiet=quiet,
        notes_of=lambda finding: _notes(finding, skip_outcomes=bool(unjudged)),
        runs=runs,
        cards=runs.cards(arguments),
        overview=log and Markup(output_html({"text/html": log._repr_html_()})),
        version=__version__,
    )
    return str(html)


def _sections(cells: Sequence[Cell]) -> tuple[str, list[_Section]]:
    title, sections = "", [_Section("")]
    above: _Block | None = None  # the card that the last cell made
    said: set[str] = set()  # a section repeats no headline and no note
    for cell in cells:
        text = cell.markdown
        if "reading" in cell.tags:
            if above:
                above.reading = prose(text)
            continue
        if heading := _HEADING.match(text):
            text, said = text[heading.end() :], set()
            if heading[1] == "#" and not title:
                title = heading[2]
            else:
                sections.append(_Section(heading[2]))
        section, above = sections[-1], None
        if text.strip():
            section.blocks.append(_Block(prose(text)))
        for output in cell.outputs:
            if not isinstance(output, Report):
                if html := output_html(output):
                    section.blocks.append(above := _Block(html, is_card=True))
            elif output.headline not in said:
                notes = [note for note in output.notes if note not in said]
                said |= {output.headline, *notes}
                finding = Finding(replace(output, notes=notes), "long" in cell.tags)
                if finding.is_empty:
                    section.empty.append(finding)
                else:
                    above = _Block(is_card=True, finding=finding, tags=cell.tags)
                    section.blocks.append(above)
    return title, sections


def _outcomes_line(unjudged: list[Finding]) -> str:
    """Ask for outcomes once, for all the questions that need them."""
    if not unjudged:
        return ""
    if any(NO_OUTCOMES in finding.report.headline for finding in unjudged):
        why = "To see why runs fail and which set-up to keep"
        return f"Whether the runs solved their task. {why}, {GIVE_OUTCOMES}."
    return f"Whether most runs solved their task. To count them too, {GIVE_OUTCOMES}."


def _notes(finding: Finding, skip_outcomes: bool) -> list[str]:
    notes = finding.report.notes
    return [note for note in notes if not (skip_outcomes and _ASKS_FOR_OUTCOMES.search(note))]
