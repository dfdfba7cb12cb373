"""For failures that show no fault: the tools and commands that separate them from successes."""

from typing import NamedTuple

import ibis
import pandas as pd

from episodic_analysis.analyses.counted_runs import counted_frame
from episodic_analysis.analyses.failures.faults import UNEXPLAINED
from episodic_analysis.analyses.frames import fetch, is_among
from episodic_analysis.analyses.statistics.association import associations, holds_across_tickets
from episodic_analysis.display.words import count, plural
from episodic_analysis.log import Log

# As a phase, "" is the whole run. As a command, it is any use of the tool.
_PLACE = ["source", "phase"]
_KEYS = [*_PLACE, "tool", "command"]


class ToolAssociation(NamedTuple):
    source: str
    phase: str
    tool: str
    command: str
    present: bool
    p_value: float
    evidence: str = ""
    # Where it rests on repeats of a few tickets: the evidence for each. None if it is general.
    tickets: dict[str, str] | None = None

    @property
    def doing(self) -> str:
        used = f"{self.tool}: {self.command}" if self.command else self.tool
        return f"using {used}" if self.present else f"never using {used}"


class ToolUse:
    """Which runs used which tools, in the phases where failures are unexplained.

    A run that fails in one phase never uses the tools of the next, which says nothing of why it
    failed. So it is compared within that phase, with the successes that went through it.
    Each program has its own tools, so it is also compared within its log format.
    """

    def __init__(self, log: Log, failures: pd.DataFrame) -> None:
        self._failures = failures
        failed = failures[["run_id", "ticket", "source"]].assign(
            phase=failures["phase"].fillna(""),
            failed=True,
            unexplained=failures["kind"] == UNEXPLAINED,
        )
        phases = sorted(failed["phase"][failed["unexplained"]].unique())
        passed = _successes(log, phases).assign(failed=False, unexplained=False)
        self._runs = pd.concat([failed, passed], ignore_index=True)
        positions = self._runs.drop(columns="ticket").reset_index(names="position")
        self._uses = _uses(log, phases).merge(positions, on=["run_id", "phase"])
        self._rows = self._uses.groupby(_KEYS).indices

    def associations(self) -> list[ToolAssociation]:
        """Test the unexplained failures against the successes, the strongest finding first."""
        counts = self._counts()
        successes = counts["passed"], counts["all_passed"]
        candidates = associations(counts["unexplained"], counts["all_unexplained"], *successes)
        # A tool that often fails is rare in unexplained failures only because its errors explain
        # the others. So an association has to hold over all failures too.
        overall = associations(counts["failed"], counts["all_failed"], *successes)
        confirmed = {(trait, present): p_value for trait, present, p_value in overall}
        found = []
        for trait, present, _ in candidates:
            if (trait, present) in confirmed:
                source, phase, tool, command = counts.iloc[trait][_KEYS]
                p_value = confirmed[trait, present]
                one = ToolAssociation(source, phase, tool, command, present, p_value)
                found.append(self._with_evidence(one, len(counts)))
        return sorted(found, key=lambda one: one.tickets is not None)

    def explain(self, found: list[ToolAssociation]) -> pd.DataFrame:
        """The failures, each unexplained one with the strongest association that it has."""
        failures = self._failures.copy()
        columns = ["kind", "cause", "evidence"]
        for one in found:
            runs = self._compared(one)
            rows = is_among(failures["run_id"], runs["run_id"][runs["has"]])
            rows &= (failures["kind"] == UNEXPLAINED).to_numpy()
            if one.tickets is None:
                cause = f"associated with {one.doing}"
                failures.loc[rows, columns] = ["association", cause, one.evidence]
                continue
            for ticket, evidence in one.tickets.items():
                of_ticket = (failures["ticket"] == ticket) & rows
                failures.loc[of_ticket, columns] = ["ticket", f"ticket {ticket}", evidence]
        return failures

    def _counts(self) -> pd.DataFrame:
        """One row a tool or command: how many runs of each kind used it, and how many there are."""
        kinds = ["failed", "unexplained", "passed"]
        uses = self._uses.assign(passed=~self._uses["failed"])
        runs = self._runs.assign(passed=~self._runs["failed"])
        counts = uses.groupby(_KEYS, as_index=False)[kinds].sum()
        counts = counts.join(runs.groupby(_PLACE)[kinds].sum().add_prefix("all_"), on=_PLACE)
        # A tool with one command would be tried twice, and found twice.
        counts = counts.sort_values(_KEYS, ascending=[True, True, True, False])
        return counts[~counts.duplicated([*_PLACE, "tool", *kinds]) | (counts["command"] != "")]

    def _compared(self, one: ToolAssociation) -> pd.DataFrame:
        """The runs of an association's phase, and whether each `has` it."""
        runs = self._runs[(self._runs["phase"] == one.phase) & (self._runs["source"] == one.source)]
        rows = self._rows.get((one.source, one.phase, one.tool, one.command), [])
        used = runs.index.isin(self._uses["position"].iloc[rows])
        return runs.assign(has=used == one.present)

    def _with_evidence(self, one: ToolAssociation, tried: int) -> ToolAssociation:
        runs = self._compared(one)
        among = f" in {one.source} logs" if self._runs["source"].nunique() > 1 else ""
        one = one._replace(evidence=f"in {shares(runs)}{among}")
        ticket = pd.factorize(runs["ticket"].fillna(runs["run_id"]))[0]
        if holds_across_tickets(runs["has"].to_numpy(), runs["failed"].to_numpy(), ticket, tried):
            return one
        failures = runs["ticket"][runs["failed"] & runs["has"]].value_counts()
        repeated = runs[runs["ticket"].isin(failures.index[failures > 1])]
        tickets = {
            str(name): f"{one.doing} in {shares(own)} of this ticket"
            for name, own in repeated.groupby("ticket")
        }
        return one._replace(tickets=tickets)


def shares(runs: pd.DataFrame) -> str:
    """In words, how many of the runs that `failed`, and of the others, `has` marks."""
    failed, passed = runs["has"][runs["failed"]], runs["has"][~runs["failed"]]
    return (
        f"{count(failed.sum())} of {plural(len(failed), 'failure')} and "
        f"{count(passed.sum())} of {plural(len(passed), 'success', 'successes')}"
    )


def _successes(log: Log, phases: list[str]) -> pd.DataFrame:
    """One row a successful run and each of these phases that it went through."""
    runs = counted_frame(log)
    runs = runs.loc[runs["status"] == "succeeded", ["run_id", "ticket", "source"]]
    found = [runs.assign(phase="")] if "" in phases else []
    if any(phases):
        attempts = log.phases.filter(log.phases.is_last, log.phases.phase.isin(phases))
        found.append(runs.merge(fetch(attempts.select("run_id", "phase"))))
    return pd.concat(found)


def _uses(log: Log, phases: list[str]) -> pd.DataFrame:
    """One row a run, phase and tool, and one more for each of the tool's commands."""
    calls = log.tool_calls.select("run_id", "phase", "tool", "command").drop_null("tool")
    parts = [calls.filter(calls.phase.isin(phases))] if any(phases) else []
    if "" in phases:
        parts.append(calls.mutate(phase=ibis.literal("")))
    commands = fetch(ibis.union(*parts).distinct())
    tools = commands.assign(command="").drop_duplicates()
    return pd.concat([commands.dropna(subset="command"), tools], ignore_index=True)
