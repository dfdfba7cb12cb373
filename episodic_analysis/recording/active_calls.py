"""Watching a function's calls without changing what it takes, returns or raises."""

import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from contextlib import suppress
from contextvars import ContextVar
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from episodic_analysis.recording.values import describe_exception
from episodic_analysis.recording.wrappers import is_async

_CANCELLED = ("CancelledError", "Cancelled", "GeneratorExit", "KeyboardInterrupt")
# How LangGraph and pydantic-ai stop a call to wait for a person.
_PAUSED = ("GraphInterrupt", "ApprovalRequired", "CallDeferred")


class ActiveCall:
    """A call in progress. As a context manager, it is the current call while its code runs."""

    def __init__(self, owner: object, step: int | None = None) -> None:
        self.owner, self.step, self.outer = owner, step, current_call.get()
        self.result: Any = None  # for a generator, the list of its items so far
        self.is_over = False  # a task that it started may outlive it
        self.replayed = False  # a player gave the model's reply, so nothing was paid for it
        self.replies: Any = None  # what answers the requests inside it, if a player wrapped it
        self.sent_request = False  # a request to a model was recorded inside it
        # How the call ended and its result arrived, so that a player can do the same.
        self.detail: dict[str, Any] = {}
        self.began = time.perf_counter()

    @property
    def elapsed_ms(self) -> float:
        return milliseconds(time.perf_counter() - self.began)

    def returned(self, result: Any) -> Any:
        """Return what the caller gets. A generator's call goes on until it ends."""
        if isinstance(result, GeneratorType):
            self.result, self.detail["iterated"] = [], "sync"
            return _iterated(self, result)
        if isinstance(result, AsyncGeneratorType):
            self.result, self.detail["iterated"] = [], "async"
            return _iterated_async(self, result)
        self.result = result
        self.end()
        return result

    def add(self, item: Any) -> None:
        """Note one item of a generator."""
        self.result.append(item)

    def end(self, error: BaseException | None = None) -> None:
        if self.is_over:
            return
        self.is_over = True
        if error is not None and interruption(error) == "cancelled":
            self.detail["cancelled"] = True
        elif error is not None:
            self.detail["exception"] = describe_exception(error)
        self.write(error)

    def write(self, error: BaseException | None) -> None:
        """Record how the call ended."""

    def __enter__(self) -> "ActiveCall":
        self._token = current_call.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(ValueError):  # an abandoned coroutine is closed from another context
            current_call.reset(self._token)
        if error is not None:
            is_last = isinstance(error, StopIteration | StopAsyncIteration)
            self.end(None if is_last and "iterated" in self.detail else error)


current_call: ContextVar[ActiveCall | None] = ContextVar("episodic_call", default=None)


def enclosing_calls() -> Iterator[ActiveCall]:
    """The unfinished calls that the caller is inside, innermost first."""
    call = current_call.get()
    while call is not None:
        if not call.is_over:
            yield call
        call = call.outer


def enclosing_call(owner: object) -> ActiveCall | None:
    """The innermost of them that belongs to this run or player."""
    call = current_call.get()
    while call is not None and (call.is_over or call.owner is not owner):
        call = call.outer
    return call


def milliseconds(seconds: float) -> float:
    return round(seconds * 1e6) / 1000


def interruption(error: BaseException) -> str | None:
    """Return "cancelled" or "paused" for an exception that stops a call but is no failure."""
    for kind in type(error).__mro__:
        if kind.__name__ in _CANCELLED:
            return "cancelled"
        if kind.__name__ in _PAUSED:
            return "paused"
    return None


def watch(
    call: ActiveCall,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    declared: Callable[..., Any] | None = None,
) -> Any:
    """Make a call, and end its record when its result is complete.

    `declared` is the agent's own function, if `function` stands in for it.
    """
    with call:
        result = function(*args, **kwargs)
    if not isinstance(result, CoroutineType):
        return call.returned(result)
    if not is_async(declared or function):  # a lambda or a decorator hid that it is async
        call.detail["awaited"] = True
    return _awaited(call, result)


async def _awaited(call: ActiveCall, coroutine: Coroutine[Any, Any, Any]) -> Any:
    with call:
        result = await coroutine
    return call.returned(result)


def _iterated(call: ActiveCall, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = items.send
    value: Any = None
    while True:
        try:
            with call:
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        call.add(item)
        try:
            resume, value = items.send, (yield item)
        except GeneratorExit as closed:
            with call:
                items.close()
            call.end(closed)
            raise
        except BaseException as error:
            resume, value = items.throw, error


async def _iterated_async(
    call: ActiveCall, items: AsyncGenerator[Any, Any]
) -> AsyncGenerator[Any, Any]:
    resume: Callable[[Any], Any] = items.asend
    value: Any = None
    while True:
        try:
            with call:
                item = await resume(value)
        except StopAsyncIteration:
            return
        call.add(item)
        try:
            resume, value = items.asend, (yield item)
        except GeneratorExit as closed:
            with call:
                await items.aclose()
            call.end(closed)
            raise
        except BaseException as error:
            resume, value = items.athrow, error
