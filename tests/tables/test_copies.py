"""A request is its response id, whichever spans, files or formats hold it."""

import json

import pytest

import episodic_analysis as ea
from tests.claude_logs import assistant, user
from tests.formats.test_otlp import OPERATION, export, span, usage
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
