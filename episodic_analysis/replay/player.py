"""Stand-ins for an agent's tools and model: recorded before the cut, live after it."""

from collections.abc import Callable, Collection
from typing import Any, Self

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.recording.values import argument_binder, to_json, to_masked_json
from episodic_analysis.recording.wrapping import (
    Function,
    current_call,
    is_async,
    name_of,
    same_kind,
)
from episodic_analysis.replay.calls import detail_of
from episodic_analysis.replay.matching import arguments, names
from episodic_analysis.replay.results import Restore, awaited_result_of, result_of
from episodic_analysis.replay.script import Ignored, Script


class Player:
    """One pass through a replay, from `Replay.player`. Threads and tasks may share it.

    As a context manager, it calls `assert_finished` when its block ends.
    """

    def __init__(self, script: Script, ignore: Collection[str]) -> None:
        self._script, self._ignore = script, names(ignore)

    def call(self, tool: str, args: Any = None, *, live: Callable[[], Any] | None = None) -> Any:
        """Return the recorded result, or raise the recorded error. Past the cut, call `live`."""
        given = to_masked_json(arguments({} if args is None else args))
        if call := self._script.take(tool, given, self._ignore, restores=False):
            return result_of(call, None)
        if live is None:
            raise EpisodicError(
                f"The recording is used up, and {tool} is past the cut. Give call() the real"
                " thing as live=, or wrap it with player.tool()."
            )
        self._script.require_unmasked(tool, to_json(args)[0])
        return live()

    def tool(
        self,
        function: Function,
        name: str | None = None,
        ignore: Collection[str] = (),
        *,
        restore: Restore = None,
    ) -> Function:
        """Wrap a tool, sync or async. `restore` turns recorded JSON into what the tool returns."""
        tool = name or name_of(function)
        return self._wrapped(function, tool, self._ignore | names(ignore), restore)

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
        self._script.expect_model()
        matched = not self._script.is_cut if match_prompt is None else match_prompt
        ignored = self._ignore | names(ignore) if matched else None
        return self._wrapped(function, None, ignored, restore)

    def assert_matched(self) -> None:
        """Raise `ReplayMismatch` if any call has mismatched, even where the agent caught it."""
        self._script.require_no_mismatch()

    def assert_finished(self) -> None:
        """As `assert_matched`, and also if a recorded call was never made."""
        self._script.require_finished()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.assert_finished()
        elif isinstance(error, Exception) and error is not self._script.mismatch:
            self.assert_matched()  # the likely cause of whatever else went wrong

    def _wrapped(
        self, function: Function, tool: str | None, ignore: Ignored, restore: Restore
    ) -> Function:
        bind, bind_all = argument_binder(function, ignore or ()), argument_binder(function)
        declared_async = is_async(function)

        def play(*args: Any, **kwargs: Any) -> Any:
            given = None if ignore is None else to_masked_json(bind(args, kwargs))
            call = self._script.take(tool, given, ignore, restores=restore is not None)
            if call is None:
                if tool is not None:
                    self._script.require_unmasked(tool, to_json(bind_all(args, kwargs))[0])
                return function(*args, **kwargs)
            if tool is None and (recording := current_call.get()):
                recording.replayed = True
            if declared_async or detail_of(call.line).get("awaited"):
                return awaited_result_of(call, restore)
            return result_of(call, restore)

        return same_kind(function, play)
