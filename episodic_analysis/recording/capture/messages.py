"""The events that a request's newest messages show: tool results, and what the user said."""

from typing import Any

import msgspec

from episodic_analysis.recording.apis.api import Api, Json, objects
from episodic_analysis.recording.apis.history import Prompt
from episodic_analysis.recording.capture.request import Request
from episodic_analysis.recording.capture.tool_calls import record_unwrapped_call


def record_new_messages(request: Request, api: Api, prompt: Prompt) -> None:
    journal, conversation = request.journal, request.conversation
    latest = _after_last_reply(api, prompt)
    if conversation.requested.open:
        items = prompt.items.get(api.MESSAGES, [])
        unseen = conversation.history.unseen(prompt, api.MESSAGES)
        earlier = [msgspec.json.decode(items[i]) for i in unseen if i < len(items) - len(latest)]
        for message in objects(earlier) + latest:
            for result in api.results(message):
                with journal.lock:
                    call = conversation.requested.take(result.id)
                if call:
                    record_unwrapped_call(journal, call, result)
    # Inside a tool, the "user" is that tool's own code.
    if request.trigger_step is not None:
        return
    already_recorded, conversation.has_user_message = conversation.has_user_message, False
    asked = [m["content"] for m in latest if _is_from_user(m, api)]
    place = len(prompt.items.get(api.MESSAGES, ())), hash(msgspec.json.encode(asked))
    if place not in conversation.user_messages:
        conversation.user_messages.add(place)
        for content in [] if already_recorded else asked:
            journal.write("user_message", {"prompt": _plain(content)}, request.phases)


def _after_last_reply(api: Api, prompt: Prompt) -> list[Json]:
    if api.MESSAGES not in prompt.items:
        given = prompt.get(api.MESSAGES)
        return [{"role": "user", "content": given}] if isinstance(given, str) else []
    latest: list[Json] = []
    for encoded in reversed(prompt.items[api.MESSAGES]):
        message = msgspec.json.decode(encoded)
        if not isinstance(message, dict) or message.get("role") == "assistant":
            break
        if "role" not in message and not any(api.results(message)):  # a call, or reasoning
            break
        latest.append(message)
    return latest[::-1]


def _is_from_user(message: Json, api: Api) -> bool:
    is_user = message.get("role") == "user" and bool(message.get("content"))
    return is_user and not any(api.results(message))


def _plain(content: Any) -> Any:
    blocks = objects(content)
    if blocks and all(isinstance(block.get("text"), str) for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return content
