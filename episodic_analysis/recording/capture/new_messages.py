"""The events that a request's newest messages show: tool results, and what the user said."""

from collections.abc import Iterable

import msgspec

from episodic_analysis.recording.apis.api import Api, Json, objects
from episodic_analysis.recording.apis.prompt_history import Prompt, masked
from episodic_analysis.recording.capture.request import RequestRecord
from episodic_analysis.recording.capture.tool_calls import record_unwrapped_call
from episodic_analysis.recording.fields import encoded
from episodic_analysis.recording.tools.results import content_of, text_of
from episodic_analysis.text.masking import mask


def record_new_messages(request: RequestRecord, api: Api, prompt: Prompt) -> None:
    if request.conversation.requested.open:
        _record_results(request, api, prompt)
    if request.trigger_step is None:  # inside a tool, the "user" is that tool's own code
        _record_user_messages(request, api, prompt)


def _record_results(request: RequestRecord, api: Api, prompt: Prompt) -> None:
    journal, conversation = request.journal, request.conversation
    items = prompt.items.get(api.MESSAGES, [])
    latest = _after_last_reply(api, reversed(items))
    unseen = conversation.history.unseen(prompt, api.MESSAGES)
    earlier = [msgspec.json.decode(items[i]) for i in unseen if i < len(items) - len(latest)]
    for message in objects(earlier) + latest:
        for result in api.results(message):
            with journal.lock:
                call = conversation.requested.take(result.id)
            if call:
                record_unwrapped_call(journal, call, result)


def _record_user_messages(request: RequestRecord, api: Api, prompt: Prompt) -> None:
    conversation, name = request.conversation, api.MESSAGES
    items = prompt.items.get(name, [])
    # The prompt is stored with the same masked messages, so each is searched only once.
    latest = _after_last_reply(api, (masked(name, item) for item in reversed(items)))
    asked = [message["content"] for message in latest if _is_from_user(message, api)]
    if not items and isinstance(given := prompt.get(name), str) and given:
        asked = [mask(given)]
    already_recorded, conversation.has_user_message = conversation.has_user_message, False
    place = len(items), hash(msgspec.json.encode(asked))
    is_new = place not in conversation.user_messages
    conversation.user_messages.add(place)
    if is_new and not already_recorded:
        for content in map(content_of, asked):
            fields = {"prompt": encoded(content), "text_chars": len(text_of(content))}
            request.journal.write("user_message", fields, request.phases)


def _after_last_reply(api: Api, newest_first: Iterable[msgspec.Raw]) -> list[Json]:
    latest: list[Json] = []
    for message in map(msgspec.json.decode, newest_first):
        if not isinstance(message, dict) or message.get("role") == "assistant":
            break
        if "role" not in message and not any(api.results(message)):  # a call, or reasoning
            break
        latest.append(message)
    return latest[::-1]


def _is_from_user(message: Json, api: Api) -> bool:
    is_user = message.get("role") == "user" and bool(message.get("content"))
    return is_user and not any(api.results(message))
