"""The `result.json` of a Harbor trial: its task, its reward and what went wrong."""

from pathlib import Path

import msgspec

from episodic_analysis.formats.atif.records import read_document
from episodic_analysis.formats.session import Session
from episodic_analysis.schema import Event

_FULL_REWARD = 1


class _Verdict(msgspec.Struct, gc=False):
    rewards: dict[str, float | None] | None = None


class _Exception(msgspec.Struct, gc=False):
    exception_type: str | None = None
    exception_message: str | None = None


class _Timing(msgspec.Struct, gc=False):
    started_at: str | None = None
    finished_at: str | None = None


class Trial(msgspec.Struct, gc=False):
    """A trial, or one step of a trial that has several."""

    task_name: str | None = None
    trial_name: str | None = None
    step_name: str | None = None
    verifier_result: _Verdict | None = None
    reward_valid: bool | None = None
    exception_info: _Exception | None = None
    agent_execution: _Timing | None = None
    step_results: "list[Trial] | None" = None

    def success(self) -> bool | None:
        """Return None if there is no reward, or several and none is named `reward`."""
        rewards = (self.verifier_result.rewards if self.verifier_result else None) or {}
        reward = next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")
        return None if reward is None or self.reward_valid is False else reward >= _FULL_REWARD


def result_file(folder: Path) -> Path | None:
    """Return where the result would be, if `folder` is where a trial keeps its agent's logs."""
    if folder.name != "agent":
        return None
    is_step = folder.parent.parent.name == "steps"
    return (folder.parent.parent.parent if is_step else folder.parent) / "result.json"


def trial_of(folder: Path) -> Trial | None:
    path = result_file(folder)
    trial = read_document(path, Trial) if path else None
    if trial is None or not trial.task_name:
        return None
    for step in trial.step_results or ():
        if step.step_name == folder.parent.name:
            step.task_name = f"{trial.task_name}/{step.step_name}"
            step.trial_name = f"{trial.trial_name}/{step.step_name}"
            step.reward_valid = trial.reward_valid if step.exception_info else None
            return step
    return None if trial.step_results else trial


def add_outcome(session: Session, trial: Trial) -> None:
    """These events have the ticket, which keeps them where the agent's own log replaces ours."""
    success, failure, timing = trial.success(), trial.exception_info, trial.agent_execution
    events = [Event("evaluation") if success is None else Event("completion", success=success)]
    if failure:
        kind, message = failure.exception_type, failure.exception_message
        events.insert(0, Event("error", level="ERROR", error_type=kind, message=message or None))
        if kind == "AgentTimeoutError":
            events[-1].ending = "cut_off"
    session.ts = (timing.finished_at if timing else None) or session.ts
    for event in events:
        event.ticket, event.labels = trial.task_name, session.start.labels
        session.add(event, f"{session.start.run_id}:trial:{event.event}")
