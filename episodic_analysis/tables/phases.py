"""Attempts at a phase."""

import numpy as np

from episodic_analysis.columnar import Groups, Rows, changes, either, named, pick, total
from episodic_analysis.tables.cost.spend import Ledger
from episodic_analysis.tables.timeline import Timeline


def phases(timeline: Timeline, ledger: Ledger) -> tuple[Rows, np.ndarray]:
    """Return the attempts, in the order of `timeline.attempts`, and the run of each."""
    events, groups, rows = timeline.events, timeline.attempts, timeline.attempt_rows

    def last(*kinds: str) -> np.ndarray:
        return pick(rows, groups.last(timeline.is_(*kinds)[rows]), -1)

    start, end, ceiling = last("phase_start"), last("phase_end"), last("cost_ceiling")
    first = np.where(start < 0, rows[groups.starts], start)
    attempts, ends = events.take(first), events.take(end)
    run = timeline.runs.ids[first]
    tries = Groups(changes(run, attempts.codes("phase")))
    attempts["attempt"] = tries.position() + 1
    attempts["is_last"] = np.roll(changes(tries.ids), -1)
    attempts["started_at"], attempts["ended_at"] = attempts["ts"], ends["ts"]
    elapsed = (pick(timeline.time, end) - pick(timeline.time, start)) / 1000
    attempts["duration_ms"] = either(
        ends.numbers("duration_ms"), np.where(elapsed < 0, np.nan, elapsed)
    )
    attempts["status"] = named(
        {
            "succeeded": ends.is_true("success"),
            "failed": ends.is_true("success", False),
            "unfinished": (start >= 0) & (end < 0),
        },
        default="unknown",
    )
    attempts["turns"] = either(ends.numbers("turns"), count_turns(timeline, groups, rows))
    attempts["cost_usd"] = total(ledger.attempt, ledger.cost, len(groups))
    attempts["hit_ceiling"], attempts["cap_usd"] = ceiling >= 0, events.take(ceiling)["cap_usd"]
    compactions = np.flatnonzero(timeline.is_("compaction") & (timeline.attempt >= 0))
    inside, saved = timeline.attempt[compactions], events.take(compactions).numbers("tokens_saved")
    attempts["compactions"] = np.bincount(inside, minlength=len(groups))
    attempts["tokens_saved"] = total(inside, saved, len(groups))
    return attempts, run


def count_turns(timeline: Timeline, groups: Groups, rows: np.ndarray) -> np.ndarray:
    """How many turns did work in each group of `rows`; NaN where the log shows no turns."""
    works = timeline.is_("llm_call", "tool_call") & timeline.main & ~np.isnan(timeline.turn)
    at = np.flatnonzero(works[rows])
    group = groups.ids[at]
    found = np.bincount(group, changes(group, timeline.turn[rows[at]]), len(groups))
    return np.where(found > 0, found, np.nan)
