"""An archive's Parquet files as Ibis tables, on DuckDB or on Spark."""

import uuid
from collections.abc import Mapping
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import pyarrow as pa
import pyarrow.dataset as ds

from episodic_analysis.archive.storage import spark
from episodic_analysis.archive.storage.batches import schema_of
from episodic_analysis.archive.storage.catalog import Contents
from episodic_analysis.archive.storage.upgrades import changed_since

_UTC = dt.Timestamp(timezone="UTC")


def stored(contents: Contents, kind: str, backend: Any, url: str | None = None) -> ibis.Table:
    """The files that the catalog lists, and no others. `url` is where Spark finds the folder."""
    segments = contents.having(kind)
    schema = schema_of(kind, [label for segment in segments for label in segment.labels])
    current = [segment for segment in segments if not changed_since(segment.revision, [kind])]
    view = f"archived_{kind}_{uuid.uuid4().hex}"
    if backend.name == "pyspark":
        root = (url or f"file:{contents.folder.as_posix()}").rstrip("/")
        paths = [f"{root}/{segment.path(kind)}" for segment in current]
        spark.create_view(backend, view, paths, ibis.schema(schema))
    else:
        parquet = ds.ParquetFileFormat()
        files = [parquet.make_fragment(contents.data(segment, kind)) for segment in current]
        backend.con.from_arrow(ds.FileSystemDataset(files, schema, parquet)).create_view(view)
    # Ibis would take Spark's times to have no zone, so the schema is declared.
    rows = ops.DatabaseTable(view, ibis.schema(schema), backend).to_expr()
    if older := [s for s in segments if changed_since(s.revision, [kind])]:
        tables = [schema.empty_table(), *(contents.read(s, [kind])[kind] for s in older)]
        rows = rows.union(ibis.memtable(pa.concat_tables(tables, promote_options="default")))
    return rows


def with_mapped(rows: ibis.Table, column: str, mapping: Mapping[str, str]) -> ibis.Table:
    """Replace those values of a text column that `mapping` has."""
    if not mapping:
        return rows
    pairs = ibis.memtable(pa.table({"old": list(mapping), "new": list(mapping.values())}))
    both = rows.left_join(pairs, rows[column] == pairs.old)
    return both.mutate({column: both.new.coalesce(both[column])}).select(rows.columns)


def distinct(rows: ibis.Table, column: str) -> list[str]:
    values: list[str] = rows.select(column).drop_null().distinct().to_pyarrow()[column].to_pylist()
    return values


def day_of(moments: Any, tz: str, backend: Any) -> Any:
    """The date in a time zone. Ibis ignores a cast to a zone, so this calls the backend."""
    if tz == "UTC":
        return moments.date()
    local = from_utc_timestamp(moments, tz) if backend.name == "pyspark" else timezone(tz, moments)
    return local.date()


@ibis.udf.scalar.builtin(signature=((dt.string, _UTC), dt.timestamp))  # type: ignore[untyped-decorator]
def timezone(zone: Any, moment: Any) -> Any:
    """DuckDB's wall-clock time in a zone."""


@ibis.udf.scalar.builtin(signature=((_UTC, dt.string), dt.timestamp))  # type: ignore[untyped-decorator]
def from_utc_timestamp(moment: Any, zone: Any) -> Any:
    """Spark's wall-clock time in a zone."""
