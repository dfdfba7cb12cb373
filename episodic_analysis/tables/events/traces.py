"""Join a trace to the run that an agent's own log tells of, where the two share a request."""

import numpy as np

from episodic_analysis.columnar import Rows, first_seen, named, null_unless, spread
from episodic_analysis.tables.events.ordering import event_order

# The agent's own log says when its run began and ended, and what was asked.
_ABOUT_THE_RUN = ("run_start", "user_message", "completion")


def join_traces(events: Rows, trace: np.ndarray, host: np.ndarray) -> Rows:
    """`trace` and `host` are run codes: each such trace had a request that this run has too.

    What only the trace has, such as the request for a title, goes to an agent of type `trace`.
    A trace that shares requests with several runs is none of them, and stays a run of its own.
    """
    run = events.codes("run_id")
    pairs = np.unique(np.column_stack([trace, host])[trace != host], axis=0)
    pairs = pairs[np.bincount(pairs[:, 0])[pairs[:, 0]] == 1]
    if not len(pairs):
        return events
    ids = events["run_id"].dictionary_encode()
    new_run = spread(pairs[:, 1], pairs[:, 0], len(ids.dictionary))[run]
    moves = new_run >= 0
    run = np.where(moves, new_run, run)
    events.fill("agent", null_unless(moves, ids))
    events.fill("agent_type", named({"trace": moves}))
    events["run_id"] = ids.dictionary.dictionary_encode().take(run)
    is_told = events.is_in("event", *_ABOUT_THE_RUN) | _is_known_call(events, run, moves)
    joined = np.isin(run, pairs[:, 1])
    rows = np.flatnonzero(joined & ~(moves & is_told))
    rows = np.r_[np.flatnonzero(~joined), rows[event_order(events.take(rows))]]
    return events.take(rows[np.argsort(run[rows], kind="stable")])


def _is_known_call(events: Rows, run: np.ndarray, in_trace: np.ndarray) -> np.ndarray:
    """Whether the run's own log has a call: by its id, or by its tool where there is no id."""
    is_call = events.is_in("event", "tool_call")
    is_own = is_call & ~in_trace
    by_id, by_tool = (first_seen(run, events.codes(name)) for name in ("call_id", "tool"))
    has_id = events.has("call_id")
    same_id = has_id & np.isin(by_id, by_id[is_own])
    same_tool = np.isin(by_tool, by_tool[is_own & ~has_id])
    same_tool |= ~has_id & np.isin(by_tool, by_tool[is_own])
    found: np.ndarray = is_call & (same_id | same_tool)
    return found
