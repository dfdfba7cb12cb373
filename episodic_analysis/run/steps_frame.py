"""The data frame that `Run.steps` returns."""

from typing import Any

import pandas as pd

from episodic_analysis.display import markup
from episodic_analysis.display.grid import table_html, table_text
from episodic_analysis.display.shown_rows import ShownRows, shown_rows

_SHOWN = ("step", "phase", "event", "tool", "summary", "outcome", "duration_ms", "cost_usd", "note")
_ROWS = 50


class StepsFrame(pd.DataFrame):
    """A data frame that displays one short line a step, since most of its cells are empty.

    Only the display differs, and only until the user chooses or adds columns.
    """

    _metadata = ["_own_columns"]  # noqa: RUF012 (pandas copies these to slices)
    _own_columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: pd.DataFrame) -> "StepsFrame":
        frame = cls(table)
        frame._own_columns = tuple(table.columns)
        return frame

    @property
    def _constructor(self) -> Any:
        return StepsFrame

    def __repr__(self) -> str:
        if not self._is_as_made():
            return repr(pd.DataFrame(self))
        return f"{table_text(self._brief(), titles={})}\n{self._other_columns()}"

    def _repr_html_(self) -> Any:
        if not self._is_as_made():
            return pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        return markup.output(table_html(self._brief()), markup.notes([self._other_columns()]))

    def _is_as_made(self) -> bool:
        return not self.empty and tuple(self.columns) == self._own_columns

    def _brief(self) -> ShownRows:
        table = pd.DataFrame(self).filter(_SHOWN).dropna(axis="columns", how="all")
        words = table.select_dtypes(exclude="number").columns
        table[words] = table[words].astype(object).fillna("")
        return shown_rows(table, rows=_ROWS)

    def _other_columns(self) -> str:
        others = ", ".join(name for name in self.columns if name not in _SHOWN)
        return f"Other columns: {others}. To read a step in full, use transcript(around=STEP)."
