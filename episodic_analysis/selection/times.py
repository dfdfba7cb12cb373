"""Parse the time zones, dates and spans of time that a user gives."""

import re
from datetime import date, timedelta, tzinfo
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from episodic_analysis.exceptions import EpisodicError

if TYPE_CHECKING:
    import pandas as pd

_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*")
_SPELLINGS = {
    "weeks": ("w", "wk", "wks", "week", "weeks"),
    "days": ("d", "day", "days"),
    "hours": ("h", "hr", "hrs", "hour", "hours"),
    "minutes": ("m", "min", "mins", "minute", "minutes"),
    "seconds": ("s", "sec", "secs", "second", "seconds"),
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings}


def span_of(span: str | timedelta) -> timedelta:
    """Read a span of time, up to 100 years.

    >>> span_of("36h")
    datetime.timedelta(days=1, seconds=43200)
    """
    if not isinstance(span, timedelta):
        match = _SPAN.fullmatch(str(span))
        if not match or match[2].lower() not in _UNITS or match[2] == "M":  # it may mean months
            raise EpisodicError(f'{span!r} is no span of time. Write it as "7d", "12h" or "30m".')
        span = timedelta(**{_UNITS[match[2].lower()]: min(float(match[1]), 1e8)})
    return min(span, timedelta(days=100 * 365))


def zone(tz: str | tzinfo | None) -> str:
    """The name of a time zone that the user gives."""
    try:
        return ZoneInfo("UTC" if tz is None else str(tz)).key
    except (LookupError, ValueError, OSError):
        raise EpisodicError(
            f'{tz!r} is no time zone. Use a name such as "Europe/Berlin".'
        ) from None


def moment(when: str | date, tz: str) -> "pd.Timestamp":
    """Read a date or a time that the user gives. One without a zone is in `tz`."""
    import pandas as pd  # not at the top, so that a load can start parsing first

    from episodic_analysis.readers.values import is_ambiguous_date

    try:
        found = pd.Timestamp.now("UTC") if when == "now" else pd.Timestamp(when)
        vague = isinstance(when, int | float) or is_ambiguous_date(str(when))
        if pd.isna(found) or vague or (found.year == 1 and isinstance(when, str)):  # as "May 5"
            raise ValueError(when)
    except (TypeError, ValueError):
        raise EpisodicError(
            f'{when!r} is no date. Write it as "2026-05-31" or "2026-05-31 14:00".'
        ) from None
    if found.tzinfo is None:
        found = found.tz_localize(tz, ambiguous=True, nonexistent="shift_forward")
    return found.tz_convert("UTC").floor("us")
