"""The tables that speak of the whole log: runs with their status, files and problems."""

from collections import Counter
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.cache import bundles
from episodic_analysis.columnar import Rows, concat
from episodic_analysis.readers.batches import PROBLEM_TYPES, FileState
from episodic_analysis.tables.columns import COLUMNS
from episodic_analysis.tables.status import with_status


def summarise(
    files: Iterable[FileState],
    index: Rows,
    copies: Collection[str],
    batches: Iterable[bundles.Bundle],
    parts: list[bundles.Bundle],
) -> dict[str, pa.Table]:
    def gathered(name: str, *only: str) -> pa.Table:
        return concat(bundles.table(part, name, *only) for part in parts)

    problems = concat(bundles.table(batch, "problems") for batch in batches)
    problems = problems if len(problems) else pa.schema(PROBLEM_TYPES).empty_table()
    problems = problems.sort_by(
        [(name, "ascending") for name in ("file", "line", "code", "message")]
    )
    tallies: dict[str, Counter[str]] = {}
    for row in gathered("tallies").to_pylist():
        for value in row["value"].split("\n") if row["kind"] == "unused" else [row["value"]]:
            tallies.setdefault(row["kind"], Counter())[value] += row["count"]
    duplicates = tallies.pop("duplicate", Counter())
    interleaved = problems.filter(pc.field("code") == "interleaved_runs")["file"].unique()
    runs = Rows.from_table(gathered("runs"))
    phases = gathered("phases", "run_id", "phase", "status", "ended_at")
    return {
        "runs": with_status(runs, phases, gathered("labels"), interleaved.to_pylist()),
        "files": _files(files, index, copies, duplicates, problems),
        "problems": problems.drop_columns("rejects"),
        "tallies": pa.Table.from_pylist([
            {"kind": kind, "value": value, "count": count}
            for kind, counts in tallies.items()
            for value, count in sorted(counts.items())
        ]),
    }  # fmt: skip


def _files(
    files: Iterable[FileState],
    index: Rows,
    copies: Collection[str],
    duplicates: Counter[str],
    problems: pa.Table,
) -> pa.Table:
    def by_file(table: pa.Table, column: str, how: str) -> dict[str, int]:
        if not len(table):
            return {}
        sums = table.group_by("file").aggregate([(column, how)])
        return dict(zip(*(column.to_pylist() for column in sums.columns), strict=True))

    with_events = by_file(index.table({"file": pa.string(), "lines": pa.int64()}), "lines", "sum")
    rejects = by_file(problems.filter(pc.field("rejects")), "line", "count_distinct")
    rows = []
    for state in sorted(files, key=lambda state: state.name):
        used = with_events.get(state.name, 0)
        rejected = min(rejects.get(state.name, 0), state.lines - used)
        duplicate = used if state.name in copies else duplicates[state.name]
        # The lines over which a document spreads a record share that record's fate.
        spread = min(state.continued, state.lines - used - rejected) if used else 0
        duplicate += spread if duplicate == used else 0
        loaded = used + spread - duplicate
        ignored = state.lines - loaded - duplicate - rejected
        rows.append((state.name, state.format, state.lines, loaded, ignored, duplicate, rejected))
    schema = pa.schema(COLUMNS["files"])
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
