"""The fields that are read from a line of a Codex rollout."""

from typing import Annotated, Any

import msgspec

from episodic_analysis.formats.openai_shapes import text_of
from episodic_analysis.readers.records import Source

_ABSENT = msgspec.Raw(b"null")
_Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
_EpochMs = Annotated[int, msgspec.Meta(ge=0, le=10**13)]


class _RunningTotal(msgspec.Struct, gc=False):
    input_tokens: _Count | None = None
    cached_input_tokens: _Count | None = None
    cache_write_input_tokens: _Count | None = None
    output_tokens: _Count | None = None


class TokenCount(msgspec.Struct, gc=False):
    total_token_usage: _RunningTotal | None = None
    last_token_usage: dict[str, Any] | None = None


class _Duration(msgspec.Struct, gc=False):
    secs: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    nanos: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0


class _HistoryBase(msgspec.Struct, gc=False):
    thread_id: str | None = None
    end_ordinal_exclusive: _Count | None = None


class _Git(msgspec.Struct, gc=False):
    branch: str | None = None
    repository_url: str | None = None


class Payload(msgspec.Struct, gc=False):
    """The fields of every kind of payload, so that one pass decodes a line.

    Long fields stay raw until they are needed. Fields whose type varies by kind are untyped.
    """

    type: str | None = None
    id: str | None = None

    # A thread
    session_id: Any = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    history_mode: str | None = None
    history_base: _HistoryBase | None = None
    source: Any = None
    cwd: str | None = None
    git: _Git | None = None
    cli_version: str | None = None
    base_instructions: msgspec.Raw = _ABSENT
    model_provider: str | None = None

    # A turn, and its usage
    turn_id: str | None = None
    model: str | None = None
    service_tier: str | None = None
    thread_settings: "Payload | None" = None
    info: TokenCount | None = None
    usage: dict[str, Any] | None = None
    response_id: str | None = None
    token_usage: dict[str, Any] | None = None
    guardian: Any = None
    error: Any = None
    reason: Any = None

    # A message
    role: str | None = None
    phase: str | None = None
    message: msgspec.Raw = _ABSENT
    content: msgspec.Raw = _ABSENT
    summary: msgspec.Raw = _ABSENT

    # A tool call and its output
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    tools: msgspec.Raw = _ABSENT

    # The record of a call's end
    item: "Payload | None" = None
    started_at_ms: _EpochMs | None = None
    status: Any = None
    exit_code: Annotated[int, msgspec.Meta(ge=-(10**12), le=10**12)] | None = None
    success: bool | None = None
    duration: _Duration | None = None
    result: msgspec.Raw = _ABSENT
    aggregated_output: msgspec.Raw = _ABSENT
    stdout: msgspec.Raw = _ABSENT
    stderr: msgspec.Raw = _ABSENT
    changes: msgspec.Raw = _ABSENT
    invocation: "Payload | None" = None
    command: Any = None
    read_only_hint: bool | None = msgspec.field(default=None, name="readOnlyHint")
    server: Any = None
    tool: Any = None
    kind: Any = None
    path: Any = None
    query: Any = None
    prompt: Any = None
    agent_thread_id: str | None = None
    receiver_thread_ids: list[str] | None = None


class Line(msgspec.Struct, gc=False):
    type: str | None = None
    timestamp: str | int | float | None = None
    ordinal: _Count | None = None
    payload: Payload | None = None


def text_in(source: Source, raw: msgspec.Raw) -> str:
    """Decode the text of a field that was kept raw."""
    return text_of(source.decode(raw, object))
