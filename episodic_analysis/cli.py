"""The `episodic` command."""

import atexit
import errno
import gc
import os
from functools import partial
from typing import Any

import click

from episodic_analysis.commands.analyze import analyze
from episodic_analysis.commands.archive import archive
from episodic_analysis.commands.check import check
from episodic_analysis.commands.compare import compare
from episodic_analysis.commands.lab import lab
from episodic_analysis.commands.report import report
from episodic_analysis.commands.search import TROUBLE, search
from episodic_analysis.commands.show import show
from episodic_analysis.commands.terminal import safe
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.version import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


class _SearchError(click.ClickException):
    exit_code = TROUBLE  # 1 means that nothing matched


class _Commands(click.Group):
    """Turns an error that the user can fix into a message and exit status 1 (2 for `search`)."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EpisodicError as error:
            message = str(error)
        except OSError as error:
            if error.errno == errno.EPIPE:  # as after `| head`, which click ends quietly
                raise
            where = f"{error.filename}: " if error.filename else ""
            message = f"{where}{error.strerror or error}"
        failure = _SearchError if ctx.invoked_subcommand == "search" else click.ClickException
        raise failure(safe(message))


@click.group(
    "episodic",
    cls=_Commands,
    commands=[report, lab, search, show, analyze, check, compare, archive],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Where the paths are optional, leave them out to try a simulated sample.",
)
@click.version_option(__version__, prog_name="episodic")
def main() -> None:
    """Find out from an agent's logs why runs fail, where the money goes, and which tool to fix."""
    # Nearly all that a command makes is alive until it ends. By default, looking for garbage among
    # it would take 0.3 s while it works, and 0.2 s more as Python exits.
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # Arrow's own allocator returns memory to the system between queries, and has to get it again.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
