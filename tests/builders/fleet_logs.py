"""Logs of many like runs, each told in a few words."""

import pandas as pd

from tests.logs import log_of

START = pd.Timestamp("2026-05-01", tz="UTC")


def run(success=True, cost=1.0, turns=1, calls=(), model="m", seconds=60, events=(), **labels):
    """Each of `calls` is the fields of a tool call. With `success=None`, the outcome is unknown."""
    paid = {} if cost is None else {"cost_usd": cost}
    return [
        {"event": "run_start", **labels},
        {"event": "llm_call", "model": model, "turn": 1, "input_tokens": 1, **paid},
        *({"event": "tool_call", **call} for call in calls),
        *({"event": "llm_call", "turn": turn, "cost_usd": 0} for turn in range(2, turns + 1)),
        *events,
        {"event": "planning", "after": seconds}
        if success is None
        else {"event": "completion", "success": success, "after": seconds},
    ]


def fleet_log(folder, runs, gap=3600):
    """The runs, `gap` seconds apart, as r000, r001 and so on."""
    records = []
    for number, events in enumerate(runs):
        for event in map(dict, events):
            at = START.timestamp() + number * gap + event.pop("after", 0)
            records.append({"run_id": f"r{number:03}", "ts": at, **event})
    return log_of(folder, *records)
