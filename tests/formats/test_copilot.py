import pytest

import episodic_analysis as ea
from tests.builders.agent_logs import (
    copilot_line,
    copilot_reply,
    copilot_session,
    copilot_shutdown,
    refusals,
)
from tests.logs import log_of, rows, write


@pytest.mark.parametrize("requests_in_last_total", [3, 5])
def test_a_resume_may_continue_the_counts_or_start_again(tmp_path, requests_in_last_total):
    replies = [copilot_reply(second, "more") for second in (10, 11, 12)]
    shutdown = copilot_shutdown(13, requests_in_last_total)
    log = log_of(tmp_path, *copilot_session(), *replies, shutdown)
    assert rows(log.runs, "cost_usd", "cost_complete") == [(pytest.approx(5 * 0.000155), True)]


def test_input_is_unknown_after_the_last_shutdown(tmp_path):
    log = log_of(tmp_path, *copilot_session(), copilot_reply(10, "more"))
    found = rows(log.runs, "cost_usd", "cost_gap", "project", "git_branch")
    assert found == [(pytest.approx(0.00036), "a request without token counts", "shop", "fix")]


def test_requests_without_a_model_are_not_counted_beside_the_total(tmp_path):
    lines = copilot_session()
    for line in lines:
        line["data"].pop("model", None)
    assert rows(log_of(tmp_path, *lines).runs, "cost_usd") == [pytest.approx(0.00031)]


def test_a_stream_is_named_at_its_end_and_counts_once(tmp_path):
    end = {"type": "result", "sessionId": "copilot-1"}
    write(tmp_path / "stdout.txt", *copilot_session()[1:-1], end)
    assert rows(ea.load(tmp_path).runs, "run_id", "llm_calls") == [("copilot-1", 2)]
    write(tmp_path / "events.jsonl", *copilot_session())
    assert rows(ea.load(tmp_path).runs, "llm_calls", "cost_complete") == [(2, True)]


def test_a_response_in_several_messages_is_one_request(tmp_path):
    chunks = [copilot_reply(n + 1, "part", chunkIndex=n, apiCallId="msg_1") for n in (0, 1)]
    log = log_of(tmp_path, copilot_session()[0], *chunks, copilot_line(3, "abort"))
    assert rows(log.llm_calls, "output_tokens") == [20]
    assert rows(log.events, "interrupted") == [None, True]


@pytest.mark.parametrize(
    ("answer", "expected"),
    [("approved", ("failed", 100)), ("denied-interactively-by-user", ("refused", None))],
)
def test_waiting_for_permission_is_not_work(tmp_path, answer, expected):
    lines = copilot_session()
    permission = copilot_line(2.9, "permission.completed", toolCallId="c1", result={"kind": answer})
    log = log_of(tmp_path, *lines[:4], permission, *lines[4:])
    assert rows(log.tool_calls, "outcome", "duration_ms") == [expected]


def test_a_subagent(tmp_path):
    lines = copilot_session()
    started = copilot_line(2.6, "subagent.started", toolCallId="c1", agentName="explore")
    inner = [line | {"agentId": "a1"} for line in (started, copilot_reply(2.7, "found"))]
    log = log_of(tmp_path, *lines[:4], *inner, *lines[4:-1], copilot_shutdown(5, 3))
    assert rows(log.llm_calls, "agent_type") == [None, "explore", None]
    assert rows(log.runs, "turns", "cost_complete") == [(2, True)]


def test_who_refused_a_call_that_has_no_permission_line(tmp_path):
    errors = [
        ("denied", "Permission to run this tool was denied due to the following rules: `shell`"),
        ("denied", "Permission denied and could not request permission from user"),
        ("denied", "The user rejected this tool call. User feedback: private words"),
        ("rejected", "The user rejected this tool call."),
        ("failure", "Permission denied"),
    ]
    lines = copilot_session()[:3]
    for second, (code, message) in enumerate(errors, start=10):
        call, error = {"toolCallId": str(second)}, {"code": code, "message": message}
        lines += [
            copilot_line(second, "tool.execution_start", toolName="bash", **call),
            copilot_line(
                second + 0.5, "tool.execution_complete", success=False, error=error, **call
            ),
        ]
    log = log_of(tmp_path, *lines)
    assert refusals(log) == ["rule", "rule", "person", "person"]
    assert "private" not in str(rows(log.events, "message"))
    assert ea.interruptions(log).table.said.dropna().tolist() == ["private words"]
