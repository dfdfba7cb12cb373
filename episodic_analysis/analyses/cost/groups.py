"""The sums and per-run figures of each group of charges."""

from collections.abc import Mapping, Sequence
from typing import Any

import ibis
import pandas as pd

from episodic_analysis.analyses.cost.parts import PARTS, amounts_of, part_amounts
from episodic_analysis.analyses.frames import fetch, largest_first
from episodic_analysis.analyses.grouping import CHANGING_LABELS, key_column
from episodic_analysis.analyses.run_counts import JUDGED
from episodic_analysis.log import Log
from episodic_analysis.schema import TOKENS
from episodic_analysis.selection.log_tables import charges

COLUMNS = [
    "cost_usd", "share", "runs", "judged", "successes", "success_rate", "cost_per_run",
    "cost_per_ticket", "cost_per_success", "llm_calls", "unpriced_calls", *TOKENS,
    "estimated_usd", "counted_usd", "example_run_id",
]  # fmt: skip
_SUMS = ("cost_usd", *TOKENS, "llm_calls", "unpriced_calls", "estimated_usd")


def cost_groups(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    own = [key for key in keys if key not in of_runs]
    # Summing run by run is the slow part, so only what needs a run's columns goes that way.
    by_run = _SUMS if of_runs else _SUMS[:1]
    spend = with_run_labels(log, charges(log), own)
    charged = _summed(spend, ["run_id", *own], by_run)
    columns = {name: name for name in ("run_id", "ticket", "status", "counted")} | dict(of_runs)
    runs = log.runs.select(**columns, run_usd="cost_usd")
    # A run that logs no cost still has a label and an outcome.
    rows = charged.left_join(runs, "run_id") if own else runs.left_join(charged, "run_id")
    priced = rows.counted & rows.cost_usd.notnull()
    judged = rows.counted & rows.status.isin(JUDGED)
    succeeded = rows.counted & (rows.status == "succeeded")
    whole = rows.cost_usd if own else rows.run_usd  # a success also costs what came before a span
    groups = rows.group_by(keys).aggregate(
        **{name: rows[name].sum() for name in by_run},
        runs=rows.count(where=rows.counted),
        judged=rows.count(where=judged),
        successes=rows.count(where=succeeded),
        counted_usd=rows.cost_usd.sum(where=rows.counted),
        cost_per_run=rows.cost_usd.mean(where=rows.counted),
        cost_per_ticket=rows.cost_usd.sum(where=rows.counted & rows.ticket.notnull())
        / rows.ticket.nunique(where=priced).nullif(0),
        # Runs of unknown outcome may hold successes, so their cost would overstate this.
        cost_per_success=whole.sum(where=judged) / whole.count(where=succeeded).nullif(0),
        example_run_id=rows.run_id.max(where=rows.counted),
    )
    table = fetch(groups)
    if not of_runs:
        table = table.merge(fetch(_summed(spend, own, _SUMS[1:])), on=keys)
    calls = ["llm_calls", "unpriced_calls"]
    table[calls] = table[calls].fillna(0).astype(int)
    table["successes"] = table["successes"].where(table["judged"] > 0)
    table["success_rate"] = table["successes"] / table["judged"]
    table["share"] = table["cost_usd"] / (table["cost_usd"].sum() or float("nan"))
    table = table[[*keys, *COLUMNS]]
    if "part" in keys:
        table = _with_remedies(table)
    return largest_first(table, ["cost_usd", "unpriced_calls", "runs"], keys)


def with_run_labels(log: Log, spend: ibis.Table, keys: list[str]) -> ibis.Table:
    """Where a charge names no branch or folder of its own, it has its run's."""
    names = [key for key in keys if key in CHANGING_LABELS and key in log.labels]
    if not names:
        return spend
    rows = spend.left_join(log.runs.select("run_id", *names), "run_id")
    return rows.mutate({name: rows[name].coalesce(rows[f"{name}_right"]) for name in names}).select(
        spend.columns
    )


def _summed(spend: ibis.Table, keys: list[str], names: Sequence[str]) -> ibis.Table:
    """One row a group of charges, with the sums of these `names`."""
    columns = {key: key_column(spend, key) for key in keys if key != "part"}

    def sums(amounts: Mapping[str, Any]) -> dict[str, Any]:
        estimated = amounts["cost_usd"] * (spend.basis == "estimated").cast("int64")
        return {name: {**amounts, "estimated_usd": estimated}[name].sum() for name in names}

    def grouped(metrics: Mapping[str, Any]) -> ibis.Table:
        return spend.aggregate(by=[x.name(key) for key, x in columns.items()], **metrics)

    if "part" not in keys:
        return grouped(sums(amounts_of(spend)))
    parts = {part: sums(amounts) for part, amounts in part_amounts(spend).items()}
    wide = grouped({f"{part} {n}": x for part, own in parts.items() for n, x in own.items()})
    return ibis.union(
        *(
            wide.select(*columns, part=ibis.literal(part), **{n: f"{part} {n}" for n in names})
            for part in parts
        )
    )


def _with_remedies(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the parts that hold nothing. One that holds calls or tokens with no price isn't free."""
    table = table[(table[list(_SUMS)] > 0).any(axis=1)]
    rest = table[table["part"] == "unattributed"]
    if (rest[["cost_usd", "unpriced_calls"]] > 0).any(axis=None):
        money = [name for name in COLUMNS if "usd" in name or "cost" in name or name == "share"]
        table.loc[table["cost_usd"] == 0, money] = float("nan")
    return table.assign(remedy=table["part"].map({n: part.remedy for n, part in PARTS.items()}))
