"""The episodic format, in any spelling that a `Format` describes: a block of lines at a time."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import Rows, present, to_arrow
from episodic_analysis.formats.episodic import extra_fields, fields
from episodic_analysis.formats.episodic.json_columns import Lines, Splitter, query
from episodic_analysis.formats.episodic.mapping import LOGGED, Format, squash
from episodic_analysis.formats.episodic.picker import Picker
from episodic_analysis.formats.episodic.text_facts import describe_text
from episodic_analysis.formats.episodic.token_counts import read_counts
from episodic_analysis.readers import clock_changes, values
from episodic_analysis.readers.lines import Block
from episodic_analysis.readers.parsed import Parsed
from episodic_analysis.readers.repair import Problem
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.schema import TEXT_FIELDS, Identity
from episodic_analysis.text.json_text import encode_json


class EpisodicParser:
    def __init__(self, format: Format, tz: str, text: bool = False) -> None:
        self._format, self._tz, self._text = format, tz, text
        self._paths = {name: format.paths(name) for name in LOGGED}
        self._names = format.event_names()
        wanted = {path for paths in self._paths.values() for path in paths}
        wanted |= {squash(label) for label in format.labels}
        self._parents = {path[:i] for path in wanted for i, c in enumerate(path) if c == "."}
        prose = {path for name in TEXT_FIELDS for path in self._paths[name]}
        prose -= {p for name in LOGGED if name not in TEXT_FIELDS for p in self._paths[name]}
        self._prose = prose
        self._splitter = Splitter(
            is_known=lambda path: squash(path) in wanted or squash(path) in self._parents,
            keeps_json=lambda path: squash(path) in prose,
        )

    def parse(self, blocks: list[Block]) -> Parsed:
        lines = Lines(blocks)
        try:
            logged = self._flatten(lines.text)
        except duckdb.InvalidInputException:
            lines.repair_all()
            logged = self._flatten(lines.text)
        picker = Picker(logged, len(lines.text), self._paths)
        row, event = self._events(picker.pick("event"), lines)
        picker.narrow(row, event)
        block, number = lines.block[row], lines.number[row]
        events = Rows({"event": event}, len(row))
        for name, spec in LOGGED.items():
            accepts = fields.is_outcome if name == "outcome" else None
            if name != "event" and (raw := picker.pick(name, accepts)) is not None:
                bad, why = values.store(events, name, spec.kind, raw, self._tz)
                if name == "ts":
                    clock_changes.note_repeated_hour(events, raw, self._tz)
                lines.problems += [
                    (block[i], Problem(number[i], "warning", "bad_field", why)) for i in bad
                ]
        repeated = np.r_[False, row[1:] == row[:-1]][: len(row)]
        if "run_id" not in self._format.fields:
            events["task"] = picker.beside("taskid", "sessionid")
        fields.normalise(events)
        describe_text(events)
        read_counts(events, picker)
        if repeated.any():  # a line that is two events was paid for once
            events["cost_usd"] = pc.if_else(repeated, None, events["cost_usd"])
        self._identify(events, lines.text, row)
        extra_fields.keep(events, picker.left(), logged, row, self._format.labels)
        for name in TEXT_FIELDS:
            if not self._text:
                events.drop(name)
            elif name in events and not any(squash(p) in self._prose for p in picker.used[name]):
                events[name] = each_distinct(events[name], encode_json, pa.string())
        events["line"] = number
        return Parsed(events, block, lines.problems, lines.text, row)

    def _flatten(self, objects: pa.Array, prefix: str = "") -> dict[str, pa.Array]:
        columns = self._splitter.split(objects, prefix) if len(objects) else {}
        for path in [path for path in columns if squash(path) in self._parents]:
            column = columns[path]
            nested = pc.starts_with(column, "{")
            try:
                inner = self._flatten(pc.if_else(nested, column, None), f"{path}.")
            except duckdb.InvalidInputException:  # a string that only begins like an object
                nested = pc.and_(nested, query("json_valid(line)", column)[0].combine_chunks())
                inner = self._flatten(pc.if_else(nested, column, None), f"{path}.")
            if squash(path) not in self._prose:
                columns[path] = pc.if_else(nested, None, column)
            columns |= inner
        return columns

    def _events(self, logged: pa.Array | None, lines: Lines) -> tuple[np.ndarray, pa.Array]:
        """Return each event's name, and the row of its line."""
        logged = values.names(pa.nulls(len(lines.text), pa.string()) if logged is None else logged)
        lines.problems += [
            (lines.block[i], Problem(lines.number[i], "error", "not_an_event", "no event name"))
            for i in np.flatnonzero(~present(logged))
        ]
        names = [self._names.get(squash(name), [name]) for name in logged.dictionary.to_pylist()]
        if not logged.null_count and all(len(ours) == 1 for ours in names):
            renamed = pa.array([name for (name,) in names], pa.string()).dictionary_encode()
            return np.arange(len(logged)), renamed.take(logged.indices)
        ours = pa.array(names, pa.list_(pa.string()))
        each = pa.ListArray.from_arrays(ours.offsets, ours.values.dictionary_encode())
        each = each.take(logged.indices)
        return pc.list_parent_indices(each).to_numpy(), each.flatten()

    def _identify(self, events: Rows, lines: pa.Array, row: np.ndarray) -> None:
        """An equal line is the same event if it has an id or, in another file, a time."""
        numbered = events.has("step_index") | events.has("call_id")
        if (known := numbered | events.has("ts")).any():
            digest = query("hash(line)", lines)[0].to_numpy()
            events["uid"] = to_arrow(digest[row].view(np.int64), known)
            events["identity"] = np.where(numbered, Identity.RUN, Identity.FILES).astype(np.int8)
