"""Format numbers and log text. Unknown is a dash, and a small amount never rounds to zero."""

import math
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import pandas as pd

from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask

UNKNOWN = "\N{EN DASH}"

_FILE_CHARS = 46
_MASKED_BEYOND = 4096  # mask this far past the limit, so that a secret is never cut in two first


def is_unknown(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


def usd(value: Any) -> str:
    """
    >>> [usd(x) for x in (3.412, 0.00352, 0, 12345.6, -2)]
    ['$3.41', '$0.0035', '$0.00', '$12,346', '-$2.00']
    """
    if is_unknown(value):
        return UNKNOWN
    size = abs(_stable(value))
    if 0 < size < 0.00005:
        return ">-$0.0001" if value < 0 else "<$0.0001"
    places = 0 if size >= 999.995 else 2 if size >= 0.1 or not size else 3 if size >= 0.01 else 4
    digits = f"{size:,.{places}f}"
    return f"{'-' if value < 0 else ''}${digits.removesuffix('0') if places == 3 else digits}"


def known_usd(value: Any, is_complete: bool) -> str:
    """
    >>> known_usd(2, is_complete=False)
    'at least $2.00'
    """
    return usd(value) if is_complete else f"at least {usd(value)}"


def percent(share: Any) -> str:
    """
    >>> [percent(x) for x in (0.526, 0.034, 0.00001, 0.9999, 0, 1)]
    ['53%', '3.4%', '<0.1%', '>99.9%', '0%', '100%']
    """
    if is_unknown(share):
        return UNKNOWN
    points = _stable(share * 100)
    if 0 < abs(points) < 0.05:
        return "<0.1%" if points > 0 else ">-0.1%"
    if 99.95 <= points < 100:
        return ">99.9%"
    places = 1 if abs(points) < 10 or 99 < points < 100 else 0
    return f"{points:,.{places}f}".removesuffix(".0") + "%"


def duration(ms: Any) -> str:
    """
    >>> [duration(x) for x in (0.3, 250, 4200, 59_990, 842_000, 7_500_000, 200_000_000)]
    ['0.3ms', '250ms', '4.2s', '1m 00s', '14m 02s', '2h 05m', '2d 08h']
    """
    if is_unknown(ms):
        return UNKNOWN
    ms = _stable(ms)
    if ms < 0:
        return f"-{duration(-ms)}"
    if ms < 999.5:
        return f"{ms:.2g}ms" if ms < 10 else f"{ms:.0f}ms"
    if ms < 59_950:
        return f"{ms / 1000:.1f}s"
    if (seconds := round(ms / 1000)) < 3600:
        return f"{seconds // 60}m {seconds % 60:02}s"
    if (minutes := round(seconds / 60)) < 48 * 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    days, hours = divmod(round(minutes / 60), 24)
    return f"{days:,}d {hours:02}h"


def count(value: Any) -> str:
    """Format a number without a unit.

    >>> [count(x) for x in (12345, 7.0, 14.25, 0.01234)]
    ['12,345', '7', '14.2', '0.0123']
    """
    if is_unknown(value):
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 else f"{_stable(value):.3g}"


def compact(value: Any) -> str:
    """Shorten a large count, such as a number of tokens.

    >>> [compact(x) for x in (950, 12_345, 999_999, 4_200_000_000)]
    ['950', '12.3k', '1M', '4.2B']
    """
    if is_unknown(value) or abs(value) < 10_000 or math.isinf(value):
        return count(value)
    rounded = float(f"{value:.3g}")
    power = min(int(math.log10(abs(rounded))) // 3, 4)
    return f"{rounded / 1000**power:g}{' kMBT'[power]}"


def plural(number: Any, noun: str, nouns: str | None = None) -> str:
    """
    >>> plural(1, "run"), plural(1200, "run"), plural(2, "miss", "misses")
    ('1 run', '1,200 runs', '2 misses')
    """
    return f"{count(number)} {noun if count(number) == '1' else nouns or noun + 's'}"


def listing(items: Iterable[Any], limit: int = 5) -> str:
    """
    >>> listing("ab"), listing("abc"), listing("abcde", limit=2)
    ('a and b', 'a, b and c', 'a, b and 3 more')
    """
    names = [str(item) for item in items]
    if len(names) > limit + 1:
        names[limit:] = [f"{count(len(names) - limit)} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def commonest(counts: Mapping[str, int], limit: int) -> str:
    """
    >>> commonest({"b": 2, "a": 2, "c": 1200}, 5)
    'c (1,200), a (2) and b (2)'
    """
    ranked = sorted(counts, key=lambda name: (-counts[name], name))
    return listing((f"{plain(name, 60)} ({count(counts[name])})" for name in ranked), limit)


def when(moment: Any, tz: str | None = None) -> str:
    """A time to the minute: in `tz`, else in its own zone."""
    if is_unknown(moment):
        return UNKNOWN
    found = pd.Timestamp(moment)
    return f"{found.tz_convert(tz) if tz else found:%Y-%m-%d %H:%M}"


def plain(text: Any, limit: int | None = None) -> str:
    r"""Log text as one line that is safe to show: masked, without escape codes, cut to `limit`.

    >>> plain("\x1b[31mfailed:\x1b[0m\n  PASSWORD=hunter2"), plain("abcdefgh", 5)
    ('failed: PASSWORD=[masked]', 'abcd…')
    """
    whole = str(text)
    start = whole if limit is None else whole[: limit + _MASKED_BEYOND]
    line = " ".join(mask(printable(start)).split())
    if limit is not None and (len(line) > limit or len(start) < len(whole)):
        return line[: limit - 1].rstrip() + "…"
    return line


def file_name(path: str) -> str:
    """The end of a path: as many folders as fit, and a long name without its middle.

    >>> file_name("jobs/2026-05-01/fix-the-login__a7Xk/agent/trajectory.json")
    'fix-the-login__a7Xk/agent/trajectory.json'
    >>> file_name("logs/rollout-2026-04-11T14-22-07-019d7d08-46c9-7f73-affe-4e6ca9852d56.jsonl")
    'rollout-2026-04-11T14-22-07…4e6ca9852d56.jsonl'
    """
    *folders, name = PurePath(plain(path)).parts or [""]
    if len(name) > _FILE_CHARS:
        return f"{name[:27]}…{name[-18:]}"
    while folders and len(longer := str(PurePath(folders.pop(), name))) <= _FILE_CHARS:
        name = longer
    return name


def _stable(value: Any) -> float:
    """Drop the last bits, which differ from query to query and must not change the rounding."""
    return float(f"{value:.10g}") + 0.0
