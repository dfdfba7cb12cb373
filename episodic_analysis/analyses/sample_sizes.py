"""When there is too little to go on."""

from collections.abc import Sequence

import pandas as pd

from episodic_analysis.analyses.grouping import described, group_name, listed

MIN_RUNS_TO_RANK = 3  # a smaller group is shown, but never ranked
_MIN_FOR_P95 = 60


def is_rough(values: "pd.Series[int]") -> "pd.Series[bool]":
    """Whether a p95 from so many values rests on too few."""
    return (values > 0) & (values < _MIN_FOR_P95)


def rough_note(table: pd.DataFrame, keys: Sequence[str]) -> list[str]:
    rough = listed(
        table[table["p95_is_rough"]], keys, 3, described if len(keys) > 1 else group_name
    )
    return [f"The p95 is rough, from under {_MIN_FOR_P95} values, for {rough}."] if rough else []
