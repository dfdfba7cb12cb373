"""The savings analyses against known answers: `python benchmarks/savings.py [PART ...]`.

The parts are plan, speed, misses, caps, fleets and tails. All data is simulated, from fixed seeds.
"""

import os
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import conversations
import numpy as np
import pandas as pd
import reruns

import episodic_analysis as ea
from episodic_analysis.analyses.failures.unusual_runs import measured
from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import STORIES, Fleet, Tuning

SEED = int(os.environ.get("EPISODIC_BENCH_SEED", 74_000))
TAILS = {
    "log-normal, sigma 0.2": lambda random, n: random.lognormal(0, 0.2, n),
    "log-normal, sigma 0.5": lambda random, n: random.lognormal(0, 0.5, n),
    "log-normal, sigma 1.5": lambda random, n: random.lognormal(0, 1.5, n),
    "Pareto, shape 5": lambda random, n: random.pareto(5, n) + 1,
    "Pareto, shape 1.2": lambda random, n: random.pareto(1.2, n) + 1,
}
TUNINGS = {
    "long runs": Tuning(),
    "many pauses": Tuning(pause_rate=0.15),
    "short pauses": Tuning(extra_reads=12, pause_rate=0.2, pause_minutes=(6, 30)),
    "often full": Tuning(extra_reads=40, compact_at=100_000, pause_rate=0.01),
    "an hour's cache": Tuning(extra_reads=10, cache_life_ms=3_600_000, pause_rate=0.005),
}


def simulated(folder, fleet):
    path = Path(tempfile.mkdtemp(dir=folder))
    planted = simulate(path, fleet)
    return ea.load(path, as_of=fleet.end, cache=False), planted


def plan(folder):
    """Each row of a fleet's plan, and the headline, against the same fleet with that change."""
    rows = []
    for number, (name, tuning) in enumerate(TUNINGS.items()):
        for reads_again in (0, 0.15):
            agent = replace(tuning, reads_again=reads_again)
            fleet = Fleet(runs=50, seed=SEED + number, stories=frozenset(), tuning=agent)
            log = reruns.simulated(folder, fleet)
            for kind, setting in (reruns.planned(log) | {"cap": {"cap_usd": 1.5}}).items():
                rows.append((name, reads_again, kind, *reruns.rerun(folder, fleet, log, setting)))
    names = ["fleet", "reads_again", "kind", "low", "likely", "high", "saved"]
    table = pd.DataFrame(rows, columns=names)
    table["within"] = table.saved.between(table.low - 1e-6, table.high + 1e-6)
    table["error"] = abs(table.saved / table.likely - 1)
    print(table.round(2).to_string(index=False))
    measures = {"reruns": "size", "within": "sum"}
    by_kind = table.groupby("kind")
    print(by_kind.within.agg(**measures).join(by_kind.error.agg(["median", "max"])).round(2))


def speed(folder, events=1_000_000):
    """The plan's time on copies of long runs with pauses, where the most settings are tried."""
    fleet = Fleet(runs=50, seed=SEED, stories=frozenset(), tuning=TUNINGS["many pauses"])
    simulate(folder / "once", fleet)
    text = b"".join(path.read_bytes() for path in (folder / "once").glob("*.jsonl"))
    with (folder / "copies.jsonl").open("wb") as file:
        for copy in range(events // text.count(b"\n") + 1):
            file.write(text.replace(b'"run_id":"', b'"run_id":"%d-' % copy))
    log = ea.load(folder / "copies.jsonl", as_of=fleet.end, cache=False)
    for call in ("first", "second"):
        wall, cpu = time.perf_counter(), time.process_time()
        ea.savings_plan(log)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(
            f"{log.events.count().execute():,} events, {call} call: {wall:.2f} s, CPU {cpu:.2f} s"
        )


def misses(folder):
    """Causes planted in conversations, against the cause named for the same request."""
    for kind in conversations.MODELS:
        (logs := folder / kind).mkdir()
        key = conversations.write(logs, kind, SEED, runs=300)
        both = conversations.graded(key, ea.load(logs, cache=False)).assign(events=1)
        table = both.groupby("planted")[["events", "over_floor", "named", "misnamed"]].sum()
        table.loc["all"] = total = table.sum()
        print(
            f"{kind}\n{table}\nNamed {total.named / total.over_floor:.1%} of those over the floor."
        )
        unplanted = both[both.planted.isna()]
        print(
            f"{unplanted.cause.count()} misses in {len(unplanted)} requests with nothing planted."
        )


def caps(folder):
    """The forecast from an uncapped fleet, against simulating the same fleet with the cap."""
    dollars, successes, saved, lost = [], [], [], []
    for seed in range(SEED, SEED + 3):
        fleet = Fleet(seed=seed, stories=STORIES - {"crash", "damaged_line"})
        log, _ = simulated(folder, fleet)
        before = log.runs.execute()
        for phase, tried in ((None, (0.2, 0.35, 0.6, 1)), ("execute", (0.05, 0.1, 0.3))):
            for row in ea.ceiling_what_if(log, tried, phase).table.itertuples():
                capped = replace(fleet, cap_usd=row.cap_usd, cap_phase=phase)
                after = simulated(folder, capped)[0].runs.execute()
                saved.append(before.cost_usd.sum() - after.cost_usd.sum())
                lost.append(sum(before.status == "succeeded") - sum(after.status == "succeeded"))
                dollars.append(abs(saved[-1] - row.saved_usd))
                successes.append(abs(lost[-1] - row.successes_lost))
    print(f"{len(saved)} reruns saved ${min(saved):.2f} to ${max(saved):.2f}", end=" ")
    print(f"and lost {min(lost)} to {max(lost)} successes.")
    print(f"The forecast was off by at most ${max(dollars):.1e} and {max(successes)} successes.")


def fleets(folder, number=40):
    """Whole simulated fleets, each with one run of each story, and again with none."""
    reasons = {"long_success": "steps", "loop": "loop", "cost_outlier": "cost"}
    found, others, noisy = Counter(dict.fromkeys(reasons, 0)), 0, 0
    for seed in range(SEED, SEED + number):
        log, key = simulated(folder, Fleet(runs=150, seed=seed, stories=frozenset(reasons)))
        stories = {plant.run_id: plant.story for plant in key if plant.story in reasons}
        listed = set(ea.unusual_runs(log).table.run_id)
        found.update(stories[run_id] for run_id in listed & set(stories))
        others += len(listed - set(stories))
        control, _ = simulated(folder, Fleet(runs=150, seed=seed, stories=frozenset()))
        noisy += not ea.unusual_runs(control).table.empty
    print(f"Of {number} each, found {dict(found)}, and {others} other runs.")
    print(f"{noisy} of {number} fleets with nothing planted list a run.")


def tails(folder, number=100):
    """Tickets differ in size, and a run's turns and its cost each have a tail of their own."""
    print("tail, runs: fleets that list a run; a run of 4 times the turns, 20 times the cost found")
    for place, (name, draw) in enumerate(TAILS.items()):
        for size in (30, 300):
            random, noisy, found = np.random.default_rng([SEED, place, size]), 0, Counter()
            for _ in range(number):
                ticket = random.integers(size // 10, size=size)
                scale = random.lognormal(0, 0.5, size // 10)[ticket] / np.median(draw(random, 999))
                runs = pd.DataFrame({"ticket": ticket, "source": "", "model": "", "tool_calls": 0})
                runs["status"] = np.where(random.random(size) < 0.8, "succeeded", "failed")
                runs["turns"] = np.ceil(8 * scale * draw(random, size))
                runs["cost_usd"], runs["repeats"] = scale * draw(random, size), np.nan
                noisy += measured(runs, {}).apart.any()
                usual = runs.groupby("ticket")[["turns", "cost_usd"]].transform("median")
                runs.loc[0, ["status", "turns"]] = "succeeded", 4 * usual.turns[0]
                runs.loc[1, "cost_usd"] = 20 * usual.cost_usd[1]
                listed = measured(runs, {}).query("apart")
                found.update(zip(listed.index, listed.reason, strict=True))
            print(f"{name}, {size}: {noisy}; {found[0, 'steps']}, {found[1, 'cost']} of {number}")


if __name__ == "__main__":
    for part in (plan, speed, misses, caps, fleets, tails):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                print(f"== {part.__name__}")
                part(Path(scratch))
