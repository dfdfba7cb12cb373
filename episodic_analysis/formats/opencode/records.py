"""OpenCode's records. Version 2 changed their shapes, and is converted to those of version 1."""

from typing import Any, Literal

import msgspec

from episodic_analysis.formats.openai_shapes import text_of


class Times(msgspec.Struct, gc=False):
    """Milliseconds since the epoch."""

    created: int | None = None
    completed: int | None = None
    start: int | None = None
    end: int | None = None
    ran: int | None = None


class Fault(msgspec.Struct, gc=False):
    """Version 1 has a `name` and the rest in `data`. Version 2 has a `type`."""

    name: str = ""
    type: str = ""
    message: str = ""
    status: int | None = None
    status_code: int | None = msgspec.field(default=None, name="statusCode")
    data: "Fault | None" = None


class Metadata(msgspec.Struct, gc=False):
    """Each tool chooses its own fields and their types."""

    exit: int | None = None
    session: Any = msgspec.field(default=None, name="sessionId")
    session_v2: Any = msgspec.field(default=None, name="sessionID")


class State(msgspec.Struct, gc=False):
    status: str = ""
    input: Any = None
    output: str = ""
    content: Any = None
    error: str | Fault = ""
    metadata: Metadata | None = None
    time: Times = msgspec.field(default_factory=Times)


class Part(msgspec.Struct, gc=False):
    type: str = ""
    text: str = ""
    synthetic: bool = False
    ignored: bool = False
    prompt: str = ""  # of a command that runs as a subagent
    mime: str = ""
    tool: str | None = None
    call_id: str | None = msgspec.field(default=None, name="callID")
    state: State | None = None
    tokens: dict[str, Any] | None = None
    cost: float | None = None
    reason: str | None = None
    id: str | None = None
    name: str | None = None
    time: Times | None = None


class Place(msgspec.Struct, gc=False):
    cwd: str | None = None
    directory: str | None = None


class Info(msgspec.Struct, gc=False):
    """Describes a session, or a message if it has a `role`."""

    id: str | None = None
    role: Literal["user", "assistant"] | None = None
    time: Times = msgspec.field(default_factory=Times)
    parent_id: str | None = msgspec.field(default=None, name="parentID")
    version: str | None = None
    directory: str | None = None
    location: Place | None = None
    path: str | Place | None = None
    agent: str | None = None
    model: str | None = msgspec.field(default=None, name="modelID")
    provider: str | None = msgspec.field(default=None, name="providerID")
    error: Fault | None = None
    summary: msgspec.Raw = msgspec.Raw()  # `true` on a compaction's reply; elsewhere, diffs


class Model(msgspec.Struct, gc=False):
    id: str | None = None
    provider: str | None = msgspec.field(default=None, name="providerID")


class Record(msgspec.Struct, gc=False):
    """A session with its `messages`, or one message. Those of version 2 have a `type`."""

    info: Info | None = None
    messages: "list[Record] | None" = None
    parts: list[Part] = []
    type: str | None = None
    time: Times = msgspec.field(default_factory=Times)
    text: str = ""
    summary: str = ""
    status: str | None = None
    agent: str | None = None
    model: Model | None = None
    content: list[Part] = []
    tokens: dict[str, Any] | None = None
    cost: float | None = None
    finish: str | None = None
    error: Fault | None = None


def from_version_2(message: Record) -> tuple[Info, list[Part]]:
    """Return a message's description and parts, as version 1 has them."""
    info = Info(role="user", time=message.time, agent=message.agent, error=message.error)
    if message.type not in ("assistant", "compaction"):
        return info, [Part("text", message.text, synthetic=message.type != "user")]
    info.role, parts = "assistant", list(message.content)
    if message.model:
        info.model, info.provider = message.model.id, message.model.provider
    for part in parts:
        if part.state:
            part.tool, part.call_id = part.name, part.id
            part.state.output = text_of(part.state.content)
            if part.time:
                part.state.time = Times(
                    start=part.time.ran or part.time.created, end=part.time.completed
                )
    if message.type == "compaction":
        info.summary, parts = msgspec.Raw(b"true"), [Part("text", message.summary)]
    if message.tokens:
        parts.append(
            Part("step-finish", tokens=message.tokens, cost=message.cost, reason=message.finish)
        )
    return info, parts
