"""Turn what the model was sent into events: prompts, and tools' results."""

from typing import Any

from episodic_analysis.formats.chat.messages import Message, string_in
from episodic_analysis.formats.openai_shapes import argument_chars, blocks_of, image_chars, text_of
from episodic_analysis.formats.tool_events import describe_result, flag_exit_code
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import decode_json


def input_events(source: Source, message: Message) -> list[Event]:
    """Every response has its result's text in `message`, for the caller to keep if it failed."""
    if message.role in ("tool", "function"):
        return [_message_response(source, message)]
    if message.role != "user":
        source.warn("bad_field", "a message is left out, since its role is unknown")
        return []
    events = []
    for block in blocks_of(message.content):
        if block.get("type") == "tool_result":
            events.append(block_response(source, block))
    text = text_of(message.content) or text_of(message.parts)
    if text or not events:
        prompt = Event("user_message", prompt=text if source.text else None, waited=True)
        prompt.text_chars = len(text) + image_chars(message.content)
        prompt.automatic, prompt.interrupted = message.automatic, message.interrupted
        events.append(prompt)
    return events


def block_response(source: Source, block: dict[str, Any]) -> Event:
    content = block.get("content")
    event = _response(source, string_in(block, "tool_use_id"), content)
    event.is_error = bool(event.is_error) or block.get("is_error") is True
    if isinstance(content, dict) and (code := string_in(content, "error_code")):
        event.is_error, event.message = True, code
    return event


def _message_response(source: Source, message: Message) -> Event:
    content = message.output if message.content is None else message.content
    event = _response(source, message.tool_call_id or message.call_id, content)
    event.tool = message.name
    if message.exit_code is not None:
        flag_exit_code(event, message.exit_code)
    if message.is_error is not None:
        event.is_error = message.is_error
    elif message.status in ("success", "error"):
        event.is_error = message.status == "error"
    return event


def _response(source: Source, call_id: str | None, content: Any) -> Event:
    event, text = Event("tool_response"), text_of(content)
    event.call_id, event.message, event.result = call_id, text, content if source.text else None
    if content is not None:
        event.text_chars = len(text) + image_chars(content) or argument_chars(content)
        describe_result(event, content)
    result = decode_json(content) if '"isError"' in text else content
    if isinstance(result, dict) and isinstance(flag := result.get("isError"), bool):  # from MCP
        event.is_error, event.message = flag, text_of(result.get("content"))
    return event
