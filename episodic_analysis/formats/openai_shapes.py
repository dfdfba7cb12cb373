"""Content parts, tool calls and usage as OpenAI's API shapes them, and other formats borrow."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec

from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.commands import describe

Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


def parsed(value: Any) -> Any:
    """Decode JSON that was logged inside a string. Other text stays as it is."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(value)
    return value


def text_of(content: Any) -> str:
    """Return the text of a message's content: a string, or a list of parts."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "\n".join(text for text in texts if isinstance(text, str))


def labels_of(**labels: object) -> str | None:
    known = {name: str(value) for name, value in labels.items() if value not in (None, "")}
    return msgspec.json.encode(known).decode() if known else None


def tool_call(source: Source, tool: str | None, call_id: str | None, arguments: Any) -> Event:
    """Start the event for a call. `arguments` is None where the log leaves them out."""
    event = Event("tool_call", tool=tool, call_id=call_id)
    args = {} if arguments == "" else parsed(arguments)
    if args is not None:
        with suppress(RecursionError):  # nesting that only just decoded may not encode
            event.args_hash = args_hash(args)
        event.command, event.piped = describe(tool or "", args)
        event.args = args if source.text else None
    return event


def set_tokens(
    event: Event, prompt: int | None, read: int | None, write: int | None, output: int | None
) -> None:
    """Store usage whose input count holds the cached tokens, as disjoint counts."""
    cached = (read or 0) + (write or 0)
    # An input smaller than its cached part comes from a producer that leaves that part out.
    event.input_tokens = prompt - cached if prompt is not None and prompt >= cached else prompt
    event.cache_read_tokens, event.cache_write_tokens, event.output_tokens = read, write, output
