"""Which API a request or a streamed event belongs to."""

from typing import Any

from episodic_analysis.recording.apis import anthropic_messages, chat_completions, responses
from episodic_analysis.recording.apis.api import Api

# How the URL's path ends. Vertex AI serves Anthropic's API under the last two.
_PATHS: dict[str, Api] = {
    "/chat/completions": chat_completions,
    "/responses": responses,
    "/messages": anthropic_messages,
    ":rawPredict": anthropic_messages,
    ":streamRawPredict": anthropic_messages,
}
APIS = {api.NAME: api for api in _PATHS.values()}


def api_at(path: str) -> Api | None:
    path = path.rstrip("/")
    return next((api for ending, api in _PATHS.items() if path.endswith(ending)), None)


def is_model_request(api: Api, body: dict[str, Any]) -> bool:
    """Other services have a path that ends in `/messages` or `/responses` too."""
    if api is chat_completions:
        return "messages" in body
    if api is responses:
        return "model" in body or ("prompt" in body and "input" in body)
    return "messages" in body and ("model" in body or "anthropic_version" in body)


def api_of_stream(first_event: Any) -> Api | None:
    if not isinstance(first_event, dict):
        return None
    if "choices" in first_event:
        return chat_completions
    if first_event.get("type") == "message_start":
        return anthropic_messages
    return responses if str(first_event.get("type")).startswith("response.") else None


def api_of_reply(reply: Any) -> Api | None:
    if not isinstance(reply, dict):
        return None
    if "choices" in reply:
        return chat_completions
    if reply.get("object") == "response":
        return responses
    return anthropic_messages if "stop_reason" in reply else None
