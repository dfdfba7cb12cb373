"""Prepare a run's `usage_total` events, so that they add up to what the run itself spent."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import NAME, Groups, Rows, changes, spread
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
    """`copies` are the events that were dropped because `events` holds them already.

    An archive derives its stored events again, so doing this twice must change nothing more.
    """
    if "counter" in events:
        events = _keep_larger_totals(_keep_last_readings(events, copies))
    if (events.is_in("event", "usage_total") & events.has("model")).any():
        _match_models_to_calls(events)
    return events


def _keep_last_readings(events: Rows, copies: Rows) -> Rows:
    """Keep each counter's last running total, less what the run inherited.

    A fork continues the counter of its parent. If the parent's reading at that point is unknown,
    the fork's total is dropped, and its requests are priced.
    """
    run, model, counter = (events.codes(name) for name in ("run_id", "model", "counter"))
    amounts = np.column_stack([events.numbers(name) for name in _AMOUNTS])
    time = Groups(changes(run)).fill(events.numbers("ts"))
    file, line = events.codes("file"), events.numbers("line")

    readings: dict[tuple[int, int], dict[tuple[int, float], _Reading]] = defaultdict(dict)
    last_rows: dict[tuple[int, int], dict[int, int]] = defaultdict(dict)
    uid_rows = np.arange(len(events))
    for row in np.flatnonzero(counter >= 0).tolist():
        rows = last_rows[run[row], counter[row]]
        code = model[row] if model[row] >= 0 else -row - 1  # totals without a model stay apart
        # The first reading's uid stays the same as the log grows, so an archive replaces the total.
        uid_rows[row] = uid_rows[rows.get(code, row)]
        rows[code] = row
        reading = _Reading(time[row], {code: amounts[at].copy() for code, at in rows.items()})
        readings[run[row], counter[row]][file[row], line[row]] = reading

    is_call = events.is_in("event", "llm_call")
    own_tokens = _tokens_by_run(events, is_call)
    calls = np.flatnonzero(is_call)[::-1]
    first_call_time = spread(time[calls], run[calls], len(own_tokens), np.inf)
    parents = _parents(events, copies)
    keep = counter < 0
    for (this_run, this_counter), rows in last_rows.items():
        if this_run in parents:
            *_, last = readings[this_run, this_counter].values()
            most_inherited = last.tokens() - own_tokens[this_run]
            candidates = [
                reading
                for parent in parents[this_run]
                for reading in readings.get((parent, this_counter), {}).values()
                if reading.time <= first_call_time[this_run] and reading.tokens() <= most_inherited
            ]
            if not candidates:
                continue
            inherited = max(candidates, key=_Reading.tokens).amounts
            for code, row in rows.items():
                amounts[row] = np.maximum(amounts[row] - inherited.get(code, 0), 0)
        for row in rows.values():
            keep[row] = (amounts[row] > 0).any()

    for name, column in zip(_AMOUNTS, amounts.T, strict=True):
        events[name] = np.ascontiguousarray(column)
    events["uid"] = events["uid"].take(uid_rows)
    return events.take(np.flatnonzero(keep))


def _keep_larger_totals(events: Rows) -> Rows:
    """A run in two logs can have both a running total and totals of its parts. Keep the larger."""
    is_running = events.has("counter")
    is_part = events.is_in("event", "usage_total") & ~is_running
    running_wins = _tokens_by_run(events, is_running) > _tokens_by_run(events, is_part)
    dropped = np.where(running_wins[events.codes("run_id")], is_part, is_running)
    return events.take(np.flatnonzero(~dropped))


def _tokens_by_run(events: Rows, selected: np.ndarray) -> np.ndarray:
    run = events.codes("run_id")
    tokens = np.nansum([events.numbers(name)[selected] for name in TOKENS], axis=0)
    return np.bincount(run[selected], tokens, run.max(initial=0) + 1)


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
