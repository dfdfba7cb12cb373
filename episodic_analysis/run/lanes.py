"""The rows that a run's timeline draws.

Marks that would fall on the same few pixels (a `slot`) are merged, which bounds the chart's size.
`start` and `end` are positions on the `Clock`. `what`, `steps` and `detail` make up the tooltip.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from episodic_analysis.display.palette import BLUE, GREY, colors
from episodic_analysis.display.specs import Spec
from episodic_analysis.display.words import UNKNOWN, compact, count, duration, plain, plural, usd
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.run.clock import Clock
from episodic_analysis.run.findings import name_of
from episodic_analysis.selection.run_rows import RunRows

SLOTS = 170  # four pixels each
_TOOL_LANES, _COMMAND_LANES = 9, 5
_OWN_LANES = ("phase", "model", "subagents' model", "other tools", "events")
PHASE, MODEL, SUBAGENTS, _OTHERS, EVENTS = _OWN_LANES
_EVENT_KINDS = {"user_message": "message", "compaction": "compaction", "cost_ceiling": "ceiling"}
# The most serious kind comes first.
LEGEND = {
    "error": "error, not recovered",
    "ceiling": "cost ceiling",
    "flag": "flag change",
    "recovered": "error, recovered",
    "compaction": "compaction",
    "message": "user's message",
}


def frame_of(run: RunRows, table: str, *columns: str) -> pd.DataFrame:
    frame: pd.DataFrame = run.rows(table).select(columns).to_pandas()
    return frame


def calls_of(run: RunRows, events: pd.DataFrame, clock: Clock) -> pd.DataFrame:
    """One row per call to a model or a tool: its lane, and where it starts and ends."""
    tools = frame_of(run, "tool_calls", "step", "tool", "command", "duration_ms", "response_step")
    tools["lane"] = _lanes(tools)
    models = events[events["event"] == "llm_call"]
    models = models.assign(lane=np.where(models["agent"].isna(), MODEL, SUBAGENTS))
    kept = ["step", "lane", "duration_ms"]
    calls = pd.concat([models[kept], tools[[*kept, "response_step"]]], ignore_index=True)
    busiest = tools["lane"].value_counts(sort=False).items()
    order = [name for name, _ in sorted(busiest, key=lambda p: (p[0] == _OTHERS, -p[1], p[0]))]
    calls["lane"] = pd.Categorical(calls["lane"], [MODEL, SUBAGENTS, *order])
    at = clock.at[calls["step"].to_numpy(int) - 1]
    if not clock.timed:
        return calls.assign(start=at - 0.4, end=at + 0.4)
    length = calls["duration_ms"].astype(float).fillna(0).to_numpy()
    if traits_of(run.about["source"]).timed_from_start:
        start, end = at, at + length
    else:  # a call that has its own duration was logged at its end
        start, end = np.maximum(at - length, -clock.at.max()), at
    # A call without a duration is drawn as a point, since its gap may be a wait for a person.
    answered = calls["response_step"].notna() & calls["duration_ms"].notna()
    response_at = clock.at[calls["response_step"].fillna(1).to_numpy(int) - 1]
    return calls.assign(
        start=np.where(answered, at, start),
        end=np.where(answered, np.maximum(response_at, at), end),
    )


def _lanes(tools: pd.DataFrame) -> np.ndarray:
    """The most used commands get a lane, then the most used tools. The rest share one."""
    groups = tools[["tool", "command"]].fillna("").groupby(["tool", "command"])
    kinds = groups.size().rename("calls").reset_index()
    commands = kinds[(kinds["command"] != "") & (kinds["calls"] > 1)]
    kinds.loc[~kinds.index.isin(commands["calls"].nlargest(_COMMAND_LANES).index), "command"] = ""
    split = kinds["tool"].isin(kinds["tool"][kinds["command"] != ""])
    kinds.loc[split & (kinds["command"] == ""), "command"] = "other"
    names = pd.Series([name_of(kind) for kind in kinds.to_dict("records")], dtype=str)
    names = names.replace({name: f"{name} (tool)" for name in _OWN_LANES})
    totals = kinds["calls"].groupby(names).sum()
    if len(totals) > _TOOL_LANES + 1:
        names = names.where(names.isin(totals.nlargest(_TOOL_LANES).index), _OTHERS)
    return names.to_numpy()[groups.ngroup().to_numpy()]


def spans_of(calls: pd.DataFrame, slot: float) -> list[Spec]:
    merged = calls.groupby(["lane", calls["start"] // slot], observed=True).agg(
        start=("start", "min"),
        end=("end", "max"),
        calls=("step", "size"),
        first=("step", "min"),
        last=("step", "max"),
        timed=("duration_ms", "count"),
        ms=("duration_ms", "sum"),
    )
    most = max(merged["calls"].max(), 1) if len(merged) else 1
    spans = []
    for (lane, _), row in zip(merged.index, _tuples(merged), strict=True):
        detail = plural(row.calls, "call")
        if row.timed == row.calls:
            detail += f", {duration(row.ms)}"
        spans.append(
            {
                "lane": lane,
                "start": row.start,
                "end": max(row.end, row.start + slot / 2),
                "color": GREY if lane in (MODEL, SUBAGENTS) else BLUE,
                "opacity": round(0.3 + 0.7 * (row.calls / most) ** 0.5, 2) if most > 4 else 0.9,
                "what": lane,
                "steps": _steps(row.first, row.last),
                "detail": detail,
            }
        )
    return spans


def marks_of(
    run: RunRows, events: pd.DataFrame, calls: pd.DataFrame, clock: Clock, slot: float
) -> list[Spec]:
    """Failed calls go in their tool's lane, and everything else in the lane of events."""
    errors = frame_of(run, "errors", "step", "message", "recovered")
    flags = frame_of(run, "flags", "step", "flag", "action")
    others = events[events["event"].isin(_EVENT_KINDS) & events["agent"].isna()]
    failures = np.where(errors["recovered"], "recovered", "error")
    found = [
        others[["step"]].assign(kind=others["event"].map(_EVENT_KINDS)),
        flags[["step"]].assign(kind="flag", text=flags["flag"] + " " + flags["action"]),
        errors[["step"]].assign(kind=failures, text=errors["message"]),
    ]
    marks = pd.concat(found).sort_values("step", kind="stable", ignore_index=True)
    marks = marks.merge(calls[["step", "lane", "end"]], how="left")
    marks["lane"] = marks["lane"].astype(object).fillna(EVENTS)
    marks["start"] = clock.at[marks["step"].to_numpy(int) - 1]
    marks["start"] = marks["end"].fillna(marks["start"]) if clock.timed else marks["start"]
    groups = marks.groupby(["lane", "kind", marks["start"] // (2 * slot)])["step"]
    marks = marks.assign(times=groups.transform("size"), last=groups.transform("max"))
    firsts = marks[groups.cumcount() == 0]
    serious_on_top = firsts["kind"].map({kind: -rank for rank, kind in enumerate(LEGEND)})
    firsts = firsts.iloc[serious_on_top.argsort(kind="stable")]
    return [
        {
            "lane": row.lane,
            "start": row.start,
            "kind": LEGEND[row.kind],
            "what": LEGEND[row.kind] + (f" ({count(row.times)} times)" if row.times > 1 else ""),
            "steps": _steps(row.step, row.last),
            "detail": plain(row.text, 120) if isinstance(row.text, str) else UNKNOWN,
        }
        for row in _tuples(firsts)
    ]


def phases_of(events: pd.DataFrame, clock: Clock, slot: float) -> list[Spec]:
    main = events[events["agent"].isna() & events["phase"].notna()]
    if main.empty:
        return []
    at = pd.Series(clock.at[main["step"].to_numpy(int) - 1], main.index)
    begins = (main["phase"] != main["phase"].shift()) | (main["event"] == "phase_start")
    if begins.sum() > SLOTS:  # too many to tell apart: each slot shows its first
        begins = (at // slot).diff() != 0
    stretches = main.assign(at=at).groupby(begins.cumsum())
    found = stretches.agg(
        name=("phase", "first"),
        start=("at", "min"),
        end=("at", "max"),
        first=("step", "min"),
        last=("step", "max"),
        started_at=("ts", "min"),
        ended_at=("ts", "max"),
    )
    found["ms"] = pd.to_timedelta(found["ended_at"] - found["started_at"]).dt.total_seconds() * 1000
    palette, edge = colors(found["name"]), 0 if clock.timed else 0.5
    return [
        {
            "lane": PHASE,
            "start": row.start - edge,
            "end": max(row.end + edge - slot / 4, row.start + slot / 2),
            "color": palette[row.name],
            "what": plain(row.name, 40),
            "steps": _steps(row.first, row.last),
            "detail": duration(row.ms) if clock.timed else UNKNOWN,
        }
        for row in _tuples(found)
    ]


def cost_of(run: RunRows, clock: Clock, slot: float, end: float) -> list[Spec]:
    charges = frame_of(run, "spend", "step", "cost_usd").dropna()
    if not charges["cost_usd"].any():
        return []
    charges = charges.assign(start=clock.at[charges["step"].to_numpy(int) - 1])
    charges = charges.sort_values("start", kind="stable")
    charges["cost_usd"] = charges["cost_usd"].cumsum()
    lasts = charges.groupby(charges["start"] // slot).tail(1)
    points = [(clock.at.min(), 1, 0.0)]
    points += [(row.start, row.step, row.cost_usd) for row in _tuples(lasts)]
    points.append((end, *points[-1][1:]))
    what = "cost so far"
    return [
        {"start": at, "cost_usd": cost, "what": what, "steps": str(step), "detail": usd(cost)}
        for at, step, cost in points
    ]


def context_of(run: RunRows, clock: Clock, slot: float) -> list[Spec]:
    """The size of the main agent's requests. Each slot keeps its largest and its last."""
    calls = run.rows("llm_calls").select(["step", "agent", "context_tokens"]).to_pydict()
    slots = defaultdict(list)
    for step, agent, tokens in zip(*calls.values(), strict=True):
        if agent is None and tokens:
            at = float(clock.at[step - 1])
            slots[at // slot].append((at, step, tokens))
    kept = {p for own in slots.values() for p in (max(own, key=lambda p: p[2]), max(own))}
    what = "tokens in context"
    points = [
        {"start": at, "context_tokens": n, "what": what, "steps": str(step), "detail": compact(n)}
        for at, step, n in sorted(kept)
    ]
    return points if len(points) > 1 else []


def _tuples(frame: pd.DataFrame) -> list[Any]:
    return list(frame.itertuples())


def _steps(first: int, last: int) -> str:
    return f"{first:.0f}" if first == last else f"{first:.0f} to {last:.0f}"
