"""One run's rows of each table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from episodic_analysis.selection.log_tables import LogTables


@dataclass(frozen=True, eq=False, repr=False)
class RunRows:
    """The data of one run, read on first use. `Run` adds the story, chart, replay and diff."""

    log: LogTables
    id: str
    _rows: dict[str, pa.Table] = field(default_factory=dict)

    def rows(self, table: str) -> pa.Table:
        """This run's rows of one of the log's tables, in step order."""
        if table not in self._rows:
            self._rows[table] = self._read(table)
        return self._rows[table]

    @cached_property
    def about(self) -> dict[str, Any]:
        """Its row of `runs`."""
        row: dict[str, Any] = self.rows("runs").to_pylist()[0]
        return row

    def _read(self, table: str) -> pa.Table:
        log = self.log
        if table == "runs":
            return log.runs.filter(log.runs.run_id == self.id).to_pyarrow()
        if table == "errors" and self.id in log.judged:  # its outcome decides what is recovered
            found = log.errors.filter(log.errors.run_id == self.id).to_pyarrow()
        else:
            found = log.origin.rows(table, self.id)
        ticket = pa.repeat(self.rows("runs")["ticket"][0], len(found))  # outcomes may set it
        found = found.set_column(found.column_names.index("ticket"), "ticket", ticket)
        in_order = found["step"].to_pandas().is_monotonic_increasing
        return found if in_order else found.sort_by("step")


def as_tuples(table: pa.Table, names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """The rows of these columns. Times are in microseconds, as `datetime`s are slow to make."""
    columns = table.select(names).columns
    plain = (c.cast(pa.int64()) if pa.types.is_timestamp(c.type) else c for c in columns)
    return zip(*(column.to_pylist() for column in plain), strict=True)
