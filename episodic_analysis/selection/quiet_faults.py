"""Faults that raise nothing: empty results, reported errors, rejected calls, loops, cut replies."""

import ibis

from episodic_analysis.selection.origin import Origin
from episodic_analysis.tables.loops import MIN_LOOP_REPEATS

# Each fault in words. Where a call has two, the first here is named.
FAULTS = {
    "unknown_tool": "call to a tool that does not exist",
    "invalid_arguments": "invalid arguments to {}",
    "reports_error": "error reported in the result of {}",
    "empty": "empty result from {}",
    "loop": "loop on {}",
    "cut_off": "reply cut off",
    "refused": "reply refused by the model",
    "broken": "reply broken off",
}
_COLUMNS = ("run_id", "step", "tool", "command", "fault", "failed")


def quiet_faults(origin: Origin, run_id: str | None = None) -> ibis.Table:
    """One row a fault of one run or of all that were loaded. The log's text is not needed.

    `recovered` says that the same tool or command later gave a proper result, or the model a whole
    reply. `failed` says that the call is also an error. A tool that never returns anything, such as
    a notepad, has no empty results.
    """
    calls, replies = origin.table("tool_calls"), origin.table("llm_calls")
    tools = calls.filter(~calls.empty.fill_null(False)).select("tool").distinct()
    answering = tools.tool.to_pyarrow().drop_null().to_pylist()
    if run_id is not None:
        calls, replies = (table.filter(table.run_id == run_id) for table in (calls, replies))
    failed = (calls.outcome == "failed").fill_null(False)
    ran = calls.outcome.isnull() | (calls.outcome == "ok")
    fault = ibis.cases(
        (calls.rejected.isin(list(FAULTS)), calls.rejected),
        (calls.reports_error, "reports_error"),
        (calls.empty & ran & calls.tool.isin(answering), "empty"),
        (calls.outcome == "no_match", "empty"),
    )
    is_faulty = calls.rejected.notnull() | calls.reports_error | calls.empty
    is_faulty = (is_faulty | (calls.outcome == "no_match")).fill_null(False)
    results = _with_recovered(
        calls.filter(is_faulty).mutate(fault=fault, failed=failed),
        calls.filter(ran & ~is_faulty),
        ["tool", "command"],
    )
    loops = calls.filter(calls.repeats >= MIN_LOOP_REPEATS)
    loops = loops.mutate(fault=ibis.literal("loop"), failed=failed, recovered=False)
    nothing = ibis.null("string")
    stopped = replies.filter(replies.abnormal_stop.notnull())
    stopped = _with_recovered(
        stopped.mutate(tool=nothing, command=nothing, fault=stopped.abnormal_stop, failed=False),
        replies.filter(replies.abnormal_stop.isnull()),
        ["agent"],
    )
    found = ibis.union(results, loops.select(*_COLUMNS, "recovered"), stopped)
    return found.filter(found.fault.isin(list(FAULTS)))


def _with_recovered(faulty: ibis.Table, proper: ibis.Table, same: list[str]) -> ibis.Table:
    """Add whether each fault was followed by a proper row of its run, with the `same` values."""
    faulty = faulty.select(*dict.fromkeys([*_COLUMNS, *same]))
    proper = proper.filter(proper.run_id.isin(faulty.run_id))
    last = proper.group_by("run_id", *same).aggregate(last_proper=proper.step.max())
    matches = [faulty[name].identical_to(last[name]) for name in same]
    joined = faulty.left_join(last, ["run_id", *matches])
    return joined.select(*_COLUMNS, recovered=(joined.last_proper > joined.step).fill_null(False))
