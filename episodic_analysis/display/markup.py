"""Render the HTML templates, which escape every value that they are given.

Jupyter strips style sheets from untrusted output, so styles are inline. Text takes the theme's
colour, and greys are translucent. Each piece has an `ea-` class, for a page to restyle.
"""

import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    import jinja2


def render(template: str, **values: Any) -> Markup:
    """Fill in one of the files in `templates/`."""
    return Markup(_environment().get_template(template).render(values))


def output(*content: str) -> str:
    """Wrap pieces as one notebook output, in which two dollar signs are not a formula."""
    return _environment().get_template("output.html").render(pieces=content)


def keep_dollars_as_text() -> None:
    """In a notebook, have pandas mark its tables in the same way, since they hold log text."""
    if "ipykernel" in sys.modules:
        import pandas as pd

        pd.set_option("display.html.use_mathjax", False)


def lead(title: str, headline: str) -> Markup:
    """A small title above a large finding."""
    return render("lead.html", title=title, headline=headline)


def notes(lines: list[str]) -> Markup:
    return render("notes.html", notes=lines)


@cache
def _environment() -> "jinja2.Environment":
    import jinja2  # text displays don't need it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("episodic_analysis.display"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(MUTED="opacity:0.72", RULE="1px solid rgba(128,128,128,0.3)")
    return environment
