"""Turn Copilot's lines into events."""

import re
from collections.abc import Iterator
from typing import Any

from episodic_analysis.formats.copilot.lines import Data, Line
from episodic_analysis.formats.copilot.totals import Totals
from episodic_analysis.formats.openai_shapes import join_paragraphs, text_of, value_at
from episodic_analysis.formats.session import Session, elapsed_ms
from episodic_analysis.formats.tool_events import set_exit_code, set_refused
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event

_TYPES = ("session.start", "session.resume", "user.message", "assistant.message")
_EXIT_CODE = re.compile(r"<[^<>\n]*exit code (-?\d{1,10})>\s*\Z")
_NOT_TYPED = ("skill-", "agent-", "automation-", "system")  # values of a prompt's `source`
_BY_PERSON = "The user rejected this tool call"
_PROMPT_TOOLS = ("ask_user", "exit_plan_mode")


def _recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in _TYPES and "data" in record and "parentId" in record


def _read(source: Source) -> Iterator[Event]:
    chat = None
    for line in source.records(Line):
        if chat and line.type in ("result", "session.start"):
            # A stream names its session only at the end.
            chat.start.run_id = line.session_id or chat.start.run_id
            yield from chat.close()
            chat = None
        read = _READ.get(line.type)
        if read and line.data and (data := source.decode(line.data, Data)):
            chat = chat or _Chat(source, data.session_id or line.id or source.path.stem)
            chat.move_to(line, data)
            read(chat, data)
    if chat:
        yield from chat.close()


class _Chat(Session):
    def __init__(self, source: Source, session_id: str) -> None:
        super().__init__(source, session_id)
        self._key, self._agent_id = "", ""
        self._model: str | None = None
        self._replies: dict[str | None, Event] = {}  # each agent's latest
        self._agents: dict[str, str] = {}  # for an agent's id, the call that started it
        self._permissions: dict[str | None, tuple[str, str | None]] = {}  # the answer and its time
        self._totals = Totals()

    def move_to(self, line: Line, data: Data) -> None:
        self.ts, self.start.ts = line.timestamp, self.start.ts or line.timestamp
        self._key, self._agent_id = line.id or f"{line.timestamp}", line.agent_id or ""
        self.agent = data.parent_tool_call_id or self._agents.get(self._agent_id, line.agent_id)

    def read_settings(self, data: Data) -> None:
        place = data.context or data
        if not self.agent:
            self._model = data.new_model or data.selected_model or self._model
        if place.cwd:
            self.cwd, self.git_branch = place.cwd, place.branch
        if data.session_id:
            self.describe(place.cwd, place.repository, version=data.copilot_version)

    def read_instructions(self, data: Data) -> None:
        if not self.agent and not self._replies:
            self.set_system_prompt(data.content or "")

    def read_attachment(self, data: Data) -> None:
        self.attach(len(data.content or ""))

    def read_prompt(self, data: Data) -> None:
        text = data.content or ""
        is_injected = (data.source or "").startswith(_NOT_TYPED)
        self.add_prompt(self._key, text, automatic=is_injected or data.is_autopilot_continuation)
        self.attach(max(len(data.transformed_content or "") - len(text), 0))

    def read_reply(self, data: Data) -> None:
        text = data.content or ""
        reply = self._replies.get(self.agent)
        if data.chunk_index and reply:  # one response, split over several messages
            reply.text_chars = (reply.text_chars or 0) + len(text)
            if self.source.text:
                reply.reply = join_paragraphs(reply.reply, text)
                reply.reasoning = join_paragraphs(reply.reasoning, data.reasoning_text)
        else:
            model = data.model or (None if self.agent else self._model)
            reply = Event("llm_call", model=model, response_id=data.api_call_id)
            self._replies[self.agent] = reply
            self.add_reply(self._key, reply, text, data.reasoning_text or "")
            self._totals.requests.append(reply)
        if data.output_tokens:  # 0 means that the provider gave no count
            reply.output_tokens = (reply.output_tokens or 0) + data.output_tokens
        if data.tool_requests:
            reply.ending = None
        else:
            self.finish_turn(reply)

    def read_call(self, data: Data) -> None:
        reply = self._replies.get(self.agent)
        call = self.add_call(self._key, data.tool_name, data.tool_call_id, data.arguments, reply)
        call.limit_ms = 0 if data.tool_name in _PROMPT_TOOLS else None

    def read_permission(self, data: Data) -> None:
        answer = data.result.kind if data.result else ""
        self._permissions[data.tool_call_id] = (answer, self.ts)

    def read_result(self, data: Data) -> None:
        call = self.open_call(data.tool_call_id)
        error = text_of(value_at(data.error, "message") or data.error)
        text = (data.result.content if data.result else "") or error
        is_error = None if data.success is None else not data.success
        result = self.add_result(data.tool_call_id, text, is_error=is_error)
        answer, answered_at = self._permissions.pop(data.tool_call_id, ("", None))
        # A rule, or a run with no one to ask, denies a call without asking for permission.
        if answer.startswith("denied") or value_at(data.error, "code") in ("denied", "rejected"):
            by_person = answer == "denied-interactively-by-user" or text.startswith(_BY_PERSON)
            set_refused(result, by_person=by_person)
        elif answer == "cancelled":
            result.outcome = "cancelled"
        elif exit_code := _EXIT_CODE.match(text, max(text.rfind("<"), 0)):
            set_exit_code(result, int(exit_code[1]), text[: exit_code.start()])
        if call and answer.startswith("approved"):  # the work began when it was allowed to
            result.duration_ms = call.limit_ms = elapsed_ms(answered_at, self.ts)

    def read_subagent(self, data: Data) -> None:
        if self._agent_id and data.tool_call_id:
            self._agents[self._agent_id] = data.tool_call_id
        if call := self.open_call(data.tool_call_id):
            call.started_type, call.started_agent = data.agent_name, data.tool_call_id

    def read_abort(self, data: Data) -> None:
        if not self.agent and data.reason != "autopilot_credit_limit":
            self.interrupt()

    def read_error(self, data: Data) -> None:
        self.add_api_error(self._key, data.message, data.status_code)

    def read_compaction(self, data: Data) -> None:
        if data.success:
            event = self.add_compaction(self._key, data.summary_content or "")
            before, after = data.pre_compaction_tokens, data.post_compaction_tokens
            event.tokens_saved = max(before - after, 0) if before and after else None

    def read_shutdown(self, data: Data) -> None:
        for total in self._totals.read_shutdown(data.model_metrics):
            self.add(total, f"{self._key}:{total.model}")


_READ = {
    "session.start": _Chat.read_settings,
    "session.resume": _Chat.read_settings,
    "session.model_change": _Chat.read_settings,
    "session.context_changed": _Chat.read_settings,
    "system.message": _Chat.read_instructions,
    "system.notification": _Chat.read_attachment,
    "user.message": _Chat.read_prompt,
    "assistant.message": _Chat.read_reply,
    "tool.execution_start": _Chat.read_call,
    "permission.completed": _Chat.read_permission,
    "tool.execution_complete": _Chat.read_result,
    "subagent.started": _Chat.read_subagent,
    "abort": _Chat.read_abort,
    "session.error": _Chat.read_error,
    "session.compaction_complete": _Chat.read_compaction,
    "session.shutdown": _Chat.read_shutdown,
}

READER = Reader("copilot", _recognises, _read)
