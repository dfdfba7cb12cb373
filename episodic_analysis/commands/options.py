"""The options that say which logs to read, and how. A mistake in one is a usage error."""

import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

import episodic_analysis
from episodic_analysis.commands.terminal import safe
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import local_path
from episodic_analysis.selection.times import moment, span_of, zone

if TYPE_CHECKING:
    from episodic_analysis.study import Study

_Command = TypeVar("_Command", bound=Callable[..., Any])


class LocalPath(click.Path):
    """A path option, for which a URL is a usage error."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            local_path(value)
        except EpisodicError as error:
            self.fail(str(error), param, ctx)
        return super().convert(value, param, ctx)


FILE = LocalPath(exists=True, dir_okay=False, path_type=Path)
PAGE = LocalPath(dir_okay=False, readable=False, path_type=Path)
_PATHS_SHOWN = 3


def _checked(read: Callable[[Any], Any]) -> Callable[[click.Context, click.Parameter, Any], Any]:
    def callback(context: click.Context, option: click.Parameter, value: Any) -> Any:
        context.meta[option.opts[0]] = value  # as it was given, for `show_arguments`
        try:
            return None if value is None else read(value)
        except EpisodicError as error:
            raise click.BadParameter(safe(str(error))) from None

    return callback


def _absolute(path: str | Path) -> str:
    """Make a path absolute, since a notebook runs in another folder."""
    return os.path.abspath(local_path(path))  # noqa: PTH100


def _format(path: Path) -> str:
    from episodic_analysis.formats.episodic.mapping import Format

    Format.from_toml(path)
    return _absolute(path)


def _prices(path: Path) -> dict[str, dict[str, float]]:
    import tomllib

    from episodic_analysis.tables.cost.prices import checked

    try:
        return checked(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (EpisodicError, ValueError) as error:
        cause = "a model needs its own table" if isinstance(error, EpisodicError) else error
        raise EpisodicError(
            f"{path}: {cause}. Give dollars a million tokens, and quote each name:\n\n"
            '["gpt-4.1"]\ninput = 2\noutput = 8\n# and if you like, cache_read, cache_write and '
            "cache_write_1h"
        ) from None


def _moment(text: str) -> str:
    moment(text, "UTC")
    return text


def _span(text: str) -> str:
    span_of(text)
    return text


def _option(
    names: str, read: Callable[[Any], Any], metavar: str, help: str
) -> Callable[[_Command], _Command]:
    kind = FILE if metavar.startswith("FILE") else str
    return click.option(
        *names.split(), type=kind, callback=_checked(read), metavar=metavar, help=help
    )


def outcomes(name: str, help: str) -> Callable[[_Command], _Command]:
    return _option(name, _absolute, "FILE.csv", help)


_READING: Sequence[Any] = (
    outcomes("--outcomes", "Which runs solved their task."),
    _option("--format", _format, "FILE.toml", "How to read a home-grown log."),
    _option("--prices", _prices, "FILE.toml", "Your own prices for models."),
    _option("--tz", zone, "ZONE", "The time zone of days.  [default: UTC]"),
    _option("--as-of", _moment, "DATE", "The time to take as now."),
    _option("--key-file key", _absolute, "FILE", "An archive's key."),
    click.option("--no-cache", is_flag=True, help="Keep nothing of the logs on disk."),
)


def reading(command: _Command) -> _Command:
    """Add the options that `settings` takes."""
    for option in reversed(_READING):
        command = option(command)
    return command


def last(help: str) -> Callable[[_Command], _Command]:
    return _option("--last", _span, "SPAN", help)


def settings(no_cache: bool, **given: Any) -> dict[str, Any]:
    """The options that were given, as `Study` names them."""
    chosen = {name: value for name, value in given.items() if value is not None}
    return chosen | {"cache": False} if no_cache else chosen


def logs(paths: Sequence[str]) -> str | list[str] | None:
    """The paths as `Study` takes them. One that does not exist is a usage error."""
    from episodic_analysis.readers.discovery import Selection

    for path in paths:
        if not path:  # an unset shell variable, which would otherwise stand for this folder
            raise click.UsageError("A path is empty.")
        if not Path(path).exists():
            try:
                Selection.of([path]).files()
            except EpisodicError as error:
                raise click.UsageError(safe(str(error))) from None
    found = [_absolute(path) for path in paths]
    return found[0] if len(found) == 1 else found or None


def study(paths: Sequence[str], **given: Any) -> "Study":
    """Open the logs. A script could mistake the sample for its own logs, so say when it is used."""
    reading = settings(**given)
    if logs(paths) is None:
        click.echo("No path was given, so this is the simulated sample.", err=True)
        return episodic_analysis.Study(**reading)
    choices = {name: reading.pop(name, None) for name in ("last", "outcomes")}
    # Load before anything imports pandas and Ibis, so that files are parsed in the meantime.
    log = episodic_analysis.load(*map(_absolute, paths), **reading)
    return episodic_analysis.Study(log, **choices)


def show_arguments(paths: Sequence[str]) -> list[str]:
    """What `episodic show` needs to read the logs as this command did, quoted for a shell."""
    given = click.get_current_context().meta
    arguments = list(map(_as_typed, paths)) if len(paths) <= _PATHS_SHOWN else ["PATHS"]
    for name in ("--tz", "--as-of", "--format", "--outcomes", "--prices", "--key-file"):
        if value := given[name]:
            arguments += [name, _as_typed(value) if isinstance(value, Path) else shlex.quote(value)]
    return arguments


def _as_typed(path: str | Path) -> str:
    """From the working folder or from home where it can be, since a page is passed around."""
    whole = Path(_absolute(path))
    for start, prefix in ((Path.cwd(), ""), (Path.home(), "~/")):
        if whole.is_relative_to(start):
            return prefix + shlex.quote(str(whole.relative_to(start)))
    return shlex.quote(str(whole))
