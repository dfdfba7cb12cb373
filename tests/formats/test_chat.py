import gzip
import json
import sys
from pathlib import Path

import pytest

import episodic_analysis as ea
from episodic_analysis.formats import chat
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import TEXT_FIELDS
from tests.logs import log_of, rows, write

ODD_VALUES = (
    None,
    True,
    -1,
    1.5,
    10**30,
    "",
    "é=",
    "{",
    "\ud83d",
    [],
    [None],
    [[1]],
    {},
    {"a": []},
)


def read(reader, *records, text=True):
    """One reader's events, before anything is counted once or joined."""
    lines = [(n, json.dumps(record).encode()) for n, record in enumerate(records, 1)]
    return list(reader.read(Source(Path("log.jsonl"), lines, text)))


def spoiled(value):
    """Every copy of a JSON value that has one of its parts replaced by something odd."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: odd} for odd in spoiled(part))
    elif isinstance(value, list):
        for i, part in enumerate(value):
            yield from ([*value[:i], odd, *value[i + 1 :]] for odd in spoiled(part))


def check_odd_values(reader, folder, records):
    """Nothing raises, text changes no event, and what a reader yields fits the tables."""
    variants = [variant for variant in spoiled(records) if isinstance(variant, list)]
    for variant in variants:
        bare, full = (read(reader, *variant, text=text) for text in (False, True))
        for event in full:
            for name in TEXT_FIELDS:
                setattr(event, name, None)
        assert bare == full
        assert all(event.run_id is not None for event in bare)
        for record in variant:
            assert not isinstance(record, dict) or reader.recognises(record) in (True, False)
    log = log_of(folder, *records, *(json.dumps(r) for variant in variants for r in variant))
    assert rows(log.files, "format") == [reader.name]
    assert log.runs.count().execute() > 0


def said(role, content=None, **fields):
    return {"role": role, "content": content, **fields}


def asks(*calls):
    functions = [(id, {"name": name, "arguments": json.dumps(args)}) for id, name, args in calls]
    return said("assistant", tool_calls=[{"id": id, "function": f} for id, f in functions])


def answers(id, content):
    return said("tool", content, tool_call_id=id)


TALK = [
    said("system", "Be brief."),
    said("user", [{"type": "text", "text": "Test it."}]),
    asks(("c", "bash", {"command": "go test ./... | tail"})),
    answers("c", "Error: no module"),
    asks(("c", "read", {"path": "go.mod"})),
    answers("c", "module a"),
    said("assistant", "Done.", reasoning_content="It is there."),
]


def test_a_repeated_call_id_pairs_in_order(tmp_path):
    log = log_of(tmp_path, {"task_id": 0, "trial": 2, "reward": 1.0, "traj": TALK})
    assert rows(log.tool_calls, "turn", "tool", "command", "is_error", "duration_ms") == [
        (1, "bash", "go test", True, None),
        (2, "read", None, False, None),
    ]
    assert rows(log.errors, "message") == ["Error: no module"]
    assert rows(log.runs, "ticket", "trial", "status", "turns", "started_at", "cost_usd") == [
        ("0", "2", "succeeded", 3, None, None)
    ]


def test_outside_tau_bench_only_a_flag_shows_a_failure(tmp_path):
    flagged = [asks(("d", "read", {})), answers("d", "gone") | {"is_error": True}]
    log = log_of(tmp_path, {"messages": TALK + flagged})
    assert rows(log.tool_calls, "is_error") == [None, None, True]


@pytest.mark.parametrize(
    ("outcome", "status"),
    [
        ({"reward": 1}, "succeeded"),
        ({"reward": 0.5}, "failed"),
        ({"reward": True}, "succeeded"),
        ({"resolved": False}, "failed"),
        ({"success": True, "reward": 0}, "succeeded"),
        ({"reward": None}, "unknown"),
    ],
)
def test_outcomes(tmp_path, outcome, status):
    log = log_of(tmp_path, {"instance_id": "app-1", "messages": TALK, **outcome})
    assert rows(log.runs, "ticket", "status", "ending") == [("app-1", status, "finished")]


def test_a_conversation_that_stops_at_a_result_is_cut_off(tmp_path):
    assert rows(log_of(tmp_path, {"messages": TALK[:4]}).runs, "ending") == ["cut_off"]


def test_ids_tell_records_apart_and_survive_growth_and_copying(tmp_path):
    first, second = ({"task_id": "t", "messages": TALK, "seed": seed} for seed in (1, 2))
    [name] = rows(log_of(tmp_path, first).runs, "run_id")
    assert name.startswith("t-")
    grown = write(tmp_path / "log.jsonl", first, first)
    (tmp_path / "log.jsonl.1.gz").write_bytes(gzip.compress(grown.read_bytes()))
    (tmp_path / "other.json").write_text(json.dumps([second, first], indent=2))
    log = ea.load(tmp_path)
    assert {name, f"{name}~2"} < set(rows(log.runs, "run_id"))
    assert rows(log.runs, "tool_calls") == [2, 2, 2]


def test_a_logged_run_id_is_kept(tmp_path):
    assert rows(log_of(tmp_path, {"run_id": "007", "messages": TALK}).runs, "run_id") == ["007"]


USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 5,
    "prompt_tokens_details": {"cached_tokens": 80},
}


@pytest.mark.parametrize(("own", "total"), [(USAGE, None), (None, USAGE), (USAGE, USAGE)])
def test_usage_counts_once_without_its_cached_part(tmp_path, own, total):
    messages = [said("assistant", "Hi.", usage=own)]
    spend = log_of(tmp_path, {"model": "gpt-5", "usage": total, "messages": messages}).spend
    names = ("input_tokens", "cache_read_tokens", "output_tokens")
    assert [spend[name].sum().execute() for name in names] == [20, 80, 5]


OTHER_SHAPES = [
    said("assistant", function_call={"name": "old", "arguments": ""}, timestamp=1780000000),
    said("function", "1", name="old", timestamp=1780000002),
    said("assistant", [{"type": "tool_use", "id": "u", "name": "part", "input": {}}]),
    said("user", [{"type": "tool_result", "tool_use_id": "u", "content": "no", "is_error": True}]),
    said("assistant", tool_calls=[{"id": "f", "name": "flat", "arguments": {}}]),
]


def test_other_shapes_of_a_call(tmp_path):
    log = log_of(tmp_path, {"messages": OTHER_SHAPES})
    assert rows(log.tool_calls, "tool", "is_error", "duration_ms") == [
        ("old", None, 2000),
        ("part", True, None),
        ("flat", None, None),
    ]
    assert len(set(rows(log.tool_calls, "args_hash"))) == 1
    assert "user_message" not in rows(log.events, "event")


def test_text():
    start, prompt, _, call, response, *_, last = read(chat.READER, {"messages": TALK})
    assert (start.prompt, prompt.prompt) == ("Be brief.", "Test it.")
    assert (call.args, response.result) == ({"command": "go test ./... | tail"}, "Error: no module")
    assert (last.reply, last.reasoning) == ("Done.", "It is there.")


@pytest.mark.parametrize(
    "record",
    [
        {"type": "agent.end", "messages": TALK},
        {"eventType": "x", "messages": TALK},
        {"messages": ["hi"]},
    ],
)
def test_an_event_with_messages_is_not_a_conversation(record):
    assert not chat.READER.recognises(record)


def test_odd_values(tmp_path):
    messages = [*TALK[:4], *OTHER_SHAPES[:4], said("assistant", "Hi.", usage=USAGE)]
    record = {"task_id": 1, "run_id": "r", "reward": 1, "model": "gpt-5", "traj": messages}
    check_odd_values(chat.READER, tmp_path, [record])


def test_deeply_nested_arguments_keep_their_call():
    for depth in range(sys.getrecursionlimit() - 200, sys.getrecursionlimit()):
        message = said(
            "assistant", function_call={"name": "f", "arguments": "[" * depth + "]" * depth}
        )
        assert read(chat.READER, {"messages": [message]})[-1].tool == "f"


def test_tau_bench(corpus):
    log = ea.load(corpus / "chat")
    expected = json.loads((corpus / "expected.json").read_text())["chat"]
    statuses = rows(log.runs, "status")
    assert (len(statuses), statuses.count("succeeded")) == (expected["runs"], expected["succeeded"])
    assert log.tool_calls.count().execute() == expected["tool_calls"]
    assert log.tool_calls.response_step.count().execute() == expected["tool_calls"]
    assert rows(log.problems, "message") == []


def test_roles_in_other_spellings_are_read_and_unknown_ones_reported(tmp_path):
    messages = [{"role": role, "content": "hi"} for role in ("Human", "AI", "critic", "ASSISTANT")]
    log = log_of(tmp_path, {"messages": messages})
    assert rows(log.runs, "llm_calls") == [2]
    assert rows(log.problems, "line", "code") == [(1, "bad_field")]
