"""Collect a model's response. Its usage is logged after its calls, so they wait until then."""

from datetime import UTC, datetime

from msgspec.structs import replace

from episodic_analysis.formats.codex.calls import Calls
from episodic_analysis.formats.codex.counters import Usage, UsageCounter, set_usage
from episodic_analysis.formats.codex.cursor import Cursor
from episodic_analysis.formats.codex.lines import Payload, text_in
from episodic_analysis.formats.openai_shapes import (
    CALL_ITEMS,
    HOSTED_ITEMS,
    argument_chars,
    join_paragraphs,
    text_of,
    value_at,
)
from episodic_analysis.formats.session import MISSING_USAGE
from episodic_analysis.schema import Event
from episodic_analysis.text.arguments import args_hash


class Responses:
    """Holds one response at a time, and moves its events to `ready` when it is over."""

    def __init__(self, cursor: Cursor, settings: Event, ready: list[Event]) -> None:
        self.calls = Calls(cursor.source)
        self.counter = UsageCounter()
        self.attached_chars = 0  # what entered the context since the last request, prompts aside
        self._cursor, self._source = cursor, cursor.source
        self._settings, self._ready = settings, ready
        self._clear()

    def _clear(self) -> None:
        self._request: Event | None = None
        self._tool_events: list[Event] = []
        self._usage_key: str | None = None
        self._origin = ""
        self._has_items = False
        self._is_complete = False  # more model output would belong to the next response

    def flush(self) -> None:
        if request := self._request:
            if self._usage_key is None:  # interrupted, or from a version that logs no usage
                request.event, request.cost_gap = "planning", MISSING_USAGE
            request.uid = self._cursor.uid(f"{self._origin}:{self._usage_key or request.ts}")
            # A copy that stops before the usage repeats a request that its parent counts.
            if self._usage_key or not request.untimed:
                self._ready.append(request)
        self._ready += self._tool_events
        self._clear()

    def end_turn(self, ending: str | None) -> None:
        if last := (self._tool_events[-1] if self._tool_events else self._request):
            last.ending = ending
        self.flush()
        self.calls.has_stopped = True

    def _open(self) -> Event:
        if self._request is None:
            self._request = self._cursor.place(replace(self._settings))
            self._origin = self._cursor.lineage.author()
            self._request.attached_chars, self.attached_chars = max(self.attached_chars, 0), 0
        return self._request

    def add_usage(self, usage: Usage | None) -> None:
        if usage is None:
            return
        if usage.is_repeat:
            if self._usage_key:
                self._usage_key = usage.key
            return
        is_earlier = usage.may_be_earlier and self._request is None
        if self._usage_key:
            self.flush()
        request = self._open()
        request.line, self._usage_key = self._source.line, usage.key
        set_usage(request, usage.logged, usage.response_id)
        # Early versions log the usage first, and what the model said after it.
        self._is_complete |= self._has_items
        if is_earlier:  # the last request of an earlier file: this thread's, or its parent's
            lineage = self._cursor.lineage
            if lineage.ancestors and not lineage.copying:
                self._origin = lineage.ancestors[0]
            self.flush()

    def add_item(self, item: Payload, *, is_final_answer: bool) -> None:
        """Add a part of the model's output: reasoning, a message or a call."""
        if self._is_complete:
            self.flush()
            self.counter.start_response()
        request, lineage = self._open(), self._cursor.lineage
        request.ending = "finished" if is_final_answer else None
        self._has_items = True
        if not self._tool_events:  # the latest time that still comes before its calls
            request.ts = self._cursor.ts
        if not lineage.turn_created and item.type != "reasoning":
            content = item.call_id or args_hash(text_in(self._source, item.content))
            self._origin = lineage.origin(content)
        chars = 0
        if item.type in CALL_ITEMS or item.type in HOSTED_ITEMS:
            chars = argument_chars(item.arguments, item.input, item.action)
            call = self.calls.start(item, request)
            self._tool_events.append(self._cursor.place(call, item.call_id or str(call.args_hash)))
        elif item.type != "reasoning":
            said = text_in(self._source, item.content)
            chars = len(said)
            if self._source.text:
                request.reply = join_paragraphs(request.reply, said)
        elif self._source.text:
            thought = text_in(self._source, item.content) or text_in(self._source, item.summary)
            request.reasoning = join_paragraphs(request.reasoning, thought)
        request.text_chars = (request.text_chars or 0) + chars

    def add_output(self, item: Payload) -> None:
        output = item.output
        if item.type == "tool_search_output":
            output = self._source.decode(item.tools, object)
        text = text_of(value_at(output, "content") or output)
        if self._cursor.lineage.copying and text.startswith("You are the newly spawned agent"):
            return  # written for the fork, in place of the result that its parent got
        event = self.calls.finish(item, output, text)
        self._tool_events.append(self._cursor.place(event, str(item.call_id)))
        self._is_complete = True

    def add_inner_call(self, call: Event, response: Event, started_ms: int | None) -> None:
        """Add a call that a script made. It is logged only at its end, so its start is set here."""
        cursor = self._cursor
        for event in (call, response):
            cursor.place(event, str(call.call_id))
        if not call.waited:
            call.ts = cursor.previous_ts
        if not call.waited and response.duration_ms is not None and started_ms is not None:
            started = datetime.fromtimestamp(started_ms / 1000, UTC)
            started_ts = started.isoformat(timespec="milliseconds").replace("+00:00", "Z")
            call.ts = max(started_ts, cursor.previous_ts or "")
        events = self._tool_events if self._request else self._ready
        events += (call, response)
