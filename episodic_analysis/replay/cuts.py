"""Where a replay stops: from a turn, a phase or a step to the first step that runs live."""

from numbers import Integral

from episodic_analysis.display.words import listing, plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.replay.calls import Line

_WORK = ("llm_call", "tool_call", "tool_response", "user_message")


def find_cut(
    events: list[Line], turn: int | None, phase: str | None, step: int | None
) -> tuple[int, str] | None:
    """Return the first live step and the cut in words, or None for the whole run."""
    for name, number in (("turn", turn), ("step", step)):
        whole = isinstance(number, Integral) and not isinstance(number, bool)
        lowest = 1 if name == "step" else 0
        if number is not None and not (whole and number >= lowest):
            raise EpisodicError(f"{name}={number!r} is not a {name}. Give its number.")
    if step is not None:
        if turn is not None or phase is not None:
            raise EpisodicError("Give step= alone, or else turn=, phase= or both.")
        if step > len(events) + 1:
            raise EpisodicError(f"There is no step {step}: the run ends at step {len(events)}.")
        return int(step), f"step {step}"
    main = [event for event in events if event["agent"] is None]
    if phase is not None:
        inside = [event for event in main if event["phase"] == phase]
        if not inside:
            known = listing(dict.fromkeys(plain(e["phase"], 40) for e in main if e["phase"]), 12)
            raise EpisodicError(f"There is no phase {phase!r}. The run has {known or 'none'}.")
        if turn is None:
            return inside[0]["step"], f"phase {phase}"
    if turn is None:
        return None
    cut = _start_of(turn, main, phase)
    # A request that failed is logged before the turn that it would have begun.
    while cut > 1 and events[cut - 2]["event"] == "error":
        cut -= 1
    return cut, f"turn {turn}" if phase is None else f"turn {turn} of {phase}"


def _start_of(turn: int, main: list[Line], phase: str | None) -> int:
    numbered = [event for event in main if event["turn"] is not None]
    chosen = [event for event in numbered if phase in (None, event["phase"])]
    if not chosen:
        raise EpisodicError("The log has no turn numbers here. Cut with step= or phase=.")
    opener = "llm_call" if any(e["event"] == "llm_call" for e in numbered) else "tool_call"
    starts: list[Line] = []
    reached, opened_in = -1, None
    for event in numbered:
        if event["event"] not in _WORK:
            continue
        if event["event"] == opener:
            # Some logs number the turns of each phase, or each attempt, from the start.
            again = event["phase"] != opened_in and event["turn"] == reached
            if again or event["turn"] < reached:
                reached = -1
            opened_in = event["phase"]
        if reached < turn <= event["turn"] and phase in (None, event["phase"]):
            starts.append(event)
        reached = max(reached, event["turn"])
    # Where a number was skipped the next turn stands for it, unless another phase has the number.
    starts = [event for event in starts if event["turn"] == turn] or starts
    if len(starts) > 1:
        places = listing(f"step {e['step']} ({plain(e['phase'] or 'no phase')})" for e in starts)
        raise EpisodicError(f"Turn {turn} begins at {places}. Add phase=, or cut with step=.")
    if starts:
        return int(starts[0]["step"])
    worked = [event for event in chosen if event["event"] in _WORK] or chosen
    first, last = worked[0]["turn"], worked[-1]["turn"]
    if turn != last + 1:
        raise EpisodicError(
            f"There is no turn {turn} in {plain(phase or 'the run')}, which goes from turn {first}"
            f" to turn {last}. To continue from its end, use turn={last + 1}."
        )
    return int(worked[-1]["step"]) + 1
