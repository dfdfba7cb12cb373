"""How often `compare` is wrong, and how often it sees a change.

Run it as `python -m benchmarks.verdicts [SEED]`.
"""

import sys

import numpy as np

from benchmarks.fleets import Shape, fleet
from episodic_analysis.analyses.change.compare import FALSE_VERDICTS, judge

SEED, EACH = 31_415, 60
# A fleet's shape, and how many of its runs come after.
UNCHANGED = {
    "small, 10 and 10 runs": (Shape(20), 10),
    "even, 200 and 200": (Shape(400), 200),
    "unequal, 400 and 12": (Shape(412), 12),
    "clustered, the same 30 tickets": (Shape(400, tickets="pool"), 200),
    "clustered, some tickets shared": (Shape(300, tickets="many"), 80),
    "clustered, different tickets": (Shape(200, tickets="bursts"), 70),
    "heavy-tailed, 40 and 40": (Shape(80, heavy=True), 40),
    "heavy-tailed, 300 and 15": (Shape(315, heavy=True), 15),
    "heavy-tailed, clustered, 2,000 and 2,000": (Shape(4000, tickets="bursts", heavy=True), 2000),
}


def verdicts(seed, shape, later, cost_factor=1.0):
    runs, _ = fleet(np.random.default_rng(seed), shape)
    before, after = runs.iloc[:-later], runs.iloc[-later:]
    table = judge(before, after.assign(cost_usd=after["cost_usd"] * cost_factor)).table
    return table.set_index("metric")["verdict"]


def main(seed):
    print(f"{'fleets':42} false verdict  sees cost 1.5 times")
    total = 0
    for number, (name, fleet_of) in enumerate(UNCHANGED.items()):
        seeds = [(seed, number, index) for index in range(EACH)]
        false = sum((verdicts(s, *fleet_of) != "unclear").any() for s in seeds)
        seen = [
            verdicts(s, *fleet_of, cost_factor=1.5)["cost"] == "worse" for s in seeds[: EACH // 3]
        ]
        print(f"{name:42} {false:7} of {EACH} {sum(seen):14} of {len(seen)}", flush=True)
        total += false
    fleets = EACH * len(UNCHANGED)
    print(f"False verdicts: {total} of {fleets}, {total / fleets:.1%}")
    return total / fleets <= FALSE_VERDICTS


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else SEED))
