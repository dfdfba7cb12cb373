"""One sample's transcript as events: its requests, its tools and the agents that made them."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Raw

from episodic_analysis.formats.inspect_logs.records import (
    Call,
    Choice,
    Content,
    Detail,
    Entry,
    Message,
    Part,
    Request,
    Sample,
)
from episodic_analysis.formats.openai_shapes import IMAGE_CHARS
from episodic_analysis.formats.session import MISSING_USAGE, Session, elapsed_ms, if_counted
from episodic_analysis.formats.tool_events import set_refused
from episodic_analysis.readers.records import Source
from episodic_analysis.recording.apis.api import ABNORMAL_STOPS
from episodic_analysis.schema import TOKENS, Event
from episodic_analysis.text.json_text import decode_json, encode_json
from episodic_analysis.usage import read_usage

_ATTACHMENT = "attachment://"
_QUOTED_ATTACHMENT = re.compile(r'(?<!\\)"(attachment://\w+)"')
_UNKNOWN_TOOL = re.compile(r"Tool \S+ not found$")
_READ = {"model", "tool", "subtask", "span_begin", "step", "compaction", "interrupt", "approval"}
_STOPS = ABNORMAL_STOPS | {"model_length": "cut_off"}


class _Agent(NamedTuple):
    id: str | None = None
    type: str | None = None
    in_agent_span: bool = False  # so another agent's span inside this one is a subagent


_MAIN, _GRADER = _Agent(), _Agent("grader", "grader")


class Transcript(Session):
    def __init__(self, source: Source, run_id: str, sample: Sample) -> None:
        super().__init__(source, run_id, sample.started_at)
        self._sample = sample
        self._pool = sample.events_data.messages if sample.events_data else sample.message_pool
        self._agents: dict[str | None, _Agent] = {}  # by span
        self._replies: dict[str | None, Event] = {}  # each agent's latest
        self._requests: dict[str | None, list[Event]] = {}  # each with its prompts, by uuid
        self._unanswered: dict[str | None, Call] = {}
        self._declined: set[str | None] = set()  # the calls that a person rejected
        self._seen: set[object] = set()
        self._compaction: Event | None = None

    def read_events(self) -> None:
        unread = [(raw, _MAIN) for raw in reversed(self._sample.events)]
        position, is_scoring = 0, False
        while unread:
            raw, outer = unread.pop()
            if (entry := self.source.decode(raw, Entry)) is None:
                continue
            position += 1
            self.ts = entry.timestamp or self.ts
            self.start.ts = self.start.ts or self.ts
            if entry.event not in _READ:
                continue
            agent = _GRADER if is_scoring else self._agents.get(entry.span_id, outer)
            key = f"{self.start.run_id}:{entry.uuid or position}"
            self.agent, before, inside = agent.id, len(self.events), agent
            if entry.event == "model" and (request := self.source.decode(raw, Request)):
                self._read_request(key, request)
                self._requests[entry.uuid] = self.events[before:]
            elif entry.event == "tool" and (call := self.source.decode(raw, Call)):
                self._read_tool(key, call)
                inside = _Agent(call.id, call.function)
            elif entry.event == "span_begin":
                self._begin_span(self._detail(raw), outer)
            elif entry.event == "step" and (step := self._detail(raw)).type == "scorer":
                is_scoring = step.action == "begin"
            elif entry.event == "compaction":
                self._read_compaction(key, self._detail(raw))
            elif entry.event == "interrupt" and self._detail(raw).source == "user_cancel":
                self.interrupt()
            elif entry.event == "approval":
                self._read_approval(self._detail(raw))
            for event in self.events[before:]:
                if event.agent and not event.agent_type:
                    event.agent_type = agent.type if event.agent == agent.id else event.agent
            if entry.events:
                unread += [(nested, inside) for nested in reversed(entry.events)]
        self.agent = None
        for event in self.events:  # older logs have the decision after the call
            if event.refused and event.call_id in self._declined:
                set_refused(event, by_person=True)
        if None not in self._replies and not any(e.event == "user_message" for e in self.events):
            given = self._sample.input
            messages = [Message(role="user", content=given)] if isinstance(given, str) else given
            self._read_input(f"{self.start.run_id}:input", Request(input=messages))

    def _detail(self, raw: Raw) -> Detail:
        return self.source.decode(raw, Detail) or Detail()

    def _begin_span(self, span: Detail, outer: _Agent) -> None:
        """A tool's own event is outside its span, which holds only what the tool did."""
        agent = self._agents.get(span.parent_id, outer)
        if span.type in ("scorers", "scorer") or agent is _GRADER:
            agent = _GRADER
        elif span.type == "tool" or (span.type == "agent" and agent.in_agent_span):
            agent = _Agent(span.id, span.name, span.type == "agent")
        elif span.type == "agent":
            agent = agent._replace(in_agent_span=True)
        if span.id:
            self._agents[span.id] = agent

    def _read_request(self, key: str, request: Request) -> None:
        output = request.output
        if request.utility:
            self.agent = "utility"
        self._read_input(key, request)
        started, self.ts = self.ts, request.completed or self.ts
        usage = read_usage(output.usage)
        if request.error and not usage:
            self.add_api_error(key, self._resolved(request.error))
            return
        if request.cache == "read":  # Inspect's own cache answered, with the first reply's usage
            zeros: dict[str, Any] = dict.fromkeys(TOKENS, 0)
            reply = Event("llm_call", cost_usd=0.0, **zeros)
        elif if_counted(usage):
            reply = Event("llm_call", response_id=output.response_id, **usage)
        else:
            reply = Event("llm_call", cost_gap=MISSING_USAGE)
        provider, _, name = request.model.partition("/")
        reply.model, reply.provider = output.model or name or None, provider or None
        reply.service_tier = "batch" if request.config.batch else None
        reply.duration_ms = elapsed_ms(started, request.completed)
        choice = output.choices[0] if output.choices else Choice()
        reply.abnormal_stop = _STOPS.get(choice.stop_reason)
        content = choice.message.content
        parts = content if isinstance(content, list) else []
        if "cost_usd" not in usage and any(part.tool_type == "web_search" for part in parts):
            reply.cost_gap = "the fee for web_search is unknown"
        thoughts = (
            p.summary or "" if p.redacted else p.reasoning or p.summary or "" for p in parts
        )
        reasoning = "\n\n".join(map(self._resolved, filter(None, thoughts)))
        self._replies[self.agent] = self.add_reply(key, reply, self._text(content), reasoning)
        self._unanswered |= {call.id: call for call in choice.message.tool_calls or ()}

    def _read_input(self, key: str, request: Request) -> None:
        """Each request repeats the conversation. What follows the last reply in it is new."""
        new = []
        is_first = self.agent not in self._replies
        for message in self._backwards(request):
            if message.role == "assistant" and not is_first:
                break
            new.append(message)
        for number, message in enumerate(reversed(new)):
            call_id = message.tool_call_id
            if message.role == "tool" and not is_first:
                # An agent that runs its own tools, such as a bridged one, leaves no tool events.
                if isinstance(call_id, str) and (call := self._unanswered.get(call_id)):
                    call.result, call.error = message.content, message.error
                    self._read_tool(f"{key}:{number}", call)
                continue
            text = self._text(message.content)
            identity = (self.agent, message.id or (len(request.input), text))
            if identity in self._seen:
                continue
            self._seen.add(identity)
            if message.metadata and message.metadata.summary is True and self._compaction:
                self._compaction.text_chars = len(text)
                self._compaction.reply = text if self.source.text else None
            elif message.role == "user":
                automatic = not is_first and message.source != "operator"
                images = _image_chars(message.content)
                self.add_prompt(f"{key}:{number}", text, automatic=automatic, image_chars=images)
            elif message.role == "system" and number == 0 and is_first and not self.agent:
                self.set_system_prompt(text)
            else:
                self.attach(len(text))

    def _backwards(self, request: Request) -> Iterator[Message]:
        yield from reversed(request.input)
        for start, end in reversed(request.input_refs or ()):
            for index in reversed(range(max(start, 0), min(end, len(self._pool)))):
                yield self._pool[index]

    def _read_tool(self, key: str, call: Call) -> None:
        error = call.error
        self._unanswered.pop(call.id, None)
        arguments, reply = self._arguments(call), self._replies.get(self.agent)
        started = self.add_call(key, call.function, call.id, arguments, reply)
        started.untimed = call.completed is None
        if call.pending and not (error or call.failed):
            return
        content = [call.result] if isinstance(call.result, Part) else call.result
        content = content if isinstance(content, str | list) else str(content)
        text = self._resolved(error.message) if error else self._text(content)
        self.ts = call.completed or self.ts
        is_error, images = bool(error or call.failed), _image_chars(content)
        result = self.add_result(call.id, text, is_error=is_error, image_chars=images)
        if call.working_time is not None:
            result.duration_ms = call.working_time * 1000
        if not error:
            if call.failed and self._sample.error:
                result.message = self._sample.error.message
        elif error.type == "approval":
            set_refused(result, by_person=False)
        elif error.type == "cancelled":
            result.outcome = "cancelled"
        elif error.type == "parsing":
            result.rejected = "unknown_tool" if _UNKNOWN_TOOL.match(text) else "invalid_arguments"
        elif error.type != "unknown":
            result.error_type = error.type

    def _read_approval(self, detail: Detail) -> None:
        if detail.call and (detail.approver, detail.decision) == ("human", "reject"):
            self._declined.add(detail.call.id)

    def _read_compaction(self, key: str, detail: Detail) -> None:
        notes = detail.metadata
        for uuid in notes.model_events if notes else ():
            for event in self._requests.get(uuid, ()):
                if not event.event.startswith("tool"):
                    event.agent = event.agent_type = "compaction"
        if not (notes and notes.error):
            self._compaction = self.add_compaction(key, "")
            if detail.tokens_before is not None and detail.tokens_after is not None:
                saved = int(detail.tokens_before - detail.tokens_after)
                self._compaction.tokens_saved = max(saved, 0)

    def _resolved(self, text: str) -> str:
        """Long text is kept once, among the sample's attachments."""
        if not text.startswith(_ATTACHMENT):
            return text
        return self._sample.attachments.get(text.removeprefix(_ATTACHMENT), text)

    def _text(self, content: Content) -> str:
        if isinstance(content, str):
            return self._resolved(content)
        return "\n".join([self._resolved(part.text) for part in content if part.text])

    def _arguments(self, call: Call) -> Any:
        if not self._sample.attachments or _ATTACHMENT not in (text := encode_json(call.arguments)):
            return call.arguments
        return decode_json(
            _QUOTED_ATTACHMENT.sub(lambda m: encode_json(self._resolved(m[1])), text)
        )


def _image_chars(content: Content) -> int:
    parts = content if isinstance(content, list) else []
    return IMAGE_CHARS * sum(part.type == "image" for part in parts)
