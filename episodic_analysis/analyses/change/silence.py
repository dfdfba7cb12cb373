"""Has the fleet stopped running?"""

import numpy as np
import pandas as pd

from episodic_analysis.analyses.counted_runs import runs_frame
from episodic_analysis.display.words import duration, when
from episodic_analysis.log import Log

_MIN_RUNS = 20
_TIMES_LONGEST = 3
_RECENT = pd.Timedelta(days=28)  # an older outage no longer sets what is usual
_HOUR, _DAY = pd.Timedelta(hours=1), pd.Timedelta(days=1)
_MIN_WEEKEND_SHARE = 0.1


def silence(log: Log) -> str | None:
    """Describe the time since the last event, if it is far beyond the fleet's own gaps."""
    times = runs_frame(log)[["started_at", "ended_at"]].dropna()
    longest = longest_gap_if_silent(times, log.as_of, log.tz)
    if longest is None:
        return None
    last = times["ended_at"][times["started_at"] <= log.as_of].max()
    silent, usual = (duration(gap.total_seconds() * 1000) for gap in (log.as_of - last, longest))
    return (
        f"Silence: nothing has run for {silent}, since {when(last, log.tz)} ({log.tz}). The "
        f"longest recent gap, days off aside, was {usual}."
    )


def longest_gap_if_silent(times: pd.DataFrame, now: pd.Timestamp, tz: str) -> pd.Timedelta | None:
    """`times` has each run's `started_at` and `ended_at`."""
    times = times[times["started_at"] <= now].sort_values("started_at")
    if len(times) < _MIN_RUNS:
        return None
    recent = times["started_at"] >= times["started_at"].max() - _RECENT
    times = times.tail(max(int(recent.sum()), _MIN_RUNS))
    # Each gap runs from the latest end so far to the next start. The last one runs until now.
    starts = pd.DatetimeIndex([*times["started_at"].iloc[1:], now]).tz_convert(tz)
    ends = pd.DatetimeIndex(times["ended_at"].cummax()).tz_convert(tz)
    if (ends.day_of_week >= 5).mean() < _MIN_WEEKEND_SHARE:
        gaps = _working_time(starts) - _working_time(ends)
    else:
        gaps = starts - ends
    longest = max(gaps[:-1].max(), pd.Timedelta(0))
    # A fleet that is under two days old has not shown yet whether it rests at night.
    floor = _HOUR if ends[-1] - ends[0] >= 2 * _DAY else _DAY
    return longest if gaps[-1] > max(_TIMES_LONGEST * longest, floor) else None


def _working_time(times: pd.DatetimeIndex) -> pd.TimedeltaIndex:
    """Times on a clock that stands still on Saturdays and Sundays."""
    local = times.tz_localize(None)
    days = local.to_numpy().astype("datetime64[D]")
    whole = pd.to_timedelta(np.busday_count(np.datetime64("1970-01-01"), days), unit="D")
    return whole + (local - local.normalize()) * np.is_busday(days).astype(int)
