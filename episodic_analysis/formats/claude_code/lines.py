"""The parts that Claude Code's transcripts and its stream-json have in common.

Large values stay raw, so that they are decoded only when somebody asks for the text.
"""

from typing import Any

from msgspec import Raw, Struct

_NULL = Raw(b"null")


class CacheWrites(Struct, gc=False):
    ephemeral_5m_input_tokens: int | None = None
    ephemeral_1h_input_tokens: int | None = None


class ServerTools(Struct, gc=False):
    web_search_requests: int | None = None


class Usage(Struct, gc=False):
    """A request's counts, or those of one iteration inside it."""

    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None
    server_tool_use: ServerTools | None = None
    cache_creation: CacheWrites | None = None
    iterations: "list[Usage] | None" = None
    speed: str | None = None
    type: str | None = None
    model: str | None = None


class Block(Struct, gc=False):
    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Raw = _NULL
    is_error: bool | None = None
    text: Raw = _NULL
    thinking: Raw = _NULL


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[Block] | str | None = None
    stop_reason: str | None = None
    usage: Usage | None = None


class Report(Struct, gc=False, rename="camel"):
    """What a tool says about its own work. Any tool can use these names for anything."""

    duration_ms: Any = None
    duration_seconds: Any = None
    persisted_output_path: Any = None


AnyReport = Report | list[Raw] | str | float | bool | None


class Line(Struct, gc=False):
    """Each format spells the fields after `error` in its own way."""

    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    timestamp: str | None = None
    message: Message | str | None = None
    cwd: str | None = None
    error: Any = None
    session_id: str | None = None
    request_id: str | None = None
    tool_use_result: AnyReport = None
    api_error_status: int | None = None
    is_api_error_message: bool | None = None
