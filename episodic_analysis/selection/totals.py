"""The totals of the selected runs. The log's display, the page and the analyses share them."""

from datetime import datetime
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import ibis

from episodic_analysis.display.words import when
from episodic_analysis.schema import TOKENS
from episodic_analysis.selection.log_tables import LogTables, charges


class Totals(NamedTuple):
    # These counts leave out warm-ups and interleaved runs without ids.
    runs: int
    succeeded: int
    failed: int
    abandoned: int
    running: int
    unknown: int
    priced: int  # runs with a cost
    incomplete: int  # runs with a cost that is known only in part
    phased: int  # runs with phases
    missing_cost: int  # runs whose cost is absent or known only in part
    # These cover every selected run.
    uncounted: int  # warm-ups, and interleaved runs without ids
    uncounted_missing_cost: int
    tickets: int
    started_at: datetime | None
    ended_at: datetime | None
    # These cover the charges inside the log's span.
    cost_usd: float | None
    estimated_usd: float | None
    shared_usd: float | None  # of logged totals, divided among their requests
    lower_bound_usd: float | None
    missing_output_usd: float | None  # about what early output counts leave out of `cost_usd`
    unpriced_calls: int  # with token counts, but no price
    unpriced_model: str | None  # the model of one such call
    tokenless_calls: int  # with neither a cost nor token counts

    @property
    def judged(self) -> int:
        """The runs that are known to have succeeded, or known not to have."""
        return self.succeeded + self.failed + self.abandoned

    @property
    def success_rate(self) -> float | None:
        return self.succeeded / self.judged if is_mostly_judged(self.judged, self.runs) else None

    @property
    def cost_complete(self) -> bool:
        return not self.missing_cost and not self.uncounted_missing_cost


# Nearly every analysis asks for the totals, and a log never changes.
_cache: WeakKeyDictionary[LogTables, Totals] = WeakKeyDictionary()


def totals(log: LogTables) -> Totals:
    if log not in _cache:
        both = _run_totals(log.runs).cross_join(_cost_totals(charges(log)))
        _cache[log] = Totals(**both.to_pyarrow().to_pylist()[0])
    return _cache[log]


def is_mostly_judged(judged: Any, runs: Any) -> Any:
    """Whether enough outcomes are known for a rate, since some logs record only their failures.

    It takes counts, or columns of them.

    >>> is_mostly_judged(2, 4), is_mostly_judged(1, 4), is_mostly_judged(0, 0)
    (True, False, False)
    """
    return (judged > 0) & (2 * judged >= runs)


def nothing_selected(log: LogTables) -> str:
    """Explain an empty selection."""
    every = log.origin.table("runs")
    if (newest := every.ended_at.max().to_pyarrow().as_py()) is None:
        if not every.count().execute():  # `load` refuses logs with no runs
            return "The archive holds no events; what is left of expired runs is in its trends."
        return "No runs are selected, and these logs have no times."
    return f"No runs are selected; the newest event was at {when(newest, log.tz)} ({log.tz})."


def _run_totals(runs: ibis.Table) -> ibis.Table:
    counted = runs.counted
    priced = counted & runs.cost_usd.notnull()
    return runs.aggregate(
        runs=runs.count(where=counted),
        succeeded=runs.count(where=counted & (runs.status == "succeeded")),
        failed=runs.count(where=counted & (runs.status == "failed")),
        abandoned=runs.count(where=counted & (runs.status == "abandoned")),
        running=runs.count(where=counted & (runs.status == "running")),
        unknown=runs.count(where=counted & (runs.status == "unknown")),
        priced=runs.count(where=priced),
        incomplete=runs.count(where=priced & ~runs.cost_complete),
        phased=runs.last_phase.count(where=counted),
        missing_cost=runs.count(where=counted & ~runs.cost_complete),
        uncounted=runs.count(where=~counted),
        uncounted_missing_cost=runs.count(where=~counted & ~runs.cost_complete),
        tickets=runs.ticket.nunique(),
        started_at=runs.started_at.min(),
        ended_at=runs.ended_at.max(),
    )


def _cost_totals(spend: ibis.Table) -> ibis.Table:
    has_tokens = ibis.coalesce(*(spend[name] for name in TOKENS)).notnull()
    return spend.aggregate(
        cost_usd=spend.cost_usd.sum(),
        estimated_usd=spend.cost_usd.sum(where=spend.basis == "estimated"),
        shared_usd=spend.cost_usd.sum(where=spend.basis == "share"),
        lower_bound_usd=spend.cost_usd.sum(where=spend.basis == "lower_bound"),
        missing_output_usd=spend.missing_output_usd.sum(),
        unpriced_calls=spend.count(where=spend.unpriced & has_tokens),
        unpriced_model=spend.model.min(where=spend.unpriced & has_tokens),
        tokenless_calls=spend.count(where=spend.unpriced & ~has_tokens),
    )
