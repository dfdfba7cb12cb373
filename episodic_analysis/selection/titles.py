"""Runs' titles. They are private, so they are read on demand and never cached."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec

import ibis

from episodic_analysis.display.report import Report
from episodic_analysis.display.words import plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.openai_shapes import text_of
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.selection.log_tables import LogTables
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask

Row = dict[str, Any]
P = ParamSpec("P")

_TITLE_CHARS = 80
_SEARCHED_CHARS = 100_000  # of a message, for its first line
_MESSAGES_TRIED = 3  # the first may be only an image
_PLACE = ("run_id", "step", "event", "agent", "step_index", "file", "line", "part", "uid")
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
    runs = runs.filter(runs.run_id.isin(wanted)).select("run_id", "file")
    titles = _first_lines(runs.to_pyarrow().to_pylist(), log.origin.titles)
    if len(titles) == len(run_ids):
        return titles

    def read_prompts(events: list[Row]) -> list[Any]:
        return [text.get("prompt") for text in log.origin.texts(events)]

    messages = _first_messages(log, wanted)
    for place in range(_MESSAGES_TRIED):
        rows = [row for row in messages if row["place"] == place and row["run_id"] not in titles]
        titles |= _first_lines(rows, read_prompts)
    return titles


def shows_titles(analysis: Callable[P, Report]) -> Callable[P, Report]:
    """Decorate an analysis of a log, so that its display gives the title of each run it names."""

    @wraps(analysis)
    def titled(*args: P.args, **kwargs: P.kwargs) -> Report:
        report = analysis(*args, **kwargs)
        log = next(given for given in (*args, kwargs.get("log")) if isinstance(given, LogTables))
        return replace(report, titles=partial(titles_of, log))

    return titled


def first_line(message: Any) -> str:
    r"""The first line of a message that says something, masked and cut to a title's length.

    >>> first_line("<ide_selection>x = 1</ide_selection>\n\n# Fix the login\nIt fails.")
    'Fix the login'
    """
    text = text_of(message)
    # Mask first, since a secret such as a private key can span lines.
    typed = mask(printable(_INJECTED.sub("", text[:_SEARCHED_CHARS])))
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
    events, runs = log.origin.table("events"), log.origin.table("runs")
    events = events.filter(events.run_id.isin(run_ids))
    # In other formats, the prompt of a run's start is the system prompt.
    with_task = runs.filter(runs.source.isin(formats_where(lambda traits: traits.logs_run_events)))
    is_task = (events.event == "run_start") & events.run_id.isin(with_task.run_id)
    is_automatic = events.automatic.fill_null(False)
    is_message = (events.event == "user_message") & (~is_automatic | events.agent.notnull())
    found = events.filter(is_task | is_message).select(*_PLACE, is_automatic=is_automatic)
    working = events.filter(events.event == "tool_call").agent
    is_idle = found.agent.notnull() & ~found.agent.isin(working).fill_null(False)
    is_start = found.event == "run_start"
    order = [found.is_automatic, found.agent.notnull(), is_idle, is_start, found.step]
    found = found.mutate(place=ibis.row_number().over(group_by="run_id", order_by=order))
    rows: list[Row] = found.filter(found.place < _MESSAGES_TRIED).to_pyarrow().to_pylist()
    return rows


def _first_lines(rows: list[Row], read: Callable[[list[Row]], list[Any]]) -> dict[str, str]:
    """By run id. If a file has gone, only the rows from that file are left out."""
    try:
        texts = read(rows) if rows else []
    except EpisodicError:
        by_file = defaultdict(list)
        for row in rows:
            by_file[row["file"]].append(row)
        parts = [_first_lines(own, read) for own in by_file.values()] if len(by_file) > 1 else []
        return {run_id: title for part in parts for run_id, title in part.items()}
    lines = {row["run_id"]: first_line(text) for row, text in zip(rows, texts, strict=True) if text}
    return {run_id: line for run_id, line in lines.items() if line}
