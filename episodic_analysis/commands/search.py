"""`episodic search`: find a run from memory."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from episodic_analysis.commands import options, output
from episodic_analysis.commands.terminal import say

if TYPE_CHECKING:
    from episodic_analysis.display.report import Report

NO_MATCH, TROUBLE = 1, 2


@click.command(short_help="Find the steps that hold some text.")
@click.argument("text")
@click.argument("paths", nargs=-1)
@click.option("-E", "--regex", is_flag=True, help="TEXT is a regular expression, as in Python.")
@click.option("--field", multiple=True, metavar="NAME",
              help="Search only this: prompt, reply, reasoning, args, result, ...")  # fmt: skip
@click.option("--limit", default=1000, type=click.IntRange(0), metavar="N", show_default=True,
              help="Stop after this many steps; 0 for all.")  # fmt: skip
@options.last("Search only the runs of this span, such as 7d.")
@output.output_options
@options.reading
def search(
    text: str,
    paths: tuple[str, ...],
    regex: bool,
    field: tuple[str, ...],
    limit: int,
    as_json: bool,
    as_csv: bool,
    **given: Any,
) -> None:
    """Search prompts, replies, reasoning, arguments, results and errors, in any letter case.

    Put -- before a TEXT that starts with a dash.

    \b
    Exit status:
      0  a step matches
      1  none does
      2  an error, or some of the text could not be read
    """
    output.refuse_both(as_json, as_csv)
    from episodic_analysis.search.query import Query

    Query.of(text, regex)  # refuse it before the logs are read
    log = options.study(paths, **given).log

    from episodic_analysis.search.report import search_report

    report, gaps = search_report(log, text, regex, field, limit or None)
    if as_json:
        output.print_json(report)
    elif as_csv:
        output.print_csv(report)
    else:
        say(_by_run(report, paths))
    raise SystemExit(TROUBLE if gaps else NO_MATCH if report.table.empty else 0)


def _by_run(report: "Report", paths: tuple[str, ...]) -> str:
    """Each run's matches under its title. The summary comes last, where a terminal shows it."""
    table, lines = report.table, []
    titles = report.titles(list(table.run_id.unique())) if report.titles and len(table) else {}
    for run_id, own in table.groupby("run_id", sort=False):
        lines.append(f"{run_id}  {titles.get(str(run_id), '')}".rstrip())
        for row in own.to_dict("records"):
            place = f"{row['tool']} {row['field']}" if row["tool"] else row["field"]
            lines.append(f"{row['step']:>7}  {place:<12}  {row['snippet']}")
        lines.append("")
    lines += [report.headline, *(note for note in report.notes if "log.run(" not in note)]
    if len(table):
        arguments = " ".join([shlex.quote(table.run_id[0]), *options.show_arguments(paths)])
        lines.append(f"Read one with: episodic show {arguments} --around {table.step[0]}")
    return "\n".join(lines)
