import numpy as np
import pytest
from scipy import stats

from episodic_analysis.analyses.statistics.permutation import (
    Difference,
    between_groups,
    holm_intervals,
    within_groups,
)


def means(before, after, is_rate=False, test=between_groups, group=None):
    total = np.r_[before, after].astype(float)
    side = np.arange(len(total)) >= len(before)
    group = np.arange(len(total)) if group is None else group
    return test(total, np.ones(len(total)), side, group, is_rate)


def welch(after, before, axis):
    variance = sum(side.var(axis) / side.shape[axis] for side in (after, before))
    return (after.mean(axis) - before.mean(axis)) / np.sqrt(variance)


@pytest.mark.parametrize("seed", range(3))
def test_shuffles_agree_with_scipys_permutation_test(seed):
    random = np.random.default_rng(seed)
    before, after = random.lognormal(0, 0.5, 80), random.lognormal(0.15, 0.5, 50)
    found = means(before, after)
    theirs = stats.permutation_test((after, before), welch, n_resamples=20_000, random_state=seed)
    assert found.change == pytest.approx(after.mean() - before.mean())
    assert found.change / found.error == pytest.approx(theirs.statistic)
    assert found.p_value() == pytest.approx(theirs.pvalue, abs=0.03)


def test_large_sides_agree_with_welchs_test():
    random = np.random.default_rng(0)
    before, after = random.normal(0, 1, 900), random.normal(0.15, 2, 500)
    theirs, found = stats.ttest_ind(after, before, equal_var=False), means(before, after)
    assert found.p_value() == pytest.approx(theirs.pvalue, rel=0.02)
    assert found.interval(0.05) == pytest.approx(tuple(theirs.confidence_interval()), abs=0.001)


def test_one_run_a_side_of_each_ticket_is_scipys_paired_test():
    random = np.random.default_rng(0)
    before = random.normal(0, 10, 12)
    after = before + random.normal(0.5, 1, 12)
    found = means(before, after, test=within_groups, group=np.tile(np.arange(12), 2))
    exact = stats.permutation_test((after - before,), np.mean, permutation_type="samples")
    assert found.change == pytest.approx((after - before).mean())
    assert exact.pvalue - 0.01 <= found.p_value() <= exact.pvalue + 0.02


def test_repeating_a_tickets_runs_adds_no_evidence():
    random = np.random.default_rng(0)
    before, after = random.normal(0, 1, 10), random.normal(0.5, 1, 10)
    repeated = means(before.repeat(20), after.repeat(20), group=np.arange(20).repeat(20))
    assert repeated.p_value() == pytest.approx(means(before, after).p_value())


@pytest.mark.parametrize("seed", range(5))
def test_an_interval_leaves_out_zero_exactly_when_the_test_rejects(seed):
    random = np.random.default_rng(seed)
    found = means(random.lognormal(0, 1, 40), random.lognormal(0.5, 1, 9))
    for alpha in np.linspace(0.002, 0.9, 200):
        low, high = found.interval(alpha)
        assert (low > 0 or high < 0) == (found.p_value() <= alpha)


def test_intervals_cover_a_true_change():
    random = np.random.default_rng(0)
    found = (means(random.normal(0, 1, 30), random.normal(1, 2, 12)) for _ in range(100))
    assert 90 <= sum(low < 1 < high for low, high in (one.interval(0.05) for one in found)) <= 99


@pytest.mark.parametrize(
    ("p_values", "rejected"),
    [
        ((0.04, 0.01, 0.02), [True, True, True]),
        ((0.04, 0.01, 0.03), [False, True, False]),
        ((0.02, 0.02, 0.02), [False, False, False]),
    ],
)
def test_holms_method_stops_at_the_first_it_cannot_reject(p_values, rejected):
    found = [Difference(stats.norm.isf(p / 2), 1, np.inf, np.empty(0)) for p in p_values]
    assert [low > 0 for low, _ in holm_intervals(found, 0.05)] == rejected


def test_no_failure_on_either_side_still_leaves_room_for_a_change():
    low, high = means(np.zeros(10), np.zeros(10), is_rate=True).interval(0.05)
    assert low < -0.25
    assert high > 0.25


def test_four_runs_are_too_few():
    assert means(np.zeros(100), np.ones(4)) is None
