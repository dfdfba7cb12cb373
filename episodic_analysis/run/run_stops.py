"""The times that a person stopped a run, with what they said."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.selection.stops import in_context, stops


def stops_of(run: RunRows) -> list[dict[str, Any]]:
    read_stops([run])
    rows: list[dict[str, Any]] = run._rows["stops"].to_pylist() if "stops" in run._rows else []
    return rows


def read_stops(runs: Sequence[RunRows]) -> None:
    """Have these runs of one log keep their stops. The queries take as long for one as for all."""
    unread = [run for run in runs if "stops" not in run._rows and _was_stopped(run)]
    if unread:
        log, ids = unread[0].log, [run.id for run in unread]
        log = replace(log, runs=log.runs.filter(log.runs.run_id.isin(ids)))
        found = pa.Table.from_pandas(in_context(log, stops(log)))
        for run in unread:
            run._rows["stops"] = found.filter(pc.field("run_id") == run.id) if len(found) else found


def _was_stopped(run: RunRows) -> bool:
    refused = run.rows("tool_calls").filter(pc.field("outcome") == "refused")
    return bool(len(refused) or pc.any(run.rows("events")["interrupted"]).as_py())
