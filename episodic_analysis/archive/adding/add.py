"""Adding a log, or another archive, so that nothing counts twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import date
from functools import partial

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.archive.adding.ingest import Ingest
from episodic_analysis.archive.adding.merge import merged
from episodic_analysis.archive.storage.batches import Batch, Entry
from episodic_analysis.archive.storage.catalog import Contents, lookup_hashes
from episodic_analysis.archive.storage.fingerprints import event_ids
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.transaction import Transaction
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, plural
from episodic_analysis.log import Log

_STATES = ("new", "grown", "already there")


def add_log(archive: Transaction, log: Log, key: Key | None) -> Report:
    ingest = Ingest(log, key, archive.catalog.tiers)
    held = _entries(archive, [entry.id for entry in ingest.entries])
    changed = [entry for entry in ingest.entries if _differs(entry, held.get(entry.id))]
    have_text = {e.id for e in changed if e.id in held and e.text_digest == held[e.id].text_digest}
    runs = sum(entry.is_run for entry in ingest.entries)
    return _add(archive, ingest.batches(changed, have_text), runs, key)


def add_archive(archive: Transaction, other: Contents, key: Key | None) -> Report:
    ledgers = [other.read(segment, ["ledger"]).entries() for segment in other.catalog.segments]
    held = _entries(archive, [name for entries in ledgers for name in entries])

    def batches() -> Iterator[Batch]:
        for segment, entries in zip(other.catalog.segments, ledgers, strict=True):
            if changed := {
                name
                for name, entry in entries.items()
                if _differs(entry, held.get(name)) or entry.size > held[name].size
            }:
                yield other.read(segment).only(changed)

    runs = sum(entry.is_run for entries in ledgers for entry in entries.values())
    return _add(archive, batches(), runs, key)


def _differs(entry: Entry, held: Entry | None) -> bool:
    return held is None or (entry.digest, entry.text_digest) != (held.digest, held.text_digest)


def _entries(archive: Contents, ids: Collection[str]) -> dict[str, Entry]:
    ledgers = [
        archive.read(segment, ["ledger"]) for segment in archive.segments_with(lookup_hashes(ids))
    ]
    return Batch.joined(*ledgers).only(ids).entries()


def _store(archive: Transaction, key: Key | None, new: Batch) -> Counter[str]:
    """Returns how many runs were new, and how many had grown."""
    history = _history(archive, new["events"])
    old = _taken_out(archive, new.ids("ledger"))
    batch, before = merged(old, new, history, key), old.entries()
    counts: Counter[str] = Counter()
    days: dict[date, list[str]] = defaultdict(list)
    for name, entry in batch.entries().items():
        days[entry.day].append(name)
        held = before[name].size if name in before else 0
        if entry.is_run and entry.size > held:
            counts["grown" if held else "new"] += 1
    for day, ids in days.items():
        archive.put(day, batch.only(ids))
    return counts


def _add(archive: Transaction, batches: Iterable[Batch], runs: int, key: Key | None) -> Report:
    # Unlike a loop, this lets go of each batch before it fetches the next.
    counts = sum(map(partial(_store, archive, key), batches), Counter[str]())
    counts["already there"] = runs - counts.total()
    table = pd.DataFrame({"state": _STATES, "runs": [counts[state] for state in _STATES]})
    found = ", ".join(f"{count(counts[state])} {state}" for state in _STATES)
    notes = [] if key else ["With no key, no text is kept: these runs can't be read or replayed."]
    return Report("Added to the archive", table, f"Of {plural(runs, 'run')}: {found}.", notes)


def _taken_out(archive: Transaction, ids: set[str]) -> Batch:
    """Remove and return all that is held of these runs and files."""
    found, rest = [], []
    for segment in archive.segments_with(lookup_hashes(ids)):
        if archive.read(segment, ["ledger"]).ids("ledger") & ids:
            found.append(archive.read(segment).only(ids))
            archive.retire(segment)
            rest.append(segment)
    for segment in rest:  # its files stay until the transaction ends
        archive.put(segment.day, archive.read(segment).without(ids))
    return Batch.joined(*found)


def _history(archive: Contents, events: pa.Table) -> pa.Table:
    """The archived events that these may be copies of. A copy has their start, or their times."""
    ids = event_ids(events)
    if ids.null_count == len(ids):
        return Batch()["history"]
    hinted = {s.name for s in archive.segments_with(lookup_hashes((), ids.drop_null().to_numpy()))}
    first, last = pc.min_max(events["ts"].filter(ids.is_valid())).as_py().values()
    found = [
        archive.read(s, ["history"])["history"].filter(pc.field("event_id").isin(ids))
        for s in archive.having("history")
        if s.name in hinted or (first and s.first_at and s.first_at <= last and first <= s.last_at)
    ]
    return pa.concat_tables([Batch()["history"], *found])
