"""How each run turned out, which can depend on how far the other runs got."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import Rows, named, typed
from episodic_analysis.tables.columns import COLUMNS

UNSUCCESSFUL = ("failed", "abandoned")
JUDGED = ("succeeded", *UNSUCCESSFUL)  # the statuses that a failure rate is over
FINAL_PHASE = "learn"
RUNS_TO_LEARN_FROM = 5
SILENCE_MINUTES = 30
MAX_LABELS = 50


def with_status(
    runs: Rows, phases: pa.Table, labels: pa.Table, interleaved: Collection[str]
) -> pa.Table:
    """Finish the runs table. A run that stops early is `running`; `Log` may call it abandoned."""
    failed, inside = runs.has("failed_phase"), runs.is_true("inside_phase")
    final = _final_phase(runs, ~failed & ~inside)
    ids = runs["run_id"].cast(pa.string())
    reached = np.zeros(len(runs), bool)
    if final:
        attempts = Rows.from_table(phases)
        closed = attempts.is_in("status", "succeeded")
        closed |= attempts.is_in("status", "unknown") & attempts.has("ended_at")
        finishers = attempts.take(np.flatnonzero(attempts.is_in("phase", final) & closed))["run_id"]
        reached = pc.is_in(ids, finishers.cast(pa.string())).to_numpy(zero_copy_only=False)
    stopped_early = runs.has("last_phase") & ~reached & reached.any() & ~runs.is_true("completed")
    unreliable = runs.is_true("made_up_id") & runs.is_in("file", *interleaved)
    runs["status"] = named(
        {
            "unknown": unreliable,
            "succeeded": runs.is_true("success")
            | (~runs.has("success") & reached & ~failed & ~inside),
            "failed": runs.has("success") | failed,
            "running": inside | stopped_early,
        },
        default="unknown",
    )
    runs["ending"] = pc.if_else(
        runs.is_in("status", "running"), "cut_off", runs["ending"].cast(pa.string())
    )
    runs["counted"] = runs.is_true("counted") & ~unreliable
    for name in ("turns", "active_ms", "failed_phase"):
        runs[name] = pc.if_else(unreliable, None, runs[name])
    if not runs.is_true("has_flags").any():
        runs.drop("forced_draft")
        runs.drop("pr_blocked")
    columns = {name: typed(runs[name], kind) for name, kind in COLUMNS["runs"].items()}
    return pa.table(columns | _label_columns(ids, labels)).sort_by(
        [("started_at", "ascending"), ("run_id", "ascending")]
    )


def label_name(key: str) -> str:
    """A label never hides one of the table's own columns."""
    return f"label_{key}" if key in COLUMNS["runs"] else key


def _final_phase(runs: Rows, candidates: np.ndarray) -> str | None:
    if runs.is_in("last_phase", FINAL_PHASE).any():
        return FINAL_PHASE
    last = Counter(runs.take(np.flatnonzero(candidates))["last_phase"].drop_null().to_pylist())
    return max(sorted(last), key=last.__getitem__) if last.total() >= RUNS_TO_LEARN_FROM else None


def _label_columns(ids: pa.Array, labels: pa.Table) -> dict[str, pa.Array]:
    if not len(labels):
        return {}
    counts = sorted(
        (-row["counts"], row["values"]) for row in pc.value_counts(labels["key"]).to_pylist()
    )
    columns = {}
    for key in sorted((key for _, key in counts[:MAX_LABELS] if key), key=label_name):
        own = labels.filter(pc.field("key") == key)
        rows = pc.index_in(ids, own["run_id"].combine_chunks())
        columns[label_name(key)] = own["value"].combine_chunks().take(rows)
    return columns
