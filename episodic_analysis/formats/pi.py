"""Pi's and OpenClaw's session files, and the output of `pi --mode json`."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import msgspec

from episodic_analysis.formats.openai_shapes import IMAGE_CHARS, text_of, value_at
from episodic_analysis.formats.session import MISSING_USAGE, Session, elapsed_ms, read_sessions
from episodic_analysis.formats.tool_events import set_exit_code, set_refused
from episodic_analysis.readers.records import Find, Reader, Source
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import TOKENS, Event
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.usage import read_usage

_EXIT_CODE = re.compile(r"Command exited with code (-?\d{1,10})$")
_UNKNOWN_TOOL = re.compile(r"Tool \S+ not found$")
_SUBAGENT = "[Subagent Context]"
_AUTOMATIC = (_SUBAGENT, "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>")


class _Block(msgspec.Struct, gc=False, rename="camel", omit_defaults=True):
    type: str = ""
    mime_type: str | None = None
    data: str | None = None  # an image
    text: str = ""
    thinking: str = ""
    id: str | None = None
    name: str | None = None
    arguments: Any = None


_Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]


class _Cost(msgspec.Struct, gc=False):
    total: Annotated[float, msgspec.Meta(ge=0, le=10**12)]


class _PlainUsage(msgspec.Struct, gc=False, rename="camel", forbid_unknown_fields=True):
    """The usual shape, which gives what `read_usage` would in a fraction of the time."""

    input: _Count
    cache_read: _Count
    cache_write: _Count
    output: _Count
    cost: _Cost
    reasoning: _Count = 0
    total_tokens: _Count = 0


class _Message(msgspec.Struct, gc=False, rename="camel"):
    role: str = ""
    content: str | list[_Block] = ""
    timestamp: int | None = None  # for a reply, when its request began
    model: str | None = None
    response_model: str | None = None
    provider: str | None = None
    response_id: str | None = None
    usage: dict[str, Any] | None = None
    stop_reason: str = ""
    error_message: str | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None
    sections: dict[str, str | None] = {}  # of the system prompt
    output: str = ""  # of a command that the user ran
    exclude_from_context: bool = False


class _Entry(msgspec.Struct, gc=False):
    type: str = ""
    id: str | None = None
    timestamp: str | None = None
    cwd: str | None = None
    message: _Message | None = None
    content: str | list[_Block] = ""
    summary: str = ""
    usage: dict[str, Any] | None = None
    kind: str | None = None
    model: str | None = None
    provider: str | None = None
    result: msgspec.Raw = msgspec.Raw()


def _recognises(record: dict[str, Any]) -> bool:
    return record.get("type") == "session" and "cwd" in record and "id" in record


def _read(source: Source) -> Iterator[Event]:
    entries = source.records(_Entry)
    return read_sessions(entries, lambda entry: entry.type == "session", partial(_Session, source))


class _Session(Session):
    """Keys come from each message's own time, since streams and old files have no entry ids."""

    keys_are_times = True

    def __init__(self, source: Source, header: _Entry) -> None:
        super().__init__(source, header.id or source.path.stem, header.timestamp)
        self.describe(header.cwd)
        self._latest = Event("llm_call")  # the latest request

    def read(self, entry: _Entry) -> None:
        if entry.type in ("message", "message_end") and (message := entry.message):
            started = None if message.timestamp is None else str(message.timestamp)
            self.ts = entry.timestamp or started
            self._read_message(message, entry.timestamp)
            return
        self.ts = entry.timestamp or self.ts
        if entry.type == "compaction":
            self._read_compaction(entry)
        elif entry.type == "compaction_end" and bytes(entry.result).startswith(b"{"):
            if result := self.source.decode(entry.result, _Entry):
                self._read_compaction(result)
        elif entry.type in ("usage", "branch_summary") and entry.usage:
            key, purpose = f"{entry.id}:{entry.timestamp}", entry.kind or entry.type
            self._read_side_request(key, purpose, entry.usage, entry.model, entry.provider)
        if entry.type in ("custom_message", "branch_summary"):
            self.attach(len(_text(entry.content)) + len(entry.summary))

    def _read_message(self, message: _Message, ended: str | None) -> None:
        text = _text(message.content)
        if message.role == "assistant":
            self._read_reply(message, text, ended)
        elif message.role == "toolResult":
            self._read_result(message, text)
        elif message.role == "user":
            key, automatic = f"{message.timestamp}:{args_hash(text)}", text.startswith(_AUTOMATIC)
            self.add_prompt(key, text, automatic=automatic, image_chars=_image_chars(message))
        elif message.role == "system" and not self.events:
            sections = [text, *message.sections.values()]
            self.set_system_prompt("\n\n".join(filter(None, sections)))
        elif not message.exclude_from_context:
            self.attach(len(text) + len(message.output))

    def _read_reply(self, message: _Message, text: str, ended: str | None) -> None:
        stop = message.stop_reason
        blocks = message.content if isinstance(message.content, list) else []
        calls = [block for block in blocks if block.type == "toolCall"]
        reasoning = "\n\n".join(block.thinking for block in blocks if block.thinking)
        content = message.response_id or args_hash([text, reasoning, [call.id for call in calls]])
        key = f"{message.timestamp}:{content}"
        if usage := _read_usage(message.usage):
            reply = self._latest = Event("llm_call", response_id=message.response_id, **usage)
            reply.duration_ms = elapsed_ms(message.timestamp, ended)
        else:
            reply = Event("planning", cost_gap=MISSING_USAGE if blocks else None)
        reply.model, reply.provider = message.response_model or message.model, message.provider
        reply.abnormal_stop = ABNORMAL_STOPS.get(stop)
        reply.untimed = ended is None  # a stream says only when a request began
        self.add_reply(key, reply, text, reasoning)
        for number, block in enumerate(calls):
            call = self.add_call(f"{key}:{number}", block.name, block.id, block.arguments, reply)
            call.untimed = ended is None  # the gap would include the request
            if stop in ("aborted", "error"):
                call.outcome = "cancelled"
        if stop == "aborted":
            self.interrupt()
        elif stop == "error":
            self.add_api_error(key, message.error_message)
        elif not calls:
            self.finish_turn(reply)

    def _read_result(self, message: _Message, text: str) -> None:
        call_id, images = message.tool_call_id, _image_chars(message)
        result = self.add_result(call_id, text, is_error=message.is_error, image_chars=images)
        if images and self.source.text:
            result.result = msgspec.to_builtins(message.content)
        if message.is_error:
            output, _, last_line = text.rpartition("\n")
            if exit_code := _EXIT_CODE.match(last_line):
                set_exit_code(result, int(exit_code[1]), output)
            elif last_line in ("Command aborted", "Operation aborted"):
                result.outcome = "cancelled"
            elif text == "Tool execution was blocked":  # by an extension that gave no reason
                set_refused(result, by_person=False)
            elif text.startswith("Validation failed for tool "):
                result.rejected = "invalid_arguments"
            elif _UNKNOWN_TOOL.match(text):
                result.rejected = "unknown_tool"
        if message.usage:  # the tool's own requests, whose model is not logged
            self._read_side_request(f"{result.uid}:usage", "tool", message.usage, None, None)

    def _read_compaction(self, entry: _Entry) -> None:
        latest = self._latest
        key = f"{latest.uid}:{args_hash(entry.summary)}"
        self._read_side_request(key, "compaction", entry.usage, latest.model, latest.provider)
        compaction = self.add_compaction(key, entry.summary)
        compaction.cost_gap = None if entry.usage else "a compaction's request"

    def _read_side_request(
        self, key: str, purpose: str, usage: Any, model: str | None, provider: str | None
    ) -> None:
        """Add a request that is outside the conversation, such as one for a summary."""
        if fields := _read_usage(usage):
            request = Event("llm_call", model=model, provider=provider, cwd=self.cwd, **fields)
            self.add(request, key)
            request.agent = request.agent_type = purpose


def _read_usage(usage: Any) -> dict[str, Any]:
    """Return nothing where all counts are 0, which is how Pi writes that it got none."""
    try:
        plain = msgspec.convert(usage, _PlainUsage)
    except msgspec.ValidationError:
        plain = None
    counts = (plain.input, plain.cache_read, plain.cache_write, plain.output) if plain else ()
    if plain and plain.total_tokens <= sum(counts) and plain.reasoning <= plain.output:
        fields: dict[str, Any] = dict(zip(TOKENS, counts, strict=True))
        fields["cost_usd"] = plain.cost.total or None
    else:
        fields = read_usage(usage, cache_in_input=False, reasoning_in_output=True)
    return fields if any(map(fields.get, TOKENS)) else {}


def _image_chars(message: _Message) -> int:
    blocks = message.content if isinstance(message.content, list) else []
    return IMAGE_CHARS * [block.type for block in blocks].count("image")


def _text(content: str | list[_Block]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join([block.text for block in content if block.text])


def _titles(find: Find) -> Iterator[tuple[str | None, Any]]:
    for entry in find(b"[Subagent Task]"):  # no person types in an OpenClaw subagent's session
        text = text_of(value_at(entry, "message", "content"))
        if text.startswith(_SUBAGENT):
            yield None, text.partition("[Subagent Task]")[2]
    for entry in find(b'"session_info"'):
        if entry.get("type") == "session_info":
            yield None, entry.get("name")


READER = Reader("pi", _recognises, _read, titles=_titles)
