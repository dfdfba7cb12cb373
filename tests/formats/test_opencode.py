import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodic_analysis as ea
from tests.builders.agent_logs import (
    MODEL,
    OPENCODE_TOKENS,
    ms,
    opencode_export,
    opencode_prompt,
    opencode_reply,
    opencode_session,
    opencode_store,
    opencode_tool,
    refusals,
)
from tests.logs import log_of, rows, write


def version_2_reply(second):
    state = {"status": "completed", "input": {"command": "make"}, "metadata": {"exit": 1}}
    time = {"created": ms(second), "ran": ms(second + 1), "completed": ms(second + 3)}
    tool = {"type": "tool", "id": "c2", "name": "shell", "state": state, "time": time}
    fields = {"model": {"id": MODEL}, "tokens": OPENCODE_TOKENS, "cost": 1, "content": [tool]}
    return {"time": {"created": ms(second)}, **fields}


def test_reasoning_is_counted_once_in_every_version(tmp_path):
    cases = [("1.3.15", {}, 6), ("1.3.16", {}, 10), ("1.3.15", {"total": 160}, 10)]
    exports = [
        opencode_export(opencode_reply(n, tokens=OPENCODE_TOKENS | total), version=version)
        for n, (version, total, _) in enumerate(cases)
    ]
    assert rows(log_of(tmp_path, *exports).llm_calls, "output_tokens") == [c[2] for c in cases]


def test_a_fork_pays_only_for_what_it_added(tmp_path):
    fork = opencode_session(session="ses_0", time={"created": ms(60)})
    fork["messages"] += [opencode_prompt(61, "again"), opencode_reply(62)]
    log = log_of(tmp_path, fork, opencode_session())
    assert rows(log.runs, "run_id", "llm_calls", "steps") == [("ses_0", 1, 3), ("ses_1", 2, 6)]


def test_a_subagent_and_an_interruption_that_stops_both(tmp_path):
    aborted = {"name": "MessageAbortedError", "data": {"message": "Aborted"}}
    state = {"status": "error", "error": "Tool execution aborted"}
    task = opencode_tool("task", metadata={"sessionId": "ses_2"}, **state)
    parent = opencode_export(opencode_reply(2, task, error=aborted))
    child = opencode_reply(2.6, agent="explore", error=aborted)
    assert rows(log_of(tmp_path, parent).runs, "cost_gap") == ["a subagent's log is missing"]
    log = log_of(tmp_path, parent, opencode_export(child, session="ses_2", parentID="ses_1"))
    assert rows(log.spend, "agent_type", "cost_gap") == [(None, None), ("explore", None)]
    assert rows(log.events.filter(log.events.interrupted), "outcome") == ["cancelled"]


def test_outcomes_and_durations(tmp_path):
    feedback = "The user rejected permission to use this specific tool call with: private words"
    tools = [
        opencode_tool("read", output="text"),
        opencode_tool("bash", metadata={"exit": 0}),
        opencode_tool("edit", status="error", error=feedback),
        opencode_tool("edit", status="error", error="The user has specified a rule which prevents"),
        opencode_tool("invalid", input={"error": "Model tried to call unavailable tool 'x'"}),
    ]
    parts = [tool | {"callID": str(n)} for n, tool in enumerate(tools)]
    failure = {"name": "APIError", "data": {"message": "Overloaded", "statusCode": 529}}
    replies = [opencode_reply(2, *parts), opencode_reply(5, tokens=None, error=failure)]
    log = log_of(tmp_path, opencode_export(*replies))
    assert rows(log.tool_calls, "outcome", "rejected") == [
        ("ok", None),
        ("ok", None),
        ("refused", None),
        ("refused", None),
        ("failed", "unknown_tool"),
    ]
    assert rows(log.tool_calls, "duration_ms")[:2] == [500, None]
    assert refusals(log) == ["person", "rule"]
    assert "private" not in str(rows(log.events, "message"))
    assert rows(log.runs, "ending") == ["api_error"]
    assert rows(log.errors, "http_status")[-1] == 529


def test_a_store_in_use_is_read_as_it_grows_and_counts_once(tmp_path):
    path = tmp_path / "opencode.db"
    with closing(opencode_store(path, opencode_session())) as writer:
        write(tmp_path / "export.json", json.dumps(opencode_session(), indent=2))
        log = ea.load(path)
        later = opencode_export(opencode_reply(9), session="ses_2")
        opencode_store(path, later).close()
        writer.execute("BEGIN IMMEDIATE")
        writer.execute("DELETE FROM message")
        assert rows(ea.load(tmp_path).runs, "llm_calls") == [2, 1]
        assert log.run("ses_1").replay().messages()[0]["content"] == "build it"


def test_only_session_tables_are_read_and_nothing_is_written(tmp_path, monkeypatch):
    with closing(opencode_store(path := tmp_path / "renamed.sqlite", opencode_session())) as writer:
        writer.execute("CREATE TABLE credential (token)")
    before, read, connect = path.read_bytes(), set(), sqlite3.connect

    def note(action, table, *_):
        read.add(table if action == sqlite3.SQLITE_READ else "session")
        return sqlite3.SQLITE_OK

    def watched(*args, **options):
        database = connect(*args, **options)
        database.set_authorizer(note)
        return database

    monkeypatch.setattr(sqlite3, "connect", watched)
    assert rows(ea.load(tmp_path).runs, "llm_calls") == [2]
    assert read == {"sqlite_master", "session", "message", "part"}
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_version_2_continues_a_migrated_session(tmp_path):
    with closing(opencode_store(tmp_path / "opencode.db", opencode_session())) as database:
        database.execute("CREATE TABLE session_v2 AS SELECT * FROM session")
        for seq, second in enumerate((4, 10)):  # the first is a copy
            row = [seq, ms(second), json.dumps(version_2_reply(second))]
            database.execute(
                "INSERT INTO session_message VALUES ('ses_1', 'assistant', ?, ?, ?)", row
            )
    write(tmp_path / "export.json", opencode_export(version_2_reply(10) | {"type": "assistant"}))
    log = ea.load(tmp_path)
    assert rows(log.runs, "llm_calls", "cost_usd") == [(3, pytest.approx(1.00031))]
    assert rows(log.tool_calls, "exit_code", "duration_ms") == [(2, None), (1, 2000)]


def test_a_locked_store_is_named_and_read_once_it_is_free(tmp_path, monkeypatch):
    path, connect = tmp_path / "opencode.db", sqlite3.connect
    with closing(opencode_store(path, opencode_session(), journal="delete")) as writer:
        monkeypatch.setattr(sqlite3, "connect", lambda *a, **k: connect(*a, **k | {"timeout": 0}))
        writer.execute("BEGIN EXCLUSIVE")
        with pytest.raises(ea.EpisodicError, match=r"(?s)opencode\.db.*locked"):
            ea.load(path)
        writer.execute("ROLLBACK")
        assert rows(ea.load(path).runs, "llm_calls") == [2]


def test_a_cut_off_store_is_named(tmp_path):
    opencode_store(path := tmp_path / "opencode.db", opencode_session()).close()
    path.write_bytes(path.read_bytes()[:6000])
    with pytest.raises(ea.EpisodicError, match=r"(?s)opencode\.db.*cut off or damaged"):
        ea.load(path)


@given(st.randoms(use_true_random=True))
def test_a_damaged_store_never_crashes(tmp_path_factory, chance):
    folder = tmp_path_factory.mktemp("store")
    write(folder / "intact.json", opencode_session(session="ses_0"))
    opencode_store(path := folder / "opencode.db", opencode_session()).close()
    data = bytearray(path.read_bytes())
    used = [at for at, byte in enumerate(data) if byte and at > 100]
    for at in chance.sample(used, 5):
        data[at] = chance.randrange(256)
    path.write_bytes(data)
    assert "ses_0" in rows(ea.load(folder, cache=False).runs, "run_id")


@pytest.mark.parametrize("between", ["\n", ""])
def test_an_export_saved_with_its_standard_error(tmp_path, between):
    text = f"Exporting session: ses_1{between}{json.dumps(opencode_session(), indent=2)}"
    log = ea.load(write(tmp_path / "export.json", text))
    assert rows(log.runs, "llm_calls") == [2]
    assert rows(log.files, "lines", "rejected") == [(text.count("\n") + 1, len(between))]


def test_odd_spellings_are_read_or_reported(tmp_path):
    replies = [
        opencode_reply(2, opencode_tool(metadata={"exit": "2"})),
        opencode_reply(4, role="AI"),
    ]
    log = log_of(tmp_path, opencode_export(*replies))
    assert (rows(log.tool_calls, "exit_code"), rows(log.problems, "code")) == ([2], ["bad_field"])
