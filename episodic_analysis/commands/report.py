"""`episodic report`: a notebook's findings as one page."""

from pathlib import Path
from typing import Any

import click

from episodic_analysis.bundled import folder
from episodic_analysis.commands import options
from episodic_analysis.commands.terminal import say
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.report import parameters


@click.command(short_help="Write the findings as one HTML page.")
@click.argument("paths", nargs=-1)
@click.option("-o", "--output", default="report.html", show_default=True, metavar="FILE",
              type=options.PAGE, help="The page to write.")  # fmt: skip
@options.last("Report on this span, such as 7d, and on what is new or grew since the span before.")
@click.option("--notebook", metavar="FILE.ipynb", help="Run this notebook in place of the tour.",
              type=options.FILE)  # fmt: skip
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
    arguments = ["PATHS"] if no_text and paths else options.show_arguments(paths)
    save_page(output, page(*shown, arguments))
    say(f"Wrote {output}{'' if paths or notebook else ', on the simulated sample'}.")
