import episodic_analysis as ea
from tests.builders.agent_logs import exec_item, exec_session, refusals
from tests.builders.examples import RECORDS
from tests.logs import assert_same_tables, log_of, rows, write


def test_a_rollout_replaces_the_capture_of_its_thread(tmp_path):
    rollout = ea.load(write(tmp_path / "rollout.jsonl", *RECORDS["codex"]))
    write(tmp_path / "capture.txt", *exec_session("thread"))
    assert_same_tables(rollout, ea.load(tmp_path), names=("runs", "spend", "tool_calls"))


def test_a_resumed_thread_has_all_its_calls_and_its_last_total(tmp_path):
    write(tmp_path / "b.txt", *exec_session())
    write(tmp_path / "a.txt", *exec_session(turns=2))
    log = ea.load(tmp_path)
    assert rows(log.runs, "tool_calls") == [2]
    assert rows(log.spend, "input_tokens", "output_tokens") == [(400, 40)]


def test_other_items_and_a_failed_turn(tmp_path):
    log = log_of(
        tmp_path,
        exec_session()[0],
        exec_item(0, "error", message="only a warning"),
        exec_item(1, "file_change", changes=[{"path": "a.py", "kind": "add"}], status="completed"),
        exec_item(2, "mcp_tool_call", server="docs", tool="find", status="failed"),
        exec_item(3, "command_execution", command="rm x", status="declined"),
        exec_item(4, "todo_list", items=[]),
        {"type": "turn.failed", "error": {"message": "out of quota"}},
    )
    assert rows(log.tool_calls, "tool", "outcome", "target") == [
        ("apply_patch", "ok", "a.py"),
        ("mcp__docs__find", "failed", None),
        ("exec_command", "refused", None),
    ]
    assert refusals(log) == ["rule"]
    assert rows(log.runs, "ending", "cost_usd") == [("api_error", None)]


def test_an_archive_joins_captures_that_are_added_one_by_one(tmp_path):
    archive = ea.Archive(tmp_path / "archive")
    archive.add(log_of(tmp_path, *exec_session()))
    archive.add(log_of(tmp_path, *exec_session(turns=2), exec_item(3, "agent_message")))
    restored = ea.load(tmp_path / "archive")
    assert rows(restored.runs, "tool_calls") == [2]
    assert rows(restored.spend, "input_tokens") == [400]
