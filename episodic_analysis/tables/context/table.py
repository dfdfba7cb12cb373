"""The `context` table: one row for each thing that entered an agent's context."""

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import Rows, spread
from episodic_analysis.tables.context.arrivals import CONTENTS, arrivals
from episodic_analysis.tables.context.carrying import carried
from episodic_analysis.tables.context.conversations import Conversations
from episodic_analysis.tables.timeline import Timeline


def context(timeline: Timeline, charges: Rows, calls: Rows, call_rows: np.ndarray) -> Rows:
    """Return the table's rows, and add `conversation` to the charges."""
    conversations = Conversations(timeline, charges)
    if not len(conversations.rows):
        return Rows({}, 0)
    steps = charges.numbers("step")[conversations.charges]
    first_steps = steps[conversations.groups.starts][conversations.groups.ids]
    charges["conversation"] = spread(first_steps, conversations.charges, len(charges), np.nan)
    requests = charges.take(conversations.charges)
    things, tokens = arrivals(timeline, conversations, calls, call_rows)
    columns = carried(requests, things.request, tokens, np.ones(len(requests), bool))
    columns |= {"tokens": tokens, "request_step": steps[things.request]}
    columns["position"] = _positions(conversations, things.request, tokens)

    order = np.argsort(things.row, kind="stable")
    things = things.take(order)
    table, request = timeline.events.take(things.row), requests.take(things.request)
    for name, column in columns.items():
        table[name] = column[order]
    table["content"] = pa.array(CONTENTS).dictionary_encode().take(things.content)
    for name in ("model", "git_branch", "cwd"):
        table[name] = request[name]
    call = calls.take(spread(np.arange(len(calls)), call_rows, len(timeline.events))[things.row])
    for name in ("tool", "command", "target"):
        table[name] = call[name]
    return table


def _positions(conversations: Conversations, request: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return how many tokens lay before each thing in the first request that held it."""
    so_far = np.cumsum(tokens)
    by_end_of_request = np.cumsum(np.bincount(request, tokens))[request]
    places: np.ndarray = conversations.size[request] - (by_end_of_request - so_far) - tokens
    return places
