"""The `episodic` command."""

import errno
from typing import Any

import click

from episodic_analysis.commands.archive import archive
from episodic_analysis.commands.check import check
from episodic_analysis.commands.compare import compare
from episodic_analysis.commands.lab import lab
from episodic_analysis.commands.report import report
from episodic_analysis.commands.terminal import safe
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.version import __version__


class _Commands(click.Group):
    """Turns an error that the user can fix into a message and exit status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except EpisodicError as error:
            raise click.ClickException(safe(str(error))) from None
        except OSError as error:
            if error.errno == errno.EPIPE:  # as after `| head`, which click ends quietly
                raise
            where = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(safe(f"{where}{error.strerror or error}")) from None


@click.group(
    "episodic",
    cls=_Commands,
    commands=[report, lab, check, compare, archive],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Without a path, `episodic report` and `episodic lab` use a simulated sample.",
)
@click.version_option(__version__, prog_name="episodic")
def main() -> None:
    """Find out from an agent's logs why runs fail, where the money goes, and which tool to fix."""
