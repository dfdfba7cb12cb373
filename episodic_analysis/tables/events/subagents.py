"""Give every event of a subagent its `agent_type`."""

import numpy as np

from episodic_analysis.columnar import Rows, spread


def fill_agent_types(events: Rows) -> None:
    """Take the type from the subagent's own events, else from the call that started it."""
    if "agent" not in events or not ("agent_type" in events or "started_type" in events):
        return
    run, agent = events.codes("run_id"), events.codes("agent")
    rows = np.flatnonzero(agent >= 0)
    _, first, subagent = np.unique(
        run[rows] * (agent.max() + 1) + agent[rows], return_index=True, return_inverse=True
    )
    typed = events.has("agent_type")[rows]
    own_type = spread(rows[typed], subagent[typed], len(first))
    starting_calls = _starting_calls(events)
    subagents = _values(events, rows[first], "run_id", "agent")
    starting_call = np.array([starting_calls.get(key, -1) for key in subagents], int)
    for name, source in (("agent_type", own_type), ("started_type", starting_call)):
        events.fill("agent_type", events.take(spread(source[subagent], rows, len(events)))[name])


def _starting_calls(events: Rows) -> dict[tuple[str, ...], int]:
    """Find the row of the call that started each subagent, by run id and agent."""
    rows = np.flatnonzero(events.has("started_type"))
    # A subagent without an id of its own is named after its call.
    calls = dict(zip(_values(events, rows, "run_id", "call_id"), rows.tolist(), strict=True))
    responses = np.flatnonzero(events.has("started_agent"))
    links = _values(events, responses, "run_id", "call_id", "started_agent")
    return calls | {(run, agent): calls.get((run, call), -1) for run, call, agent in links}


def _values(events: Rows, rows: np.ndarray, *names: str) -> list[tuple[str, ...]]:
    return list(zip(*(events.take(rows).values(name) for name in names), strict=True))
