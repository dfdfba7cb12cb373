"""A recorded failure as an exception, without importing or constructing what a log names."""

import builtins
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from episodic_analysis.exceptions import RecordedError as RecordedError
from episodic_analysis.replay.calls import Line, detail_of
from episodic_analysis.replay.media import as_text


def recorded_error(line: Line) -> Exception:
    detail = detail_of(line)
    described = detail.get("exception")
    if not isinstance(described, dict):
        said = None if line.get("result") is None else as_text(line["result"])
        message = said or detail.get("message") or line.get("message") or ""
        described = {"module": "builtins", "name": line.get("error_type"), "message": message}
    message = str(described.get("message", ""))
    wanted = described.get("module"), described.get("name")
    # A notebook or a test defines one class again and again: the latest is the one in use.
    for kind in reversed(
        [k for k in _loaded(Exception) if (k.__module__, k.__qualname__) == wanted]
    ):
        with suppress(Exception):  # the class needs more than was recorded
            error = _rebuilt(kind, described.get("args", [message]))
            vars(error).update(described.get("attributes", {}))
            if str(error) != message and kind.__module__ != "builtins":
                error.args = (message,)
            if str(error) == message or kind.__module__ == "builtins":
                return error
    return RecordedError(message, line.get("error_type"), line.get("result"))


def _loaded(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for child in type.__subclasses__(kind):
        yield from _loaded(child)


def _rebuilt(kind: type[Exception], args: list[Any]) -> Exception:
    """Only Python's own constructors run. A class that has a finaliser would run that."""
    if hasattr(kind, "__del__"):
        raise TypeError(kind)
    base: Any = next(
        k
        for k in kind.__mro__
        if vars(builtins).get(k.__name__) is k and issubclass(k, BaseException)
    )
    error: Exception = base.__new__(kind, *args)
    base.__init__(error, *args)
    return error
