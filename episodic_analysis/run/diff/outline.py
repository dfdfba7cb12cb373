"""A run as the steps that a diff compares, each with the time and money that led to it."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from episodic_analysis.formats.registry import traits_of
from episodic_analysis.run.steps import costs_by_step
from episodic_analysis.selection.run_rows import RunRows, as_tuples

# Events that may differ between two runs that did the same, or that belong to a call.
_SKIPPED = ("run_start", "phase_start", "tool_response", "usage_total", "policy_flags_reset")
_ENDS = ("phase_end", "completion", "evaluation")
_MIN_TIMED_SHARE = 0.95  # steps have durations only if they explain this much of the run's time


@dataclass(slots=True)
class Step:
    step: int
    phase: str | None
    turn: int | None
    agent: int  # 0 for the main agent; subagents in the order they began, as their ids differ
    event: str
    name: str | None  # the tool, the flag or the phase
    given: str | None  # the hash of the arguments, or what was done to the flag
    outcome: str | None  # as in `tool_calls`
    text_step: int  # where its result, reply or output is
    duration_ms: float | None = None
    cost_usd: float | None = None


class _Call(NamedTuple):
    step: int
    tool: str | None
    args_hash: str | None
    outcome: str | None
    response_step: int | None
    duration_ms: float | None


class _Event(NamedTuple):
    step: int
    agent: str | None
    phase: str | None
    turn: int | None
    event: str
    flag: str | None
    action: str | None
    error_type: str | None
    success: bool | None
    duration_ms: float | None
    ts: int | None  # in microseconds


def outline(run: RunRows) -> list[Step]:
    """The main agent's steps, then each subagent's. A request counts with the call it led to."""
    calls = {row[0]: _Call(*row) for row in as_tuples(run.rows("tool_calls"), _Call._fields)}
    events = [_Event(*row) for row in as_tuples(run.rows("events"), _Event._fields)]
    costs = costs_by_step(run.rows("spend"))
    times = _elapsed(run, events, calls)
    by_agent: dict[str | None, list[_Event]] = defaultdict(list, {None: []})
    for event in events:
        by_agent[event.agent].append(event)
    return [
        step
        for agent, own in enumerate(by_agent.values())
        for step in _steps(agent, own, calls, times, costs)
    ]


def _elapsed(run: RunRows, events: list[_Event], calls: dict[int, _Call]) -> dict[int, float]:
    """The time that led to each step, without waits. Empty if too much of the time is unknown."""
    timed_from_start = traits_of(run.about["source"]).timed_from_start
    times = {}
    clock = None
    for event in events:
        own_ms = event.duration_ms if event.event == "llm_call" else None
        if event.step in calls:
            own_ms = calls[event.step].duration_ms
        if clock is None and own_ms is not None:
            times[event.step] = own_ms
        if event.ts is not None:
            now = event.ts / 1000
            if timed_from_start:
                now += own_ms or 0
            if clock is not None:  # calls overlap, so each stretch goes to the step that ended it
                times[event.step] = max(now - clock, 0)
            clock = max(now, clock or now)
    if sum(times.values()) < _MIN_TIMED_SHARE * (run.about["active_ms"] or 0):
        return {}
    waits = {event.step for event in events if event.event == "user_message"}
    waits |= {c.response_step for c in calls.values() if c.response_step and c.duration_ms is None}
    return {step: ms for step, ms in times.items() if step not in waits}


def _steps(
    agent: int,
    events: list[_Event],
    calls: dict[int, _Call],
    times: dict[int, float],
    costs: dict[int, float],
) -> list[Step]:
    steps: list[Step] = []
    by_response: dict[int | None, Step] = {}
    ms = usd = None  # not yet charged to a step
    for i, event in enumerate(events):
        if event.step in by_response:
            _charge(by_response.pop(event.step), times.get(event.step), costs.get(event.step))
            continue
        ms, usd = _plus(ms, times.get(event.step)), _plus(usd, costs.get(event.step))
        place = (event.step, event.phase, event.turn, agent)
        before_call = i + 1 < len(events) and events[i + 1].step in calls
        if call := calls.get(event.step):
            text_step = call.response_step or call.step
            step = Step(*place, "tool_call", call.tool, call.args_hash, call.outcome, text_step)
            by_response[call.response_step] = step
        elif event.event in _SKIPPED or (event.event == "llm_call" and before_call):
            continue
        else:
            name = event.phase if event.event == "phase_end" else event.flag or event.error_type
            outcome = None
            if event.event in _ENDS and event.success is not None:
                outcome = "ok" if event.success else "failed"
            step = Step(*place, event.event, name, event.action, outcome, event.step)
        steps.append(step)
        _charge(step, ms, usd)
        ms = usd = None
    if steps:
        _charge(steps[-1], ms, usd)
    return steps


def _plus(a: float | None, b: float | None) -> float | None:
    """Add the values that are known."""
    return b if a is None else a if b is None else a + b


def _charge(step: Step, ms: float | None, usd: float | None) -> None:
    step.duration_ms, step.cost_usd = _plus(step.duration_ms, ms), _plus(step.cost_usd, usd)
