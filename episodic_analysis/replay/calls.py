"""The tool calls and model requests in a replay's lines, and what each lacks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from episodic_analysis.recording.apis.prompt_history import whole_prompt
from episodic_analysis.text.masking import MASK

Line = dict[str, Any]
MAIN = "main"
# What SDKs and frameworks fill with new ids on every run.
_VARYING = ("metadata", "prompt_cache_key", "safety_identifier", "user")
_OUTCOME = (
    "result",
    "is_error",
    "truncated",
    "refused",
    "outcome",
    "error_type",
    "message",
    "http_status",
    "duration_ms",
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
        """Whether the Recorder saw the caller give it up before its result was complete."""
        abandoned = self.line.get("abnormal_stop") == "abandoned"
        return abandoned or bool(detail_of(self.line).get("cancelled"))

    @property
    def api(self) -> str | None:
        """For a request that was recorded over HTTP, the API that it used."""
        return detail_of(self.line).get("api")

    @property
    def is_unwrapped(self) -> bool:
        """Whether the Recorder knew of this call only from the model's messages."""
        return bool(detail_of(self.line).get("unwrapped"))

    @property
    def raises(self) -> bool:
        """An HTTP error is a response, and an MCP tool's error is a result."""
        detail = detail_of(self.line)
        return "exception" in detail or (self.is_error and not (self.api or "returned" in detail))

    @property
    def is_masked(self) -> bool:
        """Whether its result has `[masked]` in place of a secret."""
        return has_mask(self.result)

    @property
    def restorable(self) -> bool:
        """Whether the result is whole, but was of a type that JSON doesn't have."""
        return _is_typed(self.line, self.is_error)

    @property
    def partial(self) -> bool:
        """Whether the log holds a part of the result, which may be all that the model saw."""
        return bool(self.line.get("truncated")) and "result" in self.line and not self.restorable


def has_mask(value: Any) -> bool:
    return MASK.encode() in msgspec.json.encode(value)


def unwrapped_tools(calls: Sequence[Call]) -> set[str]:
    """The tools that may have run, although the Recorder never saw a call reach them."""
    seen = {call.tool for call in calls if not call.is_unwrapped}
    return {call.name for call in calls if call.tool not in seen and "rejected" not in call.line}


def comparable_request(body: Line) -> Line:
    return {name: value for name, value in body.items() if name not in _VARYING}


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
    starts, prompts = 0, _Prompts()
    for step, line in enumerate(lines, 1):
        event, agent = line["event"], agent_of(line)
        if event == "phase_start" and agent == MAIN:
            starts += 1
        # The Recorder writes a request that failed as an error with a prompt.
        is_recorded = not detail_of(line).keys().isdisjoint(("exception", "api"))
        failed_request = event == "error" and "prompt" in line and is_recorded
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
        whole["detail"] = detail_of(line) | detail_of(response)
        is_error = failed_request or whole.get("is_error") is True
        calls.append(
            Call(
                step=step,
                agent=agent,
                phase=line.get("phase"),
                turn=line.get("turn"),
                tool=None if is_model else whole.get("tool", "unnamed"),
                args=prompts.read(line) if is_model else whole.get("args"),
                result=whole.get("raw_reply", whole.get("reply" if is_model else "result")),
                is_error=is_error,
                gap=_gap(whole, "reply" if is_model else "result", is_error),
                batch=batch,
                nested=nested,
                line=whole,
            )
        )
    return calls


class _Prompts:
    """The Recorder stores only what is new in each prompt. This puts the rest back."""

    def __init__(self) -> None:
        self._earlier: dict[str, dict[int, Line]] = defaultdict(dict)

    def read(self, line: Line) -> Any:
        prompt, detail, earlier = line.get("prompt"), detail_of(line), self._earlier[line["run_id"]]
        if not isinstance(prompt, dict):
            return prompt
        repeats = detail.get("repeats")
        whole = whole_prompt(prompt, repeats, earlier) if isinstance(repeats, dict) else prompt
        if whole is not None and isinstance(line.get("step_index"), int):
            earlier[line["step_index"]] = whole
        return comparable_request(whole) if whole and "api" in detail else whole


def _is_typed(line: Line, is_error: bool) -> bool:
    detail = detail_of(line)
    has_value = not is_error or "returned" in detail or "iterated" in detail
    return isinstance(detail.get("type"), dict) and has_value


def _gap(line: Line, value: str, is_error: bool) -> str | None:
    if _is_typed(line, is_error):
        kind = detail_of(line)["type"]
        if kind.get("annotated"):
            return None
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
