"""The text of a run: masked, and encrypted as one value per tier, so that each can expire alone."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import pyarrow as pa

from episodic_analysis.archive.storage.batches import TEXT, Batch, runs_of, schema_of
from episodic_analysis.archive.storage.fingerprints import fingerprints
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.columnar import changes
from episodic_analysis.text.masking import mask_value

_EVENTS_AT_ONCE = 20_000

Texts = Callable[[pa.Table], list[dict[str, Any]]]  # the text of each of some events
RunText = dict[str, dict[str, Any]]  # by each event's fingerprint


def tier_of(field: str) -> str:
    return "prompts" if field in ("prompt", "reply", "raw_reply", "title") else "decisions"


def sealed_texts(events: pa.Table, stored: pa.Table, texts: Texts, key: Key) -> Batch:
    """Read the text of some whole runs. `stored` has the same events as they will be kept."""
    keys, starts = fingerprints(stored), runs_of(events).starts
    bounds = [*starts[changes(starts // _EVENTS_AT_ONCE)].tolist(), len(events)]
    batches = []
    for start, end in pairwise(bounds):
        part = events[start:end]
        found: dict[str, dict[str, RunText]] = {tier: defaultdict(dict) for tier in TEXT}
        places = zip(part["run_id"].to_pylist(), keys[start:end].tolist(), strict=True)
        for (run, fingerprint), text in zip(places, texts(part), strict=True):
            for name, value in text.items():
                found[tier_of(name)][run].setdefault(str(fingerprint), {})[name] = mask_value(value)
        batches.append(Batch({tier: _sealed(tier, runs, key) for tier, runs in found.items()}))
    return Batch.joined(*batches)


def opened_texts(batch: Batch, key: Key) -> dict[str, RunText]:
    """By run. Of two values for one field, the later wins."""
    found: dict[str, RunText] = defaultdict(dict)
    for tier, table in batch.kinds(*TEXT).items():
        for row in table.to_pylist():
            for fingerprint, text in key.open(row["sealed"], _place(tier, row["run_id"])).items():
                found[row["run_id"]].setdefault(fingerprint, {}).update(text)
    return found


def combined(old: Batch, new: Batch, key: Key | None) -> Batch:
    """A later view may lack text that an earlier one had, so both are kept."""
    batches = []
    for tier in TEXT:
        both, twice = Batch.joined(old.kinds(tier), new.kinds(tier)), old.ids(tier) & new.ids(tier)
        batches.append(both.without(twice))
        if key and twice:
            batches.append(Batch({tier: _sealed(tier, opened_texts(both.only(twice), key), key)}))
    return Batch.joined(*batches)


def moved_texts(batch: Batch, events: pa.Table, ids: Mapping[str, str], key: Key) -> Batch:
    """Seal the text of renamed runs again. `events` are the batch's, under the new `ids`."""
    before, after = (map(str, fingerprints(rows).tolist()) for rows in (batch["events"], events))
    moved = dict(zip(before, after, strict=True))
    batches = [batch.kinds(*TEXT).without(ids)]
    for tier in TEXT:
        runs = {
            ids[run]: {moved[old]: text for old, text in steps.items() if old in moved}
            for run, steps in opened_texts(batch.kinds(tier).only(ids), key).items()
        }
        batches.append(Batch({tier: _sealed(tier, runs, key)}))
    return Batch.joined(*batches)


def _sealed(tier: str, runs: dict[str, RunText], key: Key) -> pa.Table:
    sealed = [key.seal(steps, _place(tier, run)) for run, steps in runs.items()]
    return pa.table([list(runs), sealed], schema=schema_of(tier))


def _place(tier: str, run: str) -> str:
    return f"{tier} of run {run}"
