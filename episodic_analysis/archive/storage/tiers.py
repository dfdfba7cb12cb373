"""How long each kind of thing is kept."""

import math
from collections.abc import Mapping

import msgspec

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.recording.sampling import is_sampled


class Tiers(msgspec.Struct, frozen=True):
    """Days since a run ended. None means forever."""

    skeleton_days: float | None = 90
    decision_days: float | None = 90
    prompt_days: float | None = 30
    rollup_days: float | None = None
    sample_successes: float = 0.05

    def changed(self, settings: Mapping[str, float]) -> "Tiers":
        finite = {name: None if x == math.inf else x for name, x in settings.items()}
        return msgspec.structs.replace(self, **finite)

    def keeps_text(self, run_id: str, status: str | None) -> bool:
        return status != "succeeded" or is_sampled(run_id, self.sample_successes)


def checked(settings: Mapping[str, float | None]) -> dict[str, float]:
    """The settings that were given."""
    given = {name: value for name, value in settings.items() if value is not None}
    for name, value in given.items():
        most, wanted = (
            (1, "a share from 0 to 1")
            if name == "sample_successes"
            else (math.inf, "a number of days, or inf for ever")
        )
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= most:
            raise EpisodicError(f"{name} is {value!r}. Give {wanted}.")
    return {name: float(value) for name, value in given.items()}
