"""Giving a recorded result back in the way that it first arrived."""

import asyncio
import copy
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from episodic_analysis.exceptions import ReplayMismatch
from episodic_analysis.replay.calls import Call, detail_of
from episodic_analysis.replay.errors import recorded_error

Restore = Callable[[Any], Any] | None
_CANCEL_MARGIN_SECONDS = 2


def result_of(call: Call, restore: Restore) -> Any:
    """Return the result or raise the error. Each caller gets a copy, which it may change."""
    iterated = detail_of(call.line).get("iterated")
    if not iterated:
        _raise_if_unfinished(call)
    result = copy.deepcopy(call.result)
    if restore:
        result = restore(result)
    if not iterated:
        return result
    return _items_async(call, result) if iterated == "async" else _items(call, result)


async def awaited_result_of(call: Call, restore: Restore) -> Any:
    if "iterated" not in detail_of(call.line):
        await _wait_to_be_cancelled(call)
    return result_of(call, restore)


def _items(call: Call, items: list[Any]) -> Iterator[Any]:
    yield from items
    _raise_if_unfinished(call)


async def _items_async(call: Call, items: list[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
    await _wait_to_be_cancelled(call)
    _raise_if_unfinished(call)


async def _wait_to_be_cancelled(call: Call) -> None:
    """The agent's own timeout, or whatever else cancelled the call, should do so again."""
    if call.was_cancelled:
        await asyncio.sleep(call.line.get("duration_ms", 0) / 1000 + _CANCEL_MARGIN_SECONDS)


def _raise_if_unfinished(call: Call) -> None:
    if call.was_cancelled:
        text = f"{call.place}: the recorded call to {call.name} was cancelled, and this one wasn't."
        raise ReplayMismatch(text, call.step)
    if call.is_error or "exception" in detail_of(call.line):
        raise recorded_error(copy.deepcopy(call.line))
