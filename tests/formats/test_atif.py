import gzip

import pytest

import episodic_analysis as ea
from episodic_analysis.schema import TOKENS
from tests.builders.agent_logs import (
    SESSIONS,
    exec_session,
    iso,
    opencode_session,
    opencode_store,
    pi_session,
)
from tests.builders.atif_logs import SESSION, calling, reply, save, save_trial, step, trajectory
from tests.builders.examples import RECORDS
from tests.logs import rows, write


def load(folder, document):
    return ea.load(save(folder / "trajectory.json", document))


def tokens(log):
    spend = log.spend.to_pandas()
    return [spend[name].sum() for name in TOKENS]


def totals(calls):
    counts = {"prompt_tokens": 150, "cached_tokens": 50, "completion_tokens": 10, "cost_usd": 0.25}
    return {f"total_{name}": count * calls for name, count in counts.items()}


def test_one_run_and_its_copy(tmp_path):
    save(tmp_path / "copy.json", trajectory())
    save(tmp_path / "trajectory.json", trajectory(final_metrics=totals(2)))
    log = ea.load(tmp_path)
    found = rows(log.runs, "run_id", "llm_calls", "cost_usd", "ending", "status")
    assert found == [(SESSION, 2, 0.5, "finished", "unknown")]
    assert tokens(log) == [200, 100, 0, 20]
    assert rows(log.tool_calls, "command", "outcome", "duration_ms") == [("make", "failed", None)]
    messages = log.run(SESSION).replay().messages()
    assert [message["content"] for message in messages] == ["build it", "on it", "no rule", "done"]


def test_a_cost_of_zero_is_unpriced(tmp_path):
    log = load(tmp_path, trajectory(reply(1, cost=0), final_metrics={"total_cost_usd": 0}))
    assert rows(log.spend, "cost_usd", "basis") == [(pytest.approx(0.000155), "estimated")]


@pytest.mark.parametrize(
    ("producer", "expected"), [("toy", [70, 50, 30, 10]), ("opencode", [100, 50, 30, 14])]
)
def test_cache_writes_and_reasoning(tmp_path, producer, expected):
    answer = reply(1)
    answer["metrics"]["extra"] = {"cache_write_tokens": 30, "reasoning_tokens": 4}
    document = trajectory(answer, producer=producer, final_metrics=totals(1))
    assert tokens(load(tmp_path, document)) == expected


def test_usage_that_is_only_in_the_total(tmp_path):
    final = totals(1) | {"total_cost_usd": None}
    log = load(tmp_path, trajectory(reply(1, metrics=None), final_metrics=final))
    assert rows(log.runs, "cost_usd") == [pytest.approx(0.000155)]


def test_a_result_without_an_id_answers_the_last_call(tmp_path):
    screen = calling(1, {"content": "$"}, tools=("bash", "mark_task_complete"))
    prompt = step(0, "user", "Rules.\nTask Description:\nFix it\n\nCurrent terminal state:\n$")
    log = load(tmp_path, trajectory(prompt, screen, producer="terminus-2"))
    assert rows(log.tool_calls, "step", "response_step") == [(4, None), (5, 6)]
    assert (rows(log.runs, "ending"), list(log.titles())) == (["finished"], ["Fix it"])


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize("calls_in_total", [1, 3])
def test_a_subagent_counts_once_whether_or_not_the_total_has_it(tmp_path, embedded, calls_in_total):
    child = trajectory(reply(2), session="child", trajectory_id="sub", final_metrics=totals(2))
    link = {"trajectory_id": "sub"} if embedded else {"trajectory_path": "/moved/sub.json"}
    result = {"source_call_id": "c0", "subagent_trajectory_ref": [link]}
    parent = trajectory(calling(1, result), final_metrics=totals(calls_in_total))
    if embedded:
        parent["subagent_trajectories"] = [child]
    else:
        save(tmp_path / "subagents" / "sub.json", child)
    save(tmp_path / "trajectory.json", parent)
    log = ea.load(tmp_path)
    assert rows(log.runs, "run_id", "llm_calls", "cost_usd") == [(SESSION, 2, 0.75)]
    assert tokens(log) == [300, 150, 0, 30]
    assert rows(log.llm_calls, "agent") == [None, "sub"]


def test_a_continuation_joins_its_run(tmp_path):
    first = trajectory(final_metrics=totals(2), continued_trajectory_ref="trajectory.cont-1.json")
    steps = (reply(2, is_copied_context=True), reply(3))
    rest = trajectory(*steps, session=f"{SESSION}-cont-1", final_metrics=totals(4))
    save_trial(tmp_path / "build__1", first, {"reward": 1})
    save(tmp_path / "build__1" / "agent" / "trajectory.cont-1.json", rest)
    found = rows(ea.load(tmp_path).runs, "llm_calls", "cost_usd", "status")
    assert found == [(3, 1, "succeeded")]


def test_a_continuation_without_times_comes_after_its_first_part(tmp_path):
    first = trajectory(reply(1, "first", timestamp=None), continued_trajectory_ref="a.json")
    save(tmp_path / "trajectory.json", first)
    save(tmp_path / "a.json", trajectory(reply(2, "second", timestamp=None)))
    messages = ea.load(tmp_path).run(SESSION).replay().messages()
    assert [message["content"] for message in messages] == ["first", "second"]


def test_runs_without_an_id_of_their_own_stay_apart(tmp_path):
    for number, session in enumerate([None, None, "unknown", "unknown"]):
        save(tmp_path / f"{number}.json", trajectory(reply(1, str(number)), session=session))
    assert rows(ea.load(tmp_path).runs, "llm_calls") == [1] * 4


def test_rewards_are_outcomes_and_tasks_are_tickets(tmp_path):
    document = trajectory(session="unknown")
    timeout = {"exception_type": "AgentTimeoutError", "exception_message": "timed out"}
    save_trial(tmp_path / "a__1", document, {"reward": 1.0, "style": 0})
    save_trial(tmp_path / "a__2", document, {"score": 0.5})
    save_trial(tmp_path / "a__3", document, {"reward": 0}, exception_info=timeout)
    save_trial(tmp_path / "b__1", document, None)
    save_trial(tmp_path / "b__2", document, {"reward": 0}, reward_valid=False)
    save_trial(tmp_path / "b__3", None, {"reward": 1}, agent_result={"cost_usd": 2})
    log = ea.load(tmp_path)
    assert sorted(rows(log.runs, "run_id", "ticket", "status", "ending", "cost_usd")) == [
        ("a__1", "a", "succeeded", "finished", 0.5),
        ("a__2", "a", "failed", "finished", 0.5),
        ("a__3", "a", "failed", "cut_off", 0.5),
        ("b__1", "b", "unknown", "finished", 0.5),
        ("b__2", "b", "unknown", "finished", 0.5),
        ("b__3", "b", "succeeded", "finished", 2),
    ]
    assert rows(log.problems, "code") == []
    assert not ea.pass_rates(log).table.empty


def test_each_step_of_a_trial_has_its_own_reward(tmp_path):
    results = [{"step_name": n, "verifier_result": {"rewards": {"reward": int(n)}}} for n in "01"]
    save_trial(tmp_path / "a__1", None, {"reward": 0.5}, step_results=results)
    for name in "01":
        document = trajectory(reply(1, name), session=None)
        save(tmp_path / f"a__1/steps/{name}/agent/trajectory.json", document)
    found = rows(ea.load(tmp_path).runs, "ticket", "status")
    assert sorted(found) == [("a/0", "failed"), ("a/1", "succeeded")]


def test_a_compressed_job_keeps_its_rewards(tmp_path):
    save_trial(tmp_path / "a__1", trajectory(), {"reward": 1})
    for name in ("agent/trajectory.json", "result.json"):
        path = tmp_path / "a__1" / name
        path.with_suffix(".json.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
        assert rows(ea.load(tmp_path).runs, "llm_calls", "status") == [(2, "succeeded")]


def test_a_trajectory_named_like_a_trials_result(tmp_path):
    log = ea.load(save(tmp_path / "result.json", trajectory()))
    assert rows(log.runs, "run_id", "llm_calls") == [(SESSION, 2)]


def test_a_reward_that_comes_later_is_seen(tmp_path):
    path = save(tmp_path / "a__1" / "agent" / "trajectory.json", trajectory())
    assert rows(ea.load(path).runs, "status") == ["unknown"]
    save_trial(tmp_path / "a__1", None, {"reward": 1})
    assert rows(ea.load(path).runs, "status") == ["succeeded"]


MINI_SWE_AGENT = {
    "trajectory_format": "mini-swe-agent-1",
    "messages": [{"role": "user", "content": "build it"}, {"role": "assistant", "content": "no"}],
}


@pytest.mark.parametrize(
    ("name", "records", "session", "source"),
    [
        ("pi.txt", pi_session(SESSION), SESSION, "pi"),
        ("copilot-cli.jsonl", SESSIONS["copilot"], "copilot-cli", "copilot"),
        ("mini-swe-agent.trajectory.json", [MINI_SWE_AGENT], SESSION, "chat"),
        ("codex.txt", exec_session(SESSION), SESSION, "atif"),
    ],
)
def test_a_run_in_two_formats_counts_once_with_its_reward(tmp_path, name, records, session, source):
    timing = {"finished_at": iso(9)}
    folder = tmp_path / "a__1"
    document = trajectory(session=session, producer=name.partition(".")[0])
    save_trial(folder, document, {"reward": 1}, agent_execution=timing)
    write(folder / "agent" / name, *records)
    log = ea.load(tmp_path)
    assert rows(log.runs, "source", "ticket", "status") == [(source, "a", "succeeded")]
    alone = ea.load(folder / "agent" / ("trajectory.json" if source == "atif" else name))
    figures = ("llm_calls", "tool_calls", "cost_usd")
    assert rows(log.runs, *figures) == rows(alone.runs, *figures)


@pytest.mark.parametrize(
    ("name", "example"),
    [
        ("sessions/projects/-app/s1.jsonl", "transcript"),
        ("claude-code.txt", "stream"),
        ("sessions/2026/06/01/rollout.jsonl", "codex"),
        ("codex.txt", "codex-exec"),
        ("gemini-cli.trajectory.jsonl", "gemini"),
        ("copilot-cli.jsonl", "copilot"),
        ("pi/sessions/a.jsonl", "pi"),
        ("opencode/xdg-data/opencode/opencode.db", None),
    ],
)
def test_a_trial_without_a_trajectory_joins_the_agents_own_log(tmp_path, name, example):
    used = {"n_input_tokens": 300, "n_cache_tokens": 100, "n_output_tokens": 20}
    save_trial(tmp_path / "a__1", None, {"reward": 1}, agent_result=used)
    save(tmp_path / "a__1/agent/config.json", {"theme": "dark"})
    assert rows(ea.load(tmp_path).runs, "run_id") == ["a__1"]
    path = write(tmp_path / "a__1/agent" / name, *RECORDS.get(example, ()))
    if example is None:
        opencode_store(path, opencode_session()).close()
    log, alone = ea.load(tmp_path), ea.load(path)
    assert rows(log.runs, "ticket", "status") == [("a", "succeeded")]
    figures = ("run_id", "llm_calls", "tool_calls", "cost_usd")
    assert (rows(log.runs, *figures), tokens(log)) == (rows(alone.runs, *figures), tokens(alone))


def test_a_step_without_a_trajectory_keeps_its_reward(tmp_path):
    results = [{"step_name": n, "verifier_result": {"rewards": {"reward": int(n)}}} for n in "01"]
    save_trial(tmp_path / "a__1", None, {"reward": 0.5}, step_results=results)
    write(tmp_path / "a__1/steps/1/agent/pi.txt", *pi_session())
    found = rows(ea.load(tmp_path).runs, "run_id", "ticket", "status")
    assert found == [("a__1/0", "a/0", "failed"), ("pi-1", "a/1", "succeeded")]


def test_a_trajectory_that_ends_on_a_result(tmp_path):
    result = {"source_call_id": "c0", "content": "pushed"}
    screen = {"results": [{"content": "$"}]}
    cases = [
        ("finished", "toy", calling(1, result)),
        ("cut_off", "toy", calling(1)),
        ("cut_off", "toy", calling(1, result, extra={"stop_reason": "tool_use"})),
        ("cut_off", "codex", calling(1, result)),
        ("finished", "terminus-2", reply(1, '{"task_complete": true}', observation=screen)),
        ("cut_off", "terminus-2", reply(1, '{"task_complete": false}', observation=screen)),
    ]
    for n, (_, producer, last) in enumerate(cases):
        steps = (last, step(2, "system", "The session ended."))
        save(tmp_path / f"{n}.json", trajectory(*steps, session=f"{SESSION}{n}", producer=producer))
    assert rows(ea.load(tmp_path).runs, "ending") == [case[0] for case in cases]


def test_a_refusal_and_its_marker_are_one_stop(tmp_path):
    refusal = "The user doesn't want to proceed with this tool use."
    result = {"source_call_id": "c0", "content": refusal, "extra": {"tool_result_is_error": True}}
    marker = step(2, "user", "[Request interrupted by user for tool use]")
    log = load(tmp_path, trajectory(calling(1, result), marker, producer="claude-code"))
    assert ea.interruptions(log).table.kind.tolist() == ["refused"]


def test_real_trajectories_all_finished(corpus):
    assert set(rows(ea.load(corpus / "atif").runs, "ending")) == {"finished"}


def test_real_conversions_give_way_to_their_originals(corpus):
    originals = [corpus / "claude-code" / "katas", corpus / "codex" / "sregym"]
    log = ea.load([*originals, corpus / "atif" / "harbor-job", corpus / "atif" / "codex"])
    figures = ("run_id", "source", "llm_calls", "tool_calls", "tool_errors", "cost_usd")
    assert rows(log.runs, *figures) == rows(ea.load(originals).runs, *figures)
    assert rows(log.runs, "status").count("succeeded") == 4


def test_a_step_from_an_unknown_source_is_reported(tmp_path):
    log = load(tmp_path, trajectory(reply(1), reply(2) | {"source": "Agent"}))
    assert (rows(log.problems, "code"), rows(log.runs, "llm_calls")) == (["bad_field"], [1])


def test_a_reward_that_is_not_a_number_is_no_failure(tmp_path):
    save_trial(tmp_path / "a__1", trajectory(), {"reward": float("nan")})
    assert rows(ea.load(tmp_path).runs, "ticket", "status") == [("a", "unknown")]
