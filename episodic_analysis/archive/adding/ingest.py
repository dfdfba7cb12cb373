"""From a `Log` to batches that are ready to store."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from itertools import starmap
from tempfile import TemporaryFile
from typing import Any

import ibis
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from ibis import _

from episodic_analysis.archive.adding.spill import Spill
from episodic_analysis.archive.storage.batches import (
    DATED_BY,
    OF_FILES,
    OF_RUNS,
    Batch,
    Entry,
    conformed,
    of_run,
    replaced,
)
from episodic_analysis.archive.storage.catalog import is_archive
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.privacy import without_prose
from episodic_analysis.archive.storage.texts import sealed_texts
from episodic_analysis.archive.storage.tiers import Tiers
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.log import Log
from episodic_analysis.tables.columns import COLUMNS

EVENTS_PER_BATCH = 200_000
_OF_STEPS = [kind for kind in OF_RUNS if kind != "runs"]
_CONTENT = ("source", "started_at", "ended_at", "steps", "tool_calls", "tool_errors", "llm_calls")
_PLACES = ("file", "line", "day")  # these change with how a log is loaded
# Adding a log again after the tables have gained columns fills those in.
_LAYOUT = [list(columns) for columns in COLUMNS.values()]
_FOR_TEXT = ["run_id", "step", "event", "agent", "step_index", "file", "line", "part", "uid"]


class Ingest:
    """`entries` describes every run and file cheaply, so that only the changed ones are fetched."""

    def __init__(self, log: Log, key: Key | None, tiers: Tiers) -> None:
        self._log, self._key, self._tiers = log, key, tiers
        self._runs = conformed("runs", log.runs.to_pyarrow())
        self._file_ids: dict[str, str] = {}
        self._files = list(self._file_entries())
        self.ids = [*self._runs["run_id"].to_pylist(), *self._file_ids.values()]
        self._with_text: set[str] = set()

    def entries(self, held: Mapping[str, list[Entry]]) -> list[Entry]:
        """`held` has the ledger's entries for `ids`, whose outcomes decide what text to keep."""
        return [*self._run_entries(held), *self._files]

    def batches(self, entries: list[Entry], have_text: Collection[str]) -> Iterator[Batch]:
        """The text of the runs in `have_text` is not read again."""
        groups: list[list[Entry]] = []
        size = EVENTS_PER_BATCH
        for entry in sorted(entries, key=lambda entry: entry.day):
            if size >= EVENTS_PER_BATCH:
                groups.append([])
                size = 0
            groups[-1].append(entry)
            if entry.is_run:
                size += entry.size
        # Spark can't stream its answers.
        if len(groups) < 2 or self._log.runs.get_backend().name != "duckdb":
            for group in groups:
                yield self._batch(group, self._fetched({e.id for e in group}), have_text)
            return
        numbers = {entry.id: number for number, group in enumerate(groups) for entry in group}
        with TemporaryFile() as file:  # it has no name, so it is deleted even after a kill
            spill = Spill(file, numbers)
            for kind, table in self._queries(numbers):
                for rows in table.to_pyarrow_batches(chunk_size=EVENTS_PER_BATCH):
                    spill.put(kind, rows)
            for number, group in enumerate(groups):
                yield self._batch(group, spill.take(number), have_text)

    def _run_entries(self, held: Mapping[str, list[Entry]]) -> Iterator[Entry]:
        sums = self._log.events.group_by("run_id").agg(
            output=_.output_tokens.sum(),
            named=_.tool.count() + _.model.count() + _.duration_ms.count() + _.extra.count(),
            # A new version of the backend may hash differently, which only costs one rewrite.
            calls=(_.args_hash.coalesce(_.prompt_hash, _.tool, "").hash() % 2**20).sum(),
            agents=_.agent.collect(distinct=True),
        )
        within = {row.pop("run_id"): row for row in sums.to_pyarrow().to_pylist()}
        # An archive may lack text that the logs still have.
        from_archive, layout = is_archive(self._log.origin.root), _digest(_LAYOUT)
        for run in self._runs.to_pylist():
            name, inner = run["run_id"], within[run["run_id"]]
            agents, judged = sorted(inner.pop("agents") or ()), name in self._log.judged
            facts = {n: x for n, x in run.items() if x is not None and n not in _PLACES}
            verdicts = [] if judged else [(own.id, own.status) for own in held[name] if own.judged]
            if any(starmap(self._tiers.keeps_text, verdicts or [(name, run["status"])])):
                self._with_text.add(name)
            content = (inner, name in self._with_text, from_archive, *map(run.get, _CONTENT))
            yield Entry(
                id=name,
                is_run=True,
                started_at=run["started_at"],
                ended_at=run["ended_at"],
                size=run["steps"],
                digest=_digest(layout, inner, judged, *facts, *facts.values()),
                text_digest=_digest(*content) if self._key else None,
                status=run["status"],
                judged=judged,
                counted=run["counted"],
                agents=agents,
                tz=self._log.tz,
            )

    def _file_entries(self) -> Iterator[Entry]:
        """A file is known by its first event, since rotation gives one name to many files."""
        first = ("run_id", "agent", "ts", "step_index")
        events = self._log.origin.table("events")
        by_file = events.group_by("file").agg(
            **{name: _[name].argmin(_.line) for name in first}, ended_at=_.ts.max()
        )
        files = self._log.files.left_join(by_file, "file").drop("file_right")
        chosen = files.run_id.isnull() | files.file.isin(self._log.events.file)
        for file in files.filter(chosen).order_by("file").to_pyarrow().to_pylist():
            start = [file[name] for name in first]
            name = "file " + _digest(*start, file["file"] if file["ts"] is None else None)
            self._file_ids[file["file"]] = name
            digest = _digest(file["lines"], file["rejected"], bool(self._key))
            yield Entry(name, False, None, file["ended_at"], file["lines"], digest)

    def _batch(self, entries: list[Entry], steps: Batch, have_text: Collection[str]) -> Batch:
        ids = {entry.id for entry in entries}
        whole = Batch.joined(self._of_runs(ids, steps), self._of_files(ids))
        batch = Batch({kind: without_prose(kind, rows, self._key) for kind, rows in whole.items()})
        if self._key:
            read = (ids & self._with_text) - set(have_text)
            events, stored = (b.kinds("events").only(read)["events"] for b in (whole, batch))
            batch |= sealed_texts(events, stored, self._texts, self._key)
        return Batch.joined(batch, Batch.of({entry.id: entry for entry in entries}.values()))

    def _queries(self, ids: Collection[str]) -> Iterator[tuple[str, ibis.Table]]:
        chosen = ibis.memtable(pa.table({"run_id": pa.array(list(ids), pa.string())}))
        for kind in _OF_STEPS:
            table = getattr(self._log, kind)
            yield kind, table.filter(table.run_id.isin(chosen.run_id))

    def _fetched(self, ids: Collection[str]) -> Batch:
        return Batch({k: conformed(k, table.to_pyarrow()) for k, table in self._queries(ids)})

    def _of_runs(self, ids: set[str], steps: Batch) -> Batch:
        """Empties `steps`, so that the rows are not held twice."""
        batch = Batch(runs=self._runs).only(ids)
        for kind in _OF_STEPS:
            batch[kind] = steps[kind].sort_by([("run_id", "ascending"), ("step", "ascending")])
        steps.clear()
        for kind, time in DATED_BY.items():  # days are stored as in UTC, whatever the log's zone
            rows = batch[kind]
            batch[kind] = replaced(rows, day=pc.coalesce(rows[time].cast(pa.date32()), rows["day"]))
        # An episodic line's uid is DuckDB's hash of it, which may change with DuckDB's version.
        unstable = formats_where(lambda traits: not traits.stable_uids)
        events = batch["events"]
        is_stable = pc.invert(pc.is_in(of_run(events, batch["runs"], "source"), pa.array(unstable)))
        batch["events"] = replaced(events, uid=pc.if_else(is_stable, events["uid"], None))
        return batch

    def _of_files(self, ids: set[str]) -> Batch:
        batch = Batch()
        if known := {name: file_id for name, file_id in self._file_ids.items() if file_id in ids}:
            for kind in OF_FILES:
                rows = conformed(kind, getattr(self._log, kind).to_pyarrow())
                file_id = pa.array(known.values()).take(
                    pc.index_in(rows["file"], pa.array(known.keys()))
                )
                batch[kind] = replaced(rows, file_id=file_id).filter(file_id.is_valid())
        return batch

    def _texts(self, events: pa.Table) -> list[dict[str, Any]]:
        """The text of some whole runs. A logged title is kept with its run's first step."""
        origin, rows = self._log.origin, events.select(_FOR_TEXT).to_pylist()
        texts = origin.texts(rows)
        firsts = [i for i, row in enumerate(rows) if row["step"] == 1]
        for i, title in zip(firsts, origin.titles([rows[i] for i in firsts]), strict=True):
            if title:
                texts[i] = texts[i] | {"title": title}
        return texts


def _digest(*values: Any) -> str:
    steady = [
        x.timestamp() if isinstance(x, datetime) else f"{x:.9g}" if isinstance(x, float) else x
        for x in values
    ]
    return xxhash.xxh3_64_hexdigest(ascii(steady).encode())
