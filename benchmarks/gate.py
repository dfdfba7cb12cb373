"""How often the release gate passes a change at its limit, and one that changes nothing.

Run it as `python -m benchmarks.gate [SEED]`.
"""

import sys

import numpy as np

from benchmarks.fleets import Shape, fleet
from episodic_analysis.analyses.change.gate import decide

SEED, EACH = 31_415, 100
MAX_FAILURES, MAX_COST = 0.05, 0.10
SHAPES = {
    "20 runs a side": Shape(40),
    "100 runs a side": Shape(200),
    "1,000 runs a side": Shape(2000),
    "the same 30 tickets, 1,000 a side": Shape(2000, tickets="pool"),
    "different tickets, 1,000 a side": Shape(2000, tickets="bursts"),
    "heavy-tailed, 1,000 a side": Shape(2000, heavy=True),
}


def verdicts(seed, shape, over):
    """Each measure's verdict. With `over`, both have truly risen by their limits."""
    random = np.random.default_rng(seed)
    runs, _ = fleet(random, shape)
    before, after = runs.iloc[: len(runs) // 2], runs.iloc[len(runs) // 2 :].copy()
    if over:
        passed = after["status"] == "succeeded"
        # The share that passes is taken from both sides, since the true one is not at hand.
        chance = MAX_FAILURES / (runs["status"] == "succeeded").mean()
        after.loc[passed & (random.random(len(after)) < chance), "status"] = "failed"
        after["cost_usd"] *= 1 + MAX_COST
    return decide(before, after, MAX_FAILURES, MAX_COST).report.table["verdict"]


def main(seed):
    print(f"Of {EACH} fleets: failure rate, cost")
    print(f"{'':36} passes at the limit  passes unchanged  worse unchanged")
    wrong = np.zeros(2)
    for number, (name, shape) in enumerate(SHAPES.items()):
        over, same = (
            np.array([verdicts((seed, number, n), shape, changed) for n in range(EACH)])
            for changed in (True, False)
        )
        counts = [(over == "holds").sum(0), (same == "holds").sum(0), (same == "worse").sum(0)]
        print(f"{name:36}", *(f"{a:12}, {b:<4}" for a, b in counts), flush=True)
        wrong += counts[0]
    return (wrong / (EACH * len(SHAPES))).max() <= 0.05


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else SEED))
