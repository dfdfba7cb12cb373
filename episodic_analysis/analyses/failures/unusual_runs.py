"""Runs that stand apart from runs like them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import ibis
import pandas as pd
from ibis import _

from episodic_analysis.analyses.counted_runs import counted_frame, is_priced, why_empty
from episodic_analysis.analyses.failures.peers import MIN_RUNS_TO_JUDGE, against_peers
from episodic_analysis.analyses.frames import fetch, is_among, largest_first
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, listing, percent, plain, plural, usd
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.tables.loops import MIN_LOOP_REPEATS

_TITLE = "Unusual runs"
_COLUMNS = [
    "run_id", "ticket", "status", "reason", "value", "usual", "unit", "times_usual", "finding",
    "compared_with", "file", "line",
]  # fmt: skip
_SHOWN = ("run_id", "ticket", "status", "finding", "compared_with", "file", "line")
_OF_RUNS = ["run_id", "ticket", "status", "source", "turns", "tool_calls", "file", "line"]
_MIN_EXTRA_STEPS = 5
_USUAL_LOOP_RATIO, _NOTABLE_RATIO = 2, 4
_LARGE_SHARE = 0.25


@shows_titles
def unusual_runs(log: Log) -> Report:
    """Which runs looped, took far more steps than runs like them, or cost far more?

    One row a run, furthest from usual first. `reason` is "loop", "steps" or "cost", or "share" for
    a run that may differ by chance but took a quarter of the cost. `value` is the run's, in `unit`,
    and `usual` the median of the runs that it is `compared_with`. `finding` says all that stands
    out about it. `file` and `line` are where the loop, or else the run, starts.

    >>> ea.unusual_runs(ea.sample()).table.reason.tolist()
    ['loop', 'cost']
    """
    require_logs(log)
    runs, labels = _runs(log)
    measures = _with_large_shares(measured(runs, labels), runs)
    table = _one_row_a_run(measures[measures.apart].join(runs), labels)
    if runs.empty:
        headline = why_empty(log, "These runs are warm-ups or interleave, so none can be judged.")
        return Report(_TITLE, table, headline)
    judged = set(measures.reason[measures.usual.notna() | (measures.reason == "loop")])
    headline = _headline(table, runs, judged)
    draw = partial(
        charts.bars,
        table,
        label="run_id",
        value="times_usual",
        color="reason",
        title=headline,
        axis="Times the usual for runs like it",
        tooltip=("finding", "compared_with"),
        other=False,
    )
    return Report(_TITLE, table, headline, _notes(runs, measures, judged), draw, _SHOWN)


def measured(runs: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """One row a run and `reason` that it has a value for, with the index of `runs`."""
    # A run that failed early is no measure of what the work takes.
    whole = runs.status.isin(["succeeded", "unknown"])
    in_turns = runs.turns.count() >= (runs.tool_calls > 0).sum() / 2
    unit, length = ("turns", runs.turns) if in_turns else ("tool calls", runs.tool_calls)
    steps = against_peers(runs, length, whole, labels)
    steps["apart"] &= steps.value - steps.usual >= _MIN_EXTRA_STEPS
    repeats = against_peers(runs, runs.repeats, runs.repeats.notna(), labels)
    repeats["apart"] = (repeats.value >= MIN_LOOP_REPEATS) & ~(
        repeats.times_usual < _USUAL_LOOP_RATIO
    )
    cost = against_peers(runs, runs.cost_usd, whole, labels)
    measures = [
        repeats.assign(reason="loop", unit="calls"),
        steps.assign(reason="steps", unit=unit),
        cost.assign(reason="cost", unit="usd"),
    ]
    return pd.concat(measures).dropna(subset="value")


def _with_large_shares(measures: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Chance or not, one run that takes this much of the bill is worth opening."""
    share = measures.value / runs.known_usd.sum()
    is_large = (measures.reason == "cost") & (share >= _LARGE_SHARE) & measures.usual.notna()
    is_large &= ~measures.index.isin(measures.index[measures.apart])
    reason = measures.reason.mask(is_large, "share")
    return measures.assign(share=share, reason=reason, apart=measures.apart | is_large)


def _runs(log: Log) -> tuple[pd.DataFrame, dict[str, str]]:
    """One row a run, and the columns that hold its labels, whose own names may clash with ours."""
    runs = counted_frame(log)
    # A label whose values seldom repeat, such as a request's id, says nothing of a run's kind.
    kinds = [name for name in log.labels if 1 < runs[name].nunique() <= runs[name].count() / 2]
    labels = {f"label_{place}": name for place, name in enumerate(kinds)}
    frame = runs[_OF_RUNS].assign(
        model=runs.main_model,
        known_usd=runs.cost_usd,
        cost_usd=runs.cost_usd.where(is_priced(runs)),
        **{column: runs[name] for column, name in labels.items()},
    )
    frame = frame.merge(fetch(_longest_repeats(log)), on="run_id", how="left")
    hashed = fetch(log.tool_calls.filter(_.args_hash.notnull()).select("run_id").distinct())
    frame["repeats"] = frame.repeats.fillna(1).where(is_among(frame.run_id, hashed.run_id))
    return frame, labels


def _longest_repeats(log: Log) -> ibis.Table:
    """One row a run that repeated a call: its most `repeats` and where they start, and `polls`."""
    calls = log.tool_calls.filter(_.repeats.notnull() | _.polls.notnull())
    longest = ibis.window(group_by="run_id", order_by=[_.repeats.fill_null(0).desc(), _.step])
    calls = calls.mutate(
        place=ibis.row_number().over(longest), polls=_.polls.max().over(group_by="run_id")
    )
    return calls.filter(_.place == 0).select(
        "run_id", "repeats", "polls", "tool", "command", loop_file="file", loop_line="line"
    )


def _one_row_a_run(findings: pd.DataFrame, labels: Mapping[str, str]) -> pd.DataFrame:
    """Lead with what explains the rest: a loop, or steps, whose square the cost can grow with."""
    rows = findings.reset_index(drop=True).assign(loop=lambda rows: rows.reason == "loop")
    rows["explains"] = rows.times_usual.mask(rows.reason == "steps", rows.times_usual**2).round(7)
    rows = rows.sort_values(["loop", "explains", "reason"], ascending=False)
    rows["finding"] = pd.Series(map(_finding, rows.itertuples()), rows.index, dtype=str)
    peers = pd.Series([_peers(row, labels) for row in rows.itertuples()], rows.index, dtype=str)
    rows = rows.assign(
        finding=rows.groupby("run_id").finding.transform(" and ".join),
        compared_with=peers.where(rows.peers > 0),
        file=rows.loop_file.where(rows.loop, rows.file),
        line=rows.loop_line.where(rows.loop, rows.line).astype("Int64"),
    ).drop_duplicates("run_id")
    return largest_first(rows[_COLUMNS], ["times_usual", "value"], ["run_id"])


def _peers(row: Any, labels: Mapping[str, str]) -> str:
    """A run is grouped with those that lack the same labels, but doesn't share those labels."""
    names = {"source": "format", "ticket": "ticket", "model": "model", **labels}
    keys, runs = row.by.split(), plural(row.peers, "run")
    if shared := [names[key] for key in keys if pd.notna(getattr(row, key))]:
        return f"{runs} with the same {listing(shared, 8)}"
    if keys:
        return f"{runs} with no {' or '.join(names[key] for key in keys)}"
    return f"{runs} in the log"


def _finding(row: Any) -> str:
    if row.reason in ("cost", "share"):
        share = f", {percent(row.share)} of these runs' cost," if row.reason == "share" else ""
        return f"cost {usd(row.value)}{share} against a usual {usd(row.usual)}"
    if row.reason == "steps":
        return f"took {count(row.value)} {row.unit} against a usual {count(row.usual)}"
    name = next((name for name in (row.command, row.tool) if pd.notna(name)), "tool")
    return f"made the same {plain(name, 60)} call {count(row.value)} times"


def _headline(table: pd.DataFrame, runs: pd.DataFrame, judged: set[str]) -> str:
    every = plural(len(runs), "run")
    if len(apart := table[table.reason != "share"]):
        top = apart.iloc[0]
        lead = "stands out:" if len(apart) == 1 else "stand out; most of all,"
        return f"{count(len(apart))} of {every} {lead} {top.run_id} {top.finding}."
    if len(table):
        top = table.iloc[0]
        return (
            f"{top.run_id} {top.finding}. But the {every} vary so much that none stands out by "
            "more than chance."
        )
    loops = ", and none loops" if "loop" in judged else ""
    if looping := (runs.repeats >= MIN_LOOP_REPEATS).sum():
        loops = f"; loops are usual here, in {count(looping)} of them"
    if measures := [name for name in ("steps", "cost") if name in judged]:
        return f"None of {every} stands out for {' or '.join(measures)}{loops}."
    return f"There is too little data in {every} to say what is usual{loops}."


def _notes(runs: pd.DataFrame, measures: pd.DataFrame, judged: set[str]) -> list[str]:
    notes = []
    listed = measures[measures.apart]
    if listed.usual.notna().any():
        notes.append(
            "Usual is the median; for steps and cost, of runs that are over and didn't fail."
        )
    if (listed.reason == "share").any():
        notes.append("A run that takes a quarter of the cost is listed even if it may be chance.")
    others = measures[~measures.index.isin(listed.index)]
    far = others[(others.reason != "loop") & (others.times_usual >= _NOTABLE_RATIO)].join(runs)
    order = ["times_usual", "run_id", "reason"]
    notes += [
        f"The furthest run not listed, {row.run_id}, {_finding(row)}. These runs vary so much that"
        " this could be chance."
        for row in far.sort_values(order).tail(1).itertuples()
    ]
    if lacking := [name for name in ("steps", "cost") if name not in judged]:
        notes.append(
            f"{listing(lacking).capitalize()} can't be judged: that takes {MIN_RUNS_TO_JUDGE} "
            "runs with a figure that didn't fail."
        )
    if "loop" not in judged:
        notes.append("No tool call's arguments or args_hash are logged, so loops are unknown.")
    usual_loops = others[(others.reason == "loop") & (others.value >= MIN_LOOP_REPEATS)]
    polling = runs[(runs.polls >= MIN_LOOP_REPEATS) & ~runs.index.isin(listed.index)]
    notes += [
        f"Left out: {plural(len(left), 'run')} that made one call {MIN_LOOP_REPEATS} times or more,"
        f" {why} ({listing(sorted(runs.run_id[left.index]), 2)})."
        for left, why in ((usual_loops, "as runs like them do"), (polling, "seemingly to poll"))
        if len(left)
    ]
    return notes
