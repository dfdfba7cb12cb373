"""Values for the columns that an older archive lacks.

A new table is empty for the runs that were archived before it existed, and a new column is null.
Neither needs any code here. List a column in `_FALLBACKS` only if it follows from older columns.
"""

from typing import Any

import ibis
import pyarrow as pa
from ibis import _

from episodic_analysis.log import connect

# An expression also fills nulls in newer files, so it must be null wherever those rightly are.
_FALLBACKS: dict[str, dict[str, Any]] = {
    "tool_calls": {
        "outcome": ibis.cases((_.refused, "refused"), (_.is_error, "failed"), (~_.is_error, "ok")),
    },
}


def with_fallbacks(kind: str, rows: ibis.Table) -> ibis.Table:
    """Fill the derivable columns of a table that has all of today's columns."""
    for name, fallback in _FALLBACKS.get(kind, {}).items():
        rows = rows.mutate(rows[name].coalesce(fallback.resolve(rows)).name(name))
    return rows


def upgraded(kind: str, rows: pa.Table, stored_columns: list[str]) -> pa.Table:
    """Do the same to the rows of one file, which had only `stored_columns`."""
    if _FALLBACKS.get(kind, {}).keys() <= set(stored_columns):
        return rows
    numbered = ibis.memtable(rows.append_column("_row", pa.array(range(len(rows)), pa.int64())))
    filled = with_fallbacks(kind, numbered).order_by("_row").drop("_row")
    return connect().to_pyarrow(filled).cast(rows.schema)
