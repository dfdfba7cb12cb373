"""A transcript as plain text."""

from collections.abc import Iterator

from episodic_analysis.display.words import plural, usd
from episodic_analysis.run.step_text import LINE_CHARS
from episodic_analysis.run.transcript import lines
from episodic_analysis.run.transcript.entries import Entry, Subagent
from episodic_analysis.run.transcript.excerpt import Excerpt

_HEAD, _TAIL = 6, 4  # lines of a long part; an error is often at the end
_DIFF_HEAD = 30


def as_text(excerpt: Excerpt, full: bool) -> str:
    """Unless `full`, long arguments and results are shortened, except at the step asked for."""
    top = [excerpt.story.text(pointer=False)]
    if expensive := excerpt.most_expensive():
        top.append("Most expensive steps: " + ", ".join(f"{m.step} ({m.text})" for m in expensive))
    top += [note for note in excerpt.notes() if note not in top[0]]
    width = len(str(max(excerpt.by_step, default=1)))
    body = [
        f"{step or '':>{width}}  {text}".rstrip()
        for step, text in _Writer(excerpt, full).items(excerpt.items)
    ]
    return "\n".join([*top, *([""] if body and body[0] else []), *body])


Lines = Iterator[tuple[int | None, str]]  # with the step, on its first line


class _Writer:
    def __init__(self, excerpt: Excerpt, full: bool) -> None:
        self._excerpt, self._full = excerpt, full

    def items(self, items: list[Entry | Subagent]) -> Lines:
        for item in items:
            if isinstance(item, Subagent):
                yield from self._subagent(item)
                continue
            yield from self._entry(item)
            yield from ((None, f"  ! {mark.text}") for mark in self._excerpt.marks(item))
            for subagent in item.subagents:
                yield from self._subagent(subagent)

    def _subagent(self, subagent: Subagent) -> Lines:
        line, cost = lines.subagent_line(subagent)
        yield None, line.label + _facts(line.detail, "" if cost is None else usd(cost))
        yield from ((step, f"|   {text}") for step, text in self.items(subagent.items))

    def _entry(self, entry: Entry) -> Lines:
        is_asked = self._excerpt.around in entry.steps
        pointer, whole = "  <<<" if is_asked else "", self._full or is_asked
        if entry.kind == "user":
            yield None, ""
            yield entry.step, "USER" + _facts(f"{entry.ts:%F %R}" if entry.ts else "") + pointer
            yield from ((None, f"> {text}") for text in lines.said(entry).splitlines())
            yield None, ""
        elif entry.kind == "request":
            size = lines.context_size(entry)
            facts = _facts(lines.cost(entry), size and f"{size} context", lines.time_taken(entry))
            yield entry.step, f"Model{facts}{pointer}"
            for line in lines.request_lines(entry):
                yield from _parts(line.parts, whole)
            yield from ((None, f"  {text}") for text in lines.said(entry).splitlines())
        else:
            is_call = entry.kind == "call"
            folder = self._excerpt.folder
            line = lines.call_line(entry, folder) if is_call else lines.event_line(entry)
            facts = _facts(line.outcome, line.detail, lines.time_taken(entry), lines.cost(entry))
            yield entry.step, f"{line.label}{': ' if line.gist else ''}{line.gist}{facts}{pointer}"
            parts = [part for part in line.parts if part.text != line.gist]
            if not whole and not line.gist.endswith("…"):  # the line says what was asked
                parts = [part for part in parts if part.name != "arguments"]
            if line.error and "result" not in entry.texts:
                parts.append(lines.Part("error", line.error))
            yield from _parts(parts, whole)


def _facts(*facts: str) -> str:
    return f"  [{', '.join(filter(None, facts))}]" if any(facts) else ""


def _parts(parts: list[lines.Part], whole: bool) -> Lines:
    for part in parts:
        rows = part.text.splitlines() or ["(empty)"]
        head = _DIFF_HEAD if part.name == "edit" else _HEAD
        if not whole:
            if (left := len(rows) - head - _TAIL) > 1:
                rows[head:-_TAIL] = [f"… {plural(left, 'more line')}"]
            rows = [row if len(row) <= LINE_CHARS else row[:LINE_CHARS] + "…" for row in rows]
        if len(rows) == 1:
            yield None, f"  {part.name}: {rows[0]}"
        else:
            yield None, f"  {part.name}:"
            yield from ((None, f"    {row}") for row in rows)
