"""The steps of the selected runs that match a search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ibis

from episodic_analysis.display.words import plural
from episodic_analysis.formats.log_texts import LogTexts
from episodic_analysis.search.candidates import Candidate, candidates
from episodic_analysis.search.query import Query
from episodic_analysis.selection.log_tables import LogTables, is_in
from episodic_analysis.selection.origin import TEXT_PLACE

Row = dict[str, Any]
FIELDS = ("prompt", "reply", "reasoning", "args", "result", "output", "stack", "message")
_EVENTS_AT_ONCE = 5_000
# In about bytes of memory. The text of a line or a file that is still to be read is not known.
_FIRST_BATCH, _LARGEST_BATCH = 2**22, 2**26
_LINE_SIZE, _FILE_SIZE = 2**10, 2**17


class Match(NamedTuple):
    run_id: str
    step: int
    field: str
    snippet: str
    file: str
    line: int


@dataclass
class Search:
    """Iterate for one match a step, newest runs first.

    Afterwards `gaps` says what could not be read, and `notes` what text was never there.
    """

    log: LogTables
    query: Query
    fields: Sequence[str] = FIELDS
    once_per_run: bool = False
    notes: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[Match]:
        seen: set[tuple[str, int | None]] = set()
        for event, text in self._texts():
            key = (event["run_id"], None if self.once_per_run else event["step"])
            for name in self.fields:
                if name in text and key not in seen and (snippet := self.query.snippet(text[name])):
                    seen.add(key)
                    place = event["file"], event["line"]
                    yield Match(event["run_id"], event["step"], name, snippet, *place)

    def _texts(self) -> Iterator[tuple[Row, Row]]:
        """Events, each with those of its text fields that may match."""
        texts = self.log.origin.texts
        if isinstance(texts, LogTexts):
            found = candidates(self.query, texts.files, self._files(), self.gaps)
            for batch in _in_batches(found):
                yield from self._of_candidates(batch)
        else:
            yield from self._of_archive()
        if "message" in self.fields:
            yield from self._messages()

    def _files(self) -> dict[str, list[str]]:
        """The files that hold the selected runs, newest first, with the ids in each."""
        events = self.log.events
        pairs = events.group_by("file", id=events.agent.coalesce(events.run_id))
        newest = pairs.aggregate(at=events.ts.max()).order_by(ibis.desc("at"), "file")
        files: dict[str, list[str]] = {}
        for row in newest.select("file", "id").to_pyarrow().to_pylist():
            files.setdefault(row["file"], []).append(row["id"])
        return files

    def _of_candidates(self, batch: list[Candidate]) -> Iterator[tuple[Row, Row]]:
        unread = {(found.file, found.line) for found in batch if found.text is None}
        whole = {file for file, line in unread if line is None}
        by_place, to_read = {}, []
        by_uid: dict[tuple[str, Any], Row] = {}
        for row in self._events_of(batch, whole):
            by_place[row["file"], row["line"], row["part"]] = row
            by_uid.setdefault((row["file"], (row["event"], row["uid"])), row)
            if row["file"] in whole or (row["file"], row["line"]) in unread:
                to_read.append(row)
        for file, line, part, uid, text in batch:
            if text and (event := by_place.get((file, line, part)) or by_uid.get((file, uid))):
                yield event, text
        order = {found.file: place for place, found in enumerate(batch)}
        to_read.sort(key=lambda row: order[row["file"]])
        for start in range(0, len(to_read), _EVENTS_AT_ONCE):
            part_rows = to_read[start : start + _EVENTS_AT_ONCE]
            yield from self._narrowed(part_rows, self.log.origin.texts(part_rows))

    def _events_of(self, batch: list[Candidate], whole: set[str]) -> list[Row]:
        events = self.log.events.select(TEXT_PLACE)
        events = events.filter(is_in(events.file, {found.file for found in batch}))
        place = events.line.cast("string") + " " + events.file
        wanted = events.filter(
            is_in(events.file, whole)
            | is_in(place, {f"{found.line} {found.file}" for found in batch})
            | is_in(events.uid, {found.uid[1] for found in batch if found.uid})
        )
        rows: list[Row] = wanted.order_by("file", "line", "part").to_pyarrow().to_pylist()
        return rows

    def _of_archive(self) -> Iterator[tuple[Row, Row]]:
        """An archive's text is encrypted, so all of it is opened, a few runs at a time."""
        runs = self.log.runs.order_by(ibis.desc("ended_at"), "run_id").select("run_id", "steps")
        groups: list[list[str]] = []
        size = _EVENTS_AT_ONCE
        for run in runs.to_pyarrow().to_pylist():
            if size >= _EVENTS_AT_ONCE:
                groups.append([])
                size = 0
            groups[-1].append(run["run_id"])
            size += run["steps"]
        events, without_text = self.log.origin.table("events"), 0
        for ids in groups:
            own = events.filter(is_in(events.run_id, ids)).order_by("run_id", "step")
            rows = own.select(TEXT_PLACE).to_pyarrow().to_pylist()
            texts = self.log.origin.texts(rows)
            with_text = {row["run_id"] for row, text in zip(rows, texts, strict=True) if text}
            without_text += len(ids) - len(with_text)
            yield from self._narrowed(rows, texts)
        if without_text:
            why = self.log.origin.why_no_text.replace("this run", "them")
            said = self.gaps if without_text == sum(map(len, groups)) else self.notes
            said.append(f"The text of {plural(without_text, 'run')} was not searched. {why}")

    def _messages(self) -> Iterator[tuple[Row, Row]]:
        """Error messages are in the tables. Some logs have them nowhere else."""
        events = self.log.events
        distinct = events.select("message").drop_null().distinct().message.to_pyarrow().to_pylist()
        if wanted := [text for text in distinct if self.query.may_match(text)]:
            rows = events.filter(is_in(events.message, wanted)).order_by("run_id", "step")
            for part in (
                rows.select(*TEXT_PLACE, "message").to_pyarrow().to_batches(_EVENTS_AT_ONCE)
            ):
                yield from ((row, {"message": row["message"]}) for row in part.to_pylist())

    def _narrowed(self, events: list[Row], texts: list[Row]) -> Iterator[tuple[Row, Row]]:
        for event, text in zip(events, texts, strict=True):
            yield event, self.query.possible(text)


def _in_batches(found: Iterator[Candidate]) -> Iterator[list[Candidate]]:
    """Each batch costs a query, so they grow. The first is small, since it may be enough."""
    batch, size, most = [], 0, _FIRST_BATCH
    for candidate in found:
        batch.append(candidate)
        if candidate.text:
            size += _LINE_SIZE + len(str(candidate.text))
        else:
            size += _LINE_SIZE if candidate.line else _FILE_SIZE
        if size >= most:
            yield batch
            batch, size, most = [], 0, min(2 * most, _LARGEST_BATCH)
    if batch:
        yield batch
