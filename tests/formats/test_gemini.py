import json

import episodic_analysis as ea
from tests.builders.agent_logs import (
    gemini_call,
    gemini_header,
    gemini_message,
    gemini_reply,
    gemini_session,
    refusals,
)
from tests.logs import log_of, rows, write


def test_a_resumed_document_counts_once(tmp_path):
    header, prompt, _, _, reply, _, answer = gemini_session()
    document = header | {"messages": [prompt, reply, answer]}
    write(tmp_path / "session.json", json.dumps(document, indent=2))
    write(tmp_path / "session.jsonl", header, prompt, reply, answer, gemini_reply(9, "more"))
    assert rows(ea.load(tmp_path).runs, "llm_calls", "tool_calls") == [(3, 1)]


def test_late_counts_and_rewound_replies_are_paid_for(tmp_path):
    lines = [gemini_reply(2, "a", tokens=None), gemini_reply(2, "a"), {"$rewindTo": "g2"}]
    log = log_of(tmp_path, gemini_header(), *lines, gemini_reply(4, "b"))
    assert rows(log.runs, "llm_calls", "cost_complete") == [(2, True)]


def test_a_compaction_does_not_repeat_what_it_keeps(tmp_path):
    kept = [
        gemini_message(5, "user", [{"text": "<state_snapshot>so far</state_snapshot>"}]),
        gemini_message(6, "gemini", [{"text": "Got it."}]),
        gemini_message(7, "user", [{"text": "build it"}]),
    ]
    later = [gemini_reply(8, "done"), gemini_message(9, "user", "build it")]
    cancelled = gemini_message(10, "info", "Request cancelled.")
    log = log_of(
        tmp_path, *gemini_session(), *kept, {"$set": {"messages": kept}}, *later, cancelled
    )
    expected = [("compaction", None), ("llm_call", None), ("user_message", True)]
    assert rows(log.events, "event", "interrupted")[6:] == expected


def test_a_subagent_joins_its_parent(tmp_path):
    call = gemini_call({"output": "found"}, name="investigator", agentId="child")
    write(tmp_path / "chats/a.jsonl", gemini_header("parent"), gemini_reply(1, toolCalls=[call]))
    assert rows(ea.load(tmp_path).runs, "cost_gap") == ["a subagent's log is missing"]
    child = [gemini_header("child", kind="subagent"), gemini_reply(2, "found")]
    write(tmp_path / "chats/parent/child.jsonl", *child)
    found = rows(ea.load(tmp_path).spend, "run_id", "agent_type", "cost_gap")
    assert found == [("parent", None, None), ("parent", "investigator", None)]


def test_outcomes(tmp_path):
    cases = [
        ("ok", "success", {"output": "Output: a\nExit Code: 1\nb\nProcess Group PGID: 7"}),
        ("ok", "success", {"output": "Output: a\nError: (none)\nExit Code: 0\nSignal: (none)"}),
        ("failed", "success", {"output": "Command was automatically cancelled because it"}),
        ("failed", "error", {"error": "File not found"}),
        ("cancelled", "cancelled", {"error": "[Operation Cancelled] Reason: aborted"}),
    ]
    calls = [gemini_call(response, status) for _, status, response in cases]
    log = log_of(tmp_path, gemini_header(), gemini_reply(2, toolCalls=calls))
    assert rows(log.tool_calls, "outcome") == [case[0] for case in cases]


def test_who_refused_a_call(tmp_path):
    by_person = ["User denied execution.", "User did not allow tool call"]
    by_rule = [
        "Tool execution denied by policy.",
        'Tool execution for "Shell" requires user confirmation, which is not supported',
        "Tool execution blocked: no pushes",
        'Path not in workspace: Attempted path "/etc"',
    ]
    reasons = [f"[Operation Cancelled] Reason: {reason}" for reason in by_person]
    calls = [gemini_call({"error": reason}, "cancelled") for reason in reasons]
    calls += [gemini_call({"error": reason}, "error") for reason in by_rule]
    log = log_of(tmp_path, gemini_header(), gemini_reply(2, toolCalls=calls))
    assert refusals(log) == ["person"] * 2 + ["rule"] * 4


def test_a_call_that_was_logged_with_its_reply_has_no_duration(tmp_path):
    replies = [gemini_reply(second, toolCalls=[gemini_call({"output": "a"})]) for second in (2, 3)]
    log = log_of(tmp_path, gemini_header(), *replies)
    assert rows(log.tool_calls, "duration_ms") == [1000, None]


def test_what_gemini_writes_itself(tmp_path):
    context = "<session_context>\n**Workspace Directories:**\n  - /home/ann/shop"
    log = log_of(
        tmp_path,
        gemini_header(),
        gemini_message(1, "user", context),
        gemini_reply(2, "a"),
        gemini_message(3, "user", "System: Please continue."),
        gemini_message(4, "error", "[API Error: quota exceeded]"),
    )
    assert rows(log.events, "automatic")[2] is True
    assert rows(log.runs, "project", "ending") == [("shop", "api_error")]
    assert rows(log.errors, "message") == ["quota exceeded"]
