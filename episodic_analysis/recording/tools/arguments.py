"""A call's arguments by name, without those that a framework adds to the model's own."""

import inspect
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

Bind = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]

_CONTEXT_CLASSES = frozenset(
    {"RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"}
    | {"CallbackManager", "CallbackManagerForToolRun"}
    | {"AsyncCallbackManager", "AsyncCallbackManagerForToolRun"}
)
# Annotations are matched as text: they may be strings, and no framework has to be imported.
_INJECTED = re.compile(
    r"\b(?:RunnableConfig|Injected(?:State|Store|ToolArg|ToolCallId)|ToolRuntime|Callbacks"
    r"|StreamWriter|RunContext|RunContextWrapper|ToolContext|mcp\.[\w.]*Context)\b"
)


def argument_binder(function: Callable[..., Any], ignore: Collection[str] = ()) -> Bind:
    """Return a function that names a call's arguments, as given: no defaults are added.

    >>> argument_binder(lambda path, lines=5, **options: None)(("a.py",), {"raw": True})
    {'path': 'a.py', 'raw': True}
    """
    parameters: list[inspect.Parameter] = []
    with suppress(ValueError):  # some built-ins have no signature
        parameters = list(inspect.signature(function).parameters.values())
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    left_out = {"self", *names_in(ignore)}
    left_out |= {p.name for p in parameters if _is_injected(p.annotation, function)}

    def bind(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(names, args, strict=False))
        if len(args) > len(names):
            named[rest] = list(args[len(names) :])
        return {
            name: value
            for name, value in (named | kwargs).items()
            if name not in left_out and type(value).__name__ not in _CONTEXT_CLASSES
        }

    return bind


def names_in(ignore: Collection[str]) -> frozenset[str]:
    return frozenset([ignore] if isinstance(ignore, str) else ignore)


def _is_injected(annotation: Any, function: Callable[..., Any]) -> bool:
    if isinstance(annotation, str):  # it may be the name of an alias
        names = getattr(inspect.unwrap(function), "__globals__", {})
        annotation = names.get(annotation, annotation)
    return bool(_INJECTED.search(str(annotation)))
