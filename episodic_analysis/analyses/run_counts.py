"""Which runs an analysis counts, and what to say when there are none."""

import ibis

from episodic_analysis.log import Log
from episodic_analysis.selection.totals import nothing_selected, totals

UNSUCCESSFUL = ("failed", "abandoned")
JUDGED = ("succeeded", *UNSUCCESSFUL)
RATED = ("ok", "no_match", "failed")  # the outcomes of calls that an error rate is over
NO_OUTCOMES = "The logs don't say which runs solved their task"
GIVE_OUTCOMES = "add an outcomes file, with --outcomes or with_outcomes"


def counted_runs(log: Log) -> ibis.Table:
    return log.runs.filter(log.runs.counted)


def why_empty(log: Log, otherwise: str) -> str:
    """The headline of an empty table: that no run is chosen, if so."""
    return otherwise if totals(log).runs or totals(log).uncounted else nothing_selected(log)
