"""Finding what has expired, and removing it from the archive."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from episodic_analysis.archive.storage.batches import ROLLED, SKELETON, TEXT, Batch, replaced
from episodic_analysis.archive.storage.catalog import Contents, Segment
from episodic_analysis.archive.storage.fingerprints import prefix_hashes
from episodic_analysis.archive.storage.tiers import Tiers
from episodic_analysis.archive.storage.transaction import Transaction
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import listing, percent, plural, when

_KINDS = {**{tier: (tier,) for tier in TEXT}, "skeleton": SKELETON, "rollups": ROLLED}
_NAMES = {
    "prompts": "prompts and replies",
    "decisions": "decision logs",
    "skeleton": "skeletons",
    "rollups": "roll-ups",
}


@dataclass(frozen=True)
class Policy:
    tiers: Tiers
    as_of: datetime

    def days(self, tier: str) -> float | None:
        days: float | None = getattr(self.tiers, f"{tier.removesuffix('s')}_days")
        return days

    def has_expired(self, tier: str, day: date) -> bool:
        """Ages count from the end of the day (UTC), so nothing is removed early."""
        age = self.as_of - datetime.combine(day, datetime.min.time(), self.as_of.tzinfo)
        return (days := self.days(tier)) is not None and age / timedelta(days=1) - 1 >= days


class Removal(NamedTuple):
    """Something that pruning removes, from the archive or from outside it."""

    what: str
    number: int
    unit: str
    day: date | None = None


def expired(contents: Contents, policy: Policy) -> Iterator[tuple[Segment, dict[str, set[str]]]]:
    """For each segment that loses something: by tier, the runs and files that lose it."""
    for segment in contents.catalog.segments:
        over = {tier for tier in _KINDS if policy.has_expired(tier, segment.day)}
        held = segment.checksums.keys()
        # Text can go early, when its run turns out to be a success.
        if not (held & TEXT or ("skeleton" in over and held & SKELETON) or "rollups" in over):
            continue
        batch = contents.read(segment, ["ledger", "runs", "files", *TEXT])
        entries = batch.entries()
        unsampled = {n for n, e in entries.items() if not policy.tiers.keeps_text(n, e.status)}
        expiring = {
            tier: batch.ids(tier) & (set(entries) if tier in over else unsampled) for tier in TEXT
        }
        # Text needs its steps, and steps need their roll-ups.
        stays = {run for tier in TEXT for run in batch.ids(tier) - expiring[tier]}
        whole = batch.ids("runs") | batch.ids("files")
        expiring["skeleton"] = whole - stays if "skeleton" in over else set()
        expiring["rollups"] = (
            set(entries) - (whole - expiring["skeleton"]) if "rollups" in over else set()
        )
        if any(expiring.values()):
            yield segment, expiring


def removals(
    contents: Contents, segment: Segment, expiring: Mapping[str, set[str]]
) -> Iterator[Removal]:
    # Reading the roll-ups checks them, before the events that they summarize are removed.
    runs = contents.read(segment, ["rollups"]).ids("rollups")
    for tier, what in _NAMES.items():
        if number := len(expiring[tier] & runs):
            yield Removal(what, number, "run", segment.day)


def remove(archive: Transaction, plan: list[tuple[Segment, dict[str, set[str]]]]) -> None:
    for segment, _ in plan:
        archive.retire(segment)
    for segment, expiring in plan:  # their files stay until the transaction ends
        batch = _finalized(archive.read(segment), expiring["skeleton"])
        kept = [batch.kinds(*kinds).without(expiring[tier]) for tier, kinds in _KINDS.items()]
        archive.put(segment.day, Batch.joined(*kept))


def _finalized(batch: Batch, ids: set[str]) -> Batch:
    entries, events = batch.entries(), batch["events"]
    # A run's last event comes last, so its hash is the one that stays.
    content = dict(zip(events["run_id"].to_pylist(), prefix_hashes(events).tolist(), strict=True))
    for name in ids & batch.ids("runs"):
        entry = entries[name]
        entries[name] = replace(
            entry,
            rolled_until=max(filter(None, [entry.rolled_until, entry.ended_at]), default=None),
            rolled_size=max(entry.rolled_size, entry.size),
            content=content[name],
        )
    rollups = batch.kinds("rollups")
    ended = rollups.only(ids)["rollups"]
    final = Batch(rollups=replaced(ended, final=np.ones(len(ended), bool)))
    return Batch(batch | Batch.of(entries.values()) | Batch.joined(rollups.without(ids), final))


def report(found: list[Removal], policy: Policy, applied: bool, notes: list[str]) -> Report:
    rows = pd.DataFrame(found, columns=list(Removal._fields)).astype({"day": "datetime64[us]"})
    table = rows.groupby(["what", "unit"], as_index=False).agg(
        number=("number", "sum"), first_day=("day", "min"), last_day=("day", "max")
    )
    parts = [
        f"the {what} of {plural(number, unit)}"
        for what, unit, number in table[["what", "unit", "number"]].to_numpy()
    ]
    table = table.rename(columns={"unit": "of"}).assign(of=table["unit"] + "s")
    for name in ("first_day", "last_day"):
        table[name] = table[name].dt.date
    if not parts:
        headline = "Nothing has expired."
    else:
        headline = f"{'Removed' if applied else 'Would remove'} {listing(parts, 8)}."
    spans = [
        f"{what} {'for ever' if (days := policy.days(tier)) is None else plural(days, 'day')}"
        for tier, what in _NAMES.items()
    ]
    notes = [f"As of {when(policy.as_of)} UTC, keeping {listing(spans)}.", *notes]
    if any(
        removal.what == _NAMES[tier] and removal.day and not policy.has_expired(tier, removal.day)
        for removal in found
        for tier in TEXT
    ):
        notes.append(
            "Some text is removed sooner, because its runs now count as successes, and only "
            f"{percent(policy.tiers.sample_successes)} of those keep theirs."
        )
    if parts and not applied:
        notes.append("This was a dry run. To remove them, pass apply=True or --apply.")
    columns = ["what", "number", "of", "first_day", "last_day"]
    return Report("Pruning", table[columns], headline, notes)
