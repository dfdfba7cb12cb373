"""The curves below a run's timeline. Points that would fall on the same `slot` are merged."""

import numpy as np

from episodic_analysis.display.specs import Spec
from episodic_analysis.display.words import compact, usd
from episodic_analysis.run.clock import Clock
from episodic_analysis.selection.run_rows import RunRows


def cost_of(run: RunRows, clock: Clock, slot: float, end: float) -> list[Spec]:
    charges = run.rows("spend").select(["step", "cost_usd"]).drop_null()
    step, cost = charges["step"].to_numpy(), charges["cost_usd"].to_numpy()
    if not cost.any():
        return []
    order = np.argsort(clock.at[step - 1], kind="stable")
    step, at, total = step[order], clock.at[step[order] - 1], cost[order].cumsum()
    lasts = np.flatnonzero(np.append(np.diff(at // slot) != 0, True))
    points = [(clock.at.min(), 1, 0.0), *((at[i], step[i], total[i]) for i in lasts)]
    points.append((end, *points[-1][1:]))
    what = "cost so far"
    return [
        {"start": at, "cost_usd": cost, "what": what, "steps": str(step), "detail": usd(cost)}
        for at, step, cost in points
    ]


def context_of(run: RunRows, clock: Clock, slot: float) -> list[Spec]:
    """The size of the main agent's requests. Each slot keeps its largest and its last."""
    calls = run.rows("llm_calls").select(["step", "agent", "context_tokens"])
    calls = calls.filter(calls["agent"].is_null()).drop_columns("agent").drop_null()
    step, tokens = calls["step"].to_numpy(), calls["context_tokens"].to_numpy()
    step, tokens = step[tokens > 0], tokens[tokens > 0]
    if len(step) < 2:
        return []
    at = clock.at[step - 1]
    order = np.argsort(at, kind="stable")
    slots = np.split(order, np.flatnonzero(np.diff(at[order] // slot)) + 1)
    kept = dict.fromkeys(i for own in slots for i in (own[tokens[own].argmax()], own[-1]))
    return [
        {
            "start": at[i],
            "context_tokens": int(tokens[i]),
            "what": "tokens in context",
            "steps": str(step[i]),
            "detail": compact(tokens[i]),
        }
        for i in kept
    ]
