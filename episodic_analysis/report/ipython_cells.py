"""Run a user's own notebook cells with IPython, in this process. A kernel is slow to start."""

import io
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import altair as alt
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from episodic_analysis.display.report import Report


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


@contextmanager
def ipython(folder: Path) -> Iterator[tuple[Callable[[str], list[Any]], dict[str, Any]]]:
    """Give a function that runs a cell and returns its outputs, and the cells' variables."""
    printed = _Printed()

    def run(source: str) -> list[Any]:
        printed.outputs = []
        result = shell.run_cell(source, store_history=True)
        printed.add()
        result.raise_error()
        return printed.outputs

    with _shell(printed, folder) as shell:
        yield run, shell.user_ns


@contextmanager
def _shell(printed: _Printed, folder: Path) -> Iterator[Any]:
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
    sys.path.append(str(folder))
    with tempfile.TemporaryDirectory() as profile, chdir(folder), redirect_stdout(printed):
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
