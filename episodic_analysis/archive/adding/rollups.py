"""Roll-ups: sums that merge across runs, days and machines, because they only ever add up.

A row is what one run did in a quarter of an hour, in one phase, with one tool or model, at one
latency. So days can be cut in any time zone, and a run that grows is replaced whole.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.archive.storage.batches import (
    COUNTS,
    Batch,
    conformed,
    event_rows,
    replaced,
    runs_of,
)
from episodic_analysis.archive.storage.fingerprints import QUARTER_HOUR
from episodic_analysis.columnar import TIME, Rows, typed
from episodic_analysis.schema import TOKENS

# A latency is kept as the nearest power of this, which is within half a percent.
_GROWTH = 1.01
_KEYS = ["run_id", "at", "phase", "tool", "model", "tool_ms", "model_ms"]
_SUMS = ["cost_usd", *COUNTS]


def rolled_up(batch: Batch) -> pa.Table:
    """Roll up the batch's events, except those that are already in final roll-ups."""
    events, ledger = batch["events"], batch["ledger"]
    time = runs_of(events).fill(Rows.from_table(events.select(["ts"])).numbers("ts"))
    entry = pc.index_in(events["run_id"], ledger["id"].combine_chunks())
    rolled = Rows.from_table(ledger.select(["rolled_until", "rolled_size"]).take(entry))
    later = np.where(
        rolled.has("rolled_until"),
        time > rolled.numbers("rolled_until"),
        events["step"].to_numpy() > rolled.numbers("rolled_size"),
    )
    at = typed(pa.array(time // QUARTER_HOUR * QUARTER_HOUR, from_pandas=True), TIME)
    facts = []
    for rows, columns in _facts(batch):
        event = event_rows(rows, events)
        table = replaced(rows.select(["run_id", "phase"]), at=at.take(event), **columns)
        facts.append(conformed("rollups", table).filter(later[event]))
    grouped = pa.concat_tables(facts).group_by(_KEYS, use_threads=False)
    sums = grouped.aggregate([(name, "sum") for name in _SUMS]).rename_columns([*_KEYS, *_SUMS])
    ordered = sums.sort_by([(name, "ascending") for name in _KEYS])
    return conformed("rollups", replaced(ordered, final=np.zeros(len(sums), bool)))


def _facts(batch: Batch) -> Iterator[tuple[pa.Table, dict[str, Any]]]:
    def ones(rows: pa.Table) -> np.ndarray:
        return np.ones(len(rows), int)

    events, calls, requests, spend = (
        batch[kind] for kind in ("events", "tool_calls", "llm_calls", "spend")
    )
    outcome = calls["outcome"]
    failed = pc.equal(outcome, "failed")
    worked = pc.or_(pc.equal(outcome, "ok"), pc.equal(outcome, "no_match"))
    # `refused` counts every outcome that says nothing of whether the tool works.
    unrated = pc.invert(pc.or_(failed, worked)).fill_null(False)
    outcomes = {"errors": failed, "failed": failed, "worked": worked, "refused": unrated}
    tools = {"tool": calls["tool"], "tool_ms": _rounded(calls), "tool_calls": ones(calls)}
    models = {"model": requests["model"], "model_ms": _rounded(requests)}
    charges = {name: spend[name] for name in ("model", "cost_usd", *TOKENS)}
    yield events, {"events": ones(events)}
    yield calls, tools | outcomes
    yield requests, models | {"llm_calls": ones(requests)}
    yield spend, charges | {"unpriced_calls": spend["unpriced"]}


def _rounded(calls: pa.Table) -> pa.Array:
    with np.errstate(divide="ignore"):  # zero stays zero
        powers = np.round(np.log(calls["duration_ms"].to_numpy()) / np.log(_GROWTH))
    return pa.array(_GROWTH**powers, from_pandas=True)
