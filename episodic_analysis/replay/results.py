"""Giving a recorded result or error back in the way that it first arrived."""

import asyncio
import builtins
import copy
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from episodic_analysis.exceptions import RecordedError, ReplayMismatch
from episodic_analysis.recording.apis.api import split_text
from episodic_analysis.recording.apis.registry import APIS
from episodic_analysis.replay.calls import Call, Line, detail_of
from episodic_analysis.replay.media import as_text
from episodic_analysis.replay.return_types import subclasses

Restore = Callable[[Any], Any] | None
_CANCEL_MARGIN_SECONDS = 2
_MAX_QUESTIONS = 100


def value_of(call: Call, restore: Restore) -> Any:
    """The result, or a generator's items. Each caller gets a copy, which it may change."""
    detail, value = detail_of(call.line), copy.deepcopy(call.result)
    if "iterated" not in detail:
        return restore(value) if restore and not call.raises else value
    sizes = iter(detail.get("chunks", ()))
    if detail.get("joined") in APIS:
        value = APIS[detail["joined"]].events(value, sizes)
    elif "joined" in detail:
        value = split_text(value, sizes) if detail["joined"] == "text" else [value]
    return [restore(item) if restore else item for item in value or ()]


def deliver(call: Call, value: Any) -> Any:
    """Return the value, or a generator of its items, or raise the recorded error."""
    iterated = detail_of(call.line).get("iterated")
    if iterated:
        return items_async(call, value) if iterated == "async" else items(call, value)
    raise_if_unfinished(call)
    return value


async def deliver_async(call: Call, value: Any) -> Any:
    if "iterated" not in detail_of(call.line):
        await wait_to_be_cancelled(call)
    return deliver(call, value)


def items(call: Call, values: Iterable[Any]) -> Iterator[Any]:
    yield from values
    raise_if_unfinished(call)


async def items_async(call: Call, values: Iterable[Any]) -> AsyncIterator[Any]:
    for value in values:
        yield value
    await wait_to_be_cancelled(call)
    raise_if_unfinished(call)


async def wait_to_be_cancelled(call: Call) -> None:
    """The agent's own timeout, or whatever else cancelled the call, should do so again."""
    if call.was_cancelled:
        await asyncio.sleep(call.line.get("duration_ms", 0) / 1000 + _CANCEL_MARGIN_SECONDS)


def raise_if_unfinished(call: Call) -> None:
    if call.was_cancelled:
        text = f"the recorded call to {call.name} was given up here, and this one was not."
        raise ReplayMismatch(f"{call.place}: {text}", call.step)
    exception, langgraph = detail_of(call.line).get("exception"), sys.modules.get("langgraph.types")
    if langgraph and isinstance(exception, dict) and "question" in exception:
        # Only LangGraph can pause its graph. This returns for questions that have their answer.
        for _ in range(_MAX_QUESTIONS):
            langgraph.interrupt(exception["question"])
    if call.raises:
        raise _recorded_error(copy.deepcopy(call.line))


def _recorded_error(line: Line) -> Exception:
    """The failure as an exception, without importing or constructing what a log names."""
    detail = detail_of(line)
    described = detail.get("exception")
    if not isinstance(described, dict):
        text = None if line.get("result") is None else as_text(line["result"])
        message = text or detail.get("message") or line.get("message") or ""
        described = {"module": "builtins", "name": line.get("error_type"), "message": message}
    message = str(described.get("message", ""))
    wanted = described.get("module"), described.get("name")
    loaded = [Exception, *subclasses(Exception)]
    # A notebook or a test defines one class again and again: the latest is the one in use.
    for kind in reversed([k for k in loaded if (k.__module__, k.__qualname__) == wanted]):
        with suppress(Exception):  # the class needs more than was recorded
            error = _rebuilt(kind, described.get("args", [message]))
            vars(error).update(described.get("attributes", {}))
            if str(error) != message and kind.__module__ != "builtins":
                error.args = (message,)
            if str(error) == message or kind.__module__ == "builtins":
                return error
    return RecordedError(message, line.get("error_type"), line.get("result"))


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
