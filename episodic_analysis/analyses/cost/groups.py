"""The sums and per-run figures of each group of charges."""

from collections.abc import Mapping

import ibis
import pandas as pd

from episodic_analysis.analyses.cost.parts import PARTS, in_parts, part_sums
from episodic_analysis.analyses.frames import fetch, largest_first, positions
from episodic_analysis.analyses.grouping import CHANGING_LABELS, key_column
from episodic_analysis.analyses.run_counts import JUDGED, runs_frame
from episodic_analysis.log import Log
from episodic_analysis.schema import TOKENS
from episodic_analysis.selection.log_tables import charges
from episodic_analysis.selection.totals import is_mostly_judged

COLUMNS = [
    "cost_usd", "share", "runs", "judged", "successes", "success_rate", "cost_per_run",
    "cost_per_ticket", "cost_per_success", "llm_calls", "unpriced_calls", *TOKENS,
    "estimated_usd", "counted_usd", "example_run_id",
]  # fmt: skip
_CALLS = ["llm_calls", "unpriced_calls"]
_SUMS = ["cost_usd", *TOKENS, *_CALLS, "estimated_usd"]


def cost_groups(log: Log, keys: list[str], of_runs: Mapping[str, str]) -> pd.DataFrame:
    own = [key for key in keys if key not in of_runs]
    runs, rows = runs_frame(log), _by_run(log, own)
    rows.index = pd.Index(positions(rows.pop("run_id"), runs["run_id"]))
    if not own:  # a run that logs no cost still has a label and an outcome
        rows = rows.reindex(runs.index)
    run = rows.index.to_numpy()
    rows = rows.assign(**{key: runs[column].array[run] for key, column in of_runs.items()})
    groups = rows.groupby(keys, dropna=False)
    table = groups[_SUMS].sum(min_count=1).reset_index()
    # A success also costs what its run spent before a span.
    whole = rows["cost_usd"] if own else runs["cost_usd"]
    charged = pd.DataFrame({"group": groups.ngroup(), "usd": rows["cost_usd"], "whole": whole})
    table = table.join(_per_run(charged.assign(run=run), runs, len(table)))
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


def _by_run(log: Log, keys: list[str]) -> pd.DataFrame:
    """One row for each run and group, with the sums of its charges."""
    spend = with_run_labels(log, charges(log), keys)
    by = [key_column(spend, key).name(key) for key in ("run_id", *keys) if key != "part"]
    sums = {name: spend[name].sum() for name in ("cost_usd", *TOKENS)}
    sums["llm_calls"] = spend.count(where=spend.is_call)
    sums["unpriced_calls"] = spend.count(where=spend.unpriced)
    sums["estimated_usd"] = spend.cost_usd.sum(where=spend.basis == "estimated")
    if "part" in keys:
        sums |= part_sums(spend)
    found = fetch(spend.aggregate(by=by, **sums))
    found["estimated_usd"] = found["estimated_usd"].fillna(found["cost_usd"] * 0)
    return in_parts(found, ["run_id", *keys], _SUMS) if "part" in keys else found


def _per_run(charged: pd.DataFrame, runs: pd.DataFrame, groups: int) -> pd.DataFrame:
    """One row a group. `charged` has what each `run`, by its place in `runs`, spent in a group."""
    about = pd.DataFrame(
        {
            "judged": runs["status"].isin(JUDGED),
            "succeeded": runs["status"] == "succeeded",
            "ticket": pd.factorize(runs["ticket"])[0],
        }
    )
    rows = charged.join(about[runs["counted"]], on="run", how="inner")
    table = rows.groupby("group").agg(
        runs=("run", "size"),
        judged=("judged", "sum"),
        successes=("succeeded", "sum"),
        cost_per_run=("usd", "mean"),
        last_run=("run", "max"),
    )
    table = table.reindex(range(groups)).fillna({"runs": 0, "judged": 0})
    table["counted_usd"] = rows.groupby("group")["usd"].sum(min_count=1)
    tickets = rows[(rows["ticket"] >= 0) & rows["usd"].notna()].groupby("group")
    table["cost_per_ticket"] = tickets["usd"].sum() / tickets["ticket"].nunique()
    # Runs of unknown outcome may hold successes, so their cost would overstate this.
    judged = rows[rows["judged"] & rows["whole"].notna()].groupby("group")
    successes = judged["succeeded"].sum()
    has_rate = is_mostly_judged(table["judged"], table["runs"])
    per_success = judged["whole"].sum() / successes.where(successes > 0)
    table["cost_per_success"] = per_success.where(has_rate)
    table["successes"] = table["successes"].where(table["judged"] > 0)
    table["success_rate"] = (table["successes"] / table["judged"]).where(has_rate)
    table["example_run_id"] = table.pop("last_run").map(runs["run_id"])
    return table.astype({"runs": int, "judged": int})


def _with_remedies(table: pd.DataFrame) -> pd.DataFrame:
    """Drop the parts that hold nothing. One that holds calls or tokens with no price isn't free."""
    table = table[(table[_SUMS] > 0).any(axis=1)]
    rest = table[table["part"] == "unattributed"]
    if (rest[["cost_usd", "unpriced_calls"]] > 0).any(axis=None):
        money = [name for name in COLUMNS if "usd" in name or "cost" in name or name == "share"]
        table.loc[table["cost_usd"] == 0, money] = float("nan")
    return table.assign(remedy=table["part"].map({n: part.remedy for n, part in PARTS.items()}))
