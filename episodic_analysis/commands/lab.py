"""`episodic lab`: the notebooks in JupyterLab, on the user's logs."""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import click

from episodic_analysis.bundled import folder
from episodic_analysis.commands import options
from episodic_analysis.commands.terminal import say
from episodic_analysis.paths import replacing
from episodic_analysis.report import parameters

_HOME = Path("episodic-notebooks")
_MARKER = ".parameters"  # says which logs and options a folder's copies were made for


@click.command(
    short_help="Open the notebooks in JupyterLab.",
    context_settings={"ignore_unknown_options": True},
)
@click.argument("arguments", metavar="[PATHS]... [JUPYTERLAB OPTIONS]...", nargs=-1)
@click.option("--dir", "wanted", type=options.LocalPath(file_okay=False, path_type=Path),
              metavar="FOLDER",
              help=f"Where to put the copies.  [default: {_HOME}/<name of the logs>]")  # fmt: skip
@click.option("--no-open", is_flag=True, help="Only copy the notebooks.")
@options.last("Study only the runs of this span, such as 7d, against the span before.")
@options.reading
def lab(arguments: tuple[str, ...], wanted: Path | None, no_open: bool, **given: Any) -> None:
    """Copy the notebooks, point them at the logs in PATHS, and open the tour in JupyterLab.

    With no path they show a simulated sample. A copy is never overwritten: the same paths and
    options open the same folder again, and others get a folder of their own. Options that are not
    listed here go to JupyterLab, as in --port=8890 or --no-browser.
    """
    paths, passed_on = _split_arguments(arguments)
    if passed_on and no_open:
        raise click.NoSuchOption(passed_on[0])
    logs, settings = options.logs(paths), options.settings(**given)
    if values := parameters.parameters(logs, settings):
        from episodic_analysis.study import Study

        study = Study(logs, **settings)  # report a fault here, not later in a cell
        if study.last:
            _ = study.log  # raises if the span holds no run
    name = re.sub(r"[^\w-]+", "-", Path(paths[0]).resolve().stem).strip("-") if paths else "sample"
    place = next(f for f in _folders(wanted, name[:60] or "logs") if _is_free(f, repr(values)))
    copied = _copy(place, values)
    subject = shlex.join(paths) or "the simulated sample"
    state = "" if copied else ", as you left them"
    say(f"The notebooks on {subject} are in {place}{state}.")
    if copied and values:
        say("They have no outputs yet: in each, choose Run > Run All Cells.")
    if not no_open:
        _open(place, passed_on)


def _split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separate the paths from JupyterLab's options and their values.

    >>> _split_arguments(["logs", "--port", "8890", "--no-browser", ".", "--ip=::1", "more"])
    (['logs', '.', 'more'], ['--port', '8890', '--no-browser', '--ip=::1'])
    """
    paths: list[str] = []
    passed_on: list[str] = []
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word.startswith("-") or _takes_value(before):
            passed_on.append(word)
        else:
            paths.append(word)
    return paths, passed_on


def _takes_value(word: str) -> bool:
    """Whether this is an option of JupyterLab's whose value is the next word."""
    if not word.startswith("-") or "=" in word:
        return False
    from jupyterlab.labapp import LabApp

    return "." in word or word.lstrip("-") in LabApp.aliases


def _folders(wanted: Path | None, name: str) -> Iterator[Path]:
    if wanted:
        yield wanted
    for number in count(1):
        yield (wanted or _HOME) / (name if number == 1 else f"{name}-{number}")


def _originals() -> list[Path]:
    return sorted(folder("notebooks").glob("*.ipynb"))


def _is_free(place: Path, marker: str) -> bool:
    if (place / _MARKER).is_file():
        return (place / _MARKER).read_bytes() == marker.encode()
    return not any(os.path.lexists(place / original.name) for original in _originals())


def _copy(place: Path, values: Mapping[str, Any]) -> bool:
    """Copy the notebooks that are missing, and say whether any was."""
    place.mkdir(0o700, parents=True, exist_ok=True)  # their outputs will hold the logs' text
    _write(place / _MARKER, repr(values))
    missing = [path for path in _originals() if not os.path.lexists(place / path.name)]
    for original in missing:
        notebook = parameters.read_notebook(original)
        if used := {k: v for k, v in values.items() if parameters.reads(notebook, k)}:
            parameters.set_parameters(notebook, used)
            for cell in parameters.code_cells(notebook):
                cell.update(outputs=[], execution_count=None)  # they are the sample's
        _write(place / original.name, json.dumps(notebook, indent=1) + "\n")
    return bool(missing)


def _write(path: Path, text: str) -> None:
    """Only its owner can read the file, and it appears in one step."""
    with replacing(path) as file:
        file.write(text.encode())


def _open(place: Path, passed_on: Sequence[str]) -> None:
    root = place.resolve()
    command = [sys.executable, "-m", "jupyterlab", str(root / "tour.ipynb")]
    # Otherwise a "python3" kernel that the user once installed would win over this Python's.
    environment = {**os.environ, "JUPYTER_PREFER_ENV_PATH": "1"}
    os.execve(sys.executable, [*command, f"--ServerApp.root_dir={root}", *passed_on], environment)
