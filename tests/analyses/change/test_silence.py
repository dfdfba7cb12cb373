import numpy as np
import pandas as pd
import pytest

from episodic_analysis.analyses.change.silence import longest_gap_if_silent

HOURS = pd.date_range("2026-05-04", "2026-05-29 17:00", freq="h", tz="UTC")  # Monday to Friday
OFFICE = HOURS[(HOURS.day_of_week < 5) & (HOURS.hour >= 9) & (HOURS.hour <= 17)]


def is_silent(starts, now):
    times = pd.DataFrame({"started_at": starts, "ended_at": starts + pd.Timedelta(minutes=1)})
    return longest_gap_if_silent(times, pd.Timestamp(now, tz="UTC"), "UTC") is not None


@pytest.mark.parametrize(
    ("starts", "now", "silent"),
    [
        (HOURS, "2026-05-29 19:00", False),
        (HOURS, "2026-05-30 09:00", True),
        (OFFICE, "2026-06-01 10:00", False),
        (OFFICE[-45:], "2026-06-01 10:00", False),  # it has not seen a weekend yet
        (OFFICE[:-27], "2026-05-29 17:00", True),
        (OFFICE, "2026-05-20 12:00", False),  # later runs don't count
        (HOURS[:10], "2026-06-30", False),  # too few to know what is usual
    ],
)
def test_silence_is_judged_by_the_fleets_own_gaps(starts, now, silent):
    assert is_silent(starts, now) == silent


def test_a_fleet_that_runs_at_random_is_seldom_called_silent():
    random, alarms = np.random.default_rng(0), 0
    for _ in range(100):
        starts = HOURS[0] + pd.to_timedelta(np.cumsum(random.exponential(5, 100)), unit="h")
        # The worst moment to look is just before the run that ends the longest later gap.
        worst = 21 + np.diff(starts[20:]).argmax()
        alarms += is_silent(starts[:worst], starts[worst].tz_localize(None))
    assert alarms <= 3
