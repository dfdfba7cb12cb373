"""The position of each of a run's steps on its timeline."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_WAIT_MS = 60_000  # before a person's message
_SILENCE_MS = 30 * 60_000  # before anything else: a prompt for permission, or a closed laptop
_KEPT_SHARE = 0.015  # of the timeline, for a pause that is cut


@dataclass(frozen=True)
class Clock:
    """Milliseconds since the start, with long pauses cut short; without times, the step itself."""

    at: np.ndarray  # for each event
    timed: bool
    cuts: list[tuple[float, float]]  # where a pause was cut, and how long it was

    @classmethod
    def of(cls, times: pd.Series, is_message: np.ndarray) -> "Clock":
        ms = ((times - times.min()) / pd.Timedelta(milliseconds=1)).astype(float)
        if ms.count() * 2 < len(ms) or not ms.max() > 0:
            return cls(np.arange(1.0, len(ms) + 1), False, [])
        known = ms.ffill().fillna(0).to_numpy()
        order = np.argsort(known, kind="stable")
        gaps = np.diff(known[order], prepend=0)
        long = gaps > np.where(is_message[order], _WAIT_MS, _SILENCE_MS)
        kept = max(gaps[~long].sum(), 1000) * min(_KEPT_SHARE, 0.2 / max(long.sum(), 1))
        long &= gaps > 2 * kept
        elapsed = np.cumsum(np.where(long, kept, gaps))
        at = np.empty(len(ms))
        at[order] = elapsed
        return cls(at, True, list(zip(elapsed[long] - kept / 2, gaps[long], strict=True)))
