"""Log text as HTML. It is escaped first, so only the tags written here can appear."""

import re
from itertools import groupby

from markupsafe import Markup, escape

from episodic_analysis.run.transcript.edits import sign_of

MONO = "font-family:Menlo,Consolas,monospace;font-size:12px"
_BLOCK = f"{MONO};white-space:pre;overflow-x:auto;padding:6px 8px;margin:2px 0;border-radius:4px"
_TINT = "background-color:rgba(128,128,128,0.12)"
_CHANGES = {"+": ("ins", "rgba(0,158,115,0.2)"), "-": ("del", "rgba(213,94,0,0.2)")}
# A fenced block or a table, inline code, bold text, or a heading. Links and images stay text.
_MARKDOWN = re.compile(
    r"^ *+```[^`\n]*+\n(?P<fenced>(?:(?! *+```).*+\n)*+) *+```$\n?|(?P<table>(?:^\|.*+\n?){2,})"
    r"|`(?P<code>[^`\n]++)`|(?<![\w*/])\*\*(?P<bold>[\w`][^*\n]*+)\*\*|^#{1,4} (?P<heading>.++)",
    re.MULTILINE,
)


def reply_html(text: str) -> Markup:
    """A reply, with the Markdown that helps to skim it.

    >>> reply_html("**Done:** <b>[x](y)")
    Markup('<b>Done:</b> &lt;b&gt;[x](y)')
    """
    return Markup(_MARKDOWN.sub(_styled, str(escape(text))))


def diff_html(diff: str) -> Markup:
    pieces = []
    for sign, lines in groupby(diff.split("\n"), sign_of):
        tag, color = _CHANGES.get(sign, ("span", "transparent"))
        style = f"display:block;text-decoration:none;background-color:{color}"
        text = escape("\n".join(lines))
        pieces.append(f'<{tag} style="{style}">{text}</{tag}>')
    return Markup("".join(pieces))


def _styled(found: re.Match[str]) -> str:
    text = found[found.lastgroup or 0]
    if found.lastgroup in ("fenced", "table"):
        return f'<div style="{_BLOCK};{_TINT}">{text}</div>'
    if found.lastgroup == "code":
        return f'<span style="{MONO};{_TINT};padding:1px 3px;border-radius:3px">{text}</span>'
    return f"<b>{_MARKDOWN.sub(_styled, text) if '`' in text else text}</b>"
