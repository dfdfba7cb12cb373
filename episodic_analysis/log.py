"""A log: lazy tables, and ways to select whole runs from them."""

import os
import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

import duckdb
import ibis
import pandas as pd
import pyarrow as pa
from ibis.common.annotations import ValidationError
from ibis.common.exceptions import IbisError

from episodic_analysis.display import markup
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import is_unknown
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.selection.log_tables import LogTables, agent_type_of, is_in
from episodic_analysis.selection.origin import Origin
from episodic_analysis.selection.times import moment, span_of
from episodic_analysis.selection.titles import titles_of
from episodic_analysis.tables.columns import COLUMNS
from episodic_analysis.tables.status import SILENCE_MINUTES

if TYPE_CHECKING:
    from episodic_analysis.run.run import Run

# For these names, `where` keeps the runs in which the value occurs in this table, or as a label.
_FOUND_IN = {
    "model": "llm_calls",
    "tool": "tool_calls",
    "command": "tool_calls",
    "phase": "phases",
    "flag": "flags",
    "signature": "errors",
    "git_branch": "spend",
    "cwd": "spend",
    "agent_type": "llm_calls",
}
_Rows: TypeAlias = str | os.PathLike[str] | pd.DataFrame | ibis.Table | list[dict[str, Any]]
_BAD_EXPRESSION = (IbisError, ValidationError, AttributeError, TypeError, ValueError)


@dataclass(frozen=True, eq=False, repr=False)
class Log(LogTables):
    """Agent runs as Ibis tables. `where`, `between` and `last` select whole runs, and chain.

    >>> log = ea.sample()
    >>> int(log.where(ticket="BILL-482").runs.count().execute())
    2
    """

    @classmethod
    def of(cls, origin: Origin) -> "Log":
        markup.keep_dollars_as_text()
        runs = origin.table("runs")
        silence_from = (origin.as_of - timedelta(minutes=SILENCE_MINUTES)).to_pydatetime()
        abandoned = (runs.status == "running") & (runs.ended_at <= silence_from).fill_null(True)
        runs = runs.mutate(status=abandoned.ifelse("abandoned", runs.status))
        return cls(origin, runs=runs, _all_runs=runs)

    def where(self, *predicates: Any, **equals: Any) -> "Log":
        """Keep the runs that meet Ibis predicates on `runs`, and whose columns have these values.

        A list means any of its values. `model`, `tool`, `command`, `phase`, `flag`, `signature`,
        `git_branch`, `cwd` and `agent_type` keep the runs in which that value occurs, and `text`
        those in which `search` finds it.
        """
        conditions = [p for p in predicates if not isinstance(p, Mapping)]
        pairs = [
            pair for p in (*predicates, equals) if isinstance(p, Mapping) for pair in p.items()
        ]
        conditions += [_has_value(self, name, value) for name, value in pairs if name != "text"]
        try:
            log = replace(self, runs=self.runs.filter(conditions)) if conditions else self
        except _BAD_EXPRESSION as error:
            raise EpisodicError(
                "A predicate is an Ibis condition on the columns of `runs`, as in "
                "where(_.cost_usd > 1). For a value, or a tool, model or phase, use a keyword, as "
                'in where(status="failed", tool="run_tests").'
            ) from error
        for name, value in pairs:
            if name == "text":  # last, so that only the runs that are left are read
                log = _with_text(log, value)
        return log

    def between(self, start: str | date | None = None, end: str | date | None = None) -> "Log":
        """Keep the runs that started from `start` up to, not including, `end`."""
        log = self
        if start is not None:
            log = log.where(log.runs.started_at >= moment(start, self.tz).to_pydatetime())
        if end is not None:
            log = log.where(log.runs.started_at < moment(end, self.tz).to_pydatetime())
        return log

    def last(self, span: str | timedelta) -> "Log":
        """Keep the runs that were active in the `span`, such as "7d" or "12h", before `as_of`.

        The tables hold those runs whole. Reported total costs are what was spent inside the span.
        """
        end = self.as_of.to_pydatetime()
        return active_between(self, end - span_of(span), end, include_end=True)

    def run(self, key: str) -> "Run":
        """One run, by its id, a unique start of its id, or its ticket (the latest run)."""
        from episodic_analysis.run.lookup import find_run

        return find_run(self, str(key))

    def search(
        self,
        text: str,
        regex: bool = False,
        *,
        field: str | Sequence[str] | None = None,
        limit: int | None = 1000,
    ) -> Report:
        """Find the steps whose prompt, reply, reasoning, arguments, result or error holds `text`.

        Letter case is ignored, and masked secrets never match. One row a step: `run_id`, `step`,
        `field`, `snippet`, `file`, `line` and `tool`. With `field="args"` it finds what the agent
        did, and not what it only read or said. It stops after `limit` steps, and then says so.

        >>> ea.sample().where(status="failed").search("resolve bill-482").table.snippet[0]
        'Resolve BILL-482.'
        """
        from episodic_analysis.search.report import search_report

        return search_report(self, text, regex, field, limit)[0]

    def titles(self) -> "pd.Series[str]":
        """Each run's title, by run id: the logged one, else the first line that a person typed.

        Titles are read from the logs when you ask, so on large logs select the runs first.

        >>> ea.sample().where(ticket="BILL-482", status="failed").titles().iloc[0]
        'Resolve BILL-482.'
        """
        ids = self.runs.order_by("started_at", "run_id").run_id.to_pyarrow().to_pylist()
        found = titles_of(self, ids)
        index = pd.Index(ids, name="run_id", dtype="str")
        return pd.Series([found.get(run_id) for run_id in ids], index, "string", "title")

    def with_outcomes(self, outcomes: _Rows) -> "Log":
        """Say which runs solved their task, in a CSV file, a data frame, a table or a list of rows.

        Its `success` column joins by `run_id`, or else by `ticket` to that ticket's latest run.
        Given both, the ticket becomes the run's. Other columns become labels. Rows that match no
        run are listed in `problems`.
        """
        return _with_rows(self, outcomes, "outcomes")

    def with_labels(self, labels: _Rows) -> "Log":
        """Label runs, as by person or team, from a CSV file, a data frame, a table or rows.

        A row names a `run_id`, or else a `ticket` and so all of its runs. Its other columns become
        columns of `runs`, for `where` and `by`. Rows that match no run are listed in `problems`.

        >>> log = ea.sample().with_labels([{"ticket": "BILL-482", "owner": "Ann"}])
        >>> int(log.where(owner="Ann").runs.count().execute())
        2
        """
        return _with_rows(self, labels, "labels")

    def sql(self, query: str) -> ibis.Table:
        """Run a SQL query in which the log's tables have their own names."""
        backend = self.runs.get_backend()
        views = []
        for name in COLUMNS:
            if re.search(rf"\b{name}\b", query, re.IGNORECASE):
                view = f"chosen_{uuid.uuid4().hex}"
                backend.create_view(view, getattr(self, name))
                views.append(f"{name} AS (SELECT * FROM {view})")
        prefix = f"WITH {', '.join(views)} " if views else ""
        try:
            return backend.sql(f"{prefix}SELECT * FROM (\n{query.strip().rstrip(';')}\n) AS answer")
        except duckdb.Error as error:
            # The other lines quote our outer query, and suggest views that ignore the selection.
            cause, *rest = str(error).splitlines()
            hints = [line for line in rest if line.startswith("Candidate bindings")]
            if "Table with name" in cause:
                hints.append(f"The tables are: {', '.join(COLUMNS)}.")
            raise EpisodicError("\n".join([f"Can't run the query. {cause}", *hints])) from None

    def __repr__(self) -> str:
        from episodic_analysis.selection.overview import overview_text

        return overview_text(self)

    def _repr_html_(self) -> str:
        from episodic_analysis.selection.overview import overview_html

        return overview_html(self)


def active_between(log: Log, start: datetime, end: datetime, include_end: bool = False) -> Log:
    """Keep the runs that were active from `start` up to `end`, and remember that span."""
    if include_end:
        end += timedelta(microseconds=1)
    active = log.where(log.runs.ended_at >= start, log.runs.started_at < end)
    if log._span:
        start, end = max(start, log._span[0]), min(end, log._span[1])
    return replace(active, _span=(start, end))


def require_logs(log: object, baseline: object = None) -> None:
    """Raise if an analysis was given something other than a `Log`."""
    for given in (log, log if baseline is None else baseline):
        if not isinstance(given, Log):
            what = repr(given) if isinstance(given, str | None) else f"a {type(given).__name__}"
            raise EpisodicError(
                f'An analysis takes a Log, not {what}. Get one from ea.load("logs/"), and choose '
                'its runs as in log.last("7d") or log.where(prompt_version="v42").'
            )


def _with_rows(log: Log, rows: _Rows, kind: str) -> Log:
    """Apply the user's rows of "outcomes" or of "labels"."""
    from episodic_analysis.tables.outcome_files import match_outcomes

    if isinstance(rows, ibis.Table):
        rows = rows.to_pandas()
    elif isinstance(rows, list) and all(isinstance(row, dict) for row in rows):
        rows = pd.DataFrame(rows)
    if not isinstance(rows, str | os.PathLike | pd.DataFrame):
        example = '"success": True' if kind == "outcomes" else '"team": "billing"'
        raise EpisodicError(
            f"Give the {kind} as the path of a CSV file, a data frame, or rows such as "
            f'[{{"ticket": "BILL-482", {example}}}].'
        )
    runs = log._all_runs.select("run_id", "ticket", "counted", "started_at", "file", "line")
    frame, problems = match_outcomes(rows, runs.to_pyarrow().to_pylist(), kind)
    given = ibis.memtable(frame, schema=dict.fromkeys(frame.columns, "string"))
    all_runs = _with_given(log._all_runs, given)
    judged = frame.run_id[frame.status.notna()] if "status" in frame else ()
    return replace(
        log,
        runs=_with_given(log.runs, given) if log._is_filtered else all_runs,
        _all_runs=all_runs,
        judged=log.judged.union(judged),
        _tickets_given=log._tickets_given or "ticket" in frame,
        _outcome_problems=log._outcome_problems + tuple(problems),
    )


def _with_given(runs: ibis.Table, given: ibis.Table) -> ibis.Table:
    """Add the `given` columns to `runs`, by run id. A given value replaces the run's own."""
    names = [name for name in given.columns if name != "run_id"]
    given = given.rename({f"given {name}": name for name in given.columns})
    joined = runs.left_join(given, runs.run_id == given["given run_id"])
    columns = {name: joined[name] for name in runs.columns}
    for name in names:
        new = joined[f"given {name}"]
        columns[name] = new.coalesce(columns[name]) if name in columns else new
    return joined.select(**columns)


def _with_text(log: Log, value: Any) -> Log:
    from episodic_analysis.search.report import runs_with_text

    ids = runs_with_text(log, list(value) if pd.api.types.is_list_like(value) else [value])
    return log.where(is_in(log.runs.run_id, ids))


def _has_value(log: Log, name: str, value: Any) -> Any:
    """Build the condition for `where(name=value)`."""
    runs = log.runs
    is_column = name in runs.columns
    if is_column and (name not in _FOUND_IN or is_unknown(value)):
        return _equals(runs[name], value)
    if name not in _FOUND_IN:
        known = ", ".join(dict.fromkeys([*log.labels, *COLUMNS["runs"], *_FOUND_IN, "text"]))
        raise EpisodicError(f"Runs have no {name!r}. Choose from: {known}.")
    table = log.origin.table(_FOUND_IN[name])
    if name == "agent_type":
        table = table.mutate(agent_type=agent_type_of(table))
    occurs = runs.run_id.isin(table.filter(_equals(table[name], value)).run_id)
    return occurs | _equals(runs[name], value) if is_column else occurs


def _equals(column: Any, value: Any) -> Any:
    """A report's table has NaN for a group without a name, so that means null, as None does."""
    given = list(value) if pd.api.types.is_list_like(value) else [value]
    values = [v for v in given if not is_unknown(v)]
    if len(values) < len(given):
        return column.isnull() | _equals(column, values)
    if column.type().is_string():  # labels are text, whatever they were in the log
        values = [str(v).lower() if isinstance(v, bool) else str(v) for v in values]
    try:
        if all(isinstance(v, str) for v in values):  # as "3" for a number
            values = pa.array(values).cast(column.type().to_pyarrow()).to_pylist()
        return column == values[0] if len(values) == 1 else column.isin(values)
    except (*_BAD_EXPRESSION, pa.ArrowException):
        raise EpisodicError(
            f"{column.get_name()} holds values of type {column.type()}, and {value!r} is not one."
        ) from None
