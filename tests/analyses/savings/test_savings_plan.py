"""Sonnet 4.5 costs $3 a million to send, $3.75 to write ($6 for an hour) and $0.30 to read."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodic_analysis as ea
from benchmarks import reruns
from episodic_analysis.analyses.savings.rates import next_cheaper
from episodic_analysis.analyses.savings.requests import LONG_LIFE_MS, SHORT_LIFE_MS, Requests
from episodic_analysis.analyses.savings.resizing import HIGH, LIKELY, LOW, Changes, replay
from episodic_analysis.simulation.settings import Fleet, Tuning
from tests.builders.examples import RECORDS
from tests.logs import log_of, write

START = 1_780_000_000


def request(second, read, written, hour=False, **fields):
    counts = {"input_tokens": 0, "cache_read_tokens": read, "cache_write_tokens": written}
    counts |= {"output_tokens": 0, "cache_write_1h_tokens": written * hour}
    call = {"event": "llm_call", "run_id": "r", "ts": START + second, "model": "claude-sonnet-4-5"}
    return call | counts | fields


def growing(*sizes, gap=10, **fields):
    """Requests that each read all of the one before."""
    steps = enumerate(zip((0, *sizes), sizes, strict=False))
    return [request(n * gap, read, size - read, **fields) for n, (read, size) in steps]


def saved(log, assume=HIGH, **changes):
    """In millionths of a dollar."""
    requests = Requests(log)
    return requests.charges.saved(replay(requests, Changes(**changes), assume)).sum() * 1e6


def test_a_smaller_start_saves_its_write_and_every_read(tmp_path):
    log = log_of(tmp_path, *growing(20_000, 21_000, 22_000))
    assert saved(log, start_cut=5000) == pytest.approx(5000 * (3.75 + 0.3 + 0.3))


def test_a_shortened_result_saves_until_the_end_and_may_be_asked_for_again(tmp_path):
    first, *rest = growing(10_000, 40_000, 40_000)
    result = {"event": "tool_call", "run_id": "r", "tool": "cat", "ts": START + 1}
    log = log_of(tmp_path, first, result, *rest)
    assert saved(log, result_limit=10_000) == pytest.approx(20_000 * 4.05)
    half_a_request = (30_000 * 0.3 + 150 * 15) / 2
    assert saved(log, LOW, result_limit=10_000) == pytest.approx(10_000 * 4.05 - half_a_request)


def test_a_compaction_pays_for_its_summary(tmp_path):
    log = log_of(tmp_path, *growing(10_000, 110_000, 111_000, 112_000))
    # The summary is 2,000 tokens, and leaves 14,000 of 110,000. Two more requests follow.
    paid = 2000 * 15 + 10_000 * 0.3 + 4000 * 3.75
    assert saved(log, compact_at=100_000) == pytest.approx(2 * 96_000 * 0.3 - paid)
    assert saved(log, LOW, compact_at=100_000) < saved(log, LIKELY, compact_at=100_000) < 0


def test_starting_afresh_spares_the_miss_after_a_pause(tmp_path):
    log = log_of(tmp_path, *growing(10_000, 110_000), request(4000, 0, 110_000))
    paid = 110_000 * 0.3 + 2000 * 15
    assert saved(log, restart_over=100_000) == pytest.approx(96_000 * 3.75 - paid)
    assert saved(log, restart_over=110_000) == pytest.approx(0)


@pytest.mark.parametrize(
    ("gap", "reason", "expected"),
    [(400, None, 3.45 - 2.25), (4000, None, -4.5), (400, "tools_changed", -4.5)],
)
def test_an_hour_s_cache_spares_only_pauses_under_an_hour(tmp_path, gap, reason, expected):
    again = request(gap, 0, 10_000, cache_miss_reason=reason)
    log = log_of(tmp_path, request(0, 0, 10_000), again)
    assert saved(log, cache_life_ms=LONG_LIFE_MS) == pytest.approx(10_000 * expected)


def test_the_cache_s_other_lifetime_is_advised_only_where_it_pays(tmp_path):
    def advice(*records):
        table = ea.savings_plan(log_of(tmp_path, *records)).table
        return table.change[table.kind == "cache"].tolist()

    paused = [request(n * 600, 0, 10_000) for n in range(5)]
    assert advice(*paused) == ["Keep the prompt cache for an hour"]
    assert advice(*growing(9000, 9000, hour=True)) == ["Keep the prompt cache for five minutes"]
    assert advice(*growing(*[9000] * 5, gap=600, hour=True)) == []
    assert advice(*(call | {"model": "gpt-5"} for call in paused)) == []


def test_a_request_that_falls_below_a_long_context_tier_pays_the_lower_rates(tmp_path):
    log = log_of(tmp_path, request(0, 0, 201_000))
    assert saved(log, start_cut=2000) == pytest.approx(201_000 * 7.5 - 199_000 * 3.75)
    own = {"claude-sonnet-4-5": {"input": 2, "output": 9}}
    log = log_of(tmp_path, request(0, 0, 201_000), prices=own)
    assert saved(log, start_cut=2000) == pytest.approx(2000 * 2)


@pytest.mark.parametrize(
    ("model", "cheaper"),
    [
        ("claude-opus-4-6", "claude-sonnet-4-6"),
        ("claude-sonnet-4-0", "claude-haiku-4-5"),
        ("gpt-4o", "gpt-4o-mini"),
        ("gpt-5", "gpt-5-mini"),
        ("gemini-2.5-pro", "gemini-2.5-flash"),
    ],
)
def test_the_next_cheaper_model(model, cheaper):
    assert next_cheaper(model).model == cheaper


def test_a_cheaper_model_stays_out_of_the_headline_and_of_contexts_too_long_for_it(tmp_path):
    report = ea.savings_plan(log_of(tmp_path, *growing(20_000, 21_000)))
    assert report.table.kind.tolist() == ["model", "start"]
    assert report.table.saves_share[0] == pytest.approx(2 / 3)
    assert report.headline == (
        "With the same models, one change would have saved about $0.02, 24% of spend:"
        " trim the starting context by 5,000 tokens."
    )
    assert saved(log_of(tmp_path, *growing(20_000, 250_000)), cheaper_model=True) == pytest.approx(
        0
    )


def test_each_program_is_told_a_cheaper_model_for_the_one_that_it_used(tmp_path):
    write(tmp_path / "own.jsonl", *growing(200))
    write(tmp_path / "codex.jsonl", *RECORDS["codex"])
    row = ea.savings_plan(ea.load(tmp_path)).table.set_index("kind").loc["model"]
    assert row.change == "Use cheaper models, such as claude-haiku-4-5 for claude-sonnet-4-5"
    assert row.how == (
        'For your agent: Send "model": "claude-haiku-4-5".'
        ' | For Codex: In config.toml: model = "gpt-5-mini"'
    )


def test_the_headline_is_one_replay_and_not_a_sum(tmp_path):
    later = [request(4000 * n, 0, 190_000) for n in range(1, 5)]
    report = ea.savings_plan(log_of(tmp_path, *growing(3000, 190_000), *later))
    rows = report.table[report.table.kind != "model"]
    assert set(rows.kind) == {"compaction", "pause"}
    joint = float(report.headline.split("about $")[1].split()[0])
    assert 0.95 * rows.saves_usd.max() < joint < 0.7 * rows.saves_usd.sum()


@pytest.mark.parametrize(("success", "caps"), [(False, ["Cap each run at $1.00"]), (None, [])])
def test_a_cap_is_advised_only_if_it_stops_nothing_that_may_have_succeeded(tmp_path, success, caps):
    def run(name, calls, success):
        events = [{"event": "llm_call", "cost_usd": 0.9}] * calls
        if success is not None:
            events = [*events, {"event": "completion", "success": success}]
        return [event | {"run_id": name} for event in events]

    usual = [event for number in range(20) for event in run(f"r{number}", 1, True)]
    table = ea.savings_plan(log_of(tmp_path, *usual, *run("long", 12, success))).table
    assert table.change.tolist() == caps
    assert table.saves_usd.tolist() == pytest.approx([9] * len(caps))
    assert table.example_run_id.tolist() == ["long"] * len(caps)


def test_after_last_only_the_span_s_requests_save(tmp_path):
    calls = request(0, 0, 20_000), request(3 * 86_400, 20_000, 0, cost_usd=0.012)
    log = log_of(tmp_path, *calls, as_of="2026-06-01").last("1d")
    assert saved(log, start_cut=5000) == pytest.approx(5000 * 0.6)
    assert ea.savings_plan(log).table.set_index("kind").saves_share["start"] == pytest.approx(0.25)
    assert ea.ceiling_what_if(log, 0.01).table.saved_share[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("records", "said"),
    [
        ([{"event": "tool_call"}], "no priced token counts for each request"),
        ([{"event": "completion", "cost_usd": 3}], "no priced token counts for each request"),
        (growing(9000, 9900, model="acme-1"), "There is no price for acme-1"),
        (growing(900, 990, model="claude-haiku-4-5"), "None of the seven changes"),
    ],
)
def test_an_empty_plan_says_why_in_one_line(tmp_path, records, said):
    report = ea.savings_plan(log_of(tmp_path, *records))
    assert said in report.headline
    assert (len(report.table), report.draw) == (0, None)
    assert {"change", "saves_usd", "low_usd", "high_usd", "runs", "how", "risk"} <= {*report.table}


def test_what_can_t_be_replayed_is_named(tmp_path):
    total = {"event": "completion", "run_id": "t", "cost_usd": 0.075}
    unpriced = request(0, 0, 9000, model="acme-1", run_id="u")
    notes = " ".join(ea.savings_plan(log_of(tmp_path, *growing(20_000), total, unpriced)).notes)
    assert "50% of spend has no priced token counts" in notes
    assert "leaves out 1 request with no price, such as those to acme-1" in notes


def test_the_sample_s_oversized_result():
    log = ea.sample()
    report = ea.savings_plan(log)
    assert report.table.kind.tolist() == ["model", "start", "results"]
    assert report.draw() is not None
    assert ea.savings_plan(log.last("1m")).headline.startswith("No runs are selected")
    costs = log.context.execute().groupby("target").cost_usd.sum()
    assert costs.idxmax() == "src/generated/schema.ts"


CALLS = st.fixed_dictionaries(
    {
        "event": st.sampled_from(["llm_call"] * 4 + ["compaction", "tool_call"]),
        "run_id": st.sampled_from("ab"),
        "model": st.sampled_from(["claude-sonnet-4-5", "claude-opus-4-5", "gpt-5.4", "acme-1"]),
    },
    optional={
        **dict.fromkeys(
            ["input_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens"],
            st.integers(0, 150_000),
        ),
        "output_tokens": st.integers(0, 5000),
        "cost_usd": st.floats(0, 2),
        "ts": st.integers(START, START + 9000),
    },
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(CALLS, min_size=4, max_size=25))
def test_with_no_change_the_replay_gives_the_recorded_cost(tmp_path_factory, records):
    log = log_of(tmp_path_factory.mktemp("log"), *records, cache=False)
    requests = Requests(log)
    everything = Changes(50_000, 30_000, SHORT_LIFE_MS, 2000, 5000, 1, cheaper_model=True)
    for assume in (LOW, HIGH):
        assert replay(requests, Changes(), assume) == pytest.approx(requests.charges.cost, abs=1e-9)
        assert (replay(requests, everything, assume) >= 0).all()
    table = ea.savings_plan(log).table
    assert ((table.low_usd <= table.saves_usd) & (table.saves_usd <= table.high_usd)).all()
    assert (table.saves_share >= 0.01).all()


@pytest.mark.parametrize(
    ("tuning", "kinds"),
    [
        (Tuning(pause_rate=0.15), {"compaction", "pause", "results", "start", "joint"}),
        (Tuning(extra_reads=8, pause_rate=0.3, pause_minutes=(6, 30)), {"cache"}),
    ],
)
def test_the_agent_run_again_with_each_change_saves_within_the_range(tmp_path, tuning, kinds):
    fleet = Fleet(runs=12, seed=2, stories=frozenset(), tuning=replace(tuning, reads_again=0.1))
    log = reruns.simulated(tmp_path, fleet)
    planned = reruns.planned(log)
    for kind in kinds:
        low, _, high, really = reruns.rerun(tmp_path, fleet, log, planned[kind])
        assert low <= really <= high, kind


@pytest.mark.parametrize(
    ("folder", "setting"),
    [
        ("claude-code", '"autoCompactWindow"'),
        ("codex", "model_auto_compact_token_limit"),
        *((name, "") for name in ("copilot", "gemini", "opencode", "otlp", "pi")),
    ],
)
def test_real_logs_replay_to_their_cost_and_get_their_own_settings(corpus, folder, setting):
    log = ea.load(corpus / folder)
    requests = Requests(log)
    assert np.allclose(replay(requests, Changes()), requests.charges.cost, rtol=0, atol=1e-9)
    assert setting in " ".join(ea.savings_plan(log).table.how)
