"""The lines that a tool call writes, whether its tool is wrapped or only the messages show it."""

import re
from collections.abc import Callable
from typing import Any

from episodic_analysis.recording.active_calls import ActiveCall, enclosing_call, interruption, watch
from episodic_analysis.recording.apis.api import ToolResult
from episodic_analysis.recording.fields import Fields, TypedResult
from episodic_analysis.recording.journal import Journal
from episodic_analysis.recording.tools.frameworks import Args, Kwargs, ToolFunction
from episodic_analysis.recording.tools.requested import RequestedCall
from episodic_analysis.recording.tools.results import is_error_text, text_of
from episodic_analysis.recording.values import to_json

# How an agent tells its model that it has no tool of that name.
_NO_SUCH_TOOL = re.compile(
    r"(?:unknown|unrecognized|unsupported|invalid|no such|not a valid)[ _](?:tool|function)"
    r"|(?:tool|function)\b.*(?:not (?:found|exist|available|implemented)|doesn't exist)",
    re.IGNORECASE,
)


def record_tool_call(
    journal: Journal,
    tool: ToolFunction,
    args: Args,
    kwargs: Kwargs,
    function: Callable[..., Any] | None = None,
) -> Any:
    """Call the tool, or `function` in its place, and record that."""
    function, call = function or tool.function, None
    try:
        name, named = tool.identify(args, kwargs)
        outer = enclosing_call(journal)
        # A tool that was wrapped twice, such as a function and its framework's tool, counts once.
        if not (isinstance(outer, ToolCall) and outer.name == name and outer.tool is not tool):
            call = ToolCall(journal, tool, name, named)
    except Exception as error:
        journal.report_fault(error)
    if call is None:
        return function(*args, **kwargs)
    return watch(call, function, args, kwargs, tool.function)


class ToolCall(ActiveCall):
    """The call has a line of its own, so that one which hangs or is killed still shows."""

    def __init__(self, journal: Journal, tool: ToolFunction, name: str, args: Any) -> None:
        self.tool, self.name = tool, name
        self._journal, self._phases = journal, journal.phases()
        acts = tool.listed_acts.get(name) if tool.acts is None else tool.acts
        fields = {"tool": name, "args": args, "acts": acts}
        step = journal.write("tool_call", fields, self._phases, starts_call=True)
        super().__init__(journal, step)

    def add(self, item: Any) -> None:
        # Copied now, as a generator may change an item after it has given it.
        plain, faithful = to_json(item)
        super().add(plain if faithful else item)

    def write(self, error: BaseException | None) -> None:
        fields: Fields = {"tool": self.name, "duration_ms": self.elapsed_ms}
        if error is None or "iterated" in self.detail:
            fields["result"] = (
                TypedResult(self.result) if self.tool.has_return_type else self.result
            )
        if error is None:
            fields["is_error"] = False
            if self.tool.name is None:
                with self._journal.catching_faults():
                    fields |= self._returned_error()
        elif outcome := interruption(error):
            fields |= {"is_error": False, "outcome": outcome}
        else:
            fields["error"] = error
            self._journal.last_failure = error, self.step
        failed = "error" in fields or fields["is_error"]
        if failed and self.step in self._journal.conversation.invalid_calls:
            fields["rejected"] = "invalid_arguments"
        if self.tool.name is None:
            self.detail["mcp"] = True
        fields["detail"] = self.detail or None
        self._journal.write("tool_response", fields, self._phases, ends_call=self.step)

    def _returned_error(self) -> Fields:
        """An MCP tool fails by returning a result that is flagged."""
        if not any(getattr(self.result, flag, None) is True for flag in ("is_error", "isError")):
            return {}
        self.detail["returned"] = True
        return {"is_error": True, "message": text_of(to_json(self.result)[0])}


def record_unwrapped_call(journal: Journal, call: RequestedCall, result: ToolResult | None) -> None:
    """Write a call that no wrapped tool made. `result` is None if no later request held one."""
    failed = result is not None and (result.is_error or is_error_text(result.content))
    rejected = call.problem if _was_rejected(journal, call, result, failed) else None
    both: Fields = {"tool": call.tool, "call_id": call.id, "rejected": rejected}
    start = both | {"ts": call.ts, "args": call.args, "trigger_step": call.trigger_step}
    journal.write("tool_call", start | {"detail": {"unwrapped": True}}, call.phases, linked=False)
    end = both | {"is_error": bool(failed or rejected)}
    if rejected:
        end["error_type"] = "UnknownTool" if rejected == "unknown_tool" else "InvalidArguments"
    if result is not None:
        end["result"] = result.content
        end["message"] = text_of(result.content) if end["is_error"] else None
    if result is not None or rejected:
        journal.write("tool_response", end, call.phases)


def _was_rejected(
    journal: Journal, call: RequestedCall, result: ToolResult | None, failed: bool
) -> bool:
    """An agent may run a tool that it didn't offer, and frameworks convert some wrong types."""
    requested = journal.conversation.requested
    if failed or (call.tool in requested.wrapped and not requested.may_miss_calls):
        return True
    if call.problem != "unknown_tool":
        return False
    return result is None or bool(_NO_SUCH_TOOL.search(text_of(result.content)[:200]))
