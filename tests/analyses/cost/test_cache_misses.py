"""Sonnet 4.5 costs $3 a million to send, $3.75 to write ($6 for an hour) and $0.30 to read."""

import pandas as pd
import pytest

import episodic_analysis as ea
from benchmarks import conversations
from episodic_analysis.analyses.cost.cache_misses import missed_requests
from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import Fleet
from tests.logs import log_of, rows


def request(second, read, written, **fields):
    counts = {"input_tokens": 0, "cache_read_tokens": read, "cache_write_tokens": written}
    when = None if second is None else 1_780_000_000 + second
    call = {"event": "llm_call", "run_id": "r", "ts": when, "model": "claude-sonnet-4-5"}
    return call | counts | fields


def misses(folder, *records):
    return rows(missed_requests(log_of(folder, *records)), "cause", "tokens")


def test_each_cause_is_named_priced_and_placed(tmp_path):
    log = log_of(
        tmp_path,
        request(0, 0, 10_000),
        request(10, 10_000, 10_000),
        request(400, 0, 30_000),  # 20,000 again, at $3.45
        request(410, 24_000, 7000),  # 6,000 again
        request(420, 0, 40_000, model="claude-haiku-4-5"),  # 31,000 again, at $1.15
        {"event": "compaction", "run_id": "r", "ts": 1_780_000_425},
        request(430, 0, 9000, model="claude-haiku-4-5"),
    )
    report = ea.cache_misses(log)
    assert report.table[["cause", "misses", "tokens", "line"]].values.tolist() == [
        ["idle gap", 1, 20_000, 3],
        ["model switch", 1, 31_000, 5],
        ["changed prefix", 1, 6000, 4],
        ["compaction", 1, 9000, 7],
    ]
    assert report.table.cost_usd.tolist() == pytest.approx([0.069, 0.03565, 0.0207, 0.01035])
    assert report.headline == (
        "4 cache misses cost $0.14, 48% of spend; the largest likely cause is idle gap ($0.069)."
    )
    assert report.draw() is not None


@pytest.mark.parametrize(
    ("before", "lost", "found"),
    [(10_000, 2048, False), (10_000, 2049, True), (50_000, 5000, False), (50_000, 5001, True)],
)
def test_a_miss_is_over_2048_tokens_and_a_tenth_of_the_prompt(tmp_path, before, lost, found):
    records = request(0, 0, before), request(5, before - lost, lost + 9000)
    assert misses(tmp_path, *records) == [("changed prefix", lost)] * found


@pytest.mark.parametrize(
    ("gap", "hour", "cause"),
    [
        (300, 0, "changed prefix"),
        (300.4, 0, "idle gap"),
        (3600, 10_000, "changed prefix"),
        (3601, 10_000, "idle gap"),
    ],
)
def test_the_latest_write_says_how_long_the_cache_lives(tmp_path, gap, hour, cause):
    first = request(0, 0, 10_000, cache_write_1h_tokens=hour)
    records = first, request(10, 10_000, 0), request(10 + gap, 0, 10_000)
    assert misses(tmp_path, *records) == [(cause, 10_000)]


def test_writing_for_an_hour_makes_a_miss_cost_more(tmp_path):
    again = request(5, 0, 10_000, cache_write_1h_tokens=10_000)
    table = ea.cache_misses(log_of(tmp_path, request(0, 0, 10_000), again)).table
    assert table.cost_usd.tolist() == pytest.approx([0.057])


def test_runs_and_subagents_have_caches_of_their_own(tmp_path):
    helper = request(1, 0, 8000, run_id="helper", parent_run_id="r")
    other = request(2, 0, 9000, run_id="other")
    assert misses(tmp_path, request(0, 0, 10_000), helper, other, request(3, 10_000, 50)) == []


def test_an_agent_that_never_caches_is_told_so(tmp_path):
    log = log_of(tmp_path, *(request(n, 0, 0, input_tokens=10_000) for n in range(3)))
    table = ea.cache_misses(log).table
    assert table[["cause", "misses"]].values.tolist() == [["cache unused", 2]]
    assert table.cost_usd[0] == pytest.approx(20_000 * 2.7e-6)


def test_tokens_that_were_never_written_are_no_changed_prefix(tmp_path):
    partly_cached = request(0, 0, 10_000, input_tokens=5000)
    assert misses(tmp_path, partly_cached, request(5, 10_000, 6000)) == [("cache unused", 5000)]
    assert misses(tmp_path, partly_cached, request(5, 9000, 7000)) == [("changed prefix", 6000)]


def test_without_times_the_cause_is_unknown(tmp_path):
    assert misses(tmp_path, *[request(None, 0, 9000)] * 2) == [("unknown", 9000)]


def test_an_unpriced_miss_is_not_free(tmp_path):
    unpriced = [request(n, 0, 10_000, model="acme-1", run_id="u") for n in range(2)]
    report = ea.cache_misses(log_of(tmp_path, *unpriced))
    assert pd.isna(report.table.cost_usd[0])
    assert "10k tokens again, at an unknown price" in report.headline
    both = ea.cache_misses(log_of(tmp_path, *unpriced, request(0, 0, 9000), request(5, 0, 9000)))
    assert both.table[["misses", "unpriced_misses"]].values.tolist() == [[2, 1]]
    assert "cost at least $0.031" in both.headline


@pytest.mark.parametrize(
    ("records", "said"),
    [
        ([{"event": "tool_call", "tool": "ls"}], "no run a model request"),
        ([request(n, None, None, input_tokens=9000) for n in range(2)], "no cache counts"),
        ([request(0, 0, 9000), request(1, 0, 9000, run_id="b")], "No agent has two requests"),
        ([request(0, 0, 9000), request(1, 9000, 0)], "No cache miss was found in 2 requests"),
    ],
)
def test_an_empty_table_says_why(tmp_path, records, said):
    report = ea.cache_misses(log_of(tmp_path, *records))
    assert said in report.headline
    assert report.table.empty
    assert report.draw is None


def test_the_simulator_s_misses_are_all_named_and_no_others(tmp_path):
    key = simulate(tmp_path, Fleet(runs=60, seed=3, stories=frozenset({"cache_misses"})))
    found = rows(missed_requests(ea.load(tmp_path)), "run_id", "turn", "cause")
    assert {plant.cause for plant in key} == set(conversations.CAUSES)
    assert sorted(found) == sorted((plant.run_id, plant.turn, plant.cause) for plant in key)


@pytest.mark.parametrize("kind", conversations.MODELS)
def test_causes_planted_in_native_logs_are_named(tmp_path, kind):
    key = conversations.write(tmp_path, kind, seed=5, runs=20)
    found = conversations.graded(key, ea.load(tmp_path))
    assert found.over_floor.sum() > 100
    assert found.named.sum() >= 0.95 * found.over_floor.sum()
    assert found.cause[found.planted.isna()].isna().all()


@pytest.mark.parametrize(
    ("folder", "file", "line", "cause", "tokens", "usd_a_million"),
    [
        ("claude-code/projects", "150f63befcd1.jsonl", 14, "changed prefix", 27_866, 9.5),
        ("claude-code/projects", "5eaae5bd6e6a.jsonl", 14, "model switch", 9817, 3.45),
        ("claude-code/projects", "9e0747a31c68.jsonl", 226, "idle gap", 68_836, 3.45),
        ("codex/git-sync", "9417321410-1.jsonl", 761, "idle gap", 223_290, 2.25),
        ("codex/git-sync", "ee273e9e3b-2.jsonl", 328, "unknown", 126_343, 2.25),
    ],
)
def test_real_misses(corpus, folder, file, line, cause, tokens, usd_a_million):
    missed = missed_requests(ea.load(corpus / folder))
    missed = missed.filter(missed.file.endswith(file), missed.line == line)
    cost = pytest.approx(tokens * usd_a_million / 1e6, rel=1e-3)
    assert rows(missed, "cause", "tokens", "cost_usd") == [(cause, tokens, cost)]


@pytest.mark.parametrize(
    ("gap", "reason", "cause", "logged"),
    [
        (5, "tools_changed", "changed tools", 1),
        (400, "system_changed", "changed instructions", 1),
        (400, "previous_message_not_found", "idle gap", 0),
        (5, "unavailable", "changed prefix", 0),
    ],
)
def test_the_provider_s_own_reason_comes_first(tmp_path, gap, reason, cause, logged):
    records = request(0, 0, 9000), request(gap, 0, 9000, cache_miss_reason=reason)
    table = ea.cache_misses(log_of(tmp_path, *records)).table
    assert table[["cause", "logged_misses"]].values.tolist() == [[cause, logged]]


@pytest.mark.parametrize(
    ("gap", "fields", "advised"),
    [
        (400, {}, True),
        (4000, {}, False),
        (4000, {"cache_write_1h_tokens": 9000}, False),
        (400, {"model": "gpt-5"}, False),
    ],
)
def test_a_longer_cache_is_advised_only_where_it_would_help(tmp_path, gap, fields, advised):
    log = log_of(tmp_path, request(0, 0, 9000, **fields), request(gap, 0, 9000, **fields))
    (remedy,) = ea.cache_misses(log).table.remedy
    assert ("one-hour cache" in remedy) == advised
