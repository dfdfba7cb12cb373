"""What went wrong with recording, which must never stop the agent."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_logger = logging.getLogger("episodic_analysis")


class Faults:
    """Each kind is logged once, since a full disk stays full."""

    def __init__(self, folder: Path) -> None:
        self.count = 0
        self._folder = folder
        self._reported: set[object] = set()

    def report(self, run_id: str, error: Exception) -> None:
        self.count += 1
        kind = (type(error), getattr(error, "errno", None))
        if kind not in self._reported:
            self._reported.add(kind)
            text = "Could not record part of run %r in %s: %r. The run goes on."
            _logger.warning(text, run_id, self._folder, error)

    @contextmanager
    def caught(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.report(run_id, error)
