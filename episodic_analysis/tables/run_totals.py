"""Prepare a run's `usage_total` events, so that they add up to what the run itself spent."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import NAME, Groups, Rows, changes, spread, total
from episodic_analysis.schema import TOKENS, Identity

_AMOUNTS = (*TOKENS, "cost_usd")
_CONTEXT_SIZE = re.compile(r"\[\w+\]$")
_MODEL_FAMILY = re.compile(r"claude(?:-(?!\d{8}|v\d)[a-z\d]+)+")


@dataclass
class _Reading:
    """The state of a counter at one time."""

    time: float
    amounts: dict[int, np.ndarray]  # by model code, in the order of _AMOUNTS

    def tokens(self) -> float:
        return float(sum(np.nansum(amounts[: len(TOKENS)]) for amounts in self.amounts.values()))


def prepare_totals(events: Rows, copies: Rows) -> Rows:
    """`copies` are the events that were dropped because `events` holds them already."""
    if "counter" in events:
        events = _running_totals_to_shares(events, copies)
    if (events.is_in("event", "usage_total") & events.has("model")).any():
        _match_models_to_calls(events)
    return events


def _running_totals_to_shares(events: Rows, copies: Rows) -> Rows:
    """Keep each counter's last total, less what it inherited and what other totals report.

    A fork continues the counter of its parent. If the parent's reading at that point is unknown,
    the fork's total is dropped, and its requests are priced.
    """
    run, model, counter = (events.codes(name) for name in ("run_id", "model", "counter"))
    amounts = np.column_stack([events.numbers(name) for name in _AMOUNTS])
    time = Groups(changes(run)).fill(events.numbers("ts"))
    file, line = events.codes("file"), events.numbers("line")

    readings: dict[tuple[int, int], dict[tuple[int, float], _Reading]] = defaultdict(dict)
    last_rows: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    for row in np.flatnonzero(counter >= 0):
        rows = last_rows[run[row], counter[row]]
        rows[model[row]] = row
        reading = _Reading(time[row], {code: amounts[at].copy() for code, at in rows.items()})
        readings[run[row], counter[row]][file[row], line[row]] = reading

    reported: dict[tuple[int, int], np.ndarray] = defaultdict(lambda: np.zeros(len(_AMOUNTS)))
    for row in np.flatnonzero(events.is_in("event", "usage_total") & (counter < 0)):
        reported[run[row], model[row]] += np.nan_to_num(amounts[row])

    calls = np.flatnonzero(events.is_in("event", "llm_call"))
    size = run.max() + 1
    tokens_of_calls = total(run[calls], np.nansum(amounts[calls, : len(TOKENS)], axis=1), size)
    first_call_time = spread(time[calls[::-1]], run[calls[::-1]], size, np.inf)
    parents = _parents(events, copies)
    keep = counter < 0
    for (this_run, this_counter), rows in last_rows.items():
        inherited = _Reading(0, {})
        if this_run in parents:
            *_, last = readings[this_run, this_counter].values()
            most = last.tokens() - np.nan_to_num(tokens_of_calls[this_run])
            candidates = [
                reading
                for parent in parents[this_run]
                for reading in readings.get((parent, this_counter), {}).values()
                if reading.time <= first_call_time[this_run] and reading.tokens() <= most
            ]
            if not candidates:
                continue
            inherited = max(candidates, key=_Reading.tokens)
        for code, row in rows.items():
            elsewhere = reported.pop((this_run, code), 0) + inherited.amounts.get(code, 0)
            amounts[row] = np.maximum(amounts[row] - elsewhere, 0)
            keep[row] = np.nansum(amounts[row, : len(TOKENS)]) > 0

    for name, column in zip(_AMOUNTS, amounts.T, strict=True):
        events[name] = np.ascontiguousarray(column)
    events.drop("counter")
    return events.take(np.flatnonzero(keep))


def _parents(events: Rows, copies: Rows) -> dict[int, set[int]]:
    """For each fork, find the runs that own the events which it copied."""
    copies = copies.take(np.flatnonzero(copies.is_in("event", "llm_call", "compaction")))
    run_ids, run = events["run_id"].cast(pa.string()), events.codes("run_id")
    starts = np.flatnonzero(changes(run))
    code_of = dict(zip(run_ids.take(starts).to_pylist(), run[starts].tolist(), strict=True))
    originals = np.flatnonzero(events.is_in("event", "llm_call", "compaction"))
    uids = events["uid"].take(originals).to_pylist()
    owner_of = dict(zip(uids, run[originals].tolist(), strict=True))
    shared = copies.take(np.flatnonzero(copies.numbers("identity") == Identity.LOG))
    parents = defaultdict(set)
    for uid, run_id in zip(shared["uid"].to_pylist(), shared["run_id"].to_pylist(), strict=True):
        owner, fork = owner_of.get(uid), code_of.get(run_id)
        if owner is not None and fork is not None and owner != fork:
            parents[fork].add(owner)
    return parents


def _match_models_to_calls(events: Rows) -> None:
    """Totals name the model that was asked for, and calls name the one that answered.

    Where the names can't be matched, as behind a gateway, the totals cover the run as a whole.
    """
    run, code = events.codes("run_id"), events.codes("model")
    names = events["model"].dictionary.to_pylist()
    totals = np.flatnonzero(events.is_in("event", "usage_total") & (code >= 0))
    calls = np.flatnonzero(events.is_in("event", "llm_call") & (code >= 0))
    called: dict[int, set[str]] = defaultdict(set)
    for pair in np.unique(run[calls] * len(names) + code[calls]).tolist():
        called[pair // len(names)].add(names[pair % len(names)])

    totalled: dict[int, dict[int, str]] = defaultdict(dict)
    for row in totals.tolist():
        totalled[run[row]][row] = _name_in_calls(names[code[row]], called[run[row]])
    code, codes = code.copy(), {name: number for number, name in enumerate(names)}
    for this_run, models in totalled.items():
        in_totals, in_calls = set(models.values()), called[this_run]
        unmatched = in_totals - in_calls and in_calls - in_totals
        for row, name in models.items():
            code[row] = -1 if unmatched else codes.setdefault(name, len(codes))
    indices = pa.array(code, NAME.index_type, mask=code < 0)
    events["model"] = pa.DictionaryArray.from_arrays(indices, pa.array(list(codes), pa.string()))


def _name_in_calls(name: str, called: set[str]) -> str:
    """Return the name that the calls use for a total's model.

    >>> _name_in_calls("claude-haiku-4-5[1m]", {"claude-haiku-4-5-20251001"})
    'claude-haiku-4-5-20251001'
    """
    name = _CONTEXT_SIZE.sub("", name)
    family = _MODEL_FAMILY.findall(name)
    same = [model for model in called if family and _MODEL_FAMILY.findall(model) == family]
    return same[0] if len(same) == 1 else name
