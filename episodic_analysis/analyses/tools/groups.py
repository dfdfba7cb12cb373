"""The counts and times of each group of tool calls."""

from collections.abc import Mapping, Sequence

import ibis
import pandas as pd

from episodic_analysis.analyses.frames import fetch, largest_first
from episodic_analysis.analyses.grouping import key_column
from episodic_analysis.analyses.sample_sizes import is_rough
from episodic_analysis.log import Log

SHOWN = [
    "calls", "errors", "refused", "error_rate", "p50_ms", "p95_ms", "total_ms", "lost_ms",
    "top_error",
]  # fmt: skip
_COLUMNS = [
    *SHOWN, "failed", "rated", "no_outcome", "piped", "timed", "p95_is_rough", "example_run_id",
]  # fmt: skip
# With the columns on the way to those, these are the names that a label can't go by.
TAKEN = (*_COLUMNS, "is_error", "duration_ms", "worked", "percentiles", "signature", "message")


def tool_groups(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    calls = _keyed(
        log, log.tool_calls, keys, of_runs, "is_error", "refused", "piped", "duration_ms"
    )
    refused = calls.refused.fill_null(False)
    failed = calls.is_error & ~refused
    groups = calls.group_by(keys).aggregate(
        calls=calls.count(),
        errors=calls.count(where=calls.is_error),
        failed=calls.count(where=failed),
        worked=calls.count(where=~calls.is_error & ~refused),
        refused=calls.count(where=refused),
        piped=calls.count(where=calls.piped),
        timed=calls.duration_ms.count(),
        percentiles=calls.duration_ms.quantile([0.5, 0.95]),
        total_ms=calls.duration_ms.sum(),
        lost_ms=calls.duration_ms.sum(where=failed),
    )
    groups = groups.mutate(p50_ms=groups.percentiles[0], p95_ms=groups.percentiles[1])
    table = fetch(groups.drop("percentiles"))
    table["rated"] = table["failed"] + table["worked"]
    table["no_outcome"] = table["calls"] - table["refused"] - table["rated"]
    known = table["no_outcome"] < table["calls"]
    table["errors"], table["failed"] = table["errors"].where(known), table["failed"].where(known)
    # Some logs mark only their failures, which would give a rate of 100%.
    has_rate = (table["worked"] > 0) | (table["no_outcome"] == 0)
    table["error_rate"] = (table["failed"] / table["rated"]).where(has_rate)
    table["lost_ms"] = table["lost_ms"].mask((table["failed"] == 0) & (table["timed"] > 0), 0)
    table["p95_is_rough"] = is_rough(table["timed"])
    table = table.merge(_top_errors(log, keys, of_runs), on=keys, how="left")[[*keys, *_COLUMNS]]
    return largest_first(table, ["total_ms", "failed", "calls"], keys)


def _top_errors(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    errors = log.errors
    failures = errors.filter(errors.event != "error", ~errors.refused.fill_null(False))
    rows = _keyed(log, failures, keys, of_runs, "signature", "message")
    kinds = rows.group_by([*keys, "signature"]).aggregate(
        calls=rows.count(), top_error=rows.message.min(), example_run_id=rows.run_id.max()
    )
    place = ibis.row_number().over(group_by=keys, order_by=[kinds.calls.desc(), kinds.signature])
    most_common = kinds.mutate(rated=place).filter(ibis._.rated == 0)
    message = most_common.top_error.coalesce(most_common.signature)
    return fetch(most_common.select(*keys, "example_run_id", top_error=message))


def _keyed(
    log: Log, table: ibis.Table, keys: Sequence[str], of_runs: Mapping[str, str], *columns: str
) -> ibis.Table:
    own = {key: key_column(table, key) for key in keys if key not in of_runs}
    rows = table.select("run_id", *columns, **own)
    wanted = {key: log.runs[column] for key, column in of_runs.items() if key != "run_id"}
    # Exact percentiles can't be merged from each run's, so a run's label has to reach its calls.
    return rows.join(log.runs.select("run_id", **wanted), "run_id") if wanted else rows
