"""What an agent calls to record one run."""

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from enum import Enum
from types import EllipsisType
from typing import Any

from episodic_analysis.recording.active_calls import interruption, watch
from episodic_analysis.recording.capture.model_calls import ModelCall
from episodic_analysis.recording.capture.tool_calls import record_tool_call, record_unwrapped_call
from episodic_analysis.recording.context import Scope, entered
from episodic_analysis.recording.fields import Fields
from episodic_analysis.recording.journal import Journal
from episodic_analysis.recording.tools.arguments import argument_binder
from episodic_analysis.recording.tools.frameworks import Tool, wrap_tool
from episodic_analysis.recording.values import to_masked_json
from episodic_analysis.recording.wrappers import Function, same_kind
from episodic_analysis.usage import read_reply


class Outcome:
    """How a phase or a run ends. It is written when its `with` block does."""

    def __init__(self) -> None:
        self.outcome: Fields = {}

    def set_outcome(
        self,
        success: bool | EllipsisType | None = ...,
        *,
        output: Any = None,
        cost_usd: float | None = None,
    ) -> None:
        """Set any of `success` (None for unknown), the final `output`, and the whole cost."""
        if success is not ...:
            self.outcome["success"] = None if success is None else bool(success)
        given = {"output": output, "cost_usd": cost_usd}
        self.outcome |= {name: value for name, value in given.items() if value is not None}


class Episode(Outcome):
    """One run in progress, from `Recorder.run`. Threads and tasks may share it."""

    def __init__(self, journal: Journal, is_debugged: Callable[[], bool]) -> None:
        super().__init__()
        self.run_id = journal.run_id
        self._journal, self._is_debugged = journal, is_debugged
        self._attempts: dict[str, int] = {}
        self._phase_outcomes: dict[object, object] = {}
        self._completion: Fields | None = None
        self._reported: BaseException | None = None

    def record(self, event: str, /, **fields: Any) -> int | None:
        """Record any event, and return its step index (None if it was not written).

        The schema's text fields, `detail`, and unknown fields that hold prose or structure go to
        the decision log. `error=` takes an exception. A `level="DEBUG"` event is written only
        while the run is being debugged.
        """
        return self._record(event, fields)

    def _record(self, event: str, fields: Fields) -> int | None:
        if "level" in fields:
            fields["level"] = str(fields["level"] or "INFO").upper().replace("WARNING", "WARN")
            if fields["level"] == "DEBUG" and not self._is_debugged():
                return None
        if event == "phase_end":
            phases = self._journal.phases()
            name = fields.get("phase", phases[-1].phase if phases else None)
            self._phase_outcomes[name] = fields.get("success")
        elif event == "user_message":
            self._journal.conversation.has_user_message = True
        elif event == "completion":
            self._end_requests()
            self._completion = fields
        return self._journal.write(event, fields)

    def user_message(self, prompt: Any) -> int | None:
        """Record what the user asked."""
        return self.record("user_message", prompt=prompt)

    def llm_call(self, **fields: Any) -> int | None:
        """Record a model request, which starts a turn. `input_tokens` leaves out cached tokens."""
        return self._record("llm_call", fields)

    def tool_call(self, tool: str, args: Any = None, **fields: Any) -> int | None:
        """Record a finished call that was not wrapped: its `result` or `error`, `duration_ms`."""
        failed = bool(fields.get("error")) or fields.get("success") is False
        call = {"tool": tool, "args": args, "is_error": failed}
        return self._record("tool_call", call | fields)

    def on_flag_change(self, snapshot: Any, mutation: Any = None) -> None:
        """Give this to a policy-flag object as its on-mutate hook."""
        self.record(
            "policy_flags_snapshot", mutation=_attributes(mutation), snapshot=_attributes(snapshot)
        )

    @contextmanager
    def phase(self, name: str) -> Iterator[Outcome]:
        """Record one attempt at a phase. It succeeds unless it raises or is told otherwise."""
        journal, phase = self._journal, Outcome()
        name = str(to_masked_json(name))
        attempt = self._attempts[name] = self._attempts.get(name, 0) + 1
        which: Fields = {"phase": name, "attempt": attempt if attempt > 1 else None}
        with entered(Scope("phase", journal, name)) as scope:
            journal.open_phases.append(scope)
            self._record("phase_start", which)
            try:
                yield phase
            except BaseException as error:
                if interruption(error):
                    phase.set_outcome(success=None)
                else:
                    self.fail(phase, error)
                raise
            finally:
                journal.open_phases.remove(scope)
                ending = {"success": True, "turns": scope.turns if journal.turn else None}
                self._record("phase_end", which | ending | phase.outcome)

    def tool(self, function: Tool, name: str | None = None, ignore: Collection[str] = ()) -> Tool:
        """Wrap a tool for this run alone. It takes whatever `ea.tool` does, and returns a copy."""
        intercept = functools.partial(record_tool_call, self._journal)
        names = self._journal.conversation.requested.wrapped
        return wrap_tool(function, intercept, names, name, ignore)

    def model(
        self,
        function: Function,
        describe: Callable[[Any], Fields] = read_reply,
        ignore: Collection[str] = (),
    ) -> Function:
        """Wrap a model function, sync or async: its arguments are the prompt, its result the reply.

        `describe` turns the result into more fields, such as the model and its token counts.
        """
        bind = argument_binder(function, ignore)

        def recorded(*args: Any, **kwargs: Any) -> Any:
            call = ModelCall(self._journal, bind(args, kwargs), describe)
            return watch(call, function, args, kwargs)

        return same_kind(function, recorded)

    def take_inner_runs(self) -> None:
        """Record here the calls of any run that the agent opens inside this one."""
        self._journal.takes_inner_runs = True

    def fail(self, ended: Outcome, error: BaseException) -> None:
        """Fail a phase or run that `error` ended, and record the error once."""
        if isinstance(error, SystemExit) and not error.code:
            return
        ended.set_outcome(success=False)
        if error is not self._reported:
            self._reported = error
            if ended is self:
                self._end_requests()
            raised, step = self._journal.last_failure or (None, None)
            linked = raised is error or raised is error.__cause__
            self.record("error", error=error, trigger_step=step if linked else None)

    def complete(self) -> bool:
        """Record the end of the run, and say whether it is known to have succeeded."""
        if self._completion is None:
            failed = any(success is False for success in self._phase_outcomes.values())
            self._record("completion", {"success": not failed} | self.outcome)
        self._reported = None
        succeeded = (self._completion or {}).get("success") is True
        return succeeded and self.outcome.get("success", True) is True

    def _end_requests(self) -> None:
        """Write the streams that were left open, and the calls that never got a result."""
        journal, requested = self._journal, self._journal.conversation.requested
        for exchange in journal.conversation.own_exchanges():
            exchange.end()
        with journal.lock:
            unanswered, requested.open = requested.open, []
        for call in unanswered:
            record_unwrapped_call(journal, call, None)


def _attributes(value: Any) -> Any:
    if isinstance(value, Enum | dict):
        return value
    return getattr(value, "__dict__", None) or value
