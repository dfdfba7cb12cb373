"""Format a data frame as a table, in text or in HTML."""

import re
from dataclasses import dataclass
from typing import Any

import pandas as pd

from episodic_analysis.display import markup, words
from episodic_analysis.display.cells import cell, heading, unit_of

ROWS = 15
# The first 48 bits of a random UUID are enough for `Log.run`. In version 7 they are only a time.
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f-]{21}")


@dataclass(frozen=True)
class _Column:
    name: str
    heading: str
    cells: list[str]
    is_number: bool


def table_text(table: pd.DataFrame) -> str:
    columns, more = _columns(table, limit=60)
    padded = []
    for column in columns:
        texts = [column.heading, *column.cells]
        width = max(map(len, texts))
        padded.append([t.rjust(width) if column.is_number else t.ljust(width) for t in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return "\n".join([*lines, more] if more else lines)


def table_html(table: pd.DataFrame) -> str:
    columns, more = _columns(table, limit=160)
    return markup.render("table.html", columns=columns, more=more, shorten=_shortened)


def _shortened(column: str, text: str) -> str:
    if column.endswith("run_id") and _RANDOM_ID.fullmatch(text):
        return text[:13]
    return words.file_name(text) if column == "file" else text


def _columns(table: pd.DataFrame, limit: int) -> tuple[list[_Column], str]:
    """Format the first rows. Where rows differ in unit, a `unit` column names each row's."""
    top = table if len(table) <= ROWS + 3 else table.head(ROWS)
    units = list(top["unit"]) if "unit" in top else [None] * len(top)
    columns = []
    for label, values in top.items():
        name = str(label)
        if name == "unit" or values.isna().all():
            continue
        takes_unit = pd.api.types.is_float_dtype(values) and not unit_of(name)
        cells = [
            cell(unit if takes_unit and isinstance(unit, str) else name, value, limit)
            for unit, value in zip(units, values, strict=True)
        ]
        first: Any = values.dropna().iloc[0]
        zone = f" ({first.tzinfo})" if getattr(first, "tzinfo", None) else ""
        is_number = pd.api.types.is_number(first) and not pd.api.types.is_bool(first)
        columns.append(_Column(words.plain(name), heading(name) + zone, cells, is_number))
    left = len(table) - len(top)
    return columns, f"{words.count(left)} more rows" if left else ""
