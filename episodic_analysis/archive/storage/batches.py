"""A batch: everything that is stored of some runs and log files, as one Arrow table per kind."""

from collections.abc import Collection, Iterable
from datetime import UTC, date, datetime
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import NAME, TIME, Groups, changes
from episodic_analysis.schema import TOKENS
from episodic_analysis.tables.columns import COLUMNS

SEALED = "_sealed"  # a row's prose, encrypted
OF_FILES = ("files", "problems")
OF_RUNS = tuple(name for name in COLUMNS if name not in OF_FILES)
SKELETON = (*OF_RUNS, *OF_FILES)
TEXT = ("decisions", "prompts")
ROLLED = ("rollups", "history", "ledger")
DATED_BY = {
    kind: "ts" if "ts" in columns else "started_at"
    for kind, columns in COLUMNS.items()
    if "day" in columns
}
COUNTS = (
    "events",
    "tool_calls",
    "errors",
    "failed",
    "worked",
    "refused",
    "llm_calls",
    "unpriced_calls",
    *TOKENS,
)


class Entry(msgspec.Struct):
    """The ledger's record of a run or a log file. It stays after the rows have expired."""

    id: str
    is_run: bool
    started_at: datetime | None
    ended_at: datetime | None
    size: int  # a run's steps, or a file's lines
    digest: str  # of the view that was added last
    text_digest: str | None = None  # of the view whose text was read last
    status: str | None = None
    judged: bool = False  # its status came from the user's outcomes
    counted: bool = False
    agents: list[str] = []
    # The run's last time and size when its events expired. Its final roll-ups cover that much.
    rolled_until: datetime | None = None
    rolled_size: int = 0
    content: int | None = None  # its last `prefix_hashes` value, once its events have expired
    aliases: list[str] = []  # other ids that logs have given it
    tz: str | None = None  # the zone that its log was read in
    from_format_1: bool = False  # its id follows the rules of that format

    @property
    def day(self) -> date:
        """The day that it is stored under: today if it has no time, or a time in the future."""
        today = datetime.now(UTC).date()
        return min(self.ended_at.astimezone(UTC).date(), today) if self.ended_at else today


_ID = pa.string()
TYPES: dict[str, dict[str, pa.DataType]] = {
    name: {column: pa.string() if kind == NAME else kind for column, kind in columns.items()}
    | ({"file_id": _ID} if name in OF_FILES else {})
    | {SEALED: pa.string()}
    for name, columns in COLUMNS.items()
} | {
    **{tier: {"run_id": _ID, "sealed": pa.large_binary()} for tier in TEXT},
    # The events that another run's log may hold a copy of.
    "history": {"run_id": _ID, "event_id": pa.int64()},
    "rollups": {
        "run_id": _ID,
        "at": TIME,
        "phase": pa.string(),
        "tool": pa.string(),
        "model": pa.string(),
        "tool_ms": pa.float64(),
        "model_ms": pa.float64(),
        "cost_usd": pa.float64(),
        **dict.fromkeys(COUNTS, pa.int64()),
        "final": pa.bool_(),  # the events behind the row have expired
    },
    "ledger": {
        "id": _ID,
        "is_run": pa.bool_(),
        "started_at": TIME,
        "ended_at": TIME,
        "size": pa.int64(),
        "digest": pa.string(),
        "text_digest": pa.string(),
        "status": pa.string(),
        "judged": pa.bool_(),
        "counted": pa.bool_(),
        "agents": pa.list_(_ID),
        "rolled_until": TIME,
        "rolled_size": pa.int64(),
        "content": pa.int64(),
        "aliases": pa.list_(_ID),
        "tz": pa.string(),
        "from_format_1": pa.bool_(),
    },
}


class Batch(dict[str, pa.Table]):
    """A kind that it lacks reads as an empty table."""

    def __missing__(self, kind: str) -> pa.Table:
        return pa.schema(TYPES[kind]).empty_table()

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Batch":
        rows = [msgspec.structs.asdict(entry) for entry in entries]
        return cls(ledger=pa.Table.from_pylist(rows, pa.schema(TYPES["ledger"])))

    @classmethod
    def joined(cls, *batches: "Batch") -> "Batch":
        kinds = {kind for batch in batches for kind in batch}
        stacks = {kind: [batch[kind] for batch in batches if kind in batch] for kind in kinds}
        return cls({k: pa.concat_tables(t, promote_options="default") for k, t in stacks.items()})

    def entries(self) -> dict[str, Entry]:
        rows = self["ledger"].to_pylist()
        for row in rows:
            if row["from_format_1"] is None:  # that format had no such column
                row.update(from_format_1=True, aliases=[])
        return {row["id"]: Entry(**row) for row in rows}

    def ids(self, kind: str) -> set[str]:
        return set(self[kind][_owner(kind)].unique().to_pylist())

    def kinds(self, *kinds: str) -> "Batch":
        return Batch({kind: self[kind] for kind in kinds if kind in self})

    def only(self, ids: Collection[str]) -> "Batch":
        wanted = pa.array(ids, _ID)
        return Batch({k: t.filter(pc.is_in(t[_owner(k)], wanted)) for k, t in self.items()})

    def without(self, ids: Collection[str]) -> "Batch":
        unwanted = pa.array(ids, _ID)
        return Batch({k: t.filter(~pc.field(_owner(k)).isin(unwanted)) for k, t in self.items()})


def base_id(run_id: str) -> str:
    """The id that a run shares with others, where a log uses one id for several."""
    return run_id.rpartition("@")[0] or run_id


def schema_of(kind: str, names: Iterable[str] = ()) -> pa.Schema:
    """Those `names` that `runs` doesn't declare are its labels."""
    labels = sorted(set(names) - TYPES[kind].keys()) if kind == "runs" else []
    return pa.schema(TYPES[kind] | dict.fromkeys(labels, pa.string()))


def conformed(kind: str, table: pa.Table) -> pa.Table:
    """Give a table the kind's columns and types, with nulls for a column that it lacks."""
    schema, held = schema_of(kind, table.column_names), set(table.column_names)
    absent = {f.name: pa.nulls(len(table), f.type) for f in schema if f.name not in held}
    return replaced(table, **absent).select(schema.names).cast(schema)


def replaced(table: pa.Table, /, **columns: Any) -> pa.Table:
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)


def of_run(rows: pa.Table, runs: pa.Table, column: str) -> pa.ChunkedArray:
    """For each row, its run's value."""
    return runs[column].take(pc.index_in(rows["run_id"], runs["run_id"].combine_chunks()))


def in_runs(rows: pa.Table, ids: Collection[str]) -> np.ndarray:
    """Whether each row belongs to one of these runs."""
    found: np.ndarray = pc.is_in(rows["run_id"], pa.array(ids, _ID)).to_numpy()
    return found


def runs_of(rows: pa.Table) -> Groups:
    """The rows of a run are always adjacent, in the order of its steps."""
    return Groups(changes(rows["run_id"].combine_chunks().dictionary_encode().indices.to_numpy()))


def event_rows(rows: pa.Table, events: pa.Table) -> np.ndarray:
    """For each row of another table, the row number of its event."""
    firsts = pc.index_in(rows["run_id"], events["run_id"].combine_chunks()).to_numpy()
    numbers: np.ndarray = firsts + rows["step"].to_numpy() - 1
    return numbers


def _owner(kind: str) -> str:
    return "id" if kind == "ledger" else "file_id" if kind in OF_FILES else "run_id"
