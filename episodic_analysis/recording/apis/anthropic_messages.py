"""Anthropic's Messages API."""

from collections.abc import Iterator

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
from episodic_analysis.text.json_text import decode_json, encode_json

NAME, MESSAGES = "messages", "messages"
END_OF_STREAM = b""
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")


def results(message: Json) -> Iterator[ToolResult]:
    for block in objects(message.get("content")):
        if block.get("type") == "tool_result":
            call_id = block.get("tool_use_id") or ""
            yield ToolResult(call_id, block.get("content", ""), block.get("is_error"))


def calls(reply: Json) -> Iterator[ToolRequest]:
    for block in objects(reply.get("content")):
        if block.get("type") == "tool_use":
            yield ToolRequest(block.get("id") or "", block.get("name") or "", block.get("input"))


def stop(reply: Json) -> str | None:
    return ABNORMAL_STOPS.get(reply["stop_reason"], "normal") if reply.get("stop_reason") else None


def assemble(events: list[Json]) -> Json:
    reply: Json = {"type": "message", "role": "assistant"}
    blocks: dict[object, Json] = {}
    for event in events:
        kind = event.get("type")
        if kind == "message_start":
            reply |= event.get("message") or {}
        elif kind == "content_block_start":
            blocks[event.get("index")] = dict(event.get("content_block") or {})
        elif kind == "content_block_delta":
            _add(blocks.setdefault(event.get("index"), {}), event.get("delta") or {})
        elif kind == "message_delta":
            reply |= without(event, ("type", "delta", "usage")) | (event.get("delta") or {})
            counts = {name: n for name, n in (event.get("usage") or {}).items() if n is not None}
            reply["usage"] = (reply.get("usage") or {}) | counts
    content = joined(list(blocks.values()))
    for block in content:
        if arguments := block.pop("partial_json", None):
            block["input"] = decode_json(arguments)  # stays a string if it was cut off
    return reply | {"content": objects(reply.get("content")) + content}


def _add(block: Json, delta: Json) -> None:
    for name, value in without(delta, ("type",)).items():
        if name == "citation":
            block["citations"] = [*objects(block.get("citations")), value]
        elif isinstance(value, str):
            extend_text(block, name, value)
        elif value is not None:
            block[name] = value


def events(reply: Json, sizes: Iterator[int]) -> Iterator[Json]:
    opening: Json = {"content": [], "stop_reason": None, "stop_sequence": None}
    yield {"type": "message_start", "message": reply | opening}
    blocks = objects(reply.get("content"))
    for index, block in enumerate(blocks):
        empty, deltas = _as_deltas(block, sizes)
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        if stop(reply) or block is not blocks[-1]:
            yield {"type": "content_block_stop", "index": index}
    if stop(reply):
        ending = {name: reply[name] for name in _ENDING if name in reply}
        yield {"type": "message_delta", "delta": ending, "usage": reply.get("usage") or {}}
        yield {"type": "message_stop"}


def _as_deltas(block: Json, sizes: Iterator[int]) -> tuple[Json, list[Json]]:
    """A block as it starts, and what is then added to it."""
    if block.get("type") == "text":
        chunks = split_text(block.get("text") or "", sizes)
        deltas: list[Json] = [{"type": "text_delta", "text": text} for text in chunks]
        for citation in objects(block.get("citations")):
            deltas.append({"type": "citations_delta", "citation": citation})
        return without(block, ("citations",)) | {"text": ""}, deltas
    if block.get("type") == "thinking":
        names = [name for name in ("thinking", "signature") if block.get(name)]
        deltas = [{"type": f"{name}_delta", name: block[name]} for name in names]
        return block | {"thinking": "", "signature": ""}, deltas
    if "input" in block:
        text = block["input"] if isinstance(block["input"], str) else encode_json(block["input"])
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    return block, []


def text_in(event: Json) -> str:
    return (event.get("delta") or {}).get("text") or ""


def has_token(event: Json) -> bool:
    return event.get("type") == "content_block_delta"
