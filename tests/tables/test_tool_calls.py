"""A call's outcome and duration, loops, and recovery from errors."""

import pyarrow as pa
import pytest

from episodic_analysis.columnar import EVENT_TYPES, Rows, typed
from episodic_analysis.tables.derive import derive
from episodic_analysis.tables.tool_calls import add_outcomes
from tests.logs import log_of, rows
from tests.tables.test_tables import event

OUTCOMES = {
    "flagged": ({"is_error": True}, "failed"),
    "not flagged": ({"is_error": False}, "ok"),
    "nothing said": ({}, None),
    "only an exit code": ({"exit_code": 2}, "failed"),
    "declined": ({"is_error": True, "refused": True}, "refused"),
    "cancelled": ({"is_error": True, "outcome": "cancelled"}, "cancelled"),
    "nothing found": ({"is_error": True, "command": "rg x", "exit_code": 1}, "no_match"),
    "status in the message": ({"command": "git grep x", "error": "Exit code 1"}, "no_match"),
    "a bad pattern": ({"is_error": True, "command": "rg x", "exit_code": 2}, "failed"),
    "no search": ({"is_error": True, "command": "make", "exit_code": 1}, "failed"),
    "the search never ran": (
        {"command": "cd a && rg x", "exit_code": 1, "error": "cd: no such file or directory: a"},
        "failed",
    ),
}


@pytest.mark.parametrize(("fields", "outcome"), OUTCOMES.values(), ids=OUTCOMES)
def test_only_a_failed_call_is_an_error(tmp_path, fields, outcome):
    log = log_of(tmp_path, event("tool_call", tool="bash", **fields))
    assert rows(log.tool_calls, "outcome") == [outcome]
    assert rows(log.runs, "tool_errors") == [outcome and outcome == "failed"]
    assert len(rows(log.errors, "step")) == (outcome == "failed")


def test_a_script_and_its_failed_inner_call_are_one_failure(tmp_path):
    log = log_of(
        tmp_path,
        event("tool_call", tool="script", call_id="a", is_error=True),
        event("tool_call", tool="inner", call_id="b", parent_call_id="a", is_error=True),
        event("tool_call", tool="alone", call_id="c", is_error=True),
    )
    assert rows(log.errors, "tool") == ["inner", "alone"]


def timed(*steps):
    """Durations and active time in seconds. Each step is an event, its second and its fields."""
    records = [
        {"event": name, "run_id": "r", "ts": second * 10**6, "file": "f", "line": line}
        | {"position": line, "part": 0, "source": "claude_code", **fields}
        for line, (name, second, fields) in enumerate(steps)
    ]
    names = {name for record in records for name in record}
    columns = {name: pa.array([record.get(name) for record in records]) for name in names}
    logged = Rows({n: typed(c, EVENT_TYPES[n]) for n, c in columns.items()}, len(records))
    tables = derive(logged, "UTC", {}, ())
    durations = Rows.from_table(tables["tool_calls"])["duration_ms"].to_pylist()
    return [ms and ms / 1000 for ms in durations], tables["runs"]["active_ms"][0].as_py() / 1000


def call(second, call_id, limit=None, **fields):
    return "tool_call", second, {"call_id": call_id, "limit_ms": limit and limit * 1e3, **fields}


def response(second, call_id, **fields):
    return "tool_response", second, {"call_id": call_id, **fields}


def test_a_gap_past_the_limit_is_a_wait():
    steps = call(0, "a", 5), response(7200, "a"), call(7210, "b", 60), response(7260, "b")
    assert timed(*steps) == ([None, 50], 60)


def test_a_logged_duration_stands_but_the_wait_before_it_is_not_active():
    steps = call(0, "a", 5), response(600, "a", duration_ms=2000.0), ("llm_call", 603, {})
    assert timed(*steps) == ([2], 3)


def test_a_quick_call_held_up_by_a_slow_one_takes_none_of_its_time():
    steps = call(0, "read", 5), call(0, "test", 600), response(300, "read"), response(301, "test")
    assert timed(*steps) == ([None, 301], 301)


def test_a_subagents_wait_is_not_part_of_the_call_that_started_it():
    inner = call(10, "b", 5, agent="x"), response(1010, "b", agent="x")
    assert timed(call(0, "a"), *inner, response(1030, "a")) == ([30, None], 30)


def test_the_time_taken_to_refuse_is_a_wait():
    assert timed(call(0, "a"), response(90, "a", refused=True)) == ([None], 0)


def test_a_duration_says_whether_it_is_only_a_gap(tmp_path):
    log = log_of(
        tmp_path,
        event("tool_call", 0, duration_ms=5),
        event("tool_response", 1),
        event("tool_call", 2),
        event("tool_response", 3),
        event("tool_call", 4),
    )
    assert rows(log.tool_calls, "duration_is_gap") == [False, True, None]


def calls(*tools, seconds_apart=1, **fields):
    return [
        event("tool_call", i * seconds_apart, tool=tool, args={"path": "a"}, **fields)
        for i, tool in enumerate(tools)
    ]


EDITS = [
    event("tool_call", tool=t, args={"n": n * (t == "edit")})
    for n in range(3)
    for t in ("edit", "test")
]
READ = event("tool_call", tool="read", args={})
SERIES = {
    "one call": (calls("read", "read", "read"), [("read", 3, None, 3)]),
    "a cycle": (calls(*"ababab"), [("a", 3, None, 5), ("b", 3, None, 6)]),
    "two checks after an edit": (calls(*"abcab"), []),
    "tests after each edit": (EDITS, []),
    "a person asks again": ([READ, event("user_message"), READ], []),
    "one request each": ([event("llm_call"), READ] * 3, [("read", 3, None, 6)]),
    "one parallel batch": ([event("llm_call"), READ, READ, READ], []),
    "overlapping calls": ([READ] * 3 + [event("tool_response")] * 3, []),
    "retries by code": (
        [event("llm_call"), *[READ | {"is_error": True}] * 2],
        [("read", 2, None, 3)],
    ),
    "a tool that waits": (calls("job_status", "job_status"), [("job_status", None, 2, 2)]),
    "slow polling": (calls("get", "get", seconds_apart=60), [("get", None, 2, 2)]),
    "slow failing": (calls("get", "get", seconds_apart=60, is_error=True), [("get", 2, None, 2)]),
}


@pytest.mark.parametrize(("records", "series"), SERIES.values(), ids=SERIES)
def test_repeats(tmp_path, records, series):
    found = log_of(tmp_path, *records).tool_calls
    found = found.filter(found.last_repeat_step.notnull())
    assert rows(found, "tool", "repeats", "polls", "last_repeat_step") == series


RETRIES = {
    "the same call": ({"args": {"id": 1}}, {"args": {"id": 1}}, True),
    "another call": ({"args": {"id": 1}}, {"args": {"id": 2}}, False),
    "the same command": ({"command": "go test a"}, {"command": "go test b"}, True),
    "another comparison": ({"command": "git diff --check"}, {"command": "git diff"}, False),
    "another command": ({"command": "go test"}, {"command": "ls"}, False),
    "the same target": ({"target": "a", "args_hash": "x"}, {"target": "a", "args_hash": "y"}, True),
    "another target": ({"target": "a"}, {"target": "b"}, False),
    "a cancelled retry": ({"args": {}}, {"args": {}, "outcome": "cancelled"}, False),
    "only the tool is logged": ({}, {}, True),
}


@pytest.mark.parametrize(("first", "second", "recovered"), RETRIES.values(), ids=RETRIES)
def test_recovery_in_a_failed_run_needs_a_retry(tmp_path, first, second, recovered):
    log = log_of(
        tmp_path,
        event("tool_call", tool="t", is_error=True, **first),
        event("tool_call", tool="t", is_error=False, **second),
        event("completion", success=False),
    )
    assert rows(log.errors, "recovered", "retry_worked") == [(recovered, recovered)]


def test_errors_that_say_nothing_are_grouped_by_command(tmp_path):
    log = log_of(
        tmp_path,
        event("tool_call", tool="bash", command="git push", error="Exit code 1"),
        event("tool_call", tool="bash", command="make lint", error="make: *** [lint] Error 2"),
        event("tool_call", tool="search", is_error=True),
        event("tool_call", tool="bash", command="git push", error="fatal: no remote"),
    )
    assert rows(log.errors, "signature") == [
        "git push: Exit code 1",
        "make lint: make: *** [lint] Error 2",
        "search: no message",
        "fatal: no remote",
    ]


def test_a_failed_call_and_its_error_event_are_one_fault(tmp_path):
    log = log_of(
        tmp_path,
        event("tool_call", call_id="a", error="timeout"),
        event("error", call_id="a", message="gave up"),
        event("tool_call", call_id="b", is_error=True),
        event("error", call_id="b", message="disk full"),
        event("error", message="crash"),
    )
    assert rows(log.errors, "is_duplicate") == [False, True, True, False, False]


def test_no_to_a_question_is_an_answer():
    found = Rows({"refused": pa.array([True, True]), "limit_ms": pa.array([0.0, 5000.0])}, 2)
    add_outcomes(found)
    assert found["outcome"].to_pylist() == ["ok", "refused"]
    assert found["refused"].to_pylist() == [False, True]


def test_the_time_between_subagents_of_an_absent_parent_is_not_active():
    first = ("user_message", 0, {"agent": "a"}), ("llm_call", 4, {"agent": "a"})
    second = ("user_message", 900, {"agent": "b"}), ("llm_call", 903, {"agent": "b"})
    assert timed(*first, *second) == ([], 7)
