"""The pieces of Vega-Lite that every chart is made of.

They are plain dictionaries, since importing Altair takes longer than most analyses do.
`renderer.ready` makes an Altair chart of them, and the report page draws them itself.
"""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from episodic_analysis.display.cells import heading, unit_of
from episodic_analysis.display.chart_rows import field_name
from episodic_analysis.display.palette import GREY, colors
from episodic_analysis.display.words import plain

Spec = dict[str, Any]

WIDTH = 680
DAY_MS = 86_400_000
# Text takes the page's colour, so it can be read in any theme.
INK = "currentColor"
TEXT: Spec = {"type": "text", "color": INK, "fontSize": 11}
_CONFIG = {
    "font": "Helvetica Neue, Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "title": {"anchor": "start", "fontSize": 13, "offset": 10, "lineHeight": 17},
    "axis": {
        "gridColor": GREY,
        "gridOpacity": 0.2,
        "domainColor": GREY,
        "tickColor": GREY,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
        "titlePadding": 8,
    },
    "legend": {"orient": "bottom", "labelFontSize": 11, "labelLimit": 200, "symbolOpacity": 1},
}
_TITLE_WIDTH = 100
_TIME_UNITS = ((DAY_MS, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms"))


def layer(rows: list[Spec], mark: Spec, encoding: Spec) -> Spec:
    return {"data": {"values": rows}, "mark": mark, "encoding": encoding}


def panel(layers: Sequence[Spec], height: int, width: int = WIDTH) -> Spec:
    return {"layer": list(layers), "width": width, "height": height}


def figure(layers: Sequence[Spec], title: str, height: int, width: int = WIDTH) -> Spec:
    return panel(layers, height, width) | titled(title)


def titled(title: str, **more: Any) -> Spec:
    """The properties of the outermost chart. Vega doesn't wrap text, so the title is split."""
    text = plain(title, 400).removesuffix(".")
    lines = textwrap.wrap(text, _TITLE_WIDTH, break_on_hyphens=False) or [""]
    return {"title": {"text": lines, **more}, "config": _CONFIG, "padding": 12}


def renamed(chart: Spec, names: Mapping[str, str]) -> Spec:
    """Give other `names` to the labels down a chart's side. This changes the chart."""
    for drawn in chart.get("layer", ()):
        y = drawn["encoding"].get("y", {})
        if y.get("type") == "nominal":
            y["scale"]["domain"] = [names.get(label, label) for label in y["scale"]["domain"]]
            for row in drawn["data"]["values"]:
                row[y["field"]] = names.get(row[y["field"]], row[y["field"]])
    return chart


def measure(column: str, title: str | None, numbers: Sequence[float]) -> Spec:
    """Encode a quantity, with ticks that suit these `numbers` and the column's unit."""
    largest = max(map(abs, numbers), default=0)
    axis: Spec = {"tickCount": 5, "labelOverlap": True, "labelFlush": False}
    match unit_of(column):
        case "usd":
            axis["format"] = "$,.2f" if 0.1 <= largest < 10 else "$,~f"
        case "share":
            axis["format"] = "~%"
        case "ms":
            size, unit = next((u for u in _TIME_UNITS if largest >= 3 * u[0]), _TIME_UNITS[-1])
            axis["labelExpr"] = f"format(datum.value / {size}, ',~f') + '{unit}'"
            del axis["tickCount"]  # it would thin the values out
            axis["values"] = [n * size for n in _round_numbers(numbers, size)]
        case _:
            axis["format"] = "~s" if largest >= 10_000 else ",~f"
            if all(n == int(n) for n in numbers):
                axis["tickMinStep"] = 1
    field = field_name(column)
    return {"field": field, "type": "quantitative", "title": _title(title), "axis": axis}


def _round_numbers(numbers: Sequence[float], size: float) -> list[float]:
    """Round tick values, in units of `size`. Vega drops those that fall outside the axis."""
    largest = max(max(map(abs, numbers), default=0) / size, 1e-3)
    steps = sorted([30, *(m * 10.0**e for e in range(-4, 18) for m in (1, 2, 5))])
    step = next(step for step in steps if step * 6 >= largest)
    first = -8 if min(numbers, default=0) < 0 else 0
    return [i * step for i in range(first, 25)]


def categories(column: str, order: list[str], widest: int = 380) -> Spec:
    """Encode names down the side, in this `order`."""
    axis = {"labelLimit": widest, "ticks": False, "domain": False, "labelPadding": 8}
    scale = {"domain": order}
    field = field_name(column)
    return {"field": field, "type": "nominal", "title": None, "scale": scale, "axis": axis}


def colored(column: str, names: Iterable[str]) -> Spec:
    chosen = colors(names)
    scale = {"domain": list(chosen), "range": list(chosen.values())}
    legend = {"columns": 4} if sum(len(name) + 5 for name in chosen) > 90 else {}
    field = field_name(column)
    return {"field": field, "type": "nominal", "title": None, "scale": scale, "legend": legend}


def tooltips(fields: Mapping[str, str]) -> list[Spec]:
    """Show each column's field under the column's heading."""
    shown = []
    for column, field in fields.items():
        title = heading(column)
        if title in ("image", "title"):  # a tooltip would fetch the one and enlarge the other
            title = title.title()
        shown.append({"field": field, "type": "nominal", "title": _title(title)})
    return shown


def _title(text: str | None) -> str | None:
    """Vega-Lite copies titles into expressions, and a label's name comes from the log."""
    return text and re.sub(r"[^\w ,.:%$()/+-]", " ", text)
