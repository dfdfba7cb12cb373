"""The lines that a wrapped tool or model function writes."""

from collections.abc import Callable
from typing import Any

from episodic_analysis.recording.fields import Fields
from episodic_analysis.recording.journal import Journal
from episodic_analysis.recording.values import describe_exception, to_json
from episodic_analysis.recording.wrapping import Call
from episodic_analysis.usage import extra_requests, usage_in

_CANCELLED = ("CancelledError", "Cancelled", "GeneratorExit", "KeyboardInterrupt")
# How LangGraph and pydantic-ai stop a call to wait for a person.
_PAUSED = ("GraphInterrupt", "ApprovalRequired", "CallDeferred")
_UNPAID = ("model", "prompt", "reply", "reasoning", "detail")


def interruption(error: BaseException) -> str | None:
    """Return "cancelled" or "paused" for an exception that stops a call but is no failure."""
    for kind in type(error).__mro__:
        if kind.__name__ in _CANCELLED:
            return "cancelled"
        if kind.__name__ in _PAUSED:
            return "paused"
    return None


def _how_stopped(error: BaseException) -> Fields:
    if interruption(error) == "cancelled":
        return {"cancelled": True}
    return {"exception": describe_exception(error)}


class ToolCall(Call):
    """The call has a line of its own, so that one which hangs or is killed still shows."""

    def __init__(self, journal: Journal, tool: str, args: Any) -> None:
        self._journal, self._tool, self._phases = journal, tool, journal.phases()
        step = journal.write("tool_call", {"tool": tool, "args": args}, starts_call=True)
        super().__init__(journal, step)

    def add(self, item: Any) -> None:
        # Copied now, as a generator may change an item after it has given it.
        plain, faithful = to_json(item)
        super().add(plain if faithful else item)

    def write(self, error: BaseException | None) -> None:
        fields: Fields = {"tool": self._tool, "duration_ms": self.elapsed_ms}
        fields["call_id"] = None if self.step is None else f"c{self.step}"
        if error is None or "iterated" in self.detail:
            fields["result"] = self.result
        if error is None:
            fields["is_error"] = False
        elif outcome := interruption(error):
            fields |= {"is_error": False, "outcome": outcome}
            self.detail |= _how_stopped(error)
        else:
            fields["error"] = error
            self._journal.last_failure = error, self.step
        fields["detail"] = self.detail or None
        self._journal.write("tool_response", fields, self._phases)


class ModelCall(Call):
    """Its arguments are the prompt, and its result is the reply."""

    def __init__(self, journal: Journal, prompt: Fields, describe: Callable[[Any], Fields]) -> None:
        super().__init__()
        self._journal, self._describe, self._phases = journal, describe, journal.phases()
        self._fields: Fields = {}
        with journal.catching_faults():
            # Copied now, as the function may add its reply to the messages it was given.
            self._fields["prompt"] = to_json(prompt)[0]
        if isinstance(prompt.get("model"), str):
            self._fields["model"] = prompt["model"]

    def write(self, error: BaseException | None) -> None:
        journal = self._journal
        if error is not None and interruption(error):
            self.detail |= _how_stopped(error)
        fields = self._fields | {"duration_ms": self.elapsed_ms, "detail": self.detail or None}
        if error is not None and not interruption(error):
            fields |= {"error": error, "level": "WARN"}
            journal.last_failure = error, journal.write("error", fields, self._phases)
            return
        extra: list[Fields] = []
        if error is None or "iterated" in self.detail:
            fields["reply"] = self.result
            with journal.catching_faults():
                fields |= self._describe(self.result)
                extra = extra_requests(usage_in(self.result))
        if self.replayed:
            fields = {key: fields[key] for key in _UNPAID if key in fields} | {"cost_usd": 0}
            extra = []
        step = journal.write("llm_call", fields, self._phases)
        for request in extra:
            shared = {"model": fields.get("model"), "turn": journal.turn, "trigger_step": step}
            journal.write("llm_call", shared | request, self._phases)
