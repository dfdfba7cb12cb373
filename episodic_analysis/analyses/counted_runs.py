"""The runs that an analysis counts, and what to say when there are none."""

from weakref import WeakKeyDictionary

import ibis
import pandas as pd

from episodic_analysis.analyses.frames import fetch
from episodic_analysis.log import Log
from episodic_analysis.selection.totals import nothing_selected, totals

RATED = ("ok", "no_match", "failed")  # the outcomes of calls that an error rate is over
NO_OUTCOMES = "The logs don't say which runs solved their task"
GIVE_OUTCOMES = "add an outcomes file, with --outcomes or with_outcomes"

# A log never changes, and building a query takes longer than filtering a frame of runs.
_frames: WeakKeyDictionary[Log, pd.DataFrame] = WeakKeyDictionary()


def runs_frame(log: Log) -> pd.DataFrame:
    """`log.runs` in pandas, in order of id. It is fetched once and shared, so don't change it."""
    if log not in _frames:
        _frames[log] = fetch(log.runs).sort_values("run_id", ignore_index=True)
    return _frames[log]


def counted_frame(log: Log) -> pd.DataFrame:
    runs = runs_frame(log)
    return runs[runs["counted"]].reset_index(drop=True)


def counted_runs(log: Log) -> ibis.Table:
    return log.runs.filter(log.runs.counted)


def is_priced(runs: pd.DataFrame) -> "pd.Series[bool]":
    """For each run, whether it has a cost and no call without a price."""
    return runs["cost_usd"].notna() & (runs["unpriced_calls"].fillna(0) == 0)


def why_empty(log: Log, otherwise: str) -> str:
    """The headline of an empty table: that no run is chosen, if so."""
    return otherwise if totals(log).runs or totals(log).uncounted else nothing_selected(log)
