"""The runs on the two sides of a comparison, and how the sides differ in what they ran."""

import numpy as np
import pandas as pd

from episodic_analysis.analyses.counted_runs import RATED, counted_frame
from episodic_analysis.analyses.frames import fetch
from episodic_analysis.display.words import percent, plural
from episodic_analysis.log import Log
from episodic_analysis.tables.status import JUDGED

# Separate logs may use the same ids for different runs, or even the same paths.
_SAME_RUN = ["run_id", "file", "started_at", "steps", "status", "cost_usd"]
_FEW_TICKETS = 20
_NOTABLE_SHARE = 0.1


def runs_of(log: Log, running: bool = False) -> pd.DataFrame:
    """One row a finished run, or `running` one, with its rated `calls` and their `errors`."""
    calls = log.tool_calls
    judged = calls.filter(calls.outcome.isin(RATED))
    by_run = judged.group_by("run_id").agg(
        calls=judged.count(), errors=judged.count(where=judged.outcome == "failed")
    )
    runs = counted_frame(log).drop(columns=log.labels)
    if not running:
        runs = runs[runs["status"] != "running"]
    frame = runs.merge(fetch(by_run), on="run_id", how="left")
    paths = {file: str(log.origin.root / file) for file in frame["file"].dropna().unique()}
    return frame.assign(file=frame["file"].map(paths))


def both_sides(before: pd.DataFrame, after: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """One row a run, marked `after` or not, in an order that depends on the runs alone."""
    runs = pd.concat([before.assign(after=False), after.assign(after=True)], ignore_index=True)
    twice = runs.duplicated(_SAME_RUN, keep=False)
    notes = []
    if shared := int(twice.sum()) // 2:
        # A week against all time means that week against the rest.
        inside = [side for side, n in enumerate((len(before), len(after))) if n == shared]
        keep = inside[0] if len(inside) == 1 else -1
        runs = runs[~twice | (runs["after"].astype(int) == keep)]
        kind = ("counted as before only", "counted as after only", "left out")[keep]
        notes.append(f"On both sides, and {kind}: {plural(shared, 'run')}.")
    runs = runs.sort_values(["after", "run_id"], ignore_index=True)
    tickets = pd.factorize(runs["ticket"], sort=True)[0]
    alone = tickets.max(initial=-1) + np.cumsum(tickets < 0)
    return runs.assign(group=np.where(tickets < 0, alone, tickets)), notes


def is_graded(runs: pd.DataFrame) -> "pd.Series[bool]":
    """For each run, whether its side has outcomes.

    A transcript can show that a run broke down, but never that it solved its task.
    """
    side = runs["after"]
    any_success = (runs["status"] == "succeeded").groupby(side).transform("any")
    return any_success | runs["status"].isin(JUDGED).groupby(side).transform("all")


def ticket_mix(runs: pd.DataFrame) -> tuple[bool, list[str]]:
    """Whether the sides ran the same tickets, and what follows from that."""
    if runs["ticket"].isna().all() or runs["after"].nunique() < 2:
        return False, []
    counts = _counts(runs, "group")
    shared = counts[counts.min(axis=1) > 0]
    covered = (shared.sum() / counts.sum()).min()
    # Few tickets are too few to be the unit, so it is worth giving up more runs to pair them.
    if covered < (0.5 if len(counts) < _FEW_TICKETS else 0.9):
        both = f"{len(shared):,} of {plural(runs['ticket'].nunique(), 'ticket')} ran on both sides"
        if without := runs["ticket"].isna().sum():
            both += f", besides {plural(without, 'run')} with no ticket"
        return False, [
            f"The mix of tickets differs: {both}. Each ticket's runs are weighed as one piece of "
            "evidence, and a change in the kind of ticket would show as a change."
        ]
    notes = [
        f"Both sides ran the same {plural(len(shared), 'ticket')}, so runs are compared ticket "
        "for ticket, and the verdicts are about those tickets."
    ]
    if (counts / counts.sum()).diff(axis=1)[True].abs().sum() / 2 >= _NOTABLE_SHARE:
        notes.append(
            "The mix of tickets differs: the sides ran them in different proportions. The "
            "intervals and verdicts are for the adjusted change, which takes that out."
        )
    if left := int(counts.sum().sum() - shared.sum().sum()):
        notes.append(f"With no ticket on the other side, and not tested: {plural(left, 'run')}.")
    return True, notes


def program_mix(runs: pd.DataFrame) -> list[str]:
    """Name the model and the log format whose shares of runs grew most, if by more than chance."""
    notes, sizes = [], runs["after"].value_counts().sort_index()  # with the runs that name none
    for column, words in (("main_model", "models"), ("source", "log formats")):
        if column not in runs or (counts := _counts(runs, column)).shape[1] < 2:
            continue
        shares, pooled = counts / sizes, counts.sum(axis=1) / len(runs)
        growth = shares[True] - shares[False]
        chance = 2 * np.sqrt(pooled * (1 - pooled) * (1 / sizes).sum())
        grown = growth[(growth >= _NOTABLE_SHARE) & (growth > chance)]
        notes += [
            f"The mix of {words} differs: {name} ran {percent(shares[False][name])} of the runs "
            f"before and {percent(shares[True][name])} after."
            for name in grown.nlargest(1).index
        ]
    return notes


def _counts(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    return runs.groupby([column, "after"]).size().unstack(fill_value=0)
