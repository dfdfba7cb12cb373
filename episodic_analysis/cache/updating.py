"""Bring a folder of the cache up to date: parse what is new, and derive the runs it touches."""

import os
import sys
from pathlib import Path

import pyarrow as pa
from tqdm import tqdm

from episodic_analysis.cache import bundles, parsing, parts
from episodic_analysis.cache.manifest import Manifest, Request, StoredBatch, StoredPart
from episodic_analysis.cache.summary import summarise
from episodic_analysis.columnar.threads import in_threads
from episodic_analysis.readers.discovery import Found
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.tables.derive import derive
from episodic_analysis.tables.events.ordering import assign_runs

_SMALL_BATCH_EVENTS, _SMALL_BATCHES = 2_000, 16
_LONG_LOAD_BYTES = 64 * 2**20


def update(folder: Path, old: Manifest, request: Request, found: list[Found]) -> Manifest:
    """Write the bundles that the files now need, and return the manifest that lists them."""
    # With the allocator that NumPy uses, each reuses the memory that the other has freed.
    pool = pa.default_memory_pool()
    pa.set_memory_pool(pa.system_memory_pool())
    try:
        new = _read_changes(folder, old, request, found)
        _derive_changes(folder, old, new, request)
    finally:
        pa.set_memory_pool(pool)
    for used in (pool, pa.system_memory_pool()):
        used.release_unused()  # DuckDB, which comes next, has its own
    return new


def _read_changes(folder: Path, old: Manifest, request: Request, found: list[Found]) -> Manifest:
    files, unread = {}, []
    kept = dict.fromkeys(old.files.keys() - {file.name for file in found}, 0)
    for file in found:
        name, stamp = file.name, file.stamp
        state = old.files.get(name)
        if state is None or not state.is_current(stamp):
            if state is None or not state.only_grew():
                state = FileState(os.fsencode(file.path), name, stamp, file.expected)
            if name in old.files:
                kept[name] = state.whole_lines
            state.stamp = stamp
            unread.append(state)
        files[name] = state
    batches = _without_dropped_lines(folder, old.batches, kept)
    size = sum(map(parsing.unread_bytes, unread))
    with _progress("Reading", size, "B", size > _LONG_LOAD_BYTES) as bar:
        added, states = parsing.parse(folder, unread, request.format, request.tz, bar.update)
    files |= {state.name: state for state in states}
    batches += added
    added, states = parsing.parse_rotated(folder, files, request.format, request.tz)
    if states:
        files |= {state.name: state for state in states}
        batches = _without_dropped_lines(folder, batches, {s.name: 0 for s in states}) + added
    return Manifest(files, batches, prices=request.prices)


def _without_dropped_lines(
    folder: Path, stored: list[StoredBatch], kept: dict[str, int]
) -> list[StoredBatch]:
    """Keep only so many lines of each file in `kept`, and merge batches that are small."""

    def outdated(batch: StoredBatch) -> bool:
        return any(batch.last_lines[n] > kept[n] for n in batch.last_lines.keys() & kept.keys())

    def survives(batch: StoredBatch) -> bool:
        return any(kept.get(name, 1) > 0 for name in batch.last_lines)

    batches = [batch for batch in stored if survives(batch)]
    small = [batch for batch in batches if batch.events < _SMALL_BATCH_EVENTS]
    if len(small) > _SMALL_BATCHES:
        batches = [b for b in batches if b not in small] + [parsing.combine(folder, small, kept)]
    return [parsing.combine(folder, [b], kept) if outdated(b) else b for b in batches]


def _derive_changes(folder: Path, old: Manifest, new: Manifest, request: Request) -> None:
    batches = {batch.name: bundles.read(folder / batch.name) for batch in new.batches}
    index = parts.Index(batches, new.files.values())
    new.copies, new.unknown, new.interleaved = index.copies, index.unknown, index.interleaved
    recount = (old.copies ^ new.copies) | (old.unknown ^ new.unknown)
    recount |= {name for name, _ in old.interleaved.items() ^ new.interleaved.items()}
    added = batches.keys() - {batch.name for batch in old.batches}
    reusable = old.parts if old.prices == new.prices else []
    kept, plans = index.plan(folder, reusable, added, recount)
    size = sum(plan.events for plan in plans)
    with _progress("Building tables", size, " events", size > parts.EVENTS_A_PART * 2) as bar:

        def build(plan: parts.Plan) -> StoredPart:
            events = parts.events_of(folder, plan, new.copies | new.unknown)
            assign_runs(events, index.roots)
            cumulative = request.format.cumulative
            tables = derive(events, request.tz, new.prices, cumulative, new.interleaved)
            name = bundles.write(folder, tables | {"members": pa.table({"run_id": plan.runs})})
            bar.update(plan.events)
            return StoredPart(name, plan.events, plan.batches)

        new.parts = kept + in_threads(build, plans)
    stored = [bundles.read(folder / part.name) for part in new.parts]
    summary = summarise(new.files.values(), index, stored)
    new.summary = bundles.write(folder, summary)


def _progress(what: str, size: int, unit: str, long: bool) -> "tqdm[None]":
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    hidden = not (long and watched)
    return tqdm(desc=what, total=size, unit=unit, unit_scale=True, leave=False, disable=hidden)  # type: ignore[return-value]
