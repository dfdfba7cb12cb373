"""Deriving a run's tables again, when the events to keep come from more than one view of it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.archive.storage.batches import (
    TYPES,
    Batch,
    conformed,
    event_rows,
    of_run,
    replaced,
    runs_of,
)
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.privacy import with_prose, without_prose
from episodic_analysis.columnar import EVENT_TYPES, Rows, spread, typed
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.schema import FIELDS
from episodic_analysis.tables.derive import derive
from episodic_analysis.tables.endings import with_endings
from episodic_analysis.tables.status import with_status


def logged_events(view: Batch, key: Key | None) -> pa.Table:
    """The view's events, with what deriving needs that the `events` table leaves out."""
    events, spend, calls = with_prose(view["events"], key), view["spend"], view["tool_calls"]
    rows, runs = Rows.from_table(events), runs_of(events)
    source = of_run(events, view["runs"], "source")
    # The prices that the log was loaded with are unknown here, so its estimates are kept.
    estimates = spend.filter(pc.field("basis").isin(["estimated", "share"]))
    estimate = spread(
        estimates["cost_usd"].to_numpy(), event_rows(estimates, events), len(events), np.nan
    )
    untimed = calls.filter(pc.field("duration_ms").is_null() & pc.field("response_step").is_valid())
    main = ~rows.has("agent")
    requests = runs.running(rows.is_in("event", "llm_call") & main)
    numbered = runs.count(np.nan_to_num(rows.numbers("turn")) != requests) > 0
    spoken = (rows.is_in("event", "user_message") & main) | rows.is_true("refused")
    with_run_events = formats_where(lambda traits: traits.logs_run_events)
    time = pd.Series(runs.fill(rows.numbers("ts")))
    return replaced(
        events,
        **_moved_fields(view),
        # Without the key, a signature is a hash and can't be derived again.
        error_signature=_on_events(with_prose(view["errors"], key), "signature", events),
        source=source,
        # Rotation starts the lines again, so pieces are merged by their latest time so far.
        clock=time.groupby([runs.ids, rows.codes("agent")]).cummax().to_numpy(),
        view_start=of_run(events, view["runs"], "started_at"),
        estimate=pa.array(estimate, from_pandas=True),
        untimed=np.isin(np.arange(len(events)), event_rows(untimed, events)),
        numbers_turns=numbered[runs.ids],
        waited=pc.and_(spoken, pc.invert(pc.is_in(source, pa.array(with_run_events)))),
    )


def _moved_fields(view: Batch) -> dict[str, pa.ChunkedArray]:
    """The events' fields that only another table has as a column, such as `git_branch`."""
    return {
        name: _on_events(view[kind], name, view["events"])
        for kind in ("tool_calls", "llm_calls", "spend")
        for name in TYPES[kind]
        if name in FIELDS and name not in TYPES["events"]
    }


def _on_events(rows: pa.Table, column: str, events: pa.Table) -> pa.ChunkedArray:
    """For each event, the value in the row that belongs to it."""
    row = spread(np.arange(len(rows)), event_rows(rows, events), len(events))
    return rows[column].take(pa.array(row, mask=row < 0))


def rederived(events: pa.Table, key: Key | None) -> Batch:
    """`events` are from `logged_events`, and hold nothing twice. Labels are left to the caller."""
    events = events.sort_by([("clock", "ascending"), ("view_start", "ascending")])
    numbered = pc.is_in(events["run_id"], events.filter(events["numbers_turns"])["run_id"].unique())
    # Each row's `line` leads back to its event, until the real one is put back.
    given = replaced(
        events,
        line=np.arange(len(events)),
        position=np.arange(len(events)),
        turn=pc.if_else(numbered, events["turn"], None),
        cost_usd=pc.coalesce(events["cost_usd"], events["estimate"]),
    )
    columns = {n: given[n].combine_chunks() for n in given.column_names if n in EVENT_TYPES}
    logged = Rows({n: typed(column, EVENT_TYPES[n]) for n, column in columns.items()}, len(given))
    logged["cost_is_estimate"] = given["estimate"].is_valid().combine_chunks()
    tables = derive(logged, "UTC", {}, ())
    runs = with_status(Rows.from_table(tables["runs"]), tables["phases"], pa.table({}), ())
    runs = with_endings(
        runs, conformed("phases", tables["phases"]), conformed("errors", tables["errors"])
    )
    tables |= {"runs": runs, "spend": tables["charges"], "llm_calls": tables["charges"]}
    batch = Batch()
    for kind in tables.keys() & TYPES.keys():
        rows = conformed(kind, tables[kind])
        if kind == "llm_calls" and len(rows):
            rows = rows.filter(tables["charges"]["is_call"])
        if "line" not in rows.column_names:
            batch[kind] = without_prose(kind, rows, key)
            continue
        own = events.select(["line", "cost_usd", "estimate", "error_signature"]).take(rows["line"])
        rows = replaced(rows, line=own["line"])
        if kind == "events":
            rows = replaced(rows, cost_usd=own["cost_usd"])
        elif kind == "errors":
            rows = replaced(rows, signature=pc.coalesce(own["error_signature"], rows["signature"]))
        elif kind == "spend":
            estimated = pc.and_(own["estimate"].is_valid(), pc.not_equal(rows["basis"], "share"))
            rows = replaced(rows, basis=pc.if_else(estimated, "estimated", rows["basis"]))
        batch[kind] = without_prose(kind, rows, key)
    return batch
