"""Pair each tool call with its response."""

from collections import defaultdict, deque

import numpy as np

from episodic_analysis.columnar import Groups, changes
from episodic_analysis.tables.timeline import Timeline


def response_rows(timeline: Timeline, is_tool: np.ndarray, is_response: np.ndarray) -> np.ndarray:
    """For each event that is a call, the row of its response."""
    rows, agents = timeline.by_agent(np.flatnonzero(is_tool))
    steps = timeline.events.take(rows)
    is_answer, call_id, tool = is_response[rows], steps.codes("call_id"), steps.codes("tool")
    # Where calls and responses alternate, as most do, there is nothing to search for.
    agrees = np.ones(len(rows), bool)
    for codes in (call_id, tool):
        agrees &= (codes < 0) | (codes == np.roll(codes, 1))
    alternates = (is_answer == (agents.position() % 2 == 1)) & (agrees | ~is_answer)
    simple = ~agents.any(~alternates)
    response = np.full(len(is_tool), -1)
    at = np.flatnonzero(simple & is_answer)
    response[rows[at - 1]] = rows[at]

    rest = np.flatnonzero(~simple)
    has_outcome = steps.has("duration_ms") | steps.has("is_error")
    columns = np.column_stack([rows, is_answer, call_id, tool, has_outcome])[rest]
    others = Groups(changes(agents.ids[rest]))
    for start, end in zip(others.starts, others.ends, strict=True):
        pairs = _pair(columns[start:end].tolist())
        response[list(pairs)] = list(pairs.values())
    return response


def _pair(steps: list[list[int]]) -> dict[int, int]:
    """By id, else the oldest open call of that tool, else the latest open call."""
    pairs: dict[int, int] = {}
    open_calls: dict[int, int] = {}  # row to id
    by_id: dict[int, deque[int]] = defaultdict(deque)
    by_tool: dict[int, deque[int]] = defaultdict(deque)
    finished: dict[int, int] = {}
    early: dict[int, int] = {}
    for row, is_answer, call_id, tool, has_outcome in steps:
        if not is_answer and call_id in early:  # the clock ran backwards
            pairs[row] = early.pop(call_id)
        elif not is_answer:
            open_calls[row] = call_id
            (by_tool[tool] if call_id < 0 else by_id[call_id]).append(row)
            if call_id >= 0:
                by_tool[tool].append(row)
            elif has_outcome:  # it stays open only until its tool is called again
                open_calls.pop(finished.get(tool, -1), None)
                finished[tool] = row
        else:
            call = _oldest(by_id[call_id], open_calls) if call_id >= 0 else None
            if call is None:
                call = _oldest(by_tool[tool], open_calls) if tool >= 0 else None
                call = next(reversed(open_calls), None) if call is None else call
                if call is not None and call_id >= 0 and open_calls[call] >= 0:
                    call = None  # both have ids, and they differ
            if call is not None:
                del open_calls[call]
                pairs[call] = row
            elif call_id >= 0:
                early[call_id] = row
    return pairs


def _oldest(queue: deque[int], open_calls: dict[int, int]) -> int | None:
    while queue and queue[0] not in open_calls:
        queue.popleft()
    return queue[0] if queue else None
