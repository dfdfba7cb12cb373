"""Run a notebook in this process. A kernel would be slow to start and to import everything."""

import io
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import altair as alt
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from episodic_analysis.display.report import Report
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.log import Log
from episodic_analysis.report.page import Cell
from episodic_analysis.report.parameters import Notebook, tags
from episodic_analysis.study import Study

SKIP = "skip-report"


class _Printed(io.StringIO):
    """Standard output, cut into pieces that keep their place among a cell's other outputs."""

    def __init__(self) -> None:
        super().__init__()
        self.outputs: list[Any] = []

    def add(self, *outputs: Any) -> None:
        if self.getvalue().strip():
            self.outputs.append({"text/plain": self.getvalue()})
        self.seek(0)
        self.truncate()
        self.outputs += outputs


def execute(notebook: Notebook, path: Path, own: bool) -> tuple[list[Cell], Log | None, str]:
    """Return each cell's outputs, and the log that the notebook was about, with its name.

    An error in the user's `own` notebook is reported with its cell, so that they can fix it.
    """
    printed, cells = _Printed(), []
    with _shell(printed, path.resolve().parent if own else None) as shell:
        for number, cell in enumerate(notebook["cells"], 1):
            printed.outputs = []
            if SKIP in tags(cell):
                continue
            if cell["cell_type"] == "code":
                result = shell.run_cell(cell["source"], store_history=True)
                printed.add()
                if error := result.error_before_exec or result.error_in_exec:
                    if not own or isinstance(error, KeyboardInterrupt):
                        raise error
                    cause = f"{type(error).__name__}: {error}"
                    source = "\n".join(f"    {line}" for line in cell["source"].splitlines()[:8])
                    raise EpisodicError(f"{path}, cell {number}: {cause}\n\n{source}")
            prose = cell["source"] if cell["cell_type"] == "markdown" else ""
            cells.append(Cell(prose, printed.outputs, tags(cell)))
        study, log = shell.user_ns.get("study"), shell.user_ns.get("log")
        if isinstance(study, Study):
            return cells, log if isinstance(log, Log) else study.log, study.about
        return cells, log if isinstance(log, Log) else None, ""


@contextmanager
def _shell(printed: _Printed, folder: Path | None) -> Iterator[Any]:
    """An IPython that works in `folder`, and can import from it, as a notebook's kernel does."""

    class Publisher(DisplayPublisher):
        def publish(self, data: Any, *_rest: Any, **_options: Any) -> None:
            printed.add(data)

        def clear_output(self, wait: bool = False) -> None:
            printed.add()
            printed.outputs.clear()

    class LastValue(DisplayHook):
        def write_output_prompt(self) -> None: ...

        def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
            printed.add(format_dict)

    class Shell(InteractiveShell):
        def enable_gui(self, gui: Any = None) -> None: ...  # for `%matplotlib inline`

        def showtraceback(self, *_args: Any, **_options: Any) -> None: ...

        def showsyntaxerror(self, *_args: Any, **_options: Any) -> None: ...

    environment, search_path, main = dict(os.environ), list(sys.path), sys.modules["__main__"]
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    if folder:
        sys.path.append(str(folder))
    with tempfile.TemporaryDirectory() as profile, chdir(folder or "."), redirect_stdout(printed):
        shell: Any = Shell.instance(
            config=Config({"HistoryManager": {"enabled": False}}),
            ipython_dir=profile,
            display_pub_class=Publisher,
            displayhook_class=LastValue,
        )
        for kind in (Report, alt.TopLevelMixin):  # the page draws these itself
            shell.display_formatter.ipython_display_formatter.for_type(kind, printed.add)
        try:
            yield shell
        finally:
            Shell.clear_instance()
            shell.cleanup()
            os.environ.clear()
            os.environ |= environment
            sys.path[:], sys.modules["__main__"] = search_path, main
