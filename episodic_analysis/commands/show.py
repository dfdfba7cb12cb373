"""`episodic show`: one run's story and transcript."""

import json
from pathlib import Path
from typing import Any

import click

from episodic_analysis.commands import options
from episodic_analysis.commands.terminal import say


@click.command(short_help="Read one run: its story and its transcript.")
@click.argument("run")
@click.argument("paths", nargs=-1)
@click.option("--around", type=int, metavar="STEP", help="Only this step, whole, and 20 each side.")
@click.option("--full", is_flag=True, help="Print long arguments and results whole.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with nothing shortened.")
@click.option("-o", "--output", metavar="FILE", help="Write one HTML page that only you can read.",
              type=options.PAGE)  # fmt: skip
@options.reading
def show(
    run: str,
    paths: tuple[str, ...],
    around: int | None,
    full: bool,
    as_json: bool,
    output: Path | None,
    **given: Any,
) -> None:
    """Print the story and the transcript of RUN, from the logs in PATHS. Secrets are masked.

    RUN is a run's id, the start of its id, or a ticket. With no path, it is looked for in a
    simulated sample: try `episodic show BILL-482`.
    """
    if as_json and output:
        raise click.UsageError("-o writes a page. To save JSON, use --json > FILE.")
    transcript = options.study(paths, **given).history.run(run).transcript(around)
    if output:
        transcript.save(output)
        say(f"Wrote {output}.")
    elif as_json:
        click.echo(json.dumps(transcript.to_dict(), indent=2, default=str))
    else:
        click.echo(transcript.text(full))
