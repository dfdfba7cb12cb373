"""Count once what a log says twice: repeated lines, copied history, and records of one request."""

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import Groups, Rows, changes, null_unless, spread, total
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.readers.parsed import uid_hashes
from episodic_analysis.schema import TOKENS, Identity
from episodic_analysis.tables.events.span_tree import without_spans
from episodic_analysis.tables.events.traces import join_traces

_LARGEST_WINS = (*TOKENS, "cache_write_1h_tokens", "web_searches", "identity")
# These describe the record, where the others describe the event.
_OWN = ("agent", "agent_type", "parent_run_id", "untimed", "copied", "step_index")
_MIN_RANDOM_ID = 16  # a shorter id, such as a gateway's `chatcmpl-1`, can recur


def without_copies(events: Rows) -> tuple[Rows, np.ndarray]:
    """Return the events that remain, in order, and the rows of those that repeated a uid."""
    every = np.arange(len(events))
    into = every.copy()  # the row that each row was merged into
    if "uid" in events:
        _merge_equal_uids(events, into)
    keep = (into == every) & ~_in_a_fuller_log(events)
    events = without_spans(events.take(np.flatnonzero(keep)))
    if "response_id" in events:
        events = _one_record_a_response(events)
    return _outcomes_last(events), np.flatnonzero(~keep)


def _one_record_a_response(events: Rows) -> Rows:
    is_span, run, into = events.has("span_id"), events.codes("run_id"), np.arange(len(events))
    _merge_equal_responses(events, into)
    into = into[into]
    shared = np.flatnonzero(is_span & ~is_span[into])
    return join_traces(events.take(_unmerged(into)), run[shared], run[into[shared]])


def _unmerged(into: np.ndarray) -> np.ndarray:
    return np.flatnonzero(into == np.arange(len(into)))


def shared_ids(events: Rows) -> pa.Table:
    """List the ids that can make two runs share an event. Such runs are derived together."""
    copied = np.flatnonzero((events.numbers("identity") == Identity.LOG) & events.has("uid"))
    requests = np.flatnonzero(events.has("response_id"))
    ids = [events["uid"].take(copied), uid_hashes(events["response_id"].take(requests).to_pylist())]
    runs = events["run_id"].take(np.append(copied, requests))
    return pa.table({"run_id": runs, "uid": pa.concat_arrays(ids)})


def _is_converted(events: Rows) -> np.ndarray:
    return events.is_in("source", *formats_where(lambda traits: traits.is_conversion))


def _outcomes_last(events: Rows) -> Rows:
    """A conversion's outcome ends its run, also where the agent's own log has no times."""
    is_outcome = _is_converted(events) & events.has("ticket")
    if not is_outcome.any():
        return events
    return events.take(np.lexsort((is_outcome, events.codes("run_id"))))


def _in_a_fuller_log(events: Rows) -> np.ndarray:
    """Find the events of conversions and logs without requests, where another log has the run."""
    converted = _is_converted(events)
    lesser = events.is_in("source", *formats_where(lambda traits: not traits.has_requests))
    if not (lesser | converted).any():
        return lesser
    run = events.codes("run_id")
    requests = events.is_in("event", "llm_call") & ~events.has("agent")
    gives_way: np.ndarray = lesser & np.isin(run, run[requests])
    gives_way |= converted & ~events.has("ticket") & np.isin(run, run[requests & ~converted])
    return gives_way


def _merge_equal_uids(events: Rows, into: np.ndarray) -> None:
    if not len(rows := _repeated(events["uid"].fill_null(0).to_numpy())):
        return
    rows = _oldest_first(events, rows)
    uid = spread(events.take(rows).codes("uid"), rows, len(events))  # codes sort faster than hashes
    kind, identity = events.codes("event"), events.numbers("identity")
    # A line that one file holds twice happened twice, so its nth only matches another file's nth.
    lines, equal = _grouped(rows[identity[rows] == Identity.FILES], uid, kind, events.codes("file"))
    nth = spread(equal.position(), lines, len(events), 0)
    variant = _variants(events, rows, uid)
    _merge(events, into, *_grouped(rows, uid, kind, events.codes("run_id"), nth, variant))
    shared = rows[(into[rows] == rows) & (events.numbers("identity")[rows] == Identity.LOG)]
    _merge(events, into, *_grouped(shared, uid, kind))


def _variants(events: Rows, rows: np.ndarray, uid: np.ndarray) -> np.ndarray:
    """Tell apart the events to which a gateway gave one id, by their input count or arguments."""
    identity = events.numbers("identity")[rows]
    unique_ids = uid[rows[identity == Identity.LOG]]
    rows = np.sort(rows[identity != Identity.LOG])
    rows = rows[~np.isin(uid[rows], unique_ids)]
    records = events.take(rows)
    context = np.nansum([records.numbers(name) for name in TOKENS[:3]], axis=0)
    variant = np.where(records.is_in("event", "llm_call"), context, records.codes("args_hash") + 1)
    # A record that has neither joins the next one that does.
    keys = uid[rows], records.codes("event"), records.codes("run_id")
    order, equal = _grouped(np.arange(len(rows))[::-1], *keys)
    filled = equal.fill(np.where(variant > 0, variant, np.nan)[order])
    return spread(np.nan_to_num(filled), rows[order], len(events), 0)


def _merge_equal_responses(events: Rows, into: np.ndarray) -> None:
    """Merge the records of one response, from any span, file or format."""
    calls = events.is_in("event", "llm_call")
    # Where a format has no `response_id`, a request's uid may be that id.
    response = np.where(calls, events["uid"].fill_null(0).to_numpy(), 0)
    named = np.flatnonzero(calls & events.has("response_id"))
    ids = events["response_id"].take(named).to_pylist()
    response[named] = uid_hashes(ids).fill_null(0).to_numpy()
    rows = _repeated(response)
    if not len(rows := rows[np.isin(response[rows], response[named])]):
        return
    # The first record stays, and text is read from its line. So a transcript goes before a span,
    # and a span with text before one without.
    rows = _oldest_first(events, rows)
    rows = rows[np.lexsort((events.is_true("has_text", False)[rows], events.has("span_id")[rows]))]

    # A short id can recur in unrelated runs of one format. Only another format's run matches it.
    short = named[[len(text) < _MIN_RANDOM_ID for text in ids]]
    run, source = events.codes("run_id"), events.codes("source")
    ordered, equal = _grouped(np.intersect1d(rows, short), response, source)
    nth = spread(equal.running(changes(run[ordered], equal.ids)) - 1, ordered, len(events), 0)

    # A different input count under the same id is a new request. One of two records may know
    # nothing of the cache, and then it has either the whole input or only the uncached part.
    fresh, read, written, output = (np.nan_to_num(events.numbers(name)) for name in TOKENS)
    context = fresh + read + written
    ordered, equal = _grouped(rows, response, nth)
    counted = equal.first(context[ordered] > 0)[equal.ids]
    lacking = (context[ordered] == 0) & (counted >= 0)
    context[ordered[lacking]] = context[ordered[counted[lacking]]]
    _merge_requests(events, into, *_grouped(rows, response, nth, context))
    rows = rows[into[rows] == rows]
    ordered, equal = _grouped(rows, response, nth, fresh, output)
    unaware = (read + written)[ordered] == 0
    is_pair = (equal.count(unaware) == 1) & (equal.count(~unaware) == 1)
    _merge_requests(
        events, into, *_grouped(ordered[is_pair[equal.ids]], response, nth, fresh, output)
    )


def _merge_requests(events: Rows, into: np.ndarray, rows: np.ndarray, groups: Groups) -> None:
    """Merge, and take the input count from a record that knows the cache."""
    if len(groups) == len(rows):
        return
    cached = np.nansum([events.numbers(name)[rows] for name in TOKENS[1:3]], axis=0)
    less_aware = rows[cached < groups.reduce(np.maximum, cached)[groups.ids]]
    is_less_aware = spread(np.ones(len(less_aware), bool), less_aware, len(events), False)
    events["input_tokens"] = null_unless(~is_less_aware, events["input_tokens"])
    _merge(events, into, rows, groups)


def _repeated(ids: np.ndarray) -> np.ndarray:
    """Return the rows whose id occurs more than once. 0 stands for no id."""
    ordered = np.sort(ids[ids != 0])
    if changes(ordered).all():
        return np.array([], int)
    order = np.argsort(ids)
    return np.sort(order[(ids[order] != 0) & _has_equal(changes(ids[order]))])


def _has_equal(begins: np.ndarray) -> np.ndarray:
    """Whether each row's group has another row."""
    result: np.ndarray = ~(begins & np.roll(begins, -1))
    return result


def _oldest_first(events: Rows, rows: np.ndarray) -> np.ndarray:
    """Sort by time, then by the age of the run. The main agent comes before a subagent."""
    time = events.numbers("ts")
    runs = Groups(changes(events.codes("run_id")))
    started, ended = runs.reduce(np.fmin, time), runs.reduce(np.fmax, time)
    copied = runs.count(events.is_true("copied"))  # a fork starts with its parent, but is younger
    names = events.ranks("run_id")[runs.starts]
    age = np.lexsort((names, ended, copied, started)).argsort()[runs.ids]
    return rows[np.lexsort((events.has("agent")[rows], age[rows], time[rows]))]


def _grouped(rows: np.ndarray, *keys: np.ndarray) -> tuple[np.ndarray, Groups]:
    rows = rows[np.lexsort([key[rows] for key in keys])]
    return rows, Groups(changes(*(key[rows] for key in keys)))


def _merge(events: Rows, into: np.ndarray, rows: np.ndarray, groups: Groups) -> None:
    """Keep the first of each group, with what the others know."""
    if len(groups) == len(rows):
        return
    begins = changes(groups.ids)
    rows, groups = rows[_has_equal(begins)], Groups(begins[_has_equal(begins)])
    records, first = events.take(rows), groups.repeat(groups.starts)
    is_final = records.has("output_tokens") & ~records.is_true("output_is_lower_bound")
    for name in events.names():
        if name in _OWN:
            continue
        if name in _LARGEST_WINS:
            counts = records.numbers(name)
            if not (counts > np.fmax(counts[first], -1)).any():
                continue
            best = groups.first(counts == groups.repeat(groups.reduce(np.fmax, counts)))
        elif name == "output_is_lower_bound":
            best = groups.first(is_final)
        elif name in ("output_chars", "text_chars"):
            _add_up_chars(events, name, rows, groups)
            continue
        elif ((known := records.has(name)) > known[first]).any():
            best = groups.first(known)
        else:
            continue
        _take_from(events, name, rows, groups, best)
    into[rows] = rows[first]


def _take_from(events: Rows, name: str, rows: np.ndarray, groups: Groups, best: np.ndarray) -> None:
    """Give each group's first row the value of its `best` row."""
    if (better := best > groups.starts).any():
        source = np.arange(len(events))
        source[rows[groups.starts[better]]] = rows[best[better]]
        events[name] = events[name].take(source)


def _add_up_chars(events: Rows, name: str, rows: np.ndarray, groups: Groups) -> None:
    """A response has a line for each block. Lines of equal length are taken to be copies."""
    chars = events.numbers(name).copy()
    lengths = chars[rows]
    lengths = lengths[np.argsort(groups.ids * 2.0**32 + np.fmin(lengths, 2**32 - 1))]
    distinct = np.where(changes(groups.ids, lengths), lengths, np.nan)
    is_response = events.is_in("event", "llm_call")[rows[groups.starts]]
    sums, longest = total(groups.ids, distinct, len(groups)), groups.reduce(np.fmax, lengths)
    chars[rows[groups.starts]] = np.where(is_response, sums, longest)
    events[name] = chars
