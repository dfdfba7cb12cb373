"""Draw one of our own chart specifications for the page.

Vega draws a picture of a fixed width, whose text is too small to read on a phone. Here each mark's
place is a percentage of the width, so a chart fits any screen and its text keeps its size.
Vega also takes about 2.4 s for a page's charts, which is half as long again as all the rest.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from markupsafe import Markup, escape

from episodic_analysis.display import markup
from episodic_analysis.display.specs import Spec
from episodic_analysis.report.scales import Scale

# Any other shape is a path already.
_SHAPES = {
    "circle": "M-.8 0a.8 .8 0 1 0 1.6 0a.8 .8 0 1 0-1.6 0",
    "square": "M-.8-.8h1.6v1.6h-1.6Z",
    "diamond": "M0-1L1 0L0 1L-1 0Z",
    "triangle-up": "M0-1L1 .8H-1Z",
    "triangle-down": "M0 1L1-.8H-1Z",
}
_ANCHORS = {"left": "start", "right": "end"}
_CHARACTER_WIDTH = 6.5


def chart_html(spec: Spec) -> Markup:
    """A layered chart, or several above each other. Each mark has the browser's own tooltip."""
    panels = [_Panel(panel) for panel in spec.get("vconcat", [spec])]
    legend = {name: key for panel in panels for name, key in panel.legend().items()}
    return markup.render("chart.html", panels=panels, legend=legend)


class _Panel:
    def __init__(self, spec: Spec) -> None:
        self.height: int = spec["height"]
        self._width: int = spec["width"]
        self._layers = [(lay["mark"], lay["encoding"], _placed(lay)) for lay in spec["layer"]]
        x, y = (
            next(encoding[name] for _, encoding, _ in self._layers if name in encoding)
            for name in "xy"
        )
        self.labels: list[str] = y["scale"]["domain"] if y["type"] == "nominal" else []
        self.x = Scale.of(x, self._values("x"), from_zero=bool(self.labels))
        self.y = None if self.labels else Scale.of(y, self._values("y"), from_zero=True)

    @property
    def margin(self) -> float:
        """The pixels that the text after the longest bar needs."""
        texts = [row.get("total text", "") for _, _, rows in self._layers for row in rows]
        return 14 + _CHARACTER_WIDTH * max(map(len, texts), default=0)

    def legend(self) -> dict[str, tuple[str, str]]:
        """Each name's colour and shape."""
        keys = {}
        for _, encoding, _ in self._layers:
            channel = encoding.get("color") or encoding.get("fill")
            if channel and channel["scale"] and channel.get("legend", {}) is not None:
                for name in channel["scale"]["domain"]:
                    row = {channel["field"]: name}
                    shape = _encoded(encoding, "shape", row) or "square"
                    keys[name] = (_color({}, encoding, row), _SHAPES.get(shape, shape))
        return keys

    def marks(self) -> Iterator[Markup]:
        for mark, encoding, rows in self._layers:
            if mark["type"] in ("line", "area"):
                yield from self._lines(mark, encoding, rows)
            else:
                yield from (self._mark(mark, encoding, row) for row in rows)

    def _values(self, axis: str) -> list[float]:
        rows = [row for _, _, rows in self._layers for row in rows]
        return [row[end] for row in rows for end in (f"@{axis}", f"@{axis}2") if end in row]

    def _across(self, value: float) -> float:
        return round(100 * self.x.share(value), 2)

    def _down(self, value: Any) -> float:
        if self.y:
            return round(self.height * (1 - self.y.share(value)), 1)
        return round(self.height * (self.labels.index(value) + 0.5) / len(self.labels), 1)

    def _mark(self, mark: Spec, encoding: Spec, row: Spec) -> Markup:
        x, color = self._across(row["@x"]), _color(mark, encoding, row)
        y: Any = self._down(row["@y"]) if "@y" in row else mark.get("y")
        tips = [f"{tip['title']}: {row[tip['field']]}" for tip in encoding.get("tooltip", ())]
        tip = _tag("title", "\n".join(tips)) if tips else ""
        if mark["type"] == "text":
            anchor = _ANCHORS.get(mark.get("align", ""), "middle")
            text = row[encoding["text"]["field"]]
            return _tag("text", text, x=f"{x}%", y=y + 4, dx=mark.get("dx"), text_anchor=anchor)
        if mark["type"] == "bar":
            opacity = _encoded(encoding, "opacity", row) or mark.get("opacity")
            outline = color if "x2" in encoding else None  # so that a short span shows on a phone
            box = self._box(mark, row)
            return _tag("rect", tip, **box, fill=color, stroke=outline, opacity=opacity)
        if mark["type"] in ("rule", "tick"):
            reach = mark.get("size", 0) / 2
            top, bottom = (0, self.height) if y is None else (y - reach, y + reach)
            end = self._across(row["@x2"]) if "@x2" in row else x
            ends = {"x1": f"{x}%", "x2": f"{end}%", "y1": top, "y2": bottom}
            style = {
                "stroke_width": mark.get("strokeWidth") or mark.get("thickness"),
                "stroke_dasharray": " ".join(map(str, mark.get("strokeDash", ()))) or None,
                "opacity": mark.get("opacity"),
            }
            return _tag("line", tip, **ends, stroke=color, **style)
        shape = _encoded(encoding, "shape", row) or "circle"
        size = f"scale({0.6 * mark['size'] ** 0.5:.1f})"
        path = _tag("path", tip, d=_SHAPES.get(shape, shape), transform=size, fill=color)
        return _tag("svg", path, x=f"{x}%", y=y)

    def _box(self, mark: Spec, row: Spec) -> Spec:
        if self.y:
            width = 100 * mark["size"] / self._width
            left = self._across(row["@x"]) - width / 2
            top, bottom = sorted(self._down(row[end]) for end in ("@y", "@y2"))
            height = bottom - top
        else:
            left, right = sorted(self._across(row[end]) for end in ("@x", "@x2"))
            width = right - left
            height = mark["height"] if isinstance(mark["height"], int) else 16
            top = self._down(row["@y"]) - height / 2
        return {"x": f"{left:.2f}%", "width": f"{width:.2f}%", "y": top, "height": f"{height:.1f}"}

    def _lines(self, mark: Spec, encoding: Spec, rows: list[Spec]) -> Iterator[Markup]:
        """Paths take no percentages, so they go in a picture that is stretched to the width."""
        by_color = defaultdict(list)
        for row in sorted(rows, key=lambda row: row["@x"]):
            point = self._across(row["@x"]), self._down(row["@y"])
            by_color[_color(mark, encoding, row)].append(point)
        step = "H{}V{}" if mark.get("interpolate") == "step-after" else "L{} {}"
        for color, ((x, y), *rest) in by_color.items():
            path = f"M{x} {y}" + "".join(step.format(*point) for point in rest)
            if mark["type"] == "area":
                closed = f"{path}V{self.height}H{x}Z"
                drawn = _tag("path", "", d=closed, fill=color, opacity=mark.get("opacity"))
            else:
                drawn = _tag("path", "", d=path, stroke=color, **{"class": "line"})
            yield _tag("svg", drawn, viewBox=f"0 0 100 {self.height}", preserveAspectRatio="none")


def _placed(layer: Spec) -> list[Spec]:
    """The layer's rows, with their places under "@x", "@x2", "@y" and "@y2". Bars are stacked."""
    encoding = layer["encoding"]
    fields = {f"@{name}": encoding[name]["field"] for name in ("x", "x2", "y") if name in encoding}
    rows = [row | {at: row[name] for at, name in fields.items()} for row in layer["data"]["values"]]
    if layer["mark"]["type"] == "bar" and "x2" not in encoding:
        along, beside = ("@x", "@y") if encoding["y"]["type"] == "nominal" else ("@y", "@x")
        totals: dict[Any, float] = defaultdict(float)
        for row in rows:
            stack = row[beside], row[along] < 0
            row[f"{along}2"] = totals[stack]
            row[along] = totals[stack] = totals[stack] + row[along]
    return rows


def _encoded(encoding: Spec, name: str, row: Spec) -> Any:
    if not (channel := encoding.get(name)):
        return None
    value, scale = row[channel["field"]], channel["scale"]
    return scale["range"][scale["domain"].index(value)] if scale else value


def _color(mark: Spec, encoding: Spec, row: Spec) -> str:
    return str(_encoded(encoding, "color", row) or _encoded(encoding, "fill", row) or mark["color"])


def _tag(name: str, content: str, **attributes: Any) -> Markup:
    listed = "".join(
        f' {key.replace("_", "-")}="{escape(value) if isinstance(value, str) else value}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{listed}>{escape(content)}</{name}>")
