"""Events from an assistant line: the model call, and the tool calls that it makes.

Both formats give an event the same uid, so a run that was logged in both counts once.
"""

from typing import Any

from episodic_analysis.formats.claude_code.events import LOG, RUN, api_error, text_of
from episodic_analysis.formats.claude_code.lines import Line, Message
from episodic_analysis.formats.claude_code.plain_usage import set_plain_usage
from episodic_analysis.formats.claude_code.tools import tool_call
from episodic_analysis.readers.records import Source
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import Event, narrow_event
from episodic_analysis.text.arguments import hash_and_size
from episodic_analysis.usage import extra_requests, read_usage

_PlainRequest = narrow_event("""agent model uid identity input_tokens cache_read_tokens
    cache_write_tokens cache_write_1h_tokens output_tokens web_searches output_is_lower_bound
    text_chars output_chars abnormal_stop cache_miss_reason labels cwd git_branch ending copied
    agent_type waited reply reasoning""")


def response_events(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    """Read one line of a response. The model call comes first."""
    if message.model == "<synthetic>" or line.is_api_error_message:
        return _synthetic_events(source, line, message, run_id, agent)
    request = _PlainRequest("llm_call", run_id, line.timestamp)
    events = [request]
    if not set_plain_usage(request, message.usage):
        events = _requests_of_any_usage(source, line, message, run_id)
        request = events[0]
    request.agent = agent
    request.model = message.model
    request.uid = message.id or line.uuid
    request.identity = _identity(line)
    visible_chars = reasoning_chars = 0  # as they are logged, with escapes and without quotes
    if isinstance(message.content, list):
        for block in message.content:
            if block.type == "text":
                visible_chars += len(block.text) - 2
            elif block.type == "thinking":
                reasoning_chars += len(block.thinking) - 2
            elif block.type == "tool_use":
                call, size = tool_call(source, block, request)
                events.append(call)
                visible_chars += size
            elif block.input is not None:  # a tool that the API runs itself
                visible_chars += hash_and_size(block.input)[1]
    elif message.content:
        visible_chars = len(message.content)
    request.text_chars = visible_chars
    request.output_is_lower_bound = message.stop_reason is None
    if message.stop_reason is None:
        request.output_chars = visible_chars + reasoning_chars
    elif message.stop_reason in ABNORMAL_STOPS:
        request.abnormal_stop = ABNORMAL_STOPS[message.stop_reason]
    if message.diagnostics and message.diagnostics.cache_miss_reason:
        request.cache_miss_reason = message.diagnostics.cache_miss_reason.type
    if source.text:
        request.reply = text_of(source, message) or None
        request.reasoning = text_of(source, message, "thinking") or None
    return events


def _identity(line: Line) -> int:
    """A gateway logs no request id, and its message ids can recur between conversations."""
    return LOG if line.request_id else RUN


def _requests_of_any_usage(
    source: Source, line: Line, message: Message, run_id: str
) -> list[Event]:
    """Return a response's own request, and then those that its `iterations` add."""
    usage: Any = source.decode(message.usage, object)
    if not isinstance(usage, dict | None):
        source.warn("bad_field", "message.usage: Expected `object`")
    fields = read_usage(usage, cache_in_input=False, reasoning_in_output=True)
    requests = [Event("llm_call", run_id, line.timestamp, **fields)]
    uid = message.id or line.uuid
    for position, iteration in enumerate(usage["iterations"] if extra_requests(usage) else ()):
        for fields in extra_requests(usage | {"iterations": [iteration]}):
            extra = Event("llm_call", run_id, line.timestamp, **fields)
            extra.model = extra.model or message.model
            extra.uid, extra.identity = uid and f"{uid}:{position}", _identity(line)
            # Each has a context of its own, so it is not a step of the calling agent.
            extra.agent = extra.agent_type = iteration["type"].removesuffix("_message")
            requests.append(extra)
    return requests


def _synthetic_events(
    source: Source, line: Line, message: Message, run_id: str, agent: str | None
) -> list[Event]:
    """Read a line that Claude Code wrote in the model's place."""
    text = text_of(source, message)
    if line.is_api_error_message or line.error or text.startswith("API Error"):
        return [api_error(line, run_id, agent, text or None, line.api_error_status, final=True)]
    return []
