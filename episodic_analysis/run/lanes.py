"""The rows that a run's timeline draws.

Marks that would fall on the same few pixels (a `slot`) are merged, which bounds the chart's size.
`start` and `end` are positions on the `Clock`. `what`, `steps` and `detail` make up the tooltip.
"""

import math
from collections import Counter, defaultdict
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.display.palette import BLUE, GREY, colors
from episodic_analysis.display.specs import Spec
from episodic_analysis.display.words import UNKNOWN, count, duration, plain, plural
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.run.clock import Clock
from episodic_analysis.run.divergence import called
from episodic_analysis.selection.run_rows import RunRows, as_tuples

SLOTS = 170  # four pixels each
_TOOL_LANES, _COMMAND_LANES = 9, 5
_OWN_LANES = ("phase", "model", "subagents' model", "other tools", "events")
PHASE, MODEL, SUBAGENTS, _OTHERS, EVENTS = _OWN_LANES
_EVENT_KINDS = {"user_message": "message", "compaction": "compaction", "cost_ceiling": "ceiling"}
# The most serious kind comes first.
LEGEND = {
    "error": "error, not recovered",
    "ceiling": "cost ceiling",
    "flag": "flag change",
    "recovered": "error, recovered",
    "compaction": "compaction",
    "message": "user's message",
}


class Calls(NamedTuple):
    """A run's calls to models and tools. Each array has one item a call."""

    names: list[str]  # the lanes, from top to bottom
    lane: np.ndarray  # a place in `names`
    step: np.ndarray
    ms: np.ndarray
    start: np.ndarray
    end: np.ndarray


def calls_of(run: RunRows, clock: Clock) -> Calls:
    events, tools = run.rows("events"), run.rows("tool_calls")
    models = events.select(["step", "agent", "duration_ms"]).filter(is_event(events, "llm_call"))
    names, tool_lanes = _tool_lanes(tools)
    lane = np.concatenate([models["agent"].is_valid().to_numpy(), tool_lanes + 2]).astype(int)
    step = np.concatenate([table["step"].to_numpy() for table in (models, tools)])
    ms = np.concatenate([_numbers(table["duration_ms"]) for table in (models, tools)])
    at, length = clock.at[step - 1], np.nan_to_num(ms)
    if not clock.timed:
        return Calls([MODEL, SUBAGENTS, *names], lane, step, ms, at - 0.4, at + 0.4)
    if traits_of(run.about["source"]).timed_from_start:
        start, end = at, at + length
    else:  # a call that has its own duration was logged at its end
        start, end = np.maximum(at - length, -clock.at.max()), at
    # A call without a duration is drawn as a point, since its gap may be a wait for a person.
    response = np.concatenate([np.full(len(models), np.nan), _numbers(tools["response_step"])])
    answered = ~np.isnan(response + ms)
    response_at = clock.at[np.nan_to_num(response, nan=1).astype(int) - 1]
    start, end = np.where(answered, (at, np.maximum(response_at, at)), (start, end))
    return Calls([MODEL, SUBAGENTS, *names], lane, step, ms, start, end)


def is_event(events: pa.Table, *names: str) -> np.ndarray:
    found: np.ndarray = pc.is_in(events["event"], pa.array(names)).to_numpy()
    return found


def _tool_lanes(tools: pa.Table) -> tuple[list[str], np.ndarray]:
    """The most used commands get a lane, then the most used tools. The rest share one."""
    columns = (tools[name].cast(pa.string()).fill_null("") for name in ("tool", "command"))
    kinds = list(zip(*(column.to_pylist() for column in columns), strict=True))
    counts = Counter(dict(sorted(Counter(kinds).items())))
    commands = [kind for kind, n in counts.most_common() if kind[1] and n > 1][:_COMMAND_LANES]
    split = {tool for tool, _ in commands}
    name_by_kind, totals = {}, Counter[str]()
    for (tool, command), n in counts.items():
        shown = command if (tool, command) in commands else "other" if tool in split else ""
        name = called({"tool": tool, "command": shown})
        name_by_kind[tool, command] = name = f"{name} (tool)" if name in _OWN_LANES else name
        totals[name] += n
    names = sorted(totals, key=lambda name: (-totals[name], name))
    if len(names) > _TOOL_LANES + 1:
        names[_TOOL_LANES:] = [_OTHERS]
    places = {name: place for place, name in enumerate(names)}
    lanes = {kind: places.get(name, _TOOL_LANES) for kind, name in name_by_kind.items()}
    return names, np.array([lanes[kind] for kind in kinds], int)


def spans_of(calls: Calls, slot: float) -> list[Spec]:
    if not len(calls.step):
        return []
    slots = calls.start // slot
    order = np.lexsort((slots, calls.lane))
    is_first = (np.diff(slots[order]) != 0) | (np.diff(calls.lane[order]) != 0)
    firsts = np.flatnonzero([True, *is_first])
    sizes = np.diff(firsts, append=len(order))

    def merged(how: np.ufunc, values: np.ndarray) -> list[Any]:
        return list(how.reduceat(values[order], firsts).tolist())

    most, spans = int(sizes.max()), []
    for size, place, start, end, first, last, ms in zip(
        sizes.tolist(),
        merged(np.minimum, calls.lane),
        merged(np.minimum, calls.start),
        merged(np.maximum, calls.end),
        merged(np.minimum, calls.step),
        merged(np.maximum, calls.step),
        merged(np.add, calls.ms),
        strict=True,
    ):
        lane = calls.names[place]
        spans.append(
            {
                "lane": lane,
                "start": start,
                "end": max(end, start + slot / 2),
                "color": GREY if lane in (MODEL, SUBAGENTS) else BLUE,
                "opacity": round(0.3 + 0.7 * (size / most) ** 0.5, 2) if most > 4 else 0.9,
                "what": lane,
                "steps": _steps(first, last),
                "detail": plural(size, "call") + ("" if math.isnan(ms) else f", {duration(ms)}"),
            }
        )
    return spans


def marks_of(run: RunRows, calls: Calls, clock: Clock, slot: float) -> list[Spec]:
    """Failed calls go in their tool's lane, and everything else in the lane of events."""
    events = run.rows("events").select(["step", "event", "agent"])
    others = as_tuples(events.filter(is_event(events, *_EVENT_KINDS)), ["step", "event", "agent"])
    flags = as_tuples(run.rows("flags"), ["step", "flag", "action"])
    errors = as_tuples(run.rows("errors"), ["step", "recovered", "message"])
    found: list[tuple[int, str, str | None]]
    found = [(step, _EVENT_KINDS[event], None) for step, event, agent in others if agent is None]
    found += [(step, "flag", f"{flag} {action}") for step, flag, action in flags]
    found += [(step, "recovered" if is_over else "error", text) for step, is_over, text in errors]

    call_at = dict(zip(calls.step.tolist(), range(len(calls.step)), strict=True))
    groups = defaultdict(list)
    for step, kind, text in sorted(found, key=lambda mark: mark[0]):
        lane, at = EVENTS, clock.at[step - 1]
        if (call := call_at.get(step)) is not None:
            lane, at = calls.names[calls.lane[call]], calls.end[call] if clock.timed else at
        groups[lane, kind, at // (2 * slot)].append((step, float(at), text))
    serious_on_top = sorted(groups.items(), key=lambda group: -list(LEGEND).index(group[0][1]))
    return [
        {
            "lane": lane,
            "start": at,
            "kind": LEGEND[kind],
            "what": LEGEND[kind] + (f" ({count(1 + len(rest))} times)" if rest else ""),
            "steps": _steps(step, rest[-1][0] if rest else step),
            "detail": plain(text, 120) if text else UNKNOWN,
        }
        for (lane, kind, _), ((step, at, text), *rest) in serious_on_top
    ]


def phases_of(run: RunRows, clock: Clock, slot: float) -> list[Spec]:
    events = run.rows("events").select(["step", "ts", "event", "phase", "agent"])
    main = events.filter(pc.and_(events["agent"].is_null(), events["phase"].is_valid()))
    if not len(main):
        return []
    step, ts = main["step"].to_numpy(), main["ts"].to_numpy()
    at, names = clock.at[step - 1], main["phase"].cast(pa.string()).to_numpy()
    begins = np.append(True, names[1:] != names[:-1]) | is_event(main, "phase_start")
    if begins.sum() > SLOTS:  # too many to tell apart: each slot shows its first
        begins = np.append(True, np.diff(at // slot) != 0)
    firsts = np.flatnonzero(begins)
    palette, edge, phases = colors(names[firsts]), 0 if clock.timed else 0.5, []
    for first, stop in pairwise([*firsts, len(main)]):
        start, end = float(at[first:stop].min()), float(at[first:stop].max())
        length = np.fmax.reduce(ts[first:stop]) - np.fmin.reduce(ts[first:stop])
        phases.append(
            {
                "lane": PHASE,
                "start": start - edge,
                "end": max(end + edge - slot / 4, start + slot / 2),
                "color": palette[names[first]],
                "what": plain(names[first], 40),
                "steps": _steps(step[first], step[stop - 1]),
                "detail": duration(length / np.timedelta64(1, "ms")) if clock.timed else UNKNOWN,
            }
        )
    return phases


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    numbers: np.ndarray = column.cast(pa.float64()).to_numpy()
    return numbers


def _steps(first: int, last: int) -> str:
    return f"{first:.0f}" if first == last else f"{first:.0f} to {last:.0f}"
