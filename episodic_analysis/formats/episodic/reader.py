"""The episodic format, in any spelling that a `Format` describes: a block of lines at a time."""

import re
from contextlib import suppress
from typing import Any

import duckdb
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import NAME, Rows, choose, named, present
from episodic_analysis.formats.episodic import extra_fields, flag_states
from episodic_analysis.formats.episodic.mapping import LOGGED, Format, squash
from episodic_analysis.readers import clock_changes, values
from episodic_analysis.readers.json_columns import Lines, Splitter, query
from episodic_analysis.readers.lines import Block
from episodic_analysis.readers.parsed import Parsed
from episodic_analysis.readers.repair import Problem
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.schema import TEXT_FIELDS, TOKENS, TOOL, Identity
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.commands import describe

_LEVELS = {"WARNING": "WARN", "10": "DEBUG", "20": "DEBUG", "30": "INFO", "40": "WARN"}
_LEVELS |= dict.fromkeys(("50", "60", "FATAL", "CRITICAL"), "ERROR") | {"TRACE": "DEBUG"}


class EpisodicParser:
    def __init__(self, format: Format, tz: str, text: bool = False) -> None:
        self._format, self._tz, self._text = format, tz, text
        self._paths = {name: format.paths(name) for name in LOGGED}
        self._names = format.event_names()
        wanted = {path for paths in self._paths.values() for path in paths}
        wanted |= {squash(label) for label in format.labels}
        self._parents = {path[:i] for path in wanted for i, c in enumerate(path) if c == "."}
        prose = {path for name in TEXT_FIELDS for path in self._paths[name]}
        prose -= {p for name in LOGGED if name not in TEXT_FIELDS for p in self._paths[name]}
        self._prose = prose
        self._splitter = Splitter(
            is_known=lambda path: squash(path) in wanted or squash(path) in self._parents,
            keeps_json=lambda path: squash(path) in prose,
        )

    def parse(self, blocks: list[Block]) -> Parsed:
        lines = Lines(blocks)
        try:
            logged = self._flatten(lines.text)
        except duckdb.InvalidInputException:
            lines.mend()
            logged = self._flatten(lines.text)
        picker = _Picker(logged, len(lines.text), self._paths)
        row, event = self._events(picker.pick("event"), lines)
        picker.narrow(row, event)
        block, number = lines.block[row], lines.number[row]
        events = Rows({"event": event}, len(row))
        for name, spec in LOGGED.items():
            if name != "event" and (raw := picker.pick(name)) is not None:
                bad, why = values.store(events, name, spec.kind, raw, self._tz)
                if name == "ts":
                    clock_changes.note_repeated_hour(events, raw, self._tz)
                lines.problems += [
                    (block[i], Problem(number[i], "warning", "bad_field", why)) for i in bad
                ]
        repeated = np.r_[False, row[1:] == row[:-1]][: len(row)]
        events["level"] = each_distinct(events["level"], _level, NAME)
        if "run_id" not in self._format.fields:
            events["task"] = picker.beside("taskid", "sessionid")
        for step in (_outcomes, _tokens, _calls, _flags):
            step(events)
        if repeated.any():  # a line that is two events paid once
            events["cost_usd"] = pc.if_else(repeated, None, events["cost_usd"])
        self._identify(events, lines.text, row)
        extra_fields.keep(events, picker.left(), logged, row, self._format.labels)
        for name in TEXT_FIELDS:
            if not self._text:
                events.drop(name)
            elif name in events and not any(squash(p) in self._prose for p in picker.used[name]):
                events[name] = each_distinct(events[name], _as_json, pa.string())
        events["line"] = number
        return Parsed(events, block, lines.problems, lines.text, row)

    def _flatten(self, objects: pa.Array, prefix: str = "") -> dict[str, pa.Array]:
        columns = self._splitter.split(objects, prefix) if len(objects) else {}
        for path in [path for path in columns if squash(path) in self._parents]:
            column = columns[path]
            nested = pc.starts_with(column, "{")
            try:
                inner = self._flatten(pc.if_else(nested, column, None), f"{path}.")
            except duckdb.InvalidInputException:  # a string that only begins like an object
                nested = pc.and_(nested, query("json_valid(line)", column)[0].combine_chunks())
                inner = self._flatten(pc.if_else(nested, column, None), f"{path}.")
            if squash(path) not in self._prose:
                columns[path] = pc.if_else(nested, None, column)
            columns |= inner
        return columns

    def _events(self, logged: pa.Array | None, lines: Lines) -> tuple[np.ndarray, pa.Array]:
        """Return each event's name, and the row of its line."""
        logged = values.names(pa.nulls(len(lines.text), pa.string()) if logged is None else logged)
        lines.problems += [
            (lines.block[i], Problem(lines.number[i], "error", "not_an_event", "no event name"))
            for i in np.flatnonzero(~present(logged))
        ]
        names = [self._names.get(squash(name), [name]) for name in logged.dictionary.to_pylist()]
        ours = pa.array(names, pa.list_(pa.string()))
        each = pa.ListArray.from_arrays(ours.offsets, ours.values.dictionary_encode())
        each = each.take(logged.indices)
        return pc.list_parent_indices(each).to_numpy(), each.flatten()

    def _identify(self, events: Rows, lines: pa.Array, row: np.ndarray) -> None:
        """An equal line is the same event if it has an id or, in another file, a time."""
        numbered = events.has("step_index") | events.has("call_id")
        if (known := numbered | events.has("ts")).any():
            digest = query("hash(line)", lines)[0].to_numpy()
            events["uid"] = pa.array(digest[row].view(np.int64), mask=~known)
            events["identity"] = np.where(numbered, Identity.RUN, Identity.FILES).astype(np.int8)


class _Picker:
    """Hands each logged value to the first field that claims it, and keeps the rest."""

    def __init__(self, logged: dict[str, pa.Array], size: int, paths: dict[str, list[str]]) -> None:
        self._logged, self._size, self._paths = dict(logged), size, paths
        self._taken: dict[str, np.ndarray] = {}
        self._events = Rows({}, size)
        self._on: dict[tuple[str, ...], np.ndarray] = {}
        self._keys: dict[str, list[str]] = {}
        for key in logged:
            self._keys.setdefault(squash(key), []).append(key)
        self.used: dict[str, list[str]] = {}

    def narrow(self, row: np.ndarray, event: pa.Array) -> None:
        """Go from one row a line to one row an event."""
        if len(row) != self._size or (row != np.arange(len(row))).any():
            self._logged = {key: column.take(row) for key, column in self._logged.items()}
            self._taken = {key: taken[row] for key, taken in self._taken.items()}
        self._size, self._events = len(row), Rows({"event": event}, len(row))

    def pick(self, name: str) -> pa.Array | None:
        keys = [
            k for p in self._paths[name] for k in ([p] if p[0] == "=" else self._keys.get(p, ()))
        ]
        if not keys:
            return None
        on = LOGGED[name].on
        if on and on not in self._on:
            self._on[on] = self._events.is_in("event", *on)
        wanted = self._on[on] if on else np.ones(self._size, bool)
        picked = None
        for key in keys:
            column = self._logged[key] if key in self._logged else pa.repeat(key[1:], self._size)
            # A status that we don't understand is left, and so is listed among the unused fields.
            usable = each_distinct(column, _is_outcome, pa.bool_()) if name == "outcome" else column
            if (takes := wanted & present(usable)).any():
                if np.count_nonzero(takes) < len(column) - column.null_count:
                    column = pc.if_else(takes, column, None)
                picked = column if picked is None else pc.coalesce(picked, column)
                wanted = wanted & ~takes
                self._taken[key] = takes | self._taken.get(key, False)
                self.used.setdefault(name, []).append(key)
        return picked

    def beside(self, wanted: str, taken: str) -> pa.Array:
        """One squashed key's values, as names, in the rows where a field took another's."""
        keys, others = (
            [*self._keys.get(k, ()), *self._keys.get(f"payload.{k}", ())] for k in (wanted, taken)
        )
        rows = np.any([self._taken[key] for key in others if key in self._taken], axis=0)
        if not (keys and rows.any()):
            return pa.nulls(self._size, NAME)
        return values.names(pc.if_else(rows, pc.coalesce(*map(self._logged.get, keys)), None))

    def left(self) -> dict[str, tuple[np.ndarray, pa.Array]]:
        """For each key, the rows where no field took its value, and those values."""
        rows = {
            key: np.flatnonzero(present(column) & ~self._taken.get(key, np.False_))
            for key, column in self._logged.items()
        }
        return {key: (at, self._logged[key].take(at)) for key, at in rows.items() if len(at)}


def _outcomes(events: Rows) -> None:
    """Bring `error`, `outcome` and `success` down to is_error for calls, and success otherwise."""
    if "outcome" in events:
        outcome = events.drop("outcome")
        events.fill("success", values.flags(outcome))
        events.fill("http_status", each_distinct(outcome, _http_status, pa.int64()))
    is_call = events.is_in("event", *TOOL)
    events.fill("is_error", pc.if_else(is_call, pc.invert(events["success"]), None))
    if "error" in events:
        error = events.drop("error")
        failed = each_distinct(error, _says_failure, pa.bool_())
        events.fill("is_error", pc.if_else(is_call, failed, None))
        events.fill("message", each_distinct(error, _error_message, pa.string()))
        events.fill("error_type", each_distinct(error, _error_type, NAME))
    if "http_status" in events:
        status = events.numbers("http_status")
        events.fill("is_error", pc.if_else(is_call & (status >= 100), status >= 400, None))
    if (alarming := events.is_in("level", "ERROR")).any():
        events.fill("is_error", pc.if_else(is_call & alarming, True, None))
        ends = events.is_in("event", "phase_end", "completion")
        events.fill("success", pc.if_else(ends & alarming, False, None))
    events["success"] = pc.if_else(is_call, None, events["success"])
    if "result" in events and (failed := events.is_true("is_error")).any():
        results = pc.if_else(failed, events["result"], None)
        events.fill("message", each_distinct(results, _error_message, pa.string()))


def _http_status(text: str) -> int | None:
    return int(text) if re.fullmatch("[1-5][0-9][0-9]", text) else None


def _is_outcome(text: str) -> bool | None:
    return values.flag(text) is not None or _http_status(text) is not None or None


def _says_failure(error: str) -> bool:
    return error.strip().lower() not in ("", "false", "0", "no", "none", "null", "{}", "[]")


def _error_message(error: str) -> str | None:
    value = _decoded(error)
    if isinstance(value, dict):
        value = value.get("message") or value.get("error") or error
    return None if isinstance(value, int) or not _says_failure(error) else str(value)


def _error_type(error: str) -> str | None:
    value = _decoded(error)
    kind = isinstance(value, dict) and (value.get("type") or value.get("name") or value.get("code"))
    return str(kind)[:80] if kind else None


def _tokens(events: Rows) -> None:
    if "cached_tokens" in events:  # OpenAI's name, and its input count includes them
        inclusive = events.has("cached_tokens") & ~events.has("cache_read_tokens")
        events.fill("cache_read_tokens", events.drop("cached_tokens"))
        events["prompt_tokens"] = choose(
            inclusive & events.has("input_tokens"),
            events["input_tokens"],
            events["prompt_tokens"].cast(pa.int64()),
        )
        events["input_tokens"] = pc.if_else(inclusive, None, events["input_tokens"])
    if "prompt_tokens" in events:
        cached = sum(np.nan_to_num(events.numbers(name)) for name in TOKENS[1:3])
        whole = events.numbers("prompt_tokens")
        # A count smaller than its cached part was never meant to include it.
        uncached = np.where(whole >= cached, whole - cached, whole)
        events.fill("input_tokens", values.counts(pa.array(uncached)))
        events.drop("prompt_tokens")


def _calls(events: Rows) -> None:
    if "command" in events:  # it may be a whole command line, secrets and all
        script = events["command"]
        events.fill("piped", each_distinct(script, lambda s: _shell(s)[1] or None, pa.bool_()))
        events["command"] = each_distinct(script, lambda s: _shell(s)[0], NAME)
    if "args" in events:
        rows = np.flatnonzero(events.has("args") & events.is_in("event", *TOOL))
        calls = events.take(rows)
        facts = map(_call_facts, calls["tool"].to_pylist(), calls["args"].to_pylist())
        place = np.full(len(events), -1)
        place[rows] = np.arange(len(rows))
        names = ("command", "piped", "args_hash")
        found = Rows.from_records(list(facts), names).take(place)
        for name in names:
            events.fill(name, found[name])


def _shell(command: str) -> tuple[str | None, bool | None]:
    return describe("bash", {"command": command})


def _call_facts(tool: str | None, text: str) -> tuple[str | None, bool | None, str]:
    args = _decoded(text)
    if isinstance(args, str) and args.startswith("{"):  # as OpenAI's API gives them
        args = _decoded(args)
    return (*describe(tool or "", args), args_hash(args))


def _flags(events: Rows) -> None:
    events["flag"] = each_distinct(events["flag"], flag_states.snake_case, NAME)
    events["action"] = each_distinct(events["action"], flag_states.action_of, NAME)
    events["snapshot"] = each_distinct(events["snapshot"], flag_states.read_snapshot, NAME)
    if "mutation" in events:
        mutation = events.drop("mutation").dictionary_encode()
        changes = [flag_states.read_mutation(text) for text in mutation.dictionary.to_pylist()]
        names = flag_states.Change._fields
        found = Rows.from_records(changes, names).take(mutation.indices.fill_null(-1).to_numpy())
        for name in names:
            events.fill(name, found[name])
    if (resets := events.is_in("event", "policy_flags_reset")).any():
        events.fill("action", named({"reset": resets}))


def _level(text: str) -> str:
    return _LEVELS.get(text.upper(), text.upper())


def _decoded(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(text)
    return text


def _as_json(text: str) -> str:
    return msgspec.json.encode(text).decode()
