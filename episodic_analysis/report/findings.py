"""A `Report` as the page shows it: a few rows, one picture of them, and few runs to open."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from markupsafe import Markup

from episodic_analysis.display.chart_rows import field_name
from episodic_analysis.display.grid import table_html
from episodic_analysis.display.report import Report
from episodic_analysis.display.shown_rows import EXAMPLE, ROWS, ShownRows, shown_rows
from episodic_analysis.report.named_runs import NamedRuns
from episodic_analysis.report.outputs import chart

_ROWS = 5
_FOLDED_RUNS = 20  # rows. Each run's title has to be read from its log.


@dataclass(frozen=True, eq=False)
class Finding:
    report: Report
    is_long: bool = False  # whether to show as many rows as a notebook does

    @cached_property
    def is_empty(self) -> bool:
        """Whether the logs lack the grouping or the costs, so that the headline says it all."""
        table = self.report._visible()
        amounts = table.filter(regex=r"^cost_usd$|tokens$|^successes$")
        if self.report.title.startswith("Cost by") and amounts.isna().all(axis=None):
            return True
        is_nameless = len(table) == 1 and bool(table.iloc[0, :1].isna().all())
        return table.empty or (is_nameless and self._drawn is None)

    @cached_property
    def rows(self) -> ShownRows:
        """A run that is named gets a place on the page, so only the main rows have an example."""
        table, headline = self.report._visible(), self.report.headline
        top, folded, left_out, named = shown_rows(table, headline, ROWS if self.is_long else _ROWS)
        if EXAMPLE in top:
            is_main = np.isin(range(len(top)), [0, *named])
            top = top.assign(**{EXAMPLE: top[EXAMPLE].where(is_main)})
        if "run_id" in folded:
            folded, left_out = folded[:_FOLDED_RUNS], left_out + len(folded[_FOLDED_RUNS:])
        return ShownRows(top, folded, left_out, named)

    def html(self, runs: NamedRuns) -> Markup:
        """Bars of a column that the table has are drawn in the table, and not a second time."""
        drawn, top = self._drawn, self.rows.top
        value = _bar_field(drawn)
        bars = next((name for name in map(str, top) if field_name(name) == value), None)
        is_single = len(top) == 1 and value is not None  # a single bar compares nothing
        titles = runs.titles if runs.links else self.report._titles
        table = Markup(table_html(self.rows, titles, runs.links, None if is_single else bars))
        is_of_runs = value is not None and drawn["layer"][0]["encoding"]["y"]["field"] == "run_id"
        if drawn is None or bars or is_single or is_of_runs:  # the table has titles and links
            return table
        return chart(drawn, titled=False) + table

    @cached_property
    def _drawn(self) -> Any:
        return self.report.draw() if self.report.draw and len(self.report.table) else None


def _bar_field(drawn: Any) -> str | None:
    """What the horizontal bars measure, if this is one of our charts of them."""
    if not isinstance(drawn, dict) or "layer" not in drawn:
        return None
    mark, encoding = drawn["layer"][0]["mark"], drawn["layer"][0]["encoding"]
    is_bars = mark["type"] == "bar" and encoding["y"]["type"] == "nominal"
    return encoding["x"]["field"] if is_bars and "x2" not in encoding else None
