"""A request is its response id, whichever spans, files or formats hold it."""

import json

import pytest

import episodic_analysis as ea
from tests.builders.claude_logs import answer, assistant, use, user
from tests.formats.test_otlp import OPERATION, TRACE, export, span, tool, usage
from tests.logs import log_of, rows, write

RANDOM_ID = "msg_01AbCdEfGhIjKlMnOpQrStUv"


def response(id, tokens=100):
    return usage(tokens) | {"gen_ai.response.id": id}


def said(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


TEXT = {
    OPERATION: "chat",
    "gen_ai.input.messages": said("user", "Go."),
    "gen_ai.output.messages": said("assistant", "Done."),
}
NAMED = {"gen_ai.response.id": "r1"}
ARRANGEMENTS = {
    "siblings": (span(2, 1, response("r1")), span(3, 1, TEXT | response("r1"))),
    "a sibling without usage": (span(2, 1, response("r1")), span(3, 1, TEXT | NAMED)),
    "text on the parent": (span(3, 2, usage(100)), span(2, 1, TEXT | usage(100))),
    "a parent without usage": (span(3, 2, usage(100)), span(2, 1, TEXT)),
    "a child without usage": (span(3, 2, TEXT), span(2, 1, usage(100))),
}


@pytest.mark.parametrize("spans", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
def test_usage_comes_from_one_span_and_text_from_another(tmp_path, spans):
    for number, one in enumerate(spans):
        write(tmp_path / f"{number}.jsonl", export(one))
    log = ea.load(tmp_path)
    assert rows(log.llm_calls, "input_tokens") == [100]
    steps = log.run(rows(log.runs, "run_id")[0]).steps()
    assert steps.reply.dropna().tolist() == ["Done."]


@pytest.mark.parametrize("unaware_input", [10, 910])
def test_a_span_that_knows_the_cache_gives_the_input(tmp_path, unaware_input):
    aware = response("r1", 910) | {"gen_ai.usage.cache_read.input_tokens": 900}
    log = log_of(tmp_path, export(span(2, 1, response("r1", unaware_input)), span(3, 1, aware)))
    assert rows(log.llm_calls, "input_tokens", "cache_read_tokens") == [(10, 900)]


def test_another_input_count_under_one_id_is_another_request(tmp_path):
    spans = [span(n, 1, response(RANDOM_ID, 100 * n)) for n in (2, 3)]
    assert rows(log_of(tmp_path, export(*spans)).llm_calls, "input_tokens") == [200, 300]


@pytest.mark.parametrize(("id", "requests"), [(RANDOM_ID, 1), ("chatcmpl-1", 2)])
def test_only_a_random_id_joins_two_traces(tmp_path, id, requests):
    spans = [span(2, 1, response(id), traceId=digit * 32) for digit in "12"]
    assert log_of(tmp_path, export(*spans)).llm_calls.count().execute() == requests


@pytest.mark.parametrize("id", [RANDOM_ID, "m1"])
def test_a_transcript_keeps_a_request_that_is_also_in_a_trace(tmp_path, id):
    write(tmp_path / "session.jsonl", user("Go."), assistant(id, second=9))
    assert rows(ea.load(tmp_path).llm_calls, "run_id") == ["s1"]
    write(tmp_path / "trace.jsonl", export(span(2, 1, response(id, 10))))
    assert rows(ea.load(tmp_path).llm_calls, "run_id", "input_tokens") == [("s1", 10)]


def traced_call(id, name, call_id=None):
    return span(id, 1, tool(name) | ({"gen_ai.tool.call.id": call_id} if call_id else {}))


@pytest.mark.parametrize("call_id", ["t1", None])
def test_a_run_in_a_transcript_and_in_a_trace_is_one_run(tmp_path, call_id):
    write(
        tmp_path / "session.jsonl",
        user("Go.", second=5),
        assistant(RANDOM_ID, "r1", use("t1"), second=6),
        answer("t1", second=8),
        assistant("m2", "r2", second=9),
    )
    for_a_title = span(2, 1, response("msg_only_in_the_trace", 7))
    shared = span(6, 1, TEXT | response(RANDOM_ID, 10)), traced_call(7, "Bash", call_id)
    write(tmp_path / "trace.jsonl", export(span(1), for_a_title, *shared, traced_call(8, "lint")))
    log = ea.load(tmp_path)
    found = rows(log.runs, "run_id", "source", "file", "turns", "ending")
    assert found == [("s1", "claude-code", "session.jsonl", 2, "finished")]
    requests = rows(log.llm_calls, "input_tokens", "agent_type")
    assert requests == [(7, "trace"), (10, None), (10, None)]
    assert sorted(rows(log.tool_calls, "tool", "file")) == [
        ("Bash", "session.jsonl"),
        ("lint", "trace.jsonl"),
    ]
    assert rows(log.events, "event").count("user_message") == 1
    assert log.run("s1").title == "Go."


def test_a_trace_over_several_sessions_stays_a_run(tmp_path):
    ids = [RANDOM_ID + letter for letter in "ab"]
    for session, id in zip(("s1", "s2"), ids, strict=True):
        write(tmp_path / f"{session}.jsonl", assistant(id, id, session=session))
    spans = [span(n, 1, response(id, 10)) for n, id in enumerate(ids, start=2)]
    write(tmp_path / "trace.jsonl", export(span(1), *spans))
    log = ea.load(tmp_path)
    assert rows(log.runs, "run_id", "llm_calls") == [(TRACE, 0), ("s1", 1), ("s2", 1)]


def test_a_trace_joins_the_recorded_run_whichever_was_loaded_first(tmp_path):
    write(tmp_path / "trace.jsonl", export(span(1), span(2, 1, response(RANDOM_ID))))
    assert rows(ea.load(tmp_path).runs, "run_id") == [TRACE]
    request = {"event": "llm_call", "run_id": "a", "response_id": RANDOM_ID, "input_tokens": 100}
    write(tmp_path / "log.jsonl", request)
    assert rows(ea.load(tmp_path).runs, "run_id", "llm_calls") == [("a", 1)]
    (tmp_path / "log.jsonl").unlink()
    assert rows(ea.load(tmp_path).runs, "run_id", "llm_calls") == [(TRACE, 1)]
