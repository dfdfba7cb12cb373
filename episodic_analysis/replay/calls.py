"""The tool calls and model requests in a replay's lines, and what each lacks."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from episodic_analysis.text.masking import MASK

Line = dict[str, Any]
MAIN = "main"
_OUTCOME = (
    *("result", "is_error", "truncated", "refused", "outcome", "detail"),
    *("error_type", "message", "http_status", "duration_ms"),
)


@dataclass(frozen=True)
class Call:
    """A tool call, or a model request if `tool` is None. `gap` says why it can't be replayed."""

    step: int
    agent: str
    phase: str | None
    turn: int | None
    tool: str | None
    args: Any  # None if the log holds none
    result: Any
    is_error: bool
    gap: str | None
    batch: int = field(repr=False)  # calls that share it may come in any order
    nested: bool = field(repr=False)  # made by a tool, so never made when that tool is replayed
    line: Line = field(repr=False)  # the call's fields, with its response's on top

    @property
    def place(self) -> str:
        turn = None if self.turn is None else f"turn {self.turn}"
        agent = None if self.agent == MAIN else self.agent
        where = ", ".join(filter(None, (self.phase, turn, agent)))
        return f"step {self.step} ({where})" if where else f"step {self.step}"

    @property
    def name(self) -> str:
        return self.tool or "the model"

    @property
    def was_cancelled(self) -> bool:
        """Whether the Recorder saw the caller cancel it, so that it has no result to give."""
        return bool(detail_of(self.line).get("cancelled"))

    @property
    def is_masked(self) -> bool:
        """Whether its result has `[masked]` in place of a secret."""
        return has_mask(self.result)

    @property
    def restorable(self) -> bool:
        """Whether the result is whole, but was of a type that JSON doesn't have."""
        return "type" in detail_of(self.line) and not self.is_error

    @property
    def partial(self) -> bool:
        """Whether the log holds a part of the result, which may be all that the model saw."""
        return bool(self.line.get("truncated")) and "result" in self.line and not self.restorable


def has_mask(value: Any) -> bool:
    return MASK.encode() in msgspec.json.encode(value)


def agent_of(line: Line) -> str:
    return str(line["run_id"]) if line.get("parent_run_id") else MAIN


def detail_of(line: Line) -> Line:
    detail = line.get("detail")
    return detail if isinstance(detail, dict) else {}


def calls_in(lines: list[Line]) -> list[Call]:
    """A line's step is its position. A call and its response share a `call_id`."""
    responses = {
        line["call_id"]: (step, line)
        for step, line in enumerate(lines, 1)
        if line["event"] == "tool_response" and "call_id" in line
    }
    asked = {line.get("call_id") for line in lines if line["event"] == "tool_call"}
    calls: list[Call] = []
    latest: dict[str, tuple[object, int, int]] = {}  # an agent's turn, batch, and last response
    requests: dict[str, int] = {}
    starts = 0
    for step, line in enumerate(lines, 1):
        event, agent = line["event"], agent_of(line)
        if event == "phase_start" and agent == MAIN:
            starts += 1
        # The Recorder writes a request that raised as an error with a prompt.
        failed_request = event == "error" and "prompt" in line and "exception" in detail_of(line)
        is_model = event == "llm_call" or failed_request
        alone = event == "tool_response" and ("call_id" not in line or line["call_id"] not in asked)
        if not (is_model or alone or event == "tool_call"):
            continue
        nested = "trigger_step" in line or "parent_call_id" in line
        if is_model and not nested:
            requests[agent] = step
        # A subagent's `turn` is its parent's, so its own requests divide its calls.
        numbered = agent == MAIN and "turn" in line
        turn = (starts, line.get("phase"), line["turn"]) if numbered else requests.get(agent, step)
        end, response = step, line
        if event == "tool_call":
            end, response = responses.get(line.get("call_id"), (step, line))
        before, batch, busy_until = latest.get(agent, (None, step, 0))
        # Calls that overlapped had no fixed order, whatever their turns.
        if turn != before and (step > busy_until or is_model):
            batch, busy_until = step, 0
        if not nested:
            latest[agent] = turn, batch, max(end, busy_until)
        whole = response | line | {k: response[k] for k in _OUTCOME if k in response}
        is_error = failed_request or whole.get("is_error") is True
        calls.append(
            Call(
                step=step,
                agent=agent,
                phase=line.get("phase"),
                turn=line.get("turn"),
                tool=None if is_model else whole.get("tool", "unnamed"),
                args=whole.get("prompt" if is_model else "args"),
                result=whole.get("reply" if is_model else "result"),
                is_error=is_error,
                gap=_gap(whole, "reply" if is_model else "result", is_error),
                batch=batch,
                nested=nested,
                line=whole,
            )
        )
    return calls


def _gap(line: Line, value: str, is_error: bool) -> str | None:
    kind = detail_of(line).get("type")
    if isinstance(kind, dict) and not is_error:
        return f"its {value} was a {kind.get('name')}, kept as the nearest JSON; pass restore="
    if line.get("truncated") and (value in line or is_error):
        return f"its {value} was truncated in the log"
    if value in line or detail_of(line).keys() & {"exception", "cancelled"}:
        return None
    if "args_hash" in line and "args" not in line:
        return "its detail was not kept"
    if is_error:
        return None if "message" in line else "it failed, and the log doesn't say how"
    if value == "result" and line.keys().isdisjoint(("is_error", "duration_ms")):
        return "the log holds no response to it"
    return f"its {value} was not logged"
