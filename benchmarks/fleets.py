"""Simulated fleets as data frames, which are far quicker to make than logs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-05-01", tz="UTC")
# Each tool's error rate, and its calls in a typical run.
TOOLS = {
    "read_ticket": (0.02, 1),
    "search_code": (0.04, 3),
    "read_file": (0.01, 6),
    "edit_file": (0.05, 3),
    "run_tests": (0.10, 2),
    "shell": (0.03, 4),
}


@dataclass(frozen=True)
class Shape:
    runs: int
    days: int = 28
    # "own": one a run. "pool": drawn from 30, or from "many". "bursts": several runs in a row.
    tickets: str = "own"
    batch: int = 1  # runs that are launched together, and share their luck
    heavy: bool = False  # Pareto sizes, with no finite variance, and runs in which a tool is down


def named(numbers, names):
    return pd.Categorical.from_codes(numbers.astype(int), list(names))


def fleet(random, shape, tool=None, factor=1.0, from_day=0.0):
    """One row a run, and one a run and tool. `tool` fails `factor` times as often from a day on."""
    n = shape.runs
    batch = np.arange(n) // shape.batch
    day = np.sort(random.uniform(0, shape.days, batch[-1] + 1))[batch]
    ticket = {
        "own": np.arange(n),
        "pool": random.integers(0, 30, n),
        "many": random.integers(0, n // 4 + 1, n),
        "bursts": np.cumsum(random.random(n) < 1 / 5),
    }[shape.tickets]
    hard = random.normal(size=ticket.max() + 1)[ticket] * (shape.tickets != "own")
    hard += random.normal(size=n)[batch] * (shape.batch > 1)
    size = (1 + random.pareto(1.5, n)) / 2 if shape.heavy else random.lognormal(0, 0.4, n)
    size = np.minimum(size * np.exp(0.5 * hard), 2000)
    rates, usual = np.array(list(TOOLS.values())).T
    calls = random.poisson(size[:, None] * usual)
    # The calls of one run share its luck.
    chance = rates * random.gamma(2, 0.5, calls.shape) * np.exp(0.5 * hard)[:, None]
    chance[random.random(calls.shape) < 0.005 * shape.heavy] = 0.9
    if tool:
        chance[day >= from_day, list(TOOLS).index(tool)] *= factor
    errors = random.binomial(calls, np.minimum(chance, 1))
    retries = random.binomial(errors, 0.7)
    calls = calls + retries
    turns = 1 + calls.sum(1)
    active_ms = 8000 * turns * random.lognormal(0, 0.3, n)
    started_at = START + pd.to_timedelta(day, unit="D").floor("s")
    failed = random.random(n) < 1 / (1 + np.exp(1.5 - 1.5 * hard))
    run_id = np.arange(n)
    runs = pd.DataFrame(
        {
            "run_id": run_id,
            "ticket": ticket,
            "file": "simulated",
            "started_at": started_at,
            "ended_at": started_at + pd.to_timedelta(active_ms, unit="ms").floor("s"),
            "status": np.where(failed, "failed", "succeeded"),
            "main_model": named(random.random(n) < 0.2, ["small", "large"]),
            "label source": "episodic",
            "label region": named(random.integers(0, 3, n), ["eu", "us", "asia"]),
            "turns": turns,
            "steps": 2 * turns + 2,
            "active_ms": active_ms,
            "cost_usd": 0.02 * turns * random.lognormal(0, 0.3, n),
            "cost_complete": True,
            "unpriced_calls": 0,
            "calls": calls.sum(1),
            "errors": errors.sum(1),
            "warnings": errors.sum(1) + failed,
        }
    )
    noise = random.standard_t(2.5, calls.shape) if shape.heavy else random.normal(size=calls.shape)
    tools = pd.DataFrame(
        {
            "run_id": np.repeat(run_id, len(TOOLS)),
            "tool": named(np.tile(range(len(TOOLS)), n), TOOLS),
            "command": np.nan,
            "calls": calls.ravel(),
            "judged": calls.ravel(),
            "errors": errors.ravel(),
            "retries": retries.ravel(),
            "log_ms": (6 + 0.3 * hard[:, None] + 0.5 * noise).ravel(),
        }
    )
    return runs, tools[tools["calls"] > 0]
