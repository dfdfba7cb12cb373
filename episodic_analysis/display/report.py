"""What every analysis returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from episodic_analysis.display import markup
from episodic_analysis.display.grid import table_html, table_text
from episodic_analysis.display.specs import titled
from episodic_analysis.display.words import plain


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """An answer: a headline, a chart, a pandas table that is sorted and unrounded, and notes.

    `draw` builds the chart when it is wanted, and returns None if there is nothing to draw.
    `shown` names the columns to display, where the table has more than fit.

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

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", plain(self.title))
        object.__setattr__(self, "headline", plain(self.headline))
        object.__setattr__(self, "notes", tuple(plain(note) for note in self.notes))

    def chart(self) -> Any:
        """The Altair chart. With nothing to draw, it holds the headline alone."""
        from episodic_analysis.display import charts, renderer

        drawn = self.draw() if self.draw else None
        return renderer.ready(charts.message(self.headline) if drawn is None else drawn)

    def __repr__(self) -> str:
        parts = [f"{self.title}\n{self.headline}", table_text(self._visible()), *self._note_text()]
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

        lead = both(f"{self.title}\n{self.headline}", markup.lead(self.title, self.headline))
        outputs: list[tuple[str, Any]] = [("headline", lead)]
        if self.draw and (drawn := self.draw()) is not None:
            from altair import Undefined

            from episodic_analysis.display.renderer import ready

            if drawn.title == titled(self.headline)["title"]:  # the headline is just above
                drawn.title = Undefined
            outputs.append(("chart", ready(drawn)))
        if text := table_text(self._visible()):
            outputs.append(("table", both(text, table_html(self._visible()))))
        outputs += [("notes", both(t, markup.notes(list(self.notes)))) for t in self._note_text()]
        return outputs

    def _visible(self) -> pd.DataFrame:
        names = [name for name in dict.fromkeys([*self.shown, "unit"]) if name in self.table]
        return self.table[names] if self.shown else self.table

    def _note_text(self) -> list[str]:
        return ["\n".join(f"- {note}" for note in self.notes)] if self.notes else []
