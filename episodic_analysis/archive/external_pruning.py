"""Pruning the files outside the archive: the Recorder's detail files, and the cache."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from pathlib import Path

import msgspec
import pyarrow as pa

from episodic_analysis.archive.retention import Policy, Removal
from episodic_analysis.archive.storage.batches import TEXT, Entry, base_id
from episodic_analysis.archive.storage.texts import tier_of
from episodic_analysis.cache import bundles
from episodic_analysis.cache import entries as cache
from episodic_analysis.cache.manifest import Manifest
from episodic_analysis.display.words import plural
from episodic_analysis.recording.detail import Line, detail_files, detail_lines, rewrite_detail
from episodic_analysis.recording.provisional import provisional_runs

_ALWAYS_KEPT = ("ts", "run_id", "step_index")


def prune_provisional(
    folder: Path, entries: Mapping[str, Entry], policy: Policy, apply: bool
) -> Iterator[Removal]:
    """Delete expired provisional detail, but make it permanent for runs since marked as failed."""
    failed = {
        base_id(name)
        for entry in entries.values()
        if entry.status == "failed"
        for name in (entry.id, *entry.aliases)
    }
    for run in provisional_runs(folder):
        if base_id(run.run_id) in failed:
            if apply:
                run.keep()
        elif run.expires_at <= policy.as_of:
            if apply:
                run.delete()
            yield Removal("provisional detail", 1, "run", run.expires_at.date())


def prune_details(
    folder: Path, entries: Mapping[str, Entry], policy: Policy, apply: bool, notes: list[str]
) -> Iterator[Removal]:
    """A file loses nothing until the archive has its run."""
    owners = {agent: entry for entry in entries.values() for agent in entry.agents}
    owners.update(entries)
    waiting = 0
    for file in detail_files(folder):
        day = file.last_at.astimezone(UTC).date()
        if not (over := {tier for tier in TEXT if policy.has_expired(tier, day)}):
            continue
        owner = owners.get(file.run_id or "")
        # A step's detail is written first, so after a kill it ends later than the run does.
        if file.run_id and not (owner and (day - owner.day).days <= 1):
            waiting += 1
        elif over == set(TEXT):
            if apply:
                file.path.unlink(missing_ok=True)
            yield Removal("recorded detail", 1, "file", day)
        elif any(_without(line, over) != line for line in detail_lines(file.path)):
            if apply:
                rewrite_detail(file.path, lambda line: _without(line, over))
            yield Removal(f"recorded {over.pop()}", 1, "file", day)
    if waiting:
        kept = plural(waiting, "expired detail file")
        notes.append(f"Kept {kept} of runs that the archive lacks. Add their logs first.")


def prune_cache(entries: Mapping[str, Entry], policy: Policy, apply: bool) -> Iterator[Removal]:
    """Empty the cache entries that hold an expired run, or an archived run whose log is gone."""
    for folder in cache.entries():
        # The entry may be in use, or not this version's.
        with suppress(OSError, msgspec.DecodeError, pa.ArrowInvalid):
            data = (folder / cache.MANIFEST).read_bytes()
            manifest = msgspec.msgpack.decode(data, type=Manifest)
            runs = bundles.table(bundles.read(folder / manifest.summary), "runs")
            ids = runs["run_id"].to_pylist() if len(runs) else []
            days = [entries[run].day for run in ids if run in entries]
            whole = all(os.path.lexists(state.path) for state in manifest.files.values())
            if days and (policy.has_expired("skeleton", min(days)) or not whole):
                if apply:
                    cache.discard(folder)
                yield Removal("cached tables", 1, "load")


def _without(line: Line, tiers: set[str]) -> Line:
    return {
        name: x for name, x in line.items() if name in _ALWAYS_KEPT or tier_of(name) not in tiers
    }
