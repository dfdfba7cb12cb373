"""What entered the context before each request, and how many tokens each thing took."""

from typing import NamedTuple

import numpy as np

from episodic_analysis.columnar import Groups, Rows, changes, either, pick, total
from episodic_analysis.tables.context.conversations import Conversations
from episodic_analysis.tables.cost.charges import or_zero, ratio
from episodic_analysis.tables.timeline import Timeline

# Things that enter together lie in this order.
CONTENTS = ("starting context", "summary", "model output", "tool result", "prompt", "attachment")
_START, _SUMMARY, _OUTPUT, _RESULT, _PROMPT, _ATTACHMENT = range(len(CONTENTS))
_CHARS_PER_TOKEN = 2.6  # only for an agent whose own ratio can't be measured
# A model whose context grows by less than its output this often is not sent its reasoning again.
_DROPS_REASONING = 0.1


class Arrivals(NamedTuple):
    """One value for each thing."""

    request: np.ndarray  # the first that held it
    content: np.ndarray  # its place in `CONTENTS`
    row: np.ndarray  # its event; for a result, the call
    chars: np.ndarray

    def take(self, wanted: np.ndarray) -> "Arrivals":
        return Arrivals(*(column[wanted] for column in self))


def arrivals(
    timeline: Timeline, requests: Conversations, calls: Rows, call_rows: np.ndarray
) -> tuple[Arrivals, np.ndarray]:
    """Return the things in the order in which they lie in the context, and their tokens."""
    events = timeline.events
    chars, logged = events.numbers("text_chars"), events.take(requests.rows)
    prompts = np.flatnonzero(timeline.is_("user_message"))
    result_rows, result_chars = _results(timeline, calls, call_rows)
    attached = logged.numbers("attached_chars")
    # What was attached at the start is attached again after a compaction, but is counted there.
    at_start = or_zero(attached)[Groups(requests.is_new).latest(requests.is_new)]
    attached = np.where(requests.begins, attached - at_start, attached)
    begins, compacted = np.flatnonzero(requests.begins), np.flatnonzero(requests.compaction >= 0)
    later, has_attached = np.flatnonzero(~requests.begins), np.flatnonzero(attached > 0)
    summaries = requests.compaction[compacted]
    output_chars = either(logged.numbers("output_chars"), chars[requests.rows])

    def found(content: int, request: np.ndarray, rows: np.ndarray, sizes: np.ndarray) -> Arrivals:
        return Arrivals(request, np.full(len(rows), content), rows, sizes)

    def before_next(content: int, at: np.ndarray, rows: np.ndarray, sizes: np.ndarray) -> Arrivals:
        request = requests.next_request(timeline, at)
        is_sent = ~pick(requests.is_new, request, True)
        is_sent &= at > pick(requests.compaction, request, -1)  # else the summary replaced it
        return found(content, request, rows, sizes).take(is_sent)

    kinds = [
        found(_START, begins, requests.rows[begins], np.zeros(len(begins))),
        found(_SUMMARY, compacted, summaries, chars[summaries]),
        found(_OUTPUT, later, requests.rows[later - 1], output_chars[later - 1]),
        before_next(_RESULT, result_rows, call_rows, result_chars),
        before_next(_PROMPT, prompts, prompts, chars[prompts]),
        found(_ATTACHMENT, has_attached, requests.rows[has_attached], attached[has_attached]),
    ]
    # Growth that no event explains is an attachment of unknown length.
    is_explained = requests.is_new.copy()
    for kind in (kinds[_SUMMARY], *kinds[_RESULT:]):
        is_explained[kind.request] = True
    rest = np.flatnonzero(~is_explained)
    kinds.append(found(_ATTACHMENT, rest, requests.rows[rest], np.full(len(rest), np.nan)))
    things = Arrivals(*map(np.concatenate, zip(*kinds, strict=True)))
    things = things.take(np.argsort(things.request, kind="stable"))
    tokens = _tokens(things, requests, logged)
    return things.take(tokens > 0), tokens[tokens > 0]


def _results(timeline: Timeline, calls: Rows, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the row at which each call's result arrived, and its length.

    The model is sent only what a script prints. The calls inside it share that, up to the length
    of their own results.
    """
    to_response = or_zero(calls.numbers("response_step") - calls.numbers("step"))
    arrived, chars = rows + to_response.astype(int), calls.numbers("text_chars")
    # A result such as a document or a tool's definition takes tokens, but has no text.
    chars = np.where((chars == 0) & calls.is_true("empty", False), np.nan, chars)
    if "parent_call_id" not in calls:
        return arrived, chars
    inner = np.flatnonzero(calls.has("parent_call_id"))
    lanes = timeline.lane[rows].tolist()
    ids = zip(lanes, calls["call_id"].to_pylist(), strict=True)
    places = {key: place for place, key in enumerate(ids)}
    parents = zip(inner.tolist(), calls["parent_call_id"].take(inner).to_pylist(), strict=True)
    script = np.array([places.get((lanes[place], parent), -1) for place, parent in parents])
    inner, script = inner[script >= 0], script[script >= 0]
    chars, own = chars.copy(), or_zero(chars[inner])
    offered = or_zero(total(script, own, len(calls)))
    printed = np.fmin(offered, or_zero(chars))
    chars -= printed
    chars[inner], arrived[inner] = own * or_zero(ratio(printed, offered))[script], arrived[script]
    return arrived, chars


def _tokens(things: Arrivals, requests: Conversations, logged: Rows) -> np.ndarray:
    """Take the last output off each request's growth, and divide the rest by characters."""
    request, count = things.request, len(requests.size)
    is_start, is_output = things.content == _START, things.content == _OUTPUT
    agent = Groups(changes(requests.lane)).ids
    output = np.roll(logged.numbers("output_tokens"), 1)
    has_grown = ~requests.begins & (requests.growth >= 0)
    is_short = has_grown & (requests.growth < output)
    is_usual = np.bincount(agent, is_short) > np.fmax(_DROPS_REASONING * np.bincount(agent), 1)
    is_early = np.roll(logged.is_true("output_is_lower_bound"), 1)
    is_whole = has_grown & (requests.growth >= output) & ~is_early & ~is_usual[agent]
    is_fixed = is_start | (is_output & is_whole[request])

    chars = np.where(is_fixed, 0, things.chars)
    known = np.bincount(request, or_zero(chars), count)
    unknown = np.bincount(request, np.isnan(chars), count)
    grown = requests.growth - np.where(is_whole, output, 0)
    is_sample = has_grown & (unknown == 0)
    measured = ratio(np.bincount(agent, known * is_sample), np.bincount(agent, grown * is_sample))
    chars_per_token = np.where(measured > 0, measured, _CHARS_PER_TOKEN)[agent]

    # Where the context shrank, only their length tells the size of the things that arrived.
    estimate = np.round(known / chars_per_token)
    kept = np.maximum(requests.starting, or_zero(logged.numbers("cache_read_tokens")))
    rest = np.where(has_grown, grown, np.minimum(estimate, requests.size - kept))
    beyond_start = requests.size - requests.starting
    beyond_start = np.where(beyond_start > 0, beyond_start, np.minimum(estimate, requests.size - 1))
    rest = np.where(requests.is_new, 0, np.where(requests.begins, beyond_start, rest))

    # Things of unknown length share what the others' length leaves.
    each_unknown = or_zero(ratio(rest * chars_per_token - known, unknown))
    weight = np.where(np.isnan(chars), each_unknown[request], chars)
    is_weightless = (np.bincount(request, weight, count) == 0)[request]
    weight = np.where(is_weightless, ~is_fixed, np.ceil(weight)).astype(np.int64)
    fixed = np.where(requests.begins, requests.size - rest, output)
    tokens = np.where(is_fixed, fixed[request], _divided(rest, request, weight))
    return tokens.astype(np.int64)


def _divided(amounts: np.ndarray, owner: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Divide each owner's amount by weight, into whole numbers that add up to it."""
    upto = Groups(changes(owner)).running(weight)
    share = (amounts / np.maximum(np.bincount(owner, weight, len(amounts)), 1))[owner]
    parts: np.ndarray = np.round(upto * share) - np.round((upto - weight) * share)
    return parts
