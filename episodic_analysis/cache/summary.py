"""The tables about the whole log: runs with their status, files and problems."""

from collections import Counter
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.cache import bundles
from episodic_analysis.cache.parts import Index
from episodic_analysis.columnar import Rows, concat
from episodic_analysis.readers.file_state import FileState
from episodic_analysis.tables.columns import COLUMNS
from episodic_analysis.tables.endings import ERROR_COLUMNS, PHASE_COLUMNS, with_endings
from episodic_analysis.tables.status import with_status


def summarise(
    files: Collection[FileState], index: Index, parts: list[bundles.Bundle]
) -> dict[str, pa.Table]:
    def gathered(name: str, *only: str) -> pa.Table:
        return concat(bundles.table(part, name, *only) for part in parts)

    problems = _problems(files, index)
    tallies: dict[str, Counter[str]] = {}
    for row in gathered("tallies").to_pylist():
        for value in row["value"].split("\n") if row["kind"] == "unused" else [row["value"]]:
            tallies.setdefault(row["kind"], Counter())[value] += row["count"]
    duplicates = tallies.pop("duplicate", Counter())
    runs = Rows.from_table(gathered("runs"))
    if not len(runs):
        return {"problems": problems.drop_columns("rejects")}
    phases = gathered("phases", *PHASE_COLUMNS, "ended_at")
    with_statuses = with_status(runs, phases, gathered("labels"), list(index.interleaved))
    return {
        "runs": with_endings(with_statuses, phases, gathered("errors", *ERROR_COLUMNS)),
        "files": _files(files, index, duplicates),
        "problems": problems.drop_columns("rejects"),
        "tallies": pa.Table.from_pylist([
            {"kind": kind, "value": value, "count": count}
            for kind, counts in tallies.items()
            for value, count in sorted(counts.items())
        ]),
    }  # fmt: skip


def _problems(files: Iterable[FileState], index: Index) -> pa.Table:
    """A file in an unknown format gets one warning, in place of one for each line."""
    is_unknown = pc.field("file").isin(pa.array(index.unknown, pa.string()))
    is_damage = (pc.field("severity") == "error") & (pc.field("code") != "not_an_event")
    problems = index.problems.filter(~is_unknown | is_damage)
    warnings = []
    for state in files:
        if state.name in index.unknown:
            message = "no known event or field, so the file was not loaded"
            if state.producer:
                message = f"written by {state.producer}, whose logs can't be read yet"
            row = {"severity": "warning", "code": "unknown_format", "message": message}
            warnings.append(row | {"file": state.name})
    problems = pa.concat_tables([problems, pa.Table.from_pylist(warnings, problems.schema)])
    return problems.sort_by([(name, "ascending") for name in ("file", "line", "code", "message")])


def _files(files: Iterable[FileState], index: Index, duplicates: Counter[str]) -> pa.Table:
    def by_file(table: pa.Table, column: str, how: str) -> dict[str, int]:
        if not len(table):
            return {}
        sums = table.group_by("file").aggregate([(column, how)])
        return dict(zip(*(column.to_pylist() for column in sums.columns), strict=True))

    entries = index.entries.table({"file": pa.string(), "lines": pa.int64()})
    with_events = by_file(entries, "lines", "sum")
    rejects = by_file(index.problems.filter(pc.field("rejects")), "line", "count_distinct")
    rows: list[tuple[str, str | None, int, int, int, int, int]] = []
    for state in sorted(files, key=lambda state: state.name):
        if state.name in index.unknown:
            rows.append((state.name, None, state.lines, 0, 0, 0, state.lines))
            continue
        used = with_events.get(state.name, 0)
        rejected = min(rejects.get(state.name, 0), state.lines - used)
        duplicate = used if state.name in index.copies else duplicates[state.name]
        # A record that is spread over several lines counts as all of them.
        spread = min(state.continued, state.lines - used - rejected) if used else 0
        duplicate += spread if duplicate == used else 0
        loaded = used + spread - duplicate
        ignored = state.lines - loaded - duplicate - rejected
        rows.append((state.name, state.format, state.lines, loaded, ignored, duplicate, rejected))
    schema = pa.schema(COLUMNS["files"])
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
