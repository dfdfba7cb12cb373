"""The calls that a model has asked for, until a tool or a later message accounts for each."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from episodic_analysis.recording.apis.api import Json, ToolRequest, objects
from episodic_analysis.recording.apis.responses import LOCAL_TOOLS
from episodic_analysis.recording.context import Scope
from episodic_analysis.recording.values import to_masked_json
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.json_text import decode_json

_JSON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}
ANY_MCP_TOOL = "<an MCP session>"


class WrappedNames:
    """A name counts while a wrapper of it exists: the tool may be defined again without one."""

    def __init__(self, inherited: Container[str] = ()) -> None:
        self._inherited = inherited
        self._wrappers: dict[object, WeakSet[object]] = {}

    def add(self, name: str, wrapper: object) -> None:
        self._wrappers.setdefault(name, WeakSet()).add(wrapper)

    def __contains__(self, name: object) -> bool:
        return bool(self._wrappers.get(name)) or name in self._inherited


wrapped_names = WrappedNames()  # by `ea.tool`, in this process


@dataclass(eq=False)
class RequestedCall:
    id: str
    tool: str
    args: Any
    problem: str | None  # "unknown_tool" or "invalid_arguments"
    # Where and when the reply arrived.
    trigger_step: int | None = None
    phases: list[Scope] = field(default_factory=list)
    ts: str = ""


class RequestedCalls:
    """One run's open requests. The caller holds the run's lock."""

    def __init__(self) -> None:
        self.open: list[RequestedCall] = []
        self.wrapped = WrappedNames(wrapped_names)  # adds those of this run alone
        self.may_miss_calls = False  # a wrapped tool ran where its run was unknown
        self._early: list[tuple[str, str | None, int | None]] = []

    def add(self, requests: list[RequestedCall], still_streaming: bool) -> None:
        self.open += requests
        early = [call for call in self._early if not self.claim(*call)]
        self._early = early if still_streaming else []

    def claim(
        self, tool: str, hashed: str | None, trigger_step: int | None
    ) -> RequestedCall | None:
        """Find the request that a recorded call answers, so that it is counted once."""
        near = [each for each in self.open if each.trigger_step == trigger_step]
        named = [each for each in near if each.tool == tool]
        if len(named) != 1:
            # A framework may offer a function to the model under another name.
            others = [each for each in near if each.args and each.tool not in self.wrapped]
            same = [each for each in named or others if _hash(each) == hashed]
            named = same or sorted(named, key=lambda each: each.problem is not None)
        if not named:
            return None
        self.open.remove(named[0])
        return named[0]

    def claim_later(self, tool: str, hashed: str | None, trigger_step: int | None) -> None:
        """Note a call that the agent made before the reply had finished streaming."""
        self._early.append((tool, hashed, trigger_step))

    def take(self, call_id: str) -> RequestedCall | None:
        found = next((each for each in self.open if each.id == call_id), None)
        if found:
            self.open.remove(found)
        return found


def offered_tools(tools: Any) -> dict[str, Json | None]:
    """The schema of each tool that a request offers and the agent runs, by name."""
    offered: dict[str, Json | None] = {}
    for tool in objects(tools):
        tool = tool.get("function") or tool.get("custom") or tool
        if isinstance(tool.get("tools"), list):  # a namespace
            offered |= offered_tools(tool["tools"])
        elif isinstance(tool.get("name"), str):
            offered[tool["name"]] = tool.get("parameters") or tool.get("input_schema")
        elif (kind := str(tool.get("type")).removesuffix("_use_preview")) in LOCAL_TOOLS:
            offered[kind] = None
    return offered


def checked_call(call: ToolRequest, tools: Any) -> RequestedCall:
    """Check a call against the `tools` of the request that led to it."""
    args = {} if call.arguments in (None, "") else decode_json(call.arguments)
    offered = offered_tools(tools)
    # A tool without a name, such as a tool search, may stand for tools that are not listed.
    is_whole_list = bool(offered) and len(offered) == len(objects(tools))
    problem = None
    if call.tool not in offered and is_whole_list:
        problem = "unknown_tool"
    elif not _fits(args, offered.get(call.tool)):
        problem = "invalid_arguments"
    return RequestedCall(call.id, call.tool, args, problem)


def _fits(args: Any, schema: Json | None) -> bool:
    """Check only the outermost level: that is enough to tell why a framework refused a call."""
    if not isinstance(schema, dict):
        return True
    if not isinstance(args, dict) or not set(schema.get("required") or ()) <= args.keys():
        return False
    for name, value in args.items():
        rule = (schema.get("properties") or {}).get(name)
        if rule is None and schema.get("additionalProperties") is False:
            return False
        if isinstance(rule, dict):
            kinds = _JSON_TYPES.get(str(rule.get("type")), (object,))
            if not isinstance(value, kinds) or value not in rule.get("enum", [value]):
                return False
    return True


def _hash(request: RequestedCall) -> str:
    return args_hash(to_masked_json(request.args))
