"""Print text that may come from a log."""

import click


def say(text: str) -> None:
    click.echo(safe(text))


def safe(text: str) -> str:
    r"""Mask secrets, and escape control characters. Paths keep their spaces.

    >>> print(safe("a  b\x08 PASSWORD=hunter2"))
    a  b\x08 PASSWORD=[masked]
    """
    from episodic_analysis.text.masking import mask

    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in mask(text))
