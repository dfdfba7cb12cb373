"""A log: ten lazy tables, and ways to choose whole runs from them."""

import os
import re
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, timedelta, tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import duckdb
import ibis
import pandas as pd
import pyarrow as pa
from ibis.common.annotations import ValidationError
from ibis.common.exceptions import IbisError

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.readers.values import is_ambiguous_date
from episodic_analysis.tables.columns import COLUMNS
from episodic_analysis.tables.outcomes import match_outcomes
from episodic_analysis.tables.status import SILENCE_MINUTES

if TYPE_CHECKING:
    from episodic_analysis.run.run import Run

# Asking `where` for one of these keeps the runs in which it occurs.
_FOUND_IN = {
    **{"model": "llm_calls", "tool": "tool_calls", "command": "tool_calls"},
    **{"phase": "phases", "flag": "flags", "signature": "errors"},
}
_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*")
_UNITS = {
    name: unit
    for unit, short in {
        "weeks": "w wk wks", "days": "d", "hours": "h hr hrs",
        "minutes": "m min mins", "seconds": "s sec secs",
    }.items()
    for name in (unit, unit[:-1], *short.split())
}  # fmt: skip
_ILL_FORMED = (IbisError, ValidationError, AttributeError, TypeError, ValueError)


@dataclass(frozen=True)
class Origin:
    """Where a log's rows and text come from: files that were loaded, or an archive."""

    table: Callable[[str], ibis.Table]
    # Given rows of `events`, the text fields of each. They are not masked.
    texts: Callable[[list[dict[str, Any]]], list[dict[str, Any]]]
    tz: str
    as_of: pd.Timestamp
    root: Path  # what the `file` columns are relative to
    # How often each "unused" field, unknown "event", and event with an "uncharged" cost was seen.
    tallies: Mapping[str, Counter[str]] = field(default_factory=dict)
    # A quicker way to one run's rows of a table than a query, where there is one.
    shortcut: Callable[[str, str], pa.Table] | None = None

    def rows(self, name: str, run_id: str) -> pa.Table:
        """One run's rows of a table of its steps."""
        table = self.table(name)
        if self.shortcut is None:
            return table.filter(table.run_id == run_id).to_pyarrow()
        return self.shortcut(name, run_id).cast(table.schema().to_pyarrow())


def _table(name: str, about: str) -> Any:
    def get(log: "Log") -> ibis.Table:
        table = log.origin.table(name)
        if log._reticketed:
            joined = table.drop("ticket").join(log.runs.select("run_id", "ticket"), "run_id")
            return joined.select(table.columns)
        return table.filter(table.run_id.isin(log.runs.run_id)) if log._narrowed else table

    get.__doc__ = about
    return cached_property(get)


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Agent runs as Ibis tables. `where`, `between` and `last` choose whole runs, and chain.

    >>> log = ea.sample()
    >>> int(log.where(ticket="BILL-482").runs.count().execute())
    2
    """

    origin: Origin
    runs: ibis.Table
    judged: frozenset[str] = frozenset()  # the runs whose status `with_outcomes` gave
    _narrowed: bool = False
    _reticketed: bool = False
    _outcome_problems: tuple[tuple[str, int, str, str, str], ...] = ()

    events = _table("events", "One row an event.")
    phases = _table("phases", "One row an attempt at a phase.")
    tool_calls = _table("tool_calls", "One row a tool call, joined to its response.")
    llm_calls = _table("llm_calls", "One row a model request.")
    spend = _table("spend", "One row a charge. Charges never overlap, so this is the table to sum.")
    flags = _table("flags", "One row a change to a policy flag.")
    errors = _table("errors", "One row an error event or a failed call.")

    @classmethod
    def of(cls, origin: Origin) -> "Log":
        runs = origin.table("runs")
        silence_from = (origin.as_of - timedelta(minutes=SILENCE_MINUTES)).to_pydatetime()
        abandoned = (runs.status == "running") & (runs.ended_at <= silence_from).fill_null(True)
        return cls(origin, runs.mutate(status=abandoned.ifelse("abandoned", runs.status)))

    @cached_property
    def problems(self) -> ibis.Table:
        """One row a fault in the input, whichever runs are chosen."""
        table = self.origin.table("problems")
        if self._outcome_problems:
            rows = pd.DataFrame(list(self._outcome_problems), columns=list(table.columns))
            return table.union(ibis.memtable(rows, schema=table.schema()))
        return table

    @property
    def files(self) -> ibis.Table:
        """One row a file, with what became of its lines, whichever runs are chosen."""
        return self.origin.table("files")

    @property
    def labels(self) -> list[str]:
        """The columns of `runs` that came from the logs' own labels, or from outcomes."""
        return [name for name in self.runs.columns if name not in COLUMNS["runs"]]

    @property
    def tz(self) -> str:
        return self.origin.tz

    @property
    def as_of(self) -> pd.Timestamp:
        return self.origin.as_of

    def where(self, *predicates: Any, **equals: Any) -> "Log":
        """Keep the runs that meet Ibis predicates on `runs`, and whose columns have these values.

        A list means any of its values. `model`, `tool`, `command`, `phase`, `flag` and `signature`
        keep the runs in which that value occurs.
        """
        conditions = [p for p in predicates if not isinstance(p, Mapping)]
        pairs = [
            pair for p in (*predicates, equals) if isinstance(p, Mapping) for pair in p.items()
        ]
        for name, value in pairs:
            if name in self.runs.columns:
                conditions.append(_equals(self.runs[name], value))
            elif name in _FOUND_IN:
                table = self.origin.table(_FOUND_IN[name])
                having = table.filter(_equals(table[name], value))
                conditions.append(self.runs.run_id.isin(having.run_id))
            else:
                known = ", ".join([*self.labels, *COLUMNS["runs"], *_FOUND_IN])
                raise EpisodicError(f"Runs have no {name!r}. Choose from: {known}.")
        if not conditions:
            return self
        try:
            return replace(self, runs=self.runs.filter(conditions), _narrowed=True)
        except _ILL_FORMED as error:
            raise EpisodicError(
                "A predicate is an Ibis condition on the columns of `runs`, as in "
                "where(_.cost_usd > 1). For a value, or a tool, model or phase, use a keyword, as "
                'in where(status="failed", tool="run_tests").'
            ) from error

    def between(self, start: str | date | None = None, end: str | date | None = None) -> "Log":
        """Keep the runs that started from `start` up to, not including, `end`."""
        started = self.runs.started_at
        return self.where(
            *([] if start is None else [started >= moment(start, self.tz).to_pydatetime()]),
            *([] if end is None else [started < moment(end, self.tz).to_pydatetime()]),
        )

    def last(self, span: str | timedelta) -> "Log":
        """Keep the runs that were active in the `span`, such as "7d" or "12h", before `as_of`."""
        end = self.as_of.to_pydatetime()
        start = end - span_of(span)
        return self.where(self.runs.ended_at >= start, self.runs.started_at <= end)

    def run(self, key: str) -> "Run":
        """One run, by its id, a unique start of its id, or its ticket (the latest run)."""
        from episodic_analysis.run.run import find_run

        return find_run(self, str(key))

    def with_outcomes(
        self, outcomes: str | os.PathLike[str] | pd.DataFrame | ibis.Table | list[dict[str, Any]]
    ) -> "Log":
        """Say which runs solved their task, in a CSV file, a data frame, a table or a list of rows.

        Its `success` column joins by `run_id`, else by `ticket`; given both, the ticket becomes
        the run's. Other columns become labels. Rows that match no run are listed in `problems`.
        """
        if isinstance(outcomes, ibis.Table):
            outcomes = outcomes.to_pandas()
        elif isinstance(outcomes, list) and all(isinstance(row, dict) for row in outcomes):
            outcomes = pd.DataFrame(outcomes)
        if not isinstance(outcomes, str | os.PathLike | pd.DataFrame):
            raise EpisodicError(
                "Give the outcomes as the path of a CSV file, a data frame, or rows such as "
                '[{"ticket": "BILL-482", "success": True}].'
            )
        chosen = self.runs.select("run_id", "ticket")
        every = chosen.union(
            self.origin.table("runs").anti_join(chosen, "run_id").select("run_id", "ticket")
        )
        frame, problems = match_outcomes(outcomes, every.to_pyarrow().to_pylist())
        given = ibis.memtable(frame, schema=dict.fromkeys(frame.columns, "string"))
        names = [name for name in given.columns if name != "run_id"]
        given = given.rename({f"given {name}": name for name in given.columns})
        joined = self.runs.left_join(given, self.runs.run_id == given["given run_id"])
        columns = {name: joined[name] for name in self.runs.columns}
        for name in names:
            new = joined[f"given {name}"]
            columns[name] = new.coalesce(columns[name]) if name in columns else new
        return replace(
            self,
            runs=joined.select(**columns),
            judged=self.judged.union(
                frame.run_id[frame.status.notna()] if "status" in names else ()
            ),
            _reticketed=self._reticketed or "ticket" in names,
            _outcome_problems=self._outcome_problems + tuple(problems),
        )

    def sql(self, query: str) -> ibis.Table:
        """Run a SQL query in which the ten tables have their own names."""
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
            # The rest quotes our wrapping, and suggests views that ignore which runs are chosen.
            cause, *rest = str(error).splitlines()
            hints = [line for line in rest if line.startswith("Candidate bindings")]
            hints += [f"The tables are: {', '.join(COLUMNS)}."] * ("Table with name" in cause)
            raise EpisodicError("\n".join([f"Can't run the query. {cause}", *hints])) from None

    def __repr__(self) -> str:
        from episodic_analysis.display.overview import overview_text

        return overview_text(self)

    def _repr_html_(self) -> str:
        from episodic_analysis.display.overview import overview_html

        return overview_html(self)


def connect() -> Any:
    """An in-memory DuckDB that downloads nothing, and writes nothing to the working folder."""
    spill = Path(tempfile.gettempdir(), f"episodic-{uuid.uuid4().hex}")
    backend = ibis.duckdb.connect(autoinstall_known_extensions=False, temp_directory=spill)
    backend.raw_sql("PRAGMA disable_progress_bar")
    return backend


def span_of(span: str | timedelta) -> timedelta:
    """
    >>> span_of("36h")
    datetime.timedelta(days=1, seconds=43200)
    """
    if not isinstance(span, timedelta):
        match = _SPAN.fullmatch(str(span))
        if not match or match[2].lower() not in _UNITS or match[2] == "M":  # it may mean months
            raise EpisodicError(f'{span!r} is no span of time. Write it as "7d", "12h" or "30m".')
        span = timedelta(**{_UNITS[match[2].lower()]: min(float(match[1]), 1e8)})
    return min(span, timedelta(days=100 * 365))


def require_logs(log: object, baseline: object = None) -> None:
    for given in (log, log if baseline is None else baseline):
        if not isinstance(given, Log):
            what = repr(given) if isinstance(given, str | None) else f"a {type(given).__name__}"
            raise EpisodicError(
                f'An analysis takes a Log, not {what}. Get one from ea.load("logs/"), and choose '
                'its runs as in log.last("7d") or log.where(prompt_version="v42").'
            )


def zone(tz: str | tzinfo | None) -> str:
    """The name of a time zone that the user gives."""
    try:
        return ZoneInfo("UTC" if tz is None else str(tz)).key
    except (LookupError, ValueError, OSError):
        raise EpisodicError(
            f'{tz!r} is no time zone. Use a name such as "Europe/Berlin".'
        ) from None


def moment(when: str | date, tz: str) -> pd.Timestamp:
    """Read a date or a time that the user gives. One without a zone is in `tz`."""
    try:
        found = pd.Timestamp.now("UTC") if when == "now" else pd.Timestamp(when)
        vague = isinstance(when, int | float) or is_ambiguous_date(str(when))
        if pd.isna(found) or vague or (found.year == 1 and isinstance(when, str)):  # as "May 5"
            raise ValueError(when)
    except (TypeError, ValueError):
        raise EpisodicError(
            f'{when!r} is no date. Write it as "2026-05-31" or "2026-05-31 14:00".'
        ) from None
    if found.tzinfo is None:
        found = found.tz_localize(tz, ambiguous=True, nonexistent="shift_forward")
    return found.tz_convert("UTC").floor("us")


def _equals(column: Any, value: Any) -> Any:
    if value is None:
        return column.isnull()
    values = list(value) if pd.api.types.is_list_like(value) else [value]
    if column.type().is_string():  # labels are text, whatever they were in the log
        values = [str(v).lower() if isinstance(v, bool) else str(v) for v in values]
    try:
        if all(isinstance(v, str) for v in values):  # as "3" for a number
            values = pa.array(values).cast(column.type().to_pyarrow()).to_pylist()
        return column == values[0] if len(values) == 1 else column.isin(values)
    except (*_ILL_FORMED, pa.ArrowException):
        raise EpisodicError(
            f"{column.get_name()} holds values of type {column.type()}, and {value!r} is not one."
        ) from None
