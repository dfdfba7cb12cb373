"""The tables of the selected runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import ibis
import pandas as pd
import pyarrow as pa

from episodic_analysis.selection.origin import Origin
from episodic_analysis.tables.columns import COLUMNS

# The order of a ticket's runs. Without times, the one that comes last in the logs is the latest.
LATEST_FIRST = [
    (name, "descending") for name in ("counted", "started_at", "file", "line", "run_id")
]


def _table(name: str, about: str) -> Any:
    def get(log: "LogTables") -> ibis.Table:
        table = log.origin.table(name)
        if log._tickets_given:
            joined = table.drop("ticket").join(log.runs.select("run_id", "ticket"), "run_id")
            return joined.select(table.columns)
        return table.filter(table.run_id.isin(log.runs.run_id)) if log._is_filtered else table

    get.__doc__ = about
    return cached_property(get)


@dataclass(frozen=True, eq=False, repr=False)
class LogTables:
    """The data of a log. `Log` adds the methods that select runs, and the display."""

    origin: Origin
    runs: ibis.Table
    _all_runs: ibis.Table  # every run that was loaded, with outcomes applied
    judged: frozenset[str] = frozenset()  # the runs whose status `with_outcomes` gave
    _span: tuple[datetime, datetime] | None = None  # set by `last`; the end is not included
    _tickets_given: bool = False  # by `with_outcomes`
    _outcome_problems: tuple[tuple[str, int, str, str, str], ...] = ()

    events = _table("events", "One row per event.")
    phases = _table("phases", "One row per attempt at a phase.")
    tool_calls = _table("tool_calls", "One row per tool call, joined to its response.")
    llm_calls = _table("llm_calls", "One row per model request.")
    spend = _table("spend", "One row per charge. Charges never overlap, so sum this table.")
    context = _table("context", "One row per thing that entered an agent's context.")
    flags = _table("flags", "One row per change to a policy flag.")
    _logged_errors = _table("errors", "The errors, before outcomes are applied.")

    @cached_property
    def errors(self) -> ibis.Table:
        """One row per error event or failed call."""
        errors: ibis.Table = self._logged_errors
        if not self.judged:
            return errors
        # A run that succeeded recovered from everything; a failed one only from a call that later
        # worked. The tables applied these rules to the runs whose own log shows the outcome.
        failed = self.runs.filter(self.runs.status == "failed")
        succeeded = self.runs.filter(self.runs.status == "succeeded")
        needs_retry = errors.run_id.isin(failed.run_id) & errors.tool.notnull()
        retried = errors.retry_worked.coalesce(errors.recovered)
        went_on = errors.recovered | errors.run_id.isin(succeeded.run_id)
        return errors.mutate(recovered=needs_retry.ifelse(retried, went_on))

    @cached_property
    def problems(self) -> ibis.Table:
        """One row per fault in the input, whichever runs are selected."""
        table = self.origin.table("problems")
        if self._outcome_problems:
            rows = pd.DataFrame(list(self._outcome_problems), columns=list(table.columns))
            return table.union(ibis.memtable(rows, schema=table.schema()))
        return table

    @property
    def files(self) -> ibis.Table:
        """One row per file, with what became of its lines, whichever runs are selected."""
        return self.origin.table("files")

    @property
    def labels(self) -> list[str]:
        """The columns of `runs` that came from the logs' own labels, or from outcomes."""
        return [name for name in self.runs.columns if name not in COLUMNS["runs"]]

    @property
    def tz(self) -> str:
        """The time zone of days and dates."""
        return self.origin.tz

    @property
    def as_of(self) -> pd.Timestamp:
        """The moment that `last` counts back from."""
        return self.origin.as_of

    @property
    def _is_filtered(self) -> bool:
        return self.runs is not self._all_runs


def in_span(log: LogTables, table: ibis.Table) -> ibis.Table:
    """Keep the rows of `table` whose `ts` is inside the log's span. Without a span, keep all.

    A row without a time counts at the end of its run, so that it is in exactly one span.
    """
    if log._span is None:
        return table
    start, end = log._span
    ended_inside = log.runs.filter(log.runs.ended_at >= start, log.runs.ended_at < end)
    inside = (table.ts >= start) & (table.ts < end)
    return table.filter(inside | (table.ts.isnull() & table.run_id.isin(ended_inside.run_id)))


def charges(log: LogTables) -> ibis.Table:
    """The rows of `spend` that a total cost sums: after `last`, those inside the span."""
    return in_span(log, log.spend)


def is_in(column: Any, values: Iterable[Any]) -> Any:
    """`column.isin(values)`. A long list of values is slow to compile, where a table is not."""
    table = pa.table({"value": pa.array(list(values), column.type().to_pyarrow())})
    return column.isin(ibis.memtable(table).value)


def agent_type_of(table: ibis.Table) -> Any:
    """Each row's kind of agent: its logged type, else "main" or "subagent"."""
    return table.agent_type.coalesce(table.agent.isnull().ifelse("main", "subagent"))
