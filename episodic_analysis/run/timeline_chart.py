"""A run as a picture: lanes of phases, calls and events, above its context and its cost."""

from episodic_analysis.display.palette import BLUE, GREY, MARKS, SKY
from episodic_analysis.display.specs import (
    TEXT,
    WIDTH,
    Spec,
    categories,
    layer,
    measure,
    panel,
    titled,
    tooltips,
)
from episodic_analysis.display.words import UNKNOWN, duration
from episodic_analysis.run import lanes
from episodic_analysis.run.clock import Clock
from episodic_analysis.run.curves import context_of, cost_of
from episodic_analysis.run.lanes import EVENTS, LEGEND, PHASE, SLOTS
from episodic_analysis.selection.run_rows import RunRows

_LANE_HEIGHT = 22
_X = "M-1-.6L-.6-1L0-.4L.6-1L1-.6L.4 0L1 .6L.6 1L0 .4L-.6 1L-1 .6L-.4 0Z"
_SHAPES = {
    "error": _X,
    "ceiling": "triangle-up",
    "flag": "diamond",
    "recovered": "triangle-down",
    "compaction": "square",
    "message": "circle",
}
_TOOLTIP = tooltips({"what": "what", "step": "steps", "detail": "detail"})


def timeline(run: RunRows, title: str, subtitle: str) -> Spec:
    events = run.rows("events")
    clock = Clock.of(events["ts"].to_pandas(), lanes.is_event(events, "user_message"))
    calls = lanes.calls_of(run, clock)
    start, end = (0, clock.at.max()) if clock.timed else (0.5, clock.at.max() + 0.5)
    start, end = calls.start.min(initial=start), calls.end.max(initial=end)
    slot = (end - start) / SLOTS

    if clock.timed:
        cuts = ", with long pauses cut (dotted)" if clock.cuts else ""
        x = measure("ms", f"time since the start{cuts}", [round(end)])
    else:
        x = measure("steps", "step", [round(end)])
    x |= {"field": "start", "scale": {"domain": [start, end], "nice": False, "zero": False}}

    spent = "cost so far" if run.about["cost_complete"] else "known cost"
    curves = [
        (context_of(run, clock, slot), "context_tokens", "tokens in context", SKY),
        (cost_of(run, clock, slot, end), "cost_usd", spent, BLUE),
    ]
    curves = [curve for curve in curves if curve[0]]
    unlabelled = x | {"title": None, "axis": x["axis"] | {"labels": False, "ticks": False}}
    axes = [*[unlabelled] * len(curves), x]  # only the lowest panel has labels
    panels = [_lanes_panel(run, calls, clock, slot, axes[0])]
    panels += [_curve_panel(axis, *curve) for axis, curve in zip(axes[1:], curves, strict=True)]
    heading = titled(title, subtitle=subtitle, subtitleFontSize=11, subtitlePadding=5)
    return {"vconcat": panels, "spacing": 10} | heading


def _lanes_panel(run: RunRows, calls: lanes.Calls, clock: Clock, slot: float, x: Spec) -> Spec:
    spans = lanes.spans_of(calls, slot)
    marks = lanes.marks_of(run, calls, clock, slot)
    phases = lanes.phases_of(run, clock, slot)
    used = {row["lane"] for row in (*phases, *spans, *marks)}
    order = [PHASE, *calls.names, EVENTS]
    order = [lane for lane in dict.fromkeys(order) if lane in used] or [EVENTS]
    pauses = [
        {"start": at, "what": "pause", "steps": UNKNOWN, "detail": duration(ms)}
        for at, ms in clock.cuts[:: len(clock.cuts) // SLOTS + 1]
    ]
    names = [p | {"start": (p["start"] + p["end"]) / 2} for p in phases if _name_fits(p, slot)]

    y = categories("lane", order, 200)
    y["axis"] |= {"grid": True, "gridOpacity": 0.12}
    point: Spec = {"x": x, "y": y, "tooltip": _TOOLTIP}
    color = {"field": "color", "type": "nominal", "scale": None}
    bar = point | {"x2": {"field": "end"}, "color": color}
    density = {"opacity": {"field": "opacity", "type": "quantitative", "scale": None}}
    dotted = {"type": "rule", "color": GREY, "strokeDash": [2, 3], "opacity": 0.45}
    layers: list[tuple[list[Spec], Spec, Spec]] = [
        (pauses, dotted, {"x": x, "tooltip": _TOOLTIP}),
        (phases, {"type": "bar", "height": 18, "opacity": 0.55}, bar),
        (names, TEXT, point | {"text": {"field": "what"}}),
        (spans, {"type": "bar", "height": 10}, bar | density),
        (
            marks,
            {"type": "point", "filled": True, "size": 70, "opacity": 1},
            point | _legend(marks),
        ),
    ]
    drawn = [layer(rows, mark, encoding) for rows, mark, encoding in layers if rows]
    drawn = drawn or [layer([], {"type": "tick"}, point)]
    return panel(drawn, _LANE_HEIGHT * len(order))


def _curve_panel(x: Spec, rows: list[Spec], column: str, title: str, color: str) -> Spec:
    y = measure(column, title, [row[column] for row in rows])
    y |= {"scale": {"nice": False, "zero": True}, "stack": None}
    y["axis"]["tickCount"] = 3
    encoding = {"x": x, "y": y, "tooltip": _TOOLTIP}
    stepped = {"interpolate": "step-after", "color": color}
    area = layer(rows, {"type": "area", "opacity": 0.15} | stepped, encoding)
    line = layer(rows, {"type": "line", "strokeWidth": 1.5} | stepped, encoding)
    return panel([area, line], 80)


def _legend(marks: list[Spec]) -> Spec:
    """A colour and a shape for each kind of mark, in one legend."""
    present = {mark["kind"] for mark in marks}
    kinds = [kind for kind in _SHAPES if LEGEND[kind] in present]
    domain = [LEGEND[kind] for kind in kinds]
    return {
        channel: {"field": "kind", "type": "nominal", "title": None}
        | {"scale": {"domain": domain, "range": [values[kind] for kind in kinds]}}
        for channel, values in (("fill", MARKS), ("shape", _SHAPES))
    }


def _name_fits(phase: Spec, slot: float) -> bool:
    pixels = (phase["end"] - phase["start"]) / slot * WIDTH / SLOTS
    return bool(pixels > 6 * len(phase["what"]) + 2)
