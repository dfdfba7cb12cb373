"""Error events and failed calls, and whether the run recovered from each."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import (
    Groups,
    Rows,
    choose,
    find,
    first_seen,
    joint_codes,
    pick,
    spread,
)
from episodic_analysis.tables.timeline import Timeline
from episodic_analysis.text.messages import says_nothing

_FROM_CALL = (
    "tool",
    "command",
    "refused",
    "level",
    "error_type",
    "http_status",
    "message",
    "signature",
)
_EXCEPTION = re.compile(r"\w+(Error|Exception):")
_NO_MESSAGE = "no message"
# These usually work, so that a later `git diff` says nothing about a failed `git diff --check`.
_DEPEND_ON_ARGUMENTS = ("git diff", "diff", "cmp")


def errors(timeline: Timeline, calls: Rows, call_rows: np.ndarray, attempts: Rows) -> Rows:
    events = timeline.events
    failed = calls.is_in("outcome", "failed")
    rows = np.sort(np.r_[call_rows[failed], np.flatnonzero(timeline.is_("error"))])
    found = events.take(rows)
    if not len(rows):
        return found
    call_at = spread(np.arange(len(call_rows)), call_rows, len(events))
    is_call = call_at[rows] >= 0
    trigger = np.where(is_call, rows, timeline.linked_rows(rows))
    call = pick(call_at, trigger, -1)
    own, cause = calls.take(np.where(is_call, call, -1)), calls.take(call)
    for name in _FROM_CALL:
        found[name] = choose(is_call, own[name], found[name])
    for name in ("tool", "command"):
        found.fill(name, cause[name])
    for name in ("args_hash", "target"):
        found[name] = cause[name]
    found["trigger_step"] = events.take(trigger)["step"]
    found["signature"] = _full_signatures(found)
    name_silent_errors(found)
    mark_duplicates(found)
    retried, tool_worked = _later_successes(timeline, found, rows, calls, call_rows)
    found["retry_worked"] = retried
    found["recovered"] = retried | _went_on(timeline, found, rows, attempts, tool_worked)
    return found


def name_silent_errors(found: Rows) -> None:
    """Put the command or tool before a signature that says nothing, such as a bare exit code."""
    distinct = found["signature"].dictionary_encode().dictionary.to_pylist()
    silent = [text for text in distinct if text == _NO_MESSAGE or says_nothing(text)]
    source = choose(found.has("command"), found["command"], found["tool"]).cast(pa.string())
    both = pc.binary_join_element_wise(source, found["signature"].cast(pa.string()), ": ")
    wanted = found.is_in("signature", *silent) & (found.has("command") | found.has("tool"))
    found["signature"] = choose(wanted, both, found["signature"])


def mark_duplicates(found: Rows) -> None:
    """A failed call and the error events that link to it are one fault.

    The call stands for them, unless it has no message.
    """
    step, trigger = found.numbers("step"), np.nan_to_num(found.numbers("trigger_step"))
    offset = found.codes("run_id") * (max(step.max(initial=0), trigger.max(initial=0)) + 1)
    is_event = found.is_in("event", "error")
    call = find(np.where(is_event, -2, offset + step), offset + trigger)
    call = np.where(is_event, call, -1)
    has_event = np.bincount(call[call >= 0], minlength=len(found)) > 0
    has_message = found.has("message")
    found["is_duplicate"] = pick(has_message, call, False) | (has_event & ~has_message)


def _later_successes(
    timeline: Timeline, found: Rows, rows: np.ndarray, calls: Rows, call_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether the same call, command or target later worked, and whether its tool did at all."""
    answered = calls.has("response_step") | calls.has("duration_ms")
    answered &= ~calls.has("outcome") & ~calls.is_true("is_error")
    works = calls.is_in("outcome", "ok", "no_match") | answered
    run = timeline.runs.ids
    works = np.flatnonzero(works & np.isin(run[call_rows], run[rows]))
    worked, later = calls.take(works), call_rows[works]

    def matches(key: np.ndarray) -> np.ndarray:
        return _occurs_later(key[: len(later)], later, key[len(later) :], rows)

    tool = first_seen(run[np.r_[later, rows]], joint_codes(worked["tool"], found["tool"]))
    # One shell tool runs everything, so a later `ls` says nothing about a failed `go test`.
    tool_worked = found.has("tool") & ~found.has("command") & matches(tool)
    result = np.zeros(len(rows), bool)
    described = np.zeros(len(rows), bool)
    for name in ("args_hash", "command", "target"):
        if name in found:
            detail, comparable = joint_codes(worked[name], found[name]), found.has(name)
            if name == "command":
                comparable = comparable & ~found.is_in("command", *_DEPEND_ON_ARGUMENTS)
            result |= comparable & matches(tool * (detail.max() + 2) + detail)
            described |= found.has(name)
    # Where the log says nothing of a call but its tool, that tool is all there is to compare.
    result |= tool_worked & ~described

    if (is_api_error := found.is_in("error_type", "api_error")).any():
        requests, lane = np.flatnonzero(timeline.is_("llm_call")), timeline.lane
        result |= is_api_error & _occurs_later(lane[requests], requests, lane[rows], rows)
    return result, tool_worked


def _went_on(
    timeline: Timeline, found: Rows, rows: np.ndarray, attempts: Rows, tool_worked: np.ndarray
) -> np.ndarray:
    """Whether the run, the phase or the tool succeeded. In a failed run, a call needs a retry."""
    events, runs = timeline.events, timeline.runs
    is_last = attempts.is_true("is_last")
    tries = Groups(np.roll(is_last, 1))
    succeeded = attempts.is_in("status", "succeeded")
    succeeded |= succeeded[tries.ends - 1][tries.ids]
    completion = events.take(runs.last(timeline.is_("completion") & timeline.main))
    failed_phase = pick(is_last & attempts.is_in("status", "failed"), timeline.attempt, False)
    run_failed = completion.is_true("success", False) | (runs.count(failed_phase) > 0)
    needs_retry = run_failed[runs.ids[rows]] & found.has("tool")
    went_on = (pick(succeeded, timeline.attempt[rows], False) | tool_worked) & ~needs_retry
    result: np.ndarray = went_on | completion.is_true("success")[runs.ids[rows]]
    return result


def _occurs_later(
    keys: np.ndarray, rows: np.ndarray, wanted: np.ndarray, after: np.ndarray
) -> np.ndarray:
    """Whether each wanted key is among `keys` at a row past its own."""
    order = np.argsort(keys, kind="stable")
    last = pick(order, np.searchsorted(keys[order], wanted, "right") - 1, -1)
    result: np.ndarray = (pick(keys, last, -1) == wanted) & (pick(rows, last, -1) > after)
    return result


def _full_signatures(found: Rows) -> pa.Array:
    """The message's signature, with the exception and the HTTP status where it leaves them out."""
    parts = [
        found[name].cast(pa.string()).fill_null("")
        for name in ("error_type", "http_status", "signature")
    ]
    combined = pc.binary_join_element_wise(*parts, "\0").dictionary_encode()
    signatures = []
    for kind, status, text in (item.split("\0", 2) for item in combined.dictionary.to_pylist()):
        named = kind in text or _EXCEPTION.match(text)  # a wrapper's type adds nothing to that
        lead = ["" if named else kind, "" if status in text else f"HTTP {status}"]
        signatures.append(": ".join(filter(None, [*lead, text])) or _NO_MESSAGE)
    return pa.array(signatures).dictionary_encode().take(combined.indices)
