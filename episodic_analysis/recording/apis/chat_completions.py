"""OpenAI's Chat Completions API, which most other providers imitate."""

from collections.abc import Iterator
from typing import Any

from episodic_analysis.recording.apis.api import (
    ABNORMAL_STOPS,
    Json,
    ToolRequest,
    ToolResult,
    extend_text,
    joined,
    objects,
    split_text,
    without,
)

NAME, MESSAGES = "chat_completions", "messages"
END_OF_STREAM = b"data: [DONE]\n\n"
# In a delta these replace the earlier value. Every other string is added to it.
_WHOLE = ("role", "id", "type", "name", "format", "finish_reason", "native_finish_reason")


def results(message: Json) -> Iterator[ToolResult]:
    if message.get("role") == "tool":
        yield ToolResult(message.get("tool_call_id") or "", message.get("content"))
    elif message.get("role") == "function":
        yield ToolResult(message.get("name") or "", message.get("content"))


def calls(reply: Json) -> Iterator[ToolRequest]:
    for number, choice in enumerate(objects(reply.get("choices"))):
        message = choice.get("message") or {}
        for call in objects(message.get("tool_calls")):
            call_id = call.get("id") or ""
            if custom := call.get("custom"):
                arguments = {"input": custom.get("input")}
                yield ToolRequest(call_id, custom.get("name") or "", arguments, number)
            elif function := call.get("function"):
                name = function.get("name") or ""
                yield ToolRequest(call_id, name, function.get("arguments"), number)
        # The reply to the older `functions` parameter has no id. Its result gives the name.
        if not message.get("tool_calls") and (function := message.get("function_call")):
            name = function.get("name") or ""
            yield ToolRequest(name, name, function.get("arguments"), number)


def stop(reply: Json) -> str | None:
    choice = _first_choice(reply)
    if not choice.get("finish_reason"):
        return None
    if (choice.get("message") or {}).get("refusal"):
        return "refused"
    return ABNORMAL_STOPS.get(choice["finish_reason"], "normal")


def assemble(events: list[Json]) -> Json:
    reply: Json = {}
    choices: dict[int, Json] = {}
    for event in events:
        updates = objects(event.get("choices"))
        # Events in the middle of a stream repeat the first one's fields.
        if not (updates and reply.get("id")) or event.get("usage") or event is events[-1]:
            reply |= {name: value for name, value in event.items() if value}
        for update in updates:
            index = update.get("index") or 0
            if index not in choices:
                message = {"role": "assistant", "content": None}
                choices[index] = {"index": index, "finish_reason": None, "message": message}
            _merge(choices[index]["message"], update.get("delta") or {})
            if update.get("finish_reason") or update.get("logprobs"):
                _merge(choices[index], without(update, ("delta", "message")))
    for choice in choices.values():
        for call in objects(choice["message"].get("tool_calls")):
            call.pop("index", None)
    reply = without(reply, ("obfuscation", "error", "type"))
    return reply | {"object": "chat.completion", "choices": joined(list(choices.values()))}


def _merge(whole: Json, delta: Json) -> None:
    for name, value in delta.items():
        if isinstance(value, str) and name not in _WHOLE:
            extend_text(whole, name, value)
        elif isinstance(value, dict):
            whole[name] = whole.get(name) or {}
            _merge(whole[name], value)
        elif isinstance(value, list):
            whole[name] = whole.get(name) or []
            for item in value:
                _merge_item(whole[name], item)
        elif value is not None and value != "":
            whole[name] = value


def _merge_item(items: list[Any], item: Any) -> None:
    """An item continues the last one with its index, unless it has an id of its own."""
    if not isinstance(item, dict) or "index" not in item:
        items.append(item)
        return
    for earlier in reversed(objects(items)):
        has_new_id = item.get("id") and earlier.get("id") not in (None, item["id"])
        if earlier.get("index") == item["index"] and not has_new_id:
            break
    else:
        items.append(earlier := {})
    _merge(earlier, item)


def events(reply: Json, sizes: Iterator[int]) -> Iterator[Json]:
    head = without(reply, ("choices", "usage")) | {"object": "chat.completion.chunk"}
    for choice in objects(reply.get("choices")):
        unfinished = {"index": choice.get("index", 0), "finish_reason": None}
        for delta in _deltas(choice.get("message") or {}, sizes):
            yield head | {"choices": [unfinished | {"delta": delta}]}
        if choice.get("finish_reason"):
            yield head | {"choices": [without(choice, ("message",)) | {"delta": {}}]}
    if reply.get("usage"):
        yield head | {"choices": [], "usage": reply["usage"]}


def _deltas(message: Json, sizes: Iterator[int]) -> Iterator[Json]:
    content = message.get("content")
    is_text = isinstance(content, str)
    yield without(message, ("tool_calls",)) | {"content": "" if is_text else content}
    for text in split_text(content if isinstance(content, str) else "", sizes):
        yield {"content": text}
    for index, call in enumerate(objects(message.get("tool_calls"))):
        if function := call.get("function"):
            opening = call | {"index": index, "function": function | {"arguments": ""}}
            yield {"tool_calls": [opening]}
            call = {"function": {"arguments": function.get("arguments") or ""}}
        yield {"tool_calls": [call | {"index": index}]}


def text_in(event: Json) -> str:
    content = (_first_choice(event).get("delta") or {}).get("content")
    return content if isinstance(content, str) else ""


def has_token(event: Json) -> bool:
    return any(without(_first_choice(event).get("delta") or {}, ("role",)).values())


def _first_choice(reply: Json) -> Json:
    choices = reply.get("choices")
    return choices[0] if choices and isinstance(choices[0], dict) else {}
