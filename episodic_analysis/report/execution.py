"""Run a notebook in this process."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.log import Log
from episodic_analysis.report.page import Cell
from episodic_analysis.report.parameters import Notebook, tags
from episodic_analysis.study import Study

SKIP = "skip-report"

# A function that runs a cell and returns its outputs, and the cells' variables.
_Session = tuple[Callable[[str], list[Any]], dict[str, Any]]


def execute(
    notebook: Notebook, path: Path, own: bool
) -> tuple[list[Cell], Log | None, Study | None]:
    """Return each cell's outputs, and the log and the study that the notebook was about.

    An error in the user's `own` notebook is reported with its cell, so that they can fix it.
    """
    cells = []
    session = _python()
    if own:
        from episodic_analysis.report.ipython_cells import ipython

        session = ipython(path.resolve().parent)
    with session as (run, variables):
        for number, cell in enumerate(notebook["cells"], 1):
            if SKIP in tags(cell):
                continue
            try:
                outputs = run(cell["source"]) if cell["cell_type"] == "code" else []
            except (Exception, SystemExit) as error:
                if not own:
                    raise
                cause = f"{type(error).__name__}: {error}"
                source = "\n".join(f"    {line}" for line in cell["source"].splitlines()[:8])
                raise EpisodicError(f"{path}, cell {number}: {cause}\n\n{source}") from None
            prose = cell["source"] if cell["cell_type"] == "markdown" else ""
            cells.append(Cell(prose, outputs, tags(cell)))
        study, log = variables.get("study"), variables.get("log")
        study = study if isinstance(study, Study) else None
        if not isinstance(log, Log):
            log = study.log if study else None
        return cells, log, study


@contextmanager
def _python() -> Iterator[_Session]:
    """Our own notebooks are plain Python, which saves importing IPython and Altair."""
    outputs: list[Any] = []
    variables: dict[str, Any] = {"display": lambda *values: outputs.extend(values)}

    def run(source: str) -> list[Any]:
        outputs.clear()
        code = ast.parse(source)
        if code.body and isinstance(last := code.body[-1], ast.Expr):
            last.value = ast.Call(ast.Name("display", ast.Load()), [last.value], [])
        exec(compile(ast.fix_missing_locations(code), "<cell>", "exec"), variables)
        return [output for output in outputs if output is not None]

    yield run, variables
