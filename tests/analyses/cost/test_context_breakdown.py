"""Cost by what filled the context."""

from datetime import timedelta

import pytest
from hypothesis import given, settings

import episodic_analysis as ea
from episodic_analysis.schema import TOKENS
from tests.builders.simulated_agent import PRICES, START, Agent, simulated_run
from tests.logs import log_of
from tests.tables.test_context import RUNS, log_of_runs

GROUPINGS = ["content", "tool", "command", "target", ["target", "tool", "day"], ["tool", "status"]]
GROUPINGS += [["content", "model", "phase"], ["part", "tool"], ["run_id", "content"]]


def reading_agent():
    agent = Agent(starting_tokens=1_000)
    for target, tokens in (("big.py", 100_000), ("small.py", 1_000)):
        agent.request(100)
        agent.call(("read", target, tokens))
    agent.request(100)
    return agent


def assert_adds_up(log, groupings):
    names = ["cost_usd", *TOKENS, "llm_calls", "unpriced_calls"]
    whole = ea.cost_breakdown(log, by="model").table[names].sum().to_dict()
    for by in groupings:
        found = ea.cost_breakdown(log, by=by).table[names].sum().to_dict()
        assert found == pytest.approx(whole, abs=1e-9), by


@settings(max_examples=5, deadline=None, derandomize=True)
@given(RUNS)
def test_every_grouping_adds_up_to_the_same_total(tmp_path_factory, runs):
    assert_adds_up(log_of_runs(tmp_path_factory.mktemp("logs"), runs), GROUPINGS)


def test_the_headline_names_the_file_its_cost_and_a_step_to_open(tmp_path):
    log = log_of(tmp_path, *reading_agent().events, prices=PRICES)
    report = ea.cost_breakdown(log, by="target")
    # 100,000 tokens are written to the cache at $3.75 a million, then read once at $0.30.
    assert list(report.table["target"][:2]) == ["big.py", "small.py"]
    assert report.table["cost_usd"][0] == pytest.approx(0.405)
    assert "went on carrying big.py in the context" in report.headline
    assert "step 2 of run run." in report.headline
    assert report.chart().to_dict()
    assert ea.tool_performance(log, by="tool").table["cost_usd"][0] == pytest.approx(0.40875)


def test_a_span_has_only_what_was_paid_inside_it(tmp_path):
    agent = reading_agent()
    as_of = START + timedelta(hours=1, minutes=5)  # only the last request is within an hour
    log = log_of(tmp_path, *agent.events, prices=PRICES, as_of=as_of).last("1h")
    costs = ea.cost_breakdown(log, by="target").table.set_index("target")["cost_usd"]
    assert (costs["big.py"], costs["small.py"]) == pytest.approx((0.03, 0.00375))


def test_groupings_add_up_in_a_span_that_cuts_runs(tmp_path):
    events = [event for seed in range(3) for event in simulated_run(seed, 20 * seed + 20).events]
    log = log_of(tmp_path, *events, prices=PRICES, as_of=START + timedelta(hours=3))
    assert_adds_up(log.last("2h"), ["target", ["content", "day"]])


def test_an_unpriced_model_is_ranked_by_tokens(tmp_path):
    report = ea.cost_breakdown(log_of(tmp_path, *reading_agent().events), by="target")
    assert "the most, 100k, came from big.py" in report.headline
    assert report.table["cost_usd"].isna().all()


def test_without_request_tokens_one_line_says_so(tmp_path):
    log = log_of(tmp_path, {"event": "completion", "run_id": "r", "cost_usd": 2})
    report = ea.cost_breakdown(log, by="tool")
    assert report.headline.startswith("These runs have no token counts for each request")
    assert not report.notes
    assert report.table["cost_usd"].sum() == 2


def test_a_baseline_shows_the_new_file(tmp_path):
    before = Agent()
    before.request(100)
    baseline = log_of(tmp_path / "before", *before.events, prices=PRICES)
    log = log_of(tmp_path / "now", *reading_agent().events, prices=PRICES)
    assert "big.py is new" in ea.cost_breakdown(log, by="target", baseline=baseline).headline


def test_an_archive_gives_the_same_answer_and_keeps_targets_behind_its_key(tmp_path):
    log = log_of(tmp_path / "logs", *simulated_run(1).events, prices=PRICES)
    key = b"k" * 32
    ea.Archive(tmp_path / "archive", key).add(log)
    keyed, keyless = ea.Archive(tmp_path / "archive", key).log(), ea.load(tmp_path / "archive")
    assert ea.cost_breakdown(keyed, "target").headline == ea.cost_breakdown(log, "target").headline
    assert ea.cost_breakdown(keyless, "tool").headline == ea.cost_breakdown(log, "tool").headline
    assert "needs its key" in ea.cost_breakdown(keyless, "target").headline


def test_an_older_archive_has_its_input_unattributed(request):
    log = ea.load(request.config.rootpath / "tests/fixtures/archive-format-2")
    assert "add them again" in ea.cost_breakdown(log, by="tool").headline
    assert_adds_up(log, ["tool"])


def test_a_target_does_not_lead_where_most_results_name_none(tmp_path):
    agent = reading_agent()
    agent.call(("shell", None, 900_000))
    agent.request(100)
    log = log_of(tmp_path, *agent.events, prices=PRICES)
    headline = ea.cost_breakdown(log, by="target").headline
    assert "went on carrying tool results that name no target, and only" in headline
    assert "big.py cost most" in headline
