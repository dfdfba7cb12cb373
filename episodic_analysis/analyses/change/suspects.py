"""Which tool, model or label accounts for a rise in a signal."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from episodic_analysis.analyses.change.signals import Signal
from episodic_analysis.analyses.statistics.sequential import Rise

_MIN_RUNS_WITH_VALUE = 3  # runs that must have a value before it is blamed
_NEARLY = 0.8  # the start of a rise was fitted to the data, which gives it an edge over a label
_CLEAR = 9  # three standard errors, squared


class Suspect(NamedTuple):
    kind: str
    name: str


class Candidates:
    """The models, labels and tools of the two frames of `signals.in_order`."""

    def __init__(self, runs: pd.DataFrame, tools: pd.DataFrame) -> None:
        self._runs, self._tools = runs, tools

    def suspect(self, signal: Signal, rise: Rise) -> Suspect | None:
        """Judge by the rise up to its alarm and as far again, before other causes can set in."""
        raised = np.arange(rise.start, min(2 * rise.alarm - rise.start + 2, rise.end))
        if label := self._label(signal, rise.stable, raised):
            return label
        if signal.name == "failure_rate":  # no count of calls adds up to this one
            return None
        tool = signal.tool or self._tool(signal, rise.stable, raised)
        return Suspect("tool", tool) if tool else None

    @cached_property
    def _numbered(self) -> dict[str, tuple[np.ndarray, Any]]:
        labels = sorted(name for name in self._runs.columns if name.startswith("label "))
        columns = {name: self._runs[name] for name in ("main_model", *labels)}
        return {
            name: pd.factorize(column.to_numpy(object), use_na_sentinel=False)
            for name, column in columns.items()
        }

    @cached_property
    def _numbered_tools(self) -> tuple[np.ndarray, Any]:
        return pd.factorize(self._tools["tool"], sort=True, use_na_sentinel=False)

    def _label(self, signal: Signal, stable: np.ndarray, raised: np.ndarray) -> Suspect | None:
        both = np.r_[stable, raised]
        total, count = signal.series.total[both], signal.series.count[both]
        excess = total - count * total.sum() / count.sum()
        late = np.arange(len(both)) >= len(stable)
        scatter = excess[late] - count[late] * excess[late].sum() / count[late].sum()
        by_wave = np.bincount(self._runs["wave"].to_numpy()[signal.runs[raised]], scatter)
        noise = max(np.sum(excess[late] ** 2), np.sum(by_wave**2)) / count[late].sum()
        best, most = None, 0.0
        for name, (codes, values) in self._numbered.items():
            score = _blame(codes[signal.runs[both]], excess, count, late, noise)
            score[pd.isna(values[: len(score)])] = 0
            if score.max() > most * (1 + 1e-9):
                value, most = values[score.argmax()], score.max()
                label = Suspect("label", f"{name.removeprefix('label ')}={value}")
                best = Suspect("model", str(value)) if name == "main_model" else label
        return best

    def _tool(self, signal: Signal, stable: np.ndarray, raised: np.ndarray) -> str | None:
        """The tool whose extra errors, retries or calls make up over half of the rise."""
        column = {"warn_rate": "errors", "retries": "retries"}.get(signal.name, "calls")
        series, (codes, names), sums = signal.series, self._numbered_tools, []
        run, amounts = self._tools["run"].to_numpy(), self._tools[column].to_numpy()
        for part in (stable, raised):
            weights = amounts * np.isin(run, signal.runs[part], kind="table")
            sums.append(np.bincount(codes, weights, 1) / series.count[part].sum())
        extra = sums[1] - sums[0]
        before, after = series.level(stable), series.level(raised)
        whole = (after / before - 1) * sums[0].sum() if series.in_logs else after - before
        is_most = extra.max() > max(whole, extra.sum(), 0) / 2
        return str(names[extra.argmax()]) if is_most and pd.notna(names[extra.argmax()]) else None


def _blame(
    codes: np.ndarray, excess: np.ndarray, count: np.ndarray, late: np.ndarray, noise: float
) -> Any:
    """For each value, how well it separates high and low runs; 0 if it doesn't explain the rise.

    Either it spread, and its runs were high all along; or its runs alone rose. Both ways, the
    other values, each against itself, must show less than half of the rise.
    """

    def by_value(column: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(codes, column * side) for side in (~late, late)])

    def fit(above: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """The sum of squares that setting some runs apart accounts for."""
        spread = inside * (1 - inside / count.sum())
        return np.where((above > 0) & (spread > 1e-9), above**2 / np.maximum(spread, 1e-9), 0)

    (then, now), above, inside = by_value(np.ones(len(codes))), by_value(excess), by_value(count)
    all_above, all_inside = above.sum(1, keepdims=True), inside.sum(1, keepdims=True)
    by_time = fit(all_above[1], all_inside[1])
    overall, recent = fit(above.sum(0), inside.sum(0)), fit(above[1], inside[1])
    spread = (now / now.sum() > 1.5 * then / then.sum()) & (overall >= _NEARLY * by_time)
    alone = recent - by_time > (_CLEAR + 2 * np.log(np.count_nonzero(then + now))) * noise
    weight = inside.min(0)
    rise = weight * np.diff(above / np.maximum(inside, 1), axis=0)[0]
    half = np.diff(all_above / all_inside, axis=0)[0] / 2
    others_rose = rise.sum() - rise > half * (weight.sum() - weight) + 1e-9
    cleared = others_rose & (now < 0.9 * now.sum())  # a few others prove nothing
    return np.maximum(overall * spread, recent * alone) * (now >= _MIN_RUNS_WITH_VALUE) * ~cleared
