"""The few numbers at the top of a page. A number that the logs don't give is left out."""

from collections import Counter
from typing import NamedTuple

from episodic_analysis.display.words import count, listing, percent, plain, plural, usd, when
from episodic_analysis.log import Log
from episodic_analysis.schema import TOTAL
from episodic_analysis.selection.totals import Totals, totals


class Figure(NamedTuple):
    name: str
    value: str
    detail: str


class Figures(NamedTuple):
    period: str
    tiles: list[Figure]
    problems: str
    misread: str


def figures(log: Log) -> Figures:
    total = totals(log)
    days = dict.fromkeys(when(t, log.tz)[:10] for t in (total.started_at, total.ended_at) if t)
    problems = log.problems.count().execute()
    return Figures(
        period=f"{' to '.join(days)} ({log.tz})" if days else "",
        tiles=[*_run_tiles(total), *_cost_tiles(log, total), *_tool_tiles(log)],
        problems=f"{plural(problems, 'problem')} in the input" if problems else "",
        misread=_misread(log),
    )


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
    # Some logs record only failures, so a rate over a few known outcomes would mislead.
    if total.runs > 2 * total.judged:
        unknown = f"{count(total.runs - total.judged)} of unknown outcome"
        return [Figure("Runs", count(total.runs), unknown)]
    tickets = f"on {plural(total.tickets, 'ticket')}" if total.tickets else ""
    tiles = [Figure("Runs", count(total.runs), tickets)]
    if total.judged:
        detail = f"{count(total.succeeded)} of {plural(total.judged, 'run')}"
        if total.judged < total.runs:
            detail += " with a known outcome"
        tiles.append(Figure("Succeeded", percent(total.succeeded / total.judged), detail))
    return tiles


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
    if log._span:
        detail = f"spent since {when(log._span[0], log.tz)}, {detail}"
    if unpriced := total.unpriced_calls + total.tokenless_calls:
        detail += f"; {plural(unpriced, 'call')} with no price"
    name = "Cost" if total.cost_complete else "Cost, at least"
    return [Figure(name, usd(total.cost_usd), detail)]


def _tool_tiles(log: Log) -> list[Figure]:
    rows = log.tool_calls.group_by("outcome").count().to_pyarrow().to_pydict()
    outcomes = Counter(dict(zip(*rows.values(), strict=True)))
    if not outcomes:
        return []
    if outcomes[None] == outcomes.total():
        return [Figure("Tool calls", count(outcomes.total()), "outcomes unknown")]
    parts = [f"{count(outcomes['failed'])} failed"]
    for outcome in ("refused", "cancelled", None):
        if outcomes[outcome]:
            parts.append(f"{count(outcomes[outcome])} {outcome or 'unknown'}")
    return [Figure("Tool calls", count(outcomes.total()), ", ".join(parts))]
