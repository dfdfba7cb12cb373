"""Format a column's values, by the unit in the column's name."""

from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import pandas as pd

from episodic_analysis.display import words

_POSITIONS = {"step", "line", "turn", "status"}  # numbers that identify something, so no commas
_FORMATS: dict[str, Callable[[Any], str]] = {
    "usd": words.usd,
    "ms": words.duration,
    "share": words.percent,
    "tokens": words.compact,
    "position": lambda number: f"{number:.0f}",
}


def unit_of(column: str) -> str | None:
    """
    >>> [unit_of(c) for c in ("cost_per_run", "p95_ms", "error_rate", "tokens_saved", "calls")]
    ['usd', 'ms', 'share', 'tokens', None]
    """
    parts = column.split("_")
    if {"rate", "share"} & set(parts) or parts[0] == "pass":
        return "share"
    if "usd" in parts or "cost_per_" in column:
        return "usd"
    if parts[-1] in _POSITIONS:
        return "position"
    return next((unit for unit in ("ms", "tokens") if unit in parts), None)


def heading(column: str) -> str:
    """A column's name without its unit, which each value carries."""
    parts = column.split("_")
    kept = [part for part in parts if part not in ("usd", "ms", "at")]
    return words.plain(" ".join(kept or parts), 40)


def cell(column: str, value: Any, limit: int = 160) -> str:
    """
    >>> cell("cost_usd", 1.5), cell("always", True), cell("phases", ["refine", "execute"])
    ('$1.50', 'yes', 'refine, execute')
    """
    if words.is_unknown(value):
        return words.UNKNOWN
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, Real | Decimal):  # DuckDB sums integers as decimals
        return _FORMATS.get(unit_of(column) or "", words.count)(float(value))
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d}" if column in ("day", "week") else words.when(value)
    if pd.api.types.is_list_like(value) and not isinstance(value, dict):
        value = ", ".join(map(str, value))
    if column in ("file", "target") and "://" not in str(value):  # a path's end tells it apart
        path = words.plain(value, 1000)
        return path if len(path) <= limit else f"…{path[1 - limit :]}"
    return words.plain(value, None if column == "how" else limit)  # a setting is to be pasted
