"""Runs' titles. They are private, so they are read on demand and never cached."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, wraps
from typing import Any, ParamSpec

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.display.report import Report
from episodic_analysis.display.words import plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.selection.log_tables import LogTables, is_in
from episodic_analysis.selection.origin import TEXT_PLACE, Origin
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask

Row = dict[str, Any]
P = ParamSpec("P")

_IS_AUTOMATIC = pc.coalesce(pc.field("automatic"), pa.scalar(False))
# The events in which a person typed a message to the main agent.
IS_TYPED = (pc.field("event") == "user_message") & pc.field("agent").is_null() & ~_IS_AUTOMATIC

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
_MARKUP = re.compile(
    r"^\s*(?:</?[\w-]+>|\[\[ ## \w+ ## \]\])\s*$|</?command-args>|\[Image #\d+\]|^\s*#+ |^\s*```.*"
)


def titles_of(log: LogTables, run_ids: Collection[str]) -> dict[str, str]:
    """These runs' titles, masked. A run that has none, or whose text has gone, is left out."""
    table = log.origin.table("runs").select("run_id", "source", "file")
    runs = table.filter(is_in(table.run_id, run_ids)).to_pyarrow().to_pylist()
    titles = _logged_titles(log.origin, runs)
    if others := {run["run_id"]: run for run in runs if run["run_id"] not in titles}:
        events = log.origin.table("events")
        is_subagent_call = (events.event == "tool_call") & events.agent.notnull()
        is_needed = events.event.isin(["user_message", "run_start"]) | is_subagent_call
        events = events.filter(is_needed, is_in(events.run_id, others))
        rows = events.select(*TEXT_PLACE, "automatic").to_pyarrow()
        titles |= _typed_titles(log.origin, list(others.values()), rows)
    return titles


def title_of(run: RunRows) -> str | None:
    """`titles_of`, from a run's own rows."""
    origin, runs = run.log.origin, [run.about]
    titles = _logged_titles(origin, runs) or _typed_titles(origin, runs, run.rows("events"))
    return titles.get(run.id)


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


def first_line(message: Any, limit: int = _TITLE_CHARS) -> str:
    r"""The first line of a message that says something, masked and cut to `limit`.

    >>> first_line("<ide_selection>x = 1</ide_selection>\n\n# Fix the login\nIt fails.")
    'Fix the login'
    >>> first_line("[[ ## user_query ## ]]\nWrite FizzBuzz.")
    'Write FizzBuzz.'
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
    return plain(first, limit)


def _logged_titles(origin: Origin, runs: list[Row]) -> dict[str, str]:
    try:
        return _first_lines(runs, origin.titles(runs))
    except EpisodicError:  # an archive's text can be damaged
        return {}


def _typed_titles(origin: Origin, runs: list[Row], events: pa.Table) -> dict[str, str]:
    messages = _messages(runs, events)
    place = messages.select(["run_id"]).to_pandas().groupby("run_id").cumcount().to_numpy()
    titles: dict[str, str] = {}
    commands: dict[str, str] = {}
    for tried in range(_MESSAGES_TRIED):
        rows = messages.filter(place == tried).to_pylist()
        rows = [row for row in rows if row["run_id"] not in titles]
        prompts = [text.get("prompt") for text in origin.texts_or_notes(rows)]
        for run_id, line in _first_lines(rows, prompts).items():
            (commands if _BARE_COMMAND.fullmatch(line) else titles).setdefault(run_id, line)
    return commands | titles


def _messages(runs: list[Row], events: pa.Table) -> pa.Table:
    """The messages from a person, then the task that a run's own code logged.

    Last come the subagents' prompts, for a run of which only a subagent's log is left. Those that
    called no tool, such as warm-ups, say least about it.
    """
    from episodic_analysis.formats.registry import formats_where  # slow to import

    # In other formats, the prompt of a run's start is the system prompt.
    formats = formats_where(lambda traits: traits.logs_run_events)
    with_task = pa.array([run["run_id"] for run in runs if run["source"] in formats], pa.string())
    event = pc.field("event")
    is_task = (event == "run_start") & pc.field("run_id").isin(with_task)
    is_subagent_prompt = (event == "user_message") & pc.field("agent").is_valid()
    events = events.select([*TEXT_PLACE, "automatic"])
    found = events.filter(IS_TYPED | is_task | is_subagent_prompt)
    working = events.filter(event == "tool_call")["agent"].unique()
    of_subagent = found["agent"].is_valid().to_numpy()
    is_idle = of_subagent & ~pc.is_in(found["agent"], working).to_numpy()
    is_start = pc.equal(found["event"], "run_start").to_numpy()
    automatic = found["automatic"].fill_null(False).to_numpy()
    return found.take(np.lexsort([found["step"], is_start, is_idle, of_subagent, automatic]))


def _first_lines(rows: list[Row], texts: list[Any]) -> dict[str, str]:
    lines = {row["run_id"]: first_line(text) for row, text in zip(rows, texts, strict=True) if text}
    return {run_id: line for run_id, line in lines.items() if line}
