"""A query's answer as a data frame: fetching it, ordering it and picking rows from it."""

from collections.abc import Mapping, Sequence
from typing import Any

import ibis
import numpy as np
import pandas as pd

TIMES = ("day", "week")

Row = Mapping[Any, Any]


def fetch(table: ibis.Table) -> pd.DataFrame:
    """Through Arrow, since `execute` makes a Python object of each value beside a null."""
    found: pd.DataFrame = table.to_pyarrow().to_pandas(date_as_object=False)
    return found


def largest_first(table: pd.DataFrame, sizes: Sequence[str], keys: Sequence[str]) -> pd.DataFrame:
    """Sort by size, within each day or week. Ties, however the sums round, go by the keys."""
    order = [
        *(_ranks(table[key]) for key in keys if key in TIMES),
        *(-table[size].to_numpy(float, na_value=np.nan).round(7) for size in sizes),
        *(_ranks(table[key]) for key in keys),
    ]
    return table.take(np.lexsort(order[::-1])).reset_index(drop=True)


def _ranks(values: "pd.Series[Any]") -> np.ndarray:
    """Numbers that sort as the values do, with nulls last."""
    return pd.factorize(values, sort=True, use_na_sentinel=False)[0]


def positions(values: "pd.Series[Any]", distinct: Any) -> np.ndarray:
    """Where each value is among the `distinct` ones, or -1."""
    return np.asarray(pd.Index(distinct).get_indexer(pd.Index(values)))


def is_among(values: "pd.Series[Any]", others: "pd.Series[Any]") -> np.ndarray:
    """As `isin`, which makes a Python object of each of many strings."""
    return positions(values, others.unique()) >= 0


def rows_of(table: pd.DataFrame) -> list[Row]:
    return list(table.to_dict("records"))


def top(table: pd.DataFrame, column: str) -> Row | None:
    """The first row with the largest value, unless none is above zero."""
    values = table[column].astype(float).round(7)
    return rows_of(table.loc[[values.idxmax()]])[0] if (values > 0).any() else None
