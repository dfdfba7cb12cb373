"""Which run each event belongs to, and in what order a run's events happened."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import NAME, Groups, Rows, changes, order_by
from episodic_analysis.formats.episodic.restarts import split_restarts
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.readers.values import each_distinct


def assign_runs(events: Rows, roots: Mapping[str, str]) -> None:
    """Turn logged ids into the ids of runs. `roots` gives each subagent's topmost parent."""
    _split_sessions(events)
    _join_parents(events, roots)
    split_restarts(events)


def _join_parents(events: Rows, roots: Mapping[str, str]) -> None:
    """Move each subagent's events to its topmost parent's run, and name the agent after it."""
    if roots:
        own = events["run_id"]
        events.fill("agent", each_distinct(own, lambda run: run if run in roots else None, NAME))
        events["run_id"] = each_distinct(own, lambda run: roots.get(run, run), NAME)


def _split_sessions(events: Rows) -> None:
    """Where a session holds several tasks, each after its first is a run: `session/task`."""
    if "task" not in events:
        return
    run, position = events.codes("run_id"), events.numbers("position")
    time = np.nan_to_num(events.numbers("ts"), nan=np.inf)
    order = order_by(run, time, events.ranks("file"), position)
    sessions, code = Groups(changes(run[order])), events.codes("task")[order]
    task = sessions.fill(np.where(code < 0, np.nan, code))
    later = (task != task[sessions.starts][sessions.ids]) & ~np.isnan(task)
    if later.any():
        names = events["task"].dictionary.take(
            pa.array(np.nan_to_num(task).astype(int), mask=~later)
        )
        own = events["run_id"].cast(pa.string())
        joined = pc.binary_join_element_wise(own, names.take(np.argsort(order)), "/")
        events["run_id"] = pc.coalesce(joined, own).dictionary_encode()


def lanes(events: Rows) -> np.ndarray:
    """A number for each agent of each run, rising with the run's code. The main agent is first."""
    if "agent" not in events:
        return events.codes("run_id")
    agent = events.ranks("agent") + 1
    result: np.ndarray = events.codes("run_id") * (agent.max(initial=0) + 1) + agent
    return result


def event_order(events: Rows) -> np.ndarray:
    """Within an agent: step index, else time, ties by position. A run's agents merge by time."""
    lane, file, position = lanes(events), events.ranks("file"), events.numbers("position")
    order = order_by(lane, file, position)
    lane = lane[order]
    sections = Groups(changes(lane, file[order]))
    time = sections.fill(events.numbers("ts")[order])
    keeps_order = events.is_in("source", *formats_where(lambda traits: traits.file_order))[order]
    if keeps_order.any():
        time = np.where(keeps_order, sections.accumulate("cummax", time), time)
    key = time
    if "step_index" in events:
        step = sections.fill(events.numbers("step_index")[order])
        key = np.where(Groups(changes(lane)).any(~np.isnan(step)), step, time)
    within = order_by(lane, np.fmin(key, np.inf))  # NaN goes last
    order, time = order.take(within), time[within]
    if "agent" in events:
        run = events.codes("run_id")[order]
        runs = Groups(changes(run))
        timed = runs.any(~np.isnan(time))
        place = file[order] * 2.0**32 + position[order]
        clock = np.where(timed, np.nan_to_num(time, nan=np.inf), place)
        clock = Groups(changes(lane)).accumulate("cummax", clock)
        order = order.take(order_by(run, clock))
    return order
