"""How have runs, errors, cost and latency changed over time?"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import ibis
import numpy as np
import pandas as pd
from ibis import _

from episodic_analysis.analyses.frames import TIMES, fetch, largest_first, top
from episodic_analysis.analyses.grouping import group_name, with_names
from episodic_analysis.analyses.sample_sizes import is_rough, rough_note
from episodic_analysis.archive.storage.batches import COUNTS
from episodic_analysis.archive.storage.catalog import Contents
from episodic_analysis.archive.storage.ibis_tables import day_of, stored
from episodic_analysis.display import charts
from episodic_analysis.display.cells import cell
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import percent, plural, usd
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.schema import TOKENS
from episodic_analysis.selection.origin import connect
from episodic_analysis.selection.totals import is_mostly_judged
from episodic_analysis.tables.status import JUDGED, SILENCE_MINUTES

_KEYS = (*TIMES, "phase", "tool", "model")
_SHOWN = [
    "runs", "failure_rate", "tool_calls", "errors", "error_rate", "tokens", "cost_usd", "p50_ms",
    "p95_ms",
]  # fmt: skip
_MEASURES = {
    "cost_usd": "cost",
    "tokens": "tokens",
    "errors": "tool errors",
    "tool_calls": "tool calls",
    "llm_calls": "model calls",
    "runs": "runs",
}
_COLUMNS = [*_SHOWN, "events", "llm_calls", "unpriced_calls", *TOKENS, "timed", "p95_is_rough"]


def trends(contents: Contents, by: str | Sequence[str], tz: str) -> Report:
    keys = list(dict.fromkeys(map(str, by if isinstance(by, list | tuple) else [by])))
    if not keys or any(key not in _KEYS for key in keys) or {"tool", "model"} <= set(keys):
        raise EpisodicError(
            f"Can't give trends by {by!r}. Choose from: {', '.join(_KEYS)}, or several of them "
            "(but not tool with model)."
        )
    rows = _rows(contents, keys, tz)
    table = _totals(rows, keys).merge(_latencies(rows, keys), on=keys, how="left")
    table["p95_is_rough"] = is_rough(table["timed"].fillna(0))
    table = largest_first(table[[*keys, *_COLUMNS]], [_measure(table), "runs"], keys)
    pruned = rows.filter(_.final).day.max().execute()
    headline = _headline(table, keys)
    return Report(
        f"Trends by {' and '.join(keys)}",
        table,
        headline,
        _notes(table, keys, tz, pruned) if len(table) else [],
        lambda: _chart(table, keys, headline, pruned),
        [*keys, *(name for name in _SHOWN if table[name].notna().any())],
    )


def _rows(contents: Contents, keys: list[str], tz: str) -> ibis.Table:
    """The roll-ups, with their run's outcome. `member` is the run, where it counts in the group."""
    backend = connect()
    rollups, ledger = (stored(contents, kind, backend) for kind in ("rollups", "ledger"))
    silent = ledger.ended_at <= datetime.now(UTC) - timedelta(minutes=SILENCE_MINUTES)
    judged = ledger.status.isin(JUDGED) | ((ledger.status == "running") & silent.fill_null(True))
    outcomes = ledger.select(
        "counted", run_id=_.id, judged=judged, succeeded=_.status == "succeeded"
    )
    starts = rollups.group_by("run_id").agg(start=_.at.min())
    rows = rollups.join(outcomes.join(starts, "run_id"), "run_id")
    rows = rows.mutate(day=day_of(rows.at, tz, backend))
    # Grouped only by time, a run counts once, when it began, so that the runs add up.
    counts = rows.counted & (rows.at.identical_to(rows.start) | bool(set(keys) - set(TIMES)))
    rows = rows.mutate(
        week=_.day.truncate("W").cast("date"), member=counts.ifelse(rows.run_id, None)
    )
    if "model" in keys:
        return rows.filter(_.unpriced_calls.notnull() | _.llm_calls.notnull())
    return rows.filter(_.tool_calls.notnull()) if "tool" in keys else rows


def _totals(rows: ibis.Table, keys: list[str]) -> pd.DataFrame:
    groups = rows.group_by(keys).agg(
        runs=_.member.nunique(),
        judged=_.member.nunique(where=_.judged),
        succeeded=_.member.nunique(where=_.succeeded),
        **{name: _[name].sum() for name in ("cost_usd", *COUNTS)},
    )
    table = fetch(groups).astype(dict.fromkeys(("cost_usd", *COUNTS), float))
    if "phase" in keys:  # a run's start and end are in no phase, which is not worth a row
        table = table.dropna(how="all", subset=["phase", "tool_calls", "unpriced_calls"])
    # Next to a phase, tool or model, the runs' failure rate would be mistaken for its own.
    judged = table["judged"] if set(keys) <= set(TIMES) else np.nan
    failure_rate = (judged - table["succeeded"]) / judged
    table["failure_rate"] = failure_rate.where(is_mostly_judged(judged, table["runs"]))
    table["tokens"] = table[list(TOKENS)].sum(axis=1, min_count=1)
    # Some logs mark only their failures, which would give a rate of 100%.
    rated = table["failed"] + table["worked"]
    has_rate = (table["worked"] > 0) | (rated + table["refused"] == table["tool_calls"])
    table["errors"] = table["failed"]  # format 1 counted refusals among the errors
    table["error_rate"] = (table["failed"] / rated).where(has_rate)
    for name, other in (("tool_calls", "model"), ("llm_calls", "tool"), ("unpriced_calls", "tool")):
        table[name] = table[name] if other in keys else table[name].fillna(0).astype(int)
    return table


def _latencies(rows: ibis.Table, keys: list[str]) -> pd.DataFrame:
    """Percentiles interpolated as NumPy's are, from how many calls took each latency."""
    ms, calls = ("model_ms", "llm_calls") if "model" in keys else ("tool_ms", "tool_calls")
    counts = rows.drop_null(ms).group_by([*keys, ms]).agg(calls=_[calls].sum().cast("int64"))
    steps = fetch(counts.order_by(ms))
    groups = steps.groupby(keys, dropna=False, as_index=False)
    table: pd.DataFrame = groups.agg(timed=("calls", "sum"))
    found = np.empty((len(table), 2))
    for number, own in steps.groupby(groups.ngroup()):
        reached, values = own["calls"].cumsum().to_numpy(), own[ms].to_numpy()
        rank = np.array([0.5, 0.95]) * (reached[-1] - 1)
        low, high = (
            values[reached.searchsorted(r, "right")] for r in (np.floor(rank), np.ceil(rank))
        )
        found[number] = low + (high - low) * (rank % 1)
    return table.assign(p50_ms=found[:, 0], p95_ms=found[:, 1])


def _measure(table: pd.DataFrame) -> str:
    """The first of `_MEASURES` that the table has any of."""
    return next((name for name in _MEASURES if table[name].any()), "runs")


def _headline(table: pd.DataFrame, keys: list[str]) -> str:
    if table.empty:
        return f"The archive has nothing to show by {' and '.join(keys)}."
    measure = _measure(table)
    if names := [key for key in keys if key not in TIMES]:
        sums = table.groupby(names, dropna=False, as_index=False)[[measure]].sum()
        if not (most := top(sums.dropna(how="all", subset=names), measure)):
            return f"The archived {_MEASURES[measure]} can't be divided by {' and '.join(names)}."
        share = percent(most[measure] / sums[measure].sum())
        return f"Over all time, {group_name(most, names)} has {share} of the {_MEASURES[measure]}."
    cost, time = table["cost_usd"].sum(min_count=1), keys[0]
    said = plural(table["runs"].sum(), "run") + ("" if pd.isna(cost) else f" cost {usd(cost)}")
    dated = table.dropna(subset=time)
    if len(dated) < 2 or not (peak := top(dated, measure)):
        return f"{said}, {'with no times logged' if dated.empty else f'in one {time}'}."
    first, at, last = (f"{x:%Y-%m-%d}" for x in (dated[time].min(), peak[time], dated[time].max()))
    span, on = ("in the weeks of", "in that of") if time == "week" else ("from", "on")
    most_of = f"{_MEASURES[measure]} peaked {on} {at}, at {cell(measure, peak[measure])}"
    return f"{said} {span} {first} to {last}; {most_of}."


def _notes(table: pd.DataFrame, keys: list[str], tz: str, pruned: Any) -> list[str]:
    timed = "model calls" if "model" in keys else "tool calls"
    notes = [f"Percentiles are of {timed}, to within 1%."] if table["timed"].any() else []
    if set(keys) & set(TIMES):
        week_start = " A week starts on Monday." if "week" in keys else ""
        notes.append(f"Days are in {tz}.{week_start}")
    if not pd.isna(pruned):
        notes.append(f"Events have expired up to {pruned:%Y-%m-%d}; their roll-ups are all here.")
    if unpriced := table["unpriced_calls"].sum():
        notes.append(f"The cost leaves out {plural(unpriced, 'unpriced call')}.")
    return notes + rough_note(table, keys)


def _chart(table: pd.DataFrame, keys: list[str], title: str, pruned: Any) -> Any:
    rest, measure = [key for key in keys if key not in TIMES], _measure(table)
    named = with_names(table, rest)
    style: dict[str, Any] = {"value": measure, "axis": _MEASURES[measure], "tooltip": _SHOWN}
    if not (time := next((key for key in keys if key in TIMES), None)):
        return charts.bars(named, label="group", title=title, **style)
    if "tool" in keys and table["error_rate"].any():
        # A chart has room for few lines, and takes the first.
        worst = table.groupby(named["group"])["errors"].transform("sum")
        named = named.loc[worst.sort_values(ascending=False, kind="stable").index]
        style |= {"value": "error_rate", "axis": "error rate", "line": True}
    rules = [] if pd.isna(pruned) else [(pruned, "only roll-ups up to here")]
    color = "group" if rest else None
    return charts.over_time(named, time=time, color=color, rules=rules, title=title, **style)
