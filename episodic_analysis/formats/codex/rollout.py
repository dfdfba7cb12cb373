"""Codex rollouts: a thread is one run, or a subagent of one."""

from collections import Counter
from collections.abc import Iterator
from operator import add
from typing import Any

import msgspec

from episodic_analysis.formats.codex.forks import UUID, Lineage
from episodic_analysis.formats.codex.lines import STATUSES, Line, Payload, Usage, at
from episodic_analysis.formats.codex.results import read_end, read_status
from episodic_analysis.formats.openai_shapes import (
    labels_of,
    parsed,
    set_tokens,
    text_of,
    tool_call,
)
from episodic_analysis.readers.records import Reader, Source
from episodic_analysis.schema import Event, Identity
from episodic_analysis.text.arguments import args_hash

_RECORDS = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record")
_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
_HOSTED = ("web_search_call", "image_generation_call")  # run by the provider, with no output item
_OUTPUTS = ("function_call_output", "custom_tool_call_output", "tool_search_output")
_ENDS = ("exec_command_end", "patch_apply_end", "mcp_tool_call_end", "item_completed")


class _Thread:
    """Turns a thread's lines into events.

    A response's usage is logged after the calls that it asked for, so its events are held back.
    """

    def __init__(self, source: Source, meta: Payload) -> None:
        in_name = UUID.search(source.path.name)
        self.source = source
        self.lineage = Lineage(meta.id or (in_name[0] if in_name else source.path.stem), meta)
        self.provider = meta.model_provider
        self.model: str | None = None
        self.ts: str | None = None
        self.idle = True
        self.total: tuple[int, ...] | None = None
        self.unechoed: tuple[str, tuple[int, ...]] | None = None  # usage seen in one form so far
        self.occurrences: Counter[str] = Counter()
        self.open_calls: dict[str | None, tuple[Event, Payload | None]] = {}
        self.processes: dict[str, Event] = {}
        self.ready: list[Event] = []
        self._clear()

    def _clear(self) -> None:
        self.request: Event | None = None
        self.held: list[Event] = []
        self.usage_key: str | None = None
        self.origin = ""
        self.has_items = False
        self.complete = False  # whether more model output would be another response's

    def take(self, line: Line, payload: Payload) -> None:
        self.ts = None if line.timestamp is None else str(line.timestamp)
        if self.lineage.copying:
            self.lineage.advance(line.ordinal, self.ts, counted=self.total is not None)
        if line.type == "response_item":
            self._item(payload)
        elif line.type == "event_msg":
            self._notice(payload)
        elif line.type == "token_usage_record" and payload.usage:
            self._usage_record(payload.response_id, payload.usage)
        elif line.type == "turn_context":
            self.model = payload.model or self.model
            if payload.turn_id:
                self.lineage.start_turn(payload.turn_id)
        elif line.type == "compacted":
            self._between(Event("compaction", waited=self.idle), str(self.total))
            self.idle = False

    def start(self, meta: Payload, ts: object) -> None:
        lineage, event = self.lineage, Event("run_start", ts=None if ts is None else str(ts))
        event.run_id = event.uid = lineage.thread
        event.parent_run_id, event.line = lineage.parent, self.source.line
        branch = at(meta.git, "branch")
        event.labels = labels_of(cwd=meta.cwd, git_branch=branch, version=meta.cli_version)
        if self.source.text:
            event.prompt = at(self.source.decode(meta.base_instructions, object), "text")
        self.ready.append(event)

    def flush(self) -> None:
        if request := self.request:
            if self.usage_key is None:
                request.event = "planning"  # interrupted, or from a version that logs no usage
            request.uid = self._uid(f"{self.origin}:{self.usage_key or request.ts}")
            # A copy that stops short of the usage repeats a request that its parent counts.
            if self.usage_key or not request.untimed:
                self.ready.append(request)
        self.ready += self.held
        self._clear()

    def _uid(self, uid: str) -> str:
        self.occurrences[uid] += 1  # a zeroed counter can reach the same value again
        return f"{uid}:{self.occurrences[uid]}"

    def _place(self, event: Event, key: str | None = None) -> Event:
        lineage = self.lineage
        event.run_id = lineage.thread
        if lineage.copying and lineage.parent:
            # Not this subagent's work, and too partial to stand for the parent's own log.
            event.agent = "inherited"
        event.ts, event.line, event.identity = self.ts, self.source.line, Identity.LOG
        event.untimed = lineage.copying
        if key is not None:
            event.uid = self._uid(lineage.origin(f"{event.event}:{key}"))
        return event

    def _between(self, event: Event, key: str) -> None:
        self.flush()
        self.ready.append(self._place(event, f"{self.lineage.turn_created}:{key}"))

    def _open(self) -> Event:
        if self.request is None:
            self.request = self._place(Event("llm_call", model=self.model, provider=self.provider))
            self.origin = self.lineage.author()
        return self.request

    def _text(self, raw: msgspec.Raw) -> str:
        return text_of(self.source.decode(raw, object))

    def _notice(self, payload: Payload) -> None:
        kind, item = payload.type, payload.item or payload
        if kind == "token_count":
            if payload.info and payload.info.total_token_usage:
                self._count(payload.info.total_token_usage.counts(), payload.info.last_token_usage)
        elif kind == "user_message" or (kind == "item_completed" and item.type == "UserMessage"):
            text = self._text(item.message) or self._text(item.content)
            prompt = text if self.source.text else None
            self._between(Event("user_message", prompt=prompt, waited=self.idle), args_hash(text))
            self.idle = False
        elif kind in _ENDS:
            # One that comes after the output ends a process whose status `write_stdin` reports.
            if (call_id := item.call_id or item.id) in self.open_calls:
                self.open_calls[call_id] = self.open_calls[call_id][0], item
        elif kind in ("task_started", "turn_started") and payload.turn_id:
            self.flush()
            self.lineage.start_turn(payload.turn_id)
        elif kind in ("task_complete", "turn_complete", "turn_aborted"):
            if last := (self.held[-1] if self.held else self.request):
                last.ending = None if kind == "turn_aborted" else "finished"
            self.flush()
            self.idle = True
            if payload.error:
                self._error(text_of(at(payload.error, "message") or payload.error), final=True)
        elif kind in ("error", "stream_error"):
            self._error(self._text(payload.message), final=kind == "error")

    def _error(self, message: str, *, final: bool) -> None:
        event = Event("error", level="WARN", error_type="api_error", message=message or None)
        if final:
            event.level, event.ending = "ERROR", "api_error"
        self._between(event, args_hash(message))

    def _usage_record(self, response_id: str | None, usage: Usage) -> None:
        if response_id:
            self.occurrences[response_id] += 1
            if self.occurrences[response_id] > 1:
                return
        if not self._echoes("record", usage):
            # A fork may copy only the counter, so name this after the value that it will reach.
            total = self.total and tuple(map(add, self.total, usage.counts()))
            self._charge(usage, f"{total or response_id}")

    def _count(self, total: tuple[int, ...], usage: Usage | None) -> None:
        before, self.total = self.total, total
        if total == before or usage is None or not any(usage.counts()):
            return
        if self._echoes("counter", usage):
            if self.usage_key:
                self.usage_key = f"{total}{usage.counts()}"
            return
        carried_over = before is None and total != usage.counts() and self.request is None
        self._charge(usage, str(total))
        if carried_over:  # the last request of an earlier file: this thread's, or its parent's
            if self.lineage.ancestors and not self.lineage.copying:
                self.origin = self.lineage.ancestors[0]
            self.flush()

    def _echoes(self, form: str, usage: Usage) -> bool:
        """Whether this is the other form of the usage just counted."""
        counts, earlier = usage.counts(), self.unechoed
        echo = earlier is not None and earlier[0] != form and earlier[1] == counts
        self.unechoed = None if echo else (form, counts)
        return echo

    def _charge(self, usage: Usage, key: str) -> None:
        if self.usage_key:
            self.flush()
        request = self._open()
        request.line, self.usage_key = self.source.line, f"{key}{usage.counts()}"
        prompt, read, write, output = msgspec.structs.astuple(usage)
        set_tokens(request, prompt, read, write or 0, output)  # absent before writes were billed
        # Early versions log the usage first, and what the model said after it.
        self.complete = self.complete or self.has_items

    def _item(self, item: Payload) -> None:
        kind = item.type or ""
        if kind in _OUTPUTS:
            self._output(item)
            return
        is_call = kind in _CALLS or kind in _HOSTED
        if not (is_call or kind == "reasoning" or item.role == "assistant"):
            return
        if self.complete:
            self.flush()
            self.unechoed = None
        request = self._open()
        self.has_items = True
        if not self.held:  # as late as it can stand without following its calls
            request.ts = self.ts
        if not self.lineage.turn_created and kind != "reasoning":
            self.origin = self.lineage.origin(item.call_id or args_hash(self._text(item.content)))
        self.idle = item.role == "assistant" and item.phase != "commentary"
        request.ending = "finished" if self.idle else None
        if is_call:
            self._call(item, kind)
        elif self.source.text and kind == "reasoning":
            thought = self._text(item.content) or self._text(item.summary)
            request.reasoning = "\n\n".join(filter(None, (request.reasoning, thought))) or None
        elif self.source.text:
            said = self._text(item.content)
            request.reply = "\n\n".join(filter(None, (request.reply, said))) or None

    def _call(self, item: Payload, kind: str) -> None:
        args = {"input": item.input} if item.input is not None else item.action
        args = args if item.arguments is None else parsed(item.arguments)
        call_id = item.call_id or item.id
        event = tool_call(self.source, item.name or kind.removesuffix("_call"), call_id, args)
        if item.name == "write_stdin" and (
            first := self.processes.get(str(at(args, "session_id")))
        ):
            event.command, event.piped = first.command, first.piped
        self.held.append(self._place(event, item.call_id or str(event.args_hash)))
        if kind in _HOSTED:
            event.is_error = item.status == "failed" if item.status in STATUSES else None
            event.untimed = event.truncated = True
        else:
            self.open_calls[call_id] = event, None

    def _output(self, item: Payload) -> None:
        call, end = self.open_calls.pop(item.call_id, (None, None))
        output = item.output
        if item.type == "tool_search_output":
            output = self.source.decode(item.tools, object)
        text = text_of(at(output, "content") or output)
        if self.lineage.copying and text.startswith("You are the newly spawned agent"):
            return  # addressed to the fork, in place of the result that its parent got
        event = Event("tool_response", call_id=item.call_id)
        event.result = output if self.source.text else None
        if (process := read_status(event, text)) and call:
            self.processes[process] = call
        if end:
            read_end(event, end, self.source.decode(end.result, object))
        # A command that ends before Codex starts its clock is reported to take microseconds.
        if self.lineage.copying or (event.duration_ms or 0) < 1:
            event.duration_ms = None
        event.message = (event.message or text) if event.is_error else None
        self.held.append(self._place(event, str(item.call_id)))
        self.complete = True


def _recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in _RECORDS and isinstance(record.get("payload"), dict)


def _read(source: Source) -> Iterator[Event]:
    thread, in_header = None, False
    for line in source.records(Line):
        if (payload := line.payload) is None:
            continue
        if line.type != "session_meta":
            thread, in_header = thread or _Thread(source, Payload()), False
            thread.take(line, payload)
        elif thread and in_header:
            thread.lineage.inherit(payload.id, payload.forked_from_id)
        elif not thread or payload.id not in (thread.lineage.thread, *thread.lineage.ancestors):
            if thread:  # rollouts joined end to end
                thread.flush()
                yield from thread.ready
            thread, in_header = _Thread(source, payload), True
            thread.start(payload, line.timestamp)
        if thread.ready:
            yield from thread.ready
            thread.ready.clear()
    if thread:
        thread.flush()
        yield from thread.ready


READER = Reader("codex", _recognises, _read)
