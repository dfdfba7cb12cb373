"""Events from an assistant line: the model call, and the tool calls that it makes.

Both formats give an event the same uid, so a run that was logged in both counts once.
"""

from typing import Any

import msgspec

from episodic_analysis.formats.claude_code.events import LOG, RUN, api_error, text_of
from episodic_analysis.formats.claude_code.lines import Line, Message
from episodic_analysis.formats.claude_code.plain_usage import read_plain_usage
from episodic_analysis.formats.claude_code.tools import tool_call
from episodic_analysis.formats.openai_shapes import ABNORMAL_STOPS
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.usage import extra_requests, read_usage

_Fields = dict[str, Any]


def response_events(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    """Read one line of a response. The model call comes first."""
    if message.model == "<synthetic>" or line.is_api_error_message:
        return _synthetic_events(source, line, message, run_id, agent)
    usage = read_plain_usage(message.usage)
    extras: dict[int, _Fields] = {}
    if usage is None:
        usage, extras = _read_any_usage(source, message)
    uid = message.id or line.uuid
    # A gateway logs no request id, and its message ids can recur between conversations.
    identity = LOG if line.request_id else RUN
    call = Event("llm_call", run_id, line.timestamp, **usage)
    call.agent, call.model, call.uid, call.identity = agent, message.model, uid, identity
    call.output_is_lower_bound = message.stop_reason is None
    visible_chars, reasoning_chars = _output_chars(message)
    call.text_chars = visible_chars
    if message.stop_reason is None:
        call.output_chars = visible_chars + reasoning_chars
    else:
        call.abnormal_stop = ABNORMAL_STOPS.get(message.stop_reason)
    if message.diagnostics and message.diagnostics.cache_miss_reason:
        call.cache_miss_reason = message.diagnostics.cache_miss_reason.type
    events = [call]
    for position, fields in extras.items():
        fields = {"model": message.model} | fields
        extra = Event("llm_call", run_id, line.timestamp, **fields)
        extra.uid, extra.identity = uid and f"{uid}:{position}", identity
        events.append(extra)
    if isinstance(message.content, list):
        for block in message.content:
            if block.type == "tool_use":
                events.append(tool_call(source, block, call))
    if source.text:
        call.reply = text_of(source, message) or None
        call.reasoning = text_of(source, message, "thinking") or None
    return events


def _read_any_usage(source: Source, message: Message) -> tuple[_Fields, dict[int, _Fields]]:
    """Return a response's usage, and its extra requests by their position in `iterations`."""
    usage: Any = source.decode(message.usage, object)
    if not isinstance(usage, dict | None):
        source.warn("bad_field", "message.usage: Expected `object`")
    extras = {}
    if extra_requests(usage):
        for position, iteration in enumerate(usage["iterations"]):
            for fields in extra_requests(usage | {"iterations": [iteration]}):
                # Each has a context of its own, so it is not a step of the calling agent.
                name = iteration["type"].removesuffix("_message")
                extras[position] = fields | {"agent": name, "agent_type": name}
    return read_usage(usage, cache_in_input=False, reasoning_in_output=True), extras


def _output_chars(message: Message) -> tuple[int, int]:
    """Return the size of a line's visible output, and of its reasoning, as they are logged."""
    if not isinstance(message.content, list):
        return len(message.content or ""), 0
    visible = reasoning = 0
    for block in message.content:
        if block.type == "text":
            visible += len(block.text) - 2  # without its quotes
        elif block.type == "thinking":
            reasoning += len(block.thinking) - 2
        elif block.input is not None:
            visible += len(msgspec.json.encode(block.input))
    return max(visible, 0), max(reasoning, 0)


def _synthetic_events(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    """Read a line that Claude Code wrote in the model's place."""
    text = text_of(source, message)
    if line.is_api_error_message or line.error or text.startswith("API Error"):
        return [api_error(line, run_id, agent, text or None, line.api_error_status, final=True)]
    return []
