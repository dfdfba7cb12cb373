"""The findings about one run: its flags, errors and other trouble, and its last reply."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.display.words import compact, count, listing, plain, usd
from episodic_analysis.run import divergence
from episodic_analysis.run.divergence import called
from episodic_analysis.run.steps import texts_of
from episodic_analysis.selection.quiet_faults import FAULTS, quiet_faults
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.selection.stops import stops_of
from episodic_analysis.tables.loops import MIN_LOOP_REPEATS
from episodic_analysis.tables.status import UNSUCCESSFUL

Row = dict[str, Any]

_PLACE = ["step", "phase", "turn", "file", "line"]
_LOOPS_SHOWN = 5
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
        quote = plain(quote, 400) if quote else None
        return cls(row["step"], phase, row["turn"], kind, plain(finding), quote, file, row["line"])


def findings(run: RunRows, ending: Finding | None) -> list[Finding]:
    """The ending, then flags, then all other trouble in step order, then the last reply.

    A divergence comes first if it says more than the ending does.
    """
    others = pc.field("step") != (ending.step if ending else 0)
    trouble = [
        *_failures(_distinct_errors(run, ending).filter(others)),
        *_stops(run),
        *_quiet_faults(run),
        *_loops(run.rows("tool_calls")),
        *_other_trouble(run, others),
        *_compactions(run),
    ]
    first = [ending] if ending else []
    if (found := divergence.comparison_of(run)) and found["step"] is not None:
        diverged = Finding.at(
            _event(run, found["step"]), "divergence", divergence.describe(run, found)
        )
        if divergence.leads(run, found):
            first.insert(0, diverged)
        else:
            trouble.append(diverged)
    trouble.sort(key=lambda finding: finding.step)
    return [*first, *_flags(run), *trouble, *_reply(run)]


def _event(run: RunRows, step: int) -> Row:
    row: Row = run.rows("events").slice(step - 1, 1).select(_PLACE).to_pylist()[0]
    return row


def events_of(run: RunRows, *kinds: str) -> pa.Table:
    return run.rows("events").filter(pc.field("event").isin(kinds))


def ceiling(event: Row) -> str:
    cap = "" if event["cap_usd"] is None else f" of {usd(event['cap_usd'])}"
    spent = "" if event["spend_usd"] is None else f", with {usd(event['spend_usd'])} spent"
    return f"the cost ceiling{cap} was hit{spent}"


def fault(error: Row) -> str:
    """What went wrong, leaving out what the error's own message says."""
    kind = {"api_error": "an API error"}.get(error["error_type"], error["error_type"])
    status = error["http_status"] and f"HTTP {error['http_status']}"
    if error["tool"] or error["event"] != "error":
        how = [part for part in (kind, status) if part and part not in (error["message"] or "")]
        failed = f"{called(error)} failed"
        return f"{failed} with {', '.join(how)}" if how else failed
    occurred = f"{kind or 'an error'} occurred"
    return f"{occurred} ({status})" if status else occurred


def _again(times: int, last_step: int) -> str:
    return f" ({count(times)} times, up to step {last_step})" if times > 1 else ""


def _flags(run: RunRows) -> Iterator[Finding]:
    changes = run.rows("flags")
    calls = run.rows("tool_calls").select([*_PLACE, "tool", "command"])
    causes = calls.filter(pc.is_in(calls["step"], changes["trigger_step"])).to_pylist()
    triggers = {call["step"]: call for call in causes}
    cleared: dict[str, Row] = {}
    sets = []
    for change in reversed(changes.to_pylist()):
        if change["action"] == "set":
            sets.append((change, cleared.get(change["flag"])))
        else:
            cleared[change["flag"]] = change
    for change, end in reversed(sets):
        how = f"set by {change['set_by']}" if change["set_by"] else "set"
        how = f"already {how}, though not in this run" if change["leaked"] else how
        result = f"{end['action']} at step {end['step']}" if end else "never cleared"
        yield Finding.at(change, "flag", f"{change['flag']} {how}, {result}", change["reason"])
        if call := triggers.get(change["trigger_step"]):
            sentence = f"triggered by a call to {called(call)}"
            if change["trigger_inferred"]:
                sentence = f"nearest earlier tool call: {called(call)}"
                sentence += " (inferred: the log records no link)"
            yield Finding.at(call, "trigger", sentence)


def _distinct_errors(run: RunRows, ending: Finding | None) -> pa.Table:
    """One row per fault, without a failed call whose message the ending already quotes."""
    errors = run.rows("errors")
    wanted = ~pc.coalesce(pc.field("is_duplicate"), False)
    if ending and ending.step == run.about["end_step"]:
        [last] = errors.filter(pc.field("step") == ending.step).to_pylist()
        for call in errors.filter(pc.field("step") == (last["trigger_step"] or 0)).to_pylist():
            if (call["message"] or "") in (last["message"] or ""):
                wanted &= pc.field("step") != call["step"]
    return errors.filter(wanted)


def _first_of_each(rows: pa.Table, keys: list[str]) -> Iterator[tuple[Row, str]]:
    """The first row of each group, and words that say how often it occurred again."""
    groups = rows.group_by(keys).aggregate([("step", how) for how in ("min", "max", "count")])
    firsts = rows.filter(pc.is_in(rows["step"], groups["step_min"]))
    groups = groups.sort_by("step_min").select(["step_count", "step_max"])
    for first, group in zip(firsts.to_pylist(), groups.to_pylist(), strict=True):
        yield first, _again(group["step_count"], group["step_max"])


def _failures(errors: pa.Table) -> Iterator[Finding]:
    for error, again in _first_of_each(errors, ["tool", "command", "signature", "recovered"]):
        text = fault(error) + again
        if error["recovered"]:
            yield Finding.at(error, "recovered", f"{text}, recovered", error["message"])
        else:
            yield Finding.at(error, "error", f"{text}, not recovered", error["message"])


def _stops(run: RunRows) -> Iterator[Finding]:
    """Each stop by a person, with what they said. Refusals without words are grouped by tool."""
    refused = run.rows("tool_calls").filter(pc.field("outcome") == "refused")
    for stop in stops_of(run):
        if stop["kind"] == "refused":
            if not stop["said"]:
                continue
            kind, sentence = "refusal", f"{called(stop)} was refused"
            refused = refused.filter(pc.field("step") != stop["step"])
        else:
            kind, sentence = "interruption", "a person interrupted"
            sentence += f" after a call to {called(stop)}" if stop["tool"] else ""
        yield Finding.at(_event(run, stop["step"]), kind, sentence, stop["said"])
    for call, again in _first_of_each(refused, ["tool", "command"]):
        yield Finding.at(call, "refusal", f"{called(call)} was refused{again}")


def _quiet_faults(run: RunRows) -> Iterator[Finding]:
    """In an unsuccessful run, the faults that are not already findings as errors or loops."""
    if run.about["status"] not in UNSUCCESSFUL or not _has_quiet_signs(run):
        return
    faults = quiet_faults(run.log.origin, run.id)
    # Many commands print nothing when they work.
    is_normal = (faults.fault == "empty") & (faults.command.notnull() | faults.recovered)
    shown = faults.filter(faults.fault != "loop", ~faults.failed, ~is_normal)
    rows = shown.order_by("step").to_pyarrow()
    for found, again in _first_of_each(rows, ["fault", "tool", "command"]):
        sentence = FAULTS[found["fault"]].format(called(found)) + again
        yield Finding.at(_event(run, found["step"]), "quiet_fault", sentence)


def _has_quiet_signs(run: RunRows) -> bool:
    """Most runs have none, and the query for their faults is slow to build."""
    is_flagged = pc.field("rejected").is_valid() | (pc.field("outcome") == "no_match")
    calls = run.rows("tool_calls").filter(
        is_flagged | pc.field("reports_error") | pc.field("empty")
    )
    return bool(len(calls) or run.rows("llm_calls")["abnormal_stop"].drop_null())


def _loops(calls: pa.Table) -> Iterator[Finding]:
    """The longest loops, with one finding for each distinct call."""
    loops = calls.filter(pc.field("repeats") >= MIN_LOOP_REPEATS)
    longest: dict[tuple[Any, ...], Row] = {}
    for call in loops.sort_by([("repeats", "descending"), ("step", "ascending")]).to_pylist():
        longest.setdefault((call["agent"], call["tool"], call["args_hash"]), call)
    for call in list(longest.values())[:_LOOPS_SHOWN]:
        again = _again(call["repeats"], call["last_repeat_step"])
        yield Finding.at(call, "repeat", f"{called(call)} repeated with the same arguments{again}")


def _other_trouble(run: RunRows, wanted: pc.Expression) -> Iterator[Finding]:
    event, failed = pc.field("event"), ~pc.field("success")
    of_subagent = pc.field("agent").is_valid()
    events = events_of(run, "cost_ceiling", "evaluation", "completion").filter(wanted)
    for kind, chosen, describe in (
        ("ceiling", event == "cost_ceiling", ceiling),
        ("evaluation", failed & (event == "evaluation"), lambda _: "an evaluation failed"),
        ("subagent", failed & (event == "completion") & of_subagent, lambda _: "a subagent failed"),
    ):
        if len(found := events.filter(chosen)):
            first = found.slice(0, 1).to_pylist()[0]
            sentence = describe(first) + _again(len(found), found["step"][-1].as_py())
            yield Finding.at(first, kind, sentence, first["message"])


def _compactions(run: RunRows) -> Iterator[Finding]:
    if len(found := events_of(run, "compaction")):
        sentence, saved = "context compacted", found["tokens_saved"]
        if len(found) > 1:
            sentence += f" at steps {listing(found['step'].to_pylist(), 4)}"
        if (total := pc.sum(saved).as_py()) is not None:
            amount = f"at least {compact(total)}" if saved.null_count else compact(total)
            sentence += f", saving {amount} tokens"
        yield Finding.at(found.slice(0, 1).to_pylist()[0], "compaction", sentence)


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
