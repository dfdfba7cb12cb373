"""Recording runs into a folder, and deciding whose detail is kept."""

import functools
import logging
import math
import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.paths import local_path
from episodic_analysis.recording import provisional
from episodic_analysis.recording.active_calls import interruption
from episodic_analysis.recording.context import Scope, entered
from episodic_analysis.recording.episode import Episode
from episodic_analysis.recording.fields import label_name
from episodic_analysis.recording.file_names import DETAIL_FOLDER
from episodic_analysis.recording.journal import Journal
from episodic_analysis.recording.sampling import is_sampled
from episodic_analysis.recording.values import to_json

_LEVELS = ("DEBUG", "INFO", "WARN", "ERROR")
_MAX_DAYS = 36_500
_logger = logging.getLogger("episodic_analysis")


class Recorder:
    """Writes the skeleton of every step to the log, and private detail to owner-only files.

    Detail is kept for each run that is not known to have succeeded, and for the ERROR steps of
    any run. At level INFO it is also kept for `sample_successes` of the other runs, and at DEBUG
    for all of them. The rest of a success's detail is deleted: at INFO after `keep_days`, in case
    the run is later judged a failure, and otherwise at once. `clock` gives seconds since the epoch.

    A fault in recording never reaches the agent: it is logged, and counted in `faults`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        level: str = "INFO",
        sample_successes: float = 0.05,
        *,
        keep_days: float = 7,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.level = str(level).upper().replace("WARNING", "WARN")
        if self.level not in _LEVELS:
            raise EpisodicError(f"level is {level!r}. Use one of {', '.join(_LEVELS)}.")
        if not isinstance(sample_successes, int | float) or not 0 <= sample_successes <= 1:
            raise EpisodicError(
                f"sample_successes is {sample_successes!r}. Use a share from 0 to 1."
            )
        if not isinstance(keep_days, int | float) or not 0 <= keep_days <= _MAX_DAYS:
            raise EpisodicError(f"keep_days is {keep_days!r}. Use 0 to {_MAX_DAYS:,} days.")
        self.folder = local_path(folder).absolute()  # agents change directory
        self.sample_successes, self.keep_days = sample_successes, keep_days
        self._detail_folder = self.folder / DETAIL_FOLDER
        self._swept_hour = -math.inf
        self._clock = clock
        self._fault_counts: Counter[object] = Counter()  # by kind
        self._debugged: set[str] = set()
        # For each open run, the subagents that succeeded: its replay needs them if it fails.
        self._subagents: dict[str, list[Journal]] = {}

    @property
    def faults(self) -> int:
        """How many times something could not be recorded."""
        return self._fault_counts.total()

    def debug(self, run_id: str, on: bool = True) -> None:
        """Record one run at DEBUG. From outside, list its id in the folder's `.debug` file."""
        if on:
            self._debugged.add(_as_id(run_id))
        else:
            self._debugged.discard(_as_id(run_id))

    @contextmanager
    def run(
        self,
        run_id: str | None = None,
        ticket: str | None = None,
        *,
        parent_run_id: str | None = None,
        **labels: Any,
    ) -> Iterator[Episode]:
        """Record a run. It succeeds unless it raises, a phase fails or it is told otherwise.

        Without `run_id` it gets a new one. An id that was recorded before continues that run.
        """
        run_id = uuid.uuid4().hex[:16] if run_id in (None, "") else _as_id(run_id)
        parent = None if parent_run_id is None else _as_id(parent_run_id)
        report_fault = functools.partial(self._report_fault, run_id)
        journal = Journal(self.folder, run_id, parent, self._clock, report_fault)
        episode = Episode(journal, lambda: self._is_debugged(run_id, parent))
        if parents := self._subagents.get(parent or ""):
            journal.conversation.in_flight = parents[0].conversation.in_flight
        family = self._subagents[run_id] = [journal]
        with journal.catching_faults():
            self._delete_expired()
        named = {label_name(name): value for name, value in labels.items()}
        episode.record("run_start", ticket=ticket, **named)
        earlier: provisional.KeptSteps = {}
        if journal.continues_a_run:  # if this part fails, its replay needs the earlier ones
            with journal.catching_faults():
                earlier = provisional.unmark(self._detail_folder, run_id)
        try:
            with entered(Scope("run", journal)):
                yield episode
        except BaseException as error:
            if interruption(error) == "paused":
                episode.set_outcome(success=None)
            else:
                episode.fail(episode, error)
            raise
        finally:
            succeeded = episode.complete()
            journal.close()
            self._subagents.pop(run_id, None)
            if succeeded and not self._is_debugged(run_id, None):
                if parent is not None:
                    # A parent that is recorded elsewhere may yet fail, so this detail stays.
                    self._subagents.get(parent, []).extend(family)
                elif self.level != "INFO" or not is_sampled(run_id, self.sample_successes):
                    with journal.catching_faults():
                        self._release_detail(run_id, family, earlier)

    def _release_detail(
        self, run_id: str, family: list[Journal], files: provisional.KeptSteps
    ) -> None:
        for journal in family:
            files |= journal.release_detail()
        if self.level != "INFO" or not self.keep_days:
            provisional.delete_detail(self._detail_folder, files)
        elif files:
            expires_at = self._clock() + self.keep_days * 86_400
            provisional.mark(self._detail_folder, run_id, files, expires_at)

    def _delete_expired(self) -> None:
        """Detail expires on the hour, so one look in each hour is enough."""
        now = self._clock()
        if now // 3600 != self._swept_hour:
            self._swept_hour = now // 3600
            provisional.delete_expired(self._detail_folder, now)

    def _report_fault(self, run_id: str, error: Exception) -> None:
        """Each kind is logged once, since a full disk stays full."""
        kind = type(error), getattr(error, "errno", None)
        if kind not in self._fault_counts:
            text = "Could not record part of run %r in %s: %r. The run goes on."
            _logger.warning(text, run_id, self.folder, error)
        self._fault_counts[kind] += 1

    def _is_debugged(self, run_id: str, parent: str | None) -> bool:
        listed: list[str] = []
        with suppress(OSError):
            listed = (self.folder / ".debug").read_text("utf-8-sig", "replace").splitlines()
        ids = self._debugged.union(map(str.strip, listed))
        return self.level == "DEBUG" or run_id in ids or parent in ids


def _as_id(run_id: object) -> str:
    return str(to_json(str(run_id))[0])
