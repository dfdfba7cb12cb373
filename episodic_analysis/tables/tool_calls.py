"""Tool calls, each joined to its response: how it turned out, and how long it took."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import Rows, choose, either, named, pick, to_arrow
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.tables.loops import add_repeats
from episodic_analysis.tables.pairing import response_rows
from episodic_analysis.tables.timeline import Timeline
from episodic_analysis.text.messages import exit_code_in, is_shell_error

_FROM_RESPONSE = (
    "is_error",
    "refused",
    "outcome",
    "exit_code",
    "http_status",
    "truncated",
    "empty",
    "reports_error",
    "rejected",
    "acts",
    "text_chars",
    "message",
    "signature",
    "error_type",
    "level",
)
_FROM_CALL = ("tool", "command", "piped", "call_id", "parent_call_id", "args_hash", "target")
# For these commands, exit status 1 is an answer: nothing was found, or the files differ.
_SEARCHES = ("grep", "egrep", "fgrep", "zgrep", "rg", "ag", "ack", "git grep", "pgrep", "findstr")
_COMPARISONS = ("diff", "cmp", "git diff")


def tool_calls(timeline: Timeline) -> tuple[Rows, np.ndarray]:
    """Return the calls, and the row of each. A response that has no call counts as a call."""
    events = timeline.events
    is_call, is_response = timeline.is_("tool_call"), timeline.is_("tool_response")
    response = np.full(len(events), -1)
    if is_response.any():
        response = response_rows(timeline, is_call | is_response, is_response)
        is_response[response[response >= 0]] = False
    rows = np.flatnonzero(is_call | is_response)
    response = response[rows]
    calls = events.take(rows)
    calls["started_at"] = calls["ts"]
    gap = np.full(len(rows), np.nan)
    if (response >= 0).any():
        responses = events.take(response)
        _join(calls, responses)
        gap = (pick(timeline.time, response) - timeline.time[rows]) / 1000
        gap[(gap < 0) | calls.is_true("untimed") | responses.is_true("untimed")] = np.nan
    add_outcomes(calls)
    _add_durations(calls, rows, gap, timeline)
    add_repeats(calls, rows, events)
    return calls, rows


def _join(calls: Rows, responses: Rows) -> None:
    for name in (*_FROM_RESPONSE, "duration_ms"):
        responses.fill(name, calls[name])
        calls[name] = responses[name]
    linked = calls.has("call_id") & responses.has("call_id")
    calls["pair_inferred"] = pc.if_else(responses.has("step"), ~linked, None)
    for name in (*_FROM_CALL, "limit_ms"):
        calls.fill(name, responses[name])
    calls["response_step"] = responses["step"]


def add_outcomes(calls: Rows) -> None:
    """Fill `outcome` where the format gave none."""
    calls.fill("exit_code", each_distinct(calls["message"], exit_code_in, pa.int64()))
    exit_code = calls.numbers("exit_code")
    no_match = (exit_code == 1) & calls.is_in("command", *_SEARCHES, *_COMPARISONS)
    # In `cd missing && grep x`, it is not the search that exits with 1.
    suspects = np.flatnonzero(no_match & calls.has("message"))
    messages = calls.take(suspects).values("message")
    no_match[suspects] = [not is_shell_error(message) for message in messages]
    exited = ~calls.has("is_error") & ~np.isnan(exit_code)
    derived = named(
        {
            "refused": calls.is_true("refused"),
            "no_match": no_match,
            "failed": calls.is_true("is_error") | (exited & (exit_code != 0)),
            "ok": calls.is_true("is_error", False) | exited,
        }
    )
    given = calls.has("outcome") & ~(calls.is_in("outcome", "failed") & no_match)
    calls["outcome"] = choose(given, calls["outcome"], derived) if given.any() else derived
    if (refused := calls.is_in("outcome", "refused")).any():
        # "No" to a question, or a plan sent back for changes, is an answer and not a refusal.
        answered = refused & (calls.numbers("limit_ms") == 0)
        calls["outcome"] = choose(answered, named({"ok": answered}), calls["outcome"])
        calls["refused"] = pc.if_else(refused, ~answered, calls["refused"])
    if "parent_call_id" in calls:
        calls["outcome"] = pc.if_else(_failed_through_inner_call(calls), None, calls["outcome"])


def _failed_through_inner_call(calls: Rows) -> np.ndarray:
    """A script that fails because a call inside it failed is not a second failure."""
    failed = calls.is_in("outcome", "failed")
    failures = calls.take(np.flatnonzero(failed))
    runs = failures.values("run_id")
    parents = set(zip(runs, failures["parent_call_id"].to_pylist(), strict=True))
    own = zip(runs, failures["call_id"].to_pylist(), strict=True)
    failed[failed] = [call[1] is not None and call in parents for call in own]
    return failed


def _add_durations(calls: Rows, rows: np.ndarray, gap: np.ndarray, timeline: Timeline) -> None:
    """A logged duration, else the gap to the response. A wait for a person is no duration."""
    logged = calls.numbers("duration_ms")
    limit = np.where(calls.is_in("outcome", "refused", "paused"), 0, calls.numbers("limit_ms"))
    waited = gap > np.where(logged > limit, logged + limit, limit)
    duration = either(logged, np.where(waited, np.nan, gap))
    if waited.any():
        working = (gap <= limit) & ~waited
        response = rows + np.nan_to_num(calls.numbers("response_step") - calls.numbers("step"))
        response = response.astype(int)
        idle = timeline.mark_waits(rows[waited], response[waited], rows[working], response[working])
        # A call with no limit, such as one that runs a subagent, may hold other calls' waits.
        inside = np.where(np.isnan(limit) & (gap > 0), idle[response] - idle[rows], 0)
        duration = np.where(inside > 0, np.minimum(duration, gap - inside), duration)
    calls["duration_ms"] = duration
    calls["duration_is_gap"] = to_arrow(np.isnan(logged), ~np.isnan(duration))
