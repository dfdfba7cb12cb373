"""What holds for each of OpenCode, Gemini CLI, Copilot CLI, Pi and `codex exec --json`."""

import json

import pytest

import episodic_analysis as ea
from episodic_analysis.schema import TOKENS
from tests.builders.agent_logs import SESSIONS, opencode_session, opencode_store
from tests.logs import log_of, rows, write

# 200 input tokens at $1 a million, 100 cached at $0.10, and 20 of output at $5.
COST = 0.00031


def texts(log, field):
    events = log.events.order_by("run_id", "step").to_pyarrow().to_pylist()
    return [text[field] for text in log.origin.texts(events) if text.get(field)]


@pytest.fixture(scope="module")
def every_format(tmp_path_factory):
    """Each log is there twice, once as a copy that was taken while it grew."""
    folder = tmp_path_factory.mktemp("agents")
    for name, records in SESSIONS.items():
        write(folder / f"{name}.txt", *records)
        write(folder / f"{name}.txt.early", *records[:5])
    return ea.load(folder)


@pytest.mark.parametrize("source", SESSIONS)
def test_one_run(every_format, source):
    log = every_format.where(source=source)
    (run,) = log.runs.to_pyarrow().to_pylist()
    has_requests = source != "codex-exec"
    assert (run["ending"], run["counted"]) == ("finished", True)
    assert run["llm_calls"] == (2 if has_requests else None)
    assert run["cost_usd"] == (pytest.approx(COST) if has_requests else None)
    assert run["cost_complete"] is has_requests
    spend = log.spend.to_pandas()
    assert [spend[name].sum() for name in TOKENS] == [200, 100, 0, 20]
    assert rows(log.tool_calls, "command", "outcome", "exit_code") == [("make", "failed", 2)]
    assert "no rule" in rows(log.errors, "message")[0]
    assert texts(log, "prompt") == (["build it"] if has_requests else [])
    assert texts(log, "reply") == ["it is broken"]


@pytest.mark.parametrize("source", [name for name in SESSIONS if name != "codex-exec"])
def test_a_replay_has_the_conversation(every_format, source):
    log = every_format.where(source=source)
    messages = log.run(rows(log.runs, "run_id")[0]).replay().messages()
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    assert json.loads(messages[1]["tool_calls"][0]["function"]["arguments"]) == {"command": "make"}
    assert "no rule" in messages[2]["content"]
    sizes = rows(
        log.events.filter(log.events.event.isin(["user_message", "llm_call"])), "text_chars"
    )
    assert sizes == [len("build it"), len('{"command":"make"}'), len("it is broken")]


def test_an_archive_keeps_the_figures_and_the_text(every_format, tmp_path):
    archive = ea.Archive(tmp_path, key=bytes(32))
    for _ in range(2):
        archive.add(every_format)
    columns = ("run_id", "llm_calls", "tool_errors", "cost_usd", "cost_complete", "steps")
    restored = ea.load(tmp_path, key=bytes(32))
    assert rows(restored.runs, *columns) == rows(every_format.runs, *columns)
    assert texts(restored, "result") == texts(every_format, "result")


def test_titles(tmp_path):
    write(tmp_path / "pi.jsonl", *SESSIONS["pi"], {"type": "session_info", "name": "Named"})
    write(tmp_path / "gemini.jsonl", *SESSIONS["gemini"], {"$set": {"summary": "Summed up"}})
    write(tmp_path / "copilot.jsonl", *SESSIONS["copilot"])
    untitled = opencode_session(session="ses_2", title="New session - 2026-06-01T12:00:00.000Z")
    for message in untitled["messages"]:
        message["info"]["time"]["created"] += 1
    opencode_store(tmp_path / "opencode.db", opencode_session(), untitled).close()
    assert ea.load(tmp_path).titles().to_dict() == {
        "pi-1": "Named",
        "gemini-1": "Summed up",
        "copilot-1": "build it",
        "ses_1": "Build",
        "ses_2": "build it",
    }


def test_a_bad_field_is_reported_and_the_rest_is_kept(tmp_path):
    records = json.loads(json.dumps(SESSIONS["pi"]))
    records[2]["message"]["model"] = ["a list"]
    log = log_of(tmp_path, *records)
    assert rows(log.problems, "line", "code") == [(3, "bad_field")]
    assert rows(log.runs, "llm_calls", "tool_calls") == [(2, 1)]


def test_real_outcomes_and_a_real_session_in_two_formats(corpus):
    folder = corpus / "opencode"
    log = ea.load([folder / "katas", folder / "store"]).with_outcomes(folder / "katas-outcomes.csv")
    assert sorted(rows(log.runs, "status")) == ["failed", "failed", "succeeded", "unknown"]
    shared = "ses_19c2125b8ffe7zyDXktcCHSKIZ"
    alone = ea.load(folder / "katas")
    assert log.run(shared).about["steps"] == alone.run(shared).about["steps"]
