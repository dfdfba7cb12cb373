"""Read a loaded log's tables from the cache's bundles."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from episodic_analysis.cache import bundles, entries
from episodic_analysis.columnar import Rows, typed
from episodic_analysis.columnar.threads import in_threads
from episodic_analysis.tables.columns import CHARGES, COLUMNS

# These are two views of one stored table.
_STORED_AS = {"spend": "charges", "llm_calls": "charges"}
_CONTEXT_INPUTS = ("events", "charges", "tool_calls")


class StoredTables:
    def __init__(self, loaded: entries.Loaded, tz: str) -> None:
        self._loaded, self._tz = loaded, tz
        self._contexts: dict[Path, bundles.Bundle] = {}

    def whole(self, name: str) -> pa.Table | ds.Dataset:
        """For `llm_calls`, the rows of `spend` too: the calls are those with `is_call`."""
        if name in self._loaded.summary:
            return bundles.table(self._loaded.summary, name)
        stored, ipc = _STORED_AS.get(name, name), ds.IpcFileFormat()
        parts = self._bundles(name, list(self._loaded.parts))
        fragments = [ipc.make_fragment(part[stored]) for part in parts if stored in part]
        return ds.FileSystemDataset(fragments, pa.schema(COLUMNS.get(stored, CHARGES)), ipc)

    def of_run(self, name: str, run_id: str) -> pa.Table:
        stored, columns = _STORED_AS.get(name, name), COLUMNS[name]
        paths = [path for path, ids in self._run_ids.items() if pc.index(ids, run_id).as_py() >= 0]
        found = [pa.schema(columns).empty_table()]
        for part in self._bundles(name, paths):
            ids = Rows.from_table(bundles.table(part, stored, "run_id"))
            if len(own := np.flatnonzero(ids.is_in("run_id", run_id))):  # they are consecutive
                rows = Rows.from_table(bundles.table_slice(part, stored, own[0], own[-1] + 1))
                if name == "llm_calls":
                    rows = rows.take(np.flatnonzero(rows.is_true("is_call")))
                found.append(pa.table({n: typed(rows[n], kind) for n, kind in columns.items()}))
        return pa.concat_tables(found[1:] or found)

    @cached_property
    def _run_ids(self) -> dict[Path, pa.ChunkedArray]:
        parts = ((path, part) for path, part in self._loaded.parts.items() if "runs" in part)
        return {path: bundles.table(part, "runs", "run_id")["run_id"] for path, part in parts}

    def _bundles(self, name: str, paths: list[Path]) -> list[bundles.Bundle]:
        """The bundles that hold these parts' rows of a table."""
        if name != "context":
            return [self._loaded.parts[path] for path in paths]
        missing = [path for path in paths if path not in self._contexts]
        self._contexts |= zip(missing, in_threads(self._context_of, missing), strict=True)
        return [self._contexts[path] for path in paths]

    def _context_of(self, path: Path) -> bundles.Bundle:
        def derive() -> dict[str, pa.Table]:
            from episodic_analysis.tables.context.table import context

            part = self._loaded.parts[path]
            inputs = {name: bundles.table(part, name) for name in _CONTEXT_INPUTS}
            return {"context": context(inputs, self._tz)}

        return entries.supplement(path, derive)
