"""Where a log's rows and text come from, and the database that queries them."""

import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ibis
import pandas as pd
import pyarrow as pa

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.garbage_collection import collector_paused

# The columns of `events` that say where an event's text is.
TEXT_PLACE = ["run_id", "step", "event", "agent", "step_index", "file", "line", "part", "uid"]


def _no_titles(runs: list[dict[str, Any]]) -> list[str | None]:
    return [None] * len(runs)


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
    # Reads one run's rows of a table faster than a query does, if the origin can.
    shortcut: Callable[[str, str], pa.Table] | None = None
    # Given rows of `runs`, the title that the log gives each, or None. They are not masked.
    titles: Callable[[list[dict[str, Any]]], list[str | None]] = _no_titles
    why_no_text: str = "The log holds no text for this run: it was not logged, or was not kept."

    def texts_or_notes(self, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """`texts`, where each event of a file that can't be read has only a `note` on why."""
        try:
            return self.texts(events)
        except EpisodicError as error:
            by_file = defaultdict(list)
            for event in events:
                by_file[event["file"]].append(event)
            if len(by_file) == 1:
                return [{"note": str(error)}] * len(events)
        found = {file: iter(self.texts_or_notes(own)) for file, own in by_file.items()}
        return [next(found[event["file"]]) for event in events]

    def rows(self, name: str, run_id: str) -> pa.Table:
        """Read one run's rows of a table that has a `step` column."""
        table = self.table(name)
        if self.shortcut is None:
            return table.filter(table.run_id == run_id).to_pyarrow()
        return self.shortcut(name, run_id).cast(table.schema().to_pyarrow())


def connect() -> Any:
    """An in-memory DuckDB that downloads nothing, and writes nothing to the working folder."""
    with collector_paused():  # `ibis.duckdb` would read every installed package's entry points
        from ibis.backends.duckdb import Backend

    spill = Path(tempfile.gettempdir(), f"episodic-{uuid.uuid4().hex}")
    backend = Backend().connect(autoinstall_known_extensions=False, temp_directory=spill)
    backend.raw_sql("PRAGMA disable_progress_bar")
    # This optimizer can push a Bloom filter into a scan of an Arrow table, which then raises.
    backend.raw_sql("SET disabled_optimizers = 'join_filter_pushdown'")
    return backend
