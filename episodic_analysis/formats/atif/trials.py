"""The `result.json` of a Harbor trial: its task, its reward and what went wrong."""

from pathlib import Path

import msgspec

from episodic_analysis.formats.atif.metrics import usage_of
from episodic_analysis.formats.atif.records import Metrics, file_name, read_document
from episodic_analysis.formats.rewards import is_success
from episodic_analysis.formats.session import Session
from episodic_analysis.readers.records import Source
from episodic_analysis.schema import Event

RESULT_FILE = "result.json"


class _Verdict(msgspec.Struct, gc=False):
    rewards: dict[str, float | None] | None = None


class _Exception(msgspec.Struct, gc=False):
    exception_type: str | None = None
    exception_message: str | None = None


class _Timing(msgspec.Struct, gc=False):
    started_at: str | None = None
    finished_at: str | None = None


class _Usage(msgspec.Struct, gc=False):
    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class Trial(msgspec.Struct, gc=False):
    """A trial, or one step of a trial that has several."""

    task_name: str | None = None
    trial_name: str | None = None
    step_name: str | None = None
    agent_result: _Usage | None = None
    verifier_result: _Verdict | None = None
    reward_valid: bool | None = None
    exception_info: _Exception | None = None
    agent_execution: _Timing | None = None
    step_results: "list[Trial] | None" = None

    def success(self) -> bool | None:
        """Return None if there is no reward, or several and none is named `reward`."""
        rewards = (self.verifier_result.rewards if self.verifier_result else None) or {}
        reward = next(iter(rewards.values())) if len(rewards) == 1 else rewards.get("reward")
        return None if self.reward_valid is False else is_success(reward)

    def runs(self, folder: Path) -> "dict[Path, Trial]":
        """Return the trial in `folder`, or each of its steps, by the folder of its agent's logs."""
        steps = {}
        for step in self.step_results or ():
            step.task_name = f"{self.task_name}/{step.step_name}"
            step.trial_name = f"{self.trial_name}/{step.step_name}"
            step.reward_valid = self.reward_valid if step.exception_info else None
            steps[folder / "steps" / file_name(step.step_name or "") / "agent"] = step
        return steps or {folder / "agent": self}


def result_file(folder: Path) -> Path | None:
    """Return where the result would be, if `folder` is where a trial keeps its agent's logs."""
    if folder.name != "agent":
        return None
    is_step = folder.parent.parent.name == "steps"
    return (folder.parent.parent.parent if is_step else folder.parent) / RESULT_FILE


def trial_of(folder: Path) -> Trial | None:
    path = result_file(folder)
    trial = read_document(path, Trial) if path else None
    return trial.runs(path.parent).get(folder) if path and trial and trial.task_name else None


def events_without_trajectory(source: Source, trial: Trial, native_id: str | None) -> list[Event]:
    """Some agents write no trajectory, and some crash first. Their trials count all the same."""
    started = trial.agent_execution.started_at if trial.agent_execution else None
    run_id = native_id or trial.trial_name or source.path.stem
    session = Session(source, run_id, started)
    session.describe(None, trial=trial.trial_name)
    used = trial.agent_result or _Usage()
    metrics = Metrics(used.n_input_tokens, used.n_output_tokens, used.n_cache_tokens, used.cost_usd)
    if usage := usage_of(metrics, None):
        session.add(Event("usage_total", **usage), f"{run_id}:total")
    add_outcome(session, trial)
    return session.close()


def add_outcome(session: Session, trial: Trial) -> None:
    """These events have the ticket, which keeps them where the agent's own log replaces ours."""
    success, failure, timing = trial.success(), trial.exception_info, trial.agent_execution
    events = [Event("evaluation") if success is None else Event("completion", success=success)]
    if failure:
        kind, message = failure.exception_type, failure.exception_message
        events.insert(0, Event("error", level="ERROR", error_type=kind, message=message or None))
        if kind == "AgentTimeoutError":
            events[-1].ending = "cut_off"
    else:
        events[-1].ending = "finished"
    session.ts = (timing.finished_at if timing else None) or session.ts
    for event in events:
        event.ticket, event.labels = trial.task_name, session.start.labels
        session.add(event, f"{session.start.run_id}:trial:{event.event}")
