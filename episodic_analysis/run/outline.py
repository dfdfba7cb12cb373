"""A run as the steps that a diff compares, each with the time and money that led to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from episodic_analysis.formats.registry import traits_of
from episodic_analysis.selection.run_rows import RunRows

# Events that come and go between two runs that did the same, or that a call stands for.
_SKIPPED = ("run_start", "phase_start", "tool_response", "usage_total", "policy_flags_reset")
_ENDS = ("phase_end", "completion", "evaluation")
_TIMED = 0.95  # the share of a run's time that its steps must explain, for theirs to be given


@dataclass(slots=True)
class Step:
    step: int
    phase: str | None
    turn: int | None
    agent: int  # 0 for the main agent; subagents in the order they began, as their ids differ
    event: str
    name: str | None  # the tool, the flag or the phase
    given: str | None  # the hash of the arguments, or what was done to the flag
    worked: bool | None
    text_step: int  # where its result, reply or output is
    duration_ms: float | None = None
    cost_usd: float | None = None


def outline(run: RunRows) -> list[Step]:
    """The main agent's steps, then each subagent's. A request counts with the call it led to."""
    calls = {
        row[0]: row[1:]
        for row in _rows(
            run, "tool_calls", "step tool args_hash is_error response_step duration_ms"
        )
    }
    costs = dict(_rows(run, "spend", "step cost_usd"))
    lanes: dict[str | None, list[tuple[Any, ...]]] = defaultdict(list, {None: []})
    columns = "agent step phase turn event flag action error_type success duration_ms ts"
    timed_from_start, clock, explained = traits_of(run.about["source"]).timed_from_start, None, 0
    for agent, *row, own_ms, ts in _rows(run, "events", columns):
        step, event = row[0], row[3]
        own_ms = calls[step][-1] if step in calls else own_ms if event == "llm_call" else None
        elapsed = own_ms if clock is None else None
        if ts is not None:
            # Calls overlap, so each stretch of the clock goes to the step that ended it.
            now = ts / 1000 + (own_ms or 0) * timed_from_start
            elapsed = elapsed if clock is None else max(now - clock, 0)
            clock = max(now, clock or now)
        waited = event == "user_message"
        lanes[agent].append((*row, None if waited else elapsed))
        explained += elapsed or 0
    if explained < _TIMED * (run.about["active_ms"] or 0):
        lanes = {agent: [(*row[:-1], None) for row in lane] for agent, lane in lanes.items()}
    return [
        step
        for number, lane in enumerate(lanes.values())
        for step in _steps(number, lane, calls, costs)
    ]


def _steps(
    agent: int, lane: list[tuple[Any, ...]], calls: dict[int, Any], costs: dict[int, Any]
) -> list[Step]:
    steps: list[Step] = []
    answered: dict[int, Step] = {}
    ms = usd = None
    for i, (step, phase, turn, event, flag, action, fault, success, elapsed) in enumerate(lane):
        if step in answered:
            _charge(answered.pop(step), elapsed, costs.get(step))
            continue
        ms, usd = _plus(ms, elapsed), _plus(usd, costs.get(step))
        leads_to_call = event == "llm_call" and i + 1 < len(lane) and lane[i + 1][0] in calls
        if step in calls:
            tool, args, failed, response, _ = calls[step]
            worked = None if failed is None else not failed
            found = Step(
                step, phase, turn, agent, "tool_call", tool, args, worked, response or step
            )
            answered[response] = found
        elif event in _SKIPPED or leads_to_call:
            continue
        else:
            name = phase if event == "phase_end" else flag or fault
            worked = success if event in _ENDS else None
            found = Step(step, phase, turn, agent, event, name, action, worked, step)
        steps.append(found)
        _charge(found, ms, usd)
        ms = usd = None
    if steps:
        _charge(steps[-1], ms, usd)
    return steps


def _plus(a: float | None, b: float | None) -> float | None:
    """A sum of what is known."""
    return b if a is None else a if b is None else a + b


def _charge(step: Step, ms: float | None, usd: float | None) -> None:
    step.duration_ms, step.cost_usd = _plus(step.duration_ms, ms), _plus(step.cost_usd, usd)


def _rows(run: RunRows, table: str, names: str) -> Iterator[Any]:
    columns = (run.rows(table)[name] for name in names.split())
    plain = (c.cast(pa.int64()) if pa.types.is_timestamp(c.type) else c for c in columns)
    return zip(*(column.to_pylist() for column in plain), strict=True)
