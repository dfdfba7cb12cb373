"""Gemini CLI's chat files: one JSON document, or lines that write each message as it changes."""

import re
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec

from episodic_analysis.formats.openai_shapes import text_of, value_at
from episodic_analysis.formats.session import MISSING_USAGE, Session, read_sessions, starts_with
from episodic_analysis.formats.tool_events import LOCAL_TOOL_MS, set_exit_code, set_refused
from episodic_analysis.readers.records import Find, Reader, Source
from episodic_analysis.schema import Event
from episodic_analysis.text.json_text import encode_json
from episodic_analysis.usage import read_usage

_START = rb'\s*\{\s*"sessionId":\s*"[^"]*",\s*"projectHash":'
# A command's output can say anything, so this matches only the lines that follow it.
_EXIT_CODE = re.compile(
    r"\nExit Code: (-?\d{1,10})(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*"
    r"(?:\n</untrusted_context>)?\Z"
)
_OUTPUT_START = re.compile(r"(?:<untrusted_context>\n)?(?:Command: (?s:.*?)\n)??Output: ")
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n +- (.+)")
_UNKNOWN_TOOL = re.compile(r'Tool "[^"]*" not found')
_BY_PERSON = re.compile(r".{0,40}User (?:denied execution|did not allow tool call)")
_BY_RULE = re.compile(
    r"Tool execution (?:for .{1,200} )?(?:denied by policy|requires user confirmation)"
    r"|Tool execution blocked: |Agent execution stopped by hook: |Path not in workspace: "
)
_AUTOMATIC = ("System: Please continue.", "System: Potential loop detected.")
_FILE_TOOLS = ("read_file", "write_file", "replace", "list_directory")
_PROMPT_TOOLS = ("ask_user", "enter_plan_mode", "exit_plan_mode")
_LIMITS_MS = dict.fromkeys(_FILE_TOOLS, LOCAL_TOOL_MS) | dict.fromkeys(_PROMPT_TOOLS, 0)


class _Part(msgspec.Struct, gc=False):
    text: str = ""


class _Thought(msgspec.Struct, gc=False):
    subject: str = ""
    description: str = ""


class _Call(msgspec.Struct, gc=False, rename="camel"):
    id: str | None = None
    name: str | None = None
    args: Any = None
    result: Any = None
    status: str = ""
    timestamp: str | None = None  # when it ended
    agent_id: str | None = None


class _Record(msgspec.Struct, gc=False, rename="camel"):
    """A message, the header, or a `$set` line that holds a change to the header."""

    id: str | None = None
    type: str = ""
    timestamp: str | None = None
    content: str | _Part | list[str | _Part] | None = None
    thoughts: list[_Thought] | None = None
    tokens: dict[str, Any] | None = None
    model: str | None = None
    tool_calls: list[_Call] | None = None
    session_id: str | None = None
    start_time: str | None = None
    kind: str | None = None
    messages: "list[_Record] | None" = None
    update: "_Record | None" = msgspec.field(default=None, name="$set")


def _recognises(record: dict[str, Any]) -> bool:
    return "sessionId" in record and "projectHash" in record


def _read(source: Source) -> Iterator[Event]:
    return read_sessions(source.records(_Record), attrgetter("session_id"), partial(_Chat, source))


class _Chat(Session):
    """An event stays on the first line that has it. Messages that a rewind removed still count."""

    def __init__(self, source: Source, header: _Record) -> None:
        super().__init__(source, str(header.session_id), header.start_time)
        if header.kind == "subagent":
            folder = source.path.parent
            if folder.parent.name == "chats":
                self.start.parent_run_id = folder.name
            else:
                self.start.agent = header.session_id
        self._replies: dict[str, Event] = {}
        self._seen: set[str] = set()  # the keys of other messages, and of calls
        self._prompts: set[str] = set()
        self._is_restating = False  # a compaction writes the messages that it keeps with new ids

    def read(self, record: _Record) -> None:
        header = record.update or record
        for message in header.messages or ():
            self._is_restating |= record.update is not None
            self._read_message(message)
        self._read_message(record)

    def _read_message(self, message: _Record) -> None:
        key = message.id
        if not key or key in self._seen:
            return
        self.ts = message.timestamp
        if message.type == "gemini" or message.tokens:
            self._read_reply(key, message)
            return
        self._seen.add(key)
        text = _text(message)
        if message.type == "user" and text:  # those without text repeat tool results
            self._read_prompt(key, text)
        elif message.type == "info" and text == "Request cancelled.":
            self.interrupt()
        elif message.type == "error" and text.startswith("[API Error: "):
            self.add_api_error(key, text.removeprefix("[API Error: ").removesuffix("]"))

    def _read_prompt(self, key: str, text: str) -> None:
        if self._is_restating and text in self._prompts:
            return
        self._prompts.add(text)
        if text.startswith(("<session_context>", "<hook_context>")):
            self.attach(len(text))
            if not self.cwd and (workspace := _WORKSPACE.search(text)):
                self.describe(workspace[1])
        elif text.rstrip().endswith("</state_snapshot>"):
            self.add_compaction(key, text).cost_gap = "a compaction's request"
            self._is_restating = True
        else:
            self.add_prompt(key, text, automatic=text.startswith(_AUTOMATIC))
            self._is_restating = False

    def _read_reply(self, key: str, message: _Record) -> None:
        reply = self._replies.get(key)
        if reply is None:
            if not (message.model or message.tokens or message.tool_calls):
                return  # the program wrote it, and no model did
            text = _text(message)
            thoughts = (f"{t.subject}\n{t.description}".strip() for t in message.thoughts or ())
            reply = self._replies[key] = Event("planning", model=message.model)
            reply.cost_gap = MISSING_USAGE if text or message.thoughts else None
            self.add_reply(key, reply, text, "\n\n".join(thoughts))
            self.finish_turn(reply)
            self._is_restating = False
        if message.tokens and reply.event == "planning":
            reply.event, reply.cost_gap = "llm_call", None
            usage = read_usage(message.tokens, cache_in_input=True, reasoning_in_output=False)
            for name, value in usage.items():
                setattr(reply, name, value)
        for number, call in enumerate(message.tool_calls or ()):
            if (call_key := f"{key}:{number}") not in self._seen:
                self._seen.add(call_key)
                self.ts = message.timestamp
                event = self.add_call(call_key, call.name, call.id, call.args, reply)
                event.limit_ms = _LIMITS_MS.get(call.name or "")
                # A reply without text can be written only when its calls have ended.
                event.untimed = (call.timestamp or "") <= (message.timestamp or "")
                if call.agent_id and isinstance(call.args, dict):
                    event.started_type = str(call.args.get("agent_name") or call.name)
                self._read_result(call)

    def _read_result(self, call: _Call) -> None:
        if call.status not in ("success", "error", "cancelled"):
            return
        self.ts, text = call.timestamp, _result_text(call)
        result = self.add_result(call.id, text, is_error=call.status == "error")
        result.started_agent = call.agent_id
        if call.status == "cancelled" and _BY_PERSON.match(text):
            set_refused(result, by_person=True)
        elif call.status == "cancelled":
            result.outcome = "cancelled"
        elif call.status == "error" and _BY_RULE.match(text):
            set_refused(result, by_person=False)
        elif call.status == "error" and _UNKNOWN_TOOL.match(text):
            result.rejected = "unknown_tool"
        elif call.name == "run_shell_command":
            _read_command(result, text)


def _read_command(result: Event, text: str) -> None:
    if text.startswith("Command was cancelled by user"):
        result.outcome = "cancelled"
    elif text.startswith("Command was automatically cancelled"):
        result.outcome, result.message = "failed", text.partition(" Below is")[0]
    elif exit_code := _EXIT_CODE.match(text, max(text.rfind("\nExit Code: "), 0)):
        start = _OUTPUT_START.match(text)
        output = text[start.end() if start else 0 : exit_code.start()]
        set_exit_code(result, int(exit_code[1]), output)


def _text(message: _Record) -> str:
    parts = message.content if isinstance(message.content, list) else [message.content or ""]
    return "\n".join(filter(None, (p if isinstance(p, str) else p.text for p in parts)))


def _result_text(call: _Call) -> str:
    """Return what the model was sent. The parts can include the results of other calls."""
    for part in call.result if isinstance(call.result, list) else [call.result]:
        answer = value_at(part, "functionResponse")
        if isinstance(answer, dict) and answer.get("id") in (call.id, None):
            response = answer.get("response")
            text = value_at(response, "error") or value_at(response, "output")
            return text if isinstance(text, str) else encode_json(response)
    return text_of(call.result)


def _titles(find: Find) -> Iterator[tuple[str | None, Any]]:
    for record in find(b'"summary"'):
        yield None, value_at(record.get("$set", record), "summary")


READER = Reader("gemini", _recognises, _read, recognises_file=starts_with(_START), titles=_titles)
