"""A run as a picture: lanes of phases, calls and events, above its cumulative cost."""

from typing import Any

import altair as alt

from episodic_analysis.display.palette import BLUE, GREY, MARKS
from episodic_analysis.display.specs import (
    TEXT,
    WIDTH,
    Spec,
    categories,
    layer,
    measure,
    titled,
    tooltips,
)
from episodic_analysis.display.words import UNKNOWN, duration
from episodic_analysis.run import lanes
from episodic_analysis.run.clock import Clock
from episodic_analysis.run.lanes import EVENTS, LEGEND, MODEL, PHASE, SLOTS, SUBAGENTS
from episodic_analysis.selection.run_rows import RunRows

_LANE_HEIGHT = 22
_X = "M-1-.6L-.6-1L0-.4L.6-1L1-.6L.4 0L1 .6L.6 1L0 .4L-.6 1L-1 .6L-.4 0Z"
_SHAPES = {
    **{"error": _X, "ceiling": "triangle-up", "flag": "diamond", "recovered": "triangle-down"},
    **{"compaction": "square", "message": "circle"},
}
_TIPS = tooltips(["what", "step", "detail"])


def timeline(run: RunRows, title: str, subtitle: str) -> Any:
    events = lanes.frame_of(run, "events", "step", "ts", "event", "phase", "agent", "duration_ms")
    clock = Clock.of(events["ts"], (events["event"] == "user_message").to_numpy())
    calls = lanes.calls_of(run, events, clock)
    start = min(calls["x"].min() if len(calls) else 1, 0 if clock.timed else 0.5)
    end = max(clock.at.max() + 0.5 * (not clock.timed), calls["x2"].max() if len(calls) else 0)
    slot = (end - start) / SLOTS
    spans, marks = lanes.spans_of(calls, slot), lanes.marks_of(run, events, calls, clock, slot)
    phases = lanes.phases_of(events, clock, slot)
    used = [row["label"] for row in (*phases, *spans, *marks)]
    order = [PHASE, MODEL, SUBAGENTS, *calls["label"].cat.categories, EVENTS]
    order = [lane for lane in dict.fromkeys(order) if lane in used] or [EVENTS]

    axis = "time since the start" + ", with long pauses cut (dotted)" * bool(clock.cuts)
    x = measure("x", *(("ms", axis) if clock.timed else ("steps", "step")), [{"x": round(end)}])
    x["scale"] = {"domain": [start, end], "nice": False, "zero": False}
    cost = lanes.cost_of(run, clock, slot, end)
    top = {**x, "title": None, "axis": x["axis"] | {"labels": False, "ticks": False}} if cost else x
    placed: Spec = {"x": top, "y": categories(order, 200), "tooltip": _TIPS}
    placed["y"]["axis"] |= {"grid": True, "gridOpacity": 0.12}
    ranged = {**placed, "x2": {"field": "x2"}}
    own = {"color": {"field": "color", "type": "nominal", "scale": None}}
    density = {"opacity": {"field": "opacity", "type": "quantitative", "scale": None}}
    pauses = [
        {"x": at, "tip0": "pause", "tip1": UNKNOWN, "tip2": duration(ms)}
        for at, ms in clock.cuts[:: len(clock.cuts) // SLOTS + 1]
    ]
    names = [{**p, "x": (p["x"] + p["x2"]) / 2} for p in phases if _fits(p, slot)]
    layers: list[tuple[list[Spec], Spec, Spec]] = [
        (
            pauses,
            {"type": "rule", "color": GREY, "strokeDash": [2, 3]},
            {"x": top, "tooltip": _TIPS},
        ),
        (phases, {"type": "bar", "height": 18, "opacity": 0.55}, ranged | own),
        (names, TEXT, placed | {"text": {"field": "tip0"}}),
        (spans, {"type": "bar", "height": 10}, ranged | own | density),
        (marks, {"type": "point", "filled": True, "size": 70, "opacity": 1}, placed | _key(marks)),
    ]
    drawn = [layer(*parts) for parts in layers if parts[0]] or [layer([], {"type": "tick"}, placed)]
    panels = [alt.LayerChart(layer=drawn, width=WIDTH, height=_LANE_HEIGHT * len(order))]
    if cost:
        marked: Spec = {"x": x, "y": measure("value", "usd", None, cost), "tooltip": _TIPS}
        marked["y"] |= {"title": "cost so far" if run.about["cost_complete"] else "known cost"}
        marked["y"] |= {"scale": {"nice": False, "zero": True}, "stack": None}
        marked["y"]["axis"] |= {"tickCount": 3}
        steps = {"interpolate": "step-after", "color": BLUE}
        areas = ({"type": "area", "opacity": 0.15}, {"type": "line", "strokeWidth": 1.5})
        drawn = [layer(cost, mark | steps, marked) for mark in areas]
        panels.append(alt.LayerChart(layer=drawn, width=WIDTH, height=80))
    below = {"subtitle": subtitle, "subtitleFontSize": 11, "subtitlePadding": 5}
    return alt.VConcatChart(vconcat=panels, spacing=10, **titled(title, **below))


def _key(marks: list[Spec]) -> Spec:
    """A colour and a shape for each kind of mark, in one legend."""
    present = {mark["kind"] for mark in marks}
    kinds = [kind for kind in _SHAPES if LEGEND[kind] in present]
    domain = [LEGEND[kind] for kind in kinds]
    return {
        channel: {"field": "kind", "type": "nominal", "title": None}
        | {"scale": {"domain": domain, "range": [values[kind] for kind in kinds]}}
        for channel, values in (("fill", MARKS), ("shape", _SHAPES))
    }


def _fits(phase: Spec, slot: float) -> bool:
    return bool((phase["x2"] - phase["x"]) / slot * WIDTH / SLOTS > 6 * len(phase["tip0"]) + 2)
