"""The fields that are read from Copilot's lines."""

from typing import Any

import msgspec


class Place(msgspec.Struct, gc=False):
    cwd: str | None = None
    branch: str | None = None
    repository: str | None = None


class Result(msgspec.Struct, gc=False):
    content: str = ""
    kind: str = ""  # the answer to a request for permission


class Requests(msgspec.Struct, gc=False):
    count: int = 0


class Metrics(msgspec.Struct, gc=False):
    requests: Requests = msgspec.field(default_factory=Requests)
    usage: dict[str, Any] = {}


class Data(Place, gc=False, rename="camel"):
    session_id: str | None = None
    copilot_version: str | None = None
    context: Place | None = None
    content: str | None = None
    transformed_content: str | None = None
    source: str | None = None
    is_autopilot_continuation: bool = False
    model: str | None = None
    new_model: str | None = None
    selected_model: str | None = None
    reasoning_text: str | None = None
    output_tokens: int | None = None
    api_call_id: str | None = None
    chunk_index: int | None = None
    tool_requests: list[msgspec.Raw] | None = None
    tool_call_id: str | None = None
    parent_tool_call_id: str | None = None
    tool_name: str | None = None
    arguments: Any = None
    success: bool | None = None
    result: Result | None = None
    error: Any = None  # an object on a tool's result, and text elsewhere
    agent_name: str | None = None
    reason: str | None = None
    message: str | None = None
    status_code: int | None = None
    summary_content: str | None = None
    pre_compaction_tokens: int | None = None
    post_compaction_tokens: int | None = None
    model_metrics: dict[str, Metrics] = {}


class Line(msgspec.Struct, gc=False, rename="camel"):
    type: str = ""
    data: msgspec.Raw = msgspec.Raw()  # decoded only for the types that are read
    id: str | None = None
    timestamp: str | None = None
    agent_id: str | None = None
    session_id: str | None = None
