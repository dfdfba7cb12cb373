"""What a cap on spend would have saved, and what it would have cost in successes."""

import math
from collections.abc import Iterable
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.savings.charges import MIN_SHARE, ROUNDING_USD, Charges, under_caps
from episodic_analysis.analyses.savings.options import FEW_RUNS, ROUND_NUMBERS
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, listing, percent, plural, usd
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles

_TITLE = "What a cap would save"
_COLUMNS = [
    "cap_usd", "saved_usd", "saved_share", "successes_lost", "runs_stopped", "unknown_outcomes",
    "example_run_id",
]  # fmt: skip
_SERIES = (ROUND_NUMBERS, (1, 2, 5), (1,))
_MAX_CAPS = 10


@shows_titles
def ceiling_what_if(
    log: Log, caps: float | Iterable[float] | None = None, phase: str | None = None
) -> Report:
    """What if each run had been stopped once its spend, or its spend in `phase`, passed a cap?

    One row a cap, in dollars; by default, round ones from the median run to the largest.
    `saved_usd` is what the `runs_stopped` spent afterwards. `successes_lost` counts those that
    succeeded; it is unknown where there are none but some have `unknown_outcomes`.

    >>> ea.ceiling_what_if(ea.sample(), caps=[2]).table[["runs_stopped", "successes_lost"]]
       runs_stopped  successes_lost
    0             1               1
    """
    require_logs(log)
    chosen = None if caps is None else _checked(caps)
    charges = Charges(log, "phase", "unpriced")
    counts = True if phase is None else charges.rows.is_in("phase", phase)
    costs = charges.by_run(charges.cost * counts)
    if not (costs.any() and charges.spend_usd):
        headline = why_empty(log, _why_no_costs(charges, phase))
        return Report(_TITLE, pd.DataFrame(columns=_COLUMNS), headline)
    tried = chosen or _round_caps(float(np.median(costs[costs > 0])), costs.max())
    table = _stopped(charges, tried, counts)
    if chosen is None:  # a higher cap that saves nothing is not worth a row
        table = table[(table.saved_usd > 0) | (table.index == 0)].reset_index(drop=True)
    table["saved_share"] = table.saved_usd / charges.spend_usd
    headline = _headline(table, "a run" if phase is None else f"on the {phase} phase")
    draw = partial(_chart, table, headline)
    return Report(_TITLE, table[_COLUMNS], headline, _notes(table, charges, counts), draw)


def _checked(caps: Any) -> list[float]:
    given = list(caps) if pd.api.types.is_list_like(caps) else [caps]
    if not given or not all(isinstance(cap, Real) and 0 <= float(cap) < math.inf for cap in given):
        raise EpisodicError(f"Caps are dollars, zero or more, as in caps=[1, 2.5]; got {caps!r}.")
    return sorted({float(cap) for cap in given})


def _round_caps(median: float, largest: float) -> list[float]:
    """From the last round number below the median, in the finest steps that make a short list."""
    powers = range(math.floor(math.log10(median)) - 1, math.floor(math.log10(largest)) + 1)
    for series in _SERIES:
        numbers = [float(f"{number}e{power}") for power in powers for number in series]
        lowest = max(number for number in numbers if number < median * (1 - 1e-9))
        caps = [number for number in numbers if lowest <= number < largest * (1 - 1e-9)]
        if len(caps) <= _MAX_CAPS:
            break
    return caps


def _stopped(charges: Charges, caps: list[float], counts: np.ndarray | bool) -> pd.DataFrame:
    succeeded = charges.runs.is_in("status", "succeeded")
    undecided = charges.runs.is_in("status", "unknown", "running")
    rows = []
    for cap, (cost, stopped) in zip(
        caps, under_caps(charges, charges.cost, caps, counts), strict=True
    ):
        saved = charges.saved(cost)
        example = charges.example(np.where(stopped, saved, -1)) if stopped.any() else None
        rows.append(
            {
                "cap_usd": cap,
                "saved_usd": saved.sum(),
                "successes_lost": (stopped & succeeded).sum(),
                "runs_stopped": stopped.sum(),
                "unknown_outcomes": (stopped & undecided).sum(),
                "example_run_id": example,
            }
        )
    table = pd.DataFrame(rows)
    table["saved_usd"] = table.saved_usd.where(table.saved_usd > ROUNDING_USD, 0.0)
    unknown = (table.successes_lost == 0) & (table.unknown_outcomes > 0)
    table["successes_lost"] = table.successes_lost.astype("Int64").mask(unknown)
    return table


def _why_no_costs(charges: Charges, phase: str | None) -> str:
    priced = charges.rows["phase"].filter((charges.cost > 0) & charges.inside).unique()
    if phase is None or not len(priced):
        return "These logs give no run a cost of its own, so what a cap would save is unknown."
    others = sorted(name for name in priced.to_pylist() if name not in (None, phase))
    known = f"; there are costs for {listing(others, 8)}" if others else ""
    return f"These runs record no cost for a phase named {phase}{known}."


def _headline(table: pd.DataFrame, scope: str) -> str:
    """Name the cap that saves most, of those that save 1% or more at the least risk."""
    saving = table[table.saved_usd > 0]
    if saving.empty:
        lowest = table.sort_values("cap_usd").iloc[0]
        text = f"A cap of {usd(lowest.cap_usd)} or more {scope} would have saved nothing"
        loses = pd.notna(lowest.successes_lost) and lowest.successes_lost
        return f"{text}; the lowest would have lost {_lost(lowest)}." if loses else f"{text}."
    if saving.saved_share.max() < MIN_SHARE:
        first = usd(table.cap_usd.min())
        return f"No cap tried, from {first} {scope} up, would have saved 1% of spend."
    saving = saving[saving.saved_share >= MIN_SHARE]
    at_risk = saving.successes_lost.fillna(0) + saving.unknown_outcomes
    best = saving[at_risk == at_risk.min()].iloc[0]
    saved = f"{usd(best.saved_usd)} ({percent(best.saved_share)} of spend)"
    start = f"A cap of {usd(best.cap_usd)} {scope} would have saved {saved}"
    if pd.isna(best.successes_lost):
        stopped = plural(best.runs_stopped, "run")
        return f"{start} by stopping {stopped}; the successes lost are unknown."
    return f"{start} and lost {_lost(best)}."


def _lost(row: Any) -> str:
    if not row.successes_lost:
        return "no success"
    lost = plural(row.successes_lost, "success", "successes")
    return f"at least {lost}" if row.unknown_outcomes else lost


def _notes(table: pd.DataFrame, charges: Charges, counts: np.ndarray | bool) -> list[str]:
    notes = [
        "A run stops, and fails, after the request that takes it past the cap. Nobody retries it,"
        " and the agent works no differently for having a cap."
    ]
    rows, cost, capped = charges.rows, charges.cost, charges.cost * counts
    has_charges = np.bincount(charges.run, minlength=len(charges.runs)) > 0
    if (runs := np.count_nonzero(charges.by_run(capped))) < FEW_RUNS:
        notes.append(f"This rests on {plural(runs, 'run')}: too few to choose a cap by.")
    if table.unknown_outcomes.any():
        notes.append("Stopped runs of unknown outcome may be successes too: see with_outcomes.")
    if (in_totals := capped[~rows.is_true("is_call")].sum() / capped.sum()) >= MIN_SHARE:
        notes.append(
            f"{percent(in_totals)} of this spend is logged only in totals, which are cut"
            " exactly at the cap. A real run would overshoot by part of a request, and save less."
        )
    unphased = cost[~rows.has("phase")].sum() / cost.sum()
    if counts is not True and unphased >= MIN_SHARE:
        notes.append(f"{percent(unphased)} of spend has no phase, so no cap counts it.")
    if at_ceiling := (has_charges & charges.runs.is_true("hit_ceiling")).sum():
        notes.append(
            f"{plural(at_ceiling, 'run')} already hit a ceiling. What a higher one would"
            " cost, or rescue, is not in the log."
        )
    incomplete = has_charges & charges.runs.is_true("cost_complete", False)
    if incomplete.any():
        calls = (rows.is_true("unpriced") & incomplete[charges.run]).sum()
        unpriced = f" ({plural(calls, 'unpriced call')})" if calls else ""
        notes.append(
            f"The cost of {count(incomplete.sum())} of the runs is incomplete{unpriced},"
            " so a cap may save more, and stop more, than shown."
        )
    return notes


def _chart(table: pd.DataFrame, headline: str) -> Any:
    labels = [
        f"{usd(row.cap_usd)} cap stops {plural(row.runs_stopped, 'run')}"
        + ("" if pd.isna(row.successes_lost) else f", loses {_lost(row)}")
        for row in table.itertuples()
    ]
    return charts.bars(
        table.assign(cap=labels),
        label="cap",
        value="saved_usd",
        title=headline,
        axis="Saved (USD)",
        tooltip=("saved_share", "unknown_outcomes", "example_run_id"),
        top=len(table),
        sort=False,
    )
