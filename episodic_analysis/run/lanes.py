"""The rows that a run's timeline draws.

Marks that would fall on the same few pixels, a `slot`, become one, so the chart has a bounded size.
"""

from typing import Any

import numpy as np
import pandas as pd

from episodic_analysis.display.palette import BLUE, GREY, colors
from episodic_analysis.display.specs import Spec
from episodic_analysis.display.words import UNKNOWN, count, duration, plain, plural, usd
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.run.clock import Clock
from episodic_analysis.run.findings import name_of
from episodic_analysis.selection.run_rows import RunRows

SLOTS = 170  # four pixels each
_TOOL_LANES, _COMMAND_LANES = 9, 5
_OWN_LANES = ("phase", "model", "subagents' model", "other tools", "events")
PHASE, MODEL, SUBAGENTS, _OTHERS, EVENTS = _OWN_LANES
_EVENT_KINDS = {"user_message": "message", "compaction": "compaction", "cost_ceiling": "ceiling"}
# The gravest first.
LEGEND = {"error": "error, not recovered", "ceiling": "cost ceiling", "flag": "flag change"}
LEGEND |= {"recovered": "error, recovered", "compaction": "compaction", "message": "user's message"}


def frame_of(run: RunRows, table: str, *columns: str) -> pd.DataFrame:
    frame: pd.DataFrame = run.rows(table).select(columns).to_pandas()
    return frame


def calls_of(run: RunRows, events: pd.DataFrame, clock: Clock) -> pd.DataFrame:
    """One row a call to a model or a tool: its lane, and where it starts and ends."""
    tools = frame_of(run, "tool_calls", "step", "tool", "command", "duration_ms", "response_step")
    tools["label"] = _lanes(tools)
    models = events[events["event"] == "llm_call"]
    models = models.assign(label=np.where(models["agent"].isna(), MODEL, SUBAGENTS))
    kept = ["step", "label", "duration_ms"]
    calls = pd.concat([models[kept], tools[[*kept, "response_step"]]], ignore_index=True)
    busiest = tools["label"].value_counts(sort=False).items()
    order = [name for name, _ in sorted(busiest, key=lambda p: (p[0] == _OTHERS, -p[1], p[0]))]
    calls["label"] = pd.Categorical(calls["label"], [MODEL, SUBAGENTS, *order])
    at = clock.at[calls["step"].to_numpy(int) - 1]
    if not clock.timed:
        return calls.assign(x=at - 0.4, x2=at + 0.4)
    # A span has the time of its start. Any other call with its own duration was logged at its end.
    length = calls["duration_ms"].astype(float).fillna(0)
    is_start = traits_of(run.about["source"]).timed_from_start
    answered = calls["response_step"].notna()
    replied = clock.at[calls["response_step"].fillna(1).to_numpy(int) - 1]
    x = np.where(answered | is_start, at, np.maximum(at - length, -clock.at.max()))
    return calls.assign(x=x, x2=np.where(answered, np.maximum(replied, at), at + length * is_start))


def _lanes(tools: pd.DataFrame) -> np.ndarray:
    """The commonest commands get a lane, then the commonest tools; the rest share one."""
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
    merged = calls.groupby(["label", calls["x"] // slot], observed=True).agg(
        x=("x", "min"),
        x2=("x2", "max"),
        calls=("step", "size"),
        first=("step", "min"),
        last=("step", "max"),
        timed=("duration_ms", "count"),
        ms=("duration_ms", "sum"),
    )
    most = max(merged["calls"].max(), 1) if len(merged) else 1
    return [
        {"label": label, "x": row.x, "x2": max(row.x2, row.x + slot / 2)}
        | {"color": GREY if label in (MODEL, SUBAGENTS) else BLUE}
        | {"opacity": round(0.3 + 0.7 * (row.calls / most) ** 0.5, 2) if most > 4 else 0.9}
        | {"tip0": label, "tip1": _steps(row.first, row.last)}
        | {"tip2": plural(row.calls, "call") + f", {duration(row.ms)}" * (row.timed == row.calls)}
        for (label, _), row in zip(merged.index, list[Any](merged.itertuples()), strict=True)
    ]


def marks_of(
    run: RunRows, events: pd.DataFrame, calls: pd.DataFrame, clock: Clock, slot: float
) -> list[Spec]:
    """Failed calls stand in their tool's lane, and everything else in the lane of events."""
    errors = frame_of(run, "errors", "step", "message", "recovered", "refused")
    errors = errors[~errors["refused"].eq(True)]
    flags = frame_of(run, "flags", "step", "flag", "action")
    others = events[events["event"].isin(_EVENT_KINDS) & events["agent"].isna()]
    failures = np.where(errors["recovered"], "recovered", "error")
    found = [
        others[["step"]].assign(kind=others["event"].map(_EVENT_KINDS)),
        flags[["step"]].assign(kind="flag", text=flags["flag"] + " " + flags["action"]),
        errors[["step"]].assign(kind=failures, text=errors["message"]),
    ]
    marks = pd.concat(found).sort_values("step", kind="stable", ignore_index=True)
    marks = marks.merge(calls[["step", "label", "x2"]], how="left")
    marks["label"] = marks["label"].astype(object).fillna(EVENTS)
    marks["x"] = clock.at[marks["step"].to_numpy(int) - 1]
    marks["x"] = marks["x2"].fillna(marks["x"]) if clock.timed else marks["x"]
    groups = marks.groupby(["label", "kind", marks["x"] // (2 * slot)])["step"]
    marks = marks.assign(times=groups.transform("size"), last=groups.transform("max"))
    firsts = marks[groups.cumcount() == 0]
    gravest_on_top = firsts["kind"].map({kind: -rank for rank, kind in enumerate(LEGEND)})
    firsts = firsts.iloc[gravest_on_top.argsort(kind="stable")]
    return [
        {"label": row.label, "x": row.x, "kind": LEGEND[row.kind]}
        | {"tip0": LEGEND[row.kind] + f" ({count(row.times)} times)" * (row.times > 1)}
        | {"tip1": _steps(row.step, row.last)}
        | {"tip2": plain(row.text, 120) if isinstance(row.text, str) else UNKNOWN}
        for row in list[Any](firsts.itertuples())
    ]


def phases_of(events: pd.DataFrame, clock: Clock, slot: float) -> list[Spec]:
    main = events[events["agent"].isna() & events["phase"].notna()]
    at = pd.Series(clock.at[main["step"].to_numpy(int) - 1], main.index)
    begins = (main["phase"] != main["phase"].shift()) | (main["event"] == "phase_start")
    if begins.sum() > SLOTS:  # too many to tell apart: each slot shows its first
        begins = (at // slot).diff() != 0
    stretches = main.assign(at=at).groupby(begins.cumsum())
    found = stretches.agg(
        name=("phase", "first"),
        x=("at", "min"),
        x2=("at", "max"),
        first=("step", "min"),
        last=("step", "max"),
        start=("ts", "min"),
        end=("ts", "max"),
    )
    found["ms"] = pd.to_timedelta(found["end"] - found["start"]).dt.total_seconds() * 1000
    palette, edge = colors(found["name"]), 0 if clock.timed else 0.5
    return [
        {"label": PHASE, "x": row.x - edge, "x2": max(row.x2 + edge - slot / 4, row.x + slot / 2)}
        | {"color": palette[row.name], "tip0": plain(row.name, 40)}
        | {"tip1": _steps(row.first, row.last)}
        | {"tip2": duration(row.ms) if clock.timed else UNKNOWN}
        for row in list[Any](found.itertuples())
    ]


def cost_of(run: RunRows, clock: Clock, slot: float, end: float) -> list[Spec]:
    charges = frame_of(run, "spend", "step", "cost_usd").dropna()
    if not charges["cost_usd"].any():
        return []
    charges = charges.assign(x=clock.at[charges["step"].to_numpy(int) - 1])
    charges = charges.sort_values("x", kind="stable")
    charges["value"] = charges["cost_usd"].cumsum()
    points = [
        {"x": row.x, "value": row.value}
        | {"tip0": "cost so far", "tip1": str(row.step), "tip2": usd(row.value)}
        for row in list[Any](charges.groupby(charges["x"] // slot).tail(1).itertuples())
    ]
    zero = {"x": clock.at.min(), "value": 0, "tip0": "cost so far", "tip1": "1", "tip2": usd(0)}
    return [zero, *points, points[-1] | {"x": end}]


def _steps(first: int, last: int) -> str:
    return f"{first:.0f}" if first == last else f"{first:.0f} to {last:.0f}"
