import json
from collections import Counter

import pytest

import episodic_analysis as ea
from episodic_analysis.formats.claude_code.stream import READER
from tests.builders.claude_logs import answer, assistant, line, streamed, text, use, user
from tests.logs import log_of, rows, write

SONNET = "claude-sonnet-4-5"


def notice(kind, subtype, **fields):
    return {"type": kind, "subtype": subtype, "session_id": "s1", "uuid": line("")["uuid"]} | fields


def total(given, output, cost):
    return {"inputTokens": given, "outputTokens": output, "costUSD": cost}


def result(totals=None, subtype="success", **fields):
    cost = sum(model["costUSD"] for model in (totals or {}).values())
    return notice("result", subtype, modelUsage=totals or {}, total_cost_usd=cost) | fields


def call(name="m1", *blocks, given=10, **fields):
    usage = {"input_tokens": given, "output_tokens": 1}
    return streamed(assistant(name, None, *blocks, usage=usage, **fields))


def spent(log):
    """Input, output and dollars by model."""
    spend = log.spend
    sums = {name: spend[name].sum() for name in ("input_tokens", "output_tokens", "cost_usd")}
    found = rows(spend.group_by("model").aggregate(**sums), "model", *sums)
    return {model: (given, output, round(cost, 9)) for model, given, output, cost in found}


def test_the_result_line_has_the_true_totals(tmp_path):
    totals = {SONNET: total(30, 500, 0.25), "claude-haiku-4-5": total(7, 3, 0.01)}
    path = write(
        tmp_path / "claude.txt",
        notice("system", "init", cwd="/app", claude_code_version="2.1.0"),
        call("m1", use()),
        streamed(answer(second=5)),
        call("m2", text("Done"), given=20),
        result(totals, duration_ms=9000),
    )
    log = ea.load(path)
    assert spent(log) == {SONNET: (30, 500, 0.25), "claude-haiku-4-5": (7, 3, 0.01)}
    assert rows(log.tool_calls, "duration_ms", "is_error") == [(None, False)]
    run = rows(log.runs, "status", "ending", "active_ms", "cwd", "version")
    assert run == [("unknown", "finished", 9000, "/app", "2.1.0")]


@pytest.mark.parametrize(
    "asked", [f"{SONNET}-20250929[1m]", SONNET, f"us.anthropic.{SONNET}-20250929-v1:0"]
)
def test_a_total_finds_its_calls_under_another_spelling(tmp_path, asked):
    answered = f"{SONNET}-20250929"
    log = log_of(tmp_path, call(model=answered), result({asked: total(10, 50, 0.25)}))
    assert spent(log) == {answered: (10, 50, 0.25)}


@pytest.mark.parametrize(
    "second",
    [
        pytest.param(total(40, 110, 0.75), id="running totals of one process"),
        pytest.param(total(30, 60, 0.5), id="resumed, and larger than the first"),
    ],
)
def test_several_results_count_each_dollar_once(tmp_path, second):
    log = log_of(
        tmp_path,
        call("m1", given=10),
        result({SONNET: total(10, 50, 0.25)}, duration_ms=1000),
        call("m2", given=30),
        result({SONNET: second}, duration_ms=2000),
    )
    assert spent(log) == {SONNET: (40, 110, 0.75)}
    assert rows(log.runs, "active_ms") == [3000]


def test_calls_after_the_last_result_are_not_in_its_total(tmp_path):
    log = log_of(tmp_path, call(), result({SONNET: total(10, 50, 0.25)}), call("m2", given=1000))
    assert rows(log.runs, "cost_usd", "cost_complete") == [(pytest.approx(0.253015), False)]


def test_a_result_without_models_still_gives_the_cost(tmp_path):
    log = log_of(tmp_path, call(), result(total_cost_usd=0.5))
    assert rows(log.runs, "cost_usd") == [pytest.approx(0.5)]


def test_a_crash_that_reports_nothing_was_not_free(tmp_path):
    log = log_of(tmp_path, call(given=1000), result(subtype="error_during_execution"))
    assert rows(log.runs, "cost_usd") == [pytest.approx(0.003015)]


FAILED = call("x", text("API Error: 529"), model="<synthetic>")


@pytest.mark.parametrize(
    ("last", "ending", "errors"),
    [
        ([], "cut_off", []),
        ([result(subtype="error_max_turns")], "cut_off", [("error_max_turns", None)]),
        ([FAILED, result(is_error=True)], "api_error", [("api_error", 529)]),
        ([result(is_error=True, api_error_status=401)], "api_error", [("api_error", 401)]),
        (
            [notice("system", "api_retry", error="rate_limit", error_status=429), result()],
            "finished",
            [("api_error", 429)],
        ),
    ],
)
def test_endings(tmp_path, last, ending, errors):
    log = log_of(tmp_path, call("m1", text("Next I will")), *last)
    assert rows(log.runs, "ending") == [ending]
    assert (
        rows(log.events.filter(log.events.event == "error"), "error_type", "http_status") == errors
    )


def test_subagents_and_compactions(tmp_path):
    sizes = {"pre_tokens": 900, "post_tokens": 200}
    log = log_of(
        tmp_path,
        call("m1", use(tool="Agent")),
        streamed(user("Look"), parent="t1"),
        streamed(assistant("m2"), parent="t1"),
        notice("system", "compact_boundary", compact_metadata=sizes),
    )
    assert Counter(rows(log.llm_calls, "agent")) == {None: 1, "t1": 1}
    assert log.events.tokens_saved.sum().execute() == 700


def test_a_run_logged_in_both_formats_counts_once(tmp_path):
    lines = [
        assistant("m1", "r1", use(), stop="tool_use"),
        answer(second=4),
        assistant("m2", "r2", text("Done"), second=5),
    ]
    write(tmp_path / "transcript.jsonl", *lines)
    write(tmp_path / "stream.jsonl", *map(streamed, lines), result({SONNET: total(20, 9, 0.25)}))
    log = ea.load(tmp_path)
    assert rows(log.tool_calls, "duration_ms") == [4000]
    assert rows(log.runs, "turns", "ending") == [(2, "finished")]
    assert spent(log) == {SONNET: (20, 9, 0.25)}


def test_a_subagent_logged_in_both_formats_counts_once(tmp_path):
    inside = {"isSidechain": True, "agentId": "a1"}
    lines = [assistant("m1", "r1", use("t2"), **inside), answer("t2", second=4, **inside)]
    write(tmp_path / "transcript.jsonl", *lines)
    started = notice("system", "task_started", task_id="a1", tool_use_id="t1")
    write(tmp_path / "stream.jsonl", started, *(streamed(record, "t1") for record in lines))
    assert rows(ea.load(tmp_path).tool_calls, "agent", "duration_ms") == [("a1", 4000)]


@pytest.mark.parametrize(
    "record",
    [
        {"type": "result", "session_id": "s1", "success": True},
        {"type": "system", "session_id": "s1", "message": "started"},
        {"type": "user", "session_id": "s1", "message": "hello"},
        assistant(session_id="s1"),
    ],
)
def test_other_logs_are_not_recognised(record):
    assert not READER.recognises(record)


@pytest.fixture(scope="module")
def expected(corpus):
    return json.loads((corpus / "expected.json").read_text())


@pytest.mark.parametrize(("condition", "damaged"), [("cli", [5, 6]), ("axi", [])])
def test_real_totals(corpus, expected, condition, damaged):
    folder = f"claude-code/github-bench/{condition}"
    log = ea.load(corpus / folder).with_outcomes(corpus / "claude-code/github-bench-outcomes.csv")
    statuses = rows(log.runs, "status")
    found = {
        "runs": len(statuses),
        "succeeded_with_outcomes": statuses.count("succeeded"),
        "cost_usd": round(log.spend.cost_usd.sum().execute(), 5),
        "output_tokens": log.spend.output_tokens.sum().execute(),
    }
    assert found == {name: expected[folder][name] for name in found}
    in_logs = log.problems.filter(log.problems.file.endswith(".jsonl"))
    assert rows(in_logs, "line") == damaged


def test_a_real_run_logged_twice(corpus, expected):
    folder = "claude-code/one-run-twice"
    log = ea.load(corpus / folder)
    [(calls, cost)] = rows(log.runs, "tool_calls", "cost_usd")
    assert (calls, round(cost, 7)) == (expected[folder]["tool_calls"], expected[folder]["cost_usd"])
    assert None not in rows(log.tool_calls, "duration_ms")
    assert rows(log.problems, "message") == []
