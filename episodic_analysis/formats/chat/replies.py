"""Turn a model's reply into its request and its tool calls."""

from collections.abc import Iterator
from typing import Any

import msgspec

from episodic_analysis.formats.chat.messages import (
    Call,
    Message,
    blocks_of,
    string_in,
    with_time,
)
from episodic_analysis.formats.chat.results import block_response
from episodic_analysis.formats.openai_shapes import (
    ABNORMAL_STOPS,
    CALL_ITEMS,
    HOSTED_ITEMS,
    argument_chars,
    finish_hosted_call,
    item_arguments,
    join_paragraphs,
    text_of,
    tool_call,
    tool_name,
)
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.usage import extra_requests, read_reply, read_usage

_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_UNREAD_CALL_BLOCKS = ("tool-call", "tool_call")
_UNREAD_CALL_KEYS = {"functionCall", "function_call", "toolUse"}
_MIN_RESPONSE_ID = 16  # shorter ids, such as "msg_1", are counters that recur in other runs


def reply_events(
    source: Source, reply: list[Message], model: str | None, attached_chars: int
) -> Iterator[Event]:
    request = Event("llm_call", model=model, ending="finished", attached_chars=attached_chars)
    tools: list[Event] = []
    for message in reply:
        request.model = message.model or request.model
        if message.usage or message.usage_metadata or message.response_metadata or message.cost:
            yield from with_time(_read_usage(request, message), message)
        request.abnormal_stop = _abnormal_stop(message) or request.abnormal_stop
        items = [message]
        if message.object == "response":
            output = msgspec.json.encode(blocks_of(message.output))
            items = source.decode(output, list[Message]) or []
        for item in items:
            _read_text(source, request, item)
            tools += with_time(_tool_events(source, request, item), message)
    yield from with_time([request], reply[0])
    if tools:
        tools[-1].ending, request.ending = request.ending, None
    yield from tools


def _read_usage(request: Event, message: Message) -> list[Event]:
    """Fill in a request's usage. Return the other requests that it lists, such as a compaction."""
    others = extra_requests(message.usage)
    fields = read_reply(message)
    if not others:  # a logged cost would cover them too
        fields |= read_usage({"cost": message.cost})
    for name, value in fields.items():
        setattr(request, name, value)
    events = [Event("llm_call", **other) for other in others]
    for event in events:
        event.model = event.model or request.model
    if isinstance(message.id, str) and len(message.id) >= _MIN_RESPONSE_ID:
        request.response_id = message.id
        for number, event in enumerate(events, 1):
            event.response_id = f"{message.id}/{number}"
    return events


def _abnormal_stop(message: Message) -> str | None:
    reason = "refusal" if message.refusal else message.stop_reason or message.finish_reason
    details = message.response_metadata or message.incomplete_details
    if isinstance(details, dict) and not reason:
        reason = details.get("stop_reason") or details.get("finish_reason") or details.get("reason")
    return ABNORMAL_STOPS.get(reason) if isinstance(reason, str) else None


def _add_output_chars(request: Event, chars: int) -> None:
    request.text_chars = (request.text_chars or 0) + chars


def _read_text(source: Source, request: Event, message: Message) -> None:
    said = ""
    if message.type != "reasoning":
        said = text_of(message.content) or text_of(message.parts) or message.refusal or ""
    _add_output_chars(request, len(said))
    if not source.text:
        return
    if message.type == "reasoning":
        thought = text_of(message.content) or text_of(message.summary)
    else:
        request.reply = join_paragraphs(request.reply, said)
        thinking = [block.get("thinking") for block in blocks_of(message.content)]
        thought = message.reasoning_content or text_of(thinking)
    request.reasoning = join_paragraphs(request.reasoning, thought)


def _tool_events(source: Source, request: Event, message: Message) -> Iterator[Event]:
    """Yield a reply's calls, and the results of those that the provider ran."""
    if message.type in CALL_ITEMS or message.type in HOSTED_ITEMS:
        name = tool_name(message.name, message.namespace) or message.type.removesuffix("_call")
        args = item_arguments(message.arguments, message.input, message.action)
        event = tool_call(source, name, message.call_id, args)
        _add_output_chars(request, argument_chars(message.arguments, message.input, message.action))
        if message.type in HOSTED_ITEMS:
            finish_hosted_call(request, event, message.action, message.status)
        else:
            request.ending = None
        yield event
    calls = message.tool_calls or ([message.function_call] if message.function_call else [])
    for call in calls:
        inner = call.function or call.custom or call
        args = item_arguments(inner.arguments, inner.input, inner.args)
        _add_output_chars(request, argument_chars(inner.arguments, inner.input, inner.args))
        request.ending = None
        yield tool_call(source, inner.name, call.id, args)
    if blocks := blocks_of(message.content or message.parts):
        yield from _block_events(source, request, blocks, calls)


def _block_events(
    source: Source, request: Event, blocks: list[dict[str, Any]], calls: list[Call]
) -> Iterator[Event]:
    listed = {call.id for call in calls}  # LangChain has a call in both places
    for block in blocks:
        kind, call_id = string_in(block, "type") or "", string_in(block, "id")
        if kind in _CALL_BLOCKS and call_id not in listed:
            server = string_in(block, "server_name")
            name = tool_name(string_in(block, "name"), server and f"mcp__{server}") or kind
            if kind == "tool_use":
                request.ending = None
            _add_output_chars(request, argument_chars(block.get("input")))
            yield tool_call(source, name, call_id, block.get("input"))
        elif kind.endswith("_tool_result"):
            yield block_response(source, block)
        elif not calls and (kind in _UNREAD_CALL_BLOCKS or block.keys() & _UNREAD_CALL_KEYS):
            source.warn("bad_field", "a tool call is left out, since its shape is unknown")
