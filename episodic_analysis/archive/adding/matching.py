"""Which archived run each run of a log is. An id alone doesn't say.

A log can reuse an id, and a run's `@` suffix depends on what was loaded with it. So a run is
compared with the archived runs that have the same id before the `@`: its family.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from episodic_analysis.archive.adding.format_1_ids import Format1Runs
from episodic_analysis.archive.adding.same_run import (
    MAX_ZONE_SHIFT,
    Steps,
    View,
    continues,
    overlaps,
    steps_by_run,
    stored_views,
)
from episodic_analysis.archive.storage.batches import Batch, Entry, base_id, replaced
from episodic_analysis.archive.storage.catalog import Contents, lookup_hashes
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.texts import moved_texts
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.readers.records import Traits


class Matcher:
    """Matches the batches of one add. Two runs of one log never match the same archived run."""

    def __init__(self, archive: Contents, unchanged: Iterable[str], root: Path) -> None:
        self._archive, self._taken, self.root = archive, set(unchanged), root

    def match(self, batch: Batch) -> tuple[dict[str, str], np.ndarray]:
        """Return the archive's id for each run and file that is stored under another.

        Also mark the events that the archive already holds as part of a different run.
        """
        entries = batch.entries()
        runs = {name: entry for name, entry in entries.items() if entry.is_run}
        families, older = self._families(runs), Format1Runs(self._archive, batch, self.root)
        elsewhere = np.zeros(len(batch["events"]), bool)
        if not families and not older.entries:
            self._taken |= runs.keys()
            return {}, elsewhere
        steps = steps_by_run(batch["events"])
        rows = batch["runs"].select(["run_id", "source"]).to_pylist()
        traits = {row["run_id"]: traits_of(row["source"]) for row in rows}
        candidates = {name: _candidates(runs[name], families[base_id(name)]) for name in steps}
        wanted = {entry.id: entry for each in candidates.values() for entry in each}
        segments = self._archive.segments_with(lookup_hashes(wanted))
        held = stored_views(self._archive, segments, wanted)
        older.read()

        ids = older.file_ids()
        # Runs that may keep their id choose first, and longer runs before shorter ones.
        for name in sorted(steps, key=lambda name: (name not in held, -runs[name].size)):
            free = [held[entry.id] for entry in candidates[name] if entry.id not in self._taken]
            found = _same_run(runs[name], steps[name], free, traits[name])
            found, copies = older.match(runs[name], steps[name], found, self._taken)
            elsewhere[steps[name].rows[copies]] = True
            if found is None:
                used = {entry.id for entry in families[base_id(name)]} | self._taken
                found = _unused_id(runs[name], steps[name], used, runs)
            if not older.holds_several(found):
                self._taken.add(found)
            ids[name] = found
        return {name: found for name, found in ids.items() if found != name}, elsewhere

    def _families(self, runs: dict[str, Entry]) -> dict[str, list[Entry]]:
        bases = {base_id(name) for name in runs}
        families: dict[str, list[Entry]] = defaultdict(list)
        segments = self._archive.segments_with(lookup_hashes(bases | runs.keys()))
        for entry in self._archive.entries(segments).values():
            # An alias is how a log now names a run that format 1 named differently.
            for base in bases.intersection(map(base_id, [entry.id, *entry.aliases])):
                families[base].append(entry)
        return families


def renamed(batch: Batch, ids: dict[str, str], key: Key | None) -> Batch:
    """Give runs and files their ids in the archive. No two of them may get the same one."""
    if not ids.keys() & batch.ids("ledger"):
        return batch
    result = Batch()
    for kind, table in batch.items():
        for column in {"run_id", "file_id"}.intersection(table.column_names):
            names = [ids.get(name, name) for name in table[column].to_pylist()]
            result[kind] = replaced(table, **{column: pa.array(names, pa.string())})
    result |= Batch.of(
        replace(entry, id=ids[name], aliases=[name]) if name in ids else entry
        for name, entry in batch.entries().items()
    )
    if key:
        result |= moved_texts(batch, result["events"], ids, key)
    return result


def _candidates(run: Entry, family: list[Entry]) -> list[Entry]:
    """The members that can be this run or a piece of it, the most likely first."""
    start, end = run.started_at, run.ended_at
    near, earlier = [], []
    for held in family:
        if start and end and held.started_at and held.ended_at:
            if held.started_at <= start:
                earlier.append((held.started_at, held.id))
            if held.ended_at < start - MAX_ZONE_SHIFT or end + MAX_ZONE_SHIFT < held.started_at:
                continue
        near.append(held.id)
    previous = max(earlier)[1] if earlier else None
    wanted = {*near, previous, run.id}
    chosen = [held for held in family if held.id in wanted]
    return sorted(chosen, key=lambda held: (held.id != previous, held.id != run.id))


def _same_run(run: Entry, steps: Steps, candidates: list[View], traits: Traits) -> str | None:
    is_episodic = traits.logs_run_events
    if traits.unique_ids and any(held.entry.id == run.id for held in candidates):
        return run.id
    for held in candidates:
        # Format 1 read other formats differently, so their events can't be compared.
        is_unchanged_id = held.entry.id == run.id and held.entry.from_format_1 and not is_episodic
        if is_unchanged_id or not held.entry.size or overlaps(run, steps, held, is_episodic):
            return held.entry.id
    # A run with a suffix was seen to start again, so it continues nothing.
    if not candidates or run.id not in (base_id(run.id), candidates[0].entry.id):
        return None
    held = candidates[0]
    return held.entry.id if continues(View(run, steps), held, is_episodic) else None


def _unused_id(run: Entry, steps: Steps, used: set[str], batch: dict[str, Entry]) -> str:
    """Name a new run as loading would, had it seen the archived runs too."""
    if run.id not in used:
        return run.id
    if run.started_at:
        name = f"{base_id(run.id)}@{run.started_at:%Y-%m-%dT%H:%M:%S}"
    else:
        name = f"{base_id(run.id)}@{int(steps.prefixes[-1]) & 0xFFFFFFFF:08x}"
    names = (name if number == 1 else f"{name}~{number}" for number in count(1))
    return next(name for name in names if name not in used and name not in batch)
