"""Turn the lines of one Codex thread into events."""

from typing import Any

from msgspec.structs import replace

from episodic_analysis.formats.codex.counters import set_usage
from episodic_analysis.formats.codex.cursor import Cursor
from episodic_analysis.formats.codex.forks import UUID, Lineage
from episodic_analysis.formats.codex.lines import Line, Payload, text_in
from episodic_analysis.formats.codex.responses import Responses
from episodic_analysis.formats.codex.results import api_error
from episodic_analysis.formats.openai_shapes import (
    MODEL_ITEMS,
    OUTPUT_ITEMS,
    image_chars,
    text_of,
    value_at,
)
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.json_text import encode_labels
from episodic_analysis.text.places import project

_END_RECORDS = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end", "item_completed")
_TURN_STARTS = ("task_started", "turn_started")
_TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
AUTOMATIC = ("<subagent_notification>", "<turn_aborted>", "<user_shell_command>")
_IMPORTED_TURN = "external-import-turn-"


class Thread:
    """Takes lines in order, and puts finished events in `ready`."""

    def __init__(self, source: Source, meta: Payload) -> None:
        in_name = UUID.search(source.path.name)
        self.lineage = Lineage(meta.id or (in_name[0] if in_name else source.path.stem), meta)
        self.ready: list[Event] = []
        self._source = source
        self._cursor = Cursor(source, self.lineage)
        # Each request starts as a copy of this.
        self._settings = Event("llm_call", provider=meta.model_provider, cwd=meta.cwd)
        self.update_branch(meta)
        self._responses = Responses(self._cursor, self._settings, self.ready)
        self._responses.calls.logs_commands = meta.history_mode == "paginated"
        self._start: Event | None = None
        self._is_idle = True
        self._is_imported = False
        self._turn_is_over = False
        self._ending: str | None = None  # how the latest turn ended

    def start(self, line: Line, meta: Payload) -> None:
        lineage = self.lineage
        event = Event("run_start", lineage.thread, uid=lineage.thread, line=self._source.line)
        event.ts = None if line.timestamp is None else str(line.timestamp)
        event.parent_run_id, event.agent_type = lineage.parent, lineage.agent_type
        event.agent = lineage.thread if lineage.is_unlinked else None
        if (base := meta.history_base) and base.thread_id != lineage.thread:
            event.forked_from, event.ordinal = base.thread_id, base.end_ordinal_exclusive
        event.labels = encode_labels(
            cwd=meta.cwd,
            git_branch=self._settings.git_branch,
            project=project(meta.cwd, meta.git.repository_url if meta.git else None),
            version=meta.cli_version,
        )
        if self._source.text:
            event.prompt = value_at(self._source.decode(meta.base_instructions, object), "text")
        self._start = event
        self.ready.append(event)

    def update_branch(self, meta: Payload) -> None:
        if meta.git and meta.git.branch:
            self._settings.git_branch = meta.git.branch

    def read(self, line: Line, payload: Payload) -> None:
        responses, settings = self._responses, self._settings
        self._cursor.move_to(line)
        if self.lineage.copying:
            has_usage = responses.counter.total is not None
            self.lineage.advance(line.ordinal, self._cursor.ts, has_usage=has_usage)
        if payload.turn_id and (line.type == "turn_context" or payload.type in _TURN_STARTS):
            if payload.type in _TURN_STARTS:
                responses.flush()
            self.lineage.start_turn(payload.turn_id)
            self._is_imported = payload.turn_id.startswith(_IMPORTED_TURN)
            self._turn_is_over = False
        if self._is_imported:  # another agent did this work, and its own log records it
            return
        if line.type == "response_item":
            self._read_item(payload)
        elif line.type == "event_msg":
            self._read_notice(payload)
        elif line.type == "token_usage_record" and payload.usage is not None:
            responses.add_usage(responses.counter.read_record(payload.response_id, payload.usage))
        elif line.type == "turn_context":
            settings.model = payload.model or settings.model
            settings.cwd = payload.cwd or settings.cwd
            settings.service_tier = payload.service_tier or settings.service_tier
        elif line.type == "compacted":
            self._read_compaction(payload)

    def close(self) -> list[Event]:
        """Return the last events. Some repeat an earlier event's `uid`, to add to that event."""
        self._responses.flush()
        events = self.ready + self._responses.calls.late_responses()
        if self._start and self._cursor.copied_prompts and not self.lineage.parent:
            parent, ordinal = self.lineage.ancestors[0], self._cursor.copied_prompts + 1
            events.append(replace(self._start, forked_from=parent, ordinal=ordinal))
        return events

    def _read_item(self, item: Payload) -> None:
        if item.type in OUTPUT_ITEMS:
            self._responses.add_output(item)
        elif item.type in MODEL_ITEMS or item.role == "assistant":
            self._is_idle = item.role == "assistant" and item.phase != "commentary"
            self._responses.add_item(item, is_final_answer=self._is_idle)
        elif item.type in ("message", "agent_message"):
            content = self._source.decode(item.content, object)
            self._responses.attached_chars += len(text_of(content)) + image_chars(content)

    def _read_notice(self, notice: Payload) -> None:
        kind, item = notice.type, notice.item or notice
        if kind == "token_count" and notice.info:
            self._responses.add_usage(self._responses.counter.read_total(notice.info))
        elif kind == "user_message" or (kind == "item_completed" and item.type == "UserMessage"):
            self._read_prompt(item)
        elif kind in _END_RECORDS:
            self._read_end_record(item, notice.started_at_ms)
        elif kind == "thread_settings_applied" and notice.thread_settings:
            self._settings.service_tier = notice.thread_settings.service_tier
        elif kind == "raw_response_completed" and notice.guardian and notice.token_usage:
            self._read_guardian_request(notice, notice.token_usage)
        elif kind in _TURN_ENDS:
            self._read_turn_end(notice)
        elif kind in ("error", "stream_error"):
            self._add_error(text_in(self._source, notice.message), None, is_final=kind == "error")

    def _read_prompt(self, item: Payload) -> None:
        text = text_in(self._source, item.message) or text_in(self._source, item.content)
        event = Event("user_message", waited=self._is_idle, text_chars=len(text))
        is_subagent = bool(self.lineage.parent or self.lineage.is_unlinked)
        event.automatic = (is_subagent and not self.lineage.copying) or text.startswith(AUTOMATIC)
        self._responses.attached_chars -= len(text)  # it is also logged as a message
        event.prompt = text if self._source.text else None
        self._cursor.count_prompt()
        self._add_between_responses(event, args_hash(text))
        self._is_idle = self._turn_is_over = False

    def _read_end_record(self, end: Payload, started_ms: int | None) -> None:
        if events := self._responses.calls.end(end):
            call, response = events
            if self._turn_is_over:  # a process that outlived its turn changes nothing about it
                call.waited = True
                call.ending = response.ending = self._ending
            self._responses.add_inner_call(call, response, started_ms)

    def _read_guardian_request(self, notice: Payload, usage: dict[str, Any]) -> None:
        """The review of an action. If the guardian's own rollout is loaded, the two are merged."""
        if notice.response_id and not self.lineage.copying:
            request = self._cursor.place(replace(self._settings), notice.response_id)
            request.agent = request.agent_type = "guardian"
            request.model = text_of(value_at(notice.guardian, "model")) or None
            request.service_tier = None
            set_usage(request, usage, notice.response_id)
            self.ready.append(request)

    def _read_turn_end(self, notice: Payload) -> None:
        self._ending = None if notice.type == "turn_aborted" else "finished"
        self._responses.end_turn(self._ending)
        self._is_idle = self._turn_is_over = True
        # A subagent is stopped by its parent, and its copy of the parent's turn also ends this way.
        by_person = not (self.lineage.parent or self.lineage.copying)
        if notice.reason == "interrupted" and by_person and self.ready:
            self.ready[-1].interrupted = True
        if error := notice.error:
            message = text_of(value_at(error, "message") or error)
            self._add_error(message, value_at(error, "codex_error_info"), is_final=True)

    def _read_compaction(self, payload: Payload) -> None:
        event, counter = Event("compaction", waited=self._is_idle), self._responses.counter
        # A summary that the provider wrote is encrypted, and the running total leaves it out.
        event.text_chars = len(text_in(self._source, payload.message)) or None
        if not (counter.response_ids or event.text_chars) and not self.lineage.copying:
            event.cost_gap = "a compaction's usage is missing"
        self._add_between_responses(event, str(counter.total))
        self._is_idle = False

    def _add_error(self, message: str, info: object, *, is_final: bool) -> None:
        event = api_error(message, info)
        if is_final:
            event.level = "ERROR"
            event.ending = self._ending = "api_error"
        self._add_between_responses(event, args_hash(message))

    def _add_between_responses(self, event: Event, key: str) -> None:
        self._responses.flush()
        self.ready.append(self._cursor.place(event, f"{self.lineage.turn_created}:{key}"))
