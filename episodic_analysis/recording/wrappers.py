"""Replacing a function with one that frameworks can't tell from it."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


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
