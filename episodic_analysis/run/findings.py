"""What is worth knowing about one run: its flags, the trouble on the way, and its last reply."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.display.words import compact, count, listing, plain, usd
from episodic_analysis.run.steps import texts_of
from episodic_analysis.selection.run_rows import RunRows

Row = dict[str, Any]

_PLACE = ["step", "phase", "turn", "file", "line"]
_REPEATS = 3
_LOOPS_TOLD = 5
_REPLIES_SEARCHED = 20


class Finding(NamedTuple):
    step: int
    phase: str | None
    turn: int | None
    kind: str
    finding: str
    quote: str | None
    file: str
    line: int

    @classmethod
    def at(cls, row: Row, kind: str, finding: str, quote: Any = None) -> "Finding":
        phase, file = row["phase"] and plain(row["phase"], 60), plain(row["file"])
        said = plain(quote, 400) if quote else None
        return cls(row["step"], phase, row["turn"], kind, plain(finding), said, file, row["line"])


def findings(run: RunRows, ending: Finding | None) -> list[Finding]:
    """The ending, then flags, then all other trouble in step order, then the last reply."""
    others = pc.field("step") != (ending.step if ending else 0)
    trouble = [
        *_failures(_told_once(run.rows("errors"), ending).filter(others)),
        *_repeats(run.rows("tool_calls")),
        *_setbacks(run, others),
        *_compactions(run),
    ]
    trouble.sort(key=lambda finding: finding.step)
    return [*([ending] if ending else []), *_flags(run), *trouble, *_reply(run)]


def events_of(run: RunRows, *kinds: str) -> pa.Table:
    return run.rows("events").filter(pc.field("event").isin(kinds))


def name_of(call: Any) -> str:
    """A call's tool, with what it ran."""
    tool = plain(call["tool"] or "an unnamed tool", 60)
    return f"{tool} ({plain(call['command'], 60)})" if call["command"] else tool


def ceiling(event: Row) -> str:
    cap = "" if event["cap_usd"] is None else f" of {usd(event['cap_usd'])}"
    spent = "" if event["spend_usd"] is None else f", with {usd(event['spend_usd'])} spent"
    return f"the cost ceiling{cap} was hit{spent}"


def fault(error: Row) -> str:
    """What went wrong, leaving out what the error's own message says."""
    if error["refused"]:
        return f"{name_of(error)} was refused"
    kind = {"api_error": "an API error"}.get(error["error_type"], error["error_type"])
    status = error["http_status"] and f"HTTP {error['http_status']}"
    if error["tool"] or error["event"] != "error":
        how = [part for part in (kind, status) if part and part not in (error["message"] or "")]
        return f"{name_of(error)} failed" + f" with {', '.join(how)}" * bool(how)
    return f"{kind or 'an error'} occurred" + f" ({status})" * bool(status)


def _again(times: int, last_step: int) -> str:
    return f" ({count(times)} times, up to step {last_step})" * (times > 1)


def _flags(run: RunRows) -> Iterator[Finding]:
    changes = run.rows("flags")
    calls = run.rows("tool_calls").select([*_PLACE, "tool", "command"])
    causes = calls.filter(pc.is_in(calls["step"], changes["trigger_step"])).to_pylist()
    triggers = {call["step"]: call for call in causes}
    undone: dict[str, Row] = {}
    sets = []
    for change in reversed(changes.to_pylist()):
        if change["action"] == "set":
            sets.append((change, undone.get(change["flag"])))
        else:
            undone[change["flag"]] = change
    for change, end in reversed(sets):
        how = f"set by {change['set_by']}" if change["set_by"] else "set"
        how = f"already {how}, though not in this run" if change["leaked"] else how
        fate = f"{end['action']} at step {end['step']}" if end else "never cleared"
        yield Finding.at(change, "flag", f"{change['flag']} {how}, {fate}", change["reason"])
        if call := triggers.get(change["trigger_step"]):
            said = f"triggered by a call to {name_of(call)}"
            if change["trigger_inferred"]:
                said = f"nearest earlier tool call: {name_of(call)}"
                said += " (inferred: the log records no link)"
            yield Finding.at(call, "trigger", said)


def _told_once(errors: pa.Table, ending: Finding | None) -> pa.Table:
    """Of a failed call and an error event that links to it, keep the one that tells more."""
    raised = pc.field("event") == "error"
    events = errors.filter(raised & pc.field("trigger_step").is_valid())
    causes = errors.filter(~raised & pc.field("step").isin(events["trigger_step"]))
    calls = {call["step"]: call for call in causes.to_pylist() if not call["refused"]}
    twice = []
    for event in events.to_pylist():
        if call := calls.get(event["trigger_step"]):
            if ending and ending.step == event["step"]:  # told anyway; the call may add a cause
                twice += [call["step"]] * ((call["message"] or "") in (event["message"] or ""))
            else:
                twice.append((event if call["message"] else call)["step"])
    return errors.filter(~pc.field("step").isin(pa.array(twice, pa.int64())))


def _failures(errors: pa.Table) -> Iterator[Finding]:
    """One finding for each kind of error, at its first step."""
    keys = ["tool", "command", "signature", "refused", "recovered"]
    kinds = errors.group_by(keys).aggregate([("step", how) for how in ("min", "max", "count")])
    firsts = errors.filter(pc.is_in(errors["step"], kinds["step_min"]))
    kinds = kinds.sort_by("step_min").select(["step_count", "step_max"])
    for error, kind in zip(firsts.to_pylist(), kinds.to_pylist(), strict=True):
        said = fault(error) + _again(kind["step_count"], kind["step_max"])
        if error["refused"]:
            yield Finding.at(error, "refusal", said)
        elif error["recovered"]:
            yield Finding.at(error, "recovered", f"{said}, recovered", error["message"])
        else:
            yield Finding.at(error, "error", f"{said}, not recovered", error["message"])


def _repeats(calls: pa.Table) -> Iterator[Finding]:
    """Identical calls with no new one between: running the tests after each edit is no loop."""
    keys = ["agent", "tool", "args_hash"]
    codes = pd.DataFrame({key: calls[key].to_pandas().factorize()[0] for key in keys})
    new = ~codes.duplicated() | (codes["args_hash"] < 0)
    if (~new).sum() < _REPEATS - 1:
        return
    codes = codes.assign(stretch=new.groupby(codes["agent"]).cumsum()).reset_index()
    loops = codes.groupby([*keys, "stretch"])["index"].agg(["size", "min", "max"])
    loops = loops[loops["size"] >= _REPEATS].sort_values(["size", "min"], ascending=[False, True])
    for times, first, last in loops.groupby(keys).head(1).head(_LOOPS_TOLD).to_numpy().tolist():
        call = calls.slice(first, 1).to_pylist()[0]
        said = f"{name_of(call)} repeated with the same arguments"
        yield Finding.at(call, "repeat", said + _again(times, calls["step"][last].as_py()))


def _setbacks(run: RunRows, wanted: pc.Expression) -> Iterator[Finding]:
    event, failed = pc.field("event"), ~pc.field("success")
    of_subagent = pc.field("agent").is_valid()
    events = events_of(run, "cost_ceiling", "evaluation", "completion").filter(wanted)
    for kind, chosen, say in (
        ("ceiling", event == "cost_ceiling", ceiling),
        ("evaluation", failed & (event == "evaluation"), lambda _: "an evaluation failed"),
        ("subagent", failed & (event == "completion") & of_subagent, lambda _: "a subagent failed"),
    ):
        if len(found := events.filter(chosen)):
            first = found.slice(0, 1).to_pylist()[0]
            said = say(first) + _again(len(found), found["step"][-1].as_py())
            yield Finding.at(first, kind, said, first["message"])


def _compactions(run: RunRows) -> Iterator[Finding]:
    if len(found := events_of(run, "compaction")):
        said, saved = "context compacted", found["tokens_saved"]
        said += f" at steps {listing(found['step'].to_pylist(), 4)}" * (len(found) > 1)
        if (total := pc.sum(saved).as_py()) is not None:
            said += f", saving {'at least ' * (saved.null_count > 0)}{compact(total)} tokens"
        yield Finding.at(found.slice(0, 1).to_pylist()[0], "compaction", said)


def _reply(run: RunRows) -> Iterator[Finding]:
    if run.about["status"] == "succeeded":
        return
    events = run.rows("events")
    own = pc.and_(pc.equal(events["event"], "llm_call"), events["agent"].is_null())
    last = events.take(pc.indices_nonzero(own)[-_REPLIES_SEARCHED:][::-1])
    for row, text in zip(last.select(_PLACE).to_pylist(), texts_of(run, last), strict=True):
        if "note" in text:
            yield Finding.at(row, "reply", "the model's last reply can't be read", text["note"])
            return
        if text.get("reply"):
            yield Finding.at(row, "reply", "the model's last reply", text["reply"])
            return
