"""Runs' titles. They are private, so they are read on demand and never cached."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec

import ibis

from episodic_analysis.display.report import Report
from episodic_analysis.display.words import plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.selection.log_tables import LogTables
from episodic_analysis.selection.origin import TEXT_PLACE
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask

Row = dict[str, Any]
P = ParamSpec("P")

_TITLE_CHARS = 80
_SEARCHED_CHARS = 100_000  # of a message, for its first line
_MESSAGES_TRIED = 3  # the first may be only an image
# A command such as /model says little about a run. A longer name, as in /review-pr, says enough.
_BARE_COMMAND = re.compile(r"/\w+")
# What an editor or a harness puts before the words that the person typed.
_INJECTED = re.compile(
    r"\A(?:\s*+<(system-reminder|ide_\w+|environment_context|command-message)>.*?</\1>)+", re.DOTALL
)
# A tag within a sentence stays, since the sentence may be about it.
_MARKUP = re.compile(r"^\s*</?[\w-]+>\s*$|</?command-args>|\[Image #\d+\]|^\s*#+ |^\s*```.*")


def titles_of(log: LogTables, run_ids: Collection[str]) -> dict[str, str]:
    """These runs' titles, masked. A run that has none, or whose text has gone, is left out."""
    wanted = ibis.memtable({"run_id": list(run_ids)}, schema={"run_id": "string"}).run_id
    runs = log.origin.table("runs")
    rows = runs.filter(runs.run_id.isin(wanted)).select("run_id", "file").to_pyarrow().to_pylist()
    titles: dict[str, str] = {}
    with suppress(EpisodicError):  # an archive's text can be damaged
        titles = _first_lines(rows, log.origin.titles(rows))
    if len(titles) == len(run_ids):
        return titles
    messages = _first_messages(log, wanted)
    commands: dict[str, str] = {}
    for place in range(_MESSAGES_TRIED):
        rows = [row for row in messages if row["place"] == place and row["run_id"] not in titles]
        prompts = [text.get("prompt") for text in log.origin.texts_or_notes(rows)]
        for run_id, line in _first_lines(rows, prompts).items():
            (commands if _BARE_COMMAND.fullmatch(line) else titles).setdefault(run_id, line)
    return commands | titles


def shows_titles(analysis: Callable[P, Report]) -> Callable[P, Report]:
    """Decorate an analysis of a log, so that its display gives the title of each run it names."""

    @wraps(analysis)
    def titled(*args: P.args, **kwargs: P.kwargs) -> Report:
        report = analysis(*args, **kwargs)
        log = next(given for given in (*args, kwargs.get("log")) if isinstance(given, LogTables))
        return replace(report, titles=partial(titles_of, log))

    return titled


def typed_text(message: str) -> str:
    return _INJECTED.sub("", message)


def first_line(message: Any) -> str:
    r"""The first line of a message that says something, masked and cut to a title's length.

    >>> first_line("<ide_selection>x = 1</ide_selection>\n\n# Fix the login\nIt fails.")
    'Fix the login'
    """
    from episodic_analysis.formats.openai_shapes import text_of

    # Mask first, since a secret such as a private key can span lines.
    typed = mask(printable(typed_text(text_of(message)[:_SEARCHED_CHARS])))
    if command := re.match(r"\s*<command-name>(.*?)</command-name>\s*(.*)", typed):
        typed = " ".join(command.groups())
    lines = (_MARKUP.sub("", line) for line in typed.splitlines())
    worded = (line.strip() for line in lines if re.search(r"\w", line))
    first = next(worded, "")
    if first.endswith(":"):  # as in "Implement the following plan:"
        first += f" {next(worded, '')}"
    return plain(first, _TITLE_CHARS)


def _first_messages(log: LogTables, run_ids: Any) -> list[Row]:
    """Each run's first few messages from a person, then the task that its own code logged.

    Last come the subagents' prompts, for a run of which only a subagent's log is left. Those that
    called no tool, such as warm-ups, say least about it.
    """
    from episodic_analysis.formats.registry import formats_where  # slow to import

    events, runs = log.origin.table("events"), log.origin.table("runs")
    events = events.filter(events.run_id.isin(run_ids))
    # In other formats, the prompt of a run's start is the system prompt.
    with_task = runs.filter(runs.source.isin(formats_where(lambda traits: traits.logs_run_events)))
    is_task = (events.event == "run_start") & events.run_id.isin(with_task.run_id)
    is_automatic = events.automatic.fill_null(False)
    is_message = (events.event == "user_message") & (~is_automatic | events.agent.notnull())
    found = events.filter(is_task | is_message).select(*TEXT_PLACE, is_automatic=is_automatic)
    working = events.filter(events.event == "tool_call").agent
    is_idle = found.agent.notnull() & ~found.agent.isin(working).fill_null(False)
    is_start = found.event == "run_start"
    order = [found.is_automatic, found.agent.notnull(), is_idle, is_start, found.step]
    found = found.mutate(place=ibis.row_number().over(group_by="run_id", order_by=order))
    rows: list[Row] = found.filter(found.place < _MESSAGES_TRIED).to_pyarrow().to_pylist()
    return rows


def _first_lines(rows: list[Row], texts: list[Any]) -> dict[str, str]:
    lines = {row["run_id"]: first_line(text) for row, text in zip(rows, texts, strict=True) if text}
    return {run_id: line for run_id, line in lines.items() if line}
