"""Count the tokens that an agent really sends, and what each tool result costs."""

import re
from collections import defaultdict
from typing import Any

from conformance.server import Json

_TOKEN = re.compile(r"\w{1,5}|[^\w\s]|\s{2,}")
_NOT_TEXT = ("cache_control", "id", "call_id", "tool_use_id", "type", "role", "status")


def count_tokens(value: Any) -> int:
    """A stand-in for a tokenizer. Like a real one, it is not in proportion to characters."""
    if isinstance(value, dict):
        return sum(count_tokens(item) for key, item in value.items() if key not in _NOT_TEXT)
    if isinstance(value, list):
        return sum(map(count_tokens, value))
    return len(_TOKEN.findall(value)) if isinstance(value, str) else 0


class Meter:
    """A prompt cache that keeps the last request, and the true cost of each call's result."""

    def __init__(self, misses: set[int]) -> None:
        self.result_usd: dict[str, float] = defaultdict(float)  # by call id
        self._misses, self._requests = misses, 0  # the numbers of the requests that miss
        self._cached: list[int] = []

    def bill(self, parts: list[Json], read_price: float, new_price: float) -> tuple[int, int]:
        """Return the cached and the new tokens of a request's parts. Prices are for a million."""
        self._requests += 1
        sizes = [count_tokens(part) for part in parts]
        cached = [] if self._requests in self._misses else self._cached
        hits = 0
        while hits < min(len(sizes), len(cached)) and sizes[hits] == cached[hits]:
            hits += 1
        for place, part in enumerate(parts):
            if part.get("type", "").endswith(("tool_result", "_output")):
                price = read_price if place < hits else new_price
                call_id = part.get("tool_use_id") or part["call_id"]
                self.result_usd[call_id] += count_tokens(_without_reminder(part)) * price / 1e6
        self._cached = sizes
        return sum(sizes[:hits]), sum(sizes[hits:])


def _without_reminder(result: Json) -> Json:
    """Claude Code appends its reminders to the last result. They are attachments."""
    if not isinstance(content := result.get("content"), str):
        return result
    return result | {"content": content.partition("<system-reminder>")[0]}
