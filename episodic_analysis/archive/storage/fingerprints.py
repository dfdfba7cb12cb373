"""Hashes that identify an event in another view of its run, where its step may differ.

Stored text is stored under these, so the arithmetic is part of the format.
"""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from episodic_analysis.archive.storage.batches import runs_of
from episodic_analysis.schema import TOKENS, Identity

_WITHOUT_UID = ("ts", "step_index", "agent", "tool", "call_id", "duration_ms")
# What distinguishes the events of two runs, apart from their times. `event` comes first.
CONTENT = (
    "event", "tool", "call_id", "args_hash", "is_error", "http_status", "model", "prompt_hash",
    *TOKENS, "cost_usd", "duration_ms", "success",
)  # fmt: skip
QUARTER_HOUR = 900 * 10**6  # microseconds; every time zone is a whole number of them from UTC


def fingerprints(events: pa.Table) -> np.ndarray:
    """One for each stored event. Equal events of a run differ by their order."""
    own = np.where(events["uid"].is_valid(), hashed(events, "uid"), hashed(events, *_WITHOUT_UID))
    values = _mixed(own ^ hashed(events, "run_id", "event"))
    return _mixed(values + pd.Series(values).groupby(values).cumcount().to_numpy())


def found_in(events: pa.Table, others: pa.Table, other_zone: Collection[str]) -> np.ndarray:
    """Whether `others` has each event, even if it was read with another `Format`.

    The runs in `other_zone` may also have been read in another time zone.
    """
    (by_clock, by_file, timed), (clocks, files, others_timed) = map(_places, (events, others))
    found: np.ndarray = np.isin(fingerprints(events), fingerprints(others))
    place = ("run_id", "line", "step_index", "ts")
    same_time = timed & np.isin(hashed(events, *place), hashed(others, *place))
    # A run that has any time in common with `others` was read in the same zone.
    run = hashed(events, "run_id")
    may_be_shifted = timed & ~np.isin(run, run[same_time])
    may_be_shifted &= pc.is_in(events["run_id"], pa.array(other_zone, pa.string())).to_numpy()
    found |= same_time | (may_be_shifted & np.isin(by_clock, clocks[others_timed]))
    # Rotation gives one name to many files, so a name is trusted only where there is no time.
    same_place = np.isin(by_file, files[~others_timed]) | (~timed & np.isin(by_file, files))
    # An event that is the same in every run is known by its uid alone.
    found |= same_place & (timed | event_ids(events).is_null().to_numpy(zero_copy_only=False))
    return found


def event_ids(events: pa.Table) -> pa.Array:
    """An id that is the same in every run, for the events that a resumed or forked run copies."""
    shared = pc.and_(pc.equal(events["identity"], int(Identity.LOG)), events["uid"].is_valid())
    return pa.array(hashed(events, "uid", "event"), mask=~shared.fill_null(False).to_numpy())


def prefix_hashes(events: pa.Table) -> np.ndarray:
    """For each event, a hash of its run's content up to and including it."""
    runs = runs_of(events)
    own = _mixed(hashed(events, *CONTENT) + runs.position())
    sums = np.cumsum(own)
    prefixes: np.ndarray = sums - (sums - own)[runs.starts][runs.ids]
    return prefixes


def hashed(table: pa.Table, *names: str) -> np.ndarray:
    total = np.zeros(len(table), np.int64)
    for name in names:
        column = table[name].combine_chunks()
        if pa.types.is_string(column.type):
            coded = column.dictionary_encode()
            each = [
                xxhash.xxh3_64_intdigest(word.encode()) for word in coded.dictionary.to_pylist()
            ]
            column = pa.array(each, pa.uint64()).take(coded.indices)
        elif pa.types.is_boolean(column.type):
            column = column.cast(pa.int64())
        total = _mixed(total ^ column.view(pa.int64()).fill_null(-1).to_numpy())
    return total


def _places(events: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    line = hashed(events, "run_id", "line", "step_index")
    clock = events["ts"].cast(pa.int64()).fill_null(0).to_numpy() % QUARTER_HOUR
    return _mixed(line ^ clock), line ^ hashed(events, "file"), events["ts"].is_valid().to_numpy()


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64."""
    x = values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> 27)) * np.uint64(0x94D049BB133111EB)
    mixed: np.ndarray = (x ^ (x >> 31)).view(np.int64)
    return mixed
