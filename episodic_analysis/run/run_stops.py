"""The times that a person stopped a run, with what they said."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.selection.stops import in_context_of, stops_in


def stops_of(run: RunRows) -> list[dict[str, Any]]:
    events, calls = run.rows("events"), run.rows("tool_calls")
    was_refused = pc.any(pc.equal(calls["outcome"], "refused")).as_py()
    if not (was_refused or pc.any(events["interrupted"]).as_py()):
        return []
    found = stops_in(events, calls)
    if not found.empty:
        found = in_context_of(run.log, found, events, calls, run.rows("spend"))
    rows: list[dict[str, Any]] = pa.Table.from_pandas(found).to_pylist()
    return rows
