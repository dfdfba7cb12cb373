"""One output of a notebook as a static piece of a page, in which log text stays text."""

import base64
import hashlib
import re
from collections.abc import Mapping
from typing import Any

import mistune
from markupsafe import Markup

from episodic_analysis.report.chart import chart_html
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask

_ID = re.compile(r'(?<=<clipPath id=")|(?<=Gradient id=")|(?<=="url\(#)')


def output_html(output: Any) -> str:
    """A mime bundle or an Altair chart."""
    return _bundle(output) if isinstance(output, Mapping) else chart(output)


def prose(markdown: str) -> Markup:
    """The notebook's own Markdown, in which its author may write HTML."""
    return Markup(mistune.html(markdown))


def chart(drawn: Any, titled: bool = True) -> Markup:
    """One of our specifications, or any Altair chart, which becomes an SVG picture."""
    if isinstance(drawn, dict):
        return chart_html(drawn)

    import vl_convert

    from episodic_analysis.display.renderer import ready

    spec = ready(drawn).to_dict(validate=False) | {"background": "transparent"}
    if not titled:
        spec.pop("title", None)
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    digest = hashlib.sha256(svg.encode(errors="replace")).hexdigest()[:8]
    svg = _ID.sub(f"c{digest}-", svg)  # each picture numbers its ids from the start
    return Markup('<div class="picture">{}</div>').format(Markup(svg))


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
