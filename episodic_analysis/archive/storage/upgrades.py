"""Values for the columns that an older archive lacks.

A new table is empty for the runs that were archived before it existed, and a new column is null.
Neither needs any code here. If null would mislead and the value follows from older columns, append
a function to `UPGRADES`. A segment records how many of them it has had, so never remove one.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from episodic_analysis.archive.storage.batches import Batch, conformed, event_rows, replaced
from episodic_analysis.columnar import Rows, choose, named
from episodic_analysis.tables.endings import with_endings
from episodic_analysis.tables.errors import mark_duplicates, name_silent_errors
from episodic_analysis.tables.loops import add_repeats


class Upgrade(NamedTuple):
    """`apply` gets a segment's tables, with nulls in the new columns, and returns the `changes`."""

    changes: tuple[str, ...]
    apply: Callable[[Batch], Batch]


def changed_since(revision: int, kinds: Collection[str]) -> bool:
    """Whether any of these tables needs an upgrade in a segment that has had `revision` of them."""
    return any(kind in kinds for upgrade in UPGRADES[revision:] for kind in upgrade.changes)


def upgraded(batch: Batch, revision: int) -> Batch:
    for upgrade in UPGRADES[revision:]:
        if len(batch["runs"]):
            batch = Batch(batch | upgrade.apply(batch).kinds(*upgrade.changes))
    return batch


def _add_outcomes(batch: Batch) -> Batch:
    """Format 1 had no tool outcomes, loops or endings, and listed refusals among the errors."""
    calls, errors, runs = batch["tool_calls"], batch["errors"], batch["runs"]
    if len(calls):
        rows = Rows.from_table(calls)
        rows["outcome"] = named(
            {
                "refused": rows.is_true("refused"),
                "failed": rows.is_true("is_error"),
                "ok": rows.is_true("is_error", False),
            }
        )
        add_repeats(rows, event_rows(calls, batch["events"]), Rows.from_table(batch["events"]))
        calls = _as_table("tool_calls", rows)
        runs = _without_refusals(runs, rows)
    errors = errors.filter(~Rows.from_table(errors).is_true("refused"))
    if len(errors):
        rows = Rows.from_table(errors)
        rows["retry_worked"] = rows["recovered"]
        # Messages are not stored in the clear, but a signature shows that there was one.
        rows["message"] = choose(
            rows.is_in("signature", "no message"), rows["message"], rows["signature"]
        )
        mark_duplicates(rows)
        rows.drop("message")
        name_silent_errors(rows)
        errors = _as_table("errors", rows)
    runs = conformed("runs", with_endings(runs, batch["phases"], errors))
    return Batch(tool_calls=calls, errors=errors, runs=runs)


def _without_refusals(runs: pa.Table, calls: Rows) -> pa.Table:
    refused = calls["run_id"].filter(calls.is_true("refused") & calls.is_true("is_error"))
    counts = {row["values"]: row["counts"] for row in refused.value_counts().to_pylist()}
    refusals = np.array([counts.get(run, 0) for run in runs["run_id"].to_pylist()])
    tool_errors = Rows.from_table(runs).numbers("tool_errors") - refusals
    return replaced(runs, tool_errors=pa.array(tool_errors, from_pandas=True))


def _as_table(kind: str, rows: Rows) -> pa.Table:
    return conformed(kind, pa.table({name: rows[name] for name in rows.names()}))


UPGRADES = [Upgrade(("tool_calls", "errors", "runs"), _add_outcomes)]
