"""Times without a zone, in the hour that occurs twice when the clocks go back.

Such a time is read as the first of its two moments, unless that would move its run's clock back.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import TIME, Rows
from episodic_analysis.readers.values import times

_JITTER_US = 60e6  # lines from several threads can be this far out of order
_SAME_NIGHT_US = 3 * 3600e6
_WENT_BACK = "\n"  # among a file's clocks, the key of the moment when one was seen to go back


def note_repeated_hour(events: Rows, logged: pa.Array, tz: str) -> None:
    """Set `second_ts` on the events whose `ts` was logged as a local time that occurs twice."""
    if tz == "UTC" or "ts" not in events or logged.type != pa.string():
        return
    local = pc.local_timestamp(events["ts"].cast(pa.timestamp("us", tz)))
    second = pc.assume_timezone(local, tz, ambiguous="latest").cast(TIME)
    twice = pc.not_equal(second, events["ts"]).fill_null(False)
    if twice.true_count:
        # A time that names its zone is the same moment in any other.
        elsewhere = times(pc.if_else(twice, logged, None), "Etc/GMT+12")
        events["second_ts"] = pc.if_else(pc.not_equal(elsewhere, events["ts"]), second, None)


def resolve(events: Rows, origin: np.ndarray, clocks: Sequence[dict[str, float]]) -> None:
    """Choose between `ts` and `second_ts`. Each origin's file has the latest time of each run."""
    if "second_ts" not in events:
        return
    rows = np.flatnonzero(events.has("second_ts"))
    ambiguous = events.take(rows)
    seconds = ambiguous["second_ts"].view(pa.int64()).to_pylist()
    runs = ambiguous["run_id"].to_pylist()
    is_second = np.zeros(len(events), bool)
    for row, run, first, second in zip(rows, runs, ambiguous.numbers("ts"), seconds, strict=True):
        latest = clocks[origin[row]]
        before = latest.get(run or "", latest.get(_WENT_BACK, 0))
        is_second[row] = _JITTER_US < before - first < _SAME_NIGHT_US
        latest[run or ""] = float(second if is_second[row] else first)
        if is_second[row]:
            latest[_WENT_BACK] = float(second)
    events["ts"] = pc.if_else(is_second, events.drop("second_ts"), events["ts"])
