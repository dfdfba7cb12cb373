"""`episodic report`: a notebook's findings as one page."""

import os
import shlex
from pathlib import Path
from typing import Any

import click

from episodic_analysis.bundled import folder
from episodic_analysis.commands import options
from episodic_analysis.commands.terminal import say
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.report import parameters

_PATHS_SHOWN = 3


@click.command(short_help="Write the findings as one HTML page.")
@click.argument("paths", nargs=-1)
@click.option("-o", "--output", default="report.html", show_default=True, metavar="FILE",
              type=options.LocalPath(dir_okay=False, readable=False, path_type=Path),
              help="The page to write.")  # fmt: skip
@options.last("Report on this span, such as 7d, and on what is new or grew since the span before.")
@click.option("--notebook", metavar="FILE.ipynb", help="Run this notebook in place of the tour.",
              type=options.LocalPath(exists=True, dir_okay=False, path_type=Path))  # fmt: skip
@click.option("--no-text", is_flag=True, help="Quote nothing: no titles, messages or errors.")
@options.reading
def report(
    paths: tuple[str, ...], output: Path, notebook: Path | None, no_text: bool, **given: Any
) -> None:
    """Write one self-contained page on the logs in PATHS: alarms and findings first, no code.

    With no path it is about a simulated sample. Only you can read the file until you share it, as
    it quotes titles, what people said and error messages.
    """
    from episodic_analysis.run.transcript.saving import require_replaceable, save_page

    try:
        require_replaceable(output.resolve())
    except EpisodicError as error:
        raise click.UsageError(str(error)) from None
    values = parameters.parameters(options.logs(paths), options.settings(**given))
    if no_text:
        values["TEXT"] = False
    source = notebook or folder("notebooks") / "tour.ipynb"
    cells = parameters.read_notebook(source)
    if ignored := [name for name in values if not parameters.reads(cells, name)]:
        raise click.UsageError(f"{source} never reads {ignored[0]}, so it would ignore yours.")
    if values:
        parameters.set_parameters(cells, values)

    from episodic_analysis.report.execution import execute
    from episodic_analysis.report.page import page

    shown = execute(cells, source, own=notebook is not None)
    arguments = ["PATHS"] if no_text and paths else _arguments_for_show(paths, given)
    save_page(output, page(*shown, arguments))
    say(f"Wrote {output}{'' if paths or notebook else ', on the simulated sample'}.")


def _arguments_for_show(paths: tuple[str, ...], given: dict[str, Any]) -> list[str]:
    """What `episodic show` needs to find the same runs, quoted for a shell."""
    arguments = list(map(_as_typed, paths)) if len(paths) <= _PATHS_SHOWN else ["PATHS"]
    if given.get("tz"):
        arguments += ["--tz", given["tz"]]
    for option, name in (("--format", "format"), ("--outcomes", "outcomes"), ("--key-file", "key")):
        if given.get(name):
            arguments += [option, _as_typed(given[name])]
    return arguments


def _as_typed(path: str) -> str:
    """From the working folder or from home where it can be, since a page is passed around."""
    whole = Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100
    for start, prefix in ((Path.cwd(), ""), (Path.home(), "~/")):
        if whole.is_relative_to(start):
            return prefix + shlex.quote(str(whole.relative_to(start)))
    return shlex.quote(str(whole))
