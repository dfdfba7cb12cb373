"""From a run of any format to a replay: masked, episodic lines, up to the cut."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate, takewhile
from typing import Any

import msgspec

from episodic_analysis.formats.registry import traits_of
from episodic_analysis.replay.calls import Line
from episodic_analysis.replay.cuts import find_cut
from episodic_analysis.replay.messages import system_prompt
from episodic_analysis.replay.replay import Replay
from episodic_analysis.replay.saved import Header
from episodic_analysis.replay.script import Pending
from episodic_analysis.schema import FIELDS
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.text.masking import mask_value

_LOGGED = [name for name, field in FIELDS.items() if field.kind not in ("internal", "text")]


def extract(
    run: RunRows, turn: int | None = None, phase: str | None = None, step: int | None = None
) -> Replay:
    """Keep what came before the cut. Turns and phases end with the responses to their calls."""
    events: list[Line] = run.rows("events").to_pylist()
    calls: list[Line] = run.rows("tool_calls").to_pylist()
    cut, cut_at = find_cut(events, turn, phase, step) or (None, None)
    end = len(events) if cut is None else cut - 1
    straddling = [call for call in calls if call["step"] <= end < (call["response_step"] or 0)]
    late = sorted(call["response_step"] for call in straddling) if step is None else []
    pending = [] if step is None else straddling + _rest_of_turn(calls, end)

    steps = [*range(1, end + 1), *late]
    wanted = sorted({*steps, *(call["step"] for call in pending)})
    texts = run.log.origin.texts([events[step - 1] for step in wanted])
    ids = _own_ids(events)
    lines = {s: _line(events[s - 1], text, ids) for s, text in zip(wanted, texts, strict=True)}
    _pair(lines, calls)
    about = run.about
    is_transcript = traits_of(about["source"]).has_all_replies
    # An archive without its key, or whose prompts have expired, holds none of a transcript's words.
    has_words = is_transcript and any("prompt" in text or "reply" in text for text in texts)
    _price(lines, run, has_words)
    _keep_cost_gaps(lines, run)
    _keep_system_prompt(lines, events, run)
    if all(event["step_index"] is None for event in events):
        for number, line in lines.items():
            line["step_index"] = number
    for line in lines.values():
        if line["event"] == "run_start" and "parent_run_id" not in line:
            line |= {n: about[n] for n in run.log.labels if about[n] is not None} | line

    masked = {number: mask_value(line) for number, line in lines.items()}
    inherited, absent_parent = _inherited(run, events)
    header = Header(
        inherited=mask_value(inherited),
        absent_parent=mask_value(absent_parent),
        cut=cut,
        cut_at=mask_value(cut_at),
        delegated=mask_value([ids[agent] for agent in _delegated(events, calls, is_transcript)]),
        pending=[
            Pending(call["step"], mask_value(call["tool"]), masked[call["step"]].get("args"))
            for call in pending
        ],
    )
    log, own = run.log, {"run_id": mask_value(run.id)}
    kept = [masked[step] for step in steps] or [{"event": "run_start"} | own]
    if _has_requests_after_total(events[:end]):
        kept.append({"event": "usage_total", "step_index": len(events) + 1} | own)
    return Replay(
        kept,
        header,
        lambda: (log.origin.root / name for name in log.files.file.to_pyarrow().to_pylist()),
    )


def _inherited(run: RunRows, events: list[Line]) -> tuple[list[Line], str | None]:
    """Return the history that a fork continues, and the id of any ancestor that is not loaded."""
    origin, seen = run.log.origin, {run.id}
    history: list[Line] = []
    limit = math.inf
    while start := next((e for e in events if e["forked_from"] and e["agent"] is None), None):
        parent = start["forked_from"]
        if parent in seen or start["ordinal"] is None:
            break
        seen.add(parent)
        limit = min(limit, start["ordinal"])
        has_copy = any(e["ordinal"] is not None and e["ordinal"] < start["ordinal"] for e in events)
        events = origin.rows("events", parent).sort_by("step").to_pylist()
        if not events:
            return history, None if has_copy else parent
        main = [e for e in events if e["agent"] is None and e["ordinal"] is not None]
        shared = [event for event in main if event["ordinal"] < limit]
        texts = origin.texts(shared)
        lines = {e["step"]: _line(e, text, {}) for e, text in zip(shared, texts, strict=True)}
        _pair(lines, origin.rows("tool_calls", parent).to_pylist())
        history = [*lines.values(), *history]
    return history, None


def _line(event: Line, text: dict[str, Any], ids: dict[str, str]) -> Line:
    line = {name: event[name] for name in _LOGGED if event.get(name) is not None}
    if event["agent"] is not None:
        line |= {"run_id": ids[event["agent"]], "parent_run_id": event["run_id"]}
    if "ts" in line:
        line["ts"] = line["ts"].isoformat()
    if "snapshot" in line:
        line["snapshot"] = msgspec.json.decode(line["snapshot"])
    if "args" in text:
        line.pop("args_hash", None)  # it was taken before masking, and could give a secret away
    extra = msgspec.json.decode(event["extra"] or "{}")
    extra.pop("replay", None)  # the header's name
    return line | {name: value for name, value in extra.items() if name not in line} | text


def _own_ids(events: list[Line]) -> dict[str, str]:
    """A run id for each subagent. A transcript's names, such as `advisor`, recur in other runs."""
    named = {e["agent"]: f"{e['run_id']}/{e['agent']}" for e in events if e["agent"] is not None}
    return named | {e["agent"]: e["agent"] for e in events if e["agent"] and e["parent_run_id"]}


def _pair(lines: dict[int, Line], calls: list[Line]) -> None:
    """Give each call and its response an id that no other call has, and what they share."""
    uses = Counter(call["call_id"] for call in calls)
    for call in calls:
        if line := lines.get(call["step"]):
            response = lines.get(call["response_step"])
            if call["call_id"] or response:
                unique = call["call_id"] and uses[call["call_id"]] == 1
                line["call_id"] = call["call_id"] if unique else f"step-{call['step']}"
            if response:
                shared = {name: call[name] for name in ("tool", "duration_ms")}
                response |= {name: value for name, value in shared.items() if value is not None}
                response["call_id"] = line["call_id"]
                if call["duration_ms"] is None:  # the gap between the two would be taken for one
                    response.pop("ts", None)


def _price(lines: dict[int, Line], run: RunRows, has_words: bool) -> None:
    """Prices depend on more than a line can say, such as fast mode or the user's own rates."""
    for request in run.rows("llm_calls").to_pylist():
        if line := lines.get(request["step"]):
            # An estimate for the output alone would be taken for the whole request's cost.
            lacks_input = request["input_tokens"] is None and request["output_tokens"] is not None
            if request["cost_usd"] is not None and not lacks_input:
                line["cost_usd"] = request["cost_usd"]
            if request["output_is_lower_bound"]:
                line["output_is_lower_bound"] = True
            if has_words:
                line.setdefault("reply", "")


def _keep_cost_gaps(lines: dict[int, Line], run: RunRows) -> None:
    """A price that is written on a line would otherwise pass for a complete one."""
    for charge in run.rows("spend").select(["step", "cost_gap"]).to_pylist():
        if charge["cost_gap"] and charge["step"] in lines:
            lines[charge["step"]].setdefault("cost_gap", charge["cost_gap"])


def _keep_system_prompt(lines: dict[int, Line], events: list[Line], run: RunRows) -> None:
    """Some logs hold it only in their first request, which a cut at turn 1 leaves out."""
    first = next((e for e in events if e["event"] == "llm_call" and e["agent"] is None), None)
    if first and first["step"] not in lines and lines.get(1, {}).get("event") == "run_start":
        (text,) = run.log.origin.texts([first])
        if system := system_prompt([{"event": "llm_call"} | text]):
            lines[1].setdefault("prompt", system)


def _has_requests_after_total(events: list[Line]) -> bool:
    """Whether another file's requests, which the last total covers, are ordered after it.

    In one file they would count on top of it, unless an empty total follows them.
    """
    files: set[str] = set()
    for event in reversed(events):
        if event["event"] == "usage_total":
            return bool(files) and event["file"] not in files
        if event["event"] == "llm_call":
            files.add(event["file"])
    return False


def _rest_of_turn(calls: list[Line], end: int) -> list[Line]:
    """The calls after a cut that splits a turn. They may come before the turn's recorded ones."""
    main = [call for call in calls if call["agent"] is None and call["turn"] is not None]
    earlier = [call for call in main if call["step"] <= end]
    if not earlier:
        return []
    turn = earlier[-1]["phase"], earlier[-1]["turn"]
    later = main[len(earlier) :]
    return list(takewhile(lambda call: (call["phase"], call["turn"]) == turn, later))


def _delegated(events: list[Line], calls: list[Line], is_transcript: bool) -> list[str]:
    """The subagents that a tool ran, so that replaying the tool stands for all they did.

    In a transcript that is every one. Elsewhere it is those that began during a call.
    """
    main = [call for call in calls if call["agent"] is None]
    starts = [call["step"] for call in main]
    busy_until = [0, *accumulate((call["response_step"] or 0 for call in main), max)]
    firsts = {event["agent"]: event for event in reversed(events) if event["agent"] is not None}
    return sorted(
        agent
        for agent, event in firsts.items()
        if (is_transcript and main)
        or event["step"] < busy_until[bisect_left(starts, event["step"])]
    )
