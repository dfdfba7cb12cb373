"""The exceptions that the package raises."""


class EpisodicError(Exception):
    """An error that the user can fix. Its message says what happened, where, and what to do."""


class ReplayMismatch(EpisodicError, AssertionError):
    """The agent did something other than what the recording holds."""

    def __init__(self, message: str, step: int | None = None) -> None:
        super().__init__(message)
        self.step = step
