"""The charts that analyses share. Each takes a data frame and the names of its columns.

A column's name gives its unit, and names its field in the chart. Each function returns a
Vega-Lite specification, or None when there is nothing to draw.
"""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import Any

import pandas as pd

from episodic_analysis.display import words
from episodic_analysis.display.cells import cell, unit_of
from episodic_analysis.display.chart_rows import (
    MAX_COLORS,
    Row,
    as_fields,
    field_name,
    largest_first,
    limit_colors,
    merged,
    position,
    rows_to_draw,
    totals_by,
)
from episodic_analysis.display.palette import BLUE, GREY, OTHER, RED
from episodic_analysis.display.specs import (
    DAY_MS,
    INK,
    TEXT,
    WIDTH,
    Spec,
    categories,
    colored,
    figure,
    layer,
    measure,
    tooltips,
)

_ROW_HEIGHT = 24


def bars(
    frame: pd.DataFrame,
    *,
    label: str,
    value: str,
    title: str,
    axis: str,
    color: str | None = None,
    baseline: str | None = None,
    tooltip: Sequence[str] = (),
    top: int = 12,
    other: bool = True,
    sort: bool = True,
) -> Spec | None:
    """Horizontal bars, longest first unless `sort` is false. Rows with one label stack by `color`.

    Labels past `top` become one bar, or are left out if not `other`, as for values that don't add
    up. `baseline` is a column of earlier values, drawn as a mark across each bar.
    """
    rows = rows_to_draw(frame, value, [label, color], [baseline, *tooltip])
    totals = totals_by(rows, label, value)
    if not any(totals.values()):
        return None
    order = largest_first(totals) if sort else list(totals)
    if color and color != label:
        rows = limit_colors(rows, color, value)
        small = merged([r for r in rows if r[color] == OTHER], [label, color], [value, baseline])
        rows = [row for row in rows if row[color] != OTHER] + small
    if len(order) > (top + 1 if other else top):
        order, rest = order[:top], set(order[top:])
        name = f"{words.count(len(rest))} others"
        renamed = [row | {label: name} for row in rows if row[label] in rest]
        rows = [row for row in rows if row[label] not in rest]
        if other:
            order.append(name)
            rows += merged(renamed, [label, color], [value, baseline])

    ends = _bar_ends(rows, label, value, baseline)
    x = measure(value, axis, [end["text position"] for end in ends] + [row[value] for row in rows])
    y = categories(label, order)
    data, encoding = _stacked(rows, value, color)
    if color == label:
        encoding["color"]["legend"] = None
    bar = {"type": "bar", "color": BLUE, "height": {"band": 0.72}}
    beside = {"x": x | {"field": "text position"}, "y": y, "text": {"field": "total text"}}
    ends.sort(key=lambda end: order.index(end[y["field"]]))
    layers = [
        layer(data, bar, encoding | {"x": x, "y": y}),
        layer(ends, TEXT | {"align": "left", "dx": 6}, beside),
    ]
    if baseline and (marked := [end for end in ends if field_name(baseline) in end]):
        tick = {"type": "tick", "thickness": 2, "size": 22, "color": INK}
        layers.append(layer(marked, tick, {"x": x | {"field": field_name(baseline)}, "y": y}))
    return figure(layers, title, height=_ROW_HEIGHT * len(order), width=480)


def _bar_ends(rows: list[Row], label: str, value: str, baseline: str | None) -> list[Row]:
    """One row per bar, with the text that follows it and its baseline."""
    earlier = totals_by(rows, label, baseline) if baseline else {}
    ends = []
    for name, total in totals_by(rows, label, value).items():
        end = {
            field_name(label): name,
            "text position": max(total, earlier.get(name, 0), 0),
            "total text": cell(value, total),
        }
        if baseline and name in earlier:
            end[field_name(baseline)] = earlier[name]
            end["total text"] += f" (was {cell(value, earlier[name])})"
        ends.append(end)
    return ends


def _stacked(rows: list[Row], value: str, color: str | None) -> tuple[list[Row], Spec]:
    """The data and encoding for bars that stack in the order of the legend."""
    if color:  # so that the legend names only what can be seen
        rows = [row for row in rows if row[value]] or rows
    data, encoding = _colored(rows, color)
    if color:
        order = encoding["color"]["scale"]["domain"]
        for row in data:
            row["stack order"] = order.index(row[field_name(color)])
        data.sort(key=lambda row: row["stack order"])
        encoding["order"] = {"field": "stack order"}
    return data, encoding


def _colored(rows: list[Row], color: str | None) -> tuple[list[Row], Spec]:
    """The data, and the encoding of its tooltip and colour."""
    data, fields = as_fields(rows)
    encoding: Spec = {"tooltip": tooltips(fields)}
    if color:
        encoding["color"] = colored(color, [row[color] for row in rows])
    return data, encoding


def over_time(
    frame: pd.DataFrame,
    *,
    time: str,
    value: str,
    title: str,
    axis: str,
    color: str | None = None,
    line: bool = False,
    time_axis: str | None = None,
    rules: Sequence[tuple[Any, str]] = (),
    tooltip: Sequence[str] = (),
) -> Spec | None:
    """Bars that stack by `color`, or a `line` for each colour, along days, times or numbers.

    Times are shown in their own zone, whatever the browser's zone is. `rules` are pairs of a
    time and a label, drawn as vertical lines.
    """
    rows = rows_to_draw(frame[frame[time].notna()], value, [color], [time, *tooltip])
    if not rows:
        return None
    rows = [{time: row[time]} | row for row in rows]  # the time leads the tooltip
    places = sorted({position(row[time]) for row in rows})
    is_time = isinstance(rows[0][time], date)
    step = min((b - a for a, b in pairwise(places)), default=DAY_MS if is_time else 1)
    x = measure(time, time_axis, places)
    if is_time:
        x |= {"type": "temporal", "scale": {"type": "utc"}, "axis": _time_axis(places, step)}
    elif len(places) <= 10 and unit_of(time) in (None, "position"):
        x["axis"] = {"values": places, "format": ",~f", "labelOverlap": True}

    if line:
        if color:
            kept = list(dict.fromkeys(row[color] for row in rows))[:MAX_COLORS]
            rows = [row for row in rows if row[color] in kept]
        data, encoding = _colored(rows, color)
        y = measure(value, axis, [row[value] for row in rows])
        dot = {"type": "circle", "color": BLUE, "opacity": 1, "size": 36 if len(places) < 70 else 6}
        marks: list[Spec] = [{"type": "line", "color": BLUE}, dot]
    else:
        if color:
            rows = limit_colors(rows, color, value)
        data, encoding = _stacked(merged(rows, [time, color], [value]), value, color)
        y = measure(value, axis, list(totals_by(rows, time, value).values())) | {"stack": "zero"}
        # A continuous axis keeps the gaps between days, but doesn't give bars a width.
        covered = places + [position(at) for at, _ in rules]
        start, end = min(covered) - step / 2, max(covered) + step / 2
        x["scale"] = x.get("scale", {}) | {"domain": [start, end], "nice": False, "padding": 0}
        size = max(0.84 * WIDTH * step / (end - start), 1)
        marks = [{"type": "bar", "color": BLUE, "orient": "vertical", "size": size}]
    layers = [layer(data, mark, encoding | {"x": x, "y": y}) for mark in marks]

    for index, (at, text) in enumerate(rules):
        rule = [{x["field"]: position(at), "rule text": words.plain(text, 40)}]
        is_late = position(at) > (places[0] + places[-1]) / 2
        side = {"align": "right", "dx": -5} if is_late else {"align": "left", "dx": 5}
        note = TEXT | side | {"y": 8 + 14 * index}
        layers += [
            layer(rule, {"type": "rule", "color": RED, "strokeDash": [4, 3]}, {"x": x}),
            layer(rule, note, {"x": x, "text": {"field": "rule text"}}),
        ]
    return figure(layers, title, height=220)


def _time_axis(places: list[float], step: float) -> Spec:
    axis: Spec = {"grid": False, "labelOverlap": True, "labelSeparation": 8, "tickCount": 8}
    if step >= DAY_MS:
        axis["format"] = "%b %-d" if places[-1] - places[0] < 350 * DAY_MS else "%b %-d, %Y"
        if len(places) <= 10:
            axis["values"] = places
    return axis


def intervals(
    frame: pd.DataFrame,
    *,
    label: str,
    value: str,
    low: str,
    high: str,
    title: str,
    axis: str,
    color: str | None = None,
    reference: float | None = None,
    tooltip: Sequence[str] = (),
) -> Spec | None:
    """A point on a line from `low` to `high` for each row, and a `reference` line."""
    rows = rows_to_draw(frame, value, [label, color], [low, high, *tooltip])
    if not rows:
        return None
    order = list(dict.fromkeys(row[label] for row in rows))
    x = measure(value, axis, [row[value] for row in rows])
    data, encoding = _colored(rows, color)
    encoding |= {"x": x, "y": categories(label, order)}
    low, high = field_name(low), field_name(high)
    spans = [row for row in data if all(isinstance(row[end], float) for end in (low, high))]
    ends = {"x": x | {"field": low}, "x2": {"field": high}}
    layers = [
        layer(spans, {"type": "rule", "color": BLUE, "strokeWidth": 2.5}, encoding | ends),
        layer(data, {"type": "circle", "color": BLUE, "size": 90, "opacity": 1}, encoding),
    ]
    if reference is not None:
        dashed = {"type": "rule", "color": GREY, "strokeDash": [4, 3]}
        layers.insert(0, layer([{x["field"]: reference}], dashed, {"x": x}))
    return figure(layers, title, height=(_ROW_HEIGHT + 4) * len(order), width=480)
