"""The release gate: it passes only what is shown to be safe."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

from episodic_analysis.analyses.statistics.proportions import paired_interval, unpaired_interval
from episodic_analysis.commands.compare import compare
from tests.logs import write


def suite(size, failures=0, cost=1.0, graded=True, ticket="T", **fields):
    """One run a ticket. The first `failures` fail, and costs differ from ticket to ticket."""
    return [
        {"run_id": f"r{n}", "event": "completion", "ticket": f"{ticket}{n}", **fields}
        | ({"success": n >= failures} if graded else {})
        | ({"cost_usd": cost * (1 + n % 5)} if cost else {})
        for n in range(size)
    ]


@pytest.fixture
def run_gate(tmp_path):
    def run(before, after, *options):
        paths = write(tmp_path / "before.jsonl", *before), write(tmp_path / "after.jsonl", *after)
        return CliRunner().invoke(compare, [*map(str, paths), *map(str, options)])

    return run


def test_six_new_failures_on_twenty_tickets_are_worse(run_gate):
    done = run_gate(suite(20), suite(20, failures=6))
    assert done.exit_code == 3
    assert done.output.startswith("**Worse: the failure rate rose from 0% to 30%.**")
    assert "| Failure rate | 0% | 30% | +30.0 points | +5.3 to +54.3 points |" in done.output
    assert "Failed after, and never before: T0 (run r0), T1 (run r1)" in done.output


def test_twenty_clean_runs_prove_too_little_and_the_runs_it_asks_for_suffice(run_gate):
    done = run_gate(suite(20), suite(20), "--json")
    failures, cost = json.loads(done.output)["rows"]
    assert (done.exit_code, failures["verdict"], cost["verdict"]) == (4, "unclear", "holds")
    size = 20 + failures["runs_needed"]
    assert 72 <= size <= 76  # 1 - 0.025 ** (1 / 72) is the first bound under 5%
    assert run_gate(suite(size), suite(size)).exit_code == 0


@pytest.mark.parametrize(
    ("cost", "options", "status"),
    [(1.02, [], 0), (1.3, [], 3), (1.3, ["--max-cost-increase", 0.5], 0), (0.5, [], 0)],
)
def test_the_limit_on_cost(run_gate, cost, options, status):
    assert run_gate(suite(80), suite(80, cost=cost), *options).exit_code == status


def test_a_measure_that_both_sides_lack_is_skipped(run_gate):
    done = run_gate(suite(30, graded=False), suite(30, graded=False))
    assert done.exit_code == 0
    assert "The failure rate is skipped: no run has a known outcome." in done.output
    neither = suite(30, graded=False, cost=None)
    assert run_gate(neither, neither).exit_code == 4


@pytest.mark.parametrize("lacking", [{"graded": False}, {"cost": None}])
def test_a_measure_that_one_side_lacks_never_passes(run_gate, lacking):
    assert run_gate(suite(80), suite(80, **lacking)).exit_code == 4


def test_runs_that_have_just_crashed_are_not_left_out(run_gate):
    now = pd.Timestamp.now("UTC").isoformat()
    start = {"event": "run_start", "ts": now}
    crashed = [start | {"run_id": f"c{n}", "ticket": f"T{n}"} for n in range(100, 130)]
    done = run_gate(suite(130), [*suite(100), *crashed])
    assert done.exit_code == 4
    assert "Runs without a known outcome: 0 before and 30 after." in done.output


def test_one_outcomes_file_may_not_grade_both_sides(run_gate, tmp_path):
    ungraded = suite(80, graded=False)
    for name, result in (("good", "true"), ("bad", "false")):
        rows = "".join(f"T{n},{result}\n" for n in range(80))
        (tmp_path / name).write_text(f"ticket,success\n{rows}")
    assert run_gate(ungraded, ungraded, "--outcomes", tmp_path / "good").exit_code == 2
    own = ["--outcomes-before", tmp_path / "good", "--outcomes-after", tmp_path / "bad"]
    assert run_gate(ungraded, ungraded, *own).exit_code == 3


def test_one_outcomes_file_can_name_the_runs_of_both_sides(run_gate, tmp_path):
    before = suite(80, graded=False)
    after = [run | {"run_id": f"new-{run['run_id']}"} for run in before]
    rows = "".join(f"{run['run_id']},true\n" for run in before + after)
    (tmp_path / "both").write_text(f"run_id,success\n{rows}")
    assert run_gate(before, after, "--outcomes", tmp_path / "both").exit_code == 0


def test_log_text_stays_text_in_the_summary(run_gate):
    name = "@ann[x](http://a.test)<img>"
    done = run_gate(suite(20, ticket=name), suite(20, failures=6, ticket=name))
    assert f" `{name}0` " in done.output


@pytest.mark.parametrize("size", [10, 40, 72, 150])
@pytest.mark.parametrize("base", [0, 0.02, 0.2, 0.6])
def test_a_rise_at_the_limit_seldom_passes(size, base):
    """The exact chance, over every pair of counts."""
    counts = np.arange(size + 1)
    chance = np.outer(*(stats.binom.pmf(counts, size, rate) for rate in (base, base + 0.05)))
    likely = np.argwhere(chance > 1e-7)
    passing = [
        chance[a, b]
        for a, b in likely
        if unpaired_interval(a / size, size, b / size, size)[1] <= 0.05
    ]
    assert sum(passing) <= 0.03


@pytest.mark.parametrize("fixed", [0, 0.02, 0.2])
def test_a_paired_rise_at_the_limit_seldom_passes(fixed):
    shares = np.random.default_rng(0).multinomial(
        150, [fixed + 0.05, fixed, 0.95 - 2 * fixed], 2000
    )
    passing = [paired_interval(a / 150, b / 150, 150)[1] <= 0.05 for a, b, _ in shares]
    assert np.mean(passing) <= 0.03


@pytest.mark.parametrize(("ungraded", "exit_code"), [(100, 0), (101, 4)])
def test_a_change_is_not_safe_while_most_outcomes_are_unknown(run_gate, ungraded, exit_code):
    runs = suite(100) + suite(100 + ungraded, graded=False)[100:]
    done = run_gate(runs, runs)
    assert done.exit_code == exit_code
    assert ("They could hide a rise in the failure rate." in done.output) == bool(exit_code)
