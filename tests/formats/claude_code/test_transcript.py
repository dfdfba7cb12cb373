import json
from collections import Counter
from datetime import date
from pathlib import Path

import pytest
from ibis import _

import episodic_analysis as ea
from episodic_analysis.formats.claude_code.transcript import READER
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import TOKENS
from tests.builders.claude_logs import answer, assistant, line, text, use, user
from tests.logs import log_of, rows, write

CALL = "toolu_01AbCdEfGhIjKlMnOpQrStUv"
REFUSAL = "The user doesn't want to proceed with this tool use. They said: use my private branch"


def tokens(input_tokens, output=0):
    return {"input_tokens": input_tokens, "output_tokens": output}


def read(*records):
    """The reader's own events, with their text."""
    lines = enumerate((json.dumps(record).encode() for record in records), 1)
    return list(READER.read(Source(Path("s1.jsonl"), lines, text=True)))


def failure(message, **fields):
    return assistant(
        "x", None, text(message), model="<synthetic>", isApiErrorMessage=True, **fields
    )


def test_the_lines_of_one_response_are_one_call_with_its_largest_counts(tmp_path):
    log = log_of(
        tmp_path,
        assistant(usage=tokens(10, 4)),
        assistant("m1", "r1", use(), usage=tokens(10, 4)),
        assistant(usage=tokens(10, 120)),
    )
    assert rows(log.llm_calls, "input_tokens", "output_tokens") == [(10, 120)]
    assert rows(log.tool_calls, "tool") == ["Bash"]


def test_a_gateways_ids_can_recur_between_conversations(tmp_path):
    for session, input_tokens, copies in (("s1", 100, 2), ("s2", 200, 1)):
        request = assistant("m1", None, use("call_0"), usage=tokens(input_tokens), session=session)
        write(tmp_path / f"{session}.jsonl", *[request] * copies, answer("call_0", session=session))
    log = ea.load(tmp_path)
    assert rows(log.llm_calls, "input_tokens") == [100, 200]
    assert rows(log.tool_calls, "run_id", "is_error") == [("s1", False), ("s2", False)]


def test_a_gateways_call_ids_can_recur_within_a_conversation(tmp_path):
    log = log_of(
        tmp_path,
        assistant("m1", None, use("call_0")),
        answer("call_0", is_error=True),
        assistant("m2", None, use("call_0")),
        answer("call_0"),
    )
    assert rows(log.tool_calls, "is_error") == [True, False]


def test_copied_history_counts_once(tmp_path):
    def history(**fields):
        request = assistant("m1", "r1", use(CALL), usage=tokens(100), **fields)
        return request, answer(CALL, **fields)

    write(tmp_path / "s1.jsonl", *history())
    later = assistant("m2", "r2", usage=tokens(50), session="s2", second=9)
    write(tmp_path / "s2.jsonl", *history(session="s2"), later)
    write(tmp_path / "agent-a.jsonl", assistant("m1", "r9", usage=tokens(100), isSidechain=True))
    log = ea.load(tmp_path)
    assert rows(log.llm_calls, "run_id", "input_tokens") == [("s1", 100), ("s2", 50)]
    assert rows(log.tool_calls, "run_id") == ["s1"]


def test_subagents_in_folders_belong_to_their_parent(tmp_path):
    below = tmp_path / "s1/subagents"
    write(tmp_path / "s1.jsonl", assistant("m1", usage=tokens(100)))
    write(below / "agent-a.jsonl", assistant("m2", usage=tokens(200), second=1))
    write(below / "agent-a.meta.json", {"agentType": "Explore", "toolUseId": "t1"})
    write(below / "workflows/w1/agent-b.jsonl", assistant("m3", usage=tokens(400), second=2))
    write(below / "workflows/w1/journal.jsonl", {"type": "started", "agentId": "b"})
    write(tmp_path / "empty.jsonl")
    log = ea.load(tmp_path)
    assert rows(log.runs, "run_id") == ["s1"]
    assert rows(log.llm_calls, "agent", "input_tokens") == [(None, 100), ("a", 200), ("b", 400)]
    assert rows(log.problems, "code") == []


def test_inline_and_nested_subagents_count_once(tmp_path):
    nested = assistant("m3", usage=tokens(400), second=2)
    log = log_of(
        tmp_path,
        assistant("m1", "r1", use(tool="Task", subagent_type="Explore"), usage=tokens(100)),
        assistant("m2", usage=tokens(200), isSidechain=True, second=1),
        line("progress", data={"type": "agent_progress", "agentId": "b", "message": nested}),
        line("progress", data={"type": "mcp_progress", "message": "working"}),
        answer(second=3, toolUseResult={"totalTokens": 600, "usage": tokens(600)}),
    )
    calls = rows(log.llm_calls, "agent", "input_tokens")
    assert calls == [(None, 100), ("sidechain", 200), ("b", 400)]
    assert rows(log.tool_calls, "command") == ["Explore"]


def test_output_is_a_lower_bound_until_a_line_has_a_stop_reason(tmp_path):
    log = log_of(
        tmp_path,
        assistant("m1", "r1", text("word " * 500), usage=tokens(10, 1), stop=None),
        assistant("m2", stop=None),
        assistant("m2"),
    )
    assert rows(log.llm_calls, "output_is_lower_bound") == [True, False]


SPLIT = {"ephemeral_5m_input_tokens": 40_000, "ephemeral_1h_input_tokens": 60_000}


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        (tokens(0) | {"cache_creation_input_tokens": 100_000, "cache_creation": SPLIT}, 0.51),
        (tokens(0) | {"cache_creation": SPLIT}, 0.51),
        (tokens(250_000, 1000), 1.5225),
        (tokens(200_000), 0.60),
        (tokens(200_001), 1.200006),
        (tokens(0) | {"server_tool_use": {"web_search_requests": 3}}, 0.03),
    ],
)
def test_prices(tmp_path, usage, cost):
    log = log_of(tmp_path, assistant(usage=usage))
    assert rows(log.runs, "cost_usd") == [pytest.approx(cost, abs=1e-9)]


def test_fast_mode_is_passed_on():
    events = read(assistant(usage={"speed": "fast"}), assistant(usage={"speed": "standard"}))
    assert [event.speed for event in events] == ["fast", None]


def test_an_unknown_model_is_unpriced(tmp_path):
    log = log_of(
        tmp_path,
        assistant("m1", usage=tokens(100_000)),
        assistant("m2", usage=tokens(100_000), model="acme-unreleased-1"),
    )
    assert rows(log.llm_calls, "cost_usd") == [pytest.approx(0.30), None]
    assert rows(log.runs, "cost_usd", "cost_complete") == [(pytest.approx(0.30), False)]


def test_days_are_in_the_users_zone(tmp_path):
    call = assistant(timestamp="2026-03-01T03:30:00Z")
    log = log_of(tmp_path, call, tz="America/Los_Angeles")
    [day] = ea.cost_breakdown(log, by="day").table["day"]
    assert date.fromisoformat(str(day)[:10]) == date(2026, 2, 28)


def test_an_advisors_iteration_is_a_call_of_its_own(tmp_path):
    advice = tokens(700) | {"type": "advisor_message", "model": "claude-opus-4-6"}
    usage = tokens(10) | {"iterations": [tokens(10) | {"type": "message"}, advice]}
    log = log_of(tmp_path, assistant(usage=usage), assistant(usage=usage))
    calls = rows(log.llm_calls, "model", "input_tokens")
    assert sorted(calls) == [("claude-opus-4-6", 700), ("claude-sonnet-4-5", 10)]
    assert rows(log.runs, "turns", "ending") == [(1, "finished")]


def test_a_tools_own_duration_wins_over_the_gap(tmp_path):
    log = log_of(
        tmp_path,
        assistant("m1", "r1", *(use(f"t{n}") for n in range(5))),
        answer("t0", second=7, toolUseResult="done"),
        answer("t1", second=8, toolUseResult={"durationMs": 40}),
        answer("t2", second=9, toolUseResult={"durationSeconds": 1.5}),
        answer("t3", second=10, toolUseResult={"durationMs": {"any": "shape"}}),
    )
    calls = rows(log.tool_calls.order_by("call_id"), "call_id", "duration_ms", "is_error")
    assert sorted(calls) == [
        ("t0", 7000, False),
        ("t1", 40, False),
        ("t2", 1500, False),
        ("t3", 10_000, False),
        ("t4", None, None),
    ]
    assert rows(log.problems, "code") == []


def test_a_refusal_is_not_a_failure(tmp_path):
    log = log_of(
        tmp_path,
        assistant("m1", "r1", use("t1", command="cd a && go test ./... | tail")),
        answer("t1", [text("Exit code 1\nok\npanic: nil map")], is_error=True),
        assistant("m2", "r2", use("t2", command="git push")),
        answer("t2", REFUSAL, is_error=True),
    )
    calls = rows(log.tool_calls, "command", "piped", "is_error", "refused")
    assert calls == [("go test", True, True, False), ("git push", False, True, True)]
    messages = [message for message in rows(log.events, "message") if message]
    assert messages == ["panic: nil map", "The user declined the call."]


def test_waits_for_a_person_are_not_active_time(tmp_path):
    log = log_of(
        tmp_path,
        user("Go"),
        assistant("m1", "r1", use("t1", "AskUserQuestion"), second=1),
        answer("t1", 'User has answered your questions: "Which?"="A"', second=100),
        assistant("m2", "r2", use("t2"), second=102),
        answer("t2", REFUSAL, is_error=True, second=200),
        user("Try again", second=300),
        assistant("m3", "r3", text("Done"), second=304),
        line("system", 400, subtype="compact_boundary", compactMetadata={"trigger": "manual"}),
        user("Warmup", isSidechain=True, agentId="a", second=500),
        assistant("m4", isSidechain=True, agentId="b", parentUuid=None, second=600),
    )
    assert rows(log.runs, "active_ms") == [7000]


def test_results_are_whole_or_marked():
    image = [text("see"), {"type": "image", "source": {"data": "AAAA"}}]
    events = read(
        answer(content=image),
        answer(content="12→ ... [9 lines truncated] ..."),
        answer(content="a\n\n... [900 characters truncated] ...\n\nz"),
        answer(content="<persisted-output>\nOutput too large"),
        answer(content="start", toolUseResult={"persistedOutputPath": "/tmp/out.txt"}),
    )
    assert events[0].result == image
    assert [event.truncated for event in events] == [False, False, True, True, True]


def test_text_is_read_on_request():
    thought = {"type": "thinking", "thinking": "Hmm", "signature": "x"}
    prompt, call, tool, skill, queued = read(
        user("Go"),
        assistant("m1", "r1", thought, text("On it"), use(command="ls")),
        user([text("How to test")], isMeta=True, sourceToolUseID="t1"),
        line("attachment", attachment={"type": "queued_command", "prompt": "And lint"}),
    )
    assert (prompt.prompt, skill.prompt, queued.prompt) == ("Go", "How to test", "And lint")
    assert (call.reasoning, call.reply, tool.args) == ("Hmm", "On it", {"command": "ls"})
    assert (prompt.waited, skill.waited, queued.waited) == (True, False, None)


def test_retries_and_api_failures_are_errors_and_not_calls(tmp_path):
    overloaded = {"status": 529, "error": {"type": "error", "error": {"message": "Overloaded"}}}
    log = log_of(
        tmp_path,
        line("system", subtype="api_error", error=overloaded),
        line("system", subtype="api_error", error={"cause": {"code": "ECONNRESET"}}),
        failure("API Error: 500 Internal"),
        failure("No such model", apiErrorStatus=404),
    )
    assert rows(log.events, "event", "level", "http_status", "message") == [
        ("error", "WARN", 529, "Retried: HTTP 529: Overloaded"),
        ("error", "WARN", None, "Retried: ECONNRESET"),
        ("error", "ERROR", 500, "API Error: 500 Internal"),
        ("error", "ERROR", 404, "No such model"),
    ]


def test_a_compaction_without_its_size_after_saves_an_unknown_amount(tmp_path):
    sizes = ({"preTokens": 900, "postTokens": 200}, {"preTokens": 900})
    lines = (line("system", subtype="compact_boundary", compactMetadata=size) for size in sizes)
    assert rows(log_of(tmp_path, *lines).events, "tokens_saved") == [700, None]


def test_endings(tmp_path):
    def reply(*blocks, **fields):
        return assistant("m1", None, *blocks, **fields)

    afterwards = [
        user("Caveat: The messages below were generated by the user", isMeta=True),
        user("<command-name>/exit</command-name>"),
        user("<local-command-stdout>Bye</local-command-stdout>"),
        user("<bash-input>ls</bash-input>"),
        user("This conversation is continued", isCompactSummary=True),
        assistant("x", None, text("No response requested."), model="<synthetic>"),
        {"type": "last-prompt", "lastPrompt": "Go"},
    ]
    runs = {
        "finished-then-local": [reply(text("Done")), *afterwards],
        "finished-old": [reply(text("Done"), stop=None)],
        "finished-recovered": [failure("API Error: 500"), reply(text("Done"))],
        "api_error-last": [reply(text("Done")), user("More"), failure("API Error: 500")],
        "cut_off-in-a-call": [reply(text("Next"), stop=None), reply(use(), stop=None)],
        "cut_off-too-long": [reply(text("And"), stop="max_tokens")],
        "cut_off-by-hand": [reply(text("I"), stop=None), user("[Request interrupted by user]")],
    }
    for name, lines in runs.items():
        write(tmp_path / f"{name}.jsonl", *(record | {"sessionId": name} for record in lines))
    endings = dict(rows(ea.load(tmp_path).runs, "run_id", "ending"))
    assert endings == {name: name.partition("-")[0] for name in runs}


def test_file_order_wins_over_a_clock_that_runs_backwards(tmp_path):
    log = log_of(tmp_path, assistant("m1", second=9), assistant("m2", second=1))
    assert rows(log.llm_calls, "line") == [1, 2]


def test_labels_are_the_first_values(tmp_path):
    log = log_of(
        tmp_path,
        user("Go", cwd="/app", gitBranch="", version="2.1.0"),
        assistant(cwd="/app/src", gitBranch="main", version="2.1.0"),
    )
    assert rows(log.runs, "cwd", "git_branch", "version") == [("/app", "main", "2.1.0")]


@pytest.mark.parametrize(
    ("record", "recognised"),
    [
        ({"type": "summary", "summary": "A fix", "leafUuid": "u1"}, True),
        ({"type": "file-history-snapshot", "messageId": "u1", "snapshot": {}}, True),
        ({"type": "user", "sessionId": "s1", "message": {}}, True),
        ({"type": "summary", "sessionId": "s1"}, False),
        ({"type": "tool_call", "sessionId": "s1"}, False),
        ({"type": "user", "session_id": "s1", "message": {}}, False),
        ({"type": ["user"]}, False),
    ],
)
def test_recognition(record, recognised):
    assert READER.recognises(record) is recognised


@pytest.fixture(scope="module")
def katas(corpus):
    return ea.load(corpus / "claude-code/katas")


@pytest.mark.parametrize("folder", ["claude-code/katas", "claude-code/projects"])
def test_real_totals(corpus, folder):
    expected = json.loads((corpus / "expected.json").read_text())[folder]
    log = ea.load(corpus / folder)
    found = {name: log.spend[name].sum().execute() for name in TOKENS}
    found["cost_usd"] = round(log.spend.cost_usd.sum().execute(), 4)
    found["llm_calls"] = log.llm_calls.count().execute()
    found["tool_calls"] = log.tool_calls.count().execute()
    found["tool_errors"] = log.tool_calls.filter(_.is_error).count().execute()
    assert found == {name: expected[name] for name in found}
    assert rows(log.problems, "file", "line", "message") == []


def test_real_outcomes(corpus, katas):
    log = katas.with_outcomes(corpus / "claude-code/katas-outcomes.csv")
    assert Counter(rows(log.runs, "status")) == {"succeeded": 54, "failed": 24}


def test_a_real_recurring_error_has_one_signature(katas):
    ignored = katas.errors.filter(_.message.contains("ERR_PNPM_IGNORED_BUILDS"))
    assert list(Counter(rows(ignored, "signature")).values()) == [6]


def test_real_lines_give_the_same_events_with_text_and_one_at_a_time(corpus):
    def events(path, lines, **options):
        found = READER.read(Source(path, lines, **options))
        return [(e.event, e.uid, e.agent, e.truncated, e.message, e.ending) for e in found]

    for path in (corpus / "claude-code/projects").rglob("*.jsonl"):
        lines = list(enumerate(path.read_bytes().splitlines(), 1))
        alone = [event for one in lines for event in events(path, [one])]
        assert events(path, lines, text=True) == alone


def test_a_warm_up_is_not_the_title_of_a_run_with_only_subagents(tmp_path):
    log = log_of(
        tmp_path,
        user("Warmup", isSidechain=True, agentId="a"),
        assistant("m1", "r1", text("Ready"), isSidechain=True, agentId="a", second=1),
        user("Find the parser", isSidechain=True, agentId="b", second=2),
        assistant("m2", "r2", use(), isSidechain=True, agentId="b", second=3),
    )
    assert log.titles().tolist() == ["Find the parser"]
