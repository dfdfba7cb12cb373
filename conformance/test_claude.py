"""Claude Code's transcripts and stream-json, alone and together, against the server's ledger."""

import json
import os

import pytest

import episodic_analysis as ea
from conformance.checks import assert_matches_ledger
from conformance.claude_program import ClaudeCode
from conformance.claude_server import Call, ClaudeServer, Failure, Reply

TASK = {
    "description": "Look",
    "prompt": "Look around",
    "subagent_type": "Explore",
    "model": "haiku",
    "run_in_background": False,
}
INTERRUPT = {"type": "control_request", "request_id": "1", "request": {"subtype": "interrupt"}}


@pytest.fixture
def server():
    with ClaudeServer() as server:
        yield server


@pytest.fixture
def claude(sandbox, server):
    return ClaudeCode(sandbox, server)


def checked_logs(claude, server):
    """The transcripts, the streams, and both at once. Each must match the ledger."""
    assert not server.script, "Claude Code stopped before the end of the script"
    paths = ([claude.transcripts], [claude.streams], [claude.transcripts, claude.streams])
    logs = [ea.load(path) for path in paths]
    for log in logs:
        assert_matches_ledger(log, server)
    return logs


def values(table, column):
    return table[column].to_pyarrow().to_pylist()


def bash(command, outcome="ok"):
    return Reply(calls=[Call("Bash", {"command": command}, outcome)])


def test_failed_commands(claude, server):
    server.script = [
        bash("echo hello > notes.txt"),
        bash("echo broken >&2; exit 3", "failed"),
        bash("grep goodbye notes.txt", "no_match"),
        Reply(
            "Two files.",
            [
                Call("Read", {"file_path": "notes.txt"}),
                Call("Read", {"file_path": "absent.txt"}, "failed"),
            ],
        ),
        Reply(calls=[Call("Invented", {}, "failed")]),
    ]
    claude.run("Try some commands")
    for log in checked_logs(claude, server):
        assert values(log.runs, "ending") == ["finished"]
        assert values(log.runs, "cost_complete") == [True]


def test_a_subagent(claude, server):
    server.script = [
        Reply(calls=[Call("Agent", TASK)]),
        bash("ls absent", "failed"),
        Reply("Empty."),
    ]
    claude.run("Delegate")
    for log in checked_logs(claude, server):
        assert values(log.runs, "cost_complete") == [True]
        assert set(values(log.tool_calls, "agent_type")) == {None, "Explore"}


def test_a_background_subagent(claude, server):
    server.script = [Reply(calls=[Call("Agent", TASK | {"run_in_background": True})])]
    claude.run("Delegate")
    for log in checked_logs(claude, server):
        assert values(log.runs, "cost_complete") == [True]


def test_an_mcp_tool(claude, server):
    server.script = [
        Reply(calls=[Call("mcp__shop__stock", {"item": "apples"})]),
        Reply(calls=[Call("mcp__shop__stock", {"item": "pears"}, "failed")]),
    ]
    claude.run("Check the stock")
    checked_logs(claude, server)


def test_a_resume(claude, server):
    server.script = [bash("true")]
    session = claude.run("Start")
    claude.run("Go on", "--resume", session)
    claude.run("And again", "--resume", session)
    for log in checked_logs(claude, server):
        assert values(log.runs, "run_id") == [session]


def test_a_fork(claude, server):
    server.script = [bash("true")]
    session = claude.run("Start")
    fork = claude.run("Try another way", "--resume", session, "--fork-session")
    claude.run("Go on", "--resume", session)
    for log in checked_logs(claude, server):
        costs = dict(zip(values(log.runs, "run_id"), values(log.runs, "cost_usd"), strict=True))
        assert costs.keys() == {session, fork}
        assert costs[fork] == pytest.approx(server.charges[2].cost_usd)


def test_a_compaction(claude, server):
    server.script = [bash("true")]
    session = claude.run("Start")
    server.script = [Reply("<summary>Nothing happened.</summary>")]
    claude.run("/compact", "--resume", session)
    claude.run("Go on", "--resume", session)
    for log in checked_logs(claude, server):
        assert values(log.events, "event").count("compaction") == 1
        assert values(log.runs, "cost_complete") == [True]


def test_an_automatic_compaction(claude, server):
    claude.environment["CLAUDE_CODE_AUTO_COMPACT_WINDOW"] = "100000"
    full = Reply(calls=[Call("Bash", {"command": "true"})], cache_read_tokens=190_000)
    server.script = [
        bash("true"),
        bash("true"),
        full,
        Reply("<summary>Nothing happened.</summary>"),
    ]
    claude.run("Start")
    for log in checked_logs(claude, server):
        assert values(log.events, "event").count("compaction") == 1


def test_forks_after_a_subagent_and_a_compaction(claude, server):
    """A fork's totals inherit requests that its transcript does not copy."""
    server.script = [Reply(calls=[Call("Agent", TASK)])]
    session = claude.run("Start")
    claude.run("/compact", "--resume", session)
    fork = claude.run("One way", "--resume", session, "--fork-session")
    claude.run("/compact", "--resume", fork)
    claude.run("Another way", "--resume", session, "--fork-session")
    claude.run("A fork of a fork", "--resume", fork, "--fork-session")
    checked_logs(claude, server)


def test_an_interrupted_command(claude, server, sandbox):
    def interrupt_once_started(line):
        if line["type"] != "assistant":
            return None
        pipe.read_text()  # returns when the command has written to it
        return INTERRUPT

    os.mkfifo(pipe := sandbox.project / "pipe")
    server.script = [bash("echo started > pipe; timeout 60 tail -f /dev/null", "cancelled")]
    claude.converse("Wait", interrupt_once_started)
    for log in checked_logs(claude, server):
        assert values(log.runs, "ending") == ["cut_off"]
        assert values(log.events, "interrupted").count(True) == 1
        assert values(log.runs, "tool_errors") == [0]


def test_an_interrupted_reply(claude, server):
    # The final output count never arrives, and Claude Code estimates it from the text's length.
    # For this short text, that is the one token in the ledger.
    server.script = [bash("true"), Reply("Hm.", hang=True)]
    claude.converse("Think", lambda line: INTERRUPT if "'Hm.'" in str(line) else None)
    for log in checked_logs(claude, server):
        assert values(log.runs, "ending") == ["cut_off"]
        assert values(log.events, "interrupted").count(True) == 1


def test_permission_rules(claude, server):
    server.script = [
        bash("rm notes.txt", "refused"),
        Reply(calls=[Call("Write", {"file_path": "notes.txt", "content": "hi"}, "refused")]),
        Reply(calls=[Call("Read", {"file_path": "secret.txt"}, "refused")]),
    ]
    claude.run(
        "Tidy up",
        "--permission-mode",
        "default",
        "--disallowedTools",
        "Bash(rm:*)",
        "Read(./secret.txt)",
    )
    checked_logs(claude, server)


def test_a_hook_refuses(claude, server):
    hook = {"matcher": "Bash", "hooks": [{"type": "command", "command": "echo No >&2; exit 2"}]}
    server.script = [bash("true", "refused")]
    claude.run("Try", "--settings", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    checked_logs(claude, server)


def test_a_person_refuses(claude, server):
    def refuse(line):
        if line["type"] != "control_request":
            return None
        decision = {"behavior": "deny", "message": "Not that file"}
        response = {"subtype": "success", "request_id": line["request_id"], "response": decision}
        return {"type": "control_response", "response": response}

    server.script = [
        Reply(calls=[Call("Write", {"file_path": "notes.txt", "content": "hi"}, "refused")])
    ]
    claude.converse(
        "Write", refuse, "--permission-mode", "default", "--permission-prompt-tool", "stdio"
    )
    checked_logs(claude, server)


def test_api_errors(claude, server):
    server.script = [
        Failure(529, "overloaded_error"),
        bash("true"),
        Failure(400, "invalid_request_error", lasting=True),
    ]
    claude.run("Try")
    for log in checked_logs(claude, server):
        assert values(log.runs, "ending") == ["api_error"]
