"""Show charts offline, with log text that stays text.

Altair's default renderer needs the network, and its own mime type is one that JupyterLab doesn't
draw. Ours gives the Vega-Lite 5 type, and a picture for a notebook that isn't trusted yet.
"""

import base64
import os
import re
import zlib
from typing import Any

import altair as alt
import pandas as pd

from episodic_analysis.display.specs import INK, Spec
from episodic_analysis.display.words import plain

MIME = "application/vnd.vegalite.v5+json"
NO_PICTURES = "EPISODIC_NO_PNG"  # set this variable to save the time that the pictures take
_THEMED = {
    "axis": ("labelColor", "titleColor"),
    "legend": ("labelColor", "titleColor"),
    "title": ("color", "subtitleColor"),
}
_TEXT_STYLES = ("guide-label", "guide-title")
# Altair writes a chart's JSON into a script element as it is, and these would end or break it.
_SCRIPT_END = re.compile(r"<(?=/?script|!--)", re.IGNORECASE)


def ready(chart: Any) -> Any:
    """An Altair chart that is safe to show and to save, from one or from our specification.

    This enables our renderer, if none was chosen.
    """
    if alt.renderers.active == "default":
        alt.renderers.register("episodic", render)
        alt.renderers.enable("episodic")
    return _safe(_as_altair(chart))


def _as_altair(spec: Any) -> Any:
    """Build the chart piece by piece. `from_dict` validates it, which takes much longer."""
    if not isinstance(spec, dict):
        return spec
    for name, kind in (("vconcat", alt.VConcatChart), ("layer", alt.LayerChart)):
        if name in spec:
            parts: Spec = {name: [_as_altair(part) for part in spec[name]]}
            return kind(**spec | parts)
    channels = alt.FacetedEncoding()
    for name, channel in spec["encoding"].items():
        channels[name] = channel
    return alt.Chart(spec["data"], mark=spec["mark"], encoding=channels)


def render(spec: dict[str, Any], **_options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    spec = {**spec, "$schema": "https://vega.github.io/schema/vega-lite/v5.json"}
    title = spec.get("title", "")
    lines = title.get("text", "") if isinstance(title, dict) else title
    words = " ".join(lines) if isinstance(lines, list) else lines
    data: dict[str, Any] = {
        MIME: _in_any_theme(spec),
        "text/plain": f"Chart: {words}" if words else "Chart",
    }
    metadata: dict[str, Any] = {MIME: {"embed_options": {"renderer": "svg", "actions": False}}}
    if not os.environ.get(NO_PICTURES):
        import vl_convert

        png = _compressed(vl_convert.vegalite_to_png(spec, allowed_base_urls=[]))
        data["image/png"] = base64.b64encode(png).decode()
    return data, metadata


def _in_any_theme(spec: dict[str, Any]) -> dict[str, Any]:
    """JupyterLab colours a chart for the theme of the moment, and doesn't draw it again after a
    switch. So text takes the page's colour, on the page's background, unless the chart chose.
    """
    config = dict(spec.get("config", {}))
    for part, colors in _THEMED.items():
        config[part] = dict.fromkeys(colors, INK) | config.get(part, {})
    config["style"] = {name: {"fill": INK} for name in _TEXT_STYLES} | config.get("style", {})
    return spec | {"config": {"background": "transparent"} | config}


def _compressed(png: bytes) -> bytes:
    """The same picture in a quarter of the bytes, since vl-convert compresses for speed."""
    start = end = png.index(b"IDAT") - 4
    pieces = []
    while png[end + 4 : end + 8] == b"IDAT":
        size = int.from_bytes(png[end : end + 4])
        pieces.append(png[end + 8 : end + 8 + size])
        end += size + 12
    chunk = b"IDAT" + zlib.compress(zlib.decompress(b"".join(pieces)), 9)
    framed = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return png[:start] + framed + png[end:]


def _safe(part: Any) -> Any:
    """Make each string safe, and drop the last bits of floats, which vary between queries."""
    if isinstance(part, str):
        return _SCRIPT_END.sub("<\N{ZERO WIDTH SPACE}", plain(part))
    if isinstance(part, float):
        stable = float(f"{part:.11g}")  # or those bits would decide how a half is rounded
        return float(f"{stable:.7g}") if abs(part) < 1e7 else round(part, 0)
    if isinstance(part, dict):
        return {key: _safe(value) for key, value in part.items()}
    if isinstance(part, list | tuple):
        return [_safe(value) for value in part]
    if isinstance(part, pd.DataFrame):
        return part.map(_safe)
    if isinstance(part, alt.SchemaBase):
        part._kwds.update(_safe(part._kwds))
    return part
