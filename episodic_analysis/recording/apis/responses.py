"""OpenAI's Responses API."""

from collections.abc import Iterator

from episodic_analysis.recording.apis.api import (
    Json,
    ToolRequest,
    ToolResult,
    extend_text,
    joined,
    objects,
    split_text,
    without,
)

NAME, MESSAGES = "responses", "input"
END_OF_STREAM = b""
# Besides functions, the agent itself runs these. The server runs the other built-in tools.
LOCAL_TOOLS = ("computer", "shell", "local_shell", "apply_patch")
_LOCAL_CALLS = {f"{tool}_call": tool for tool in LOCAL_TOOLS}
# For each type of item, the field that is streamed and the name of its events.
_ARGUMENTS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}
# The same for each type of part.
_TEXTS = {
    "output_text": ("text", "response.output_text"),
    "refusal": ("refusal", "response.refusal"),
    "reasoning_text": ("text", "response.reasoning_text"),
    "summary_text": ("text", "response.reasoning_summary_text"),
}
_PARTS = {"summary": "response.reasoning_summary_part", "content": "response.content_part"}


def results(message: Json) -> Iterator[ToolResult]:
    if str(message.get("type")).endswith("_call_output"):
        yield ToolResult(message.get("call_id") or message.get("id") or "", message.get("output"))


def calls(reply: Json) -> Iterator[ToolRequest]:
    output = objects(reply.get("output"))
    answered = {result.id for item in output for result in results(item)}  # by a hosted shell
    for item in output:
        kind, call_id = item.get("type"), item.get("call_id") or ""
        if kind == "function_call":
            yield ToolRequest(call_id, item.get("name") or "", item.get("arguments"))
        elif kind == "custom_tool_call":
            yield ToolRequest(call_id, item.get("name") or "", {"input": item.get("input")})
        elif kind in _LOCAL_CALLS and call_id not in answered:
            arguments = item.get("action") or item.get("actions") or item.get("operation")
            yield ToolRequest(call_id, _LOCAL_CALLS[kind], arguments)


def stop(reply: Json) -> str | None:
    status = reply.get("status")
    if status == "incomplete":
        reason = (reply.get("incomplete_details") or {}).get("reason")
        return "refused" if reason == "content_filter" else "cut_off"
    if status != "completed":
        return "broken" if status == "failed" else None
    parts = [part for item in objects(reply.get("output")) for part in objects(item.get("content"))]
    return "refused" if any(part.get("type") == "refusal" for part in parts) else "normal"


def assemble(events: list[Json]) -> Json:
    reply: Json = {"object": "response"}
    for event in events:
        if isinstance(event.get("response"), dict):
            reply = event["response"]
            if event.get("type") == "response.completed":
                reply = {"status": "completed"} | reply
    if stop(reply) and reply.get("output"):
        return reply
    items: dict[object, Json] = {}
    for event in events:
        if isinstance(event.get("item"), dict):
            status = "completed" if str(event.get("type")).endswith(".done") else "in_progress"
            items[event.get("output_index")] = event["item"] | {"status": status}
        elif item := items.get(event.get("output_index")):
            _add(item, event)
    return reply | {"output": joined(list(items.values()))}


def _add(item: Json, event: Json) -> None:
    family, _, stage = str(event.get("type")).rpartition(".")
    holder = "summary" if "summary_index" in event else "content"
    if stage == "added" and isinstance(event.get("part"), dict):
        item[holder] = [*objects(item.get(holder)), dict(event["part"])]
    elif stage == "delta" and isinstance(event.get("delta"), str):
        if item.get("type") in _ARGUMENTS:
            extend_text(item, _ARGUMENTS[item["type"]][0], event["delta"])
        elif parts := objects(item.get(holder)):
            name = "refusal" if family == "response.refusal" else "text"
            extend_text(parts[-1], name, event["delta"])


def events(reply: Json, sizes: Iterator[int]) -> Iterator[Json]:
    started: Json = reply | {"status": "in_progress", "output": [], "usage": None}
    found: list[Json] = [
        {"type": f"response.{s}", "response": started} for s in ("created", "in_progress")
    ]
    for index, item in enumerate(objects(reply.get("output"))):
        updates: list[Json] = [
            event | {"output_index": index} for event in _item_events(item, sizes)
        ]
        if item.get("status") == "in_progress" and not stop(reply):
            updates = [event for event in updates if not event["type"].endswith(".done")]
        found += updates
    if stop(reply):
        found.append({"type": f"response.{reply['status']}", "response": reply})
    return (event | {"sequence_number": number} for number, event in enumerate(found))


def _item_events(item: Json, sizes: Iterator[int]) -> Iterator[Json]:
    name, family = _ARGUMENTS.get(item.get("type", ""), (None, None))
    empty: Json = item | {holder: [] for holder in _PARTS if isinstance(item.get(holder), list)}
    if name:
        empty[name] = ""
    if "status" in item:
        empty["status"] = "in_progress"
    yield {"type": "response.output_item.added", "item": empty}
    own = {"item_id": item.get("id")}
    if name:
        yield own | {"type": f"{family}.delta", "delta": item.get(name)}
        yield own | {"type": f"{family}.done", "name": item.get("name"), name: item.get(name)}
    for holder, part_family in _PARTS.items():
        for index, part in enumerate(objects(item.get(holder))):
            for event in _part_events(part, part_family, sizes):
                yield event | own | {f"{holder}_index": index}
    yield {"type": "response.output_item.done", "item": item}


def _part_events(part: Json, part_family: str, sizes: Iterator[int]) -> Iterator[Json]:
    name, family = _TEXTS.get(part.get("type", ""), _TEXTS["output_text"])
    text, is_visible = part.get(name) or "", part.get("type") == "output_text"
    yield {"type": f"{part_family}.added", "part": part | {name: ""}}
    extra: Json = {"logprobs": []} if is_visible else {}
    for chunk in split_text(text, sizes if is_visible else iter(())):
        yield {"type": f"{family}.delta", "delta": chunk} | extra
    yield {"type": f"{family}.done", name: text} | extra
    yield {"type": f"{part_family}.done", "part": part}


def text_in(event: Json) -> str:
    if event.get("type") != "response.output_text.delta":
        return ""
    return event.get("delta") or ""


def has_token(event: Json) -> bool:
    return str(event.get("type")).endswith(".delta")


def without_request(reply: Json) -> Json:
    """This API's replies repeat the instructions and tools, which the prompt already holds."""
    if reply.get("object") != "response":
        return reply
    return without(reply, ("instructions",)) | {"tools": []}
