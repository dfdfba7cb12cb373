"""Identical tool calls, made again and again with nothing new in between."""

import ibis
from ibis import _

from episodic_analysis.log import Log

_WAITING_TOOL = "wait|poll|sleep|watch|status|progress|stdin|bashoutput|taskoutput"
_WAITING_COMMAND = r"\b(sleep|wait|watch)\b"
_POLLING_SECONDS = 30
# `command` leaves out the sleep of `sleep 5; gh run view`, but the call's duration has it.
_SLEEPING_MS = 2000
_SLOW_BY_NATURE = "test|build|lint"


def repeated_calls(log: Log) -> ibis.Table:
    """One row a run that repeated a call: the most `repeats`, their `tool`, and the first's place.

    Anything new, such as another edit or a person's message, ends a stretch of repeats, so a cycle
    of several old calls is a loop and rerunning the tests after each edit is not. Nor is polling:
    its longest stretch is `polls`, and a run that only polls has no `repeats`.
    """
    calls = log.tool_calls.select(
        "run_id",
        "agent",
        "step",
        "tool",
        "command",
        "args_hash",
        "is_error",
        "started_at",
        "duration_ms",
    )
    blanks = {name: ibis.null(calls[name].type()) for name in calls.columns[3:]}
    messages = log.events.filter(_.event == "user_message").select(*calls.columns[:3], **blanks)
    steps = calls.union(messages)
    first = _.step.min().over(ibis.window(group_by=["run_id", "agent", "tool", "args_hash"]))
    steps = steps.mutate(new=(_.args_hash.isnull() | (_.step == first)).ifelse(1, 0))
    so_far = ibis.cumulative_window(group_by=["run_id", "agent"], order_by="step")
    stretch = ["run_id", "agent", "stretch"]
    repeats = (
        steps.mutate(stretch=_.new.sum().over(so_far))
        .group_by([*stretch, "tool", "args_hash"])
        .aggregate(
            repeats=_.count(),
            step=_.step.min(),
            command=_.command.max(),
            shell_ms=_.duration_ms.mean(where=~_.command.re_search(_SLOW_BY_NATURE)),
            failures=_.count(where=_.is_error),
            seconds=_.started_at.max().epoch_seconds() - _.started_at.min().epoch_seconds(),
        )
        .filter(_.repeats > 1)
    )
    waits = _.tool.lower().re_search(_WAITING_TOOL) | _.command.re_search(_WAITING_COMMAND)
    slow = (_.seconds >= _POLLING_SECONDS * (_.repeats - 1)) | (_.shell_ms >= _SLEEPING_MS)
    paced = (slow & (_.failures * 2 < _.repeats)).fill_null(False)
    waiting = waits.ifelse(1, 0).max().over(ibis.window(group_by=stretch)) == 1
    repeats = repeats.mutate(polling=waiting | paced).mutate(
        repeats=_.polling.ifelse(None, _.repeats), polls=_.polling.ifelse(_.repeats, None)
    )
    longest = ibis.window(group_by="run_id", order_by=[_.repeats.fill_null(0).desc(), _.step])
    worst = repeats.mutate(
        place=ibis.row_number().over(longest),
        polls=_.polls.max().over(ibis.window(group_by="run_id")),
    ).filter(_.place == 0)
    places = log.tool_calls.select("run_id", "step", "file", "line")
    return worst.join(places, ["run_id", "step"]).select(
        "run_id", "repeats", "polls", "tool", "command", "file", "line"
    )
