"""For failures that show no fault: the tools and commands that tell them from successes."""

from typing import Any, NamedTuple

import ibis
import pandas as pd

from episodic_analysis.analyses.failures.faults import UNEXPLAINED
from episodic_analysis.analyses.frames import fetch
from episodic_analysis.analyses.run_counts import JUDGED, counted_runs
from episodic_analysis.analyses.statistics.association import associations
from episodic_analysis.display.words import count, plural
from episodic_analysis.log import Log

# As a phase, "" is the whole run. As a command, it is any use of the tool.
_KEYS = ["phase", "tool", "command"]


class Habit(NamedTuple):
    phase: str
    tool: str
    command: str
    present: bool
    p_value: float
    evidence: str

    @property
    def doing(self) -> str:
        used = f"{self.tool}: {self.command}" if self.command else self.tool
        return f"using {used}" if self.present else f"never using {used}"


def uses(log: Log, failures: pd.DataFrame) -> pd.DataFrame:
    """What was used where failures are unexplained: a row a `failure`, and one for all successes.

    A run that fails in one phase never uses the tools of the next, which says nothing of why it
    failed. So it is compared within that phase, with the successes that went through it.
    """
    calls = log.tool_calls.filter(log.tool_calls.tool.notnull()).select("run_id", *_KEYS)
    phases = _open_phases(failures)
    parts = [calls.filter(calls.phase.isin(phases))] if any(phases) else []
    parts += [calls.mutate(phase=ibis.literal(""))] if "" in phases else []
    used = ibis.union(*parts).distinct()
    runs = counted_runs(log)
    runs = runs.filter(runs.status.isin(JUDGED))
    runs = runs.select("run_id", failure=(runs.status == "succeeded").ifelse(None, runs.run_id))
    place = ibis.row_number().over(group_by=["run_id", "phase", "tool"], order_by="command")
    used = used.mutate(is_first=place == 0).join(runs, "run_id")
    found = fetch(
        used.group_by(*_KEYS, "failure").aggregate(
            runs=used.count(), firsts=used.count(where=used.is_first)
        )
    )
    own = found["failure"].map(_places(failures))
    found = found[found["failure"].isna() | (found["phase"] == own)]
    tools = found.assign(command="", runs=found["firsts"]).query("runs > 0")
    return pd.concat([found[found["command"].notna()], tools], ignore_index=True)


def habits(log: Log, failures: pd.DataFrame, used: pd.DataFrame, successes: int) -> list[Habit]:
    """Test the unexplained failures against the successes, the strongest finding first."""
    places = _places(failures)
    is_open = (failures["kind"] == UNEXPLAINED).to_numpy()
    sides = {
        "good": used["failure"].isna(),
        "bad": used["failure"].isin(places.index[is_open]),
        "every": used["failure"].notna(),
    }
    counts = used[_KEYS].assign(**{side: used["runs"] * rows for side, rows in sides.items()})
    counts = counts.groupby(_KEYS, as_index=False).sum()
    totals: dict[str, dict[Any, int]] = {
        "good": _successes_in(log, _open_phases(failures)) | {"": successes},
        "bad": places[is_open].value_counts().to_dict(),
        "every": places.value_counts().to_dict(),
    }
    for side, runs in totals.items():
        counts[f"{side}_runs"] = counts["phase"].map(runs).fillna(0).astype(int)
    # A tool with one command would be tried twice, and found twice.
    counts = counts.sort_values(_KEYS, ascending=[True, True, False])
    counts = counts[~counts.duplicated(["phase", "tool", *sides]) | (counts["command"] != "")]
    suspects, overall = (
        associations(counts[side], counts[f"{side}_runs"], counts["good"], counts["good_runs"])
        for side in ("bad", "every")
    )
    # A tool that often errs is rare in unexplained failures only because its errors explain the
    # others. So a habit has to hold over all failures too.
    confirmed, found = {(trait, present): p_value for trait, present, p_value in overall}, []
    for trait, present, _ in suspects:
        if (p_value := confirmed.get((trait, present))) is None:
            continue
        row = counts.iloc[trait]
        bad, good = (row[s] if present else row[f"{s}_runs"] - row[s] for s in ("every", "good"))
        evidence = (
            f"in {count(bad)} of {plural(row['every_runs'], 'failure')} and "
            f"{count(good)} of {plural(row['good_runs'], 'success', 'successes')}"
        )
        found.append(Habit(row["phase"], row["tool"], row["command"], present, p_value, evidence))
    return found


def with_habits(failures: pd.DataFrame, used: pd.DataFrame, found: list[Habit]) -> pd.DataFrame:
    """Give each unexplained failure the strongest habit that it has."""
    failures, users = failures.copy(), used.groupby(_KEYS).indices
    left = _places(failures)[(failures["kind"] == UNEXPLAINED).to_numpy()]
    for habit in found:
        having = left.index.isin(used["failure"].iloc[users.get(habit[:3], [])])
        taken = (left == habit.phase) & (having == habit.present)
        if taken.any():
            given = ["association", f"associated with {habit.doing}", habit.evidence]
            rows = failures["run_id"].isin(left.index[taken])
            failures.loc[rows, ["kind", "cause", "evidence"]] = given
            left = left[~taken]
    return failures


def _places(failures: pd.DataFrame) -> "pd.Series[str]":
    return failures.set_index("run_id")["phase"].fillna("")


def _open_phases(failures: pd.DataFrame) -> list[str]:
    return sorted(_places(failures[failures["kind"] == UNEXPLAINED]).unique())


def _successes_in(log: Log, phases: list[str]) -> dict[str, int]:
    if not any(phases):
        return {}
    runs, attempts = counted_runs(log), log.phases
    attempts = attempts.filter(attempts.is_last, attempts.phase.isin(phases))
    passed = attempts.semi_join(runs.filter(runs.status == "succeeded"), "run_id")
    found = fetch(passed.group_by("phase").aggregate(runs=passed.count()))
    return dict(zip(found["phase"], found["runs"], strict=True))
