"""Turn a model's reply into its request and its tool calls."""

from typing import Any

import msgspec

from episodic_analysis.formats.chat.inputs import block_response
from episodic_analysis.formats.chat.messages import Message, string_in
from episodic_analysis.formats.openai_shapes import (
    CALL_ITEMS,
    HOSTED_ITEMS,
    MODEL_ITEMS,
    argument_chars,
    blocks_of,
    finish_hosted_call,
    item_arguments,
    join_paragraphs,
    text_of,
    tool_name,
)
from episodic_analysis.formats.tool_events import tool_call
from episodic_analysis.readers.records import Source
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import Event
from episodic_analysis.usage import extra_requests, read_reply, read_usage

_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_UNREAD_CALL_BLOCKS = ("tool-call", "tool_call")
_UNREAD_CALL_KEYS = {"functionCall", "function_call", "toolUse"}
_MIN_RESPONSE_ID = 16  # shorter ids, such as "msg_1", are counters that recur in other runs


class Reply:
    """The Responses API splits one reply into messages: reasoning, text, and one for each call."""

    def __init__(self, source: Source, first: Message, model: str | None) -> None:
        self.request = Event("llm_call", ts=first.time(), model=model, ending="finished")
        self._source, self._last = source, first
        self._others: list[Event] = []  # requests that the usage lists
        self._tools: list[Event] = []
        self._chars = 0

    def is_continued_by(self, message: Message) -> bool:
        if message.role != "assistant":
            return False
        if self._last.type in CALL_ITEMS:
            return message.type in CALL_ITEMS
        return self._last.type in MODEL_ITEMS or message.type in (*CALL_ITEMS, *HOSTED_ITEMS)

    def add(self, message: Message) -> None:
        request, self._last = self.request, message
        request.model = message.model or request.model
        if message.usage or message.usage_metadata or message.response_metadata or message.cost:
            self._others += _read_usage(request, message)
        request.abnormal_stop = _abnormal_stop(message) or request.abnormal_stop
        items = [message]
        if message.object == "response":
            output = msgspec.json.encode(blocks_of(message.output))
            items = self._source.decode(output, list[Message]) or []
        for item in items:
            self._read_text(item)
            self._read_calls(item)

    def close(self) -> list[Event]:
        request = self.request
        request.text_chars = self._chars
        if self._tools:
            self._tools[-1].ending, request.ending = request.ending, None
        return [*self._others, request, *self._tools]

    def _read_text(self, message: Message) -> None:
        request, said = self.request, ""
        if message.type != "reasoning":
            said = text_of(message.content) or text_of(message.parts) or message.refusal or ""
        self._chars += len(said)
        if not self._source.text:
            return
        if message.type == "reasoning":
            thought = text_of(message.content) or text_of(message.summary)
        else:
            thinking = [block.get("thinking") for block in blocks_of(message.content)]
            thought = message.reasoning_content or text_of(thinking)
        request.reply = join_paragraphs(request.reply, said)
        request.reasoning = join_paragraphs(request.reasoning, thought)

    def _read_calls(self, message: Message) -> None:
        if message.type in CALL_ITEMS or message.type in HOSTED_ITEMS:
            name = tool_name(message.name, message.namespace) or message.type.removesuffix("_call")
            given = (message.arguments, message.input, message.action)
            event = self._add_call(name, message.call_id, item_arguments(*given), given)
            if message.type in HOSTED_ITEMS:
                finish_hosted_call(self.request, event, message.action, message.status)
            else:
                self.request.ending = None
        calls = message.tool_calls or ([message.function_call] if message.function_call else [])
        for call in calls:
            inner = call.function or call.custom or call
            given = (inner.arguments, inner.input, inner.args)
            self._add_call(inner.name, call.id, item_arguments(*given), given)
            self.request.ending = None
        for block in blocks_of(message.content or message.parts):
            self._read_block(block, [call.id for call in calls])

    def _read_block(self, block: dict[str, Any], listed: list[str | None]) -> None:
        """LangChain has a call both as a block and among those `listed` beside the content."""
        kind, call_id = string_in(block, "type") or "", string_in(block, "id")
        if kind in _CALL_BLOCKS and call_id not in listed:
            server = string_in(block, "server_name")
            name = tool_name(string_in(block, "name"), server and f"mcp__{server}") or kind
            self._add_call(name, call_id, block.get("input"), (block.get("input"),))
            if kind == "tool_use":
                self.request.ending = None
        elif kind.endswith("_tool_result"):  # of a call that the provider ran
            self._tools.append(block_response(self._source, block))
            self._tools[-1].ts = self._last.time()
        elif not listed and (kind in _UNREAD_CALL_BLOCKS or block.keys() & _UNREAD_CALL_KEYS):
            self._source.warn("bad_field", "a tool call is left out, since its shape is unknown")

    def _add_call(
        self, tool: str | None, call_id: str | None, args: Any, as_logged: tuple[Any, ...]
    ) -> Event:
        event = tool_call(self._source, tool, call_id, args)
        event.ts = self._last.time()
        self._tools.append(event)
        self._chars += argument_chars(*as_logged)
        return event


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
        event.model, event.ts = event.model or request.model, message.time()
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
