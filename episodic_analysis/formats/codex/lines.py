"""The fields that are read from a line of a Codex rollout."""

from typing import Annotated, Any

import msgspec

from episodic_analysis.formats.openai_shapes import Tokens

STATUSES = ("completed", "failed")
_ABSENT = msgspec.Raw(b"null")


class Usage(msgspec.Struct, gc=False):
    input_tokens: Tokens | None = None
    cached_input_tokens: Tokens | None = None
    cache_write_input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None

    def counts(self) -> tuple[int, ...]:
        return tuple(count or 0 for count in msgspec.structs.astuple(self))


class _Counter(msgspec.Struct, gc=False):
    total_token_usage: Usage | None = None
    last_token_usage: Usage | None = None


class _Duration(msgspec.Struct, gc=False):
    secs: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    nanos: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0


class Payload(msgspec.Struct, gc=False):
    """The fields of every kind of payload, so that one pass decodes a line.

    Those that are long, or that change type from one kind to another, are raw or untyped.
    """

    type: str | None = None
    id: str | None = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    subagent_history_start_ordinal: int | None = None
    source: Any = None
    cwd: str | None = None
    git: dict[str, Any] | None = None
    cli_version: str | None = None
    base_instructions: msgspec.Raw = _ABSENT
    model_provider: str | None = None
    model: str | None = None
    turn_id: str | None = None
    info: _Counter | None = None
    usage: Usage | None = None
    response_id: str | None = None
    role: str | None = None
    phase: str | None = None
    message: msgspec.Raw = _ABSENT
    content: msgspec.Raw = _ABSENT
    summary: msgspec.Raw = _ABSENT
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    tools: msgspec.Raw = _ABSENT
    status: Any = None
    exit_code: int | None = None
    success: bool | None = None
    result: msgspec.Raw = _ABSENT
    duration: _Duration | None = None
    error: Any = None
    item: "Payload | None" = None


class Line(msgspec.Struct, gc=False):
    type: str | None = None
    timestamp: str | int | float | None = None
    ordinal: int | None = None
    payload: Payload | None = None


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
