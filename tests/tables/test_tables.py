"""Order, pairing, phases, status, flags and errors."""

import pytest

import episodic_analysis as ea
from tests.logs import log_of, rows, write


def event(name, at=None, **fields):
    """An event of run `r`, `at` seconds after noon."""
    ts = {} if at is None else {"ts": 1780315200 + at}
    return {"event": name, "run_id": "r", **ts, **fields}


def phase(name, success=True, **fields):
    return [
        event("phase_start", phase=name, **fields),
        event("phase_end", phase=name, success=success, **fields),
    ]


def test_step_index_orders_before_time_and_time_before_position(tmp_path):
    by_index = [
        event("llm_call", 0, step_index=2),
        event("llm_call", 1, step_index=1),
        event("llm_call", 2),
    ]
    assert rows(log_of(tmp_path, *by_index).events, "line") == [2, 3, 1]
    by_time = [
        event("llm_call", 5),
        event("llm_call"),
        event("llm_call", 1),
        event("llm_call", 1.001),
    ]
    assert rows(log_of(tmp_path, *by_time).events, "line") == [3, 4, 1, 2]


def test_subagents_join_their_topmost_parent_and_merge_by_time(tmp_path):
    log = log_of(
        tmp_path,
        event("phase_start", 0, phase="execute", step_index=1, ticket="T"),
        event("phase_end", 9, step_index=2),
        event("tool_call", 4, run_id="grandchild", parent_run_id="child", step_index=1),
        event("tool_call", 2, run_id="child", parent_run_id="r", step_index=1),
        event("tool_call", 6, run_id="child", step_index=2),
    )
    assert set(rows(log.events, "run_id", "ticket", "phase")) == {("r", "T", "execute")}
    assert rows(log.events, "agent") == [None, "child", "grandchild", "child", None]


def test_a_loop_of_parents_is_one_run(tmp_path):
    loop = [event("tool_call", run_id=a, parent_run_id=b) for a, b in ("ab", "ba", "cc")]
    assert rows(log_of(tmp_path, *loop).runs, "tool_calls") == [2, 1]


def test_a_warm_up_is_paid_for_but_not_counted(tmp_path):
    log = log_of(tmp_path, event("llm_call", run_id="w", parent_run_id="absent", cost=1))
    assert rows(log.runs, "run_id", "counted", "cost_usd") == [("absent", False, 1)]


def test_equal_lines_are_two_events_unless_numbered(tmp_path):
    plain, numbered = event("tool_call", 0), event("tool_call", 0, step_index=1)
    log = log_of(tmp_path, plain, plain, numbered, numbered)
    assert rows(log.files, "loaded", "duplicate") == [(3, 1)]


def test_responses_pair_by_id_then_tool_then_latest(tmp_path):
    log = log_of(
        tmp_path,
        event("tool_call", 0, tool="a", call_id="1"),
        event("tool_call", 1, tool="b"),
        event("tool_call", 2, tool="b"),
        event("tool_call", 3, tool="c"),
        event("tool_response", 4, tool="b", error="boom"),
        event("tool_response", 5.25),
        event("tool_response", 6, call_id="1", duration_ms=9),
        event("tool_response", 7, call_id="lost", tool="d", run_id="s"),
    )
    assert rows(log.tool_calls, "tool", "duration_ms", "is_error", "pair_inferred") == [
        ("a", 9, None, False),
        ("b", 3000, True, True),
        ("b", None, None, None),
        ("c", 2250, None, True),
        ("d", None, None, None),
    ]


def test_attempts_and_their_turns(tmp_path):
    log = log_of(
        tmp_path,
        event("phase_start", 0, phase="execute"),
        *(event("llm_call", 1), event("tool_call", 2), event("llm_call", 3)),
        event("compaction", 4, tokens_saved=70),
        event("cost_ceiling", 5, cap_usd=2),
        event("phase_end", 6, success=False),
        event("tool_call", 7),
        event("phase_start", 8, phase="execute"),
        event("phase_end", 9, phase="execute", success=True, turns=7),
    )
    columns = ("attempt", "status", "turns", "duration_ms", "cap_usd", "tokens_saved")
    assert rows(log.phases, *columns) == [
        (1, "failed", 2, 6000, 2, 70),
        (2, "succeeded", 7, 1000, None, None),
    ]
    assert rows(log.tool_calls, "phase", "turn") == [("execute", 1), (None, 2)]
    assert rows(log.runs, "turns", "active_ms") == [(9, 9000)]


DONE = [record | {"run_id": "z"} for record in phase("learn")]
FIVE = [record | {"run_id": f"z{n}"} for n in range(5) for record in phase("ship")]
STATUSES = {
    "finished learn": (phase("refine") + phase("learn"), "succeeded"),
    "a phase failed": (phase("refine", False) + phase("learn"), "failed"),
    "a retry worked": (phase("refine", False) + phase("refine") + phase("learn"), "succeeded"),
    "completion wins": ([*phase("refine", False), event("completion", success=True)], "succeeded"),
    "an outcome word": ([event("completion", status="failed")], "failed"),
    "silent inside a phase": ([event("phase_start", 0, phase="refine")], "abandoned"),
    "lately inside a phase": ([event("phase_start", 1801, phase="refine")], "running"),
    "short of what others reach": (phase("refine", at=0) + DONE, "abandoned"),
    "no final phase known": (phase("ship") + FIVE[:6], "unknown"),
    "the commonest last phase": (phase("ship") + FIVE, "succeeded"),
    "no phases": ([event("tool_call"), *DONE], "unknown"),
}


@pytest.mark.parametrize(("records", "status"), STATUSES.values(), ids=STATUSES)
def test_status(tmp_path, records, status):
    log = log_of(tmp_path, *records, as_of="2026-06-01 13:00")
    assert rows(log.where(run_id="r").runs, "status") == [status]


def snapshot(mutation, **state):
    return event("policy_flags_snapshot", mutation=mutation, snapshot=state)


WHY = {"flag": "forceDraft", "reason": "big", "source": "blast_radius"}
FLAGS = {
    "an event": ([event("policy_flag", **WHY)], [("set", "big", False)], True),
    "a mutation": ([snapshot(WHY, forceDraft=True)], [("set", "big", False)], True),
    "a named mutation": (
        [snapshot("setForceDraft", forceDraft=True, forceDraftReason="big")],
        [("set", "big", False)],
        True,
    ),
    "snapshots compared": (
        [snapshot("mutate", forceDraft=on) for on in (False, True, True, False)],
        [("set", None, False), ("cleared", None, False)],
        False,
    ),
    "leaked": ([snapshot(None, forceDraft={"reason": "old"})], [("set", "old", True)], True),
    "leaked beside another": (
        [snapshot({"flag": "other"}, other=True, forceDraft=True)],
        [("set", None, True)],
        True,
    ),
    "reset mid-run": (
        [event("policy_flag", **WHY), event("policy_flags_reset"), event("tool_call")],
        [("set", "big", False), ("reset", None, False)],
        False,
    ),
    "reset afterwards": (
        [event("policy_flag", **WHY), snapshot("reset", forceDraft=False)],
        [("set", "big", False), ("reset", None, False)],
        True,
    ),
}


@pytest.mark.parametrize(("records", "changes", "draft"), FLAGS.values(), ids=FLAGS)
def test_flags(tmp_path, records, changes, draft):
    log = log_of(tmp_path, *records, event("tool_call", run_id="the next"))
    flags = log.flags.filter(log.flags.flag == "force_draft")
    assert rows(flags, "action", "reason", "leaked") == changes
    assert rows(log.runs, "forced_draft") == [draft, False]


def test_a_trigger_is_linked_or_marked_inferred(tmp_path):
    log = log_of(
        tmp_path,
        event("tool_call", step_index=10, call_id="c"),
        event("tool_call", step_index=20),
        event("policy_flag", step_index=30, flag="a", trigger_step=10),
        event("policy_flag", step_index=40, flag="b", call_id="c"),
        event("policy_flag", step_index=50, flag="c"),
    )
    assert rows(log.flags, "trigger_step", "trigger_inferred") == [
        (1, False),
        (1, False),
        (2, True),
    ]


def test_what_a_log_does_not_say_is_null(tmp_path):
    runs = log_of(tmp_path, event("tool_call")).runs
    names = ("cost_usd", "turns", "active_ms", "tool_errors", "forced_draft", "started_at")
    assert rows(runs, *names) == [(None,) * 6]


def test_recovery(tmp_path):
    def call(command, failed):
        return event("tool_call", tool="bash", command=command, is_error=failed)

    log = log_of(
        tmp_path,
        *(event("phase_start", phase="a"), event("error"), event("phase_end", success=True)),
        *(call("make", True), call("go test", True), call("make", False), call("ls", False)),
    )
    assert rows(log.errors, "command", "recovered") == [
        (None, True),
        ("make", True),
        ("go test", False),
    ]


def test_signatures_tell_faults_apart_and_messages_are_masked_and_short(tmp_path):
    key = "sk-ant-api03-" + "a1B2" * 12
    log = log_of(
        tmp_path,
        event("error", error_type="Timeout", message="no reply in 30 s"),
        event("error", error={"type": "Timeout", "message": "no reply in 45 s"}),
        event("tool_call", is_error=True, http_status=429),
        event("tool_call", is_error=True, http_status=500),
        event("error", message=f"bad key {key} " + "and so on " * 99),
    )
    signatures, message = rows(log.errors, "signature"), rows(log.errors, "message")[-1]
    assert signatures[0] == signatures[1]
    assert signatures[2:4] == ["HTTP 429", "HTTP 500"]
    assert "a1B2" not in message + signatures[-1]
    assert len(message) <= 300


def test_text_is_read_on_demand_and_only_from_an_unchanged_file(tmp_path):
    call = event("tool_call", args={"n": 1}, result="123")
    log = log_of(tmp_path, call)
    events = log.events.to_pyarrow().to_pylist()
    write(tmp_path / "log.jsonl", call, event("x"))
    assert log.origin.texts(events) == [{"args": {"n": 1}, "result": "123"}]
    write(tmp_path / "log.jsonl", call | {"result": "456"})
    with pytest.raises(ea.EpisodicError, match="has changed"):
        log.origin.texts(events)


def test_a_call_takes_the_facts_about_its_result_from_its_response(tmp_path):
    response = event("tool_response", empty=True, text_chars=0)
    log = log_of(tmp_path, event("tool_call", acts=True), response)
    assert rows(log.tool_calls, "acts", "empty", "text_chars") == [(True, True, 0)]
