import gzip
import json
import sys
from pathlib import Path

import pytest

import episodic_analysis as ea
from episodic_analysis.formats.chat import records as chat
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


def with_odd_values(value):
    """Every copy of a JSON value that has one of its parts replaced by something odd."""
    yield from ODD_VALUES
    if isinstance(value, dict):
        for key, part in value.items():
            yield from (value | {key: odd} for odd in with_odd_values(part))
    elif isinstance(value, list):
        for i, part in enumerate(value):
            yield from ([*value[:i], odd, *value[i + 1 :]] for odd in with_odd_values(part))


def check_odd_values(reader, folder, records):
    """Nothing raises, text changes no event, and what a reader yields fits the tables."""
    variants = [variant for variant in with_odd_values(records) if isinstance(variant, list)]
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


@pytest.mark.parametrize(
    ("messages", "ending"),
    [(TALK[:3], "cut_off"), (TALK[:4], "finished"), ([*TALK, said("user", "Bye.")], "finished")],
)
def test_only_a_call_without_a_result_is_cut_off(tmp_path, messages, ending):
    assert rows(log_of(tmp_path, {"messages": messages}).runs, "ending") == [ending]


def test_mini_swe_agent_says_when_a_limit_stopped_it(tmp_path):
    info = {"exit_status": "LimitsExceeded"}
    record = {"trajectory_format": "mini-swe-agent-1", "info": info, "messages": TALK[:4]}
    assert rows(log_of(tmp_path, record).runs, "ending") == ["cut_off"]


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


ANTHROPIC = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        said("user", "Look it up."),
        said(
            "assistant",
            [
                {"type": "thinking", "thinking": "Search."},
                {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
                {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
                {"type": "text", "text": "Found."},
            ],
            id="msg_0123456789abcdef",
            model="claude-sonnet-4-5",
            usage={"input_tokens": 1000, "cache_read_input_tokens": 500, "output_tokens": 100},
        ),
    ],
}


def test_anthropics_shape(tmp_path):
    log = log_of(tmp_path, ANTHROPIC)
    cost = (1000 * 3 + 500 * 0.3 + 100 * 15) / 1e6
    assert rows(log.runs, "cost_usd", "ending") == [(pytest.approx(cost), "finished")]
    assert rows(log.tool_calls, "tool", "outcome") == [("web_search", "ok")]
    start, _, request, *_ = read(chat.READER, ANTHROPIC)
    assert (start.prompt, request.reasoning, request.reply) == ("Be brief.", "Search.", "Found.")


def test_a_response_in_two_snapshots_of_a_conversation_counts_once(tmp_path):
    longer = ANTHROPIC | {"messages": [*ANTHROPIC["messages"], said("user", "Thanks.")]}
    assert rows(log_of(tmp_path, ANTHROPIC, longer).llm_calls, "input_tokens") == [1000]


RESPONSES = [
    said("user", "Go."),
    {"type": "reasoning", "summary": [{"text": "Both."}]},
    said("assistant", [{"type": "output_text", "text": "Looking."}], type="message"),
    {"type": "function_call", "call_id": "a", "namespace": "mcp__x", "name": "f", "arguments": ""},
    {"type": "custom_tool_call", "call_id": "b", "name": "sql", "input": "select 1"},
    {"type": "custom_tool_call_output", "call_id": "b", "output": "1"},
    {"type": "function_call_output", "call_id": "a", "output": '{"content":[],"isError":true}'},
    said("assistant", [{"type": "output_text", "text": "Done."}], type="message"),
]


def test_the_items_of_one_response_are_one_request(tmp_path):
    log = log_of(tmp_path, {"messages": RESPONSES})
    assert rows(log.tool_calls, "turn", "tool", "outcome") == [
        (1, "mcp__x__f", "failed"),
        (1, "sql", None),
    ]
    assert rows(log.runs, "llm_calls", "ending") == [(2, "finished")]
    start, _, request, *_ = read(chat.READER, {"instructions": "Be brief.", "messages": RESPONSES})
    assert (start.prompt, request.reasoning, request.reply) == ("Be brief.", "Both.", "Looking.")


def test_a_custom_call_has_its_name_and_text():
    call = {"id": "c", "type": "custom", "custom": {"name": "sql", "input": "select 1"}}
    *_, event = read(chat.READER, {"messages": [said("assistant", tool_calls=[call])]})
    assert (event.tool, event.args) == ("sql", {"input": "select 1"})


def test_langchains_shape(tmp_path):
    usage = {"input_tokens": 100, "output_tokens": 5, "input_token_details": {"cache_read": 80}}
    call = {"id": "c", "name": "bash", "args": {"command": "make"}}
    messages = [
        {"type": "ai", "content": "", "tool_calls": [call], "usage_metadata": usage},
        {"type": "tool", "content": "no", "tool_call_id": "c", "status": "error"},
    ]
    log = log_of(tmp_path, {"messages": messages})
    assert rows(log.llm_calls, "input_tokens", "cache_read_tokens") == [(20, 80)]
    assert rows(log.tool_calls, "command", "outcome") == [("make", "failed")]


def test_a_call_of_an_unknown_shape_is_reported(tmp_path):
    log = log_of(tmp_path, {"messages": [{"role": "model", "parts": [{"functionCall": {}}]}]})
    assert rows(log.problems, "code") == ["bad_field"]


def billed(cost):
    return {"cost": cost, "response": {"model": "gpt-5", "usage": {"prompt_tokens": 100}}}


MINI_SWE_AGENT = {
    "trajectory_format": "mini-swe-agent-1.1",
    "info": {"exit_status": "Submitted", "model_stats": {"instance_cost": 15}},
    "messages": [
        said("user", "Fix it."),
        said("assistant", "```bash\npytest\n```", extra=billed(1)),
        said("user", "<returncode>1</returncode>\n<output>ImportError: no app</output>"),
        said("user", "Use exactly one action.", extra=billed(2)),
        asks(("c", "bash", {"command": "rg app"})) | {"extra": billed(4)},
        answers("c", "") | {"extra": {"returncode": 1}},
        {
            "object": "response",
            "usage": {"input_tokens": 100},
            "output": [{"type": "function_call", "call_id": "d", "name": "bash"}],
            "extra": {"cost": 8, "actions": [{"command": "submit"}]},
        },
        said("exit", "", extra={"exit_status": "Submitted"}),
    ],
}


def test_mini_swe_agent(tmp_path):
    log = log_of(tmp_path, MINI_SWE_AGENT)
    assert rows(log.llm_calls, "input_tokens", "cost_usd") == [(100, cost) for cost in (1, 2, 4, 8)]
    assert rows(log.tool_calls, "command", "outcome") == [
        ("pytest", "failed"),
        ("rg", "no_match"),
        (None, None),
    ]
    assert rows(log.runs, "cost_usd", "ending") == [(15, "finished")]
    assert rows(log.problems, "message") == []


@pytest.mark.parametrize("record", [ANTHROPIC, {"messages": RESPONSES}, MINI_SWE_AGENT])
def test_odd_values_in_other_shapes(tmp_path, record):
    check_odd_values(chat.READER, tmp_path, [record])


def test_sizes_and_quiet_faults():
    messages = [
        said("system", "Be brief."),
        said("user", "Go."),
        asks(("a", "find", {"q": 1}), ("b", "book", {})),
        answers("a", "[]"),
        answers("b", '{"error": "full"}'),
        said("assistant", "It is", finish_reason="length"),
    ]
    _, prompt, first, _, _, *results, last = read(chat.READER, {"messages": messages})
    assert (prompt.text_chars, first.text_chars, first.attached_chars) == (3, 10, 9)
    found = [(result.text_chars, result.empty, result.reports_error) for result in results]
    assert found == [(2, True, None), (17, False, True)]
    assert (first.abnormal_stop, last.abnormal_stop, last.attached_chars) == (None, "cut_off", 0)


def test_mini_swe_agent_marks_what_a_person_did():
    messages = [
        said("assistant", "```bash\nrm a\n```"),
        said("user", "Not that.", extra={"interrupt_type": "UserRejection"}),
        said("user", "Use exactly one action.", extra={"interrupt_type": "FormatError"}),
    ]
    events = read(chat.READER, MINI_SWE_AGENT | {"messages": messages})
    prompts = [(e.interrupted, e.automatic) for e in events if e.event == "user_message"]
    assert prompts == [(True, False), (None, True)]


def test_a_reward_that_is_not_a_number_is_no_failure(tmp_path):
    log = log_of(tmp_path, {"reward": float("nan"), "traj": TALK})
    assert rows(log.runs, "status") == ["unknown"]
