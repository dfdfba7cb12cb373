"""The few numbers that head a page. One that the logs don't give is left out."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from episodic_analysis.display.words import count, listing, percent, plain, plural, usd, when
from episodic_analysis.schema import TOTAL

if TYPE_CHECKING:
    from episodic_analysis.log import Log


class Figure(NamedTuple):
    name: str
    value: str
    detail: str


class Figures(NamedTuple):
    period: str
    tiles: list[Figure]
    problems: str
    misread: str


def figures(log: "Log") -> Figures:
    runs, spend, calls = log.runs, log.spend, log.tool_calls
    events = log.events
    rated = calls.is_error.notnull() & ~calls.refused.fill_null(False)
    totals = [
        runs.aggregate(
            runs=runs.count(where=runs.counted),
            tickets=runs.ticket.nunique(),
            succeeded=runs.count(where=runs.counted & (runs.status == "succeeded")),
            judged=runs.count(where=runs.counted & ~runs.status.isin(["running", "unknown"])),
            incomplete=runs.count(where=~runs.cost_complete),
            first=runs.started_at.min(),
            last=runs.ended_at.max(),
        ),
        spend.aggregate(
            cost=spend.cost_usd.sum(),
            estimated=spend.cost_usd.sum(where=spend.basis == "estimated"),
            unpriced=spend.count(where=spend.unpriced),
        ),
        events.aggregate(totals=events.cost_usd.count(where=events.event.isin(list(TOTAL)))),
        calls.aggregate(
            calls=calls.count(),
            rated=calls.count(where=rated),
            failed=calls.count(where=rated & calls.is_error),
        ),
    ]
    n = {k: v for table in totals for k, v in table.to_pyarrow().to_pylist()[0].items()}
    ends = dict.fromkeys(when(n[end], log.tz)[:10] for end in ("first", "last") if n[end])
    problems = log.problems.count().execute()
    return Figures(
        f"{' to '.join(ends)} ({log.tz})" * bool(ends),
        list(_tiles(n)),
        f"{plural(problems, 'problem')} in the input" * bool(problems),
        _misread(log),
    )


def _misread(log: "Log") -> str:
    """Logs in another vocabulary load, and would then seem to have no calls and no costs."""
    unknown = log.origin.tallies.get("event", Counter())
    if not unknown or 2 * unknown.total() <= log.origin.table("runs").steps.sum().execute():
        return ""
    names = listing([plain(name, 40) for name, _ in unknown.most_common(3)])
    return (
        f"Most events have names that are unknown here, such as {names}, so the answers below may "
        "miss calls and costs. Say what they mean with --format."
    )


def _tiles(n: dict[str, Any]) -> Iterator[Figure]:
    # Some logs tell only of failures, so a rate over a few known outcomes would mislead.
    has_rate = 0 < n["runs"] <= 2 * n["judged"]
    tickets = f"on {plural(n['tickets'], 'ticket')}" * bool(n["tickets"])
    unknown = f"{count(n['runs'] - n['judged'])} of unknown outcome"
    yield Figure("Runs", count(n["runs"]), tickets if has_rate or not n["runs"] else unknown)
    if has_rate:
        known = " with a known outcome" * (n["judged"] < n["runs"])
        record = f"{count(n['succeeded'])} of {plural(n['judged'], 'run')}{known}"
        yield Figure("Succeeded", percent(n["succeeded"] / n["judged"]), record)
    if n["cost"] is not None:
        basis = "partly " * ((n["estimated"] or 0) < n["cost"] * 0.99) + "at list prices"
        basis = "as logged, else at list prices" if n["totals"] else basis
        basis = basis if n["estimated"] else "as logged"
        basis += f"; {plural(n['unpriced'], 'call')} with no price" * bool(n["unpriced"])
        yield Figure("Cost, at least" if n["incomplete"] else "Cost", usd(n["cost"]), basis)
    if n["calls"]:
        unrated = n["calls"] - n["rated"]
        failed = f"{count(n['failed'])} failed"
        failed += f"; {count(unrated)} refused or unknown" * bool(unrated)
        yield Figure("Tool calls", count(n["calls"]), failed if n["rated"] else "outcomes unknown")
