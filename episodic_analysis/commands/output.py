"""Print a report as JSON or CSV, for a script or a spreadsheet."""

import csv
import io
import json
import math
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeVar

import click

from episodic_analysis.commands.terminal import safe

if TYPE_CHECKING:
    from episodic_analysis.display.report import Report

_Command = TypeVar("_Command", bound=Callable[..., Any])
# A spreadsheet reads a cell that starts with one of these as a formula, some in full width too.
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def output_options(command: _Command) -> _Command:
    """Add `as_json` and `as_csv`."""
    as_json = click.option("--json", "as_json", is_flag=True, help="Print all of it as JSON.")
    as_csv = click.option("--csv", "as_csv", is_flag=True, help="Print the whole table as CSV.")
    return as_json(as_csv(command))


def refuse_both(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")


def print_json(report: "Report", **more: Any) -> None:
    names, *rows = _rows(report)
    records = [dict(zip(names, row, strict=True)) for row in rows]
    found = {"headline": report.headline, "notes": report.notes, "rows": records}
    click.echo(json.dumps(found | more, indent=2))


def print_csv(report: "Report") -> None:
    """The headline and the notes go to standard error, since they qualify the figures."""
    text = io.StringIO()
    # Quoted text stays one cell even where the spreadsheet splits at semicolons.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in _rows(report) if row)
    click.echo(text.getvalue().encode(), nl=False)
    click.echo(safe("\n".join([report.headline, *report.notes])), err=True)


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    if not isinstance(value, str):
        return value
    is_formula = value.startswith(("\t", "\r")) or value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def _rows(report: "Report") -> list[list[Any]]:
    """The column names, then the rows, as JSON values. Text is masked, and has no escape codes."""
    import numpy as np
    import pandas as pd

    from episodic_analysis.text.controls import printable
    from episodic_analysis.text.masking import mask

    def plain(value: Any) -> Any:
        if pd.api.types.is_list_like(value):
            return [plain(item) for item in value]
        if pd.isna(value):
            return None
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, Decimal):  # DuckDB sums integers as decimals
            return int(value) if value == int(value) else float(value)
        if isinstance(value, int | float):
            return value if math.isfinite(value) else None
        return value.isoformat() if isinstance(value, date) else mask(printable(str(value)))

    table = report.table
    for name in {"day", "week"} & set(table.select_dtypes("datetime")):
        table = table.assign(**{name: table[name].dt.date})
    return [plain(row) for row in (table.columns, *table.itertuples(index=False, name=None))]
