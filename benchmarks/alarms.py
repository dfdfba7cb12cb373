"""False alarms of `early_warning`, and its delay: `python -m benchmarks.alarms [SEED]`.

Its rival looks at each tool's error rate at the end of each day, and has two advantages: it is told
every tool's true rate and spread, and it spends its false alarms on tool errors alone.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.fleets import START, TOOLS, Shape, fleet
from episodic_analysis.analyses.change.alarms import FALSE_ALARMS
from episodic_analysis.analyses.change.early_warning import watch

SEED, EACH, TUNING = 31_415, 40, 200
DAY, HOUR = pd.Timedelta(days=1), pd.Timedelta(hours=1)
UNCHANGED = {
    "small, 60 runs": Shape(60),
    "small, 280 runs": Shape(280),
    "busy, 8,400 runs": Shape(8400),
    "clustered, 30 tickets": Shape(2000, tickets="pool"),
    "clustered, 250 tickets": Shape(1000, tickets="many"),
    "clustered, retries in a row": Shape(1500, tickets="bursts"),
    "clustered, batches of 10": Shape(2000, batch=10),
    "heavy-tailed": Shape(1500, heavy=True),
    "heavy-tailed, 30 tickets": Shape(1500, tickets="pool", heavy=True),
}
RUNS_A_DAY, DAYS = (30, 100, 300, 1000), 14
CHANGED = {3: 100, 2: 30, 1.5: 30}  # how many fleets get each rise


def alarms(runs, tools):
    return watch(runs, tools, "UTC").table


def daily_rates(runs, tools):
    """One row a day, and one column a tool."""
    day = ((runs["started_at"] - START) // DAY).to_numpy()[tools["run_id"]]
    sums = tools.groupby([day, "tool"])[["errors", "calls"]].sum()
    return (sums["errors"] / sums["calls"]).unstack()


def daily_thresholds(seed, shape, false_alarms):
    """The same number of standard deviations for each tool, tuned on days with no change."""
    random = np.random.default_rng(seed)
    days = pd.concat(daily_rates(*fleet(random, shape)) for _ in range(TUNING))
    highest = ((days - days.mean()) / days.std()).max(axis=1)
    return days.mean() + days.std() * highest.quantile((1 - false_alarms) ** (1 / shape.days))


def race(seed, shape, factor, thresholds):
    """Our delay and the rival's in hours, infinite for a miss, and how good our first alarm was."""
    random = np.random.default_rng(seed)
    tool, hour = random.choice(list(TOOLS)), random.integers(5 * 24, 9 * 24)
    runs, tools = fleet(random, shape, tool, factor, hour / 24)
    found, changed_at = alarms(runs, tools), START + hour * HOUR
    found = found[found["alarm_at"] >= changed_at].sort_values("alarm_at")
    over = (daily_rates(runs, tools) > thresholds).any(axis=1)
    waits = [wait for day in over.index[over] if (wait := (day + 1) * 24 - hour) > 0]
    result = {"ours": np.inf, "daily": min(waits, default=np.inf), "right": 0, "off": np.nan}
    for first in found.head(1).itertuples():
        result["ours"], result["right"] = (
            (first.alarm_at - changed_at) / HOUR,
            first.suspect == tool,
        )
        result["off"] = abs(first.started_at - changed_at) / HOUR
    return result


def false_alarms(seed):
    total = 0
    for number, (name, shape) in enumerate(UNCHANGED.items()):
        randoms = (np.random.default_rng((seed, number, index)) for index in range(EACH))
        false = sum(len(alarms(*fleet(random, shape))) > 0 for random in randoms)
        print(f"{name:30} false alarms: {false} of {EACH}", flush=True)
        total += false
    fleets = EACH * len(UNCHANGED)
    print(f"False alarms: {total} of {fleets}, {total / fleets:.1%}\n")
    return total / fleets


def delays(seed):
    print("runs a day  rise  median hours: ours  daily  ratio    found  suspect right  start off")
    for volume in RUNS_A_DAY:
        shape = Shape(volume * DAYS, DAYS)
        thresholds = daily_thresholds((seed, volume), shape, FALSE_ALARMS)
        for factor, fleets in CHANGED.items():
            seeds = ((seed, volume, index + 1) for index in range(fleets))
            races = pd.DataFrame(race(s, shape, factor, thresholds) for s in seeds).astype(float)
            ours, daily = np.median(races[["ours", "daily"]], axis=0)
            found = races[np.isfinite(races["ours"])]
            ratio = f"{ours / daily:.2f}" if np.isfinite(ours + daily) else "-"
            print(
                f"{volume:10} {factor:5} {ours:19.1f} {daily:6.1f} {ratio:>6} "
                f"{len(found):4}/{fleets:<3} {found['right'].sum():10.0f}/{len(found):<3} "
                f"{found['off'].median():10.1f}",
                flush=True,
            )


if __name__ == "__main__":
    seed = int(sys.argv[1]) if sys.argv[1:] else SEED
    rate = false_alarms(seed)
    delays(seed)
    sys.exit(rate > FALSE_ALARMS)
