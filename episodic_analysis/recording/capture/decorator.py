"""`@ea.tool`: wrap a tool once, and it serves whichever run or player is current."""

import functools
from collections.abc import Callable, Collection
from typing import Any, overload

from episodic_analysis.recording.capture.tool_calls import record_tool_call
from episodic_analysis.recording.context import current
from episodic_analysis.recording.tools.arguments import names_in
from episodic_analysis.recording.tools.frameworks import Args, Kwargs, Tool, ToolFunction, wrap_tool
from episodic_analysis.recording.tools.requested import wrapped_names


@overload
def tool(
    function: Tool,
    name: str | None = None,
    ignore: Collection[str] = (),
    *,
    acts: bool | None = None,
    restore: Callable[[Any], Any] | None = None,
) -> Tool: ...
@overload
def tool(
    *,
    name: str | None = None,
    ignore: Collection[str] = (),
    acts: bool | None = None,
    restore: Callable[[Any], Any] | None = None,
) -> Callable[[Tool], Tool]: ...
def tool(
    function: Any = None,
    name: str | None = None,
    ignore: Collection[str] = (),
    *,
    acts: bool | None = None,
    restore: Callable[[Any], Any] | None = None,
) -> Any:
    """Record a tool's calls inside a run, and replay them inside a player. Elsewhere, do nothing.

    It takes a function, an MCP session, or a tool of LangChain, the OpenAI Agents SDK or
    pydantic-ai. Anything but a function is changed in place, and returned.

    - `ignore`: arguments that are not recorded. Those that a framework injects never are.
    - `acts`: whether a call changes anything. By default its name, or MCP's annotation, decides.
    - `restore`: turns recorded JSON into the result, where the return annotation can't.

    >>> @ea.tool
    ... def refund(order: int) -> str:
    ...     return "Refunded."
    >>> refund(7)
    'Refunded.'
    """
    if function is None:
        return functools.partial(tool, name=name, ignore=ignore, acts=acts, restore=restore)
    ignored = names_in(ignore)

    def intercept(found: ToolFunction, args: Args, kwargs: Kwargs) -> Any:
        journal, player = current()
        call = found.function
        if player is not None:
            call = player.stand_in(found, ignored, restore)
        if journal is None:
            return call(*args, **kwargs)
        return record_tool_call(journal, found, args, kwargs, call)

    return wrap_tool(function, intercept, wrapped_names, name, ignored, acts, in_place=True)
