"""The exceptions that the package raises."""

from typing import Any


class EpisodicError(Exception):
    """An error that the user can fix. Its message says what happened, where, and what to do."""


class ReplayMismatch(EpisodicError, AssertionError):
    """The agent did something other than what the recording holds."""

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step


class RecordedError(Exception):
    """A recorded failure whose own class is unknown, or can't be rebuilt safely."""

    def __init__(self, message: str, error_type: str | None = None, result: Any = None) -> None:
        super().__init__(message)
        self.error_type, self.result = error_type, result
