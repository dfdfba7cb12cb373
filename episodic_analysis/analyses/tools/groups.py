"""The counts and times of each group of tool calls."""

from collections.abc import Mapping, Sequence

import ibis
import pandas as pd
from ibis import _

from episodic_analysis.analyses.cost.context_in_span import context_in_span
from episodic_analysis.analyses.counted_runs import RATED
from episodic_analysis.analyses.frames import fetch, largest_first
from episodic_analysis.analyses.grouping import key_column
from episodic_analysis.analyses.sample_sizes import is_rough
from episodic_analysis.log import Log

# The outcomes that no error rate counts.
UNRATED = ("refused", "cancelled", "paused")
_COLUMNS = [
    "calls", "rated", "failed", "error_rate", "p50_ms", "p95_ms", "work_ms", "total_ms", "lost_ms",
    "top_error", "errors", *UNRATED, "no_match", "no_outcome", "piped", "timed", "gaps",
    "p95_is_rough", "cost_usd", "tokens", "example_run_id",
]  # fmt: skip
_OF_CALLS = ("outcome", "is_error", "piped", "duration_ms", "duration_is_gap")
# The names that a label can't go by: those columns, and the ones that they are made from.
TAKEN = (*_COLUMNS, *_OF_CALLS, "percentiles", "signature", "message")


def tool_groups(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    table = fetch(_sums(_keyed(log, log.tool_calls, keys, of_runs, *_OF_CALLS), keys))
    table["work_ms"] = table["total_ms"]
    if table["gaps"].any():
        work = _work_times(log, keys, of_runs)
        table = table.drop(columns=["work_ms", "lost_ms"]).merge(work, on=keys)
    known = table["no_outcome"] < table["calls"]
    # Some logs mark only their failures, which would give a rate of 100%.
    has_rate = (table["rated"] > table["failed"]) | (table["no_outcome"] == 0)
    table["errors"], table["failed"] = table["errors"].where(known), table["failed"].where(known)
    table["error_rate"] = (table["failed"] / table["rated"]).where(has_rate)
    table["lost_ms"] = table["lost_ms"].mask((table["failed"] == 0) & (table["timed"] > 0), 0)
    table["p95_is_rough"] = is_rough(table["timed"])
    table = table.merge(_top_errors(log, keys, of_runs), on=keys, how="left")
    table = table.merge(_costs(log, keys, of_runs), on=keys, how="left")[[*keys, *_COLUMNS]]
    return largest_first(table, ["work_ms", "failed", "calls"], keys)


def _work_times(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    """A gap between two lines can hide a wait for a person, so it counts as the median gap.

    The median is of the same tool, command and outcome, so that every grouping has the same total.
    Where it is above the mean, the mean counts, since work can't take longer than the gaps did.
    A call that ran a subagent counts in full, because one task can be a hundred times another.
    """
    starts = log.events.filter(_.started_agent.notnull()).select("run_id", "call_id").distinct()
    calls = log.tool_calls.left_join(starts.mutate(ran_subagent=True), ["run_id", "call_id"])
    gap = (calls.duration_is_gap & calls.ran_subagent.isnull()).ifelse(calls.duration_ms, None)
    alike = ["tool", "command", "outcome"]
    usual = ibis.least(gap.quantile(0.5).over(group_by=alike), gap.mean().over(group_by=alike))
    calls = calls.mutate(work_ms=gap.notnull().ifelse(usual, calls.duration_ms))
    rows = _keyed(log, calls, keys, of_runs, "work_ms", "outcome")
    lost = rows.work_ms.sum(where=rows.outcome == "failed")
    return fetch(rows.group_by(keys).aggregate(work_ms=rows.work_ms.sum(), lost_ms=lost))


def _sums(calls: ibis.Table, keys: list[str]) -> ibis.Table:
    failed, time = calls.outcome == "failed", calls.duration_ms
    is_gap = calls.duration_is_gap.fill_null(False)
    groups = calls.group_by(keys).aggregate(
        calls=calls.count(),
        errors=calls.count(where=calls.is_error),
        rated=calls.count(where=calls.outcome.isin(RATED)),
        no_outcome=calls.count(where=calls.outcome.isnull()),
        piped=calls.count(where=calls.piped),
        timed=time.count(),
        gaps=time.count(where=is_gap),
        percentiles=time.quantile([0.5, 0.95]),
        total_ms=time.sum(),
        lost_ms=time.sum(where=failed),
        **{n: calls.count(where=calls.outcome == n) for n in ("failed", "no_match", *UNRATED)},
    )
    return groups.mutate(p50_ms=groups.percentiles[0], p95_ms=groups.percentiles[1])


def _top_errors(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    failures = log.errors.filter(log.errors.event != "error")
    rows = _keyed(log, failures, keys, of_runs, "signature", "message")
    kinds = rows.group_by([*keys, "signature"]).aggregate(
        calls=rows.count(), top_error=rows.message.min(), example_run_id=rows.run_id.max()
    )
    found = largest_first(fetch(kinds), ["calls"], ["signature"]).drop_duplicates(keys)
    found["top_error"] = found["top_error"].fillna(found["signature"])
    return found[[*keys, "example_run_id", "top_error"]]


def _costs(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    """What each group's results took in the context, and what carrying them cost."""
    context = context_in_span(log)
    results = context.filter(context.content == "tool result")
    rows = _keyed(log, results, keys, of_runs, "cost_usd", "tokens")
    sums = rows.group_by(keys).aggregate(cost_usd=rows.cost_usd.sum(), tokens=rows.tokens.sum())
    return fetch(sums)


def _keyed(
    log: Log, table: ibis.Table, keys: Sequence[str], of_runs: Mapping[str, str], *columns: str
) -> ibis.Table:
    own = {key: key_column(table, key) for key in keys if key not in of_runs}
    rows = table.select("run_id", *columns, **own)
    wanted = {key: log.runs[column] for key, column in of_runs.items() if key != "run_id"}
    # Exact percentiles can't be merged from each run's, so a run's label has to reach its calls.
    return rows.join(log.runs.select("run_id", **wanted), "run_id") if wanted else rows
