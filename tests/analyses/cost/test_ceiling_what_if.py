from dataclasses import replace

import pandas as pd
import pytest

import episodic_analysis as ea
from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import Fleet
from tests.logs import log_of


def run(name, success, *costs):
    """A cost is a number, or a phase and a number."""
    pairs = [cost if isinstance(cost, tuple) else (None, cost) for cost in costs]
    calls = [{"event": "llm_call", "phase": phase, "cost_usd": usd} for phase, usd in pairs]
    end = [] if success is None else [{"event": "completion", "success": success}]
    return [{"run_id": name} | event for event in calls + end]


def answers(report):
    table = report.table.round(9)
    return table[["cap_usd", "saved_usd", "successes_lost", "runs_stopped"]].values.tolist()


THREE_RUNS = (*run("a", True, 1, 1), *run("b", True, 2, 2, 1), *run("c", False, 3, 3, 3, 4))


def test_the_request_that_passes_the_cap_is_paid_and_the_rest_saved(tmp_path):
    report = ea.ceiling_what_if(log_of(tmp_path, *THREE_RUNS), caps=[5, 0, 2, 4, 13, 2])
    assert answers(report) == [
        [0, 1 + 3 + 10, 2, 3],
        [2, 1 + 10, 1, 2],
        [4, 0 + 7, 1, 2],
        [5, 7, 0, 1],
        [13, 0, 0, 0],
    ]
    assert report.table.example_run_id[:4].tolist() == ["c"] * 4
    assert report.headline == (
        "A cap of $5.00 a run would have saved $7.00 (35% of spend) and lost no success."
    )
    assert "This rests on 3 runs: too few to choose a cap by." in report.notes
    assert report.draw() is not None


def test_default_caps_are_round_and_save_something(tmp_path):
    report = ea.ceiling_what_if(log_of(tmp_path, *THREE_RUNS))
    assert report.table.cap_usd.tolist() == [4, 5, 7.5]


def test_reaching_a_cap_is_not_passing_it(tmp_path):
    log = log_of(tmp_path, *run("a", True, 0.1, 0.2))
    report = ea.ceiling_what_if(log, 0.3)
    assert answers(report) == [[0.3, 0, 0, 0]]
    assert report.draw() is None


def test_a_phase_s_cap_counts_that_phase_and_saves_all_that_follows(tmp_path):
    costs = ("plan", 9), ("code", 1), ("code", 1), ("code", 1), ("review", 5)
    log = log_of(tmp_path, *run("a", True, *costs), *run("b", True, 17))
    report = ea.ceiling_what_if(log, [1.5, 3], "code")
    assert answers(report) == [[1.5, 6, 1, 1], [3, 0, 0, 0]]
    assert "50% of spend has no phase, so no cap counts it." in report.notes
    missing = ea.ceiling_what_if(log, phase="cod")
    assert missing.headline.endswith("named cod; there are costs for code, plan and review.")


def test_a_total_is_cut_at_the_cap(tmp_path):
    ends = [{"event": "phase_end", "phase": p, "success": True, "cost_usd": 3} for p in "xy"]
    report = ea.ceiling_what_if(log_of(tmp_path, *ends, {"event": "completion", "ok": True}), 2)
    assert answers(report) == [[2, 4, 1, 1]]
    assert any("100% of this spend is logged only in totals" in note for note in report.notes)


def test_subagents_spend_their_parent_s_cap(tmp_path):
    helper = {"event": "llm_call", "run_id": "h", "parent_run_id": "a", "cost_usd": 2}
    first, *rest = run("a", True, 2, 7)
    timed = [event | {"ts": 1_780_000_000 + n} for n, event in enumerate([first, helper, *rest])]
    assert answers(ea.ceiling_what_if(log_of(tmp_path, *timed), 3)) == [[3, 7, 1, 1]]


def test_unknown_outcomes_are_not_counted_as_no_loss(tmp_path):
    log = log_of(tmp_path, *run("a", None, 2, 2), *run("b", None, 2, 2))
    report = ea.ceiling_what_if(log, 1)
    assert pd.isna(report.table.successes_lost[0])
    assert report.headline.endswith("by stopping 2 runs; the successes lost are unknown.")
    judged = log.with_outcomes(pd.DataFrame({"run_id": ["a"], "success": [True]}))
    assert ea.ceiling_what_if(judged, 1).headline.endswith("and lost at least 1 success.")


def test_unpriced_calls_travel_with_the_answer(tmp_path):
    unpriced = {"event": "llm_call", "run_id": "a", "model": "acme-1", "input_tokens": 5}
    report = ea.ceiling_what_if(log_of(tmp_path, unpriced, *THREE_RUNS), 1)
    assert any("1 of the runs is incomplete (1 unpriced call)" in note for note in report.notes)
    alone = ea.ceiling_what_if(log_of(tmp_path, unpriced), 1)
    assert alone.table.empty
    assert alone.headline.endswith("what a cap would save is unknown.")


@pytest.mark.parametrize("caps", [[], -1, "5", [1, None], float("nan"), float("inf")])
def test_bad_caps_are_refused(tmp_path, caps):
    with pytest.raises(ea.EpisodicError, match="Caps are dollars"):
        ea.ceiling_what_if(log_of(tmp_path, *THREE_RUNS), caps)


@pytest.mark.parametrize(("phase", "cap"), [(None, 0.3), ("execute", 0.1)])
def test_it_agrees_with_running_the_simulator_again(tmp_path, phase, cap):
    fleet = Fleet(runs=40, seed=4, stories=frozenset({"ceilings", "cache_misses"}))
    simulate(tmp_path / "free", fleet)
    simulate(tmp_path / "capped", replace(fleet, cap_usd=cap, cap_phase=phase))
    free, capped = (ea.load(tmp_path / name) for name in ("free", "capped"))
    before, after = free.runs.execute(), capped.runs.execute()
    report = ea.ceiling_what_if(free, cap, phase)
    lost = sum(before.status == "succeeded") - sum(after.status == "succeeded")
    assert report.table.successes_lost[0] == lost > 0
    assert report.table.saved_usd[0] == pytest.approx(before.cost_usd.sum() - after.cost_usd.sum())
    assert any("already hit a ceiling" in note for note in report.notes)


def test_real_runs(corpus):
    folder = corpus / "claude-code"
    log = ea.load(folder / "katas").with_outcomes(folder / "katas-outcomes.csv")
    found = answers(ea.ceiling_what_if(log, [1, 2]))
    assert found == [[1, pytest.approx(19.145561), 21, 22], [2, pytest.approx(8.188788), 4, 5]]


def test_a_saving_under_one_percent_is_no_headline(tmp_path):
    log = log_of(tmp_path, *run("a", True, 101, 1), *run("b", True, 99))
    report = ea.ceiling_what_if(log, 100)
    assert answers(report) == [[100, 1, 1, 1]]
    assert report.headline == "No cap tried, from $100.00 a run up, would have saved 1% of spend."
