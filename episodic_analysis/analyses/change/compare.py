"""Did a change make things better or worse?"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from episodic_analysis.analyses.change import cohorts
from episodic_analysis.analyses.counted_runs import is_priced, why_empty
from episodic_analysis.analyses.statistics import permutation
from episodic_analysis.display import charts
from episodic_analysis.display.cells import cell
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import listing, plain, plural
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.totals import is_mostly_judged

FALSE_VERDICTS = 0.05
_MAX_UNPRICED = 0.2  # past this share of a side's runs, the rest may not represent it
_ROUNDING = 1e-6  # of a value: the margin that the tests leave for rounding, where nothing varies
_FIGURES = ("before", "after", "change", "adjusted_change", "low", "high")
# Runs that stop early leave the easy successes, and never reach the tools that fail.
_BIASED_BY_FAILURES = ("turns", "duration", "tool_error_rate")

_NO_OUTCOMES = "the logs don't say which runs succeeded (see with_outcomes)"
_FEW_OUTCOMES = "most runs of one side have no outcome (if the rest are a fair sample, select them)"


class _Metric(NamedTuple):
    """A ratio of sums over `runs`: of their column `total` to their column `count`."""

    words: str
    unit: str
    runs: pd.DataFrame
    withheld: str = ""


def compare(before: Log, after: Log) -> Report:
    """Did it get better or worse between two periods, prompts or models?

    One row a metric: `failure_rate`, `cost`, `turns`, `duration` and `tool_error_rate`, with its
    value `before` and `after`, the `change`, and a `verdict` of better, worse or unclear. Where
    both sides ran the same tickets, `adjusted_change` is the change ticket for ticket; otherwise
    it equals `change`. `low` and `high` bound it, and leave out zero exactly when there is a
    verdict. If nothing changed, the chance of any verdict is at most 5%.

    >>> log = ea.sample()
    >>> report = ea.compare(log.where(prompt_version="v41"), log.where(prompt_version="v42"))
    >>> report.table.set_index("metric").verdict["cost"]
    'worse'
    """
    require_logs(before)
    require_logs(after)
    logs = {"Before": before, "After": after}
    runs = {side: cohorts.runs_of(log) for side, log in logs.items()}
    none = "There are no finished runs to compare."
    empty = [f"{side}: {why_empty(logs[side], none)}" for side in logs if runs[side].empty]
    report = judge(*runs.values())
    return replace(report, notes=[*empty, *report.notes])


def judge(before: pd.DataFrame, after: pd.DataFrame) -> Report:
    """Compare two frames of `cohorts.runs_of`."""
    runs, overlap = cohorts.both_sides(before, after)
    paired, ticket_notes = cohorts.ticket_mix(runs)
    metrics, metric_notes = _metrics(runs)
    table = _table(metrics, paired)
    sizes = [int((runs["after"] == side).sum()) for side in (False, True)]
    gaps = _missing_verdicts(table, metrics) + _suppress_biased_verdicts(table, metrics)
    notes = [*overlap, *gaps, *ticket_notes, *cohorts.program_mix(runs), *metric_notes]
    for name in table.index[(table["verdict"] != "unclear") & paired]:
        notes += _tickets_that_moved(metrics[name], rose=table["verdict"][name] == "worse")
    if table["low"].notna().any():
        notes.append(
            f"{plural(sizes[0], 'run')} before, {sizes[1]:,} after. Cost is the "
            f"{metrics['cost'].words}; turns and duration are per run. If nothing changed, the "
            f"chance of any verdict is at most {FALSE_VERDICTS:.0%}. Unclear does not mean "
            "unchanged: the interval says how large a change could hide."
        )
    headline = _headline(table, metrics, sizes)
    table = table.reset_index(names="metric")
    adjusted = not np.allclose(table["change"], table["adjusted_change"], equal_nan=True)
    shown = ["metric", *(n for n in _FIGURES if adjusted or n != "adjusted_change"), "verdict"]
    return Report(
        "Before and after", table, headline, notes, lambda: _chart(table, metrics, headline), shown
    )


def _metrics(runs: pd.DataFrame) -> tuple[dict[str, _Metric], list[str]]:
    def ratio(keep: Any, total: Any, count: Any = 1) -> pd.DataFrame:
        rows = runs[["after", "ticket", "group"]].assign(total=total, count=count)
        kept: pd.DataFrame = rows[keep]
        return kept.astype({"total": float, "count": float}).dropna(subset=["total", "count"])

    succeeded, unknown = runs["status"] == "succeeded", runs["status"] == "unknown"
    known = (~unknown).groupby(runs["after"])
    has_outcomes = cohorts.is_graded(runs).all()
    graded = bool(has_outcomes and is_mostly_judged(known.sum(), known.size()).all())
    ungraded = _FEW_OUTCOMES if has_outcomes else _NO_OUTCOMES
    judged, good = ~(unknown & graded), succeeded | (unknown & (not graded))
    priced = is_priced(runs)
    unpriced = (~priced)[judged].groupby(runs["after"]).mean().max() > _MAX_UNPRICED
    ungraded_unit = "run" if good.all() else "finished run"
    cost_unit = "success" if graded else ungraded_unit
    metrics = {
        "failure_rate": _Metric(
            "failure rate",
            "share",
            ratio(judged & graded, ~succeeded),
            "" if graded else ungraded,
        ),
        "cost": _Metric(
            f"cost per {cost_unit}",
            "usd",
            ratio(judged & priced, runs["cost_usd"], good),
            "too many runs have an unknown cost" if unpriced and priced.any() else "",
        ),
        "turns": _Metric("turn count", "count", ratio(good, runs["turns"])),
        "duration": _Metric("duration", "ms", ratio(good, runs["active_ms"])),
        "tool_error_rate": _Metric(
            "tool error rate", "share", ratio(runs["calls"] > 0, runs["errors"], runs["calls"])
        ),
    }
    kept = "succeeded" if graded else "finished"
    note = f"Turns and duration are over the runs that {kept}. Cost includes what the rest spent."
    notes = [] if good[judged].all() else [note]
    left_out = {
        "Of unknown outcome, and counted only in the tool error rate": ~judged,
        "With an unknown cost, and left out of it": judged & ~priced & bool(priced.any()),
        "With a cost that is only a lower bound": judged & priced & runs["cost_complete"].eq(False),
    }
    notes += [f"{why}: {plural(n, 'run')}." for why, of in left_out.items() if (n := of.sum())]
    return metrics, notes


def _table(metrics: dict[str, _Metric], paired: bool) -> pd.DataFrame:
    test = permutation.within_groups if paired else permutation.between_groups
    rows: dict[str, dict[str, Any]] = {}
    tested = {}
    for name, metric in metrics.items():
        columns = (metric.runs[c].to_numpy() for c in ("total", "count", "after", "group"))
        total, count, after, group = columns
        row: dict[str, Any] = dict.fromkeys(_FIGURES, np.nan)
        row["verdict"] = "unclear"
        rows[name] = row
        for side, on in (("before", ~after), ("after", after)):
            row[side] = total[on].sum() / count[on].sum() if count[on].any() else np.nan
            row[f"runs_{side}"] = int(on.sum())
        row["change"] = row["adjusted_change"] = row["after"] - row["before"]
        row["unit"], is_rate = metric.unit, metric.unit == "share"
        if not metric.withheld and (difference := test(total, count, after, group, is_rate)):
            tested[name] = difference
            row["adjusted_change"] = difference.change if paired else row["change"]
    intervals = permutation.holm_intervals(list(tested.values()), FALSE_VERDICTS)
    for name, (low, high) in zip(tested, intervals, strict=True):
        rows[name]["verdict"] = "worse" if low > 0 else "better" if high < 0 else "unclear"
        limit = 1 if metrics[name].unit == "share" else np.inf
        rows[name]["low"], rows[name]["high"] = max(low, -limit), min(high, limit)
        if (row := rows[name])["verdict"] == "unclear":
            rounding = _ROUNDING * (max(row["before"], row["after"]) or 1)
            row |= {figure: 0.0 for figure in _FIGURES[2:] if abs(row[figure]) < rounding}
    return pd.DataFrame.from_dict(rows, orient="index")


def _missing_verdicts(table: pd.DataFrame, metrics: dict[str, _Metric]) -> list[str]:
    too_few = (
        f"too little data (each side needs {permutation.MIN_UNITS} independent runs or tickets)"
    )
    reasons: dict[str, list[str]] = {}
    for name in table.index[table["low"].isna()]:
        metric = metrics[name]
        absent = "no run has a value" if metric.runs.empty else too_few
        reasons.setdefault(metric.withheld or absent, []).append(metric.words)
    return [f"No verdict on {listing(names)}: {why}." for why, names in reasons.items()]


def _suppress_biased_verdicts(table: pd.DataFrame, metrics: dict[str, _Metric]) -> list[str]:
    names = [name for name in _BIASED_BY_FAILURES if table["verdict"][name] == "better"]
    if table["verdict"]["failure_rate"] != "worse" or not names:
        return []
    table.loc[names, ["low", "high"]], table.loc[names, "verdict"] = np.nan, "unclear"
    fell = listing(metrics[name].words for name in names)
    return [f"No verdict on {fell}: more runs fail, and failing sooner could explain the fall."]


def _tickets_that_moved(metric: _Metric, rose: bool) -> list[str]:
    """The tickets that did most to move a metric the way it went."""
    sums = metric.runs.groupby(["ticket", "after"])[["total", "count"]].sum()
    sums = sums[sums["count"] > 0]
    values = (sums["total"] / sums["count"]).unstack().reindex(columns=[False, True]).dropna()
    weight = sums["count"].groupby("ticket").min()
    pull = ((values[True] - values[False]) * weight * (1 if rose else -1)).round(9)
    pull = pull[pull > 0].sort_values(ascending=False, kind="stable")
    named = [
        f"{plain(ticket, 60)} ({_from_to(metric, values[False][ticket], values[True][ticket])})"
        for ticket in pull.index[:4]
    ]
    moved = listing([*named, *pull.index[4:]], limit=3)
    way = "rose" if rose else "fell"
    return [f"The {metric.words} {way} on {plural(len(pull), 'ticket')}: {moved}."] if named else []


def _from_to(metric: _Metric, before: float, after: float) -> str:
    return f"{cell(metric.unit, before)} to {cell(metric.unit, after)}"


def _headline(table: pd.DataFrame, metrics: dict[str, _Metric], sizes: list[int]) -> str:
    between = f"{plural(sizes[0], 'run')} before and {sizes[1]:,} after"
    if table["low"].isna().all():
        return f"Too little data for a verdict: {between}."
    found: dict[str, list[str]] = {"worse": [], "better": []}
    for name, row in table[table["verdict"] != "unclear"].iterrows():
        metric = metrics[str(name)]
        figures = _from_to(metric, row["before"], row["after"])
        if row["change"] * row["adjusted_change"] <= 0:
            figures = f"ticket for ticket, though {figures} overall"
        found[row["verdict"]].append(f"{metric.words} ({figures})")
    text = [f"{verdict.title()}: {listing(parts)}." for verdict, parts in found.items() if parts]
    return " ".join(text) or f"No clear difference between {between}."


def _chart(table: pd.DataFrame, metrics: dict[str, _Metric], title: str) -> Any:
    """The metrics have different units, so each is drawn as a share of its larger value."""
    size = table[["before", "after"]].max(axis=1)
    frame = table[["metric", "verdict", "runs_before", "runs_after"]].assign(
        metric=[
            f"{metrics[name].words}: {_from_to(metrics[name], before, after)}"
            for name, before, after in table[["metric", "before", "after"]].values
        ],
        change_share=table["adjusted_change"] / size,
        low_share=table["low"] / size,
        high_share=table["high"] / size,
    )
    return charts.intervals(
        frame[table["low"].notna()],
        label="metric",
        value="change_share",
        low="low_share",
        high="high_share",
        color="verdict",
        reference=0,
        title=title,
        axis="change, as a share of the larger value",
        tooltip=("runs_before", "runs_after"),
    )
