"""Turn a list of chat messages into events."""

from collections.abc import Iterable, Iterator

from episodic_analysis.formats.chat.messages import (
    ROLES,
    Message,
    blocks_of,
    with_time,
)
from episodic_analysis.formats.chat.replies import reply_events
from episodic_analysis.formats.chat.results import block_response, response
from episodic_analysis.formats.openai_shapes import (
    CALL_ITEMS,
    HOSTED_ITEMS,
    MODEL_ITEMS,
    image_chars,
    set_exit_code,
    text_of,
)
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event


def events_of(source: Source, messages: Iterable[Message], model: str | None) -> Iterator[Event]:
    """Every response has its result's text in `message`, for the caller to keep if it failed."""
    reply: list[Message] = []
    attached_chars = 0  # system messages since the last request
    for message in messages:
        if reply and not _continues(reply[-1], message):
            yield from reply_events(source, reply, model, attached_chars)
            reply, attached_chars = [], 0
        if message.role == "assistant":
            reply.append(message)
        elif message.role in ("system", "developer"):
            attached_chars += len(text_of(message.content))
        else:
            yield from with_time(_input_events(source, message), message)
    if reply:
        yield from reply_events(source, reply, model, attached_chars)


def _continues(last: Message, message: Message) -> bool:
    """The Responses API splits a reply into items: reasoning, text, and one for each call."""
    if message.role != "assistant":
        return False
    if last.type in CALL_ITEMS:
        return message.type in CALL_ITEMS
    return last.type in MODEL_ITEMS or message.type in (*CALL_ITEMS, *HOSTED_ITEMS)


def _input_events(source: Source, message: Message) -> Iterator[Event]:
    if message.role in ("tool", "function"):
        content = message.output if message.content is None else message.content
        event = response(source, message.tool_call_id or message.call_id, content)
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
        yield from (block_response(source, block) for block in results)
        text = text_of(message.content) or text_of(message.parts)
        if text or not results:
            event = Event("user_message", prompt=text if source.text else None, waited=True)
            event.text_chars = len(text) + image_chars(message.content)
            event.automatic, event.interrupted = message.automatic, message.interrupted
            yield event
    elif message.role not in ROLES:
        source.warn("bad_field", "a message is left out, since its role is unknown")
