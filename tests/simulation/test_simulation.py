import json
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price
from scipy.stats import fisher_exact

import episodic_analysis as ea
from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import Fleet

SAMPLE = Path(__file__).parents[2] / "data" / "sample"
CONTROL = Fleet(runs=40, seed=1, stories=frozenset())


def runs_in(folder):
    runs = defaultdict(list)
    for path in sorted(folder.glob("*.jsonl")):
        for line in path.read_text().splitlines():
            if line.endswith("}"):
                event = json.loads(line)
                runs[event["run_id"]].append(event)
    return runs


def having(events, **fields):
    return [event for event in events if fields.items() <= event.items()]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.jsonl")}


def p_value(runs, split, outcome):
    table = [[0, 0], [0, 0]]
    for run in runs:
        table[split(run)][outcome(run)] += 1
    return fisher_exact(table, alternative="greater").pvalue


@pytest.fixture(scope="module")
def sample():
    return runs_in(SAMPLE)


def test_the_committed_sample_is_what_the_generator_writes(tmp_path):
    simulate(tmp_path, Fleet())
    assert contents(tmp_path) == contents(SAMPLE)
    assert sum(map(len, contents(SAMPLE).values())) < 3_000_000
    with pytest.raises(ea.EpisodicError, match="not empty"):
        simulate(tmp_path, Fleet())


def test_the_forced_draft_and_the_flag_that_it_leaks(sample):
    runs = list(sample.values())
    first, latest = (run for run in runs if run[0]["ticket"] == "BILL-482")
    assert (first[-1]["success"], latest[-1]["success"]) == (False, True)
    (flag,) = having(latest, event="policy_flags_snapshot", phase="validate", turn=14)
    assert flag["mutation"]["reason"] == "calculateInvoiceTotal has 12 direct consumers"
    assert having(latest, step_index=flag["trigger_step"], tool="edit_file")
    leaks = having(runs[runs.index(latest) + 1], event="policy_flags_snapshot")
    assert {(x["mutation"]["flag"], x["snapshot"]["force_draft"]) for x in leaks} == {
        ("block_pr_creation", True)
    }


def test_the_planted_changes_stand_out_with_the_run_as_the_unit(sample):
    def changed(run):
        return run[0]["prompt_version"] == "v42"

    def late(run):
        return run[0]["ts"] >= "2026-05-27T14"

    def timed_out(run):
        return bool(having(run, tool="search_code", is_error=True))

    assert p_value(sample.values(), changed, lambda run: not run[-1].get("success")) < 1e-4
    assert p_value(sample.values(), late, timed_out) < 1e-4


def test_three_tickets_always_hit_a_ceiling(sample):
    hits = defaultdict(list)
    for run in sample.values():
        hits[run[0]["ticket"]].append([x["phase"] for x in having(run, event="cost_ceiling")])
    assert {ticket: runs for ticket, runs in hits.items() if any(runs)} == {
        "SHOP-77": [["refine"]] * 4,
        "BILL-310": [["refine"]] * 4,
        "SHIP-204": [["execute"]] * 4,
    }


def test_a_phase_costs_what_genai_prices_says_of_its_calls(sample):
    for run in list(sample.values())[::7]:
        for end in having(run, event="phase_end"):
            cost = 0
            for call in having(run, event="llm_call", phase=end["phase"]):
                counts = {name: n for name, n in call.items() if name.endswith("_tokens")}
                counts["input_tokens"] += call["cache_read_tokens"] + call["cache_write_tokens"]
                price = calc_price(
                    Usage(**counts), call["model"], genai_request_timestamp=Fleet.end
                )
                cost += float(price.total_price)
            assert end["cost_usd"] == pytest.approx(cost)


def test_a_control_has_nothing_planted(tmp_path):
    assert {planted.cause for planted in simulate(tmp_path, CONTROL)} <= {"compaction"}
    runs = runs_in(tmp_path).values()
    assert [run[-1]["event"] for run in runs] == ["completion"] * 40
    assert {run[0]["prompt_version"] for run in runs} == {"v41"}
    assert not any(having(run, event="cost_ceiling") for run in runs)


@pytest.mark.parametrize(("phase", "cap"), [(None, 0.3), ("execute", 0.1)])
def test_a_cap_only_cuts_runs_short(tmp_path, phase, cap):
    simulate(tmp_path / "free", CONTROL)
    simulate(tmp_path / "capped", replace(CONTROL, cap_usd=cap, cap_phase=phase, file_per="run"))
    capped, stopped = runs_in(tmp_path / "capped"), 0
    for run_id, run in runs_in(tmp_path / "free").items():
        ends = [x for x in having(run, event="phase_end") if phase in (None, x["phase"])]
        if sum(end["cost_usd"] for end in ends) > cap:
            *before, ceiling, _, completion = capped[run_id]
            assert before == run[: len(before)]
            assert (ceiling["cap_usd"], completion["success"]) == (cap, False)
            stopped += 1
        else:
            assert capped[run_id] == run
    assert 0 < stopped < 40
