"""Watching a function's calls without changing what it takes, returns or raises."""

import functools
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Call:
    """A call in progress. As a context manager, it is the current call while its code runs."""

    def __init__(self, owner: object = None, step: int | None = None) -> None:
        self.owner, self.step = owner, step
        self.result: Any = None  # for a generator, the list of its items so far
        self.is_over = False  # a task that it started may outlive it
        self.replayed = False  # a player gave the model's reply, so nothing was paid for it
        # How the result arrived, so that a player can give it the same way.
        self.detail: dict[str, Any] = {}
        self._began = time.perf_counter()

    @property
    def elapsed_ms(self) -> float:
        return round((time.perf_counter() - self._began) * 1000, 3)

    def add(self, item: Any) -> None:
        """Note one item of a generator."""
        self.result.append(item)

    def end(self, error: BaseException | None = None) -> None:
        if not self.is_over:
            self.is_over = True
            self.write(error)

    def write(self, error: BaseException | None) -> None:
        """Record how the call ended."""

    def __enter__(self) -> "Call":
        self._token = current_call.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(ValueError):  # an abandoned coroutine is closed from another context
            current_call.reset(self._token)
        if error is not None:
            is_last = isinstance(error, StopIteration | StopAsyncIteration)
            self.end(None if is_last and "iterated" in self.detail else error)


current_call: ContextVar[Call | None] = ContextVar("episodic_call", default=None)
# Given a call's arguments, start its record.
Begin = Callable[[tuple[Any, ...], dict[str, Any]], Call]


def name_of(function: Callable[..., Any]) -> str:
    """Return the name that a tool is recorded under."""
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def is_async(function: Callable[..., Any]) -> bool:
    """Say whether a function, or an object that is called like one, is async."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def same_kind(function: Function, replacement: Callable[..., Any]) -> Function:
    """Give `replacement` the signature, docstring and kind of `function`.

    Frameworks ask whether a tool is async or a generator. `replacement` is a plain function that
    returns what calling `function` would: a value, a coroutine or a generator.
    """

    def plain(*args: Any, **kwargs: Any) -> Any:
        return replacement(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await replacement(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from replacement(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        # There is no `yield from` for async generators.
        items = replacement(*args, **kwargs)
        resume, value = items.asend, None
        with suppress(StopAsyncIteration):
            while True:
                item = await resume(value)
                try:
                    resume, value = items.asend, (yield item)
                except GeneratorExit:
                    await items.aclose()
                    raise
                except BaseException as error:
                    resume, value = items.athrow, error

    wrapper: Callable[..., Any] = plain
    if is_async(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return cast(Function, functools.wraps(function)(wrapper))


def watched(function: Function, begin: Begin) -> Function:
    """Wrap `function` so that each call is recorded, until its result is complete."""
    declared_async = is_async(function)

    def watch(*args: Any, **kwargs: Any) -> Any:
        with begin(args, kwargs) as call:
            result = function(*args, **kwargs)
        if not inspect.iscoroutine(result):
            return _follow(call, result)
        if not declared_async:  # a lambda or a decorator hid that it is async
            call.detail["awaited"] = True
        return _awaited(call, result)

    return same_kind(function, watch)


def _follow(call: Call, result: Any) -> Any:
    if inspect.isgenerator(result):
        call.result, call.detail["iterated"] = [], "sync"
        return _iterated(call, result)
    if inspect.isasyncgen(result):
        call.result, call.detail["iterated"] = [], "async"
        return _iterated_async(call, result)
    call.result = result
    call.end()
    return result


async def _awaited(call: Call, coroutine: Coroutine[Any, Any, Any]) -> Any:
    with call:
        result = await coroutine
    return _follow(call, result)


def _iterated(call: Call, items: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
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


async def _iterated_async(call: Call, items: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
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
