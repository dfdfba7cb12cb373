"""Format a data frame as a table, in text or in HTML."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from episodic_analysis.display import markup, words
from episodic_analysis.display.cells import cell, heading, unit_of
from episodic_analysis.display.shown_rows import EXAMPLE, EXAMPLE_STEP, ShownRows, shown_rows

# The first 48 bits of a random UUID are enough for `Log.run`. In version 7 they are only a time.
_RANDOM_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f-]{21}")


@dataclass(frozen=True)
class _Column:
    name: str
    heading: str
    cells: list[str]
    is_number: bool

    @cached_property
    def short(self) -> list[str]:
        """Paths are shortened, unless two different ones would then look the same."""
        short = list(map(words.file_name, self.cells)) if self.name == "file" else self.cells
        return short if len(set(short)) == len(set(self.cells)) else self.cells


def runs_shown(rows: ShownRows) -> list[str]:
    """The ids of the runs that the display names."""
    ids = [*run_ids(rows.top), *run_ids(rows.folded)]
    return list(dict.fromkeys(filter(None, ids)))


def first_row(table: pd.DataFrame) -> dict[str, str]:
    """Each column's first value, as a table shows it."""
    shown = {column.name: column.cells[0] for column in _columns(table.head(1), limit=160)}
    return dict.fromkeys(map(str, table), words.UNKNOWN) | shown


def short_id(run_id: str) -> str:
    return run_id[:13] if _RANDOM_ID.fullmatch(run_id) else run_id


def table_text(rows: ShownRows, titles: Mapping[str, str]) -> str:
    columns = _columns(rows.top, limit=60)
    if titles:
        named = [titles.get(run_id, "") for run_id in run_ids(rows.top)]
        columns.append(_Column("title", "title", named, is_number=False))
    padded = []
    for column in columns:
        cells = map(short_id, column.cells) if column.name in ("run_id", EXAMPLE) else column.cells
        texts = [column.heading, *cells]
        width = max(map(len, texts))
        padded.append([t.rjust(width) if column.is_number else t.ljust(width) for t in texts])
    lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
    if more := len(rows.folded) + rows.left_out:
        lines.append(words.plural(more, "more row"))
    return "\n".join(lines)


def table_html(
    table: pd.DataFrame | ShownRows,
    titles: Mapping[str, str] | None = None,
    links: Mapping[str, str] | None = None,
    bars: str | None = None,
) -> str:
    """A table that opens to its other rows. An example run goes below its row, always in view.

    `titles` and `links` are by run id; only a page has links, and a style sheet for the cells.
    The column that `bars` names gets a bar beside each value.
    """
    rows = table if isinstance(table, ShownRows) else shown_rows(table)
    parts = [rows.top, rows.folded]
    largest = pd.concat([part[bars] for part in parts]).astype(float).max() if bars else 0
    top, folded = (
        {
            "columns": _html_columns(part),
            "run_ids": run_ids(part),
            "has_examples": EXAMPLE in part and "run_id" not in part,
            "steps": [cell("step", step) for step in part.get(EXAMPLE_STEP, ())],
            "lengths": list(part[bars].astype(float).fillna(0) / largest) if largest > 0 else [],
        }
        for part in parts
    )
    return markup.render(
        "table.html",
        top=top,
        folded=folded if len(rows.folded) else None,
        more=words.plural(len(rows.folded) + rows.left_out, "more row"),
        left_out=rows.left_out and words.plural(rows.left_out, "more row"),
        titles=titles or {},
        links=links or {},
        bars=bars,
        on_page=links is not None,
        short_id=short_id,
        plain=words.plain,
    )


def _html_columns(rows: pd.DataFrame) -> list[_Column]:
    """A run's cell has its title too. Beside a cost per run, say which cost is the total."""
    columns = [c for c in _columns(rows, limit=160) if c.name not in (EXAMPLE, EXAMPLE_STEP)]
    headings = {"run_id": "run"}
    if any(column.name.startswith("cost_per_") for column in columns):
        headings["cost_usd"] = "total cost"
    return [replace(c, heading=headings.get(c.name, c.heading)) for c in columns]


def run_ids(rows: pd.DataFrame) -> list[str]:
    """The run that each row names, or an empty string."""
    name = next((name for name in ("run_id", EXAMPLE) if name in rows), None)
    values = rows[name] if name else [None] * len(rows)
    return [value if isinstance(value, str) else "" for value in values]


def _columns(rows: pd.DataFrame, limit: int) -> list[_Column]:
    """Format the rows. Where they differ in unit, a `unit` column names each row's."""
    units = list(rows["unit"]) if "unit" in rows else [None] * len(rows)
    columns = []
    for label, values in rows.items():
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
    return columns
