import numpy as np
import pandas as pd
import pytest

import episodic_analysis as ea
from benchmarks.verdicts import UNCHANGED, verdicts
from tests.builders.fleet_logs import fleet_log, run

OK, BAD = {"tool": "t", "is_error": False}, {"tool": "t", "is_error": True}


def compared(folder, before, after):
    log = fleet_log(folder, [*before, *after])
    cut = log.runs.run_id < f"r{len(before):03}"
    report = ea.compare(log.where(cut), log.where(~cut))
    return report, report.table.set_index("metric"), " ".join(report.notes)


def test_the_figures_worked_out_on_paper(tmp_path):
    refused, unknown = {**BAD, "refused": True}, {"tool": "t"}
    before = [
        run(cost=1, turns=4, seconds=10, calls=[OK, OK, BAD, refused]),
        run(cost=2, turns=6, seconds=30, calls=[OK]),
        run(False, cost=3, turns=1, seconds=1),
        run(None, cost=50, turns=50, calls=[BAD]),
    ]
    after = [run(cost=4, turns=2, seconds=5, calls=[OK, unknown])]
    report, table, notes = compared(tmp_path, before, after)
    assert table["before"].to_dict() == pytest.approx(
        {"failure_rate": 1 / 3, "cost": 3, "turns": 5, "duration": 20_000, "tool_error_rate": 0.4}
    )
    assert list(table["after"]) == [0, 4, 2, 5000, 0]
    assert list(table["change"]) == pytest.approx(list(table["after"] - table["before"]))
    assert report.headline == "Too little data for a verdict: 4 runs before and 1 after."
    assert set(table["verdict"]) == {"unclear"}
    assert table[["low", "high"]].isna().all(axis=None)
    assert "Of unknown outcome, and counted only in the tool error rate: 1 run." in notes


def test_failing_sooner_does_not_look_better(tmp_path):
    before = [run(cost=1, turns=5 + n % 2 * 10) for n in range(40)]
    after = [run(False, cost=0.8, turns=1) if n % 2 else run(turns=5) for n in range(40)]
    _, table, notes = compared(tmp_path, before, after)
    assert list(table["verdict"][:3]) == ["worse", "worse", "unclear"]
    assert table["change"]["turns"] == -5
    assert "failing sooner could explain the fall" in notes


def test_a_harder_mix_of_the_same_tickets_is_no_change(tmp_path):
    def side(easy, hard):
        return [
            run(ticket=ticket, cost=cost + n % 3 / 10)
            for ticket, cost, runs in (("easy", 1, easy), ("hard", 9, hard))
            for n in range(runs)
        ]

    _, table, notes = compared(tmp_path, side(30, 6), side(6, 30))
    assert table["change"]["cost"] == pytest.approx(16 / 3)
    assert table["adjusted_change"]["cost"] == pytest.approx(0, abs=1e-9)
    assert set(table["verdict"]) == {"unclear"}
    assert "The mix of tickets differs: the sides ran them in different proportions" in notes


def test_many_runs_of_two_tickets_are_two_pieces_of_evidence(tmp_path):
    report, _, notes = compared(tmp_path, [run(ticket="a")] * 30, [run(False, ticket="b")] * 30)
    assert report.headline.startswith("Too little data")
    assert "The mix of tickets differs: 0 of 2 tickets ran on both sides." in notes


def test_runs_that_name_no_model_count_in_the_mix(tmp_path):
    before = [run(model="large")] * 12
    after = [run(model="small"), *[run(model=None)] * 12]
    assert "mix of models" not in compared(tmp_path, before, after)[2]


def test_a_different_mix_of_models_is_noted(tmp_path):
    before = [run(model="large" if n < 2 else "small") for n in range(20)]
    after = [run(model="large" if n < 15 else "small") for n in range(20)]
    report, _, notes = compared(tmp_path, before, after)
    assert "The mix of models differs: large ran 10% of the runs before and 75% after." in notes
    assert report.headline == "No clear difference between 20 runs before and 20 after."


def test_without_outcomes_there_is_no_failure_rate_and_cost_is_per_run(tmp_path):
    before, after = ([run(None, cost=cost + n / 100) for n in range(10)] for cost in (1, 2))
    report, table, notes = compared(tmp_path, before, after)
    assert table.loc["failure_rate", ["before", "after"]].isna().all()
    assert report.headline.startswith("Worse: cost per run")
    assert "with_outcomes" in notes


def test_cost_gets_no_verdict_where_many_runs_are_unpriced(tmp_path):
    after = [run(cost=None if n % 2 else 0.1 + n / 1000) for n in range(20)]
    _, table, notes = compared(tmp_path, [run(cost=1 + n / 100) for n in range(20)], after)
    assert table["verdict"]["cost"] == "unclear"
    assert "too many runs have an unknown cost" in notes


def test_a_week_against_all_time_is_that_week_against_the_rest():
    log = ea.sample()
    week, rest = log.between(start="2026-05-25"), log.between(end="2026-05-25")
    report = ea.compare(log, week)
    pd.testing.assert_frame_equal(report.table, ea.compare(rest, week).table)
    assert report.notes[0].startswith("On both sides, and counted as after only")


def test_the_samples_prompt_change_is_worse_and_its_undoing_better():
    old, new = (ea.sample().where(prompt_version=version) for version in ("v41", "v42"))
    forth, back = ea.compare(old, new), ea.compare(new, old)
    assert list(forth.table["verdict"][:3]) == ["worse"] * 3
    assert list(back.table["verdict"][:3]) == ["better"] * 3
    assert list((forth.table["low"] > 0) == (forth.table["verdict"] == "worse")) == [True] * 5
    points = forth.chart().to_dict()["datasets"].values()
    assert any(row.get("metric") == "failure rate: 12% to 38%" for rows in points for row in rows)


def test_an_empty_side_says_when_the_newest_event_was():
    log = ea.sample()
    report = ea.compare(log, log.where(ticket="none"))
    assert report.headline == "Too little data for a verdict: 280 runs before and 0 after."
    assert report.notes[0].startswith("After: No runs are selected; the newest event was at 2026")
    assert report.table["after"].isna().all()
    assert "Too little data" in report.chart().to_json()


def test_unchanged_fleets_seldom_get_a_verdict():
    found = [
        (verdicts((0, number, index), *fleet) != "unclear").any()
        for number, fleet in enumerate(UNCHANGED.values())
        for index in range(5)
    ]
    assert np.mean(found) <= 0.05


def test_axi_fails_less_than_cli_on_three_tickets(corpus):
    folder = corpus / "claude-code"
    log = ea.load(folder / "github-bench").with_outcomes(folder / "github-bench-outcomes.csv")
    report = ea.compare(log.where(condition="cli"), log.where(condition="axi"))
    failures = report.table.set_index("metric").loc["failure_rate"]
    assert list(failures[["before", "after", "verdict"]]) == [12 / 85, 0, "better"]
    assert (
        "The failure rate fell on 3 tickets: list_labels (100% to 0%), weekly_catchup (100% to 0%) "
        "and bug_triage_search (40% to 0%)."
    ) in report.notes


@pytest.mark.parametrize(
    "folder",
    ["claude-code/katas", "claude-code/projects", "codex/git-sync", "otlp", "chat"],
)
def test_real_runs_split_by_id_do_not_differ(corpus, folder):
    log = ea.load(corpus / folder)
    ids = sorted(log.runs.run_id.to_list())
    report = ea.compare(log.where(run_id=ids[::2]), log.where(run_id=ids[1::2]))
    assert report.headline.startswith("No clear difference")


@pytest.mark.parametrize("ticket", [None, "T"])
def test_what_never_varies_has_an_interval_of_zero(tmp_path, ticket):
    runs = [run(cost=0.1, turns=1, seconds=3, ticket=ticket)] * 6
    _, table, _ = compared(tmp_path, runs, runs)
    assert not table.loc[["cost", "turns", "duration"], ["change", "low", "high"]].any(axis=None)
    assert table.low["turns"] == 0


def test_a_run_without_a_ticket_is_not_counted_as_a_ticket(tmp_path):
    before, after = [run(ticket="a"), run(ticket="b"), run(), run()], [run(ticket="b"), run()]
    notes = compared(tmp_path, before, after)[2]
    assert "1 of 2 tickets ran on both sides, besides 3 runs with no ticket." in notes


def test_a_side_with_few_outcomes_has_no_failure_rate_and_all_its_runs_have_a_cost(tmp_path):
    before = [run(cost=1), run(False, cost=1), *[run(None, cost=4)] * 3]
    _, table, notes = compared(tmp_path, before, [run(), run(False)])
    assert np.isnan(table.before["failure_rate"])
    assert table.before["cost"] == 14 / 4
    assert "No verdict on failure rate: most runs of one side have no outcome" in notes
