"""What is new or grew since a baseline. Figures are per run, so unequal periods compare fairly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from episodic_analysis.analyses.frames import TIMES, Row, largest_first, top
from episodic_analysis.analyses.grouping import BARS, group_name, listed, with_names
from episodic_analysis.display import charts
from episodic_analysis.display.cells import cell, unit_of
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, plural, usd


@dataclass(frozen=True)
class Measure:
    """A column that is divided by the number of runs, and the words that describe it."""

    column: str
    quotient: str  # the column that holds the result
    unit: str  # what follows a value in a sentence
    axis: str
    whole: str | None = None  # what the sum over all rows is called, if the rows add up
    new: str = "is new"
    unchanged: str = "nothing is new and nothing grew per run"
    beside: Sequence[str] = ()  # more columns of the baseline to keep
    name: Callable[[Row, Sequence[str]], str] = group_name

    @property
    def earlier(self) -> str:
        return f"baseline_{self.quotient}"

    @property
    def change(self) -> str:
        return f"change_{self.quotient}"

    def span(self, before: float, now: float) -> str:
        return f"from {cell(self.quotient, before)} to {self.value(now)}"

    def value(self, now: float) -> str:
        return f"{cell(self.quotient, now)} {self.unit}"


def against(
    report: Report,
    runs: int,
    before: pd.DataFrame,
    runs_before: int,
    keys: Sequence[str],
    measure: Measure,
) -> Report:
    """Add the baseline's figures to a report's table, and the change to its headline and chart."""
    now, was, keys = measure.quotient, measure.earlier, list(keys)
    table = report.table.assign(**{now: _per_run(report.table[measure.column], runs)})
    earlier = before[keys].assign(
        **{f"baseline_{column}": before[column] for column in measure.beside},
        **{was: _per_run(before[measure.column], runs_before)},
    )
    # No day of the baseline is a day of the log, so such rows have nothing to be compared with.
    matches = bool(runs_before) and not {*TIMES, "run_id"} & set(keys)
    matched = earlier if matches else earlier.head(0)
    table = table.merge(matched, on=keys, how="left", indicator="_found")
    table[was] = table[was].mask((table.pop("_found") == "left_only") & matches, 0.0)
    table[measure.change] = table[now] - table[was]
    is_new = (table[was] == 0) & (table[now] > 0)
    table["is_new"] = is_new.astype("boolean").mask(table[measure.change].isna())
    report = replace(report, table=table, shown=[*report.shown, now, was, "is_new"])
    if not runs:
        return report
    if not runs_before:
        return replace(report, notes=["The baseline has no runs to compare with.", *report.notes])

    findings = _risen(table, keys, measure)
    if spending := _spending(table, before, earlier[was], measure):
        findings[:1] = ["; ".join([spending, *(f for f in findings[:1] if f != measure.unchanged)])]
    else:
        findings += _total_change(table[now], earlier[was], measure)
    sentence = f"Against the baseline, {findings[0]}." if findings else ""
    notes = [f"Also against the baseline: {'; '.join(findings[1:])}."] if findings[1:] else []
    notes.append(
        f"The baseline has {plural(runs_before, 'run')} to compare with these {count(runs)}. "
        "Use compare to test whether a change is more than chance."
    )
    gone = matched.merge(table[keys], on=keys, how="left", indicator="_found")
    if len(gone := gone[(gone["_found"] == "left_only") & (gone[was] > 0)]):
        notes.append(f"Only in the baseline: {listed(gone, keys, 3, measure.name)}.")
    is_drawn = matches and (table[now] > 0).any()
    return replace(
        report,
        headline=f"{report.headline} {sentence}",
        notes=[*notes, *report.notes],
        draw=(lambda: _chart(table, keys, measure, sentence)) if is_drawn else report.draw,
    )


def _per_run(amounts: "pd.Series[Any]", runs: int) -> "pd.Series[float]":
    return amounts.astype(float) / (runs or float("nan"))


def _spending(
    table: pd.DataFrame, before: pd.DataFrame, per_run: "pd.Series[float]", measure: Measure
) -> str:
    """More runs raise the bill though each costs the same, so give the total and the per run."""
    if unit_of(measure.column) != "usd":
        return ""
    sums = before["cost_usd"], table["cost_usd"], per_run, table[measure.quotient]
    if any(costs.isna().all() for costs in sums):
        return ""
    was, now, was_each, now_each = (usd(costs.sum()) for costs in sums)
    total = f"stayed at {now}" if was == now else f"went from {was} to {now}"
    each = f"stayed at {now_each}" if was_each == now_each else f"from {was_each} to {now_each}"
    if was == now and was_each != now_each:
        each = f"went {each}"
    return f"the total {total} and the cost per run {each}"


def _total_change(
    now: "pd.Series[float]", before: "pd.Series[float]", measure: Measure
) -> list[str]:
    if not measure.whole or (now.empty and before.empty):
        return []
    if any(len(side) and side.isna().all() for side in (now, before)):
        return []
    if measure.value(before.sum()) == measure.value(now.sum()):
        return [f"{measure.whole} stayed at {measure.value(now.sum())}"]
    return [f"{measure.whole} went {measure.span(before.sum(), now.sum())}"]


def _risen(table: pd.DataFrame, keys: list[str], measure: Measure) -> list[str]:
    """The old row that grew most and the largest new one, the greater change first."""
    is_new, text = table["is_new"].fillna(False), []
    if grown := top(table[~is_new], measure.change):
        span = measure.span(grown[measure.earlier], grown[measure.quotient])
        text.append(f"{measure.name(grown, keys)} rose {span}")
    if new := top(table[is_new], measure.change):
        more = f" (one of {count(is_new.sum())} such)" if is_new.sum() > 1 else ""
        value = measure.value(new[measure.quotient])
        leads = not grown or new[measure.change] > grown[measure.change]
        text.insert(0 if leads else 1, f"{measure.name(new, keys)} {measure.new}{more}, at {value}")
    if not text and table[measure.change].notna().any():
        return [measure.unchanged]
    return text


def _chart(table: pd.DataFrame, keys: list[str], measure: Measure, title: str) -> Any:
    table = table[(table[measure.quotient] > 0) | (table[measure.earlier] > 0)]
    rows = largest_first(table, [measure.quotient], keys).head(BARS)
    return charts.bars(
        with_names(rows, keys),
        label="group",
        value=measure.quotient,
        baseline=measure.earlier,
        title=title,
        axis=measure.axis,
        tooltip=[measure.column, "example_run_id"],
    )
