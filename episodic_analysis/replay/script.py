"""Which recorded call a new call stands for, given those already played."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, NoReturn

import msgspec

from episodic_analysis.exceptions import ReplayMismatch
from episodic_analysis.replay.calls import Call, detail_of, has_mask
from episodic_analysis.replay.differences import arguments, brief, canonical, difference, key_of
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import MASK

# None stands for arguments that aren't compared.
Ignored = frozenset[str] | None
Queues = dict[str | None, dict[str, deque[Call]]]  # by arguments, then by agent
_WAIT_SECONDS, _POLL_SECONDS = 5, 0.005


class Pending(msgspec.Struct):
    """A call that runs live, but that may come before recorded ones: the cut split its turn."""

    step: int
    tool: str | None
    args: Any


class Script:
    """Hands out each call once. After a mismatch it hands out nothing, and never goes live."""

    def __init__(
        self,
        calls: Sequence[Call],
        agents: Collection[str],
        pending: Sequence[Pending],
        half_done: Sequence[Call],
        is_cut: bool,
        ordered: bool,
    ) -> None:
        self.calls = [call for call in calls if call.agent in agents and not call.nested]
        replies = [call for call in self.calls if call.tool is None]
        self.has_replies, self.has_http_replies = bool(replies), any(c.api for c in replies)
        self.is_concurrent = any(detail_of(call.line).get("concurrent") for call in replies)
        self.is_cut, self._ordered = is_cut, ordered and not self.is_concurrent
        self._others = [call for call in calls if call.agent not in agents]
        self.by_tool: dict[str | None, list[Call]] = defaultdict(list)
        for call in self.calls:
            self.by_tool[call.tool].append(call)
        self._pending, self._half_done = list(pending), half_done
        self._lock = threading.Lock()
        self._played: set[int] = set()
        self.mismatch: ReplayMismatch | None = None
        self._with_models, self._with_unwrapped = False, True
        self._queue_calls()

    @property
    def is_past_cut(self) -> bool:
        return self.is_cut and not self._left

    def expect(self, models: bool, unwrapped: bool = True) -> None:
        """Requests are expected only from a caller who plays them. Unwrapped tools never come."""
        with self._lock:
            wanted = self._with_models or models, self._with_unwrapped and unwrapped
            if wanted != (self._with_models, self._with_unwrapped):
                self._with_models, self._with_unwrapped = wanted
                self._queue_calls()

    def unplayed(self) -> list[Call]:
        return [call for call in self.calls if call.step not in self._played]

    def next_reply_is_http(self) -> bool:
        if not self.has_http_replies:
            return False
        left = (call for call in self.by_tool[None] if call.step not in self._played)
        return any(call.api for call in islice(left, 1))

    def wait(self, tool: str | None, args: Any, ignore: Ignored) -> None:
        """Call this before `take`. It never blocks an event loop, which runs the other branches."""
        for seconds in self._delays(tool, args, ignore):
            if _in_event_loop():
                return
            time.sleep(seconds)

    async def wait_async(self, tool: str | None, args: Any, ignore: Ignored) -> None:
        for seconds in self._delays(tool, args, ignore):
            await asyncio.sleep(seconds)

    def _delays(self, tool: str | None, args: Any, ignore: Ignored) -> Iterator[float]:
        """One branch of a concurrent run may reach the cut before another has played its calls.

        It waits for as long as the others make progress.
        """
        if not (self.is_concurrent and self.is_cut):
            return
        keys = _keys(args, ignore)
        left, deadline = -1, 0.0
        while True:
            with self._lock:
                if self.mismatch or not self._left or self._matches(tool, keys, ignore):
                    return
                if self._left != left:
                    left, deadline = self._left, time.monotonic() + _WAIT_SECONDS
            if time.monotonic() > deadline:
                return
            yield _POLL_SECONDS

    def take(self, tool: str | None, args: Any, ignore: Ignored, restores: bool) -> Call | None:
        """Return the recorded call, or None if this one is to run live."""
        with self._lock:
            self.require_no_mismatch()
            if self.is_past_cut:
                self._require_not_half_done(tool, args, ignore)
                return None
            matches = self._matches(tool, _keys(args, ignore), ignore)
            for call in matches:
                first = self._first(self._waiting[call.agent])
                if not self._ordered or (first and call.batch == first.batch):
                    if call.gap and not (restores and call.restorable):
                        self.fail(call, f"{call.name} can't be replayed: {call.gap}.")
                    self._played.add(call.step)
                    self._left -= 1
                    return call
            due, key = self._due(), key_of(args, ignore or ())
            for i, live in enumerate(self._pending):
                if live.tool == tool and key_of(live.args, ignore or ()) == key:
                    last = max(call.batch for call in self.calls)
                    if all(first.batch == last for first in due):
                        del self._pending[i]
                        self._require_not_half_done(tool, args, ignore)
                        return None
            self._reject(tool, args, ignore, due, matches)

    def _require_not_half_done(self, tool: str | None, args: Any, ignore: Ignored) -> None:
        for call in self._half_done:
            if call.tool == tool and _key(call, ignore) in _keys(args, ignore):
                self.fail(call, f"{tool} was not run: {call.gap}.")

    def require_unmasked(self, tool: str, args: Any) -> None:
        """A live tool would act on `[masked]` as if it were the secret, and might store it."""
        self.require_no_mismatch()
        if has_mask(args) and (call := next((c for c in self.calls if c.is_masked), None)):
            self.fail(
                call,
                f"this result has {MASK} in place of a secret, and the agent passed {MASK} to"
                f" {tool}, which was not run. Cut earlier, or put the value back with restore=.",
            )

    def require_no_mismatch(self) -> None:
        if self.mismatch:
            raise ReplayMismatch(str(self.mismatch), self.mismatch.step)

    def require_finished(self) -> None:
        with self._lock:
            self.require_no_mismatch()
            if due := self._due():
                text = f"the agent never called {_shown(due[0].tool, due[0].args)}."
                text = f"{due[0].place}: {text} Recorded calls left: {self._left}."
                raise ReplayMismatch(printable(text), due[0].step)

    def _queue_calls(self) -> None:
        self._queues: dict[tuple[str | None, Ignored], Queues] = {}
        self._waiting: dict[str, deque[Call]] = defaultdict(deque)
        for call in self.calls:
            is_left_out = (call.tool is None and not self._with_models) or (
                call.is_unwrapped and not self._with_unwrapped
            )
            if not is_left_out and call.step not in self._played:
                self._waiting[call.agent].append(call)
        self._left = sum(map(len, self._waiting.values()))

    def _due(self) -> list[Call]:
        """Each agent's first call that is still to be played."""
        firsts = (self._first(queue) for queue in self._waiting.values())
        return sorted(filter(None, firsts), key=lambda call: call.step)

    def _first(self, queue: deque[Call]) -> Call | None:
        while queue and queue[0].step in self._played:
            queue.popleft()
        return queue[0] if queue else None

    def _matches(self, tool: str | None, keys: set[str | None], ignore: Ignored) -> list[Call]:
        """The head of each agent's queue for this tool and these arguments."""
        if (tool, ignore) not in self._queues:
            self._queues[tool, ignore] = defaultdict(lambda: defaultdict(deque))
            for call in self.by_tool[tool]:
                if self._with_unwrapped or not call.is_unwrapped:
                    self._queues[tool, ignore][_key(call, ignore)][call.agent].append(call)
        queues = self._queues[tool, ignore]
        firsts = (self._first(queue) for key in keys for queue in queues.get(key, {}).values())
        return sorted(filter(None, firsts), key=lambda call: call.step)

    def _reject(
        self, tool: str | None, args: Any, ignore: Ignored, due: list[Call], later: list[Call]
    ) -> NoReturn:
        made, key = _shown(tool, args), key_of(args, ignore or ())
        batches = {first.batch for first in due}
        expected = [
            call
            for queue in self._waiting.values()
            for call in queue
            if call.step not in self._played and (call.batch in batches or not self._ordered)
        ]
        same_tool = [call for call in expected if call.tool == tool]

        def same(calls: list[Call]) -> list[Call]:
            return [c for c in calls if c.tool == tool and _key(c, ignore) in (key, None)]

        hint = ""
        if later:
            hint = f" That call comes later, at {later[0].place}."
        elif earlier := same(self.calls):
            hint = f" The recording of that call is used up: the last was at {earlier[-1].place}."
        elif elsewhere := same(self._others):
            hint = f" Another agent made that call: play it with agent={elsewhere[0].agent!r}."
        if not expected:
            text = f"The agent called {made}, but the recording is used up.{hint}"
            raise self.stop(text, self.calls[-1].step + 1 if self.calls else 1)
        if same_tool and same_tool[0].args is not None:
            given = canonical(arguments(args), ignore or ())
            diffs = {
                call.step: difference(canonical(arguments(call.args), ignore or ()), given)
                for call in same_tool[:20]
            }
            nearest = min(same_tool[:20], key=lambda call: _changed_lines(diffs[call.step]))
            what = f"{tool} was called with other arguments.{hint}" if tool else _NEW_PROMPT
            self.fail(nearest, f"{what}\n{diffs[nearest.step]}")
        first = min(same_tool or expected, key=lambda call: call.step)
        recorded = _shown(first.tool, first.args)
        self.fail(first, f"the agent made another call.{hint}\n- {recorded}\n+ {made}")

    def fail(self, call: Call | None, text: str) -> NoReturn:
        if call is None:
            raise self.stop(text, None)
        raise self.stop(f"{call.place}: {text}", call.step)

    def stop(self, text: str, step: int | None) -> ReplayMismatch:
        self.mismatch = self.mismatch or ReplayMismatch(printable(text), step)
        return self.mismatch


_NEW_PROMPT = (
    "the model was given another prompt. Run the model live to test it, or ignore= what varies."
)


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _keys(args: Any, ignore: Ignored) -> set[str | None]:
    """Every `_key` that a recorded call could have, if it is the same as this one."""
    return {None} if ignore is None else {key_of(args, ignore), args_hash(args), None}


def _key(call: Call, ignore: Ignored) -> str | None:
    """A log without the arguments can only be matched by their hash, or else by name."""
    if ignore is None or (call.tool is None and not isinstance(call.args, dict)):
        return None
    return call.line.get("args_hash") if call.args is None else key_of(call.args, ignore)


def _shown(tool: str | None, args: Any) -> str:
    return "the model" if tool is None else f"{tool}({'…' if args is None else brief(args)})"


def _changed_lines(diff: str) -> int:
    return sum(line.startswith(("+", "-")) for line in diff.split("\n"))
