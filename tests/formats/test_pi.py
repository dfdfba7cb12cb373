import pytest

import episodic_analysis as ea
from tests.builders.agent_logs import (
    PI_CALL,
    iso,
    pi_header,
    pi_message,
    pi_reply,
    pi_session,
    refusals,
)
from tests.logs import log_of, rows, write


def test_a_fork_pays_only_for_what_it_added(tmp_path):
    write(tmp_path / "parent.jsonl", *pi_session("parent"))
    added = [pi_message(61, "user", "again"), pi_reply(62, [], cost={"total": 0.5})]
    write(tmp_path / "fork.jsonl", pi_header("fork", 60), *pi_session()[1:], *added)
    found = rows(ea.load(tmp_path).runs, "run_id", "llm_calls", "tool_calls", "cost_usd")
    assert found == [("fork", 1, 0, 0.5), ("parent", 2, 1, pytest.approx(0.00031))]


def test_runs_that_start_together_keep_their_prompts(tmp_path):
    for name in "ab":
        answer = pi_reply(2, [{"type": "text", "text": name}])
        write(tmp_path / f"{name}.jsonl", pi_header(name), pi_message(1, "user", "go"), answer)
    assert rows(ea.load(tmp_path).runs, "steps") == [3, 3]


def test_a_stream_counts_once_also_beside_its_session(tmp_path):
    header, *entries = pi_session()
    stages = ("message_start", "message_update", "message_end", "turn_end")
    lines = [{"type": stage, "message": entry["message"]} for entry in entries for stage in stages]
    alone = ea.load(write(tmp_path / "stdout.txt", header, *lines))
    assert rows(alone.tool_calls, "duration_ms") == rows(alone.runs, "active_ms") == [None]
    for log in (alone, log_of(tmp_path, header, *entries), ea.load(tmp_path)):
        assert rows(log.runs, "steps", "llm_calls") == [(6, 2)]
    assert rows(ea.load(tmp_path / "log.jsonl").runs, "active_ms") == [3000]


def test_replies_that_were_stopped_or_failed(tmp_path):
    failed = pi_reply(4, [], "error", input=0, cacheRead=0, output=0)
    failed["message"]["errorMessage"] = "terminated"
    log = log_of(tmp_path, pi_header(), pi_reply(2, [PI_CALL], "aborted"), failed)
    assert rows(log.tool_calls, "outcome") == ["cancelled"]
    assert rows(log.events.filter(log.events.interrupted), "event") == ["tool_call"]
    assert rows(log.runs, "llm_calls", "ending", "tool_errors") == [(1, "api_error", 0)]
    assert rows(log.errors, "message") == ["terminated"]


def test_requests_outside_the_conversation_are_paid_for(tmp_path):
    usage = {"input": 10, "output": 5, "reasoning": 3, "cost": {"total": 1}}
    warming = {"type": "usage", "kind": "cache_warm", "timestamp": iso(5), "usage": usage}
    compaction = {"type": "compaction", "timestamp": iso(6), "summary": "short", "usage": usage}
    log = log_of(tmp_path, *pi_session(), warming, compaction)
    found = rows(log.spend, "agent_type", "output_tokens", "cost_usd")
    assert found[2:] == [("cache_warm", 5, 1), ("compaction", 5, 1)]
    assert rows(log.runs, "cost_complete", "turns", "ending") == [(True, 2, "finished")]


def test_usage_beyond_the_usual_shape_is_not_lost(tmp_path):
    replies = [
        pi_reply(2, [], cacheWrite=0),
        pi_reply(3, [], cacheWrite=1000, cacheWrite1h=1000),
        pi_reply(4, [], cacheWrite=0, totalTokens=999),
    ]
    found = rows(log_of(tmp_path, pi_header(), *replies).spend, "cost_usd", "cost_gap")
    assert [cost for cost, _ in found] == pytest.approx([0.000155, 0.002155, 0.000155])
    assert [gap is None for _, gap in found] == [True, True, False]


def test_a_call_that_an_extension_blocked(tmp_path):
    blocked = pi_message(
        3, "toolResult", "Tool execution was blocked", toolCallId="c1", isError=True
    )
    assert refusals(log_of(tmp_path, *pi_session()[:3], blocked)) == ["rule"]


def test_an_openclaw_subagents_title_is_its_task(tmp_path):
    prompt = "[Subagent Context] You are a subagent.\n\n[Subagent Task]\n\nFind the rate.\n\nBegin."
    log = log_of(tmp_path, pi_header(), pi_message(1, "user", [{"type": "text", "text": prompt}]))
    assert log.titles().tolist() == ["Find the rate."]


def test_no_person_typed_openclaws_own_messages(tmp_path):
    texts = ["go", "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>\nA subagent has finished."]
    log = log_of(tmp_path, pi_header(), *(pi_message(1, "user", text) for text in texts))
    assert rows(log.events, "automatic") == [None, False, True]
