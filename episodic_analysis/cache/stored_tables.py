"""Read a loaded log's tables from the cache's bundles."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds

from episodic_analysis.cache import bundles, entries
from episodic_analysis.columnar import Rows, typed
from episodic_analysis.tables.columns import CHARGES, COLUMNS

# These are two views of one stored table.
_STORED_AS = {"spend": "charges", "llm_calls": "charges"}


class StoredTables:
    def __init__(self, loaded: entries.Loaded) -> None:
        self._loaded = loaded

    def whole(self, name: str) -> pa.Table | ds.Dataset:
        """For `llm_calls`, the rows of `spend` too: the calls are those with `is_call`."""
        if name in self._loaded.summary:
            return bundles.table(self._loaded.summary, name)
        stored, ipc = _STORED_AS.get(name, name), ds.IpcFileFormat()
        parts = self._loaded.parts
        fragments = [ipc.make_fragment(part[stored]) for part in parts if stored in part]
        return ds.FileSystemDataset(fragments, pa.schema(COLUMNS.get(stored, CHARGES)), ipc)

    def of_run(self, name: str, run_id: str) -> pa.Table:
        stored, columns = _STORED_AS.get(name, name), COLUMNS[name]
        parts = [part for part, ids in self._run_ids if pc.index(ids, run_id).as_py() >= 0]
        found = [pa.schema(columns).empty_table()]
        for part in parts:
            ids = Rows.from_table(bundles.table(part, stored, "run_id"))
            if len(own := np.flatnonzero(ids.is_in("run_id", run_id))):  # they are consecutive
                rows = Rows.from_table(bundles.table_slice(part, stored, own[0], own[-1] + 1))
                if name == "llm_calls":
                    rows = rows.take(np.flatnonzero(rows.is_true("is_call")))
                found.append(pa.table({n: typed(rows[n], kind) for n, kind in columns.items()}))
        return pa.concat_tables(found[1:] or found)

    @cached_property
    def _run_ids(self) -> list[tuple[bundles.Bundle, pa.ChunkedArray]]:
        parts = (part for part in self._loaded.parts if "runs" in part)
        return [(part, bundles.table(part, "runs", "run_id")["run_id"]) for part in parts]
