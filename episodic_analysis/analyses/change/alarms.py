"""Raising alarms on signals, and gathering those that have one cause."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from episodic_analysis.analyses.change.signals import Signal
from episodic_analysis.analyses.change.suspects import Candidates, Suspect
from episodic_analysis.analyses.statistics.sequential import BASELINE, Rise, rises

FALSE_ALARMS = 0.05
_ERROR_SHARES = 4  # errors are rare, so their evidence comes slowest and is given more room
_RARE = ("tool_errors", "failure_rate")
_MANY_TOOLS = 3  # this many that rise together share a cause, and none of them is it
_GONE = 20  # a signal is over when it has had no value for this many times its usual gap


@dataclass(frozen=True)
class Alarm:
    """`start`, `raised` and `end` are positions among all runs."""

    signal: Signal
    rise: Rise
    suspect: Suspect | None
    start: int
    raised: int
    end: int


@dataclass
class Finding:
    """Alarms with one cause, the first raised first."""

    alarms: list[Alarm]
    suspect: Suspect | None
    end: int

    def explains(self, alarm: Alarm) -> bool:
        if alarm.suspect and self.suspect:
            return alarm.suspect == self.suspect and alarm.start < self.end
        return alarm.start <= self.alarms[-1].raised


def findings(signals: list[Signal], runs: pd.DataFrame, tools: pd.DataFrame) -> list[Finding]:
    """Those still raised come first, and then the latest."""
    alarms = _alarms(signals, runs, tools)
    blamed = [a for a in alarms if a.signal.tool and a.suspect and a.suspect.kind == "tool"]
    starts, raises = np.array([[a.start, a.raised] for a in blamed]).reshape(-1, 2).T
    names = pd.factorize(np.array([a.signal.tool for a in blamed], object))[0]
    found: list[Finding] = []
    for alarm in sorted(alarms, key=lambda alarm: alarm.raised):
        together = np.unique(names[(starts <= alarm.raised) & (alarm.start <= raises)])
        if len(together) >= _MANY_TOOLS and alarm.suspect and alarm.suspect.kind == "tool":
            alarm = replace(alarm, suspect=None)
        related = next((finding for finding in found if finding.explains(alarm)), None)
        if related:
            related.alarms.append(alarm)
            related.suspect = related.suspect or alarm.suspect
            related.end = max(related.end, alarm.end)
        else:
            found.append(Finding([alarm], alarm.suspect, alarm.end))
    return sorted(found, key=lambda finding: (finding.end < len(runs), -finding.alarms[0].raised))


def _alarms(signals: list[Signal], runs: pd.DataFrame, tools: pd.DataFrame) -> list[Alarm]:
    # The chance of a false alarm is shared among the signals watched so far: no later one is known.
    shares = [_ERROR_SHARES if signal.name in _RARE else 1 for signal in signals]
    firsts = np.array([signal.runs[BASELINE] for signal in signals], int)
    issued = np.cumsum(np.bincount(firsts, shares, len(runs)))
    group, spaced, wave = (runs[name].to_numpy() for name in ("group", "spaced", "wave"))
    candidates, alarms = Candidates(runs, tools), []
    for signal, share in zip(signals, shares, strict=True):
        at = signal.runs
        alpha = FALSE_ALARMS * share / np.maximum(issued[at], share)
        for rise in rises(signal.series, alpha, group[at], spaced[at], wave[at]):
            gone = len(runs) - at[-1] > _GONE * np.diff(at[rise.start - 1 :]).mean()
            places = np.r_[at, at[-1] + 1 if gone else len(runs)][list(rise[:3])]
            alarms.append(Alarm(signal, rise, candidates.suspect(signal, rise), *map(int, places)))
    return alarms
