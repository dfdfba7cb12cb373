"""The parts of a trajectory that are read."""

from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec

from episodic_analysis.readers.lines import LineReader
from episodic_analysis.readers.records import source_of

T = TypeVar("T")
_COMPRESSED = (".gz", ".zst")


class Call(msgspec.Struct, gc=False):
    tool_call_id: str | None = None
    function_name: str | None = None
    arguments: Any = None


class Reference(msgspec.Struct, gc=False):
    trajectory_id: str | None = None
    trajectory_path: str | None = None


class ResultExtra(msgspec.Struct, gc=False):
    tool_result_is_error: bool | None = None
    is_error: bool | None = None


class Result(msgspec.Struct, gc=False):
    source_call_id: str | None = None
    content: str | list[Any] | None = None
    subagent_trajectory_ref: list[Reference] | None = None
    extra: ResultExtra | None = None


class Observation(msgspec.Struct, gc=False):
    results: list[Result] = []


class Metrics(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None
    extra: dict[str, Any] | None = None


class FinalMetrics(Metrics, gc=False, rename=lambda name: f"total_{name}"):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    cost_usd: float | None = None


class StepExtra(msgspec.Struct, gc=False):
    is_sidechain: bool | None = None
    agent_id: str | None = None
    cwd: str | None = None
    stop_reason: str | None = None
    tool_result_is_error: bool | None = None
    context_management: Any = None


class Step(msgspec.Struct, gc=False):
    source: Literal["system", "user", "agent"] | None = None
    timestamp: str | None = None
    model_name: str | None = None
    message: str | list[Any] | None = None
    reasoning_content: str | None = None
    tool_calls: list[Call] | None = None
    observation: Observation | None = None
    metrics: Metrics | None = None
    is_copied_context: bool | None = None
    llm_call_count: int | None = None
    extra: StepExtra | None = None

    def results(self) -> list[Result]:
        return self.observation.results if self.observation else []

    def content(self) -> list[Any]:
        """What tells runs without an id apart. Archives store its hash, so it must not change."""
        calls = [(call.tool_call_id, call.arguments) for call in self.tool_calls or ()]
        tokens = self.metrics and (self.metrics.prompt_tokens, self.metrics.completion_tokens)
        return [self.timestamp, self.message, calls, [r.content for r in self.results()], tokens]


class AgentExtra(msgspec.Struct, gc=False):
    cwd: str | None = None
    cwds: list[str] | None = None
    git_branches: list[str] | None = None


class Agent(msgspec.Struct, gc=False):
    name: str | None = None
    version: str | None = None
    model_name: str | None = None
    extra: AgentExtra | None = None


class Trajectory(msgspec.Struct, gc=False):
    session_id: str | None = None
    trajectory_id: str | None = None
    agent: Agent = msgspec.field(default_factory=Agent)
    steps: list[Step] = []
    final_metrics: FinalMetrics | None = None
    continued_trajectory_ref: str | None = None
    subagent_trajectories: "list[Trajectory] | None" = None

    def own_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.is_copied_context]

    def subagent_files(self) -> set[str]:
        """Only the names, since the logged folders are those of the machine that ran the agent."""
        results = (result for step in self.steps for result in step.results())
        references = (ref for result in results for ref in result.subagent_trajectory_ref or ())
        return {file_name(ref.trajectory_path) for ref in references if ref.trajectory_path}


def file_name(reference: str) -> str:
    return reference.replace("\\", "/").rpartition("/")[2]


def uncompressed(path: Path) -> Path:
    """Return the name by which other files refer to this one."""
    return path.with_suffix("") if path.suffix in _COMPRESSED else path


def stored(path: Path) -> Path | None:
    """Return the file with this name, or its compressed form, if there is one."""
    if path.is_file():
        return path
    return next(filter(Path.is_file, (Path(f"{path}{suffix}") for suffix in _COMPRESSED)), None)


def read_document(path: Path, kind: type[T]) -> T | None:
    """Read a file that belongs with the one being read. Return None if it is absent or broken."""
    if not (file := stored(path)):
        return None
    return next(source_of(str(file), LineReader(str(file)).blocks()).records(kind), None)
