"""`episodic analyze`: any analysis, without a notebook."""

from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import episodic_analysis
from episodic_analysis.commands import options, output
from episodic_analysis.commands.terminal import say

if TYPE_CHECKING:
    from episodic_analysis.display.report import Report
    from episodic_analysis.study import Study

NAMES = sorted(
    name for name, home in episodic_analysis._HOMES.items() if home.startswith("analyses.")
)


@click.command(
    short_help="Print one analysis, as text, JSON or CSV.", epilog=f"NAME is {', '.join(NAMES)}."
)
@click.argument("name", type=click.Choice(NAMES), metavar="NAME")
@click.argument("paths", nargs=-1)
@click.option("--by", multiple=True, metavar="NAME",
              help="Group by this, such as project, or by several: day,model.")  # fmt: skip
@options.last("Analyse this span, such as 7d, against the span before.")
@click.option("--labels", type=options.FILE, metavar="FILE.csv",
              help="Labels to group by, such as a team.")  # fmt: skip
@output.output_options
@options.reading
def analyze(
    name: str,
    paths: tuple[str, ...],
    by: tuple[str, ...],
    labels: Path | None,
    as_json: bool,
    as_csv: bool,
    **given: Any,
) -> None:
    """Print the analysis NAME of the logs: its headline, its table and its notes."""
    output.refuse_both(as_json, as_csv)
    keys = [key.strip() for names in by for key in names.split(",")]
    study = options.study(paths, **given)
    if labels:
        study.history = study.history.with_labels(labels)
        problems = study.history.problems
        if unmatched := problems.count(where=problems.code == "unmatched_label").execute():
            click.echo(f"Rows of the labels that match no run: {unmatched:,}.", err=True)
    report = _report(name, study, keys)
    if as_json:
        output.print_json(report)
    elif as_csv:
        output.print_csv(report)
    else:
        from episodic_analysis.display.shown_rows import shown_rows

        say(str(report))
        if len(shown_rows(report.table).folded):
            say("\nAdd --csv or --json for all rows and columns.")


def _report(name: str, study: "Study", keys: list[str]) -> "Report":
    analysis = getattr(episodic_analysis, name)
    takes = signature(analysis).parameters
    if keys and "by" not in takes:
        raise click.UsageError(f"{name} has no groups to choose, so leave out --by.")
    if name == "compare":
        return study.split().compare()
    if name == "early_warning":  # it needs the history before the span
        return study.alarms()
    arguments: dict[str, Any] = {"by": keys} if keys else {}
    if "baseline" in takes:
        arguments["baseline"] = study.baseline
    report: Report = analysis(study.log, **arguments)
    return report
