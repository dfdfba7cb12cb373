"""What each API's module provides, and the parts that they share."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

Json = dict[str, Any]

# Each provider's reasons for a reply that did not end normally, as an `abnormal_stop`.
ABNORMAL_STOPS = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "max_output_tokens": "cut_off",
    "model_context_window_exceeded": "cut_off",
    "content_filter": "refused",
    "content-filter": "refused",
    "refusal": "refused",
    "safety": "refused",
    "error": "broken",
}


class ToolRequest(NamedTuple):
    """A call that a reply asks the agent to make."""

    id: str
    tool: str
    arguments: Any  # as the model wrote them, which may be JSON in a string
    choice: int = 0  # which of the reply's alternatives holds it


class ToolResult(NamedTuple):
    id: str
    content: Any
    is_error: bool | None = None  # only Anthropic's API has a flag


class Api(Protocol):
    NAME: str
    MESSAGES: str  # the request's field that holds the conversation
    END_OF_STREAM: bytes  # what follows the last event of a finished reply

    def results(self, message: Json) -> Iterator[ToolResult]:
        """The tool results in one message of a request."""

    def calls(self, reply: Json) -> Iterator[ToolRequest]: ...

    def stop(self, reply: Json) -> str | None:
        """Return "normal", "cut_off", "refused" or "broken"; None if the reply has not ended."""

    def assemble(self, events: list[Json]) -> Json:
        """The reply that the same request would have got without streaming."""

    def events(self, reply: Json, sizes: Iterator[int]) -> Iterator[Json]:
        """The reverse of `assemble`. `sizes` are the lengths of the text's chunks."""

    def text_in(self, event: Json) -> str:
        """The visible text that one event adds."""

    def has_token(self, event: Json) -> bool:
        """Whether an event holds any output: text, reasoning or part of a call."""


class _Chunks(list[str]):
    """A string that is still arriving. Adding to a real string would take quadratic time."""


def extend_text(holder: Json, name: str, text: str) -> None:
    earlier = holder.get(name)
    if type(earlier) is _Chunks:
        earlier.append(text)
    else:
        holder[name] = _Chunks([earlier or "", text])


def joined(value: Any) -> Any:
    """Finish the strings that `extend_text` built, at any depth."""
    if isinstance(value, _Chunks):
        return "".join(value)
    if isinstance(value, dict):
        return {name: joined(item) for name, item in value.items()}
    return [joined(item) for item in value] if isinstance(value, list) else value


def split_text(text: str, sizes: Iterator[int]) -> Iterator[str]:
    """Cut a text into chunks. Once the sizes run out, the rest is one chunk.

    >>> list(split_text("Hello there", iter([2, 3])))
    ['He', 'llo', ' there']
    """
    start = 0
    while start < len(text):
        end = start + max(1, next(sizes, len(text)))
        yield text[start:end]
        start = end


def objects(value: Any) -> list[Json]:
    """The objects in a list. Servers that imitate an API put null where a list would be."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def without(value: Json, names: Iterable[str]) -> Json:
    return {name: item for name, item in value.items() if name not in names}
