"""The empty runs that format 1 made of logs whose format was not known then.

It read each line of such a log as an unknown episodic event, so the run has no call and no cost.
"""

from collections import defaultdict
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from episodic_analysis.archive.adding.format_1_ids import file_stem, id_from_place, segments_near
from episodic_analysis.archive.storage.batches import Batch, Entry
from episodic_analysis.archive.storage.catalog import Contents
from episodic_analysis.formats.registry import formats_where

Row = dict[str, Any]

_FIRST_LINES = (1, 2, 3)  # a header that was no event could come first
_SLACK = timedelta(minutes=1)  # between a log's first line and its first event
_ACTIVITY = ("tool_calls", "llm_calls", "cost_usd")


def misread_runs(archive: Contents, batch: Batch, root: Path) -> set[str]:
    """The ids of the archive's empty runs whose logs the batch holds, read properly."""
    episodic = formats_where(lambda traits: traits.logs_run_events)
    runs = batch["runs"].filter(~pc.field("source").isin(episodic))
    by_name: dict[str, list[Row]] = defaultdict(list)
    for run in runs.select(["run_id", "file", "started_at", "ended_at"]).to_pylist():
        by_name[run["run_id"]].append(run)
        by_name[file_stem(Path(run["file"]))].append(run)
    found = set()
    for segment in segments_near(archive, batch.kinds("ledger").only(by_name)):
        held = archive.read(segment, ["ledger", "rollups", "runs"])
        for name in _ACTIVITY:
            held = held.without(held["rollups"].filter(pc.field(name) > 0)["run_id"].unique())
        rows = {row["run_id"]: row for row in held["runs"].to_pylist()}
        for name, entry in held.entries().items():
            row = rows.get(name, {})  # there is none once its events have expired
            if not entry.from_format_1 or entry.aliases or (row and row["source"] not in episodic):
                continue
            candidates = by_name.get(name) or by_name.get(name.rpartition("-")[0], [])
            if any(_is_read_again(entry, row.get("file"), run, root) for run in candidates):
                found.add(name)
    return found


def _is_read_again(empty: Entry, file: str | None, run: Row, root: Path) -> bool:
    """A file's name is not enough: many logs share one, and a file can be written again."""
    path, times = root / run["file"], (run["started_at"], run["ended_at"])
    if empty.started_at and run["started_at"]:
        if file is None and (empty.started_at, empty.ended_at) == times:
            return True
        if not run["started_at"] - _SLACK <= empty.started_at <= run["ended_at"] + _SLACK:
            return False
    ids = [id_from_place(path, line, None) for line in _FIRST_LINES]
    ids += [run["run_id"], id_from_place(path, 1, empty.started_at)]
    same_file = file == run["file"] and bool(empty.started_at) == bool(run["started_at"])
    return same_file or empty.id in ids
