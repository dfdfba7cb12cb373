"""What `early_warning` watches: one series over runs for each signal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import ibis
import numpy as np
import pandas as pd

from episodic_analysis.analyses.counted_runs import RATED, counted_frame, is_priced
from episodic_analysis.analyses.frames import fetch, positions
from episodic_analysis.analyses.statistics.sequential import BASELINE, Series
from episodic_analysis.log import Log
from episodic_analysis.tables.status import JUDGED, UNSUCCESSFUL

_WARNING_EVENTS = ("error", "compaction", "cost_ceiling")
_OF_RUNS = [
    "run_id", "ticket", "status", "started_at", "ended_at", "steps", "cost_usd", "unpriced_calls",
    "main_model",
]  # fmt: skip
_OF_CALLS = [
    "run_id", "step", "response_step", "agent", "tool", "command", "args_hash", "attempt",
    "outcome", "duration_ms",
]  # fmt: skip
_LONG_RUN = pd.Timedelta(hours=1)
# A ticket's run this soon after its last, in time or in runs, may be a retry with the same result.
_BURST, _BURST_RUNS = pd.Timedelta(hours=6), 10
_LONGEST_WAVE = pd.Timedelta(minutes=10)


@dataclass(frozen=True)
class Signal:
    name: str
    tool: str | None
    words: str
    unit: str
    runs: np.ndarray  # the positions of the runs that have a value
    series: Series


def measured(log: Log) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One row a run that is over, and one row a run, tool and command."""
    events = log.events.select("run_id", "step", "event", "level", "is_error", "outcome")
    calls = log.tool_calls.select(_OF_CALLS)
    # A call that was refused, cancelled or found nothing may be logged as an error, but is none.
    harmless = calls.filter(~calls.outcome.isin(["ok", "failed"]))
    events = events.anti_join(harmless, ["run_id", "step"])
    events = events.anti_join(harmless, ["run_id", ("step", "response_step")])
    derived = events.is_error.fill_null(False) | (events.outcome == "failed").fill_null(False)
    derived |= events.event.isin(_WARNING_EVENTS)
    warns = events.level.isin(["WARN", "ERROR"]).coalesce(derived)
    warned = events.filter(warns).group_by("run_id").agg(warnings=ibis._.count())
    over = counted_frame(log)
    over = over[over["status"] != "running"]
    runs = over[_OF_RUNS].assign(**{f"label {n}": over[n] for n in ("source", *log.labels)})

    calls = calls.filter(calls.outcome.isin(RATED).fill_null(True))
    calls = calls.mutate(failed=(calls.outcome == "failed").fill_null(False))
    same = ibis.window(group_by=["run_id", "agent", "tool", "args_hash"], order_by="step")
    calls = calls.mutate(retry=(calls.attempt > 1).coalesce(calls.failed.lag().over(same), False))
    # A timeout is an error already, and would be reported twice if it were slow too.
    log_ms = calls.duration_ms.clip(lower=1).ln()
    tools = calls.group_by("run_id", "tool", "command").agg(
        calls=calls.count(),
        judged=calls.outcome.count(),
        errors=calls.count(where=calls.failed),
        retries=calls.count(where=calls.retry),
        log_ms=log_ms.mean(where=~calls.failed),
    )
    return runs.merge(fetch(warned), on="run_id", how="left"), fetch(tools)


def in_order(runs: pd.DataFrame, tools: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Line up the runs that have times. `known_at` is when a run and all before it were over."""
    runs = runs.dropna(subset=["started_at", "ended_at"])
    started, ended = (pd.to_datetime(runs[n], utc=True) for n in ("started_at", "ended_at"))
    # In order of ending, a batch launched together would seem to grow longer and cost more. In
    # order of starting, one session that is resumed for weeks would hold up every alarm.
    at = started.mask(ended - started > _LONG_RUN, ended - _LONG_RUN)
    runs = runs.assign(at=at, ended_at=ended).sort_values(["at", "run_id"], ignore_index=True)
    position = pd.Series(runs.index)
    tickets = pd.factorize(runs["ticket"])[0]
    group = np.where(tickets < 0, len(runs) + position, tickets)
    soon = position.groupby(group).diff() <= _BURST_RUNS
    soon |= runs["at"].groupby(group).diff() < _BURST
    wave, known_at = _waves(runs["at"], runs["ended_at"]), runs["ended_at"].cummax()
    runs = runs.assign(group=group, spaced=~soon, wave=wave, known_at=known_at)
    tools = tools.assign(run=positions(tools["run_id"], runs["run_id"]))
    return runs, tools[tools["run"] >= 0].sort_values("run", kind="stable")


def _waves(starts: pd.Series, ends: pd.Series) -> np.ndarray:
    """Number the waves: each is a run, and those that began while it was under way."""
    began, ended = (times.to_numpy("datetime64[us]") for times in (starts, ends))
    over = np.minimum(ended, began + _LONGEST_WAVE.to_numpy())
    following = np.maximum(began.searchsorted(over), began.searchsorted(began, "right")).tolist()
    leads, run = np.zeros(len(began), int), 0
    while run < len(began):
        leads[run], run = 1, following[run]
    return np.cumsum(leads)


def signals(runs: pd.DataFrame, tools: pd.DataFrame) -> list[Signal]:
    """The signals with enough runs. Signals of tools come first, being more specific."""
    found = _signals(runs, tools)
    if len(sources := _runs_by_source(runs)) > 1:
        found = (_within(signal, *source) for signal in found for source in sources.items())
    return [signal for signal in found if len(signal.runs) > BASELINE]


def _runs_by_source(runs: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each format, the commonest first, whether each run is in it.

    Formats are watched apart, since each comes from another program and logs other things.
    """
    source = runs["label source"]
    return {str(name): (source == name).to_numpy() for name in source.value_counts().index}


def _within(signal: Signal, source: str, is_member: np.ndarray) -> Signal:
    kept, series = is_member[signal.runs], signal.series
    series = replace(series, total=series.total[kept], count=series.count[kept])
    words = f"{signal.words} ({source} logs)"
    return replace(signal, words=words, runs=signal.runs[kept], series=series)


def _signals(runs: pd.DataFrame, tools: pd.DataFrame) -> Iterator[Signal]:
    run = tools["run"].to_numpy()
    calls, judged, errors, retries, log_ms = (
        tools[name].to_numpy(float, na_value=np.nan)
        for name in ("calls", "judged", "errors", "retries", "log_ms")
    )
    # Sums differ in their last bits from query to query.
    log_ms = log_ms.round(9)
    for tool, _, rows in _groups(tools, ["tool"]):
        at, among = np.unique(run[rows], return_inverse=True)
        failed = _rate(at, np.bincount(among, errors[rows]), np.bincount(among, judged[rows]))
        yield Signal("tool_errors", tool, f"the error rate of {tool}", "share", *failed)
    # A shell that runs more tests and fewer listings has not become slower.
    for tool, command, rows in _groups(tools, ["tool", "command"]):
        words = f"the typical latency of {tool}" + ("" if pd.isna(command) else f" ({command})")
        yield Signal("tool_latency", tool, words, "ms", *_amount(run[rows], log_ms[rows]))

    every = np.arange(len(runs))
    steps, cost, warnings = (
        runs[name].to_numpy(float, na_value=0) for name in ("steps", "cost_usd", "warnings")
    )
    # Without any success, the logs show breakdowns but no outcomes.
    if (runs["status"] == "succeeded").any():
        failures = runs["status"].isin(UNSUCCESSFUL).to_numpy(float)
        rate = _rate(every, failures, runs["status"].isin(JUDGED).to_numpy(float))
        yield Signal("failure_rate", None, "the failure rate", "share", *rate)
    retried = _rate(every, *(np.bincount(run, column, len(runs)) for column in (retries, calls)))
    yield Signal("retries", None, "the share of calls that are retries", "share", *retried)
    yield Signal("warn_rate", None, "the WARN rate", "share", *_rate(every, warnings, steps))
    taken = _amount(every, np.log(steps))
    yield Signal("steps", None, "the steps in a typical run", "count", *taken)
    priced = (cost > 0) & is_priced(runs).to_numpy()
    paid = _amount(every[priced], np.log(cost[priced]))
    yield Signal("cost", None, "the cost of a typical run", "usd", *paid)


def _groups(tools: pd.DataFrame, keys: list[str]) -> Iterator[tuple[str, Any, np.ndarray]]:
    """The tool, the first command and the rows of each group that is large enough to watch."""
    numbers = tools.groupby(keys, dropna=False).ngroup().to_numpy(int)
    order, sizes = np.argsort(numbers, kind="stable"), np.bincount(numbers)
    for end, size in np.c_[np.cumsum(sizes), sizes][sizes > BASELINE]:
        rows = order[end - size : end]
        if pd.notna(tool := tools["tool"].iloc[rows[0]]):
            yield str(tool), tools["command"].iloc[rows[0]], rows


def _rate(runs: np.ndarray, total: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, Series]:
    known = count > 0
    return runs[known], Series(total[known], count[known], in_logs=False)


def _amount(runs: np.ndarray, logarithm: np.ndarray) -> tuple[np.ndarray, Series]:
    known = np.isfinite(logarithm)
    return runs[known], Series(logarithm[known], np.ones(known.sum()), in_logs=True)
