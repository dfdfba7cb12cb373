"""One row a run. Its status is added later by `status`, which needs to see every run."""

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import (
    NAME,
    Groups,
    Rows,
    changes,
    choose,
    either,
    equal,
    named,
    pick,
    spread,
    total,
)
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.schema import FLAG
from episodic_analysis.tables.columns import COLUMNS
from episodic_analysis.tables.cost.spend import Ledger
from episodic_analysis.tables.phases import count_turns
from episodic_analysis.tables.timeline import Timeline

# The table's own columns, and the facts that `status` reads.
RUN_TYPES = (
    COLUMNS["runs"]
    | dict.fromkeys(("source", "last_phase", "failed_phase", "file"), NAME)
    | dict.fromkeys(("success", "completed", "inside_phase", "made_up_id", "has_flags"), pa.bool_())
)
_WORK = ("llm_call", "tool_call", "tool_response", "user_message")
_FLAG_COLUMNS = {"forced_draft": "force_draft", "pr_blocked": "block_pr_creation"}

Located = tuple[Rows, np.ndarray]  # a table, and the event or run that each row belongs to


def runs(
    timeline: Timeline, ledger: Ledger, calls: Located, attempts: Located, flags: Located
) -> Rows:
    events, groups = timeline.events, timeline.runs
    found = events.take(groups.first(timeline.leading))
    completion = groups.last(timeline.is_("completion") & timeline.main)
    found["success"], found["completed"] = events.take(completion)["success"], completion >= 0
    found["steps"] = groups.ends - groups.starts
    unlogged = found.is_in("source", *formats_where(lambda traits: not traits.has_requests))
    found["llm_calls"] = pa.array(groups.count(timeline.is_("llm_call")), mask=unlogged)
    requests = timeline.is_("llm_call") & timeline.leading & events.has("model")
    found["main_model"] = events.take(groups.last(requests))["model"]
    found["hit_ceiling"] = groups.count(timeline.is_("cost_ceiling")) > 0
    _add_times(found, timeline)
    _add_calls(found, timeline, *calls)
    _add_phases(found, timeline, completion, *attempts)
    _add_turns(found, timeline, completion, *attempts)
    _add_flags(found, timeline, *flags)
    _add_cost(found, ledger, *attempts)
    return found


def labels(timeline: Timeline) -> pa.Table:
    """One row a run and label. The first value wins, and the main agent's before a subagent's."""
    events = timeline.events
    rows = np.flatnonzero(events.has("labels"))
    rows = rows[np.argsort(~timeline.main[rows], kind="stable")]
    code = events.take(rows).codes("labels")
    rows = rows[changes(timeline.runs.ids[rows], code)]
    labelled = events.take(rows)
    texts = labelled["labels"].dictionary_encode()
    decoded = [list(msgspec.json.decode(text).items()) for text in texts.dictionary.to_pylist()]
    pairs = pa.array(decoded, pa.list_(pa.struct({"key": pa.string(), "value": pa.string()})))
    pairs = pairs.take(texts.indices)
    run = labelled["run_id"].take(pc.list_parent_indices(pairs)).cast(pa.string())
    every = pa.table([run, *pairs.flatten().flatten()], ["run_id", "key", "value"])
    first = every.group_by(["run_id", "key"], use_threads=False).aggregate([("value", "first")])
    return first.rename_columns(every.column_names)


def _logs_run_events(found: Rows) -> np.ndarray:
    return found.is_in("source", *formats_where(lambda traits: traits.logs_run_events))


def _add_times(found: Rows, timeline: Timeline) -> None:
    events, groups = timeline.events, timeline.runs
    # A reset closes one run but is logged when the next begins.
    time = np.where(events.is_in("action", "reset"), np.nan, timeline.time)
    started, ended = groups.reduce(np.fmin, time), groups.reduce(np.fmax, time)
    found["started_at"], found["ended_at"] = started, ended
    earliest = groups.first(time == started[groups.ids])
    found["day"] = events.take(np.where(earliest < 0, groups.starts, earliest))["day"]
    active = np.where(groups.count(~np.isnan(time)) > 1, ended - started, np.nan)
    # Without the parent's log, nothing shows that the run was active between its subagents.
    starts_subagent = timeline.is_("user_message") & timeline.leading & ~timeline.main
    if (waited := events.is_true("waited") | starts_subagent).any():
        timed, elapsed = timeline.elapsed()
        waits = np.where(waited[timed], elapsed, 0)
        active -= np.bincount(groups.ids[timed], waits, len(groups))
    if "untimed" in events:  # if only the start of its last request is known, a run's end is not
        is_last = timeline.is_("llm_call") & events.is_true("untimed") & (time == ended[groups.ids])
        active[groups.count(is_last) > 0] = np.nan
    completions = np.flatnonzero(timeline.is_("completion") & timeline.main)
    logged = events.take(completions).numbers("duration_ms")
    found["active_ms"] = either(total(groups.ids[completions], logged, len(groups)), active / 1000)


def _add_cost(found: Rows, ledger: Ledger, attempts: Rows, run: np.ndarray) -> None:
    found["cost_usd"] = total(ledger.run, ledger.cost, len(found))
    found["unpriced_calls"] = np.bincount(ledger.run[ledger.unpriced], minlength=len(found))
    # An unfinished phase with no cost is a gap, unless the run's requests show that it did nothing.
    costless = ~attempts.has("cost_usd") & attempts.is_in("status", "unfinished")
    costless &= attempts.has("turns") | (found.numbers("llm_calls") == 0)[run]
    has_costless = np.bincount(run[costless], minlength=len(found)) > 0
    found["cost_gap"] = ledger.run_gaps(len(found))
    found.fill("cost_gap", named({"an unfinished phase without a cost": has_costless}))
    found["cost_complete"] = found.has("cost_usd") & ~found.has("cost_gap")


def _add_calls(found: Rows, timeline: Timeline, calls: Rows, rows: np.ndarray) -> None:
    groups = timeline.runs
    run = groups.ids[rows]
    found["tool_calls"] = number = np.bincount(run, minlength=len(groups))
    failed = np.where(calls.has("outcome"), calls.is_in("outcome", "failed"), np.nan)
    failures = total(run, failed, len(groups))
    found["tool_errors"] = np.where(number == 0, 0, failures)
    # Not counted: a warm-up (no main agent and no tool call), or a run with only a flag reset.
    is_work = ~timeline.events.is_in("action", "reset")
    transcript = ~_logs_run_events(found)
    is_work &= timeline.is_(*_WORK, "completion", "error") | ~transcript[groups.ids]
    # A background helper with no parent has its run's id as its `agent`.
    by_helper = calls.has("agent")
    if by_helper.any():
        by_helper = equal(calls["agent"], calls["run_id"])
    has_calls = np.bincount(run[~by_helper], minlength=len(groups)) > 0
    found["counted"] = (groups.count(timeline.main & is_work) > 0) | has_calls


def _add_phases(
    found: Rows, timeline: Timeline, completion: np.ndarray, attempts: Rows, run: np.ndarray
) -> None:
    events, groups = timeline.events, timeline.runs
    works = timeline.is_(*_WORK, "phase_start", "phase_end", "cost_ceiling") & timeline.main
    last = pick(timeline.attempt, groups.last(works & (timeline.attempt >= 0)), -1)
    found["last_phase"] = attempts.take(last)["phase"]
    inside = attempts.take(last).is_in("status", "unfinished") & (completion < 0)
    found["inside_phase"] = inside
    failed = np.flatnonzero(attempts.is_true("is_last") & attempts.is_in("status", "failed"))
    failed = failed[np.argsort(-attempts.numbers("step")[failed], kind="stable")]
    found["failed_phase"] = attempts.take(spread(failed, run[failed], len(groups)))["phase"]

    shows_ending = timeline.is_(*_WORK, "completion") | events.has("ending")
    final = events.take(groups.last(shows_ending & timeline.leading))
    episodic, phased = _logs_run_events(found), last >= 0
    ended = attempts.take(last).has("ended_at") | attempts.take(last).is_in(
        "status", "succeeded", "failed"
    )
    has_start = groups.count(timeline.is_("run_start")) > 0
    inferred = named({
        "finished": final.is_in("event", "completion") | (episodic & ((completion >= 0) | ended)),
        "cut_off": inside | (episodic & has_start & ~phased) | (~episodic & final.has("event")),
    })  # fmt: skip
    found["ending"] = choose(final.has("ending"), final["ending"], inferred)


def _add_turns(
    found: Rows, timeline: Timeline, completion: np.ndarray, attempts: Rows, run: np.ndarray
) -> None:
    events, groups = timeline.events, timeline.runs
    turns = either(
        events.take(completion).numbers("turns"), total(run, attempts.numbers("turns"), len(groups))
    )
    if np.isnan(turns).any():
        turns = either(turns, count_turns(timeline, groups, np.arange(len(events))))
    # Without its parent's log, a run's turns are its subagents' requests.
    requests = groups.count(timeline.is_("llm_call") & timeline.leading & ~timeline.main)
    found["turns"] = either(turns, np.where(requests > 0, requests, np.nan))


def _add_flags(found: Rows, timeline: Timeline, flags: Rows, rows: np.ndarray) -> None:
    groups = timeline.runs
    found["has_flags"] = groups.count(timeline.is_(*FLAG)) > 0
    # A reset after the run's work only cleans up for the next run, so the flag still applied.
    last_work = groups.last(timeline.is_("llm_call", "tool_call", "phase_start"))
    in_time = ~flags.is_in("action", "reset") | (rows < last_work[groups.ids[rows]])
    changed = Groups(changes(groups.ids[rows]))
    for column, flag in _FLAG_COLUMNS.items():
        final = flags.take(changed.last(flags.is_in("flag", flag) & in_time)).is_in("action", "set")
        found[column] = spread(final, groups.ids[rows][changed.starts], len(groups), False)
