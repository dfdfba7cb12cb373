"""An archive as a `Log`."""

from dataclasses import replace
from functools import cache
from typing import Any

import ibis
import pandas as pd

from episodic_analysis.archive.storage.batches import DATED_BY, OF_FILES, SEALED, TEXT, Batch
from episodic_analysis.archive.storage.catalog import Contents, lookup_hashes
from episodic_analysis.archive.storage.error_signatures import common_spellings
from episodic_analysis.archive.storage.fingerprints import fingerprints
from episodic_analysis.archive.storage.ibis_tables import day_of, distinct, stored, with_mapped
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.privacy import opened
from episodic_analysis.archive.storage.texts import opened_texts
from episodic_analysis.log import Log
from episodic_analysis.selection.origin import Origin

_NO_KEY = "An archive gives text only with its key, and this one was opened without a key."
_NOT_KEPT = "The archive has no text for this run: it was not kept, or it has been pruned."


def archived_log(
    contents: Contents, key: Key | None, backend: Any, url: str | None, tz: str, as_of: pd.Timestamp
) -> Log:
    @cache
    def table(name: str) -> ibis.Table:
        rows = stored(contents, name, backend, url)
        if key:
            rows = _with_prose(rows, key)
        if name == "errors":
            rows = with_mapped(rows, "signature", common_spellings(distinct(rows, "signature")))
        if name in DATED_BY and tz != "UTC":
            rows = rows.mutate(day=day_of(rows[DATED_BY[name]], tz, backend).coalesce(rows.day))
        if name == "problems":
            rows = rows.mutate(message=rows.message.coalesce(rows.code.replace("_", " ")))
        return rows.drop(SEALED, *(["file_id"] if name in OF_FILES else []))

    def texts(events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        found = _texts(contents, {event["run_id"] for event in events}, key) if key else {}
        return [found.get((event["run_id"], event["step"]), {}) for event in events]

    def titles(runs: list[dict[str, Any]]) -> list[str | None]:
        found = _texts(contents, {run["run_id"] for run in runs}, key) if key else {}
        logged = {run_id: text["title"] for (run_id, _), text in found.items() if "title" in text}
        return [logged.get(run["run_id"]) for run in runs]

    why = _NOT_KEPT if key else _NO_KEY
    origin = Origin(table, texts, tz, as_of, contents.folder, titles=titles, why_no_text=why)
    ledgers = [contents.read(segment, ["ledger"]) for segment in contents.having("runs")]
    ledger = Batch.joined(*ledgers)["ledger"]
    judged = frozenset(ledger["id"].filter(ledger["judged"]).to_pylist())
    return replace(Log.of(origin), judged=judged)


def _with_prose(rows: ibis.Table, key: Key) -> ibis.Table:
    cells = distinct(rows, SEALED)
    if not cells:
        return rows
    found = opened(cells, key)
    prose = ibis.memtable(found).rename("opened {name}")
    both = rows.left_join(prose, rows[SEALED] == prose[f"opened {SEALED}"])
    restored = {name: both[f"opened {name}"].coalesce(both[name]) for name in found.column_names}
    return both.mutate(restored).select(rows.columns)


def _texts(contents: Contents, runs: set[str], key: Key) -> dict[tuple[str, int], dict[str, Any]]:
    found = {}
    for segment in contents.segments_with(lookup_hashes(runs)):
        if by_run := opened_texts(contents.read(segment, TEXT).only(runs), key):
            events = contents.read(segment, ["events"]).only(by_run)["events"]
            steps = zip(events["run_id"].to_pylist(), events["step"].to_pylist(), strict=True)
            for (run, step), fingerprint in zip(steps, fingerprints(events).tolist(), strict=True):
                found[run, step] = by_run[run].get(str(fingerprint), {})
    return found
