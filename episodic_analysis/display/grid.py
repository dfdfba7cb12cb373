"""Format a data frame as a table, in text or in HTML."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from episodic_analysis.display import markup, words
from episodic_analysis.display.cells import cell, heading, unit_of

ROWS = 15
_EXAMPLE = "example_run_id"
# The first 48 bits of a random UUID are enough for `Log.run`. In version 7 they are only a time.
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f-]{21}")


@dataclass(frozen=True)
class _Column:
    name: str
    heading: str
    cells: list[str]
    is_number: bool


def runs_shown(table: pd.DataFrame) -> list[str]:
    """The ids of the runs that the table's display names."""
    return list(dict.fromkeys(filter(None, _run_ids(table))))


def table_text(table: pd.DataFrame, titles: Mapping[str, str] | None = None) -> str:
    columns, more = _columns(table, limit=60)
    if titles:
        cells = [titles.get(run_id, "") for run_id in _run_ids(table)]
        columns.append(_Column("title", "title", cells, is_number=False))
    padded = []
    for column in columns:
        texts = [column.heading, *column.cells]
        width = max(map(len, texts))
        padded.append([t.rjust(width) if column.is_number else t.ljust(width) for t in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    return "\n".join([*lines, more] if more else lines)


def table_html(table: pd.DataFrame, titles: Mapping[str, str] | None = None) -> str:
    """An example run and a title go on a line below their row, where no width can hide them."""
    columns, more = _columns(table, limit=160)
    examples = [column for column in columns if column.name == _EXAMPLE]
    return markup.render(
        "table.html",
        columns=[column for column in columns if column.name != _EXAMPLE],
        examples=examples[0].cells if examples else None,
        run_ids=_run_ids(table),
        titles=titles or {},
        more=more,
        shorten=_shortened,
    )


def _run_ids(table: pd.DataFrame) -> list[str]:
    """The run that each shown row names, or an empty string."""
    top = _top(table)
    name = next((name for name in ("run_id", _EXAMPLE) if name in top), None)
    values = top[name] if name else [None] * len(top)
    return [value if isinstance(value, str) else "" for value in values]


def _top(table: pd.DataFrame) -> pd.DataFrame:
    return table if len(table) <= ROWS + 3 else table.head(ROWS)


def _shortened(column: str, text: str) -> str:
    if column.endswith("run_id") and _RANDOM_ID.fullmatch(text):
        return text[:13]
    return words.file_name(text) if column == "file" else text


def _columns(table: pd.DataFrame, limit: int) -> tuple[list[_Column], str]:
    """Format the first rows. Where rows differ in unit, a `unit` column names each row's."""
    top = _top(table)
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
