"""What is in progress in this thread or task: runs, phases and players.

A task inherits its creator's context. A plain thread inherits nothing.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(eq=False)
class Scope:
    """One `with` block of a run, a phase or a player. A task may outlive it."""

    kind: Literal["run", "phase", "player"]
    owner: Any  # the run's Journal, or the Player
    phase: str | None = None
    turns: int = 0  # how many turns began inside it
    is_open: bool = True
    outer: tuple["Scope", ...] = field(default=(), repr=False)
    phases: list["Scope"] = field(default_factory=list, repr=False)  # its run's, down to itself
    thread: threading.Thread = field(default_factory=threading.current_thread, repr=False)


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("episodic_scopes", default=())
_open: dict[Scope, None] = {}  # the runs and players of the whole process, oldest first


@contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    scope.outer = tuple(outer for outer in _scopes.get() if outer.is_open)
    if scope.kind == "run" and not scope.outer:
        scope.outer = _players_of_main_thread()
    token = _scopes.set((*scope.outer, scope))
    if scope.kind == "phase":
        own = (each for each in _scopes.get() if each.owner is scope.owner)
        scope.phases = [each for each in own if each.kind == "phase"]
    else:
        _open[scope] = None
    try:
        yield scope
    finally:
        scope.is_open = False
        _open.pop(scope, None)
        with suppress(ValueError):  # an abandoned coroutine is closed from another context
            _scopes.reset(token)


def current() -> tuple[Any, Any]:
    """The journal of the innermost run that the caller is in, and its player. Either may be None.

    A caller that inherited none belongs to the only open ones. If there are several, a player
    raises, since the call might repeat an effect.
    """
    if not _open:
        return None, None
    scopes = [scope for scope in _scopes.get() if scope.is_open and scope.kind != "phase"]
    scopes = scopes or _scopes_for_thread(list(_open))
    journals = [scope.owner for scope in scopes if scope.kind == "run"]
    players = [scope.owner for scope in scopes if scope.kind == "player"]
    journals = [journal for journal in journals if journal.takes_inner_runs] or journals
    return (journals[-1] if journals else None), (players[-1] if players else None)


def _scopes_for_thread(scopes: list[Scope]) -> list[Scope]:
    # Code beside a run, in another task of its thread or in the main thread, is outside it.
    thread = threading.current_thread()
    is_worker = thread is not threading.main_thread()
    if not is_worker or any(scope.thread is thread for scope in scopes):
        scopes = [scope for scope in scopes if scope.kind == "player"]
    if _are_nested(scopes):
        return scopes
    players = [scope.owner for scope in scopes if scope.kind == "player"]
    errors = [player.stop_for_unknown_call() for player in players]
    if error := next(filter(None, errors), None):
        raise error
    for scope in scopes:
        if scope.kind == "run":
            scope.owner.note_unknown_call()
    return []


def _players_of_main_thread() -> tuple[Scope, ...]:
    """An agent that is being replayed may start its own run in a worker thread."""
    main = threading.main_thread()
    if threading.current_thread() is main:
        return ()
    players = [scope for scope in list(_open) if scope.kind == "player" and scope.thread is main]
    return tuple(players) if _are_nested(players) else ()


def phases_of(journal: object, open_phases: list[Scope]) -> list[Scope]:
    """The run's phases that the caller is in, outermost first.

    A plain thread is in those that are open, unless some of them run side by side.
    """
    for scope in reversed(_scopes.get()):
        if scope.owner is journal and scope.is_open:
            return scope.phases
    phases = list(open_phases)
    return phases if _are_nested(phases) else []


def _are_nested(scopes: list[Scope]) -> bool:
    return all(scope in scopes[-1].outer for scope in scopes[:-1])
