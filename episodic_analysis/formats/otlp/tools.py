"""A span as a tool call, in each convention's spelling."""

from typing import Any

from episodic_analysis.formats.openai_shapes import argument_chars, text_of
from episodic_analysis.formats.otlp.messages import events_named
from episodic_analysis.formats.otlp.requests import KIND
from episodic_analysis.formats.otlp.spans import Attributes, Span
from episodic_analysis.formats.tool_events import describe_result, tool_call
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.text.commands import describe
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.places import target

# Each tuple is one value's spellings. A span often has several, and the first wins.
_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
_CALL_ID = ("gen_ai.tool.call.id", "tool_call.id", "ai.toolCall.id")
_ARGUMENTS = (
    "gen_ai.tool.call.arguments",
    "ai.toolCall.args",
    "ai.toolCall.input",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "input.value",
    "langfuse.observation.input",
)
_RESULT = (
    "gen_ai.tool.call.result",
    "ai.toolCall.result",
    "ai.toolCall.output",
    "tool_response",
    "gcp.vertex.agent.tool_response",
    "output.value",
    "langfuse.observation.output",
)
_SIGNS = frozenset(KIND + _NAME)
_FLAG_REACH = 20_000  # characters


def tool_call_of(attributes: Attributes, span: Span) -> Event | None:
    """Return the tool call that a span describes, with its result."""
    if span.name and span.name.startswith("claude_code.tool"):
        return _claude_code_call(attributes, span)
    if not attributes.has(_SIGNS):
        return None
    kind, name = attributes.text(*KIND), attributes.text(*_NAME)
    is_tool = kind in ("execute_tool", "TOOL", "tool") or (name and not kind)
    # Google's ADK sums up parallel calls in one more span.
    if not is_tool or name == "(merged tools)":
        return None
    name = name or (span.name or "").removeprefix("execute_tool ") or None
    arguments, result = attributes.get(*_ARGUMENTS), attributes.get(*_RESULT)
    if span.events and arguments is None and result is None:  # Strands logs them as events
        for given in events_named(attributes, span, "gen_ai.tool.message"):
            arguments = given.get("content")
        for returned in events_named(attributes, span, "gen_ai.choice"):
            result = returned.get("message")
    event = tool_call(attributes.source, name, attributes.text(*_CALL_ID), arguments)
    event.is_error = attributes.text("gen_ai.tool.status") == "error"
    set_result(attributes.source, event, result)
    return event


def set_result(source: Source, event: Event, result: Any) -> None:
    """Describe what a call returned, which may say that it failed."""
    if (report := _error_report(result)) is not None:
        event.is_error, event.message = True, text_of(report.get("content")) or None
    if result is None:
        event.truncated = True
    else:
        event.text_chars = argument_chars(result)
        if not event.is_error:
            describe_result(event, result)
    if source.text:
        event.result = result


def _error_report(result: Any) -> dict[str, Any] | None:
    """MCP and LangChain return a failure as a result, so the span's status is not an error."""
    # The flag stands before or after the content, so a large image need not be searched.
    if isinstance(result, str) and "rror" not in result[:_FLAG_REACH] + result[-_FLAG_REACH:]:
        return None
    report = decode_json(result)
    if not isinstance(report, dict):
        return None
    if report.get("type") == "tool" and isinstance(report.get("data"), dict):
        report = report["data"]
    is_flagged = report.get("isError") is True or report.get("is_error") is True
    is_failed_message = report.get("status") == "error" and "tool_call_id" in report
    return report if is_flagged or is_failed_message else None


def _claude_code_call(attributes: Attributes, span: Span) -> Event | None:
    """The spans inside a call become calls without a name, which are later merged into it."""
    if span.name == "claude_code.tool":
        name, call_id = attributes.text("tool_name"), attributes.text("tool_use_id")
        event = tool_call(attributes.source, name, call_id, None)
        command = attributes.text("full_command")
        event.command, event.piped = describe(name or "", {"command": command})
        event.target = target(name or "", {"file_path": attributes.text("file_path")})
        event.is_error, event.truncated = False, True
        return event
    if span.name == "claude_code.tool.execution":
        failed = attributes.get("success", kind=bool) is False
        return Event("tool_call", is_error=failed, message=attributes.text("error"))
    if attributes.text("decision") == "reject":
        by_rule = attributes.text("source") in ("config", "hook")
        return Event("tool_call", is_error=True, outcome="refused", automatic=by_rule or None)
    return None
