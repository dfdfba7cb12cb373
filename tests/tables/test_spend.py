"""Each dollar is counted once, and each request is priced as genai-prices would price it."""

import json
from datetime import UTC, datetime

import genai_prices
import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodic_analysis as ea
from tests.builders.claude_logs import assistant, text, user
from tests.logs import log_of, rows, write

START = {"event": "phase_start", "phase": "a"}


def call(cost=None, **fields):
    return {"event": "llm_call", "cost_usd": cost, **fields}


def end(cost, event="phase_end", **fields):
    return {"event": event, "cost_usd": cost, **fields}


def ceiling(spend):
    return {"event": "cost_ceiling", "spend_usd": spend}


def of_run(folder, records, **options):
    return log_of(folder, *({"run_id": "r"} | record for record in records), **options)


REPORTED, REMAINDER, BOUND = "reported", "remainder", "lower_bound"
CHILD = {"run_id": "child", "parent_run_id": "r"}
CHARGES = {
    "a total alone": ([START, end(3)], [(3, REPORTED)], True),
    "calls leave a remainder": (
        [START, call(1), ceiling(3), end(3)],
        [(1, REPORTED), (2, REMAINDER)],
        True,
    ),
    "calls exceed the total": (
        [START, call(2), call(6), end(4)],
        [(1, REPORTED), (3, REPORTED)],
        True,
    ),
    "each attempt has its own": (
        [START, end(1), START, end(2)],
        [(1, REPORTED), (2, REPORTED)],
        True,
    ),
    "calls before a ceiling": ([START, call(1), ceiling(3)], [(1, REPORTED)], False),
    "only ceilings": ([START, ceiling(3), ceiling(5)], [(3, BOUND), (2, BOUND)], False),
    "a ceiling may include earlier phases": (
        [START, end(1), START | {"phase": "b"}, ceiling(5)],
        [(1, REPORTED), (4, BOUND)],
        False,
    ),
    "the run's total covers its phases": (
        [START, end(1), end(4, "completion")],
        [(1, REPORTED), (3, REMAINDER)],
        True,
    ),
    "a subagent is inside its parent's total": (
        [START, call(1, **CHILD), end(2, "completion", **CHILD), end(5)],
        [(1, REPORTED), (1, REMAINDER), (3, REMAINDER)],
        True,
    ),
    "an unpriced call": (
        [call(1), call(model="acme")],
        [(1, REPORTED), (None, "estimated")],
        False,
    ),
    "an unpriced call inside a total": (
        [START, call(model="acme"), end(2)],
        [(None, "estimated"), (2, REMAINDER)],
        True,
    ),
    "a crash before the total": ([START, end(1), START], [(1, REPORTED)], False),
}


@pytest.mark.parametrize(("records", "charges", "complete"), CHARGES.values(), ids=CHARGES)
def test_charges(tmp_path, records, charges, complete):
    log = of_run(tmp_path, records)
    assert rows(log.spend, "cost_usd", "basis") == charges
    assert rows(log.runs, "cost_usd", "cost_complete") == [
        (sum(c or 0 for c, _ in charges), complete)
    ]


def test_a_cost_on_an_unknown_event_is_named_and_not_added(tmp_path):
    log = of_run(tmp_path, [call(1), end(1, "run_summary")])
    assert rows(log.runs, "cost_usd") == [1]
    assert log.origin.tallies["uncharged"] == {"run_summary": 1}


def test_parts(tmp_path):
    prices = {"m": {"input": 10, "output": 50, "cache_read": 1}}
    first = call(model="m", input_tokens=100_000, output_tokens=2_000)
    second = call(model="m", input_tokens=70_000, cache_read_tokens=80_000, output_tokens=0)
    spend = of_run(tmp_path, [first, second, end(2, "completion")], prices=prices).spend
    parts = rows(
        spend, "starting_context_usd", "context_growth_usd", "output_usd", "unattributed_usd"
    )
    # The second call's first 100,000 tokens are 80,000 cached ($0.08) and 20,000 fresh ($0.20).
    assert parts == [pytest.approx(p) for p in [(1, 0, 0.1, 0), (0.28, 0.5, 0, 0), (0, 0, 0, 0.12)]]


MODELS = {
    "claude-sonnet-4-5": ("claude-sonnet-4-5", None),
    "claude-opus-4-6": ("claude-opus-4-6", None),  # loses its long-context tier in March
    "gpt-5.4": ("gpt-5.4", None),
    "deepseek-chat": ("deepseek-chat", None),  # cheaper at night
    "anthropic/claude-haiku-4-5": ("claude-haiku-4-5", "anthropic"),
    "us.anthropic.claude-sonnet-4-5-20250929-v1:0": (
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "aws",
    ),
}
TOKENS = st.sampled_from([0, 1, 70_000, 200_000, 300_000])
REQUESTS = st.tuples(
    st.sampled_from(list(MODELS)), st.integers(1735689600, 1782864000), *[TOKENS] * 4
)


@given(st.lists(REQUESTS, min_size=1, max_size=30))
def test_prices_agree_with_calc_price(tmp_path_factory, requests):
    records, expected = [], []
    for step, (model, ts, fresh, read, written, output) in enumerate(requests):
        counts = {"cache_read_tokens": read, "cache_write_tokens": written, "output_tokens": output}
        records.append(call(model=model, ts=ts, step_index=step, input_tokens=fresh, **counts))
        usage = genai_prices.Usage(input_tokens=fresh + read + written, **counts)
        name, provider = MODELS[model]
        when = datetime.fromtimestamp(ts, UTC)
        price = genai_prices.calc_price(
            usage, name, provider_id=provider, genai_request_timestamp=when
        )
        expected.append(float(price.total_price))
    log = of_run(tmp_path_factory.mktemp("prices"), records, cache=False)
    assert rows(log.spend, "cost_usd") == pytest.approx(expected, rel=1e-12)


def test_the_users_prices_add_and_override_even_once_cached(tmp_path):
    records = [
        call(model=m, input_tokens=100_000, ts="2026-06-01")
        for m in ("acme", "claude-sonnet-4-5-20250929")
    ]
    path = of_run(tmp_path, records).origin.root
    assert rows(ea.load(path).llm_calls, "cost_usd") == [None, pytest.approx(0.3)]
    prices = {name: {"input": 10, "output": 1} for name in ("Acme", "claude-sonnet-4-5")}
    assert rows(ea.load(path, prices=prices).llm_calls, "cost_usd") == pytest.approx([1, 1])


@pytest.mark.parametrize(
    "prices", [{"m": 3}, {"m": {"input": 3}}, {"m": {"input": -1, "output": 1}}]
)
def test_a_mistake_in_prices_is_named(tmp_path, prices):
    with pytest.raises(ea.EpisodicError, match="dollars a million tokens"):
        of_run(tmp_path, [call()], prices=prices)


@pytest.mark.parametrize("completions", [False, True])
def test_interleaved_runs_without_ids_are_charged_once(tmp_path, completions):
    start = {"event": "phase_start", "phase": "refine"}
    call = {"event": "llm_call", "phase": "refine", "cost": 1, "output_tokens": 5}
    ceiling = {"event": "cost_ceiling", "phase": "refine", "spend": 2}
    ends = [{"event": "phase_end", "phase": "refine", "cost": cost} for cost in (2, 3, 4)]
    last = [{"event": "completion", "cost": cost} for cost in (2, 3, 4)] if completions else []
    path = write(tmp_path / "log.jsonl", start, ceiling, start, call, start, call)
    assert ea.load(path).spend.cost_usd.sum().execute() == 4
    with path.open("a") as file:
        file.writelines(json.dumps(record) + "\n" for record in ends + last)
    spend = ea.load(path).spend
    assert (spend.cost_usd.sum().execute(), spend.output_tokens.sum().execute()) == (9, 10)
    assert not spend.unpriced.any().execute()


@pytest.mark.parametrize(("own", "whole"), [(1, 3), (5, 5)])
def test_a_total_below_a_subagents_leaves_that_out(tmp_path, own, whole):
    child = {"event": "completion", "run_id": "c", "parent_run_id": "p", "cost": 2}
    log = log_of(tmp_path, child, {"event": "completion", "run_id": "p", "cost": own})
    assert rows(log.runs, "cost_usd") == [whole]


PRICES = {"m": {"input": 10, "output": 100, "cache_read": 1}}


@pytest.mark.parametrize(
    ("counts", "cost"),
    [
        ({"input_tokens": 100_000, "cache_read_tokens": 500_000}, 1),
        ({"input_tokens": 600_000, "cache_read_tokens": 0}, 1),  # the same input, undivided
        ({"input_tokens": 100_000, "cache_read_tokens": 0}, 1.5),
        ({"input_tokens": 100_000, "cache_read_tokens": 0, "output_tokens": 2000}, 1.7),
    ],
)
def test_a_total_with_fewer_tokens_than_its_calls_does_not_win(tmp_path, counts, cost):
    request = call(model="m", input_tokens=100_000, cache_read_tokens=500_000, output_tokens=0)
    log = of_run(tmp_path, [request, end(1, "completion", model="m", **counts)], prices=PRICES)
    assert rows(log.runs, "cost_usd") == [pytest.approx(cost)]


@pytest.mark.parametrize(
    ("records", "gap"),
    [
        ([call(1), {"event": "error", "cost_gap": "a lost reply"}], "a lost reply"),
        ([call(1), {"event": "error", "cost_gap": "a lost reply"}, end(2, "completion")], None),
        ([call(1), end(2, "completion", cost_gap="a helper")], "a helper"),
        ([call(1, cost_gap="usage field x")], None),
        (
            [
                call(model="m", input_tokens=1, output_tokens=1),
                end(None, "completion", output_tokens=9),
            ],
            "a total with tokens but no cost",
        ),
    ],
)
def test_a_gap_is_named_unless_a_logged_cost_covers_it(tmp_path, records, gap):
    log = of_run(tmp_path, records, prices=PRICES)
    assert rows(log.runs, "cost_gap", "cost_complete") == [(gap, gap is None)]


def test_missing_output_is_estimated_from_the_text_of_each_block(tmp_path):
    blocks = [assistant("m1", "r1", text("x" * size), stop=None) for size in (12_000, 8000)]
    write(tmp_path / "a.jsonl", user("Go."), *blocks)
    write(tmp_path / "b.jsonl", *blocks)
    found = rows(ea.load(tmp_path).spend, "missing_output_usd", "cost_gap")
    # 10,000 tokens at $15 a million.
    assert found == [(pytest.approx(0.15, rel=0.01), "early output counts")]


@pytest.mark.parametrize(
    ("call", "input_tokens", "cost", "gap"),
    [
        ({"output_tokens": 100}, 1000, 0.0045, None),
        ({}, 1000, 0.0045, None),
        ({"output_tokens": 200}, 1000, 0.006, "a request without token counts"),
        ({"output_tokens": 100}, 1_000_000, 3.0015, "only a sum of requests was logged"),
        ({"cost_usd": 0.25}, 1000, 0.25, None),
    ],
)
def test_a_total_without_a_cost_is_priced_once(tmp_path, call, input_tokens, cost, gap):
    about = {"run_id": "r", "ts": "2025-11-01T12:00:00Z", "model": "claude-sonnet-4-5"}
    total = {"event": "usage_total", "input_tokens": input_tokens, "output_tokens": 100}
    log = log_of(tmp_path, about | {"event": "llm_call"} | call, about | total)
    found = rows(log.runs, "cost_usd", "cost_gap", "unpriced_calls")
    assert found == [(pytest.approx(cost), gap, 0)]


def test_a_run_whose_main_agent_is_missing_has_an_incomplete_cost(tmp_path):
    child = {"event": "llm_call", "run_id": "child", "parent_run_id": "parent", "cost_usd": 1}
    found = rows(log_of(tmp_path, child).runs, "cost_usd", "cost_complete", "cost_gap")
    assert found == [(1, False, "the main agent's log is missing")]


def test_cache_counts_do_not_make_up_for_a_missing_input_count(tmp_path):
    call = {"event": "llm_call", "run_id": "r", "model": "claude-sonnet-4-5"}
    log = log_of(tmp_path, call | {"cache_read_tokens": 1000, "output_tokens": 100})
    found = rows(log.runs, "cost_usd", "cost_complete", "cost_gap")
    assert found == [(pytest.approx(0.0018), False, "a request without token counts")]
