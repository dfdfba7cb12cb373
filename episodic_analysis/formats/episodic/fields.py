"""From the fields as logged to those of an event: outcomes, calls, flags and levels."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import (
    EVENT_TYPES,
    NAME,
    Rows,
    named,
    null_unless,
    present,
    scatter,
    to_arrow,
    typed,
)
from episodic_analysis.formats.episodic import flag_states
from episodic_analysis.readers import values
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.schema import TOOL
from episodic_analysis.text.arguments import args_hash
from episodic_analysis.text.commands import describe, describe_logged
from episodic_analysis.text.json_text import decode_json
from episodic_analysis.text.places import target

# The numbers are those of Node's pino and bunyan.
_LEVELS = {
    "TRACE": "DEBUG",
    "10": "DEBUG",
    "20": "DEBUG",
    "30": "INFO",
    "40": "WARN",
    "WARNING": "WARN",
    "50": "ERROR",
    "60": "ERROR",
    "FATAL": "ERROR",
    "CRITICAL": "ERROR",
}
# The outcomes of a tool call that are neither success nor failure.
_CALL_OUTCOMES = {
    "refused": "refused",
    "denied": "refused",
    "cancelled": "cancelled",
    "canceled": "cancelled",
    "no_match": "no_match",
    "paused": "paused",
}


def normalise(events: Rows) -> None:
    events["level"] = each_distinct(events["level"], _level, NAME)
    _outcomes(events)
    _calls(events)
    _flags(events)


def is_outcome(text: str) -> bool | None:
    """True for a status that is understood. Any other is listed among the unused fields."""
    known = values.flag(text) is not None or _http_status(text) or _call_outcome(text)
    return True if known else None


def _call_outcome(text: str) -> str | None:
    return _CALL_OUTCOMES.get(text.strip().lower())


def _outcomes(events: Rows) -> None:
    """Reduce `error`, `outcome` and `success` to is_error for calls, and to success otherwise."""
    is_call = events.is_in("event", *TOOL)
    if "outcome" in events:
        outcome = events.drop("outcome")
        events.fill("success", values.flags(outcome))
        events.fill("http_status", each_distinct(outcome, _http_status, pa.int64()))
        events["outcome"] = each_distinct(null_unless(is_call, outcome), _call_outcome, NAME)
    events.fill("is_error", null_unless(is_call, pc.invert(events["success"])))
    if "error" in events:
        error = events.drop("error")
        failed = each_distinct(error, _says_failure, pa.bool_())
        events.fill("is_error", null_unless(is_call, failed))
        events.fill("message", each_distinct(error, _error_message, pa.string()))
        events.fill("error_type", each_distinct(error, _error_type, NAME))
    if "http_status" in events:
        status = events.numbers("http_status")
        events.fill("is_error", to_arrow(status >= 400, is_call & (status >= 100)))
    if "exit_code" in events:
        status = events.numbers("exit_code")
        events.fill("is_error", to_arrow(status != 0, is_call & ~np.isnan(status)))
    if (at_error_level := events.is_in("level", "ERROR")).any():
        events.fill("is_error", to_arrow(at_error_level, is_call & at_error_level))
        ends = events.is_in("event", "phase_end", "completion")
        events.fill("success", to_arrow(~at_error_level, ends & at_error_level))
    events["success"] = null_unless(~is_call, events["success"])
    if "result" in events and (failed := events.is_true("is_error")).any():
        results = null_unless(failed, events["result"])
        events.fill("message", each_distinct(results, _error_message, pa.string()))


def _http_status(text: str) -> int | None:
    return int(text) if re.fullmatch("[1-5][0-9][0-9]", text) else None


def _says_failure(error: str) -> bool:
    return error.strip().lower() not in ("", "false", "0", "no", "none", "null", "{}", "[]")


def _error_message(error: str) -> str | None:
    value = decode_json(error)
    if isinstance(value, dict):
        value = value.get("message") or value.get("error") or error
    return None if isinstance(value, int) or not _says_failure(error) else str(value)


def _error_type(error: str) -> str | None:
    value = decode_json(error)
    kind = isinstance(value, dict) and (value.get("type") or value.get("name") or value.get("code"))
    return str(kind)[:80] if kind else None


def _calls(events: Rows) -> None:
    if "command" in events:  # it may be a whole command line, secrets and all
        _fill_from(events, events.drop("command"), _describe_script, ("command", "piped"))
    if "args" in events:
        rows = np.flatnonzero(events.has("args") & events.is_in("event", *TOOL))
        calls = events.take(rows)
        facts = map(_call_facts, calls["tool"].to_pylist(), calls["args"].to_pylist())
        names = ("command", "piped", "args_hash", "target")
        _fill_rows(events, rows, Rows.from_records(list(facts), names))


def _fill_from(
    events: Rows, texts: pa.Array, read: Callable[[str], Sequence[object]], names: Sequence[str]
) -> None:
    """Fill several fields with what `read` makes of each distinct text."""
    rows = np.flatnonzero(present(texts))
    distinct = texts.take(rows).dictionary_encode()
    found = Rows.from_records([read(text) for text in distinct.dictionary.to_pylist()], names)
    _fill_rows(events, rows, found.take(distinct.indices.to_numpy()))


def _fill_rows(events: Rows, rows: np.ndarray, found: Rows) -> None:
    for name in found.names():
        events.fill(name, scatter(typed(found[name], EVENT_TYPES[name]), rows, len(events)))


def _describe_script(script: str) -> tuple[str | None, bool | None]:
    command, piped = describe_logged(script)
    return command, piped or None


def _call_facts(tool: str | None, text: str) -> tuple[str | None, bool | None, str, str | None]:
    args = decode_json(text)
    if isinstance(args, str) and args.startswith("{"):  # as OpenAI's API gives them
        args = decode_json(args)
    command, piped = describe(tool or "", args)
    return command, piped, args_hash(args), target(tool or "", args)


def _flags(events: Rows) -> None:
    events["flag"] = each_distinct(events["flag"], flag_states.snake_case, NAME)
    events["action"] = each_distinct(events["action"], flag_states.action_of, NAME)
    events["snapshot"] = each_distinct(events["snapshot"], flag_states.read_snapshot, NAME)
    if "mutation" in events:
        mutations = events.drop("mutation")
        _fill_from(events, mutations, flag_states.read_mutation, flag_states.Change._fields)
    if (resets := events.is_in("event", "policy_flags_reset")).any():
        events.fill("action", named({"reset": resets}))


def _level(text: str) -> str:
    return _LEVELS.get(text.upper(), text.upper())
