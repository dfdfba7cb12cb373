"""How often a real passing run gets a divergence when it alone is marked as failed.

Run as `EPISODIC_CORPUS=<folder> python benchmarks/divergence.py`.
"""

import os
from pathlib import Path

import episodic_analysis as ea
from episodic_analysis.selection.divergence import divergences


def false_alarms(log: ea.Log) -> tuple[int, int]:
    """Of the passing runs that have a passing sibling, how many diverge, and how many there are."""
    compared = divergences(log)
    passing, alarms = compared["run_id"][compared["passed"]], 0
    for run_id in passing:
        found = divergences(log.with_outcomes([{"run_id": run_id, "success": False}]))
        alarms += int(found["step"][found["run_id"] == run_id].notna().any())
    return alarms, len(passing)


def main() -> None:
    corpus = Path(os.environ["EPISODIC_CORPUS"])
    katas = ea.load(corpus / "claude-code/katas")
    katas = katas.with_outcomes(corpus / "claude-code/katas-outcomes.csv")
    for name, log in (("tau-bench", ea.load(corpus / "chat")), ("katas", katas)):
        alarms, runs = false_alarms(log)
        print(f"{name}: {alarms} of {runs}", flush=True)


if __name__ == "__main__":
    main()
