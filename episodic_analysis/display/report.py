"""What every analysis returns."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pandas as pd

from episodic_analysis.display import markup
from episodic_analysis.display.grid import first_row, runs_shown, short_id, table_html, table_text
from episodic_analysis.display.shown_rows import ShownRows, shown_rows
from episodic_analysis.display.specs import figure, layer, renamed, titled
from episodic_analysis.display.words import plain

DISTINCT_ID = 8  # characters. A shorter run id could be any word or number.


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """An answer: a headline, a chart, a pandas table that is sorted and unrounded, and notes.

    `draw` builds the chart when it is wanted, and returns None if there is nothing to draw.
    `shown` names the columns to display, where the table has more than fit. Given run ids, `titles`
    reads their titles, which the display puts beside the runs that it names.

    >>> import pandas as pd
    >>> ea.Report("Cost", pd.DataFrame({"phase": ["execute"], "cost_usd": [1.5]}), "It is cheap.")
    Cost
    It is cheap.
    <BLANKLINE>
    phase     cost
    execute  $1.50
    """

    title: str
    table: pd.DataFrame
    headline: str
    notes: Sequence[str] = ()
    draw: Callable[[], Any] | None = None
    shown: Sequence[str] = ()
    titles: Callable[[list[str]], Mapping[str, str]] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", plain(self.title))
        object.__setattr__(self, "headline", plain(self.headline))
        object.__setattr__(self, "notes", tuple(plain(note) for note in self.notes))

    @classmethod
    def of(
        cls,
        title: str,
        rows: Any,
        headline: str,
        empty: str = "There are no rows.",
        *,
        draw: Callable[[pd.DataFrame], Any] | None = None,
    ) -> "Report":
        """A report on a query of your own. `rows` is an Ibis table or a data frame.

        Each `{column}` in `headline` is filled in from the first row, with its unit. With no rows,
        the headline is `empty`. `draw` is given the rows, if there are any, and returns a chart.

        >>> import pandas as pd
        >>> rows = pd.DataFrame({"tool": ["Bash", "Read"], "cost_usd": [1.5, 0.2]})
        >>> ea.Report.of("Cost", rows, "{tool} cost {cost_usd}.").headline
        'Bash cost $1.50.'
        >>> ea.Report.of("Cost", rows.head(0), "{tool} cost {cost_usd}.", "No calls.").headline
        'No calls.'
        """
        table = rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
        if table.empty:
            return cls(title, table, empty)
        first = first_row(table)
        return cls(title, table, headline.format_map(first), draw=draw and partial(draw, table))

    def chart(self) -> Any:
        """The Altair chart. With nothing to draw, it holds the headline alone."""
        from episodic_analysis.display.renderer import ready

        drawn = self._drawn()
        if drawn is None:
            drawn = figure([layer([], {"type": "text"}, {})], self.headline, height=1)
        return ready(drawn)

    def __repr__(self) -> str:
        table = table_text(self._rows, self._titles)
        parts = [f"{self.title}\n{self._titled_headline()}", table, *self._note_text()]
        return "\n\n".join(filter(None, parts))

    def _ipython_display_(self) -> None:
        """Show several outputs, because a single one would show its HTML and hide the chart."""
        from IPython.core.getipython import get_ipython
        from IPython.display import display

        if not hasattr(get_ipython(), "kernel"):  # a terminal
            print(self)
            return
        for part, shown in self._outputs():
            display(shown, raw=part != "chart")  # type: ignore[no-untyped-call]

    def _outputs(self) -> list[tuple[str, Any]]:
        def both(text: str, html: str) -> dict[str, str]:
            return {"text/plain": text, "text/html": markup.output(html)}

        headline, table = self._titled_headline(), self._rows
        lead = both(f"{self.title}\n{headline}", markup.lead(self.title, headline))
        outputs: list[tuple[str, Any]] = [("headline", lead)]
        if (drawn := self._drawn()) is not None:
            from altair import Undefined

            from episodic_analysis.display.renderer import ready

            chart = ready(drawn)
            if chart.title == titled(self.headline)["title"]:  # the headline is just above
                chart.title = Undefined
            outputs.append(("chart", chart))
        if text := table_text(table, self._titles):
            outputs.append(("table", both(text, table_html(table, self._titles))))
        outputs += [("notes", both(t, markup.notes(list(self.notes)))) for t in self._note_text()]
        return outputs

    def _drawn(self) -> Any:
        """The chart. Where its bars are runs, their labels have the titles."""
        drawn = self.draw() if self.draw else None
        if not isinstance(drawn, dict) or "run_id" not in self.table:
            return drawn
        names = {run_id: f"{short_id(run_id)}: {title}" for run_id, title in self._titles.items()}
        return renamed(drawn, names)

    @cached_property
    def _rows(self) -> ShownRows:
        return shown_rows(self._visible(), self.headline)

    @cached_property
    def _titles(self) -> Mapping[str, str]:
        """The titles of the runs in the rows that are shown."""
        ids = runs_shown(self._rows)
        return self.titles(ids) if self.titles and ids else {}

    def _titled_headline(self) -> str:
        """The headline, with a title after each run id."""
        ids = [re.escape(run_id) for run_id in self._titles if len(run_id) >= DISTINCT_ID]
        if not ids:
            return self.headline
        named = re.compile(rf"(?<![\w-])({'|'.join(ids)})(?![\w-])")
        return named.sub(lambda found: f'{found[0]} ("{self._titles[found[0]]}")', self.headline)

    def _visible(self) -> pd.DataFrame:
        names = [name for name in dict.fromkeys([*self.shown, "unit"]) if name in self.table]
        return self.table[names] if self.shown else self.table

    def _note_text(self) -> list[str]:
        return ["\n".join(f"- {note}" for note in self.notes)] if self.notes else []
