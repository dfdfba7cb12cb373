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
_PLACE = ("run_id", "step", "phase", "turn", "file", "line")


def quiet_faults(origin: Origin, run_id: str | None = None) -> ibis.Table:
    """One row a fault of one run or of all that were loaded. The log's text is not needed.

    `recovered` says that the same tool or command later gave a proper result, or the model a whole
    reply. `failed` says that the call is also an error. A tool that never returns anything, such as
    a notepad, has no empty results.
    """
    calls, replies = origin.table("tool_calls"), origin.table("llm_calls")
    answering = calls.filter(~calls.empty.fill_null(False)).select("tool").distinct()
    if run_id is not None:
        calls, replies = (table.filter(table.run_id == run_id) for table in (calls, replies))
    failed = (calls.outcome == "failed").fill_null(False)
    ran = calls.outcome.isnull() | (calls.outcome == "ok")
    fault = ibis.cases(
        (calls.rejected.isin(list(FAULTS)), calls.rejected),
        (calls.reports_error, "reports_error"),
        (calls.empty & ran & calls.tool.isin(answering.tool), "empty"),
        (calls.outcome == "no_match", "empty"),
    )
    results = calls.select(
        *_PLACE, "tool", "command", fault=fault, failed=failed, proper=ran & fault.isnull()
    )
    loops = calls.select(
        *_PLACE, "tool", "command", fault=ibis.literal("loop"), failed=failed, recovered=False
    ).semi_join(calls.filter(calls.repeats >= MIN_LOOP_REPEATS), ["run_id", "step"])
    nothing = ibis.null("string")
    replies = replies.filter(replies.abnormal_stop.fill_null("") != "abandoned").select(
        *_PLACE,
        tool=nothing,
        command=nothing,
        fault=replies.abnormal_stop,
        failed=False,
        proper=replies.abnormal_stop.isnull(),
    )
    return ibis.union(_faulty(results), loops, _faulty(replies))


def _faulty(rows: ibis.Table) -> ibis.Table:
    """Keep the rows that have a fault, and add whether a proper one followed."""
    rows = rows.mutate(source=rows.tool.fill_null("") + " " + rows.command.fill_null(""))
    faulty = rows.filter(rows.fault.isin(list(FAULTS)))
    proper = rows.filter(rows.proper, rows.run_id.isin(faulty.run_id))
    last = proper.group_by("run_id", "source").aggregate(last_proper=proper.step.max())
    joined = faulty.left_join(last, ["run_id", "source"])
    recovered = (joined.last_proper > joined.step).fill_null(False)
    return joined.select(*_PLACE, "tool", "command", "fault", "failed", recovered=recovered)
