"""The sums and per-run figures of each group of charges."""

from collections.abc import Mapping

import ibis
import pandas as pd

from episodic_analysis.analyses.cost.parts import PARTS, in_parts, part_cost, part_sums
from episodic_analysis.analyses.frames import fetch, largest_first
from episodic_analysis.analyses.grouping import CHANGING_LABELS, key_column
from episodic_analysis.log import Log
from episodic_analysis.schema import TOKENS
from episodic_analysis.selection.log_tables import charges
from episodic_analysis.selection.totals import is_mostly_judged
from episodic_analysis.tables.status import JUDGED

COLUMNS = [
    "cost_usd", "share", "runs", "judged", "successes", "success_rate", "cost_per_run",
    "cost_per_ticket", "cost_per_success", "llm_calls", "unpriced_calls", *TOKENS,
    "estimated_usd", "counted_usd", "example_run_id",
]  # fmt: skip
_CALLS = ["llm_calls", "unpriced_calls"]
_SUMS = ["cost_usd", *TOKENS, *_CALLS, "estimated_usd"]


def cost_groups(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    own = [key for key in keys if key not in of_runs]
    spend = with_run_labels(log, charges(log), own)
    table = _per_run(log, spend, keys, of_runs)
    table = table.merge(_sums(log, spend, keys, of_runs), on=keys, how="left")
    table["successes"] = table["successes"].where(table["judged"] > 0)
    has_rate = is_mostly_judged(table["judged"], table["runs"])
    table["success_rate"] = (table["successes"] / table["judged"]).where(has_rate)
    table["cost_per_success"] = table["cost_per_success"].where(has_rate)
    table[_CALLS] = table[_CALLS].fillna(0)
    counts = [name for name in (*TOKENS, *_CALLS) if table[name].notna().all()]
    table = table.astype(dict.fromkeys(counts, int))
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


def _sums(log: Log, spend: ibis.Table, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    """One row a group, with the sums of its charges."""
    names = [key for key in keys if key != "part"]
    # A label may have the name of a column of `spend`.
    labels = {f"run {key}": column for key, column in of_runs.items()}
    if labels:
        spend = spend.join(log.runs.select("run_id", **labels), "run_id")
    by = {key: spend[f"run {key}"] if key in of_runs else key_column(spend, key) for key in names}
    sums = {name: spend[name].sum() for name in ("cost_usd", *TOKENS)}
    sums["llm_calls"] = spend.count(where=spend.is_call)
    sums["unpriced_calls"] = spend.count(where=spend.unpriced)
    sums["estimated_usd"] = spend.cost_usd.sum(where=spend.basis == "estimated")
    if "part" in keys:
        sums |= part_sums(spend)
    found = fetch(spend.aggregate(by=[column.name(key) for key, column in by.items()], **sums))
    found["estimated_usd"] = found["estimated_usd"].fillna(found["cost_usd"] * 0)
    return in_parts(found, keys, _SUMS) if "part" in keys else found


def _per_run(
    log: Log, spend: ibis.Table, keys: list[str], of_runs: Mapping[str, str]
) -> pd.DataFrame:
    """One row a group, with the counts of its runs and what they cost."""
    own = [key for key in keys if key not in of_runs]
    about = {f"run {name}": name for name in ("counted", "status", "ticket", "cost_usd")}
    runs = log.runs.select("run_id", **about, **{k: c for k, c in of_runs.items() if k != "run_id"})
    # A run that logs no cost still has a label and an outcome.
    rows = runs.join(_run_costs(spend, own), "run_id", how="inner" if own else "left")
    counted, status, ticket, run_usd = (rows[name] for name in about)
    usd = rows.cost_usd
    whole = usd if own else run_usd  # a success also costs what its run spent before a span
    judged, succeeded = counted & status.isin(JUDGED), counted & (status == "succeeded")
    tickets = ticket.nunique(where=counted & usd.notnull())
    groups = rows.group_by(keys).aggregate(
        runs=rows.count(where=counted),
        judged=rows.count(where=judged),
        successes=rows.count(where=succeeded),
        cost_per_run=usd.mean(where=counted),
        counted_usd=usd.sum(where=counted),
        cost_per_ticket=usd.sum(where=counted & ticket.notnull()) / tickets.nullif(0),
        # Runs of unknown outcome may hold successes, so their cost would overstate a success's.
        cost_per_success=whole.sum(where=judged) / whole.count(where=succeeded).nullif(0),
        example_run_id=rows.run_id.max(where=counted),
    )
    return fetch(groups)


def _run_costs(spend: ibis.Table, keys: list[str]) -> ibis.Table:
    """One row for each run and group, with its `cost_usd`."""
    by = [key_column(spend, key).name(key) for key in ("run_id", *keys) if key != "part"]
    if "part" not in keys:
        return spend.aggregate(by=by, cost_usd=spend.cost_usd.sum())
    # The parts of a charge are all known, or all unknown.
    wide = spend.aggregate(by=by, **{part: part_cost(spend, part).sum() for part in PARTS})
    return wide.pivot_longer(list(PARTS), names_to="part", values_to="cost_usd")


def _with_remedies(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the parts that hold nothing. One that holds calls or tokens with no price isn't free."""
    table = table[(table[_SUMS] > 0).any(axis=1)]
    rest = table[table["part"] == "unattributed"]
    if (rest[["cost_usd", "unpriced_calls"]] > 0).any(axis=None):
        money = [name for name in COLUMNS if "usd" in name or "cost" in name or name == "share"]
        table.loc[table["cost_usd"] == 0, money] = float("nan")
    return table.assign(remedy=table["part"].map({n: part.remedy for n, part in PARTS.items()}))
