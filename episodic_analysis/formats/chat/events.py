"""Turn a list of chat messages into events."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from episodic_analysis.formats.chat.messages import ROLES, Call, Message, blocks_of
from episodic_analysis.formats.openai_shapes import (
    CALL_ITEMS,
    HOSTED_ITEMS,
    MODEL_ITEMS,
    finish_hosted_call,
    item_arguments,
    join_paragraphs,
    set_exit_code,
    text_of,
    tool_call,
    tool_name,
)
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.usage import extra_requests, read_reply, read_usage

_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_UNREAD_CALL_BLOCKS = ("tool-call", "tool_call")
_UNREAD_CALL_KEYS = {"functionCall", "function_call", "toolUse"}
_MIN_RESPONSE_ID = 16  # shorter ids, such as "msg_1", are counters that recur in other runs


def events_of(source: Source, messages: Iterable[Message], model: str | None) -> Iterator[Event]:
    """Every response has its result's text in `message`, for the caller to keep if it failed."""
    reply: list[Message] = []
    for message in messages:
        if reply and not _continues(reply[-1], message):
            yield from _reply_events(source, reply, model)
            reply = []
        if message.role == "assistant":
            reply.append(message)
        else:
            yield from _with_time(_input_events(source, message), message)
    if reply:
        yield from _reply_events(source, reply, model)


def _continues(last: Message, message: Message) -> bool:
    """The Responses API splits a reply into items: reasoning, text, and one for each call."""
    if message.role != "assistant":
        return False
    if last.type in CALL_ITEMS:
        return message.type in CALL_ITEMS
    return last.type in MODEL_ITEMS or message.type in (*CALL_ITEMS, *HOSTED_ITEMS)


def _with_time(events: Iterable[Event], message: Message) -> Iterator[Event]:
    for event in events:
        event.ts = None if message.timestamp is None else str(message.timestamp)
        yield event


def _reply_events(source: Source, reply: list[Message], model: str | None) -> Iterator[Event]:
    request = Event("llm_call", model=model, ending="finished")
    tools: list[Event] = []
    for message in reply:
        request.model = message.model or request.model
        if message.usage or message.usage_metadata or message.response_metadata or message.cost:
            yield from _with_time(_read_usage(request, message), message)
        items = [message]
        if message.object == "response":
            output = msgspec.json.encode(blocks_of(message.output))
            items = source.decode(output, list[Message]) or []
        for item in items:
            _read_text(source, request, item)
            tools += _with_time(_tool_events(source, request, item), message)
    yield from _with_time([request], reply[0])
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


def _read_text(source: Source, request: Event, message: Message) -> None:
    if not source.text:
        return
    if message.type == "reasoning":
        thought = text_of(message.content) or text_of(message.summary)
    else:
        said = text_of(message.content) or text_of(message.parts) or message.refusal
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
        if message.type in HOSTED_ITEMS:
            finish_hosted_call(request, event, message.action, message.status)
        else:
            request.ending = None
        yield event
    calls = message.tool_calls or ([message.function_call] if message.function_call else [])
    for call in calls:
        inner = call.function or call.custom or call
        args = item_arguments(inner.arguments, inner.input, inner.args)
        request.ending = None
        yield tool_call(source, inner.name, call.id, args)
    if blocks := blocks_of(message.content or message.parts):
        yield from _block_events(source, request, blocks, calls)


def _block_events(
    source: Source, request: Event, blocks: list[dict[str, Any]], calls: list[Call]
) -> Iterator[Event]:
    listed = {call.id for call in calls}  # LangChain has a call in both places
    for block in blocks:
        kind, call_id = _string(block, "type") or "", _string(block, "id")
        if kind in _CALL_BLOCKS and call_id not in listed:
            server = _string(block, "server_name")
            name = tool_name(_string(block, "name"), server and f"mcp__{server}") or kind
            if kind == "tool_use":
                request.ending = None
            yield tool_call(source, name, call_id, block.get("input"))
        elif kind.endswith("_tool_result"):
            yield _block_response(source, block)
        elif not calls and (kind in _UNREAD_CALL_BLOCKS or block.keys() & _UNREAD_CALL_KEYS):
            source.warn("bad_field", "a tool call is left out, since its shape is unknown")


def _input_events(source: Source, message: Message) -> Iterator[Event]:
    if message.role in ("tool", "function"):
        content = message.output if message.content is None else message.content
        event = _response(source, message.tool_call_id or message.call_id, content)
        event.tool = message.name
        if message.exit_code is not None:
            set_exit_code(event, message.exit_code)
        if message.is_error is not None:
            event.is_error = message.is_error
        elif message.status in ("success", "error"):
            event.is_error = message.status == "error"
        yield event
    elif message.role == "user":
        results = [b for b in blocks_of(message.content) if b.get("type") == "tool_result"]
        yield from (_block_response(source, block) for block in results)
        text = text_of(message.content) or text_of(message.parts)
        if text or not results:
            yield Event("user_message", prompt=text if source.text else None, waited=True)
    elif message.role not in ROLES:
        source.warn("bad_field", "a message is left out, since its role is unknown")


def _block_response(source: Source, block: dict[str, Any]) -> Event:
    content = block.get("content")
    event = _response(source, _string(block, "tool_use_id"), content)
    event.is_error = bool(event.is_error) or block.get("is_error") is True
    if isinstance(content, dict) and (code := _string(content, "error_code")):
        event.is_error, event.message = True, code
    return event


def _response(source: Source, call_id: str | None, content: Any) -> Event:
    text = text_of(content)
    event = Event("tool_response", call_id=call_id, message=text)
    event.result = content if source.text else None
    result = decode_json(content) if '"isError"' in text else content
    if isinstance(result, dict) and isinstance(flag := result.get("isError"), bool):  # from MCP
        event.is_error, event.message = flag, text_of(result.get("content"))
    return event


def _string(block: dict[str, Any], key: str) -> str | None:
    value = block.get(key)
    return value if isinstance(value, str) else None
