"""Adding a log, or another archive, so that nothing counts twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.archive.adding.format_1_empty_runs import misread_runs
from episodic_analysis.archive.adding.ingest import Ingest
from episodic_analysis.archive.adding.matching import Matcher, renamed
from episodic_analysis.archive.adding.merge import merged
from episodic_analysis.archive.storage.batches import Batch, Entry, in_runs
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
    held = _entries(archive, ingest.ids)
    entries = ingest.entries(held)
    same = {entry.id: _unchanged(entry, held[entry.id]) for entry in entries}
    changed = [entry for entry in entries if not same[entry.id]]
    # A run with the same text digest, but other outcomes or labels, needs no text read again.
    have_text = {
        entry.id
        for entry in changed
        if any(entry.text_digest == other.text_digest for other in held[entry.id])
    }
    matcher = Matcher(archive, filter(None, same.values()), log.origin.root)
    runs = sum(entry.is_run for entry in entries)
    return _add(archive, ingest.batches(changed, have_text), matcher, runs, key)


def add_archive(archive: Transaction, other: Contents, key: Key | None) -> Report:
    ledgers = [other.entries([segment]) for segment in other.catalog.segments]
    entries = [entry for ledger in ledgers for entry in ledger.values()]
    held = _entries(archive, [entry.id for entry in entries])
    same = {
        entry.id: _unchanged(entry, [own for own in held[entry.id] if own.size >= entry.size])
        for entry in entries
    }

    def batches() -> Iterator[Batch]:
        for segment, ledger in zip(other.catalog.segments, ledgers, strict=True):
            if changed := {name for name in ledger if not same[name]}:
                yield other.read(segment).only(changed)

    matcher = Matcher(archive, filter(None, same.values()), other.folder)
    return _add(archive, batches(), matcher, sum(entry.is_run for entry in entries), key)


def _unchanged(entry: Entry, held: list[Entry]) -> str | None:
    """The id under which this very view was archived, if it was."""
    digests = (entry.digest, entry.text_digest)
    return next((own.id for own in held if (own.digest, own.text_digest) == digests), None)


def _entries(archive: Contents, ids: Collection[str]) -> dict[str, list[Entry]]:
    """For each id, the ledger's entries that have been added under it."""
    found: dict[str, list[Entry]] = {name: [] for name in ids}
    for entry in archive.entries(archive.segments_with(lookup_hashes(ids))).values():
        for name in found.keys() & {entry.id, *entry.aliases}:
            found[name].append(entry)
    return found


def _add(
    archive: Transaction, batches: Iterable[Batch], matcher: Matcher, runs: int, key: Key | None
) -> Report:
    counts: Counter[str] = Counter()
    for batch in batches:
        _taken_out(archive, misread_runs(archive, batch, matcher.root))
        ids, elsewhere = matcher.match(batch)
        for part in _rounds(batch, ids):
            rows = in_runs(batch["events"], part)
            counts += _store(archive, key, renamed(batch.only(part), ids, key), elsewhere[rows])
        del batch  # before the next one is fetched
    counts["already there"] = runs - counts.total()
    table = pd.DataFrame({"state": _STATES, "runs": [counts[state] for state in _STATES]})
    found = ", ".join(f"{count(counts[state])} {state}" for state in _STATES)
    notes = [] if key else ["With no key, no text is kept: these runs can't be read or replayed."]
    return Report("Added to the archive", table, f"Of {plural(runs, 'run')}: {found}.", notes)


def _rounds(batch: Batch, ids: dict[str, str]) -> list[list[str]]:
    """Divide a batch's ids so that those with the same archived id are stored one at a time."""
    rounds: dict[int, list[str]] = defaultdict(list)
    seen: Counter[str] = Counter()
    for name in batch["ledger"]["id"].to_pylist():
        seen[ids.get(name, name)] += 1
        rounds[seen[ids.get(name, name)]].append(name)
    return list(rounds.values())


def _store(
    archive: Transaction, key: Key | None, new: Batch, elsewhere: np.ndarray
) -> Counter[str]:
    """Return how many runs were new, and how many had grown."""
    copied = elsewhere | _is_copied_history(archive, new["events"])
    old = _taken_out(archive, new.ids("ledger"))
    batch, before = merged(old, new, copied, key), old.entries()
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


def _taken_out(archive: Transaction, ids: set[str]) -> Batch:
    """Remove and return everything that is stored of these runs and files."""
    found, rest = [], []
    for segment in archive.segments_with(lookup_hashes(ids)):
        if archive.read(segment, ["ledger"]).ids("ledger") & ids:
            found.append(archive.read(segment).only(ids))
            archive.retire(segment)
            rest.append(segment)
    for segment in rest:  # its files stay until the transaction ends
        archive.put(segment.day, archive.read(segment).without(ids))
    return Batch.joined(*found)


def _is_copied_history(archive: Contents, events: pa.Table) -> np.ndarray:
    """Whether each event is archived under another run, which this one resumed or forked.

    A copy has either the same first events as the original, or the same times.
    """
    ids = event_ids(events)
    if ids.null_count == len(ids):
        return np.zeros(len(events), bool)
    same_start = {
        s.name for s in archive.segments_with(lookup_hashes((), ids.drop_null().to_numpy()))
    }
    first, last = pc.min_max(events["ts"].filter(ids.is_valid())).as_py().values()
    found = [
        archive.read(s, ["history"])["history"].filter(pc.field("event_id").isin(ids))
        for s in archive.having("history")
        if s.name in same_start
        or (first and s.first_at and s.first_at <= last and first <= s.last_at)
    ]
    history = pa.concat_tables([Batch()["history"], *found])
    owner = history["run_id"].take(pc.index_in(ids, history["event_id"].combine_chunks()))
    copied: np.ndarray = pc.not_equal(owner, events["run_id"]).fill_null(False).to_numpy()
    return copied
