"""The JSON shapes that Claude Code's transcripts and its stream-json have in common.

Large values stay raw, so that they are decoded only when their text is needed.
"""

from typing import Any

from msgspec import Raw, Struct

NULL = Raw(b"null")


class Block(Struct, gc=False):
    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: Raw = NULL
    is_error: bool | None = None
    text: Raw = NULL
    thinking: Raw = NULL


class CacheMiss(Struct, gc=False):
    type: str | None = None


class Diagnostics(Struct, gc=False):
    cache_miss_reason: CacheMiss | None = None


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[Block] | str | None = None
    stop_reason: str | None = None
    usage: Raw = NULL
    diagnostics: Diagnostics | None = None


class ToolReport(Struct, gc=False, rename="camel"):
    """What a tool reports about its own work. Any tool can use these names for anything."""

    duration_ms: Any = None
    duration_seconds: Any = None
    persisted_output_path: Any = None
    interrupted: Any = None
    return_code_interpretation: Any = None
    background_task_id: Any = None
    agent_id: Any = None
    total_tool_use_count: Any = None


AnyToolReport = ToolReport | list[Raw] | str | float | bool | None


class Permission(Struct, gc=False):
    decision: str | None = None
    source: str | None = None


class CallStatus(Struct, gc=False):
    """Why a tool call did not run, or did not finish. Older versions don't log it."""

    id: str | None = None
    non_execution_kind: str | None = None
    call_ended: str | None = None
    permission_decision: Permission | None = None


class Line(Struct, gc=False):
    """Each format spells the fields after `error` in its own way."""

    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    timestamp: str | None = None
    message: Message | str | None = None
    cwd: str | None = None
    version: str | None = None
    error: Any = None
    session_id: str | None = None
    request_id: str | None = None
    tool_use_result: AnyToolReport = None
    api_error_status: int | None = None
    is_api_error_message: bool | None = None

    def call_status(self, call_id: str | None) -> CallStatus:
        """Return the status of a tool call whose result is on this line."""
        raise NotImplementedError
