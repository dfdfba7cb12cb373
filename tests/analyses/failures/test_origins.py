"""The step at which a run went wrong: divergences and quiet faults."""

import json

import pandas as pd
import pytest

import episodic_analysis as ea
from benchmarks import planted_faults
from episodic_analysis.selection.divergence import divergences
from tests.builders.ticket_runs import call, llm, log_of_runs, run, shell, values
from tests.logs import rows

LOOK = call("get_order", args={"order": 1})
CRASH = {"event": "error", "error_type": "KeyError", "message": "boom"}


def refund(amount=10, **fields):
    return call("refund", args={"order": 1, "amount": amount}, **fields)


def against_passing(folder, *steps, passing=None):
    passing = passing or [(LOOK, refund())] * 3
    good = [run(f"g{n}", *own, success=True, ticket="T") for n, own in enumerate(passing)]
    return log_of_runs(folder, *good, run("bad", *steps, success=False, ticket="T"))


def divergence(log):
    found = log.where(status="failed").run("bad").findings.query("kind == 'divergence'")
    return list(zip(found.step, found.finding, strict=True))


@pytest.mark.parametrize(
    ("steps", "step", "finding", "cause"),
    [
        (
            [call("get_user"), call("cancel", args={"id": "Z7G", "api_key": "hunter2"}), refund()],
            3,
            'called cancel with id="Z7G", api_key="[masked]"; none of the 3 passing runs did',
            "extra call to cancel",
        ),
        (
            [LOOK, refund(99)],
            3,
            "called refund with amount=99; none of the 3 passing runs did (one gave amount=10)",
            "other arguments to refund",
        ),
        (
            [refund(), refund()],
            3,
            "called refund again with order=1, amount=10; none of the 3 passing runs did",
            "repeated call to refund",
        ),
        ([LOOK], 3, "never called refund; all 3 passing runs did", "missing call to refund"),
    ],
)
def test_a_divergence_leads_the_story_and_is_the_cause(tmp_path, steps, step, finding, cause):
    log = against_passing(tmp_path, *steps)
    assert divergence(log) == [(step, finding)]
    failed = log.where(status="failed")
    assert failed.run("bad").findings.kind[0] == "divergence"
    assert values(ea.failure_causes(failed), "cause", "example_step") == [(cause, step)]


def test_a_skipped_call_is_placed_where_it_was_due(tmp_path):
    passing = [(LOOK, refund(), call("notify"), llm())] * 2
    log = against_passing(tmp_path, LOOK, call("notify"), llm(), passing=passing)
    assert divergence(log) == [(3, "never called refund; both passing runs did")]


@pytest.mark.parametrize(
    ("ours", "theirs", "finding"),
    [
        (
            [refund(acts=False)],
            [refund()],
            "called refund only to look things up; all 3 passing runs did more with it",
        ),
        (
            [refund(error="declined")],
            [refund()],
            "never succeeded in calling refund; all 3 passing runs did",
        ),
        (
            [call("cancel")],
            [call("cancel", acts=False)],
            "called cancel; no passing run did more than look things up with it",
        ),
        (
            [call("cancel")],
            [call("cancel", error="too late")],
            "called cancel; no passing run succeeded in that",
        ),
    ],
)
def test_a_divergence_does_not_deny_a_call_that_was_made(tmp_path, ours, theirs, finding):
    log = against_passing(tmp_path, *ours, passing=[theirs] * 3)
    assert [text for _, text in divergence(log)] == [finding]


def test_calls_that_changed_nothing_are_no_divergence(tmp_path):
    steps = [call("search"), call("quote", acts=False), refund(99, error="declined"), refund()]
    assert divergence(against_passing(tmp_path, *steps)) == []


def test_where_passing_runs_differ_only_commands_are_compared(tmp_path):
    passing = [(call("write", args={"text": n}), shell(f"go test ./{n}")) for n in range(3)]
    log = against_passing(
        tmp_path, call("write", args={"text": 9}), shell("go vet"), passing=passing
    )
    assert divergence(log) == [
        (3, 'called shell (go vet) with command="go vet"; none of the 3 passing runs did')
    ]


def test_an_error_explains_a_missing_call_but_not_an_earlier_wrong_one(tmp_path):
    crashed = against_passing(tmp_path / "a", LOOK, CRASH)
    assert values(ea.failure_causes(crashed), "kind", "example_step") == [("error", 3)]
    assert list(crashed.run("bad").findings.kind) == ["ending", "divergence"]
    wrong = against_passing(tmp_path / "b", refund(99), CRASH)
    assert values(ea.failure_causes(wrong), "kind", "example_step") == [("divergence", 2)]
    assert list(wrong.run("bad").findings.kind) == ["divergence", "ending"]


def test_diff_finds_the_passing_run_whatever_the_selection(tmp_path):
    log = against_passing(tmp_path, LOOK, refund(99))
    report = log.where(status="failed").run("bad").diff()
    assert report.title == "Run bad against g2"
    assert report.headline.startswith("At step 3, this run called refund with amount=99;")
    with pytest.raises(ea.EpisodicError, match="status is succeeded"):
        log.run("g0").diff()


def test_a_quiet_fault_is_named_and_not_the_crash_or_a_harmless_one(tmp_path):
    nothing, found = call("search", result=[]), call("search", result=[1])
    good = [run(f"g{n}", nothing, found, call("think", result=""), success=True) for n in range(12)]
    bad = [run(f"b{n}", nothing, found, nothing, CRASH, success=False) for n in range(8)]
    log = log_of_runs(tmp_path, *good, *bad)
    assert values(ea.failure_causes(log), "kind", "cause", "evidence", "example_step") == [
        ("quiet_fault", "empty result from search", "in 8 of 8 failures and 0 of 12 successes", 4)
    ]
    assert log.run("b0").findings.query("kind == 'quiet_fault'").step.tolist() == [4]


def test_a_quiet_fault_of_one_ticket_names_it(tmp_path):
    def trial(n, ticket, success):
        result = call("search", result=[1] if success else [])
        return run(f"{ticket}{n}", result, success=success, ticket=ticket)

    runs = [trial(n, "A", n < 10) for n in range(20)] + [trial(n, "B", True) for n in range(5)]
    report = ea.failure_causes(log_of_runs(tmp_path, *runs))
    assert values(report, "cause") == ["empty result from search in ticket A"]


def test_without_outcomes_the_headline_leads_to_interruptions(tmp_path):
    headline = ea.failure_causes(log_of_runs(tmp_path, run("a", llm(interrupted=True)))).headline
    assert headline.endswith("in 1 run, with 1 interruption: see interruptions for where and why.")


def test_planted_faults_are_found_and_shuffled_outcomes_find_none(tmp_path):
    """benchmarks/planted_faults.py measures both rates on more fleets."""
    log, planted = planted_faults.fleet(tmp_path, seed=1, tickets=40)
    assert set(planted.fault) == set(planted_faults.FAULTS)
    assert planted_faults.named(log, planted).mean() >= 0.9
    assert planted_faults.false_alarms(log, seed=1, shuffles=3) == 0


def test_the_wrong_action_of_real_failures(corpus):
    """The benchmark's own list of the right actions is the judge. The product never reads it."""
    log = ea.load(corpus / "chat")
    [path] = (corpus / "chat").iterdir()
    trials = {f"{t['task_id']}-{t['trial']}": t for t in json.loads(path.read_text())}
    found, right = divergences(log), 0
    assert found.step[found.passed].notna().mean() <= 0.05
    for row in found[~found.passed].dropna(subset="step").itertuples():
        trial = trials[row.run_id.rpartition("-")[0]]
        due = [a["kwargs"] for a in trial["info"]["task"]["actions"] if a["name"] == row.tool]
        own = log.run(row.other_run_id if row.missing else row.run_id)
        step = row.other_step if row.missing else row.step
        args = own.steps(around=step).set_index("step").args[step]
        right += (args in due) == row.missing
    assert right >= 52


def test_a_story_names_the_quiet_fault_before_a_crash_or_a_missing_call(tmp_path):
    nothing, began = call("search", result=[]), "It may have begun at step 3: empty result"
    passing = [(refund(), call("search", result=[1]))] * 3
    for name, end, lead in (("a", CRASH, "KeyError occurred"), ("b", llm(), "never called refund")):
        story = against_passing(tmp_path / name, LOOK, nothing, end, passing=passing).run("bad")
        assert lead in story._repr_html_()
        assert began in story._repr_html_()
        assert began in repr(story)
    later = against_passing(tmp_path / "c", refund(99), nothing, passing=passing).run("bad")
    assert "may have begun" not in repr(later)


def test_an_error_is_recovered_where_the_outcomes_say_that_its_run_succeeded(tmp_path):
    log = log_of_runs(tmp_path, *(run(name, shell("make", error="no rule")) for name in "ab"))
    judged = log.with_outcomes(pd.DataFrame({"run_id": ["a", "b"], "success": [True, False]}))
    assert rows(judged.errors, "recovered") == [True, False]


def test_pass_rates_say_when_a_ticket_ran_under_several_set_ups(tmp_path):
    runs = [run(f"r{n}", success=n < 2, ticket="T", arm="ab"[n // 2], seed=n) for n in range(4)]
    log = log_of_runs(tmp_path, *runs)
    assert ea.pass_rates(log).notes[0].startswith("Runs of one ticket differ in arm, so")
    assert not ea.pass_rates(log.where(arm="a")).notes
