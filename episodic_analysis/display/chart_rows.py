"""Turn a data frame into the rows that a chart holds.

A field has its column's name. A number or a time also has a formatted copy for the tooltip, named
as in "cost_usd text". Fields that we add have a space in their names, which no column's field has.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any

import pandas as pd

from episodic_analysis.display import words
from episodic_analysis.display.cells import cell
from episodic_analysis.display.palette import OTHER

Row = dict[str, Any]

MAX_COLORS = 7


def field_name(column: str) -> str:
    """A label's name comes from the log, and Vega reads dots, brackets and quotes as syntax."""
    return re.sub(r"\W", "_", words.plain(column))


def rows_to_draw(
    frame: pd.DataFrame,
    value: str,
    categories: Sequence[str | None],
    others: Sequence[str | None],
) -> list[Row]:
    """Read the rows that have a finite `value`. The `categories` become text."""
    names = [name for name in dict.fromkeys([*categories, value, *others]) if name in frame]
    rows = []
    for record in frame[names].to_dict("records"):
        row = {str(name): found for name, found in record.items()}
        row[value] = finite(row[value])
        for name in set(filter(None, categories)):
            row[name] = "unknown" if words.is_unknown(row[name]) else cell(name, row[name], 300)
        if row[value] is not None:
            rows.append(row)
    return rows


def totals_by(rows: list[Row], key: str, value: str) -> dict[Any, float]:
    """Sum the known values for each `key`."""
    totals: dict[Any, float] = defaultdict(float)
    for row in rows:
        if (number := finite(row[value])) is not None:
            totals[row[key]] += number
    return dict(totals)


def largest_first(totals: dict[str, float]) -> list[str]:
    # Rounded, since the last bits of a sum differ from query to query.
    return sorted(totals, key=lambda name: -float(f"{totals[name]:.9g}"))


def limit_colors(rows: list[Row], color: str, value: str) -> list[Row]:
    """If there are too many colours, rename the smallest to "other"."""
    sizes = totals_by([row | {value: abs(row[value])} for row in rows], color, value)
    if len(sizes) <= MAX_COLORS + 1:
        return rows
    kept = largest_first(sizes)[:MAX_COLORS]
    return [row if row[color] in kept else row | {color: OTHER} for row in rows]


def merged(rows: list[Row], keys: Sequence[str | None], summed: Sequence[str | None]) -> list[Row]:
    """Add up the rows that share `keys`. Other columns are kept only if they hold the same text."""
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys if key)].append(row)
    sums = []
    for first, *rest in groups.values():
        total = dict(first)
        for name in first.keys() - set(keys) if rest else ():
            values = [row[name] for row in (first, *rest)]
            if name in summed:
                known = [number for number in map(finite, values) if number is not None]
                total[name] = sum(known) if known else None
            elif not all(isinstance(v, str | date) and v == first[name] for v in values):
                total[name] = None
        sums.append(total)
    return sums


def as_fields(rows: list[Row]) -> tuple[list[Row], dict[str, str]]:
    """Return the rows as a chart's data, and the field that holds each column's tooltip."""
    data: list[Row] = [{} for _ in rows]
    tooltips = {}
    for column in rows[0]:
        field = field_name(column)
        numbers = [_number(row[column]) for row in rows]
        is_numeric = any(number is not None for number in numbers)
        tooltips[column] = f"{field} text" if is_numeric else field
        for fields, row, number in zip(data, rows, numbers, strict=True):
            if is_numeric:
                fields[field] = number
            value = row[column]
            is_text = isinstance(value, str)
            fields[tooltips[column]] = words.plain(value, 300) if is_text else cell(column, value)
    return data, tooltips


def position(value: Any) -> float:
    """A number as it is. A date or a time as the milliseconds when a UTC clock reads the same."""
    if isinstance(value, date):
        return int(pd.Timestamp(value).tz_localize(None).as_unit("ms").asm8.astype("int64"))
    return float(value)


def finite(value: Any) -> float | None:
    return None if words.is_unknown(value) or math.isinf(value) else float(value)


def _number(value: Any) -> float | None:
    if words.is_unknown(value) or isinstance(value, bool):
        return None
    return finite(position(value)) if isinstance(value, Real | Decimal | date) else None
