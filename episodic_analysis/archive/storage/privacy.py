"""Removing prose from the tables: encrypted next to its row if there is a key, else dropped.

A string column is stored readable unless it is listed here, or its field has the kind `message`.
"""

import base64
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.archive.storage.batches import SEALED, TYPES, replaced
from episodic_analysis.archive.storage.error_signatures import hashed_signature
from episodic_analysis.archive.storage.fingerprints import hashed
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.schema import FIELDS
from episodic_analysis.text.masking import mask, mask_value

_PLACE = "prose"
LABEL = re.compile(r"[!-~]{1,80}|\S{1,12}")
_NAME = re.compile(r"\S{1,60}(?: \S{1,20}){0,2}")
PROSE = tuple(name for name, field in FIELDS.items() if field.kind == "message")
# These columns are readable where the whole value matches, as a run's labels are with `LABEL`.
READABLE_IF = {"cwd": LABEL, "git_branch": LABEL, "set_by": _NAME, "error_type": _NAME}
# Ids are joined on, and hashes hold nothing to mask.
_UNCHANGED = ("run_id", "file_id", "call_id", "args_hash", "prompt_hash", SEALED)
JSON_COLUMNS = ("extra", "snapshot")


def without_prose(kind: str, table: pa.Table, key: Key | None) -> pa.Table:
    names = [f.name for f in table.schema if f.type == pa.string() and f.name not in _UNCHANGED]
    whole = {n: _each(table[n], _masked_json if n in JSON_COLUMNS else mask) for n in names}
    public = dict(whole)
    for name in names:
        if change := _PUBLIC.get(name) if name in TYPES[kind] else partial(_matching, LABEL):
            public[name] = _each(whole[name], change)
    if kind in ("events", "errors"):
        public["signature"] = _signatures(
            whole["signature"], public["error_type"], table["http_status"]
        )
    lost = {
        name: pc.if_else(pc.equal(whole[name], public[name]).fill_null(False), None, whole[name])
        for name in names
        if key and public[name] is not whole[name]
    }
    sealed = {SEALED: _sealed(pa.table(lost), key)} if key and lost else {}
    return replaced(table, **public, **sealed)


def with_prose(table: pa.Table, key: Key | None) -> pa.Table:
    if key is None:
        return table
    cells = opened(table[SEALED].drop_null().unique().to_pylist(), key)
    at = pc.index_in(table[SEALED], cells[SEALED].combine_chunks())
    names = set(cells.column_names) - {SEALED}
    return replaced(table, **{n: pc.coalesce(cells[n].take(at), table[n]) for n in names})


def opened(cells: list[str], key: Key) -> pa.Table:
    """One row per sealed cell, with the columns that it holds."""
    rows = [key.open(base64.b64decode(cell), _PLACE) | {SEALED: cell} for cell in cells]
    names = sorted({SEALED}.union(*rows))
    return pa.Table.from_pylist(rows, pa.schema(dict.fromkeys(names, pa.string())))


def _signatures(signatures: pa.Array, error_types: pa.Array, statuses: pa.ChunkedArray) -> pa.Array:
    known = signatures.is_valid()
    columns = (column.filter(known).to_pylist() for column in (signatures, error_types, statuses))
    hashes = pa.array(map(cache(hashed_signature), *columns), pa.string())
    return pc.replace_with_mask(signatures, known, hashes)


def _sealed(lost: pa.Table, key: Key) -> pa.Array:
    _, first, each = np.unique(hashed(lost, *lost.column_names), True, True)
    rows = ({n: v for n, v in row.items() if v is not None} for row in lost.take(first).to_pylist())
    cells = [base64.b64encode(key.seal(row, _PLACE)).decode() if row else None for row in rows]
    return pa.array(cells, pa.string()).take(each)


def _each(column: Any, change: Callable[[str], str | None]) -> pa.Array:
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return each_distinct(whole, change, pa.string())


def _masked_json(text: str) -> str:
    return msgspec.json.encode(mask_value(msgspec.json.decode(text))).decode()


def _matching(pattern: re.Pattern[str], text: str) -> str | None:
    return text if pattern.fullmatch(text) else None


def _numbers(extra: str) -> str | None:
    kept = {k: v for k, v in msgspec.json.decode(extra).items() if isinstance(v, int | float)}
    return msgspec.json.encode(kept).decode() if kept else None


def _flags(snapshot: str) -> str:
    states = msgspec.json.decode(snapshot).items()
    kept = {flag: [None, who and _matching(_NAME, who)] for flag, (_, who) in states}
    return msgspec.json.encode(kept).decode()


# The part of each column's value that can be read without the key.
_PUBLIC: dict[str, Callable[[str], str | None]] = {
    **dict.fromkeys(PROSE, lambda _: None),
    **{name: partial(_matching, pattern) for name, pattern in READABLE_IF.items()},
    "extra": _numbers,
    "snapshot": _flags,
}
