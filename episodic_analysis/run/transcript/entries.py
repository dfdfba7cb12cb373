"""A transcript's entries: one for each message, request, call with its result, or other event."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.display.words import plain
from episodic_analysis.run.steps import costs_by_step, texts_of
from episodic_analysis.selection.origin import TEXT_PLACE
from episodic_analysis.selection.run_rows import RunRows

Row = dict[str, Any]
Kind = Literal["user", "request", "call", "event"]

_COLUMNS = [
    *TEXT_PLACE, "ts", "agent_type", "started_agent", "phase", "automatic", "interrupted",
    "success", "message", "error_type", "flag", "action", "reason", "tokens_saved", "abnormal_stop",
    "duration_ms",
]  # fmt: skip
_OF_CALL = ["tool", "command", "target", "outcome", "exit_code", "duration_ms", "response_step"]
_OF_REQUEST = ["model", "context_tokens", "duration_ms"]
_MASKED = [
    "agent_type", "phase", "message", "error_type", "flag", "action", "reason", "tool", "command",
    "target", "outcome", "model", "abnormal_stop", "file",
]  # fmt: skip
_BOOKKEEPING = ("run_start", "usage_total", "policy_flags_reset", "policy_flags_snapshot")


@dataclass(slots=True)
class Entry:
    """Everything in it is masked, and free of escape codes."""

    kind: Kind
    step: int
    ts: datetime | None
    row: Row  # the event's columns, with those of its call or request
    texts: Row  # its text fields, with those of its response
    cost_usd: float | None
    subagents: list["Subagent"] = field(default_factory=list)  # those that it started

    @property
    def steps(self) -> list[int]:
        return [self.step, *filter(None, [self.row.get("response_step")])]


@dataclass(slots=True)
class Subagent:
    items: list["Entry | Subagent"] = field(default_factory=list)


def walk(items: list[Entry | Subagent]) -> Iterator[Entry]:
    """Every entry, in the order of reading."""
    for item in items:
        if isinstance(item, Subagent):
            yield from walk(item.items)
        else:
            yield item
            for subagent in item.subagents:
                yield from walk(subagent.items)


def entries_of(run: RunRows, first: int, last: int, marked: set[int]) -> list[Entry]:
    """Steps `first` to `last`. A call is whole, even if only its response is among them."""
    inside = pc.field("step").isin(pa.array(range(first, last + 1)))
    answered = (pc.field("response_step") >= first) & (pc.field("response_step") <= last)
    calls = _by_step(run.rows("tool_calls"), _OF_CALL, inside | answered)
    responses = {call["response_step"] for call in calls.values()} - {None, *calls}
    steps = sorted({*range(first, last + 1), *calls, *responses})
    events = run.rows("events").select(_COLUMNS).take(pa.array(steps, pa.int64()).to_numpy() - 1)
    rows = dict(zip(steps, events.drop_columns("ts").to_pylist(), strict=True))
    texts = dict(zip(steps, texts_of(run, events), strict=True))
    times = events["ts"].cast(pa.timestamp("us", run.log.tz)).to_pylist()
    requests = _by_step(run.rows("llm_calls"), _OF_REQUEST, inside)
    costs = costs_by_step(run.rows("spend").filter(pc.field("step").isin(steps)))

    entries, safe = [], cache(plain)
    for (step, row), ts in zip(rows.items(), times, strict=True):
        if step in responses:
            continue
        row |= calls.get(step) or requests.get(step) or {}
        entry = Entry(_kind(row, step in calls), step, ts, row, texts[step], costs.get(step))
        if (answer := row.get("response_step")) in responses:
            for name in ("message", "error_type", "started_agent", "interrupted"):
                row[name] = rows[answer][name] or row[name]
            entry.texts = texts[answer] | entry.texts
            if answer in costs:
                entry.cost_usd = (entry.cost_usd or 0) + costs[answer]
        for name in _MASKED:
            row[name] = row.get(name) and safe(row[name])
        is_shown = entry.texts.keys() - {"note"} or entry.cost_usd or step in marked
        if is_shown or row["event"] not in _BOOKKEEPING:
            entries.append(entry)
    return entries


def nested(entries: list[Entry]) -> list[Entry | Subagent]:
    """Gather each subagent's entries below the call that started it, else where it began."""
    main = Subagent()
    agents: dict[str | None, Subagent] = {None: main}
    starters: dict[str, Entry] = {}
    for entry in entries:
        name = entry.row["agent"]
        if name not in agents:
            agents[name] = Subagent()
            if name in starters:
                starters[name].subagents.append(agents[name])
            else:
                main.items.append(agents[name])
        agents[name].items.append(entry)
        if started := entry.row["started_agent"]:
            starters.setdefault(started, entry)
    return main.items


def _kind(row: Row, is_call: bool) -> Kind:
    if is_call:
        return "call"
    if row["event"] in ("llm_call", "planning"):
        return "request"
    # A subagent's prompt comes from its parent, unless the format says that a person typed it.
    is_typed = not row["automatic"] if row["agent"] is None else row["automatic"] is False
    return "user" if row["event"] == "user_message" and is_typed else "event"


def _by_step(table: pa.Table, columns: list[str], wanted: pc.Expression) -> dict[int, Row]:
    rows = table.select(["step", *columns]).filter(wanted).to_pylist()
    return {row["step"]: row for row in rows}
