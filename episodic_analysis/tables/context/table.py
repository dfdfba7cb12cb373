"""The `context` table: one row for each thing that entered an agent's context."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import Rows, spread
from episodic_analysis.tables.columns import COLUMNS
from episodic_analysis.tables.context.arrivals import CONTENTS, arrivals
from episodic_analysis.tables.context.carrying import carried
from episodic_analysis.tables.context.conversations import Conversations
from episodic_analysis.tables.timeline import Timeline


def context(tables: Mapping[str, pa.Table], tz: str) -> pa.Table:
    """Derive the table from the `events`, `charges` and `tool_calls` of some whole runs."""
    charges = Rows.from_table(tables.get("charges", pa.table({})))
    if "conversation" not in charges:
        return pa.table({})
    timeline = Timeline(Rows.from_table(tables["events"]), tz)
    calls = Rows.from_table(tables["tool_calls"])
    call_rows = timeline.rows_of(calls)
    conversations = Conversations(timeline, charges, timeline.rows_of(charges))
    steps = charges.numbers("step")[conversations.charges]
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
    return table.table(COLUMNS["context"])


def _positions(conversations: Conversations, request: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return how many tokens lay before each thing in the first request that held it."""
    so_far = np.cumsum(tokens)
    by_end_of_request = np.cumsum(np.bincount(request, tokens))[request]
    places: np.ndarray = conversations.size[request] - (by_end_of_request - so_far) - tokens
    return places
