"""`episodic compare`: the release gate."""

import re
from typing import TYPE_CHECKING, Any

import click

from episodic_analysis.commands import options
from episodic_analysis.commands.output import print_json
from episodic_analysis.commands.terminal import say

if TYPE_CHECKING:
    from episodic_analysis.display.report import Report
    from episodic_analysis.log import Log

_EXIT = {"holds": 0, "worse": 3, "unclear": 4}


@click.command(short_help="Say whether a change is safe, with an exit status for CI.")
@click.argument("before")
@click.argument("after")
@click.option("--max-failure-increase", default=0.05, type=click.FloatRange(0, 1), metavar="RATE",
              show_default=True, help="The limit, as a difference of failure rates.")  # fmt: skip
@click.option("--max-cost-increase", default=0.10, type=click.FloatRange(0), metavar="SHARE",
              show_default=True, help="The limit, as a share of the cost per run.")  # fmt: skip
@options.outcomes("--outcomes-before", "BEFORE's own outcomes.")
@options.outcomes("--outcomes-after", "AFTER's own outcomes.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of Markdown.")
@options.reading
def compare(
    before: str,
    after: str,
    max_failure_increase: float,
    max_cost_increase: float,
    outcomes_before: str | None,
    outcomes_after: str | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Compare the logs in AFTER with those in BEFORE, and print a summary for a pull request.

    \b
    Exit status:
      0  the failure rate and the cost per run are both shown to be within their limits
      1  bad input
      2  misuse: a wrong option, or a path that does not exist
      3  one of them is shown to have got worse
      4  neither is shown yet; the summary says about how many more runs it would take
    """
    shared = given.pop("outcomes")
    logs = [
        options.study([path], outcomes=outcomes or shared, **given).history
        for path, outcomes in ((before, outcomes_before), (after, outcomes_after))
    ]
    if shared and not outcomes_before and not outcomes_after:
        _refuse_rows_for_both(*logs)

    from episodic_analysis.analyses.change.gate import gate

    verdict, report = gate(logs[0], logs[1], max_failure_increase, max_cost_increase)
    if as_json:
        print_json(report, verdict=verdict)
    else:
        say(_markdown(report))
    raise SystemExit(_EXIT[verdict])


def _refuse_rows_for_both(before: "Log", after: "Log") -> None:
    """A row that grades a run on each side would make the sides agree, whatever they did."""
    unmatched = after.problems.filter(after.problems.code == "unmatched_outcome")
    if after.judged and len(before.judged) > unmatched.count().execute():
        raise click.UsageError(
            "Rows of --outcomes match runs on both sides, by ticket or by a shared run id. Give "
            "each side its own file, with --outcomes-before and --outcomes-after."
        )


def _markdown(report: "Report") -> str:
    from episodic_analysis.analyses.change.gate import FAILURES, level
    from episodic_analysis.display.words import UNKNOWN, is_unknown

    def change(measure: object, value: Any) -> str:
        if is_unknown(value):
            return UNKNOWN
        return f"{round(value * 100, 1) + 0.0:+.1f}{' points' if measure == FAILURES else '%'}"

    lines = [
        f"**{report.headline}**\n",
        "| Measure | Before | After | Change | 95% interval | Limit | Verdict |",
        "|---|--:|--:|--:|--:|--:|---|",
    ]
    for row in report.table.itertuples():
        low, high = change(row.measure, row.low), change(row.measure, row.high)
        cells = [
            str(row.measure).capitalize(),
            level(row.measure, row.before),
            level(row.measure, row.after),
            change(row.measure, row.change),
            UNKNOWN if is_unknown(row.low) else f"{low.removesuffix(' points')} to {high}",
            change(row.measure, row.limit),
            str(row.verdict),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, "", *(f"- {_as_text(note)}" for note in report.notes)])


def _as_text(note: str) -> str:
    r"""Put words that Markdown could act on in code spans. Notes name tickets, runs and models.

    >>> _as_text("T-1 and <b>@ann `x` (run a_b).")
    "T-1 and `<b>@ann` `'x'` (run `a_b).`"
    """
    active = r"\S*(?:[\\`*_\[\]<>@#&|~$!]|://|www\.)\S*"
    return re.sub(active, lambda word: "`" + word[0].replace("`", "'") + "`", note)
