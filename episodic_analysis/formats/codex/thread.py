"""Turn the lines of one Codex thread into events."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec

from episodic_analysis.formats.codex.calls import Calls
from episodic_analysis.formats.codex.counters import Usage, UsageCounter, set_usage
from episodic_analysis.formats.codex.forks import UUID, Lineage
from episodic_analysis.formats.codex.lines import Line, Payload, at
from episodic_analysis.formats.codex.results import api_error
from episodic_analysis.formats.openai_shapes import (
    CALL_ITEMS,
    HOSTED_ITEMS,
    OUTPUT_ITEMS,
    join_paragraphs,
    text_of,
)
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event, Identity
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.json_text import encode_labels
from episodic_analysis.text.places import project

_END_RECORDS = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end", "item_completed")
_TURN_STARTS = ("task_started", "turn_started")
_TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
_IMPORTED_TURN = "external-import-turn-"


@dataclass
class _Response:
    """A model's response. Its usage is logged after its calls, so they wait here until then."""

    request: Event | None = None
    tool_events: list[Event] = field(default_factory=list)
    usage_key: str | None = None
    origin: str = ""
    has_items: bool = False
    is_complete: bool = False  # more model output would belong to the next response


class Thread:
    """Takes lines in order, and puts finished events in `ready`."""

    def __init__(self, source: Source, meta: Payload) -> None:
        in_name = UUID.search(source.path.name)
        self.lineage = Lineage(meta.id or (in_name[0] if in_name else source.path.stem), meta)
        self.ready: list[Event] = []
        self._source = source
        self._calls = Calls(source)
        self._counter = UsageCounter()
        self._response = _Response()
        self._uids: Counter[str] = Counter()
        # The settings that each request is given.
        self._settings = Event("llm_call", provider=meta.model_provider, cwd=meta.cwd)
        self.update_branch(meta)
        self._ts: str | None = None
        self._previous_ts: str | None = None
        self._ordinal: int | None = None
        self._is_idle = True
        self._is_imported = False
        self._turn_is_over = False
        self._ending: str | None = None  # how the latest turn ended

    def start(self, line: Line, meta: Payload) -> None:
        event = self._place(Event("run_start"))
        event.ts = None if line.timestamp is None else str(line.timestamp)
        event.uid, event.parent_run_id = self.lineage.thread, self.lineage.parent
        event.identity = event.untimed = None
        if not self.lineage.is_unlinked:
            event.agent, event.agent_type = None, self.lineage.agent_type
        if (base := meta.history_base) and base.thread_id != self.lineage.thread:
            event.forked_from, event.ordinal = base.thread_id, base.end_ordinal_exclusive
        event.labels = encode_labels(
            cwd=meta.cwd,
            git_branch=self._settings.git_branch,
            project=project(meta.cwd, meta.git.repository_url if meta.git else None),
            version=meta.cli_version,
        )
        if self._source.text:
            event.prompt = at(self._source.decode(meta.base_instructions, object), "text")
        self.ready.append(event)

    def update_branch(self, meta: Payload) -> None:
        if meta.git and meta.git.branch:
            self._settings.git_branch = meta.git.branch

    def read(self, line: Line, payload: Payload) -> None:
        self._previous_ts, self._ordinal = self._ts, line.ordinal
        self._ts = None if line.timestamp is None else str(line.timestamp)
        if self.lineage.copying:
            self.lineage.advance(line.ordinal, self._ts, has_usage=self._counter.total is not None)
        if payload.turn_id and (line.type == "turn_context" or payload.type in _TURN_STARTS):
            self._start_turn(payload.turn_id, payload.type in _TURN_STARTS)
        if self._is_imported:  # another agent did this work, and its own log records it
            return
        if line.type == "response_item":
            self._read_item(payload)
        elif line.type == "event_msg":
            self._read_notice(payload)
        elif line.type == "token_usage_record" and payload.usage is not None:
            self._charge(self._counter.read_record(payload.response_id, payload.usage))
        elif line.type == "turn_context":
            self._settings.model = payload.model or self._settings.model
            self._settings.cwd = payload.cwd or self._settings.cwd
            self._settings.service_tier = payload.service_tier or self._settings.service_tier
        elif line.type == "compacted":
            self._read_compaction(payload)

    def close(self) -> list[Event]:
        """Return the last events."""
        self._flush()
        return self.ready + self._calls.late_responses()

    def _flush(self) -> None:
        response, self._response = self._response, _Response()
        if request := response.request:
            if response.usage_key is None:  # interrupted, or from a version that logs no usage
                request.event, request.cost_gap = "planning", "a response's usage is missing"
            request.uid = self._uid(f"{response.origin}:{response.usage_key or request.ts}")
            # A copy that stops before the usage repeats a request that its parent counts.
            if response.usage_key or not request.untimed:
                self.ready.append(request)
        self.ready += response.tool_events

    def _uid(self, name: str) -> str:
        self._uids[name] += 1  # a running total that was reset can reach the same value again
        return f"{name}:{self._uids[name]}"

    def _place(self, event: Event, key: str | None = None) -> Event:
        """Give an event its thread and its position. `key` identifies it within the thread."""
        lineage = self.lineage
        event.run_id, event.identity = lineage.thread, Identity.LOG
        event.ts, event.line, event.ordinal = self._ts, self._source.line, self._ordinal
        event.untimed = event.untimed or lineage.copying
        if lineage.copying:
            event.duration_ms = None
        if lineage.copying and lineage.parent:
            event.agent = "inherited"  # the parent's work, though not all of it
        else:
            event.agent = lineage.thread if lineage.is_unlinked else None
            event.agent_type = lineage.agent_type
        if key is not None:
            event.uid = self._uid(lineage.origin(f"{event.event}:{key}"))
        return event

    def _add_between_responses(self, event: Event, key: str) -> None:
        self._flush()
        self.ready.append(self._place(event, f"{self.lineage.turn_created}:{key}"))

    def _request(self) -> Event:
        if self._response.request is None:
            self._response.request = self._place(msgspec.structs.replace(self._settings))
            self._response.origin = self.lineage.author()
        return self._response.request

    def _text(self, raw: msgspec.Raw) -> str:
        return text_of(self._source.decode(raw, object))

    def _start_turn(self, turn_id: str, is_first_line: bool) -> None:
        if is_first_line:
            self._flush()
        self.lineage.start_turn(turn_id)
        self._is_imported, self._turn_is_over = turn_id.startswith(_IMPORTED_TURN), False

    def _read_notice(self, notice: Payload) -> None:
        kind, item = notice.type, notice.item or notice
        self._calls.logs_commands |= item.type in ("UserMessage", "CommandExecution")
        if kind == "token_count" and notice.info:
            self._charge(self._counter.read_total(notice.info))
        elif kind == "user_message" or (kind == "item_completed" and item.type == "UserMessage"):
            text = self._text(item.message) or self._text(item.content)
            event = Event("user_message", waited=self._is_idle)
            event.prompt = text if self._source.text else None
            self._add_between_responses(event, args_hash(text))
            self._is_idle = self._turn_is_over = False
        elif kind in _END_RECORDS:
            if events := self._calls.end(item):
                self._add_inner_call(*events, notice.started_at_ms)
        elif kind == "thread_settings_applied" and notice.thread_settings:
            self._settings.service_tier = notice.thread_settings.service_tier
        elif kind == "raw_response_completed" and notice.guardian and notice.token_usage:
            self._add_guardian_request(notice, notice.token_usage)
        elif kind in _TURN_ENDS:
            self._end_turn(notice)
        elif kind in ("error", "stream_error"):
            self._add_error(self._text(notice.message), None, is_final=kind == "error")

    def _end_turn(self, notice: Payload) -> None:
        self._ending = None if notice.type == "turn_aborted" else "finished"
        events = self._response.tool_events
        if last := (events[-1] if events else self._response.request):
            last.ending = self._ending
        self._flush()
        self._is_idle = self._turn_is_over = self._calls.has_stopped = True
        if error := notice.error:
            message = text_of(at(error, "message") or error)
            self._add_error(message, at(error, "codex_error_info"), is_final=True)

    def _add_error(self, message: str, info: object, *, is_final: bool) -> None:
        event = api_error(message, info)
        if is_final:
            event.level = "ERROR"
            event.ending = self._ending = "api_error"
        self._add_between_responses(event, args_hash(message))

    def _read_compaction(self, payload: Payload) -> None:
        event = Event("compaction", waited=self._is_idle)
        # A summary that the provider wrote is encrypted, and the running total leaves it out.
        is_counted = self._counter.response_ids or self._text(payload.message)
        if not is_counted and not self.lineage.copying:
            event.cost_gap = "a compaction's usage is missing"
        self._add_between_responses(event, str(self._counter.total))
        self._is_idle = False

    def _charge(self, usage: Usage | None) -> None:
        if usage is None:
            return
        if usage.is_repeat:
            if self._response.usage_key:
                self._response.usage_key = usage.key
            return
        is_earlier = usage.may_be_earlier and self._response.request is None
        if self._response.usage_key:
            self._flush()
        request, response = self._request(), self._response
        request.line, response.usage_key = self._source.line, usage.key
        set_usage(request, usage.logged, usage.response_id)
        # Early versions log the usage first, and what the model said after it.
        response.is_complete |= response.has_items
        if is_earlier:  # the last request of an earlier file: this thread's, or its parent's
            if self.lineage.ancestors and not self.lineage.copying:
                response.origin = self.lineage.ancestors[0]
            self._flush()

    def _add_guardian_request(self, notice: Payload, usage: dict[str, Any]) -> None:
        """The review of an action. If the guardian's own rollout is loaded, the two are merged."""
        if notice.response_id and not self.lineage.copying:
            request = self._place(msgspec.structs.replace(self._settings), notice.response_id)
            request.agent = request.agent_type = "guardian"
            request.model = text_of(at(notice.guardian, "model")) or None
            request.service_tier = None
            set_usage(request, usage, notice.response_id)
            self.ready.append(request)

    def _read_item(self, item: Payload) -> None:
        kind = item.type or ""
        if kind in OUTPUT_ITEMS:
            self._read_output(item)
            return
        is_call = kind in CALL_ITEMS or kind in HOSTED_ITEMS
        if not (is_call or kind == "reasoning" or item.role == "assistant"):
            return
        if self._response.is_complete:
            self._flush()
            self._counter.start_response()
        request, response = self._request(), self._response
        response.has_items = True
        if not response.tool_events:  # the latest time that still comes before its calls
            request.ts = self._ts
        if not self.lineage.turn_created and kind != "reasoning":
            content = item.call_id or args_hash(self._text(item.content))
            response.origin = self.lineage.origin(content)
        self._is_idle = item.role == "assistant" and item.phase != "commentary"
        request.ending = "finished" if self._is_idle else None
        if is_call:
            call = self._calls.start(item, request)
            response.tool_events.append(self._place(call, item.call_id or str(call.args_hash)))
        elif self._source.text and kind == "reasoning":
            thought = self._text(item.content) or self._text(item.summary)
            request.reasoning = join_paragraphs(request.reasoning, thought)
        elif self._source.text:
            request.reply = join_paragraphs(request.reply, self._text(item.content))

    def _read_output(self, item: Payload) -> None:
        output = item.output
        if item.type == "tool_search_output":
            output = self._source.decode(item.tools, object)
        text = text_of(at(output, "content") or output)
        if self.lineage.copying and text.startswith("You are the newly spawned agent"):
            return  # written for the fork, in place of the result that its parent got
        event = self._calls.finish(item, output, text)
        self._response.tool_events.append(self._place(event, str(item.call_id)))
        self._response.is_complete = True

    def _add_inner_call(self, call: Event, response: Event, started_ms: int | None) -> None:
        for event in (call, response):
            self._place(event, str(call.call_id))
        if self._turn_is_over:  # a process that outlived its turn changes nothing about the turn
            call.waited = True
            call.ending = response.ending = self._ending
        elif response.duration_ms is None or started_ms is None:
            call.ts = self._previous_ts
        else:
            started = datetime.fromtimestamp(started_ms / 1000, UTC)
            started_ts = started.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            call.ts = max(started_ts, self._previous_ts or "")
        events = self._response.tool_events if self._response.request else self.ready
        events += (call, response)
