"""Where one run ends and the next begins, in a log that has no run ids.

A run ends at a completion or a flag reset, and when its first phase starts again. Each ticket has
a run of its own.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

OPENERS = ("run_start", "phase_start", "user_message", "planning", "llm_call", "tool_call")
_MAX_TICKETS = 1000
_LONGEST_ROTATION_GAP_US = 3600e6


class Step(NamedTuple):
    """The fields of an event that decide its run."""

    event: str
    phase: str | None
    ticket: str | None
    attempt: int | None
    action: str | None


class OpenRun(msgspec.Struct, array_like=True):
    id: str
    file: str  # where it began
    first_phase: str | None = None
    first_attempt: int = 1
    phase: str | None = None
    open: list[str] = []  # phases
    logs_phase_starts: bool = False
    worked: bool = False  # it has a call, a result or an ending
    over: bool = False  # the next opening event starts a new run
    reset: bool = False  # flags were reset inside a phase, which may have crashed or may go on


class Boundaries(msgspec.Struct, array_like=True, gc=False):
    """The runs that the next event can belong to."""

    ticket: str = ""
    runs: dict[str, OpenRun] = {}  # the latest of each ticket
    open: dict[str, int] = {}  # how many runs are inside each phase

    def advance(self, step: Step, new_run: Callable[[], OpenRun]) -> tuple[OpenRun, bool]:
        """Return the run that an event belongs to, and whether it shows that runs interleave."""
        event, phase, ticket, attempt, action = step
        resets = action == "reset"
        if ticket and ticket != self.ticket and not (resets and self.runs):
            if "" in self.runs:  # the run names its ticket late
                self.runs[ticket] = self.runs.pop("")
            self.ticket = ticket
        run = self.runs.get(self.ticket)
        if run and _starts_again(run, step):
            run, self.ticket = None, ticket or ""
        if run is None:
            run = self.runs[self.ticket] = new_run()
            if len(self.runs) > _MAX_TICKETS:
                del self.runs[next(iter(self.runs))]
        run.over |= event == "completion" or (resets and run.worked and not run.open)
        run.reset = (run.reset or (resets and run.worked)) and event != "phase_end"
        if not phase or resets:
            return run, False
        if run.first_phase is None or (
            event == "phase_start" and not (run.logs_phase_starts or run.worked)
        ):
            run.first_phase, run.first_attempt = phase, 1 if attempt is None else attempt
        run.phase = phase
        if event == "phase_start":
            run.logs_phase_starts = True
            run.open.append(phase)
            self.open[phase] = self.open.get(phase, 0) + 1
        elif event == "phase_end" and self.open.get(phase):
            if phase not in run.open:
                return run, True
            run.open.remove(phase)
            self.open[phase] -= 1
        return run, False


class Start(NamedTuple):
    """A file's first line."""

    digest: int
    micros: float | None


class Continuation(NamedTuple):
    """The runs that continue from a rotated file into the next."""

    named: str | None
    boundaries: Boundaries


class RunsSoFar(msgspec.Struct, array_like=True, gc=False):
    """What the next line of a file needs to know about the lines before it."""

    named: str | None = None  # the latest logged run id
    boundaries: Boundaries = msgspec.field(default_factory=Boundaries)
    latest_start: tuple[float, int] = (0.0, 0)  # and how many earlier runs started just then
    untimed_digest: int = 0  # of all lines without a time
    latest_micros: float | None = None
    start: Start | None = None  # set if the file begins with events that have no id
    carried: Continuation | None = None  # from the file before

    @property
    def settled(self) -> bool:
        """Whether a later line that names a run can no longer claim the earlier lines for it."""
        return self.named is not None or any(run.worked for run in self.boundaries.runs.values())

    @property
    def provisional(self) -> bool:
        return bool(self.boundaries.runs) and not self.settled

    def carried_to(self, start: Start | None) -> Continuation | None:
        """What the next file of a rotation continues, given how that file starts."""
        if start is None or start == self.start:  # it names its runs, or is a copy
            return None
        if start.micros is not None and self.latest_micros is not None:
            gap = start.micros - self.latest_micros
            if not 0 <= gap <= _LONGEST_ROTATION_GAP_US:
                return None
        if self.named is None and all(run.over for run in self.boundaries.runs.values()):
            return None
        return Continuation(self.named, self.boundaries)


def _starts_again(run: OpenRun, step: Step) -> bool:
    has_begun = run.worked or run.logs_phase_starts
    if (run.over and step.event in OPENERS) or (run.reset and step.event == "phase_start"):
        return True
    if step.event == "run_start" and has_begun:
        return True
    changes_phase = bool(step.phase) and step.phase != run.phase and step.action != "reset"
    enters_phase = step.event == "phase_start" or (changes_phase and not run.logs_phase_starts)
    is_retry = (step.attempt or 0) > run.first_attempt
    return enters_phase and step.phase == run.first_phase and has_begun and not is_retry
