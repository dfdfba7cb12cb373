"""Derive every table's rows from the events of some whole runs."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import Rows
from episodic_analysis.schema import EVENTS, TOOL, TOTAL
from episodic_analysis.tables.columns import CHARGES, COLUMNS
from episodic_analysis.tables.context.table import context
from episodic_analysis.tables.cost.price_list import Prices
from episodic_analysis.tables.cost.run_totals import prepare_totals
from episodic_analysis.tables.cost.spend import Ledger
from episodic_analysis.tables.errors import errors
from episodic_analysis.tables.events import copies, ordering
from episodic_analysis.tables.events.attachments import fold_attachments
from episodic_analysis.tables.events.subagents import fill_agent_types
from episodic_analysis.tables.flags import flags
from episodic_analysis.tables.phases import phases
from episodic_analysis.tables.runs import RUN_TYPES, labels, runs
from episodic_analysis.tables.timeline import Timeline
from episodic_analysis.tables.tool_calls import tool_calls


def derive(
    logged: Rows,
    tz: str,
    prices: Prices,
    cumulative: Sequence[str],
    interleaved: Mapping[str, int] | None = None,
) -> dict[str, pa.Table]:
    """The events' runs must be assigned already. `interleaved` is for the `Ledger`.

    `charges` holds both `spend` and `llm_calls`. `tallies` are counts that the whole log adds up.
    """
    logged = logged.take(ordering.event_order(logged))
    events, copied = copies.without_copies(logged)
    events = fold_attachments(events)
    events = prepare_totals(events, logged.take(copied))
    fill_agent_types(events)
    duplicates = logged.take(copied[logged.is_true("counts_line")[copied]])
    tallies = [_tally("duplicate", duplicates["file"])]
    if not len(events):
        return {"tallies": tallies[0]}
    timeline = Timeline(events, tz)
    ledger = Ledger(timeline, prices, cumulative, interleaved or {})
    calls, attempts, changes = tool_calls(timeline), phases(timeline, ledger), flags(timeline)
    charges = ledger.charges()
    tables = {
        "context": context(timeline, charges, *calls),
        "events": events,
        "phases": attempts[0],
        "tool_calls": calls[0],
        "flags": changes[0],
        "errors": errors(timeline, *calls, attempts[0]),
    }
    uncharged = events.has("cost_usd") & ~timeline.is_("llm_call", *TOOL, *TOTAL, "cost_ceiling")
    tallies += [
        _tally("unused", events["unused"]),
        _tally("event", events.take(np.flatnonzero(~timeline.is_(*EVENTS)))["event"]),
        _tally(
            "uncharged",
            events.take(np.flatnonzero(uncharged & ("cost_usd" not in cumulative)))["event"],
        ),
    ]
    return {name: rows.table(COLUMNS[name]) for name, rows in tables.items()} | {
        "charges": charges.table(CHARGES),
        "runs": runs(timeline, ledger, calls, attempts, changes).table(RUN_TYPES),
        "labels": labels(timeline),
        "tallies": pa.concat_tables(tallies),
    }


def _tally(kind: str, column: pa.Array) -> pa.Table:
    values, counts = pc.value_counts(column.drop_null()).flatten()
    kinds = pa.repeat(kind, len(values))
    return pa.table({"kind": kinds, "value": values.cast(pa.string()), "count": counts})
