"""Ibis on Spark, corrected where its answers would differ from DuckDB's.

pyspark is optional, so it is imported only inside the functions.
"""

import re
from typing import Any

import ibis

_GLOB = re.compile(r"[][{}*?\\]")


def corrected(backend: Any) -> Any:
    """Return a second connection to the same Spark session, with the corrections."""
    from ibis.backends.pyspark import Backend
    from ibis.backends.sql.compilers.pyspark import PySparkCompiler

    class Compiler(PySparkCompiler):  # type: ignore[misc]
        def visit_CountStar(self, op: Any, *, arg: Any, where: Any) -> Any:
            """Ibis sums the condition, which gives null instead of 0 if it is always null."""
            return self.f.count(1) if where is None else self.f.count_if(where)

    class Spark(Backend):  # type: ignore[misc]
        compiler = Compiler()

        def _register_in_memory_table(self, op: Any) -> None:
            """Ibis goes through pandas, where a null string turns into "NaN"."""
            rows = self._session.createDataFrame(op.data.to_pyarrow(op.schema))
            rows.createOrReplaceTempView(op.name)

    return Spark().connect(backend._session)


def create_view(backend: Any, name: str, paths: list[str], schema: ibis.Schema) -> None:
    """Read Parquet files as one view. A column that a file lacks is null."""
    from ibis.backends.pyspark.datatypes import PySparkSchema

    reader = backend._session.read.schema(PySparkSchema.from_ibis(schema))
    reader.parquet(*(_GLOB.sub(r"\\\g<0>", path) for path in paths)).createTempView(name)
