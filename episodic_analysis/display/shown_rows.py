"""Choose the rows of a table that a display shows at once, and those that it folds away."""

import re
from collections.abc import Iterable
from itertools import islice, takewhile
from typing import Any, NamedTuple

import pandas as pd

from episodic_analysis.display.cells import cell

ROWS = 15
EXAMPLE, EXAMPLE_STEP = "example_run_id", "example_step"
_SPARE = 3  # so few more rows are shown rather than folded
_FOLDED = 60
_NAMED = 3
_START_CHARS = 60  # a headline may cut a longer name short


class ShownRows(NamedTuple):
    top: pd.DataFrame
    folded: pd.DataFrame  # without examples, whose titles would have to be read
    left_out: int  # rows that are neither
    named: list[int]  # where in `top` the rows that the headline names are


def shown_rows(table: pd.DataFrame, headline: str = "", rows: int = ROWS) -> ShownRows:
    """The first `rows`, or the newest if they are dates, and the rows that `headline` names.

    >>> tools = pd.DataFrame({"tool": list("abcdefgh"), "calls": 1})
    >>> list(shown_rows(tools, "Tool g fails most.", rows=2).top.tool)
    ['a', 'b', 'g']
    """
    is_dated = len(table.columns) > 0 and table.columns[0] in ("day", "week")
    order = range(len(table))[::-1] if is_dated else range(len(table))
    if len(table) <= rows + min(_SPARE, rows // 5):
        rows = len(table)
    named = _named(table, headline)
    top = sorted({*order[:rows], *named})
    folded = sorted(islice((place for place in order if place not in top), _FOLDED))
    left_out = len(table) - len(top) - len(folded)
    others = table.iloc[folded].drop(columns=[EXAMPLE, EXAMPLE_STEP], errors="ignore")
    return ShownRows(table.iloc[top], others, left_out, list(map(top.index, named)))


def _named(table: pd.DataFrame, headline: str) -> list[int]:
    """The first few rows whose names, the columns before the first number, are in `headline`."""
    columns = [name for name in table.columns if name != "rank"]
    keys = list(takewhile(lambda name: not pd.api.types.is_numeric_dtype(table[name]), columns))
    if not headline or not columns:
        return []
    is_named, has_name = pd.Series(True, table.index), pd.Series(False, table.index)
    for key in keys[:2] or columns[:1]:
        values = table[key].dropna()
        if len(values) and pd.api.types.is_list_like(values.iloc[0]):
            continue
        said = _said_in(headline, str(key), values.unique())
        is_named &= table[key].isin(said) | table[key].isna()
        has_name |= table[key].notna()
    return [int(place) for place in (is_named & has_name).to_numpy().nonzero()[0][:_NAMED]]


def _said_in(headline: str, column: str, values: Iterable[Any]) -> list[Any]:
    """The values that are whole words of the headline, and not only as part of a longer one."""
    texts = {value if isinstance(value, str) else cell(column, value): value for value in values}
    found = []
    starts = [text for text in texts if text[:_START_CHARS] in headline]
    for text in sorted(starts, key=len, reverse=True):
        end = "" if len(text) > _START_CHARS else r"(?![\w-])"
        headline, times = re.subn(
            rf"(?<![\w-]){re.escape(text[:_START_CHARS])}{end}", " ", headline
        )
        if times and text not in ("", column):
            found.append(texts[text])
    return found
