"""Why runs fail: faults, and the associations that set the other failures apart."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import episodic_analysis as ea
from episodic_analysis.analyses.statistics.association import associations, upper_tails
from tests.builders import claude_logs as claude
from tests.builders.ticket_runs import call, ceiling, llm, log_of_runs, phase, run, shell, values
from tests.logs import log_of, write

TIMEOUT = {"event": "error", "error_type": "Timeout", "message": "gave up after 30 s"}
LEARN = phase("learn")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [phase("refine", call("a", error="oops"), ceiling(), success=False)],
            ("refine", "ceiling", "cost ceiling"),
        ),
        (
            [phase("refine", ceiling()), phase("execute", TIMEOUT, success=False)],
            ("execute", "error", "Timeout: gave up after <n> s"),
        ),
        (
            [
                phase("refine", ceiling(), success=False),
                phase("refine", call("a", error="oops"), success=False),
            ],
            ("refine", "error", "a: oops"),
        ),
        (
            [phase("execute", call("a", error="first"), call("b", error="last"), success=False)],
            ("execute", "error", "b: last"),
        ),
        (
            [phase("execute", call("a", error="oops"), call("a"), success=False)],
            ("execute", "unexplained", "unexplained"),
        ),
        (
            [phase("refine", call("a", error="oops")), phase("execute", success=False)],
            ("execute", "unexplained", "unexplained"),
        ),
        (
            [phase("execute", shell("go test", error="oops"), shell("ls"), success=False)],
            ("execute", "error", "go test: oops"),
        ),
        (
            [
                phase(
                    "execute", call("a", error="oops"), call("b"), call("b"), call("b"), ends=False
                )
            ],
            ("execute", "cut_off", "cut off"),
        ),
        (
            [phase("execute", call("b"), call("a", error="oops"), ends=False)],
            ("execute", "error", "a: oops"),
        ),
    ],
)
def test_the_cause_is_what_ended_the_run(tmp_path, steps, expected):
    log = log_of_runs(tmp_path, run("bad", *steps), run("good", LEARN))
    assert values(ea.failure_causes(log), "phase", "kind", "cause") == [expected]


def test_a_cause_sums_its_runs_and_leads_to_the_earliest(tmp_path):
    def timed_out(name, day):
        return run(name, phase("execute", llm(2), TIMEOUT, success=False), at=f"2026-05-0{day}T03Z")

    log = log_of_runs(
        tmp_path,
        timed_out("a", 2),
        timed_out("b", 1),
        run("c", phase("refine", llm(9), ceiling(), success=False)),
        run("d", LEARN),
        run("e", phase("refine", ends=False), at="2026-05-31T23:50Z"),
        tz="America/Los_Angeles",
        as_of="2026-06-01T00:00Z",
    )
    report = ea.failure_causes(log)
    assert values(report, "runs", "share", "cost_usd", "example_run_id", "line") == [
        (2, round(2 / 3, 9), 4, "b", 9),
        (1, round(1 / 3, 9), 9, "c", 11),
    ]
    assert str(report.table.first_seen_at[0]) == "2026-04-30 20:00:00-07:00"
    assert report.headline.startswith("3 of 4 runs with a known outcome failed (75%)")
    assert "Left out: 1 run still running or of unknown outcome." in report.notes


def associated(folder):
    """Failures skip the tests; ten of them also guess. Two more fail for no reason."""
    good = [run(f"g{i}", shell("ls"), shell("go test"), success=True) for i in range(20)]
    guess = [run(f"a{i}", shell("ls"), call("guess"), success=False) for i in range(10)]
    skip = [run(f"b{i}", shell("ls"), success=False) for i in range(4)]
    odd = [run(f"c{i}", shell("ls"), shell("go test"), success=False) for i in range(2)]
    return log_of_runs(folder, *good, *guess, *skip, *odd)


def test_a_failure_with_several_associations_counts_under_the_strongest(tmp_path):
    report = ea.failure_causes(associated(tmp_path))
    assert values(report, "cause", "runs", "evidence") == [
        (
            "associated with never using shell: go test",
            14,
            "in 14 of 16 failures and 0 of 20 successes",
        ),
        ("unexplained", 2, None),
    ]
    assert "using guess, in 10 of 16 failures and 0 of 20 successes" in report.notes[0]


def test_never_reaching_a_phase_is_no_association(tmp_path):
    good = [
        run(f"g{i}", phase("refine", call("read")), phase("learn", call("save"))) for i in range(20)
    ]
    bad = [run(f"b{i}", phase("refine", call("read"), success=False)) for i in range(20)]
    log = log_of_runs(tmp_path, *good, *bad)
    assert values(ea.failure_causes(log), "phase", "cause") == [("refine", "unexplained")]


def test_an_association_within_a_phase_is_against_the_successes_that_had_the_phase(tmp_path):
    good = [run(f"g{i}", phase("refine", call("read")), LEARN) for i in range(10)]
    direct = [run(f"d{i}", LEARN) for i in range(30)]
    bad = [run(f"b{i}", phase("refine", success=False)) for i in range(8)]
    report = ea.failure_causes(log_of_runs(tmp_path, *good, *direct, *bad))
    assert report.headline.endswith(
        "failure in refine is associated with never using read "
        "(in 8 of 8 failures and 0 of 10 successes)."
    )


def test_a_tool_whose_errors_explain_other_failures_is_no_association(tmp_path):
    made = [
        run(
            f"{success}{i}",
            call("read"),
            *[call("flaky", error="oops")] * (i >= 20),
            success=success,
        )
        for success in (True, False)
        for i in range(60)
    ]
    assert values(ea.failure_causes(log_of_runs(tmp_path, *made)), "cause", "runs") == [
        ("flaky: oops", 40),
        ("unexplained", 20),
    ]


def test_an_association_is_not_new_because_the_baseline_is_too_small_to_show_it(tmp_path):
    log = associated(tmp_path)
    report = ea.failure_causes(log, baseline=log.where(run_id=["g0", "b0"]))
    assert values(report, "baseline_run_share", "is_new") == [(0.5, False), (0, True)]


@given(st.integers(1, 3000), st.integers(1, 3000), st.floats(0, 1), st.floats(0, 1))
def test_the_tail_is_fishers(failures, successes, bad_share, good_share):
    bad, good = round(bad_share * failures), round(good_share * successes)
    table = [[bad, failures - bad], [good, successes - good]]
    [tail] = upper_tails(*np.array([[bad], [failures], [good], [successes]]))
    assert tail == pytest.approx(stats.fisher_exact(table, "greater").pvalue, rel=1e-7, abs=1e-300)


def test_a_p_value_is_two_sided_and_corrected_for_the_traits_that_vary():
    [found] = associations([1, 10, 24, 0], 24, [49, 25, 54, 0], 54)
    one_sided = stats.fisher_exact([[1, 23], [49, 5]], "less").pvalue
    assert found == (0, False, pytest.approx(one_sided * 2 * 2))


def test_a_slight_difference_among_many_runs_is_no_association():
    assert associations([60_000], 100_000, [50_000], 100_000) == []


def test_traits_unrelated_to_failure_are_rarely_reported():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(400):
        shares = random.uniform(0.02, 0.9, 40)
        alarms += bool(
            associations(random.binomial(30, shares), 30, random.binomial(70, shares), 70)
        )
    assert 0 < alarms <= 0.05 * 400


def test_crashes_of_unknown_outcome_are_named(tmp_path):
    crash = {"event": "error", "error_type": "Timeout", "message": "timed out"}
    won = [run(name, success=True) for name in "ab"]
    log = log_of_runs(tmp_path, *won, run("c", llm(1), crash), run("d", crash, call("t")))
    report = ea.failure_causes(log)
    assert report.headline == (
        "No run failed, of 2 runs with a known outcome; "
        "where the outcome is unknown, 1 stopped before finishing and 1 ended on an error."
    )
    assert "1 run of unknown outcome ended on an error, such as c." in report.notes


def trials(ticket, outcomes, tool):
    """Runs of one ticket. Those that fail use `tool`."""
    return [
        run(f"{ticket}-{n}", call("read" if ok else tool), call("read"), success=ok, ticket=ticket)
        for n, ok in enumerate(outcomes)
    ]


def passing(tickets):
    return [one for n in range(tickets) for one in trials(f"P{n}", [True] * 5, "read")]


def test_an_association_that_rests_on_one_ticket_names_the_ticket(tmp_path):
    log = log_of_runs(tmp_path, *passing(10), *trials("T", [False] * 12 + [True] * 12, "find"))
    report = ea.failure_causes(log)
    evidence = "using find in 12 of 12 failures and 0 of 12 successes of this ticket"
    assert values(report, "kind", "cause", "evidence") == [("ticket", "ticket T", evidence)]
    assert report.headline == "12 of 74 runs failed (16%); 12 are of ticket T."


def test_repeats_of_two_hard_tickets_are_no_association(tmp_path):
    hard = [*trials("A", [False] * 6, "label"), *trials("B", [False] * 5, "label")]
    report = ea.failure_causes(log_of_runs(tmp_path, *passing(8), *hard))
    assert values(report, "cause", "runs") == [("ticket A", 6), ("ticket B", 5)]


@pytest.mark.parametrize("outcomes", [[False] * 2, [False] * 3 + [True] * 3])
def test_an_association_across_tickets_stands(tmp_path, outcomes):
    failing = [one for n in range(6) for one in trials(f"T{n}", outcomes, "find")]
    report = ea.failure_causes(log_of_runs(tmp_path, *passing(8), *failing))
    assert values(report, "cause") == ["associated with using find"]


def test_a_cause_lists_its_runs_and_their_steps(tmp_path):
    def crash(name, message, waits):
        events = [*[{"event": "llm_call"}] * waits, {"event": "error", "error": message}]
        return [e | {"run_id": name} for e in [*events, {"event": "completion", "success": False}]]

    silent = {"run_id": "d", "event": "completion", "success": False}
    runs = [*crash("a", "Full", 0), *crash("b", "Gone", 1), *crash("c", "Gone", 2), silent]
    table = ea.failure_causes(log_of(tmp_path, *runs)).table
    assert table[["cause", "run_ids", "steps"]].values.tolist() == [
        ["Gone", ["b", "c"], [2, 3]],
        ["Full", ["a"], [1]],
        ["unexplained", ["d"], [None]],
    ]


def test_a_tool_that_only_another_program_has_is_no_association(tmp_path):
    passed = [run(f"p{n}", call("edit_file"), success=True) for n in range(12)]
    write(tmp_path / "ours.jsonl", *(event for events in passed for event in events))
    for n in range(12):
        lines = [claude.user("Hi"), claude.assistant(f"m{n}", f"r{n}", claude.text("Done"))]
        write(tmp_path / f"s{n}.jsonl", *(line | {"sessionId": f"s{n}"} for line in lines))
    outcomes = [{"run_id": f"s{n}", "success": False} for n in range(12)]
    table = ea.failure_causes(ea.load(tmp_path).with_outcomes(outcomes)).table
    assert table["runs"].sum() == 12
    assert "association" not in set(table["kind"])


@pytest.mark.parametrize(("passing_end", "kind"), [("finished", "cut_off"), ("", "unexplained")])
def test_a_cut_off_is_no_cause_where_successes_end_the_same_way(tmp_path, passing_end, kind):
    for name in "ab":
        lines = [claude.user("Hi"), claude.assistant(f"m{name}", f"r{name}", claude.use())]
        if name == "b" and passing_end:
            lines += [claude.answer(), claude.assistant("m", "r", claude.text("Done"))]
        write(tmp_path / f"{name}.jsonl", *(line | {"sessionId": name} for line in lines))
    outcomes = [{"run_id": "a", "success": False}, {"run_id": "b", "success": True}]
    assert ea.failure_causes(ea.load(tmp_path).with_outcomes(outcomes)).table.kind[0] == kind
