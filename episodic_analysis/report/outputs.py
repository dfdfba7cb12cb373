"""One output of a notebook as a static piece of a page, in which log text stays text."""

import base64
import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import mistune
import vl_convert
from markupsafe import Markup

from episodic_analysis.display import markup
from episodic_analysis.display.grid import table_html
from episodic_analysis.display.renderer import ready
from episodic_analysis.display.report import Report
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask

_MARK = re.compile(r'<(path|line) aria-label="([^"]*)"([^>]*)/>')
_ID = re.compile(r'(?<=<clipPath id=")|(?<=Gradient id=")|(?<=="url\(#)')


class Block(NamedTuple):
    """`kind` is finding, nothing (a report with only a headline), output, prose or reading."""

    kind: str
    html: str = ""
    title: str = ""
    headline: str = ""

    @property
    def anchor(self) -> str:
        return f"finding-{_digest(self.headline + self.html)}"


def block(output: Any) -> Block | None:
    """A `Report`, a chart or a mime bundle."""
    if isinstance(output, Report):
        return _report(output)
    html = _bundle(output) if isinstance(output, Mapping) else _chart(output)
    return Block("output", html) if html else None


def prose(markdown: str) -> Markup:
    """The notebook's own Markdown, in which its author may write HTML."""
    return Markup(mistune.html(markdown))


def _report(report: Report) -> Block:
    table = report._visible()
    chart = report.draw() if report.draw and len(table) else None
    # A single row without a name means that the logs lack this grouping. The headline says so.
    if table.empty or (len(table) == 1 and chart is None and table.iloc[0, :1].isna().all()):
        return Block("nothing", " ".join(report.notes), report.title, report.headline)
    if len(table) == 1 and _is_bars(chart):  # a single bar compares nothing
        chart = None
    parts = [] if chart is None else [_chart(chart, titled=False)]
    if chart is None or table.columns[0] not in ("day", "week"):  # only the first days would fit
        parts.append(Markup(table_html(table, report._titles)))
    if report.notes:
        parts.append(markup.notes(list(report.notes)))
    return Block("finding", Markup("").join(parts), report.title, report._titled_headline())


def _is_bars(chart: Any) -> bool:
    layers = [] if chart is None else chart.to_dict(validate=False).get("layer", [])
    return any(layer.get("mark", {}).get("type") in ("bar", "rect") for layer in layers[:1])


def _chart(chart: Any, titled: bool = True) -> Markup:
    """An SVG picture, whose marks have the browser's own tooltips."""
    spec = ready(chart).to_dict(validate=False) | {"background": "transparent"}
    if not titled:
        spec.pop("title", None)
    _describe(spec)
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    svg = _MARK.sub(r"<\1\3><title>\2</title></\1>", svg)
    svg = _ID.sub(f"c{_digest(svg)}-", svg)  # each picture numbers its ids from the start
    return Markup('<div class="chart">{}</div>').format(Markup(svg))


def _describe(spec: dict[str, Any]) -> None:
    """Make Vega label each mark with its tooltip. By default it lists every channel."""
    for name in ("layer", "vconcat", "hconcat"):
        for inner in spec.get(name, ()):
            _describe(inner)
    tips = spec.get("encoding", {}).get("tooltip")
    if isinstance(tips, list) and all(map(_is_plain_text, tips)):
        lines = [f"{tip['title'] + ': '!r} + datum[{tip['field']!r}]" for tip in tips]
        spec["encoding"]["description"] = {"value": {"expr": " + '\\n' + ".join(lines)}}
    elif isinstance(spec.get("mark"), dict) and not tips:
        spec["mark"]["aria"] = False


def _is_plain_text(tip: dict[str, Any]) -> bool:
    """Whether a tooltip shows a field as it is, as ours do. A user's own may format or sum it."""
    is_plain = tip.keys() == {"field", "type", "title"} and tip["type"] == "nominal"
    return is_plain and bool(tip["title"] and re.fullmatch(r"[\w ]+", tip["field"]))


def _bundle(data: Mapping[str, Any]) -> str:
    """Pick the richest form that needs no script. Only HTML is trusted to be escaped already."""
    if "text/html" in data:
        return Markup(mask(data["text/html"]))
    if "image/svg+xml" in data:
        return _image("image/svg+xml", mask(data["image/svg+xml"]).encode())
    for kind in ("image/png", "image/jpeg"):
        if kind in data:
            return _image(kind, data[kind])
    if "text/markdown" in data:
        render = mistune.create_markdown(escape=True, plugins=["table"])
        return Markup(render(mask(data["text/markdown"])))
    text = mask(printable(data.get("text/plain", ""))).rstrip()
    return text and Markup("<pre>{}</pre>").format(text)


def _image(kind: str, data: str | bytes) -> Markup:
    encoded = base64.b64encode(data).decode() if isinstance(data, bytes) else data
    return Markup('<img alt="" src="data:{};base64,{}">').format(kind, encoded)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]
