"""The fields of a message, as OpenAI's two APIs, Anthropic's and LangChain write them."""

from typing import Any

import msgspec

from episodic_analysis.formats.openai_shapes import MODEL_ITEMS, OUTPUT_ITEMS

ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_OTHER_NAMES = {"human": "user", "ai": "assistant", "model": "assistant"}


class Call(msgspec.Struct, gc=False):
    id: str | None = None
    name: str | None = None
    arguments: Any = None
    args: Any = None
    input: Any = None
    function: "Call | None" = None
    custom: "Call | None" = None


class Message(msgspec.Struct, gc=False):
    role: str | None = None
    type: str | None = None
    id: str | int | None = None
    timestamp: str | int | float | None = None
    content: Any = None
    parts: Any = None

    # What the model said
    stop_reason: Any = None
    finish_reason: Any = None
    incomplete_details: Any = None
    refusal: str | None = None
    reasoning_content: str | None = None
    summary: Any = None
    tool_calls: list[Call] | None = None
    function_call: Call | None = None
    model: str | None = None
    service_tier: str | None = None
    usage: dict[str, Any] | None = None
    usage_metadata: dict[str, Any] | None = None
    response_metadata: dict[str, Any] | None = None
    cost: float | None = None

    # A call or a result that is a message of its own
    call_id: str | None = None
    tool_call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    output: Any = None
    status: Any = None
    is_error: bool | None = None
    exit_code: int | None = None

    # What mini-swe-agent says of a user message
    automatic: bool | None = None
    interrupted: bool | None = None

    object: Any = None  # "response" for a whole reply of the Responses API
    extra: Any = None

    def __post_init__(self) -> None:
        if self.role in ROLES:
            return
        if self.type in MODEL_ITEMS or self.object == "response":
            self.role = "assistant"
        elif self.type in OUTPUT_ITEMS:
            self.role = "tool"
        else:
            role = (self.role or self.type or "").strip().lower()
            self.role = _OTHER_NAMES.get(role, role)

    def time(self) -> str | None:
        return None if self.timestamp is None else str(self.timestamp)


def string_in(block: dict[str, Any], key: str) -> str | None:
    value = block.get(key)
    return value if isinstance(value, str) else None
