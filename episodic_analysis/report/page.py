"""A notebook that has run, as one page without code: alarms and findings first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from episodic_analysis.display import markup
from episodic_analysis.display.report import Report
from episodic_analysis.log import Log
from episodic_analysis.report.figures import figures
from episodic_analysis.report.outputs import Block, block, prose
from episodic_analysis.version import __version__

_HEADING = re.compile(r"\s*(##?) +(.+)\n?")
_SUMMARY_LENGTH = 340


class Cell(NamedTuple):
    """A cell's Markdown, or what its code showed: reports, charts and Jupyter's mime bundles."""

    markdown: str
    outputs: Sequence[Any]
    tags: Sequence[str]


@dataclass
class _Section:
    heading: str
    blocks: list[Block] = field(default_factory=list)

    def of(self, kind: str) -> list[Block]:
        return [block for block in self.blocks if block.kind == kind]

    @property
    def summary(self) -> list[Block]:
        """The first finding, and the second too if they are short. Without any, the reason."""
        first = self.of("finding")[:2] or self.of("nothing")[:1]
        return first if sum(len(b.headline) for b in first) <= _SUMMARY_LENGTH else first[:1]


def page(cells: Sequence[Cell], log: Log | None, about: str) -> str:
    """The whole page. It runs no script and loads nothing. `about` names the logs."""
    title, sections, alarms = "", [_Section("")], []
    for cell in _without_repeats(cells):
        text, blocks = cell.markdown, sections[-1].blocks
        if (heading := _HEADING.match(text)) and "reading" not in cell.tags:
            text = text[heading.end() :]
            if heading[1] == "#" and not title:
                title = heading[2]
            else:
                sections.append(_Section(heading[2], blocks := []))
        above = blocks[-1].kind if blocks and "reading" in cell.tags else None
        if text.strip() and above != "nothing":
            kind = "reading" if above in ("finding", "output") else "prose"
            blocks.append(Block(kind, prose(text)))
        shown = [found for output in cell.outputs if (found := block(output))]
        alarms += [b for b in shown if b.kind == "finding" and "alarms" in cell.tags]
        blocks += shown
    html = markup.render(
        "page.html",
        title=title or "Report",
        about=about,
        alarms=alarms,
        figures=log and figures(log),
        overview=log and block({"text/html": log._repr_html_()}),
        sections=[section for section in sections if section.blocks],
        version=__version__,
    )
    return str(html)


def _without_repeats(cells: Sequence[Cell]) -> Iterator[Cell]:
    """Drop a section's repeated headlines and notes, and prose about a cell with no output."""
    seen: set[str] = set()
    is_blank = False
    for cell in cells:
        seen = set() if _HEADING.match(cell.markdown) else seen
        outputs = []
        for output in cell.outputs:
            if not isinstance(output, Report):
                outputs.append(output)
            elif output.headline not in seen:
                outputs.append(replace(output, notes=[n for n in output.notes if n not in seen]))
                seen |= {output.headline, *output.notes}
        if not (is_blank and "reading" in cell.tags):
            yield cell._replace(outputs=outputs)
        is_blank = not outputs and not cell.markdown
