import numpy as np
import pytest

from episodic_analysis.analyses.statistics.sequential import Series, rises


def watch(total, count=None, alpha=0.005, wave=None):
    """With no `count`, the totals are logarithms."""
    size = len(total)
    series = Series(total * 1.0, np.ones(size) * (count or 1), in_logs=count is None)
    own = np.arange(size)
    found = rises(series, np.full(size, alpha), own, own >= 0, own if wave is None else wave)
    return list(found)


@pytest.mark.parametrize(
    ("draw", "count"),
    [
        (lambda random: random.binomial(1, 0.01, 600), 1),
        (lambda random: random.binomial(10, random.beta(0.3, 3, 600)), 10),
        (lambda random: random.normal(0, 2, 600), None),
        (lambda random: random.standard_t(1.5, 600), None),
    ],
    ids=["rare errors", "errors in clumps", "normal", "heavy tails"],
)
def test_a_steady_series_is_seldom_called_a_rise(draw, count):
    random = np.random.default_rng(0)
    assert sum(bool(watch(draw(random), count, alpha=0.05)) for _ in range(200)) <= 10


def test_a_rise_is_placed_and_its_end_too():
    random = np.random.default_rng(0)
    chance = np.repeat([0.05, 0.4, 0.05, 0.4], [400, 100, 400, 100])
    first, second = watch(random.binomial(4, chance), 4)
    assert (first.start, first.end, second.start) == pytest.approx((400, 500, 900), abs=5)
    assert 400 < first.alarm < 420
    assert second.end == 1000
    assert len(second.stable) == second.start - (first.end - first.start)


def test_later_runs_have_no_say_in_when_the_alarm_is_raised():
    total = np.random.default_rng(0).normal(np.repeat([0, 1], 300))
    (rise,) = watch(total)
    assert [found.alarm for found in watch(total[: rise.alarm + 1])] == [rise.alarm]
    assert watch(total[: rise.alarm]) == []


@pytest.mark.parametrize("levels", [(1, 0), (0, 0.1)], ids=["a fall", "a rise of a tenth"])
def test_only_a_rise_of_a_fifth_counts(levels):
    assert watch(np.random.default_rng(0).normal(np.repeat(levels, 500), 0.05)) == []


def test_one_huge_run_is_no_trend():
    total = np.random.default_rng(0).normal(size=500)
    total[400] = 1000
    assert watch(total) == []


def test_one_bad_wave_is_no_trend():
    total = np.zeros(1000)
    total[800:850] = 1
    assert watch(total, 1, wave=np.arange(1000) // 50) == []
    assert [(rise.start, rise.end) for rise in watch(total, 1)] == [(800, 850)]
