"""Outcomes, waits and targets of Claude Code's tool calls."""

import json
from collections import Counter

import pytest

import episodic_analysis as ea
from tests.builders.claude_logs import answer, assistant, line, streamed, text, use, user
from tests.logs import log_of, rows, write

DECLINED = "The user doesn't want to proceed with this tool use. The user said: my private idea"


def test_outcomes_from_the_standard_wording(tmp_path):
    outcomes = {
        DECLINED: "refused",
        "Permission to use Bash with command rm a\nrm b has been denied.": "refused",
        "Permission for this action was denied by the Claude Code auto mode classifier.": "refused",
        "Claude requested permissions to use WebSearch, but you haven't granted it yet.": "refused",
        "This command requires approval": "refused",
        "ls in '/etc' was blocked. For security, Claude Code may only list files in": "refused",
        "PreToolUse:Bash hook error: [guard.sh]: no": "refused",
        "<tool_use_error>Sibling tool call errored</tool_use_error>": "cancelled",
        "<tool_use_error>Cancelled: parallel tool call Bash(a) errored": "cancelled",
        "[Request interrupted by user for tool use]": "cancelled",
        "Exit code 137\n[Request interrupted by user for tool use]": "cancelled",
        "Exit code 1\nbash: ./run: Permission denied": "failed",
        "Exit code 1\nThis command requires approval": "failed",
        "File does not exist.": "failed",
    }
    lines = []
    for number, result in enumerate(outcomes):
        lines.append(assistant(f"m{number}", "r", use(f"t{number}", command="make")))
        lines.append(answer(f"t{number}", result, is_error=True))
    log = log_of(tmp_path, *lines)
    assert rows(log.tool_calls, "outcome") == list(outcomes.values())
    assert rows(log.runs, "tool_errors") == [3]


def test_outcomes_from_the_logged_status_in_both_formats(tmp_path):
    by_person = {"decision": "reject", "source": "user_reject"}
    statuses = [
        ("my private idea", "permission-rule", None, by_person),
        ("Any wording", None, None, {"decision": "reject", "source": "config"}),
        (DECLINED, "user-rejected", "stopped_during_run", None),
        ("No such tool", None, "target_unavailable", {"decision": "accept"}),
    ]
    transcript, stream = [], []
    for number, (result, kind, ended, decision) in enumerate(statuses):
        request = assistant(f"m{number}", "r", use(f"t{number}"))
        response = answer(f"t{number}", result, is_error=True)
        camel = {"toolDenialKind": kind, "toolCallEnded": ended, "permissionDecision": decision}
        snake = {"non_execution_kind": kind, "call_ended": ended, "permission_decision": decision}
        transcript += [request, response | camel]
        meta = [{"id": f"t{number}", **snake}]
        stream += [streamed(request), streamed(response) | {"tool_result_meta": meta}]
    for name, lines in (("transcript", transcript), ("stream", stream)):
        log = ea.load(write(tmp_path / f"{name}.jsonl", *lines))
        assert rows(log.tool_calls, "outcome") == ["refused", "refused", "cancelled", "failed"]
        assert "private" not in str(rows(log.events, "message"))


def test_a_plan_sent_back_is_no_refusal(tmp_path):
    request = assistant("m1", "r1", use(tool="ExitPlanMode"))
    log = log_of(tmp_path, request, answer("t1", DECLINED, is_error=True))
    assert rows(log.tool_calls, "outcome", "refused") == [("ok", False)]
    assert rows(log.errors, "step") == []


def test_exit_codes_and_searches_that_find_nothing(tmp_path):
    ended = {"interrupted": False}
    log = log_of(
        tmp_path,
        assistant("m1", "r1", *(use(f"t{n}", command="make") for n in range(4)), use("t4", "Glob")),
        answer("t0", toolUseResult=ended),
        answer("t1", "Exit code 2\nbroken", is_error=True),
        answer("t2", toolUseResult=ended | {"returnCodeInterpretation": "No matches found"}),
        answer("t3", toolUseResult=ended | {"backgroundTaskId": "b1"}),
        answer("t4", "No files found"),
    )
    calls = rows(log.tool_calls, "outcome", "exit_code")
    assert calls == [("ok", 0), ("failed", 2), ("no_match", 1), ("ok", None), ("no_match", None)]


@pytest.mark.parametrize(
    ("call", "duration_ms"),
    [
        (use(tool="Edit"), None),
        (use(command="make"), None),
        (use(command="make", timeout=600_000), 300_000),
        (use(tool="Agent"), 300_000),
    ],
)
def test_a_gap_beyond_the_tools_limit_is_a_wait(tmp_path, call, duration_ms):
    log = log_of(tmp_path, user("Go"), assistant("m1", "r1", call, second=1), answer(second=301))
    assert rows(log.tool_calls, "duration_ms") == [duration_ms]
    assert rows(log.runs, "active_ms") == [1000 + (duration_ms or 0)]


def test_a_scheduled_sleep_is_not_active_time(tmp_path):
    log = log_of(
        tmp_path,
        user("Watch the build"),
        assistant("m1", "r1", text("Later"), second=2),
        line("system", 1800, subtype="scheduled_task_fire"),
        user("Watch the build", isMeta=True, scheduledTaskId="a1", second=1800),
        assistant("m2", "r2", text("It passed"), second=1803),
    )
    assert rows(log.runs, "active_ms", "ending") == [(5000, "finished")]


def test_targets(tmp_path):
    read = use("t1", "Read", file_path="/app/a.py")
    fetch = use("t2", "WebFetch", url="https://example.com/a?key=1")
    log = log_of(tmp_path, assistant("m1", "r1", read, fetch, use("t3", command="ls")))
    assert rows(log.tool_calls, "target") == ["/app/a.py", "https://example.com/a", None]


def test_a_subagents_type_comes_from_any_source(tmp_path):
    def subagent(name, **fields):
        request = assistant(name, "r", use(f"t{name}"), isSidechain=True, agentId=name, **fields)
        write(tmp_path / f"s1/subagents/agent-{name}.jsonl", request)

    start = assistant("m1", "r1", use(tool="Agent", subagent_type="Plan"))
    write(tmp_path / "s1.jsonl", start, answer(toolUseResult={"agentId": "a"}))
    subagent("a")
    subagent("b", attributionAgent="Explore")
    subagent("c")
    write(tmp_path / "s1/subagents/agent-c.meta.json", {"agentType": "reviewer"})
    subagent("d")
    types = dict(rows(ea.load(tmp_path).tool_calls, "agent", "agent_type"))
    assert types == {None: None, "a": "Plan", "b": "Explore", "c": "reviewer", "d": None}


def test_real_outcomes(corpus):
    outcomes = Counter(rows(ea.load(corpus / "claude-code/team").tool_calls, "outcome"))
    assert (outcomes["refused"], outcomes["cancelled"], outcomes["failed"]) == (29, 14, 62)


def test_a_reason_typed_in_an_editor_is_a_refusal_and_stays_out_of_the_cache(tmp_path):
    outcomes = [
        ("2.0.5", "hold on, put my private idea in first", "refused"),
        ("2.0.5", "That failed before, so I prefer my private idea", "refused"),
        ("2.0.5", "lieber meine private idea", "refused"),
        ("2.0.5", "zsh: killed make", "failed"),
        ("2.0.5", "Could not reach the server", "failed"),
        ("2.0.5", "On branch main\nnothing to commit", "failed"),
        ("2.0.5", "File does not exist.", "failed"),
        ("2.0.42", "Shell a1 is not running", "failed"),
        ("2.0.42", "Exit code 1", "failed"),
        ("2.1.17", "The page is still loading", "failed"),
    ]
    lines = []
    for number, (version, result, _) in enumerate(outcomes):
        lines.append(assistant(f"m{number}", "r", use(f"t{number}", command="make")))
        lines.append(answer(f"t{number}", result, is_error=True) | {"version": version})
    log = log_of(tmp_path, *lines)
    assert rows(log.tool_calls, "outcome") == [outcome for _, _, outcome in outcomes]
    assert "private idea" not in log.events.to_pandas().to_csv()
    assert outcomes[0][1] in ea.interruptions(log).table["said"].tolist()


def test_arguments_nested_to_any_depth_leave_the_other_calls(tmp_path):
    lines = []
    for depth in range(1, 1200):
        call = json.dumps(assistant(f"m{depth}", "r", use(f"t{depth}", deep="@")))
        lines.append(call.replace('"@"', "[" * depth + "]" * depth) + "\n")
    (tmp_path / "deep.jsonl").write_text("".join(lines))
    log = ea.load(tmp_path / "deep.jsonl")
    assert log.tool_calls.count().execute() >= 490
    assert set(rows(log.problems, "code")) <= {"too_deep"}
