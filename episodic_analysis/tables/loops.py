"""Loops: identical tool calls, made again and again with nothing new in between."""

import numpy as np
import pyarrow.compute as pc

from episodic_analysis.columnar import Groups, Rows, changes, first_seen, order_by, pick, spread
from episodic_analysis.tables.events.ordering import lanes

MIN_LOOP_REPEATS = 5  # a call and three retries are an ordinary policy
_WAITING_TOOL = "(?i)wait|poll|sleep|watch|status|progress|stdin|bashoutput|taskoutput"
_WAITING_COMMAND = r"\b(sleep|wait|watch)\b"
_POLLING_SECONDS = 30
# `command` leaves out the sleep of `sleep 5; gh run view`, but the call's duration includes it.
_SLEEPING_MS = 2000
_SLOW_COMMAND = "test|build|lint"


def add_repeats(calls: Rows, rows: np.ndarray, events: Rows) -> None:
    """On the first call of each series, set `repeats` or `polls`, and `last_repeat_step`.

    `rows` are the calls' rows in `events`. A new call or a person's message ends a series. So a
    cycle of several old calls is a loop, and running the tests again after each edit is not.
    """
    if "args_hash" not in calls or not len(calls):
        return
    lane = lanes(events)
    order = order_by(lane[rows])
    identity = first_seen(
        lane[rows[order]], calls.codes("tool")[order], calls.codes("args_hash")[order]
    )
    is_new = identity > np.maximum.accumulate(np.r_[-1, identity[:-1]])
    is_new |= ~calls.has("args_hash")[order]
    if is_new.all():
        return
    message = _count_by_agent(events.is_in("event", "user_message"), lane, rows[order])
    stretch = np.cumsum(is_new | changes(message))
    _include_first_round(stretch, identity, is_new, message)
    # Only a stretch of several calls can hold a repeat.
    several = np.flatnonzero(np.bincount(stretch)[stretch] > 1)
    several = several[np.lexsort((identity[several], stretch[several]))]
    series = Groups(changes(stretch[several], identity[several]))
    members = order[several]
    repeated = calls.take(members)
    times = series.count(~_in_previous_batch(repeated, rows[members], series, events, lane))
    polling = _is_polling(repeated, series, stretch[several][series.starts])
    first = members[series.starts]
    for name, values, wanted in (
        ("repeats", times, ~polling),
        ("polls", times, polling),
        ("last_repeat_step", repeated.numbers("step")[series.ends - 1], True),
    ):
        values = np.where(wanted & (times > 1), values, np.nan)
        calls[name] = spread(values, first, len(calls), np.nan)


def _include_first_round(
    stretch: np.ndarray, identity: np.ndarray, is_new: np.ndarray, message: np.ndarray
) -> None:
    """In the cycle `a b a b`, the stretch begins at `b`, the last new call. Move it back to `a`."""
    stretches = Groups(changes(stretch))
    is_long = (stretches.ends - stretches.starts > 2) & is_new[stretches.starts]
    for start, end in zip(stretches.starts[is_long], stretches.ends[is_long], strict=True):
        repeated = set(identity[start + 1 : end].tolist())
        first = start
        while (
            first > 0
            and identity[first] in repeated
            and identity[first - 1] in repeated
            and is_new[first - 1]
            and message[first - 1] == message[start]
        ):
            first -= 1
        stretch[first:start] = stretch[start]


def _count_by_agent(mask: np.ndarray, lane: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, how many of its agent's events so far meet `mask`."""
    marked = np.flatnonzero(mask)
    keys, first = np.sort(lane[marked] * len(lane) + marked), lane[rows] * len(lane)
    counts: np.ndarray = np.searchsorted(keys, first + rows, "right") - np.searchsorted(keys, first)
    return counts


def _in_previous_batch(
    calls: Rows, rows: np.ndarray, series: Groups, events: Rows, lane: np.ndarray
) -> np.ndarray:
    """Whether a call was made together with the equal call before it, and so is no repeat."""
    previous = np.where(series.position() > 0, np.arange(len(calls)) - 1, -1)
    request = _count_by_agent(events.is_in("event", "llm_call"), lane, rows)
    turn = np.nan_to_num(calls.numbers("turn"))
    same_request = (request > 0) & ~changes(series.ids, request, turn)
    # Code that tries again after a failure does so without asking the model.
    retried = pick(calls.is_in("outcome", "failed"), previous, False)
    overlaps = pick(calls.numbers("response_step"), previous) > calls.numbers("step")
    result: np.ndarray = overlaps | (same_request & ~retried)
    return result


def _is_polling(calls: Rows, series: Groups, stretch: np.ndarray) -> np.ndarray:
    """Polling is slow and mostly works, or alternates with a call that waits."""
    size = series.ends - series.starts
    waits = _matches(calls, "tool", _WAITING_TOOL) | _matches(calls, "command", _WAITING_COMMAND)
    waiting = np.isin(stretch, stretch[waits[series.starts] & (size > 1)])
    time = calls.numbers("started_at")
    seconds = (series.reduce(np.fmax, time) - series.reduce(np.fmin, time)) / 1e6
    duration = calls.numbers("duration_ms")
    timed = calls.has("command") & ~_matches(calls, "command", _SLOW_COMMAND) & ~np.isnan(duration)
    total_ms = series.reduce(np.add, np.where(timed, duration, 0))
    sleeps = total_ms >= _SLEEPING_MS * np.maximum(series.count(timed), 1)
    slow = (seconds >= _POLLING_SECONDS * (size - 1)) | sleeps
    result: np.ndarray = waiting | (
        slow & (series.count(calls.is_in("outcome", "failed")) * 2 < size)
    )
    return result


def _matches(calls: Rows, name: str, pattern: str) -> np.ndarray:
    distinct = calls[name].dictionary_encode().dictionary
    matching = distinct.filter(pc.match_substring_regex(distinct, pattern))
    return calls.is_in(name, *matching.to_pylist())
