"""Claude Code's running totals, and the requests that only they include."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodic_analysis as ea
from episodic_analysis.formats.claude_code.plain_usage import set_plain_usage
from episodic_analysis.schema import Event
from episodic_analysis.usage import extra_requests, read_usage
from tests.builders.claude_logs import answer, assistant, line, streamed, text, use, user
from tests.logs import log_of, rows, write

SONNET = "claude-sonnet-4-5"
USAGE = {"input_tokens": 100_000}  # $0.30


def request(number, **fields):
    return assistant(f"m{number}", f"r{number}", text("Ok"), usage=USAGE, second=number, **fields)


def totals(requests, model=SONNET):
    return {
        model: {"inputTokens": requests * 100_000, "outputTokens": 0, "costUSD": requests * 0.3}
    }


def cost_state(requests, session="s1", model=SONNET, **fields):
    record = {"type": "cost-state", "sessionId": session, "startTime": 1}
    return record | {"modelUsage": totals(requests, model)} | fields


def result(requests, new, session="s1"):
    record = {"type": "result", "subtype": "success", "session_id": session, "num_turns": 1}
    usage = {"modelUsage": totals(requests), "model_usage_since_last_result": totals(new)}
    return record | usage | {"uuid": line("")["uuid"]}


def compaction(second):
    return line("system", second, subtype="compact_boundary")


def costs(log):
    return {run: round(cost, 6) for run, cost in rows(log.runs, "run_id", "cost_usd")}


def test_a_compactions_request_is_missing_unless_a_total_includes_it(tmp_path):
    log = log_of(tmp_path, request(1), compaction(2))
    assert rows(log.runs, "cost_complete", "cost_gap") == [(False, "a compaction's request")]
    log = log_of(tmp_path, request(1), cost_state(1), compaction(2), cost_state(2), request(3))
    assert costs(log) == {"s1": 0.9}
    assert rows(log.runs, "cost_complete", "ending") == [(True, "finished")]


@pytest.mark.parametrize("asked", [f"{SONNET}[1m]", "a-gateways-alias"])
def test_a_total_under_another_model_name_is_not_added_to_its_calls(tmp_path, asked):
    assert costs(log_of(tmp_path, request(1), cost_state(2, model=asked))) == {"s1": 0.6}


def test_a_guessed_price_is_not_used(tmp_path):
    state = cost_state(1, model="acme-1", hasUnknownModelCost=True)
    log = log_of(tmp_path, request(1, model="acme-1"), state)
    assert rows(log.runs, "cost_usd", "cost_complete") == [(None, False)]


def test_a_counter_that_starts_again_is_added(tmp_path):
    log = log_of(tmp_path, request(1), cost_state(2), request(2), cost_state(2, startTime=2))
    assert costs(log) == {"s1": 1.2}


def test_streams_of_a_resume_and_a_fork_count_once_also_beside_the_transcript(tmp_path):
    for number, session in ((1, "s1"), (2, "s1"), (3, "fork")):
        reply = streamed(request(number, session=session))
        write(tmp_path / f"{number}.jsonl", reply, result(number, 1, session))
    assert costs(ea.load(tmp_path)) == {"s1": 0.6, "fork": 0.3}
    write(tmp_path / "s1.jsonl", request(1), cost_state(1), request(2), cost_state(2))
    assert costs(ea.load(tmp_path)) == {"s1": 0.6, "fork": 0.3}


@pytest.mark.parametrize("model", [SONNET, f"{SONNET}[1m]", "a-gateways-alias"])
def test_an_archive_counts_a_growing_run_in_both_formats_once(tmp_path, model):
    transcript = [request(1), cost_state(2, model=model), request(2), cost_state(4, model=model)]
    stream = [streamed(request(1)), result(2, 2), streamed(request(2)), result(4, 2)]
    archive = ea.Archive(tmp_path / "archive")
    for name, lines, cost in (
        ("t", transcript[:2], 0.6),
        ("t", transcript, 1.2),
        ("s", stream, 1.2),
    ):
        archive.add(ea.load(write(tmp_path / f"{name}.jsonl", *lines)))
        assert costs(archive.log()) == {"s1": cost}


@pytest.mark.parametrize(("parent_ended", "fork_cost"), [(True, 0.6), (False, 0.3)])
def test_a_fork_does_not_pay_for_what_it_inherits(tmp_path, parent_ended, fork_cost):
    """Each session makes one request that no line shows."""
    parent = [request(1), cost_state(2), request(9), cost_state(3)]
    write(tmp_path / "s1.jsonl", *(parent if parent_ended else parent[::2]))
    copy = request(1, session="fork", requestSessionId="s1")
    write(tmp_path / "fork.jsonl", copy, request(5, session="fork"), cost_state(4, "fork"))
    assert costs(ea.load(tmp_path)) == {"s1": 0.9 if parent_ended else 0.6, "fork": fork_cost}


def test_a_subagent_without_a_log_makes_the_cost_incomplete(tmp_path):
    start = assistant("m0", "r0", use(tool="Agent"))
    write(tmp_path / "s1.jsonl", start, answer(toolUseResult={"agentId": "a"}))
    assert rows(ea.load(tmp_path).runs, "cost_complete") == [False]
    write(tmp_path / "s1/subagents/agent-a.jsonl", request(1))
    assert rows(ea.load(tmp_path).runs, "cost_complete") == [True]


def test_a_compaction_iteration_is_a_request(tmp_path):
    usage = USAGE | {"iterations": [USAGE | {"type": "compaction"}, USAGE | {"type": "message"}]}
    log = log_of(tmp_path, assistant(usage=usage), assistant(usage=usage))
    assert costs(log) == {"s1": 0.6}


def test_usage_that_is_not_understood_makes_the_cost_incomplete(tmp_path):
    log = log_of(tmp_path, assistant(usage={"hologram_tokens": 5}))
    assert rows(log.runs, "cost_gap") == ["usage field hologram_tokens"]


def test_a_gateways_constant_id_does_not_merge_requests(tmp_path):
    sizes = (100, 100, 200)
    lines = (assistant("relay", None, usage={"input_tokens": size}) for size in sizes)
    assert rows(log_of(tmp_path, *lines).llm_calls, "input_tokens") == [100, 200]


def test_each_request_has_its_own_branch_and_folder(tmp_path):
    log = log_of(
        tmp_path,
        request(1, gitBranch="main", cwd="/shop/.claude/worktrees/a"),
        request(2, gitBranch="fix", cwd="/tmp"),
    )
    assert rows(log.spend, "git_branch") == ["main", "fix"]
    assert rows(log.spend, "cwd") == ["/shop/.claude/worktrees/a", "/tmp"]
    assert rows(log.runs, "project") == ["shop"]


def test_the_system_prompt_is_replayed(tmp_path):
    snapshot = {"type": "prompt_snapshot", "systemPrompt": ["Be brief.", "Be kind."]}
    log = log_of(tmp_path, user("Go"), line("attachment", attachment=snapshot), request(1))
    assert log.run("s1").replay().system_prompt == "Be brief.\n\nBe kind."


def counts(*names):
    return dict.fromkeys(names, st.integers(0, 9))


USAGES = st.fixed_dictionaries(
    counts(
        "input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
    ),
    optional={
        "cache_creation": st.fixed_dictionaries(
            counts("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
        ),
        "server_tool_use": st.fixed_dictionaries(
            counts("web_search_requests", "web_fetch_requests")
        ),
        "output_tokens_details": st.fixed_dictionaries(counts("thinking_tokens")),
        "iterations": st.sampled_from([[], [{"type": "message"}], [{"type": "compaction"}]]),
        "inference_geo": st.sampled_from(["", "global", "not_available", "us"]),
        "speed": st.sampled_from([None, "standard", "fast"]),
        "service_tier": st.sampled_from([None, "standard", "batch"]),
    },
)


@settings(max_examples=150)
@given(USAGES)
def test_the_fast_path_agrees_with_read_usage(usage):
    request = Event("llm_call")
    if set_plain_usage(request, json.dumps(usage).encode()) or len(usage) == 4:
        fields = read_usage(usage, cache_in_input=False, reasoning_in_output=True)
        assert request == Event("llm_call", **fields)
        assert extra_requests(usage) == []
