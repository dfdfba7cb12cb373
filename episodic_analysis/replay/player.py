"""Stand-ins for an agent's tools and model: recorded before the cut, live after it."""

import functools
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Self

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.recording import active_calls
from episodic_analysis.recording.capture.http import hook_clients
from episodic_analysis.recording.capture.stream_managers import StreamManager, is_stream_manager
from episodic_analysis.recording.context import Scope, entered
from episodic_analysis.recording.tools.arguments import argument_binder, names_in
from episodic_analysis.recording.tools.frameworks import Args, Kwargs, Tool, ToolFunction, wrap_tool
from episodic_analysis.recording.values import to_json, to_masked_json
from episodic_analysis.recording.wrappers import Function, is_async, same_kind
from episodic_analysis.replay import return_types
from episodic_analysis.replay.calls import Call, detail_of
from episodic_analysis.replay.differences import arguments
from episodic_analysis.replay.http_replies import Replies, ToolGuard
from episodic_analysis.replay.results import Restore, deliver, deliver_async, value_of
from episodic_analysis.replay.script import Ignored, Script

_UNKNOWN_CALL = (
    "A thread made a call while a player and another run or player were open, so it was not run."
    " Start the thread with asyncio.to_thread or contextvars.copy_context().run."
)


class Player:
    """One pass through a replay, from `Replay.player`. Threads and tasks may share it.

    Inside `with player:`, it answers the agent's model requests and its `ea.tool` tools. When the
    block ends, it calls `assert_finished`.
    """

    def __init__(
        self,
        script: Script,
        ignore: Collection[str],
        safe: Collection[str],
        match_prompt: bool | None,
        live_model: bool,
    ) -> None:
        self._script, self._ignore, self._match_prompt = script, names_in(ignore), match_prompt
        self._guard = ToolGuard(script, names_in(safe))
        self._replies = Replies(script, self._guard, self._ignored((), match_prompt), live_model)
        self._exits = ExitStack()

    def call(self, tool: str, args: Any = None, *, live: Callable[[], Any] | None = None) -> Any:
        """Return the recorded result, or raise the recorded error. Past the cut, call `live`."""
        given = arguments({} if args is None else args)

        def run() -> Any:
            if live is None:
                raise EpisodicError(
                    f"The recording is used up, and {tool} is past the cut. Give call() the real"
                    " thing as live=, or wrap it with player.tool()."
                )
            return live()

        found = ToolFunction(run, lambda args, kwargs: (tool, given), None)
        return self._play_tool(found, (), {}, frozenset(), None)

    def tool(
        self,
        function: Tool,
        name: str | None = None,
        ignore: Collection[str] = (),
        *,
        restore: Restore = None,
    ) -> Tool:
        """Wrap a tool for this player alone. `restore` turns recorded JSON into its result."""
        play = functools.partial(self._play_tool, ignore=names_in(ignore), restore=restore)
        return wrap_tool(function, play, self._guard.wrapped, name, ignore)

    def model(
        self,
        function: Function,
        ignore: Collection[str] = (),
        *,
        restore: Restore = None,
        match_prompt: bool | None = None,
    ) -> Function:
        """Wrap a model function, sync or async, to give the recorded replies in their order.

        Without a cut, its arguments must be the recorded ones. With a cut they may differ, since
        resuming is how a new prompt is tried. `match_prompt` overrides either.
        """
        self._script.expect(models=True)
        ignored = self._ignored(
            ignore, self._match_prompt if match_prompt is None else match_prompt
        )
        bind = argument_binder(function, ignored or ())
        replies = Replies(self._script, self._guard, ignored)

        def play(*args: Any, **kwargs: Any) -> Any:
            if active_calls.enclosing_call(self):
                return function(*args, **kwargs)
            if self._script.next_reply_is_http():
                hook_clients()
                return active_calls.watch(_ReplayedModelCall(replies), function, args, kwargs)
            given = None if ignored is None else to_masked_json(bind(args, kwargs))
            call = self._script.take(None, given, ignored, restores=restore is not None)
            if call is None:
                return function(*args, **kwargs)
            for outer in active_calls.enclosing_calls():
                outer.replayed = True
            return _deliver(call, value_of(call, restore), is_async(function))

        return same_kind(function, play)

    def assert_matched(self) -> None:
        """Raise `ReplayMismatch` if any call has mismatched, even where the agent caught it."""
        self._script.require_no_mismatch()

    def assert_finished(self) -> None:
        """As `assert_matched`, and also if a recorded call was never made."""
        self._script.require_finished()

    def __enter__(self) -> Self:
        self._exits.enter_context(self.answering())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._exits.close()
        if error is None:
            self.assert_finished()
        elif isinstance(error, Exception) and error is not self._script.mismatch:
            self.assert_matched()  # the likely cause of whatever else went wrong

    # The rest is for `ea.tool`, `ea.instrument` and golden runs.

    def answering(self, expect_requests: bool = False) -> AbstractContextManager[Scope]:
        if self._script.has_http_replies:
            hook_clients()
            if expect_requests:
                self._script.expect(models=True, unwrapped=False)
        return entered(Scope("player", self))

    def unplayed(self) -> list[Call]:
        return self._script.unplayed()

    def replies(self) -> Replies | None:
        # The requests of a tool that runs live are sent.
        return None if active_calls.enclosing_call(self) else self._replies

    def stand_in(self, tool: ToolFunction, ignore: frozenset[str], restore: Restore) -> Any:
        return lambda *args, **kwargs: self._play_tool(tool, args, kwargs, ignore, restore)

    def stop_for_unknown_call(self) -> Exception | None:
        return None if self._script.is_past_cut else self._script.stop(_UNKNOWN_CALL, None)

    def _ignored(self, ignore: Collection[str], match_prompt: bool | None) -> Ignored:
        # Only their prompts tell apart requests that ran side by side.
        if match_prompt is None:
            match_prompt = self._script.is_concurrent or not self._script.is_cut
        return self._ignore | names_in(ignore) if match_prompt else None

    def _play_tool(
        self,
        tool: ToolFunction,
        args: Args,
        kwargs: Kwargs,
        ignore: frozenset[str],
        restore: Restore,
    ) -> Any:
        name, named = tool.identify(args, kwargs)
        given, ignored = to_masked_json(named), self._ignore | ignore
        is_live = active_calls.enclosing_call(self) is not None

        def play() -> Any:
            call = None
            if not (is_live or self._guard.may_run_live(name)):
                call = self._script.take(name, given, ignored, restores=restore is not None)
            if call is not None:
                return _deliver(call, self._value(call, tool, restore), is_async(tool.function))
            self._script.require_unmasked(name, to_json(named)[0])
            if self._guard.may_run_live(name):  # the calls that it makes were recorded as any other
                return tool.function(*args, **kwargs)
            return active_calls.watch(_LiveCall(self), tool.function, args, kwargs)

        async def play_async() -> Any:
            if not is_live:
                await self._script.wait_async(name, given, ignored)
            return await play()

        if is_async(tool.function):
            return play_async()
        if not is_live:
            self._script.wait(name, given, ignored)
        return play()

    def _value(self, call: Call, tool: ToolFunction, restore: Restore) -> Any:
        if restore or not call.restorable:
            return value_of(call, restore)
        try:
            return return_types.restored(call, tool.annotated)
        except Exception:
            kind = detail_of(call.line)["type"].get("name")
        self._script.fail(
            call,
            f"{call.name} can't be replayed: its result was a {kind}, which its return annotation"
            " doesn't rebuild from JSON; pass restore=.",
        )


def _deliver(call: Call, value: Any, declared_async: bool) -> Any:
    if declared_async or detail_of(call.line).get("awaited"):
        return deliver_async(call, value)
    return deliver(call, value)


class _LiveCall(active_calls.ActiveCall):
    """A tool that really runs. So does everything that it calls."""

    def add(self, item: Any) -> None:
        pass


class _ReplayedModelCall(_LiveCall):
    """A model function whose HTTP request was recorded. It runs, and gets the recorded response."""

    def __init__(self, replies: Replies) -> None:
        super().__init__(None)
        self.replies = replies

    def returned(self, result: Any) -> Any:
        return (
            StreamManager(result, self) if is_stream_manager(result) else super().returned(result)
        )
