"""Codex's code mode, in which a script makes the calls."""

import pytest

from episodic_analysis.formats.codex import rollout
from tests.formats.codex.test_rollout import call, count, item, meta, notice, output, reply, timed
from tests.formats.test_chat import check_odd_values
from tests.logs import log_of, rows

COMPLETED = "Script completed\nWall time 9.0 seconds\nOutput:\n"
FAILED = "Script failed\nWall time 9.0 seconds\nOutput:\nScript error:\n"
REJECTED = 'exec_command failed: CreateProcess { message: "Rejected(\\"rejected by user\\")" }'
PROMPT = notice("item_completed", item={"type": "UserMessage", "content": [{"text": "Go."}]})


def thread(folder, *lines, history_mode="paginated"):
    return log_of(folder, *timed(meta("t", history_mode=history_mode), *lines))


def script(*ends, prints=COMPLETED):
    source = "await tools.exec_command({cmd})"
    start = item("custom_tool_call", call_id="s", name="exec", input=source)
    return [start, count(9, 9), *ends, item("custom_tool_call_output", call_id="s", output=prints)]


def end(kind, id="exec-1", **fields):
    return notice("item_completed", item={"type": kind, "id": id, **fields})


def command(text, exit_code, id="exec-1", **fields):
    status = "completed" if exit_code == 0 else "failed"
    words = ["/bin/bash", "-lc", text]
    return end("CommandExecution", id, command=words, exit_code=exit_code, status=status, **fields)


MCP_FAILURE = {"content": [{"type": "text", "text": "No such item"}], "isError": True}
EVERY_KIND = [
    command("pytest", 1, aggregated_output="ImportError: no app", duration={"secs": 7}),
    end("McpToolCall", "exec-2", server="a-b", tool="stock", status="failed", result=MCP_FAILURE),
    end("FileChange", "exec-3", changes={"a.py": {"type": "add"}}, status="completed"),
    end("ImageView", "exec-4", path="file:///my%20chart.png"),
    end("CollabAgentToolCall", "exec-5", tool="wait", status="completed"),
    end("AgentMessage", "exec-6"),
    command("ls", 0, "typed", source="user_shell"),
]


def test_each_call_in_a_script_is_a_call(tmp_path):
    log = thread(tmp_path, PROMPT, *script(*EVERY_KIND))
    assert rows(log.tool_calls, "tool", "command", "target", "outcome", "parent_call_id") == [
        ("exec", None, None, "ok", None),
        ("exec_command", "pytest", None, "failed", "s"),
        ("mcp__a_b__stock", None, None, "failed", "s"),
        ("apply_patch", None, "a.py", "ok", "s"),
        ("view_image", None, "/my chart.png", "ok", "s"),
        ("wait_agent", None, None, "ok", "s"),
    ]
    assert rows(log.errors, "message") == ["ImportError: no app", "No such item"]
    assert rows(log.tool_calls, "duration_ms")[:2] == [None, 7000]


def test_a_replay_has_only_what_the_model_saw(tmp_path):
    log = thread(tmp_path, PROMPT, *script(*EVERY_KIND))
    messages = log.run("t").replay().messages()
    assert [message["content"] for message in messages] == ["Go.", None, COMPLETED]


@pytest.mark.parametrize(
    ("ends", "prints", "outcomes"),
    [
        ([], FAILED + "TypeError: x is not a function", ["failed"]),
        ([], FAILED + REJECTED, ["refused"]),
        ([command("rm a", None)], FAILED + REJECTED, ["cancelled", "refused"]),
        ([command("rm a", None)], COMPLETED + REJECTED, ["ok", "refused"]),
        ([command("ls", 0)], "aborted by user after 1.0s", ["cancelled", "ok"]),
    ],
)
def test_a_script_that_stops(tmp_path, ends, prints, outcomes):
    log = thread(tmp_path, PROMPT, *script(*ends, prints=prints))
    assert rows(log.tool_calls, "outcome") == outcomes


def test_a_script_that_is_continued_later(tmp_path):
    running = script(prints="Script running with cell ID 1\nWall time 0.1 seconds\nOutput:\n")
    waits = (call("w", "wait", cell_id="1"), command("make", 2), output("w", COMPLETED))
    log = thread(tmp_path, PROMPT, *running, *waits)
    assert rows(log.tool_calls, "tool", "outcome") == [
        ("exec", None),
        ("wait", "ok"),
        ("exec_command", "failed"),
    ]


def test_a_server_that_codex_kills_on_exit_did_not_fail(tmp_path):
    done = (reply("Done."), count(18, 9), notice("task_complete"))
    log = thread(tmp_path, PROMPT, *script(), *done, command("npm start", -1, duration={"secs": 9}))
    assert rows(log.tool_calls, "outcome", "duration_ms")[1] == ("cancelled", None)
    assert rows(log.runs, "ending", "tool_errors") == [("finished", 0)]
    assert rows(log.problems, "message") == []


@pytest.mark.parametrize(
    ("printed", "outcome"),
    [
        ('{"chunk_id":"a","exit_code":2,"output":"no"}', "failed"),
        ('{"chunk_id":"a","exit_code":0,"output":"yes"}', "ok"),
        ("no", None),
    ],
)
def test_without_end_records_a_script_is_judged_by_what_it_printed(tmp_path, printed, outcome):
    log = thread(tmp_path, *script(prints=COMPLETED + printed), history_mode="legacy")
    assert rows(log.tool_calls, "outcome") == [outcome]


def test_odd_values(tmp_path):
    started = EVERY_KIND[0] | {"payload": EVERY_KIND[0]["payload"] | {"started_at_ms": 10**12}}
    check_odd_values(rollout.READER, tmp_path, timed(meta("t"), *script(started, *EVERY_KIND[1:4])))
