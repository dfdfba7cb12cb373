"""The `context` table, with only what each thing cost inside a log's span."""

import ibis
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import Rows, find
from episodic_analysis.log import Log
from episodic_analysis.selection.log_tables import in_span


def context_in_span(log: Log) -> ibis.Table:
    """After `last`, charge the runs that reach outside the span again, for the requests inside."""
    context: ibis.Table = log.context
    if log._span is None:
        return context
    start, end = log._span
    is_inside = ((log.runs.started_at >= start) & (log.runs.ended_at < end)).fill_null(False)
    partly_inside = log.runs.filter(~is_inside).run_id
    things = context.filter(context.run_id.isin(partly_inside)).to_pyarrow()
    if not len(things):
        return context
    calls = log.llm_calls.filter(
        log.llm_calls.run_id.isin(partly_inside), log.llm_calls.conversation.notnull()
    )
    requests = calls.order_by("run_id", "conversation", "step").to_pyarrow()
    inside = in_span(log, calls).select("run_id", "step").to_pyarrow()
    recharged = ibis.memtable(_charged(things, requests, inside), schema=context.schema())
    return context.filter(~context.run_id.isin(partly_inside)).union(recharged)


def _charged(things: pa.Table, requests: pa.Table, inside: pa.Table) -> pa.Table:
    from episodic_analysis.tables.context.carrying import carried  # slow, and seldom needed

    runs = requests["run_id"].unique()

    def keys(table: pa.Table, step: str) -> np.ndarray:
        run = pc.index_in(table["run_id"], runs).to_numpy().astype(np.int64)
        found: np.ndarray = (run << 32) + table[step].to_numpy()
        return found

    request_keys = keys(requests, "step")
    first = find(request_keys, keys(things, "request_step"))
    order = np.lexsort((things["position"].to_numpy(), first))
    things, counts = things.take(order), np.isin(request_keys, keys(inside, "step"))
    columns = carried(Rows.from_table(requests), first[order], things["tokens"].to_numpy(), counts)
    for name, values in columns.items():
        column = pa.array(values, from_pandas=True).cast(things[name].type)
        things = things.set_column(things.column_names.index(name), name, column)
    return things.filter(columns["requests"] > 0)
