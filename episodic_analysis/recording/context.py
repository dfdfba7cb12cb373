"""What is in progress in this thread or task: runs, phases, players and one call.

A task inherits its creator's context. A plain thread inherits nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False)
class Scope:
    """One `with` block of a run, a phase or a player. A task may outlive it."""

    owner: Any  # the run's Journal, or the Player
    phase: str | None = None
    turns: int = 0  # how many turns began inside it
    is_open: bool = True
    outer: tuple["Scope", ...] = field(default=(), repr=False)


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("episodic_scopes", default=())


@contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    scope.outer = tuple(outer for outer in _scopes.get() if outer.is_open)
    token = _scopes.set((*scope.outer, scope))
    try:
        yield scope
    finally:
        scope.is_open = False
        with suppress(ValueError):  # an abandoned coroutine is closed from another context
            _scopes.reset(token)


def phases_of(journal: object, open_phases: list[Scope]) -> list[Scope]:
    """The run's phases that the caller is in, outermost first.

    A plain thread is in those that are open, unless some of them run side by side.
    """
    if not open_phases:
        return []
    inherited = [scope for scope in _scopes.get() if scope.owner is journal]
    if inherited:
        return [scope for scope in inherited if scope.phase and scope.is_open]
    phases = list(open_phases)
    is_nested = all(phase in phases[-1].outer for phase in phases[:-1])
    return phases if is_nested else []
