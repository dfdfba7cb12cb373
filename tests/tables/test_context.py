"""The `context` table, against a simulated agent and answers worked out on paper."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodic_analysis as ea
from tests.builders.claude_logs import answer, assistant, use, user
from tests.builders.simulated_agent import PRICES, Agent, simulated_run
from tests.logs import log_of, rows, write

DOLLAR_A_TOKEN = {"m": {"input": 1e6, "output": 1e6, "cache_read": 1e5}}


def request(tokens, output=10, **fields):
    counts = {"input_tokens": tokens, "output_tokens": output}
    return {"event": "llm_call", "model": "m", **counts, **fields}


def result(tool, chars=None, **fields):
    return {"event": "tool_call", "tool": tool, "is_error": False, "text_chars": chars, **fields}


def things(folder, *events, columns=("content", "tokens", "requests")):
    log = log_of(folder, *({"run_id": "r"} | event for event in events), prices=DOLLAR_A_TOKEN)
    return rows(log.context.order_by("request_step", "position").drop("step", "line"), *columns)


def assert_true_costs(log, agent, rel):
    context = log.context.filter(log.context.run_id == agent.run_id).to_pyarrow().to_pylist()
    found, truth = {(row["step"], row["content"]): row for row in context}, agent.truth()
    assert len(context) == len(truth)
    for key, thing in truth.items():
        assert found[key]["requests"] == thing.requests, key
        assert found[key]["tokens"] == pytest.approx(thing.tokens, rel=rel), key
        assert found[key]["cost_usd"] == pytest.approx(thing.cost_usd, rel=rel), key
        assert found[key]["target"] == thing.event.get("target")


def test_each_thing_costs_what_the_simulated_agent_paid_for_it(tmp_path):
    agents = [simulated_run(seed) for seed in range(12)]
    log = log_of(tmp_path, *(event for agent in agents for event in agent.events), prices=PRICES)
    assert log.context.content.nunique().execute() == 6
    for agent in agents:
        assert_true_costs(log, agent, rel=0.01)


def test_a_rewind_drops_what_came_after_the_cached_part(tmp_path):
    agent = Agent()
    for name in ("a.py", "b.py", "c.py"):
        agent.request(100)
        agent.call(("read", name, 4000))
    agent.request(100)
    agent.rewind(3)
    agent.prompt(300)
    agent.request(100)
    agent.call(("read", "d.py", 500))
    agent.request(100)
    assert_true_costs(log_of(tmp_path, *agent.events, prices=PRICES), agent, rel=1e-9)


def test_a_shrink_without_a_cache_is_shared_by_all_but_the_starting_context(tmp_path):
    events = [request(1000, 0), result("a"), request(1300, 0), result("b"), request(1400, 0)]
    found = things(tmp_path, *events, request(1200), columns=["cost_usd"])
    assert found == pytest.approx([4000, 300 + 300 + 150, 100 + 50])


def test_a_request_on_the_side_is_its_own_conversation(tmp_path):
    events = [request(9000), result("read"), request(200), request(9510)]
    assert things(tmp_path, *events) == [
        ("starting context", 9000, 2),
        ("starting context", 200, 1),
        ("model output", 10, 1),
        ("tool result", 500, 1),
    ]


def test_a_subagent_has_a_context_of_its_own(tmp_path):
    child = {"run_id": "child", "parent_run_id": "r"}
    events = [request(1000), request(300) | child, result("grep") | child, request(2310) | child]
    found = things(tmp_path, *events, result("task"), request(1060), columns=("tool", "tokens"))
    assert [row for row in found if row[0]] == [("grep", 2000), ("task", 50)]


def test_a_phase_that_starts_smaller_is_a_new_conversation(tmp_path):
    events = [request(1000, phase="plan"), request(5000, phase="plan"), request(2000, phase="do")]
    assert things(tmp_path, *events) == [
        ("starting context", 1000, 2),
        ("model output", 10, 1),
        ("attachment", 3990, 1),
        ("starting context", 2000, 1),
    ]


@pytest.mark.parametrize("output", [{"output": 1, "output_is_lower_bound": True}, {"output": 900}])
def test_output_goes_by_its_length_if_its_count_is_not_what_was_sent_back(tmp_path, output):
    events = [request(1000, text_chars=300, **output), result("read", 900), request(1400)]
    assert things(tmp_path, *events)[1:] == [("model output", 100, 1), ("tool result", 300, 1)]


def test_the_calls_in_a_script_share_what_it_printed(tmp_path):
    inner = [result(name, chars, parent_call_id="s") for name, chars in (("a", 3000), ("b", 1000))]
    events = [request(1000), result("exec", 2000, call_id="s"), *inner, request(1810)]
    assert things(tmp_path, *events, columns=("tool", "tokens"))[2:] == [("a", 600), ("b", 200)]


def test_a_total_scales_the_things_with_its_calls(tmp_path):
    events = [request(100, 0), result("read"), request(300, 0)]
    total = {"event": "completion", "cost_usd": 200}
    assert things(tmp_path, *events, total, columns=["cost_usd"]) == pytest.approx([100, 100])


def test_an_unpriced_model_has_tokens_and_no_dollars(tmp_path):
    events = [request(100, 0, model="mine"), result("read"), request(300, 0, model="mine")]
    assert things(tmp_path, *events, columns=("tokens", "cost_usd")) == [(100, None), (200, None)]


def test_the_recorder_gives_sizes_without_keeping_text(tmp_path):
    def read(path):
        return "x" * {"a.py": 3000, "b.py": 1000}[path]

    with ea.Recorder(tmp_path, level="WARN").run() as episode:
        episode.llm_call(model="m", input_tokens=500, output_tokens=20)
        for path in ("a.py", "b.py"):
            episode.tool(read)(path)
        episode.llm_call(model="m", input_tokens=1720, output_tokens=20)
    context = ea.load(tmp_path).context
    found = rows(context.filter(context.content == "tool result"), "target", "tokens")
    assert found == [("a.py", 900), ("b.py", 300)]


def test_a_fork_starts_with_its_copied_history_and_pays_only_for_its_own_requests(tmp_path):
    def usage(tokens):
        return {"input_tokens": tokens, "output_tokens": 10}

    def history(**fields):
        call = "toolu_" + "1" * 24
        return [
            assistant("m1", "r1", use(call), usage=usage(1000), **fields),
            answer(call, second=1, **fields),
            assistant("m2", "r2", usage=usage(6010), second=2, **fields),
        ]

    later = {"session": "s2", "second": 9}
    own = [user("Go on", **later), assistant("m3", "r3", usage=usage(6030), **later)]
    write(tmp_path / "s1.jsonl", *history())
    write(tmp_path / "s2.jsonl", *history(session="s2"), *own)
    found = rows(ea.load(tmp_path).context, "run_id", "content", "tokens", "requests")
    assert ("s1", "tool result", 5000, 1) in found
    assert [row for row in found if row[0] == "s2"] == [("s2", "starting context", 6030, 1)]


COUNT = st.none() | st.integers(0, 3000)
EVENT = st.one_of(
    st.builds(
        request,
        COUNT,
        COUNT,
        cache_read_tokens=COUNT,
        cache_write_tokens=COUNT,
        cache_write_1h_tokens=COUNT,
        text_chars=COUNT,
        attached_chars=COUNT,
        model=st.sampled_from(["m", "claude-sonnet-4-5", "mine"]),
        cost_usd=st.none() | st.just(0.5),
        phase=st.sampled_from([None, None, "plan", "do"]),
    ),
    st.builds(result, st.sampled_from(["read", "test"]), COUNT),
    st.fixed_dictionaries(
        {"event": st.sampled_from(["user_message", "compaction"]), "text_chars": COUNT}
    ),
    st.just({"event": "completion", "cost_usd": 0.25}),
)
RUNS = st.lists(st.lists(EVENT, min_size=1, max_size=25), min_size=5, max_size=10)


def log_of_runs(folder, runs):
    events = (event | {"run_id": f"r{n}"} for n, run in enumerate(runs) for event in run)
    return log_of(folder, *events, prices=DOLLAR_A_TOKEN)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(RUNS)
def test_the_things_add_up_to_each_runs_input(tmp_path_factory, runs):
    log = log_of_runs(tmp_path_factory.mktemp("logs"), runs)
    context, spend = log.context.to_pandas(), log.spend.to_pandas().dropna(subset="conversation")
    spend["cost_usd"] = spend["starting_context_usd"] + spend["context_growth_usd"]
    for name in ("cost_usd", "input_tokens", "cache_read_tokens", "cache_write_tokens"):
        found, whole = (t.groupby("run_id")[name].sum().to_dict() for t in (context, spend))
        assert found == pytest.approx(whole, abs=1e-9), name
        assert not (context[name] < 0).any()
    assert (context[["tokens", "requests"]] > 0).all(axis=None)
