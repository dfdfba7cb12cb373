"""The list of formats. To add one, write a module with a `READER` and give it a line here."""

from collections.abc import Callable

from episodic_analysis.formats import episodic, gemini, langfuse, pi
from episodic_analysis.formats.atif import trajectories as atif
from episodic_analysis.formats.chat import records as chat
from episodic_analysis.formats.claude_code import stream, transcript
from episodic_analysis.formats.codex import exec_output, rollout
from episodic_analysis.formats.copilot import sessions as copilot
from episodic_analysis.formats.inspect_logs import samples as inspect_logs
from episodic_analysis.formats.opencode import sessions as opencode
from episodic_analysis.formats.otlp import traces
from episodic_analysis.readers.records import Reader, Traits

_ORIGINALS: list[Reader] = [
    transcript.READER,
    stream.READER,
    rollout.READER,
    exec_output.READER,
    copilot.READER,
    gemini.READER,
    pi.READER,
    opencode.EXPORT_READER,
    opencode.STORE_READER,
    inspect_logs.ZIP_READER,
    inspect_logs.JSON_READER,
    langfuse.READER,
    traces.READER,
    chat.READER,
]
# The first that recognises a file reads it. The episodic format is tried after all of these.
READERS = [*_ORIGINALS, atif.reader(_ORIGINALS)]


def traits_of(name: str | None) -> Traits:
    """The traits of the format that a `source` column names.

    >>> traits_of("otlp").timed_from_start
    True
    """
    known = (traits for traits in (*READERS, episodic.TRAITS) if traits.name == name)
    return next(known, Traits(name or ""))  # an archive can hold a newer version's format


def formats_where(test: Callable[[Traits], bool]) -> list[str]:
    """The names of the formats whose traits pass a test.

    >>> formats_where(lambda traits: traits.logs_run_events)
    ['episodic']
    """
    return [traits.name for traits in (*READERS, episodic.TRAITS) if test(traits)]
