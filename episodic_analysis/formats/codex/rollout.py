"""Codex rollouts: a thread is one run, or a subagent of one."""

from collections.abc import Iterator
from typing import Any

from episodic_analysis.formats.codex.advice import ADVICE
from episodic_analysis.formats.codex.lines import Line, Payload
from episodic_analysis.formats.codex.thread import Thread
from episodic_analysis.formats.openai_shapes import value_at
from episodic_analysis.readers.records import Find, Reader, Source
from episodic_analysis.schema import Event

_RECORDS = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record")


def _recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in _RECORDS and isinstance(record.get("payload"), dict)


def _read(source: Source) -> Iterator[Event]:
    thread, in_header = None, False
    for line in source.records(Line):
        if (payload := line.payload) is None:
            continue
        if line.type != "session_meta":
            thread, in_header = thread or Thread(source, Payload()), False
            thread.read(line, payload)
        elif thread and payload.id == thread.lineage.thread:
            thread.update_branch(payload)
        elif thread and in_header:  # a fork repeats the first line of each ancestor
            thread.lineage.inherit(payload.id, payload.forked_from_id)
        elif not thread or payload.id not in thread.lineage.ancestors:
            if thread:  # rollouts joined end to end
                yield from thread.close()
            thread, in_header = Thread(source, payload), True
            thread.start(line, payload)
        if len(thread.ready) > 1:  # the last event stays, since an interruption can still mark it
            yield from thread.ready[:-1]
            del thread.ready[:-1]
    if thread:
        yield from thread.close()


def _titles(find: Find) -> Iterator[tuple[str | None, Any]]:
    for line in find(b'"thread_name_updated"'):
        yield str(value_at(line, "payload", "thread_id")), value_at(line, "payload", "thread_name")


READER = Reader("codex", _recognises, _read, titles=_titles, advice=ADVICE)
