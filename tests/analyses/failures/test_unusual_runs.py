import numpy as np
import pandas as pd
import pytest
from ibis import _

import episodic_analysis as ea
from episodic_analysis.analyses.statistics.tails import outlier_bound
from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import Fleet
from tests.formats.episodic.test_mapping import HOME_GROWN
from tests.logs import log_of, rows


def run(name, turns=3, cost=1, success=True, **fields):
    end = {"event": "completion", "success": success, "turns": turns, "cost_usd": cost}
    return end | {"run_id": name} | fields


def ordinary(number=20, turns=3, cost=1, name="r", **fields):
    """The median is `turns` and `cost`, and nothing is far from it."""
    return [
        run(f"{name}{n}", turns + n % 3 - 1, cost * (1 + (n % 3 - 1) / 10), **fields)
        for n in range(number)
    ]


def calls(letters, name="a", apart=1, **fields):
    """A letter is a call's arguments, and a space is a person's message."""
    call = {"event": "tool_call", "tool": "grep", "is_error": False} | fields
    return [
        {"run_id": name, "ts": 1_780_000_000 + n * apart}
        | ({"event": "user_message"} if letter == " " else {"args": {"q": letter}} | call)
        for n, letter in enumerate(letters)
    ]


def listed(log):
    return ea.unusual_runs(log).table[["run_id", "reason", "value", "usual"]].values.tolist()


def test_the_long_success_and_the_expensive_run(tmp_path):
    log = log_of(tmp_path, *ordinary(), run("long", turns=12), run("costly", cost=9))
    assert listed(log) == [["costly", "cost", 9, 1], ["long", "steps", 12, 3]]
    report = ea.unusual_runs(log)
    assert report.headline == (
        "2 of 22 runs stand out; most of all, costly cost $9.00 against a usual $1.00."
    )
    assert report.table.line.tolist() == [22, 21]
    assert report.table.compared_with.tolist() == ["22 runs in the log"] * 2
    assert report.draw() is not None


def test_a_run_with_much_of_the_spend_is_listed_however_widely_runs_vary(tmp_path):
    varied = [run(f"r{n}", cost=0.1 * 1.2**n) for n in range(20)]
    log = log_of(tmp_path, *varied, run("huge", cost=8))
    assert [row[:3] for row in listed(log)] == [["huge", "share", 8]]
    assert ea.unusual_runs(log).headline == (
        "huge cost $8.00, 30% of these runs' cost, against a usual $0.62. "
        "But the 21 runs vary so much that none stands out by more than chance."
    )


def test_a_label_that_never_repeats_does_not_divide_the_peers(tmp_path):
    starts = [{"event": "run_start", "run_id": f"r{n}", "serial": f"s{n}"} for n in range(8)]
    log = log_of(tmp_path, *starts, *ordinary(), run("costly", cost=9))
    assert ea.unusual_runs(log).table.compared_with.tolist() == ["21 runs in the log"]


def test_a_run_has_one_row_that_says_everything(tmp_path):
    table = ea.unusual_runs(log_of(tmp_path, *ordinary(), run("x", turns=12, cost=9))).table
    assert table[["reason", "finding"]].values.tolist() == [
        ["steps", "took 12 turns against a usual 3 and cost $9.00 against a usual $1.00"]
    ]


def test_a_run_is_held_against_its_own_ticket(tmp_path):
    small, large = ordinary(ticket="S"), ordinary(turns=12, cost=9, name="l", ticket="L")
    assert listed(log_of(tmp_path, *small, *large)) == []
    log = log_of(tmp_path, *small, *large, run("x", turns=12, ticket="S"))
    assert listed(log) == [["x", "steps", 12, 3]]
    assert ea.unusual_runs(log).table.compared_with[0] == "21 runs with the same ticket"


def test_a_run_is_held_against_its_own_labels(tmp_path):
    runs = [*ordinary(), run("x", cost=9), *ordinary(cost=9, name="deep")]
    kinds = ["quick"] * 21 + ["deep"] * 20
    outcomes = pd.DataFrame(
        {"run_id": [r["run_id"] for r in runs], "success": True, "value": kinds}
    )
    assert listed(log_of(tmp_path, *runs).with_outcomes(outcomes)) == [["x", "cost", 9, 1]]


def test_early_failures_don_t_make_successes_look_long(tmp_path):
    failures = [run(f"f{n}", 1, 0.1, success=False) for n in range(200)]
    log = log_of(tmp_path, *failures, *ordinary(10, turns=12), run("x", 90, success=False))
    assert listed(log) == [["x", "steps", 90, 12]]


def test_a_few_steps_more_are_not_worth_a_row(tmp_path):
    assert listed(log_of(tmp_path, *(run(f"r{n}", 1) for n in range(20)), run("x", 5))) == []


def test_among_runs_that_vary_widely_the_furthest_is_only_a_note(tmp_path):
    report = ea.unusual_runs(log_of(tmp_path, *(run(f"r{n}", cost=1.2**n) for n in range(21))))
    assert report.headline == "None of 21 runs stands out for steps or cost."
    assert "r20, cost $38.34 against a usual $6.19" in report.notes[0]


def test_too_few_runs_are_not_judged_but_a_loop_still_shows(tmp_path):
    runs = *ordinary(8), run("x", 90, 90)
    report = ea.unusual_runs(log_of(tmp_path, *runs))
    assert report.headline == "There is too little data in 9 runs to say what is usual."
    assert any("loops are unknown" in note for note in report.notes)
    table = ea.unusual_runs(log_of(tmp_path, *calls("abbbbb"))).table
    assert table[["reason", "value", "line"]].values.tolist() == [["loop", 5, 2]]
    assert pd.isna(table.usual[0])


@pytest.mark.parametrize(
    ("letters", "fields", "repeats", "polls"),
    [
        ("aaaaaa", {}, 6, None),
        ("ababababab", {}, 5, None),  # a cycle; its first call came before the last new one
        ("aaa aa", {}, 3, None),
        ("ttatbtctdt", {}, 2, None),  # the tests, after each new edit
        ("aaaaaa", {"tool": "job_status"}, None, 6),
        ("aaaaaa", {"apart": 30}, None, 6),
        ("aaaaaa", {"apart": 30, "is_error": True}, 6, None),
        ("aaaaaa", {"tool": "shell", "args": {"command": "sleep 5; gh run view"}}, None, 6),
        ("aaaaaa", {"tool": "shell", "args": {"command": "pnpm test | tail"}}, 6, None),
    ],
)
def test_what_counts_as_a_repeat(tmp_path, letters, fields, repeats, polls):
    log = log_of(tmp_path, *calls(letters, duration_ms=5000, **fields))
    most = log.tool_calls.aggregate(repeats=_.repeats.max(), polls=_.polls.max())
    assert rows(most, "repeats", "polls") == [(repeats, polls)]


def test_calls_without_arguments_are_not_identical(tmp_path):
    assert listed(log_of(tmp_path, *calls("aaaaaaaa", args=None))) == []


def test_usual_loops_and_polling_are_left_out_and_counted(tmp_path):
    usual = [call for n in range(12) for call in calls("aaaaa", f"h{n:02}")]
    log = log_of(tmp_path, *usual, *calls("a" * 10, "x"), *calls("a" * 9, "p", tool="wait"))
    assert listed(log) == [["x", "loop", 10, 5]]
    usual, polling = ea.unusual_runs(log).notes[-2:]
    assert usual.startswith("Left out: 12 runs")
    assert polling.endswith("seemingly to poll (p).")


@pytest.mark.parametrize("size", [10, 40, 2000])
def test_a_power_law_passes_the_bound_no_more_often_than_stated(size):
    tails = np.random.default_rng(size).pareto(0.5, (1000, size)) + 1
    passed = [tail.max() > outlier_bound(tail, 0.05) for tail in tails]
    assert 0.02 < np.mean(passed) < 0.06


def test_outliers_of_like_size_don_t_hide_each_other():
    ratios = np.append(np.random.default_rng(0).lognormal(0, 0.5, 200), [90, 91, 92])
    assert ratios[ratios > outlier_bound(ratios, 0.02)].tolist() == [90, 91, 92]


def test_it_finds_what_the_simulator_planted_and_nothing_in_a_control(tmp_path):
    reasons = {"long_success": "steps", "loop": "loop", "cost_outlier": "cost"}
    key = simulate(tmp_path / "planted", Fleet(runs=80, seed=2, stories=frozenset(reasons)))
    simulate(tmp_path / "control", Fleet(runs=80, seed=2, stories=frozenset()))
    found = {row[0]: row[1] for row in listed(ea.load(tmp_path / "planted"))}
    assert found == {p.run_id: reasons[p.story] for p in key if p.story in reasons}
    assert listed(ea.load(tmp_path / "control")) == []


def test_real_runs(corpus):
    folder = corpus / "claude-code"
    log = ea.load(folder / "katas").with_outcomes(folder / "katas-outcomes.csv")
    assert [[name[:8], *rest] for name, *rest in listed(log)] == [
        ["812922f1", "steps", 43, 10],
        ["0db1fc6e", "steps", 52, 16],
        ["50417593", "steps", 50, 16],
    ]


SAVINGS = ea.unusual_runs, ea.ceiling_what_if, ea.cache_misses


@pytest.mark.parametrize("analysis", SAVINGS)
def test_an_empty_selection_keeps_the_columns_and_says_when_the_newest_event_was(analysis):
    report = analysis(ea.sample().where(ticket="none"))
    assert report.table.empty
    assert list(report.table) == list(analysis(ea.sample()).table)
    assert "the newest event was at 2026-05-31" in report.headline


@pytest.mark.parametrize(
    "folder",
    [
        *(f"claude-code/{name}" for name in ("katas", "projects", "github-bench", "one-run-twice")),
        *("codex", "otlp", "chat", *(f"home-grown/{name}" for name in HOME_GROWN)),
    ],
)
def test_real_logs_get_a_chart_exactly_when_there_are_rows(corpus, folder):
    log = ea.load(corpus / folder, format=HOME_GROWN.get(folder.rpartition("/")[2]))
    for report in (analysis(log) for analysis in SAVINGS):
        assert report.table.empty == (report.draw is None or report.draw() is None)
        assert " nan" not in repr(report).lower()


@pytest.mark.parametrize(
    ("labels", "peers"), [({"team": "a"}, "with the same team"), ({}, "with no region or team")]
)
def test_a_label_that_a_run_lacks_is_not_shared_with_its_peers(tmp_path, labels, peers):
    def labelled(ends, **labels):
        starts = [{"event": "run_start", "run_id": end["run_id"], **labels} for end in ends]
        return starts + ends

    log = log_of(
        tmp_path,
        *labelled([*ordinary(), run("odd", cost=9)], **labels),
        *labelled(ordinary(name="s"), team="b", region="east"),
        *labelled(ordinary(name="t"), team="c", region="west"),
    )
    assert ea.unusual_runs(log).table.compared_with.tolist() == [f"21 runs {peers}"]
