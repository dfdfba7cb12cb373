"""`episodic check`: is every line accounted for, and is anything getting worse?"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from episodic_analysis.commands import options
from episodic_analysis.commands.terminal import say

if TYPE_CHECKING:
    from episodic_analysis.log import Log
    from episodic_analysis.study import Study

BAD_INPUT, ALARM = 1, 3
# These lose no event. A half-written last line is normal for a log in use.
_HARMLESS = ("unfinished", "prefix", "unmatched_outcome")


@click.command(short_help="Validate logs, with an exit status for CI.")
@click.argument("paths", nargs=-1, required=True)
@click.option("--strict", is_flag=True, help="Fail on warnings too.")
@click.option(
    "--alarms",
    is_flag=True,
    help="Also fail while an early warning is raised, or when runs have stopped.",
)
@options.last("With --alarms, also fail for one that cleared in this span, such as 1d.")
@click.option("--limit", default=50, type=click.IntRange(0), metavar="N", show_default=True,
              help="How many problems to list.")  # fmt: skip
@options.reading
def check(paths: tuple[str, ...], strict: bool, alarms: bool, limit: int, **given: Any) -> None:
    """List each problem in the logs as file:line: cause, and account for every line.

    \b
    Exit status:
      0  nothing is wrong, or there are only warnings, such as a banner or a half-written last line
      1  bad input: a damaged line, a bad field, an unknown format, or no events
      2  misuse: a wrong option, or a path that does not exist
      3  an alarm is raised, whether or not there is bad input too
    """
    if given["last"] and not alarms:
        raise click.UsageError(
            "--last goes with --alarms. Every line is checked, whatever its age."
        )
    study = options.study(paths, **given)

    from episodic_analysis.analyses.unread import unread

    errors = _list_problems(study.history, given["outcomes"], strict, limit)
    account = unread(study.history)
    say("\n".join([account.headline, *account.notes]))
    raised = alarms and _list_alarms(study)
    raise SystemExit(ALARM if raised else BAD_INPUT if errors else 0)


def _list_problems(log: "Log", outcomes: str | None, strict: bool, limit: int) -> int:
    """Print the first problems, errors before warnings, and count the errors."""
    import ibis

    from episodic_analysis.display.words import count, plural

    problems = log.problems
    if not (total := problems.count().execute()):
        return 0
    starts = log.events.group_by("file").aggregate(first_line=log.events.line.min())
    placed = problems.left_join(starts, "file")
    banner = (placed.code == "not_json") & (placed.line < placed.first_line).fill_null(False)
    classified = placed.mutate(fails=~(banner | placed.code.isin(_HARMLESS)) | strict)
    first = classified.order_by(ibis.desc("fails"), "file", "line", "message").limit(limit)
    for row in first.to_pyarrow().to_pylist():
        is_outcome = outcomes and row["code"] == "unmatched_outcome"
        path = Path(str(outcomes)) if is_outcome else log.origin.root / row["file"]
        path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        path = path if path.exists() else Path(row["file"])  # an archive's logs are elsewhere
        place = f"{path}:{row['line']}" if row["line"] else str(path)
        severity = "error" if row["fails"] else "warning"
        say(f"{place}: {severity}: {row['message']}".replace("\n", r"\n"))
    errors = int(classified.count(where=classified.fails).execute())
    rest = f", of which {count(total - limit)} not listed (see --limit)" if total > limit else ""
    say(f"\n{plural(errors, 'error')} and {plural(total - errors, 'warning')}{rest}.")
    return errors


def _list_alarms(study: "Study") -> bool:
    from episodic_analysis.analyses.change.silence import silence

    if silent := silence(study.history):
        say(f"\n{silent}")
    found = study.alarms()
    say(f"\n{found}")
    return bool(silent) or bool(
        len(found.table) if study.last else found.table["still_raised"].any()
    )
