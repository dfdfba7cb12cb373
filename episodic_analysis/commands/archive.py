"""`episodic archive`: keep history under the retention policy."""

from pathlib import Path
from typing import Any

import click

from episodic_analysis.commands import options
from episodic_analysis.commands.output import print_csv
from episodic_analysis.commands.terminal import say
from episodic_analysis.paths import local_path

_DAYS = {
    "--skeleton-days": "Keep every run's events this long.  [new archive: 90]",
    "--decision-days": "Keep arguments, results and reasoning.  [new archive: 90]",
    "--prompt-days": "Keep prompts and replies.  [new archive: 30]",
    "--rollup-days": "Keep roll-ups.  [new archive: inf]",
}
_TIERS = ["skeleton_days", "decision_days", "prompt_days", "rollup_days", "sample_successes"]
_folder = click.argument("folder", metavar="ARCHIVE", type=options.LocalPath(file_okay=False))
_key = click.option(
    "--key-file", "key", type=options.FILE, help="Not needed here; if given, it is checked."
)


def _tiers(command: Any) -> Any:
    command = click.option(
        "--sample-successes",
        type=click.FloatRange(0, 1),
        metavar="SHARE",
        help="Keep the text of this share of successes.  [new archive: 0.05]",
    )(command)
    for name, about in reversed(_DAYS.items()):
        command = click.option(name, type=click.FloatRange(0), metavar="DAYS", help=about)(command)
    return command


@click.group(short_help="Keep history after the logs are gone.")
def archive() -> None:
    """Keep history after the logs are gone, under a retention policy.

    `report`, `lab` and `check` take an archive as their path.
    """


@archive.command(short_help="Add logs, or another archive.")
@_folder
@click.argument("paths", nargs=-1, required=True)
@options.reading
@_tiers
def add(folder: str, paths: tuple[str, ...], **given: Any) -> None:
    """Add the logs in PATHS to ARCHIVE, which is created if needed. Nothing ever counts twice.

    A path may be another archive. Text is kept only with --key-file, and then encrypted. The
    archive remembers the tiers that it is given.
    """
    from episodic_analysis.archive.archive import Archive
    from episodic_analysis.archive.storage.catalog import is_archive
    from episodic_analysis.study import Study

    key = given.pop("key")
    target = Archive(folder, key, **{name: given.pop(name) for name in _TIERS})
    archives = [path for path in paths if path and is_archive(local_path(path))]
    logs = options.logs([path for path in paths if path not in archives])
    log = Study(logs, **options.settings(**given)).history if logs else None
    for source in filter(None, (log, *map(Archive, archives))):
        added = target.add(source)
        say("\n".join([added.headline, *added.notes]))
    if log and (faults := log.problems.count().execute()):
        say(f"Problems in the logs: {faults:,}. `episodic check` lists them.")


@archive.command(short_help="Remove what is past its retention period.")
@_folder
@click.option("--apply", is_flag=True, help="Remove it. Without this, only list it.")
@click.option("--details", multiple=True, type=options.LocalPath(exists=True, file_okay=False),
              metavar="FOLDER", help="Prune this Recorder folder's detail too.")  # fmt: skip
@click.option("--keep-cache", is_flag=True, help="Leave the cache of loaded logs alone.")
@click.option("--as-of", metavar="DATE", help="The time to take as now, in UTC.")
@_key
@_tiers
def prune(
    folder: str,
    apply: bool,
    details: tuple[str, ...],
    keep_cache: bool,
    as_of: str | None,
    **given: Any,
) -> None:
    """List what is past its retention period in ARCHIVE. --apply removes it. No key is needed.

    Events are removed only after they are rolled up, so trends never change.
    """
    from episodic_analysis.archive.archive import Archive

    say(str(Archive(folder, **given).prune(as_of, apply, details, cache=not keep_cache)))


@archive.command(short_help="Runs, errors, cost and latency over all time.")
@_folder
@click.option("--by", multiple=True, default=["day"], show_default=True,
              type=click.Choice(["day", "week", "phase", "tool", "model"]),
              help="What a row is. Repeat it to combine.")  # fmt: skip
@click.option("--csv", is_flag=True, help="Print every row and column, unrounded, as CSV.")
@click.option("--tz", default="UTC", show_default=True, metavar="ZONE", help="The zone of days.")
@_key
def trends(folder: str, by: tuple[str, ...], csv: bool, tz: str, key: Path | None) -> None:
    """Show runs, tool calls, errors, tokens, cost and latency over the whole of ARCHIVE."""
    from episodic_analysis.archive.archive import Archive
    from episodic_analysis.display.grid import table_text
    from episodic_analysis.display.shown_rows import shown_rows

    found = Archive(folder, key).trends(by, tz)
    if csv:
        print_csv(found)
        return
    say(found.headline)
    if size := len(found.table):  # every row, where a Report would show only the newest
        rows = table_text(shown_rows(found.table[list(found.shown)], rows=size), titles={})
        say("\n".join(["", rows, "", *(f"- {note}" for note in found.notes)]))
