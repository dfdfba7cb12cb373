"""Finding the function that does a tool's work, inside whatever a framework has made of it.

Frameworks are recognised by their attributes, so none is imported.
"""

import copy
import functools
import inspect
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.recording.tools.arguments import argument_binder, names_in
from episodic_analysis.recording.tools.requested import ANY_MCP_TOOL, WrappedNames
from episodic_analysis.recording.wrappers import name_of, same_kind
from episodic_analysis.text.json_text import decode_json

Tool = TypeVar("Tool")
Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@dataclass(eq=False)
class ToolFunction:
    function: Callable[..., Any]
    identify: Callable[[Args, Kwargs], tuple[str, Any]]  # a call's tool and its arguments
    annotated: Any  # the function whose annotation gives the result's type, or that type
    name: str | None = None  # None for an MCP session, which has many tools
    acts: bool | None = None  # whether its calls change anything, where that is declared
    listed_acts: dict[str, bool | None] = field(default_factory=dict)  # of an MCP session's tools

    @functools.cached_property
    def has_return_type(self) -> bool:
        try:
            hint = inspect.signature(self.annotated).return_annotation
        except Exception:  # no signature, or annotations that can't be evaluated
            return False
        return isinstance(self.annotated, type) or hint not in (inspect.Signature.empty, Any, "Any")


# Makes the call, or stands in for it.
Intercept = Callable[[ToolFunction, Args, Kwargs], Any]


def wrap_tool(
    tool: Tool,
    intercept: Intercept,
    names: WrappedNames,
    name: str | None = None,
    ignore: Collection[str] = (),
    acts: bool | None = None,
    in_place: bool = False,
) -> Tool:
    """Return the tool with its calls intercepted.

    Its name is added to `names`, as are an MCP session's when it lists its tools.
    """
    wrapper = _Wrapper(intercept, names, name, names_in(ignore), acts)
    given: Any = tool
    if hasattr(given, "on_invoke_tool"):
        wrap = wrapper.agents_sdk
    elif hasattr(given, "tool_call_schema") and hasattr(given, "_run"):
        wrap = wrapper.langchain
    elif hasattr(given, "function_schema") and hasattr(given, "function"):
        wrap = wrapper.pydantic_ai
    elif hasattr(given, "call_tool") and hasattr(given, "list_tools"):
        session: Any = given if in_place else _SessionView(given)
        wrapper.mcp(session)
        return cast(Tool, session)
    elif callable(given):
        return cast(Tool, wrapper.function(given, name_of(given)))
    else:
        raise EpisodicError(
            f"A {type(tool).__name__} can't be wrapped as a tool. Give a function, an MCP session,"
            " or a tool of LangChain, the OpenAI Agents SDK or pydantic-ai."
        )
    wrapped = tool if in_place else copy.copy(tool)
    wrap(wrapped)
    return wrapped


@dataclass
class _Wrapper:
    intercept: Intercept
    names: WrappedNames
    name: str | None
    ignore: frozenset[str]
    acts: bool | None

    def function(self, function: Any, own_name: str, injected: Collection[str] = ()) -> Any:
        name, bind = self.name or own_name, argument_binder(function, {*self.ignore, *injected})
        return self._intercepted(
            ToolFunction(function, lambda args, kwargs: (name, bind(args, kwargs)), function, name)
        )

    def langchain(self, tool: Any) -> None:
        if self.acts is None:
            self.acts = _acts(tool.metadata)  # LangChain's MCP adapter keeps the annotations there
        injected = getattr(tool.args_schema, "model_fields", {}).keys() - tool.args.keys()
        names = [name for name in ("func", "coroutine") if getattr(tool, name, None)]
        if not names:  # a subclass of BaseTool, whose inherited `_arun` calls `_run`
            inherits_arun = type(tool)._arun.__qualname__ == "BaseTool._arun"
            names = ["_run"] if inherits_arun else ["_run", "_arun"]
        for name in names:
            vars(tool)[name] = self.function(getattr(tool, name), tool.name, injected)

    def agents_sdk(self, tool: Any) -> None:
        # The SDK turns an exception into text for the model, so wrap inside that where we can.
        holder, attribute = tool.on_invoke_tool, "_invoke_tool_impl"
        if not hasattr(holder, attribute):
            holder, attribute = tool, "on_invoke_tool"
        name = self.name or tool.name
        if self.acts is None:
            self.acts = _acts(getattr(tool, "mcp_annotations", None))

        def identify(args: Args, kwargs: Kwargs) -> tuple[str, Any]:
            return name, self._without_ignored(decode_json([*args, *kwargs.values()][1] or "{}"))

        function = getattr(holder, attribute)
        found = ToolFunction(function, identify, getattr(tool, "__wrapped__", function), name)
        setattr(holder, attribute, self._intercepted(found))

    def pydantic_ai(self, tool: Any) -> None:
        tool.function_schema = copy.copy(tool.function_schema)
        tool.function = tool.function_schema.function = self.function(tool.function, tool.name)

    def mcp(self, session: Any) -> None:
        bind, list_tools = argument_binder(session.call_tool), session.list_tools

        def identify(args: Args, kwargs: Kwargs) -> tuple[str, Any]:
            given = bind(args, kwargs)
            name = str(given.get("name") or given.get("tool_name"))
            return name, self._without_ignored(given.get("arguments") or {})

        result_type = getattr(sys.modules.get("mcp.types"), "CallToolResult", session.call_tool)
        found = ToolFunction(session.call_tool, identify, result_type)

        @functools.wraps(list_tools)
        async def listing(*args: Any, **kwargs: Any) -> Any:
            listed = await list_tools(*args, **kwargs)
            for tool in getattr(listed, "tools", listed):
                self.names.add(tool.name, found)
                found.listed_acts[tool.name] = _acts(tool.annotations)
            return listed

        session.call_tool, session.list_tools = self._intercepted(found), listing

    def _intercepted(self, found: ToolFunction) -> Any:
        found.acts = self.acts
        self.names.add(found.name or ANY_MCP_TOOL, found)
        intercept = self.intercept
        return same_kind(found.function, lambda *args, **kwargs: intercept(found, args, kwargs))

    def _without_ignored(self, args: Any) -> Any:
        if not isinstance(args, dict):
            return args
        return {name: value for name, value in args.items() if name not in self.ignore}


class _SessionView:
    """A connection can't be copied, so this forwards whatever is not replaced."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)


def _acts(annotations: Any) -> bool | None:
    """Read MCP's `readOnlyHint`."""
    hints = annotations if isinstance(annotations, dict) else getattr(annotations, "__dict__", {})
    read_only = hints.get("readOnlyHint", hints.get("read_only_hint"))
    return None if read_only is None else not read_only
