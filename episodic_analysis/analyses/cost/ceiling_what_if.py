"""What a cap on spend would have saved, and what it would have cost in successes."""

import math
from collections.abc import Iterable
from functools import partial
from numbers import Real
from typing import Any

import ibis
import pandas as pd
from ibis import _

from episodic_analysis.analyses.frames import fetch
from episodic_analysis.analyses.run_counts import counted_runs, why_empty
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
_ROUND_NUMBERS = ((1, 1.5, 2, 3, 4, 5, 7.5), (1, 2, 5), (1,))
_MAX_CAPS = 10
_ROUNDING_USD = 1e-9  # ten cents and twenty cents don't pass a cap of thirty
_FEW_RUNS = 20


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
    runs = counted_runs(log).select("run_id", "status", "cost_complete", "hit_ceiling")
    charges = log.spend.join(runs, "run_id").mutate(cost=_.cost_usd.fill_null(0))
    capped = charges.cost if phase is None else (charges.phase == phase).ifelse(charges.cost, 0)
    charges = charges.mutate(capped=capped)
    facts = _facts(charges)
    if not facts["largest"]:
        headline = why_empty(log, _why_no_costs(charges, phase))
        return Report(_TITLE, pd.DataFrame(columns=_COLUMNS), headline)
    table = _stopped(charges, chosen or _round_caps(facts["median"], facts["largest"]))
    if chosen is None:  # a higher cap that saves nothing is not worth a row
        table = table[(table.saved_usd > 0) | (table.index == 0)].reset_index(drop=True)
    table["saved_share"] = table.saved_usd / facts["spend_usd"]
    headline = _headline(table, "a run" if phase is None else f"on the {phase} phase")
    draw = partial(_chart, table, headline)
    return Report(_TITLE, table[_COLUMNS], headline, _notes(table, facts, phase), draw)


def _checked(caps: Any) -> list[float]:
    given = list(caps) if pd.api.types.is_list_like(caps) else [caps]
    if not given or not all(isinstance(cap, Real) and 0 <= float(cap) < math.inf for cap in given):
        raise EpisodicError(f"Caps are dollars, zero or more, as in caps=[1, 2.5]; got {caps!r}.")
    return sorted({float(cap) for cap in given})


def _round_caps(median: float, largest: float) -> list[float]:
    """From the last round number below the median, in the finest steps that make a short list."""
    powers = range(math.floor(math.log10(median)) - 1, math.floor(math.log10(largest)) + 1)
    for series in _ROUND_NUMBERS:
        numbers = [float(f"{number}e{power}") for power in powers for number in series]
        lowest = max(number for number in numbers if number < median * (1 - 1e-9))
        caps = [number for number in numbers if lowest <= number < largest * (1 - 1e-9)]
        if len(caps) <= _MAX_CAPS:
            break
    return caps


def _facts(charges: ibis.Table) -> dict[str, Any]:
    runs = charges.group_by("run_id", "cost_complete", "hit_ceiling").aggregate(
        cost=_.cost.sum(),
        capped=_.capped.sum(),
        in_totals=_.capped.sum(where=~_.is_call),
        unphased=_.cost.sum(where=_.phase.isnull()),
        unpriced=_.count(where=_.unpriced),
    )
    facts: dict[str, Any] = (
        runs.aggregate(
            runs=_.count(where=_.capped > 0),
            spend_usd=_.cost.sum(),
            median=_.capped.nullif(0).median(),
            largest=_.capped.max(),
            in_totals=_.in_totals.sum() / _.capped.sum().nullif(0),
            unphased=_.unphased.sum() / _.cost.sum().nullif(0),
            at_ceiling=_.count(where=_.hit_ceiling),
            incomplete=_.count(where=~_.cost_complete),
            unpriced=_.unpriced.sum(where=~_.cost_complete),
        )
        .to_pyarrow()
        .to_pylist()[0]
    )
    return facts


def _stopped(charges: ibis.Table, caps: list[float]) -> pd.DataFrame:
    so_far = ibis.cumulative_window(group_by="run_id", order_by="step")
    running = charges.select(
        "run_id",
        "status",
        "is_call",
        "capped",
        spent=_.capped.sum().over(so_far),
        later=_.cost.sum().over(ibis.window(group_by="run_id")) - _.cost.sum().over(so_far),
    )
    limits = ibis.memtable({"cap_usd": caps}, schema={"cap_usd": "float64"})
    limit = limits.cap_usd + _ROUNDING_USD
    passing = running.join(limits, [running.spent - running.capped <= limit, limit < running.spent])
    # The request that passes the cap is paid in full. A total stands for many, so it is cut.
    stops = passing.mutate(saved=_.later + _.is_call.ifelse(0, _.spent - _.cap_usd))
    most_saved = [_.saved.round(8).desc(), _.run_id]
    stops = stops.mutate(
        place=ibis.row_number().over(ibis.window(group_by="cap_usd", order_by=most_saved))
    )
    by_cap = stops.group_by("cap_usd").aggregate(
        saved_usd=_.saved.sum(),
        successes_lost=_.count(where=_.status == "succeeded"),
        runs_stopped=_.count(),
        unknown_outcomes=_.count(where=_.status.isin(["unknown", "running"])),
        example_run_id=_.run_id.max(where=_.place == 0),
    )
    table = pd.DataFrame({"cap_usd": caps}).merge(fetch(by_cap), how="left", on="cap_usd")
    counts = ["successes_lost", "runs_stopped", "unknown_outcomes"]
    table[counts] = table[counts].fillna(0).astype("int64")
    table["saved_usd"] = table.saved_usd.where(table.saved_usd > _ROUNDING_USD, 0.0)
    unknown = (table.successes_lost == 0) & (table.unknown_outcomes > 0)
    table["successes_lost"] = table.successes_lost.astype("Int64").mask(unknown)
    return table


def _why_no_costs(charges: ibis.Table, phase: str | None) -> str:
    priced = charges.filter(_.cost > 0).select("phase").distinct().to_pyarrow()["phase"]
    if phase is None or not len(priced):
        return "These logs give no run a cost of its own, so what a cap would save is unknown."
    others = sorted(name for name in priced.to_pylist() if name not in (None, phase))
    known = f"; there are costs for {listing(others, 8)}" if others else ""
    return f"These logs record no cost for a phase named {phase}{known}."


def _headline(table: pd.DataFrame, scope: str) -> str:
    """Name the cap that saves most, of those that save something at the least risk."""
    saving = table[table.saved_usd > 0]
    if saving.empty:
        lowest = table.sort_values("cap_usd").iloc[0]
        text = f"A cap of {usd(lowest.cap_usd)} or more {scope} would have saved nothing"
        loses = pd.notna(lowest.successes_lost) and lowest.successes_lost
        return f"{text}; the lowest would have lost {_lost(lowest)}." if loses else f"{text}."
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


def _notes(table: pd.DataFrame, facts: dict[str, Any], phase: str | None) -> list[str]:
    notes = [
        "A run stops, and fails, after the request that takes it past the cap. Nobody retries it,"
        " and the agent works no differently for having a cap."
    ]
    if facts["runs"] < _FEW_RUNS:
        notes.append(f"This rests on {plural(facts['runs'], 'run')}: too few to choose a cap by.")
    if table.unknown_outcomes.any():
        notes.append("Stopped runs of unknown outcome may be successes too: see with_outcomes.")
    if (facts["in_totals"] or 0) >= 0.01:
        notes.append(
            f"{percent(facts['in_totals'])} of this spend is logged only in totals, which are cut"
            " exactly at the cap. A real run would overshoot by part of a request, and save less."
        )
    if phase is not None and (facts["unphased"] or 0) >= 0.01:
        notes.append(f"{percent(facts['unphased'])} of spend has no phase, so no cap counts it.")
    if facts["at_ceiling"]:
        notes.append(
            f"{plural(facts['at_ceiling'], 'run')} already hit a ceiling. What a higher one would"
            " cost, or rescue, is not in the log."
        )
    if facts["incomplete"]:
        unpriced = f" ({plural(facts['unpriced'], 'unpriced call')})" if facts["unpriced"] else ""
        notes.append(
            f"The cost of {count(facts['incomplete'])} of the runs is incomplete{unpriced},"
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
