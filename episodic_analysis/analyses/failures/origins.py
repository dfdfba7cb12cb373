"""The earliest step at which a failed run went wrong: a quiet fault, or a divergence.

Both are judged on all the runs that were loaded, so a run's cause is the same in every selection.
"""

from typing import NamedTuple

import ibis
import numpy as np
import pandas as pd

from episodic_analysis.analyses.failures.associations import shares
from episodic_analysis.analyses.frames import Row, fetch, is_among, rows_of
from episodic_analysis.analyses.statistics.association import (
    FALSE_ALARM_RATE,
    associations,
    holds_across_tickets,
)
from episodic_analysis.log import Log
from episodic_analysis.run.divergence import called, explains, sentence
from episodic_analysis.selection.divergence import divergences
from episodic_analysis.selection.quiet_faults import FAULTS, quiet_faults
from episodic_analysis.tables.status import JUDGED

DIVERGENCE, QUIET_FAULT = "divergence", "quiet_fault"
_COLUMNS = ["run_id", "step", "kind", "cause", "evidence"]
# These are normal for some tools, so each tool is judged apart, among the runs that used it.
_BY_TOOL = ("empty", "reports_error")
_TRAIT = ["fault", "source", "recovered"]


class Origins(NamedTuple):
    failures: pd.DataFrame
    notes: list[str]


def with_origins(log: Log, failures: pd.DataFrame) -> Origins:
    """Give each row of `faults` the cause that came before its ending, where one stands out."""
    if failures.empty:
        return Origins(failures, [])
    ends = failures[["run_id", "end_fault", "end_step", "error_tool"]]
    quiet = _quiet_causes(log).merge(ends)
    # An error that came first is the origin, and so is one that the run kept repeating.
    follows = (quiet["step"] > quiet["end_step"]) | ((quiet["fault"] == "loop") & quiet["failed"])
    quiet = quiet[~(follows & (quiet["end_fault"] == "error"))]
    diverged, notes = _divergent_causes(log, ends)
    # A call is often missing because of a fault, so that comes last.
    found = pd.concat([quiet.assign(missing=False), diverged])
    found = found.sort_values(["missing", "step"], kind="stable").drop_duplicates("run_id")
    if found.empty:
        return Origins(failures, notes)
    found = found[_COLUMNS].astype({"step": "int64"})
    events = log.origin.table("events").select("run_id", "step", "phase", "file", "line")
    places = fetch(events.semi_join(ibis.memtable(found[["run_id", "step"]]), ["run_id", "step"]))
    found = found.merge(places)
    kept = failures.drop(columns=[name for name in found if name != "run_id"])
    others = failures[~is_among(failures["run_id"], found["run_id"])]
    return Origins(pd.concat([others, kept.merge(found)], ignore_index=True), notes)


def _divergent_causes(log: Log, ends: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The divergences, if failed runs have them more often than passing runs do."""
    runs = divergences(log)
    runs = runs.assign(failed=~runs["passed"], has=runs["step"].notna())
    found = runs[runs["has"]].astype({"step": "int64", "missing": bool}).merge(ends)
    found = found[explains(found, found)]
    notes = []
    if len(found):
        notes.append(
            f"Among runs whose ticket has a passing run, a divergence is in {shares(runs)}."
        )
        if not (_sets_apart(runs) or runs["all_agree"].all()):
            notes[0] += " That may be chance, so it is named only in each run's own story."
            found = found.head(0)
    # Runs with equal rows get the same words, which are then made once.
    keys = ["missing", "level", "tool", "command", "passing_runs", "other_use"]
    distinct = found[keys].drop_duplicates()
    distinct["cause"] = [_cause(row) for row in rows_of(distinct)]
    distinct["evidence"] = [sentence(row) for row in rows_of(distinct)]
    return found.merge(distinct, on=keys).assign(kind=DIVERGENCE), notes


def _cause(found: Row) -> str:
    if found["missing"]:
        return f"missing call to {called(found)}"
    if found["level"] == "arguments":
        return f"other arguments to {called(found)}"
    return f"{'repeated' if found['level'] == 'repeat' else 'extra'} call to {called(found)}"


def _sets_apart(runs: pd.DataFrame, tried: int = 1) -> bool:
    failed, passed = runs["has"][runs["failed"]], runs["has"][~runs["failed"]]
    counts = np.array([[failed.sum()], [len(failed)], [passed.sum()], [len(passed)]])
    return any(
        one.present and one.p_value * tried <= FALSE_ALARM_RATE for one in associations(*counts)
    )


def _quiet_causes(log: Log) -> pd.DataFrame:
    """Each run's first fault of each kind that sets failures apart."""
    runs = log._all_runs
    runs = runs.filter(runs.counted, runs.status.isin(JUDGED))
    runs = runs.select("run_id", "ticket", has_failed=runs.status != "succeeded")
    faults = _first_faults(log, runs)
    found = [faults.head(0).assign(evidence="", place="")]
    if faults["has_failed"].any():
        compared = _compared_runs(log, runs, faults)
        rows_by_source = compared.groupby("source").indices
        traits = faults.groupby(_TRAIT)["has_failed"].agg(["sum", "size"]).reset_index()
        totals = compared.groupby("source")["failed"].agg(["sum", "size"]).loc[traits["source"]]
        counts = [x for t in (traits, totals) for x in (t["sum"], t["size"] - t["sum"])]
        for one in associations(counts[0], counts[2], counts[1], counts[3]):
            if one.present:
                own = faults.merge(traits.loc[[one.trait], _TRAIT])
                peers = compared.iloc[rows_by_source[traits["source"][one.trait]]]
                found += _beyond_tickets(own, peers, len(traits))
    table = pd.concat(found, ignore_index=True)
    table = table.sort_values("fault", key=lambda names: names.map(list(FAULTS).index))
    keys = ["fault", "tool", "command", "place"]
    distinct = table[keys].drop_duplicates()
    distinct["cause"] = [
        FAULTS[row["fault"]].format(called(row)) + row["place"] for row in rows_of(distinct)
    ]
    return table.merge(distinct, on=keys).assign(kind=QUIET_FAULT)


def _first_faults(log: Log, runs: ibis.Table) -> pd.DataFrame:
    faults = quiet_faults(log.origin)
    source = faults.fault.isin(_BY_TOOL).ifelse(_source(faults), "")
    faults = faults.mutate(source=source).join(runs, "run_id")
    place = ibis.row_number().over(group_by=["run_id", *_TRAIT], order_by="step")
    columns = ["run_id", "ticket", "has_failed", "step", "tool", "command", "failed", *_TRAIT]
    return fetch(faults.filter(place == 0).select(columns))


def _compared_runs(log: Log, runs: ibis.Table, faults: pd.DataFrame) -> pd.DataFrame:
    """One row a judged run, with no `source`, and one for each faulty tool that it used."""
    calls = log.origin.table("tool_calls")
    uses = calls.select("run_id", source=_source(calls))
    uses = uses.filter(uses.source.isin(list(faults["source"].unique()))).distinct()
    rows = runs.mutate(source=ibis.literal("")).union(runs.join(uses, "run_id"))
    return fetch(rows.rename(failed="has_failed"))


def _source(calls: ibis.Table) -> ibis.Value:
    return calls.tool.fill_null("") + ": " + calls.command.fill_null("")


def _beyond_tickets(own: pd.DataFrame, peers: pd.DataFrame, tried: int) -> list[pd.DataFrame]:
    """A fault's rows with their evidence. If it rests on a few tickets, test and name each one."""
    peers = peers.assign(has=is_among(peers["run_id"], own["run_id"]))
    ticket = pd.factorize(peers["ticket"].fillna(peers["run_id"]))[0]
    has, failed = peers["has"].to_numpy(), peers["failed"].to_numpy()
    # A rare fault is no ticket's doing if it stands out when each ticket's failures count once.
    is_repeat = has & failed & pd.Series(ticket).where(has & failed).duplicated().to_numpy()
    if _sets_apart(peers[~is_repeat], tried) or holds_across_tickets(has, failed, ticket, tried):
        return [own.assign(evidence=f"in {shares(peers)}", place="")]
    failures = own["ticket"][own["has_failed"]].value_counts()
    repeated = peers[peers["ticket"].isin(failures.index[failures > 1])].groupby("ticket")
    return [
        own[own["ticket"] == name].assign(evidence=f"in {shares(runs)}", place=f" in ticket {name}")
        for name, runs in repeated
        if _sets_apart(runs, tried * len(repeated))
    ]
