"""A transcript as HTML. It needs no script and no style sheet, so any notebook can show it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from zlib import crc32

from markupsafe import Markup

from episodic_analysis.display import markup
from episodic_analysis.display.palette import GREEN, GREY, MARKS, ORANGE, RED
from episodic_analysis.display.words import plural, usd
from episodic_analysis.run.step_text import one_line
from episodic_analysis.run.transcript import lines
from episodic_analysis.run.transcript.entries import Entry, Subagent, walk
from episodic_analysis.run.transcript.excerpt import Excerpt, Mark
from episodic_analysis.run.transcript.prose import MONO, diff_html, reply_html

_OUTCOME_COLORS = {"ok": GREEN, "failed": RED, "refused": ORANGE, "cancelled": ORANGE}
_UNFOLDED_CHARS, _UNFOLDED_LINES = 1500, 25  # of a message or a reply


@dataclass(slots=True)
class _Row:
    """One row of the template. `shape` is user, reply, line, phase or subagent."""

    shape: str
    step: int
    line: lines.Line
    anchor: str = ""
    time: str = ""
    cost: str = ""
    context: str = ""
    model: str = ""
    source: str = ""
    is_call: bool = False
    is_asked: bool = False
    is_open: bool = False
    start: str = ""  # of a message or a reply
    rest: str = ""  # what folds
    marks: list[Mark] = field(default_factory=list)
    rows: list["_Row"] = field(default_factory=list)  # a subagent's


def as_html(excerpt: Excerpt, as_page: bool) -> str:
    layout = _Layout(excerpt, as_page)
    story = excerpt.story
    rows = list(layout.rows(excerpt.items))
    body = markup.render(
        "transcript.html",
        about=story.about(),
        findings=story.most_important(),
        expensive=excerpt.most_expensive(),
        messages=layout.messages,
        is_whole=excerpt.is_whole,
        around=excerpt.around,
        notes=excerpt.notes(),
        rows=rows,
        anchors=layout.anchors,
        has_figures=any(e.cost_usd or e.row.get("context_tokens") for e in excerpt.entries),
        outcome_colors=_OUTCOME_COLORS,
        mark_colors=MARKS,
        reply_html=reply_html,
        diff_html=diff_html,
        as_is=str,
        GREY=GREY,
        MONO=Markup(MONO),
    )
    if as_page:
        title = story.title or story.name
        return str(markup.render("transcript_page.html", title=title, body=body))
    return markup.output(body)


class _Layout:
    def __init__(self, excerpt: Excerpt, as_page: bool) -> None:
        self._excerpt, self._as_page = excerpt, as_page
        # A notebook can hold several transcripts, whose anchors must differ.
        name = f"{excerpt.story.name} {excerpt.around}".encode()
        self._prefix = "step-" if as_page else f"ea-{crc32(name):x}-step-"
        self._day = ""
        self._turns = _turn_totals(excerpt.entries)
        self.anchors: dict[int, str] = {}  # by step
        self.messages: list[_Row] = []

    def rows(self, items: list[Entry | Subagent]) -> Iterator[_Row]:
        silent: Entry | None = None  # a request that only made calls, and has no row of its own
        for item, following in zip(items, [*items[1:], None], strict=False):
            if isinstance(item, Subagent):
                yield self._subagent(item)
                continue
            rows = self._rows_of(item)
            if not rows and self._can_carry(following, item):
                silent = item
                continue
            rows = rows or [_Row("line", item.step, lines.Line("Model", item.row["model"] or ""))]
            self._describe(rows, item, silent)
            silent = None
            yield from rows
            yield from map(self._subagent, item.subagents)

    def _can_carry(self, following: Entry | Subagent | None, request: Entry) -> bool:
        """Whether the next row is a call that has room for this request's figures."""
        if self._excerpt.marks(request) or not isinstance(following, Entry):
            return False
        return following.kind == "call" and following.cost_usd is None

    def _rows_of(self, entry: Entry) -> list[_Row]:
        step = entry.step
        if entry.kind == "user":
            return [self._message(entry)]
        if entry.kind == "request":
            rows = [_Row("line", step, line) for line in lines.request_lines(entry)]
            if reply := lines.said(entry):
                rows.append(_Row("reply", step, lines.Line("Model")))
                rows[-1].start, rows[-1].rest = _folded(reply)
            return rows
        if entry.row["event"] == "phase_start" and not (entry.texts or entry.cost_usd):
            return [_Row("phase", step, lines.event_line(entry))]
        is_call = entry.kind == "call"
        line = lines.call_line(entry, self._excerpt.folder) if is_call else lines.event_line(entry)
        return [_Row("line", step, line, time=lines.time_taken(entry), is_call=is_call)]

    def _describe(self, rows: list[_Row], entry: Entry, silent: Entry | None) -> None:
        """The first of an entry's rows has its anchor and figures, and the last has its marks."""
        first, charged = rows[0], silent or entry
        first.anchor = f"{self._prefix}{entry.step}"
        first.cost, first.context = lines.cost(charged), lines.context_size(charged)
        first.model = charged.row["model"] or ""
        rows[-1].marks = self._excerpt.marks(entry)
        steps = [*entry.steps, charged.step]
        self.anchors |= dict.fromkeys(steps, first.anchor)
        for row in rows:
            row.source = f"{entry.row['file']}:{entry.row['line']}"
            row.is_asked = row.is_open = self._excerpt.around in steps

    def _message(self, entry: Entry) -> _Row:
        text = lines.said(entry)
        row = _Row("user", entry.step, lines.Line("User", one_line(text)))
        row.start, row.rest = _folded(text)
        row.line.detail = self._turns.get(entry.step, "") if self._excerpt.is_whole else ""
        if entry.ts:
            day = f"{entry.ts:%F}"
            row.time = f"{entry.ts:%R}" if day == self._day else f"{entry.ts:%F %R}"
            self._day = day
        self.messages.append(row)
        return row

    def _subagent(self, subagent: Subagent) -> _Row:
        line, cost = lines.subagent_line(subagent)
        entries = list(walk(subagent.items))
        steps = [step for entry in entries for step in entry.steps]
        row = _Row("subagent", steps[0], line, f"{self._prefix}{steps[0]}-subagent")
        row.cost = "" if cost is None else usd(cost)
        row.rows = list(self.rows(subagent.items))
        has_user = any(entry.kind == "user" for entry in entries)
        is_all = len(entries) == len(self._excerpt.entries)
        row.is_open = has_user or is_all or self._excerpt.around in steps
        if not (row.is_open or self._as_page):  # a notebook's links can't open a fold
            self.anchors |= dict.fromkeys(steps, row.anchor)
        return row


def _turn_totals(entries: list[Entry]) -> dict[int, str]:
    """By the step of a person's message: the calls and the cost up to their next one."""
    totals, calls, cost = {}, 0, 0.0
    for entry in reversed(entries):
        calls, cost = calls + (entry.kind == "call"), cost + (entry.cost_usd or 0)
        if entry.kind == "user":
            facts = [plural(calls, "call") if calls else "", usd(cost) if cost else ""]
            totals[entry.step] = ", ".join(filter(None, facts))
            calls, cost = 0, 0.0
    return totals


def _folded(text: str) -> tuple[str, str]:
    """Split long text at a line's end, and not inside a block of code."""
    if len(text) <= _UNFOLDED_CHARS and text.count("\n") < _UNFOLDED_LINES:
        return text, ""
    start = "\n".join(text[: _UNFOLDED_CHARS // 2].split("\n")[: _UNFOLDED_LINES // 2])
    if start.count("```") % 2 and start.rfind("```") > 0:
        start = start[: start.rfind("```")]
    for gap in ("\n\n", "\n", " "):
        if start.rfind(gap) > len(start) // 2:
            start = start[: start.rfind(gap)]
            break
    return start.rstrip(), text[len(start) :].lstrip("\n")
