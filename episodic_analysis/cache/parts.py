"""The tables are derived and stored in parts of whole runs, so that a change affects few."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.cache import bundles
from episodic_analysis.cache.manifest import StoredPart
from episodic_analysis.columnar import Rows, changes, concat, present, spread
from episodic_analysis.columnar.threads import CORES
from episodic_analysis.readers.batches import PROBLEM_TYPES
from episodic_analysis.readers.file_state import FileState

EVENTS_A_PART = 140_000  # few enough that one part reuses the memory of the one before
_SMALL_PARTS = 4


class Plan(NamedTuple):
    """A part to derive."""

    runs: pa.Array
    events: int
    batches: list[str]


class Index:
    """Which runs are in which batches, and which runs have to be derived together."""

    def __init__(self, batches: Mapping[str, bundles.Bundle], files: Collection[FileState]) -> None:
        self._names = list(batches)
        tables = [bundles.table(bundle, "index") for bundle in batches.values()]
        self.entries = Rows.from_table(concat(tables))
        batch = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        self._run, self._batch = self.entries.codes("run_id"), batch
        self.copies = self._copies(files)
        problems = concat(bundles.table(bundle, "problems") for bundle in batches.values())
        self.problems = problems if len(problems) else pa.schema(PROBLEM_TYPES).empty_table()
        self.interleaved = self._interleaved(batches.values())
        self.unknown = self._unknown(files)
        self._is_left_out = self.entries.is_in("file", *self.copies, *self.unknown)
        self._ids = self.entries["run_id"].dictionary
        self.roots = self._roots()
        shared = concat(bundles.table(bundle, "shared") for bundle in batches.values())
        self._family = self._families(shared)

    def plan(
        self, folder: Path, parts: list[StoredPart], new: Collection[str], recount: Collection[str]
    ) -> tuple[list[StoredPart], list[Plan]]:
        """Return the parts that still hold, given the `new` batches, and plans for all other runs.

        `recount` names the files that entered or left `copies`, `unknown` or `interleaved`.
        """
        fresh = np.isin(self._batch, [i for i, name in enumerate(self._names) if name in new])
        touched = np.zeros(len(self._ids), bool)
        touched[self._family[self._run[fresh | self.entries.is_in("file", *recount)]]] = True
        valid = [part for part in parts if set(part.batches) <= set(self._names)]
        small = [part for part in valid if part.events < EVENTS_A_PART // 10]
        valid = [p for p in valid if len(small) <= _SMALL_PARTS or p not in small]
        members = [bundles.table(bundles.read(folder / p.name), "members") for p in valid]
        part_of = np.full(len(self._ids), -1)
        if valid:
            runs = pc.index_in(concat(members)["run_id"], self._ids).to_numpy()
            part_of[runs] = np.repeat(np.arange(len(valid)), [len(m) for m in members])
        stale = np.unique(part_of[touched[self._family]])
        pending = (part_of < 0) | np.isin(part_of, stale)
        kept = [part for i, part in enumerate(valid) if i not in stale]
        return kept, self._cut(np.flatnonzero(pending[self._run] & ~self._is_left_out))

    def _cut(self, entries: np.ndarray) -> list[Plan]:
        """Divide the runs in the order of the logs, so that each part reads few batches."""
        run, batch = self._run[entries], self._batch[entries]
        events = self.entries.numbers("events")[entries]
        _, first, family = np.unique(self._family[run], return_index=True, return_inverse=True)
        order = np.argsort(first)
        sizes = np.bincount(family, events)[order] if len(entries) else events
        # Past a modest size every core gets as many parts.
        rounds = events.sum() // (CORES * EVENTS_A_PART) + 1
        limit = max(events.sum() / (CORES * rounds) + 1, EVENTS_A_PART // 6)
        part = np.empty(len(order), int)
        part[order] = (np.cumsum(sizes) - sizes) // limit
        by_part = np.argsort(part[family], kind="stable")
        return [
            Plan(
                self._ids.take(np.unique(run[rows])),
                int(events[rows].sum()),
                [self._names[i] for i in np.unique(batch[rows])],
            )
            for rows in np.split(by_part, np.flatnonzero(changes(part[family][by_part])))[1:]
        ]

    def _copies(self, files: Collection[FileState]) -> set[str]:
        """Files that hold just what another does, and saved replays of runs that are here."""
        originals: dict[tuple[object, ...], str] = {}
        states = sorted((s for s in files if s.size), key=lambda s: (len(s.name), s.name))
        copies = {s.name for s in states if originals.setdefault(s.content(), s.name) != s.name}
        replays = [s.name for s in sorted(states, key=lambda s: -s.lines) if s.is_replay]
        if replays:
            known = set(self._run[~self.entries.is_in("file", *replays)].tolist())
            for name in replays:
                runs = set(self._run[self.entries.is_in("file", name)].tolist())
                copies |= {name} if runs & known else set()
                known |= runs
        return copies

    def _files_with(self, code: str) -> list[str]:
        names: list[str] = (
            self.problems.filter(pc.field("code") == code)["file"].unique().to_pylist()
        )
        return names

    def _interleaved(self, batches: Collection[bundles.Bundle]) -> dict[str, int]:
        """The files in which runs interleave, each with the widest scope of the costs it logs."""
        widest = dict.fromkeys(self._files_with("interleaved_runs"), 0)
        if widest:
            for row in concat(bundles.table(batch, "scopes") for batch in batches).to_pylist():
                if row["file"] in widest:
                    widest[row["file"]] = max(widest[row["file"]], row["scope"])
        return widest

    def _unknown(self, files: Collection[FileState]) -> set[str]:
        """Files of JSON objects with no known event or field, and no run that another file has."""
        doubtful = {state.name for state in files if not state.understood}
        is_doubtful = self.entries.is_in("file", *doubtful)
        if is_doubtful.any():
            belongs = is_doubtful & np.isin(self._run, self._run[~is_doubtful])
            doubtful -= set(self.entries["file"].filter(belongs).to_pylist())
        with_events = self.entries["file"].filter(is_doubtful).to_pylist()
        return doubtful & {*with_events, *self._files_with("not_an_event")}

    def _roots(self) -> dict[str, str]:
        children = self.entries.take(np.flatnonzero(self.entries.has("parent_run_id")))
        links = zip(children.values("run_id"), children.values("parent_run_id"), strict=True)
        parents = {run: parent for run, parent in sorted(links, reverse=True) if run != parent}
        roots: dict[str, str] = {}
        for run in sorted(parents):
            path: dict[str, None] = {}
            while run in parents and run not in roots and run not in path:  # ids can form a loop
                path[run] = None
                run = parents[run]
            roots |= dict.fromkeys(path, roots.get(run, run))
        return {run: root for run, root in roots.items() if run != root}

    def _families(self, shared: pa.Table) -> np.ndarray:
        """For each run, the lowest number among the runs that a parent or an event links it to."""
        roots = list(self.roots.values())
        subagents = pa.table({"run_id": [*self.roots, *roots], "root": roots + roots})
        links = [self._sharing(subagents, "root"), self._sharing(shared, "uid")]
        one, other = np.concatenate([pairs[:, pairs[0] != pairs[1]] for pairs in links], axis=1)
        family = np.arange(len(self._ids))
        while (family[one] != family[other]).any():
            pairs = np.sort([family[one], family[other]], axis=0)
            np.minimum.at(family, pairs[1], pairs[0])
            while (family[family] != family).any():
                family = family[family]
        return family

    def _sharing(self, table: pa.Table, key: str) -> np.ndarray:
        """Two rows of run numbers, which link all the runs that have an equal `key`."""
        if not len(table):
            return np.empty((2, 0), int)
        rows = Rows.from_table(table)
        ids = rows["run_id"].dictionary_encode()
        run = pc.index_in(ids.dictionary, self._ids).take(ids.indices)
        known = rows.take(np.flatnonzero(present(run))).codes(key)
        runs = run.drop_null().to_numpy()
        return np.array([runs, spread(runs, known, len(rows))[known]])


def events_of(folder: Path, plan: Plan, left_out: Collection[str]) -> Rows:
    tables = []
    for name in plan.batches:
        batch = bundles.read(folder / name)
        keys = Rows.from_table(bundles.table(batch, "events", "run_id", "file"))
        own = pc.is_in(keys["run_id"].dictionary, plan.runs).to_numpy(zero_copy_only=False)
        wanted = own[keys.codes("run_id")] & ~keys.is_in("file", *left_out)
        if len(rows := np.flatnonzero(wanted)):
            start, stop = int(rows[0]), int(rows[-1]) + 1
            table = bundles.table_slice(batch, "events", start, stop)
            tables.append(table if len(table) == len(rows) else table.filter(wanted[start:stop]))
    return Rows.from_table(concat(tables))
