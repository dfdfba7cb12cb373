"""The few numbers at the top of a page. A number that the logs don't give is left out."""

from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple

from episodic_analysis.display.words import count, listing, percent, plain, plural, usd, when
from episodic_analysis.log import Log
from episodic_analysis.schema import TOTAL
from episodic_analysis.selection.log_tables import in_span
from episodic_analysis.selection.totals import Totals, totals


class Figure(NamedTuple):
    name: str
    value: str
    detail: str
    is_lower_bound: bool = False
    before: str = ""  # the value in the span before


class Figures(NamedTuple):
    period: str
    tiles: list[Figure]
    problems: str
    misread: str
    spans: tuple[str, str] | None  # the dates of the span, and of the one before


def figures(log: Log, baseline: Log | None) -> Figures:
    """After `last`, the figures are those of the span, and `baseline` has the span before."""
    total, tiles, spans = totals(log), _tiles(log), None
    days = dict.fromkeys(when(t, log.tz)[:10] for t in (total.started_at, total.ended_at) if t)
    period = f"{' to '.join(days)} ({log.tz})" if days else ""
    if log._span:
        start, end = log._span
        period = f"{when(start, log.tz)} to {when(end, log.tz)} ({log.tz})"
        spans = _dates(start, end, log.tz), _dates(start - (end - start), start, log.tz)
        earlier = {tile.name: tile for tile in _tiles(baseline)} if baseline else {}
        absent = "not known" if baseline else "no runs"
        tiles = [tile._replace(before=_before(earlier.get(tile.name), absent)) for tile in tiles]
    problems = log.problems.count().execute()
    problems = f"{plural(problems, 'problem')} in the input" if problems else ""
    return Figures(period, tiles, problems, _misread(log), spans)


def _tiles(log: Log) -> list[Figure]:
    total = totals(log)
    return [*_run_tiles(total), *_cost_tiles(log, total), *_tool_tiles(log)]


def _before(tile: Figure | None, absent: str) -> str:
    if tile is None:
        return absent
    return f"at least {tile.value}" if tile.is_lower_bound else tile.value


def _dates(start: datetime, end: datetime, tz: str) -> str:
    """A short span needs the time of day too."""
    style = slice(5, None) if end - start < timedelta(days=3) else slice(10)
    second = timedelta(seconds=1)  # a span that includes its end is a microsecond too long
    return f"{when(start + second, tz)[style]} to {when(end, tz)[style]}"


def _misread(log: Log) -> str:
    """Warn of logs with other event names. They load, but seem to have no calls and no costs."""
    unknown = log.origin.tallies.get("event", Counter())
    if not unknown or 2 * unknown.total() <= log.origin.table("runs").steps.sum().execute():
        return ""
    names = listing([plain(name, 40) for name, _ in unknown.most_common(3)])
    return (
        f"Most events have names that are unknown here, such as {names}, so the answers below may "
        "miss calls and costs. Say what they mean with --format."
    )


def _run_tiles(total: Totals) -> list[Figure]:
    tickets = f"on {plural(total.tickets, 'ticket')}" if total.tickets else ""
    if total.success_rate is None:
        unknown = f"{count(total.runs - total.judged)} of unknown outcome"
        return [Figure("Runs", count(total.runs), unknown if total.judged else tickets)]
    detail = f"{count(total.succeeded)} of {plural(total.judged, 'run')}"
    if total.judged < total.runs:
        detail += " with a known outcome"
    return [
        Figure("Runs", count(total.runs), tickets),
        Figure("Succeeded", percent(total.success_rate), detail),
    ]


def _cost_tiles(log: Log, total: Totals) -> list[Figure]:
    if total.cost_usd is None:
        return []
    events = log.events
    if not total.estimated_usd:
        detail = "as logged"
    elif events.cost_usd.count(where=events.event.isin(list(TOTAL))).execute():
        detail = "as logged, else at list prices"
    elif total.estimated_usd < total.cost_usd * 0.99:
        detail = "partly at list prices"
    else:
        detail = "at list prices"
    if unpriced := total.unpriced_calls + total.tokenless_calls:
        detail += f"; {plural(unpriced, 'call')} with no price"
    return [Figure("Total cost", usd(total.cost_usd), detail, not total.cost_complete)]


def _tool_tiles(log: Log) -> list[Figure]:
    calls = in_span(log, log.tool_calls.select("run_id", "outcome", ts="started_at"))
    rows = calls.outcome.value_counts().to_pyarrow().to_pylist()
    outcomes = Counter({row["outcome"]: row["outcome_count"] for row in rows})
    if not outcomes:
        return []
    if outcomes[None] == outcomes.total():
        return [Figure("Tool calls", count(outcomes.total()), "outcomes unknown")]
    parts = [f"{count(outcomes['failed'])} failed"]
    for outcome in ("refused", "cancelled", None):
        if outcomes[outcome]:
            parts.append(f"{count(outcomes[outcome])} {outcome or 'unknown'}")
    return [Figure("Tool calls", count(outcomes.total()), ", ".join(parts))]
