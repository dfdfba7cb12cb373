"""How many runs there are to divide by, and what to say when there are none."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import ibis

from episodic_analysis.display.overview import nothing_selected
from episodic_analysis.log import Log

UNSUCCESSFUL = ("failed", "abandoned")
JUDGED = ("succeeded", *UNSUCCESSFUL)
NO_OUTCOMES = "The logs don't say which runs solved their task"
GIVE_OUTCOMES = "add an outcomes file, with --outcomes or with_outcomes"


class RunCounts(NamedTuple):
    runs: int
    judged: int  # known to have succeeded, or not to have
    priced: int
    incomplete: int  # priced, but only in part
    phased: int
    uncounted: int  # warm-ups, and interleaved runs without ids; in none of the counts above


_counted: WeakKeyDictionary[Log, RunCounts] = WeakKeyDictionary()


def count_runs(log: Log) -> RunCounts:
    if log in _counted:  # nearly every analysis asks, and a log never changes
        return _counted[log]
    runs = log.runs
    priced = runs.counted & runs.cost_usd.notnull()
    counts = runs.aggregate(
        runs=runs.count(where=runs.counted),
        judged=runs.count(where=runs.counted & runs.status.isin(JUDGED)),
        priced=runs.count(where=priced),
        incomplete=runs.count(where=priced & ~runs.cost_complete),
        phased=runs.last_phase.count(where=runs.counted),
        uncounted=runs.count(where=~runs.counted),
    )
    return _counted.setdefault(log, RunCounts(**counts.to_pyarrow().to_pylist()[0]))


def counted_runs(log: Log) -> ibis.Table:
    return log.runs.filter(log.runs.counted)


def why_empty(log: Log, otherwise: str) -> str:
    """The headline of an empty table: that no run is chosen, if so."""
    return otherwise if log.runs.count().execute() else nothing_selected(log)
