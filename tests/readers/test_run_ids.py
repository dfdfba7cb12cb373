"""Which run an event belongs to: ids that start again, logs without ids, rotation, local times."""

import shutil
import time
from itertools import count, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodic_analysis as ea
from tests.logs import assert_same_tables, log_of, rows, write


def at(second, day=1):
    return f"2026-06-{day:02}T10:{second // 60:02}:{second % 60:02}.250Z"


def trial(cost, day=None, steps=False, start=0, **fields):
    """A run of three events that costs `cost`."""
    events = [{"event": "run_start"}, {"event": "llm_call", "cost": cost}, {"event": "completion"}]
    for i, event in enumerate(events):
        event |= fields
        if day:
            event["ts"] = at(start + i, day)
        if steps:
            event["step_index"] = i + 1
    return events


def costs(log):
    return sorted(rows(log.runs, "cost_usd"))


@pytest.mark.parametrize("steps", [False, True])
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("one_file", [False, True])
def test_trials_of_one_task_are_runs(tmp_path, steps, timed, one_file):
    trials = [trial(cost, cost if timed else None, steps, task_id="t") for cost in (1, 2, 3)]
    if one_file:
        write(tmp_path / "all.jsonl", *trials[0], *trials[1], *trials[2])
    else:
        for number, events in enumerate(trials):
            write(tmp_path / f"{number}.jsonl", *events)
    later = ["t@2026-06-02T10:00:00", "t@2026-06-03T10:00:00"] if timed else ["t@2", "t@3"]
    assert rows(ea.load(tmp_path).runs, "run_id", "cost_usd") == list(
        zip(["t", *later], (1, 2, 3), strict=True)
    )


def test_trials_that_run_at_once_and_one_that_crashed(tmp_path):
    write(tmp_path / "a.jsonl", *trial(1, 1, steps=True, run_id="t")[:2])
    write(tmp_path / "b.jsonl", *trial(2, 1, steps=True, run_id="t"))
    assert costs(ea.load(tmp_path)) == [1, 2]


def test_a_copy_that_stopped_early_is_no_trial(tmp_path):
    events = trial(1, 1, steps=True, run_id="t")
    write(tmp_path / "a.jsonl", *events, *events)
    write(tmp_path / "b.jsonl", *events[:2])
    assert costs(ea.load(tmp_path)) == [1]


def test_steps_that_are_shared_or_counted_by_phase_are_one_run(tmp_path):
    steps = [("tool_call", 1, "a"), ("tool_call", 1, "a"), ("llm_call", 2, "a")]
    steps += [("tool_response", 1, "a"), ("tool_call", 1, "b"), ("completion", 2, "b")]
    events = [
        {"run_id": "r", "ts": at(i), "event": event, "step_index": step, "phase": phase}
        for i, (event, step, phase) in enumerate(steps)
    ]
    assert rows(log_of(tmp_path, *events).runs, "run_id") == ["r"]


def test_a_subagent_joins_the_trial_that_started_it(tmp_path):
    child = {"run_id": "c", "parent_run_id": "t", "event": "llm_call", "cost": 10, "ts": at(1, 2)}
    log = log_of(tmp_path, *trial(1, 1, run_id="t"), *trial(2, 2, run_id="t"), child)
    assert costs(log) == [1, 12]


def test_a_recorder_continues_a_run_and_two_folders_hold_two(tmp_path):
    clock = count(time.time()).__next__  # within one millisecond, the two logs would be copies
    for folder, answer in (("a", "first"), ("a", "more"), ("b", "other")):
        with ea.Recorder(tmp_path / folder, clock=clock).run("r") as episode:
            episode.tool_call("look", {}, result=answer)
            episode.set_outcome(False)
    log = ea.load(tmp_path)
    first, second = rows(log.runs, "run_id")
    assert rows(log.runs, "tool_calls") == [2, 1]
    assert first == "r"
    assert log.run(second).replay().player().call("look", {}) == "other"


@pytest.mark.parametrize("day", [None, 1])
def test_a_run_without_an_id_is_known_by_its_content(tmp_path, day):
    first, second, third = (trial(cost, day, start=10 * cost) for cost in (1, 2, 3))
    original = write(tmp_path / "logs/agent.jsonl", *first, *second[:2])
    ids = rows(ea.load(tmp_path / "logs").runs, "run_id")
    shutil.copy(original, tmp_path / "logs/unrelated.jsonl")
    write(original, *first, *second, *third)
    grown = ea.load(tmp_path / "logs")
    assert costs(grown) == [1, 2, 3]
    assert set(ids) < set(rows(grown.runs, "run_id"))
    moved = ea.load(write(tmp_path / "old/other.jsonl", *first, *second, *third))
    assert rows(moved.runs, "run_id") == rows(grown.runs, "run_id")


@pytest.mark.parametrize("day", [None, 1])
def test_different_runs_with_one_first_line_stay_apart(tmp_path, day):
    write(tmp_path / "a.jsonl", *trial(1, day))
    write(tmp_path / "b.jsonl", *trial(2, day))
    before = rows(ea.load(tmp_path).runs, "run_id", "cost_usd")
    write(tmp_path / "0.jsonl", *trial(3, day))
    log = ea.load(tmp_path)
    assert costs(log) == [1, 2, 3]
    assert set(before) < set(rows(log.runs, "run_id", "cost_usd"))


PHASES = [
    {"ts": at(i), "event": event, "phase": phase, "cost": 1 if event == "phase_end" else None}
    for i, (phase, event) in enumerate(
        (phase, event) for phase in ("plan", "do") * 3 for event in ("phase_start", "phase_end")
    )
]


@pytest.mark.parametrize(
    "names",
    [
        ("agent.jsonl.10", "agent.jsonl.2", "agent.jsonl"),
        ("agent.jsonl-20260530", "agent.jsonl-20260531", "agent.jsonl"),
        ("2026-05-30.jsonl", "2026-05-31.jsonl", "2026-06-01.jsonl"),
    ],
)
def test_a_rotated_file_continues_the_one_before(tmp_path, names):
    whole = ea.load(write(tmp_path / "whole.jsonl", *PHASES))
    logs = tmp_path / "logs"
    for name, lines in zip(names, (PHASES[:2], PHASES[2:3], PHASES[3:]), strict=True):
        write(logs / name, *lines)
        ea.load(logs)
    assert costs(whole) == [2, 2, 2]
    assert_same_tables(ea.load(logs), whole, ["runs", "phases"], without=["file", "line"])
    (logs / names[0]).unlink()
    assert_same_tables(ea.load(logs), ea.load(logs, cache=False))


def test_files_of_days_that_are_far_apart_are_not_one_run(tmp_path):
    for day in (1, 2):
        write(
            tmp_path / f"2026-06-0{day}.jsonl", {"event": "llm_call", "cost": day, "ts": at(0, day)}
        )
    assert costs(ea.load(tmp_path)) == [1, 2]


def test_local_times_go_on_through_the_repeated_hour(tmp_path):
    clock = ["01:59:00", "02:58:00", "02:57:50", "02:01:00", "02:30:00", "03:00:00"]
    lines = [{"event": "llm_call", "run_id": "r", "ts": f"2026-10-25 {time}"} for time in clock]
    lines.append({"event": "llm_call", "run_id": "r", "ts": "2026-10-25T02:10:00+02:00"})
    log_of(tmp_path, *lines[:3], tz="Europe/Berlin")  # the rest is read as an appended part
    events = log_of(tmp_path, *lines, tz="Europe/Berlin").events.to_pandas().sort_values("line")
    utc = events.ts.dt.tz_convert("UTC").dt.strftime("%H:%M").tolist()
    assert utc == ["23:59", "00:58", "00:57", "01:01", "01:30", "02:00", "00:10"]


@given(st.sets(st.integers(1, len(PHASES) - 1), min_size=1, max_size=4), st.booleans())
@settings(max_examples=10)
def test_rotation_at_any_lines_changes_no_run(tmp_path_factory, cuts, timed):
    events = PHASES if timed else [event | {"ts": None} for event in PHASES]
    logs = tmp_path_factory.mktemp("rotated")
    for start, end in pairwise([0, *sorted(cuts), len(events)]):
        older = sum(cut >= end for cut in cuts)
        lines = [event | {"turn": i} for i, event in enumerate(events)][start:end]
        write(logs / (f"agent.jsonl.{older}" if older else "agent.jsonl"), *lines)
    assert costs(ea.load(logs, cache=False)) == [2, 2, 2]


def test_an_id_does_not_depend_on_how_a_line_is_spelled(tmp_path):
    one = write(tmp_path / "a.jsonl", {"event": "llm_call", "ts": "2026-06-01T12:00:00Z"})
    other = write(tmp_path / "b.jsonl", {"time": 1780315200, "type": "llmCall"})
    assert rows(ea.load(one).runs, "run_id") == rows(ea.load(other).runs, "run_id")
