"""What the `context` table adds to a first load, and the time of each breakdown.

`python benchmarks/context.py`. The breakdowns use a million simulated events. With EPISODIC_CORPUS
set, the first load is also measured on real transcripts.
"""

import os
import resource
import time
from unittest import mock

import workloads

import episodic_analysis as ea
from episodic_analysis.columnar import Rows
from episodic_analysis.tables import derive

ROUNDS = 5


def cpu_seconds():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def measured(work, *arguments, **options):
    """Seconds on the clock, and of CPU."""
    clock, cpu = time.perf_counter(), cpu_seconds()
    work(*arguments, **options)
    return time.perf_counter() - clock, cpu_seconds() - cpu


def first_load(folder):
    with_table, without = [], []
    for _ in range(ROUNDS):
        with_table.append(measured(ea.load, folder, cache=False)[1])
        with mock.patch.object(derive, "context", return_value=Rows({}, 0)) as skipped:
            without.append(measured(ea.load, folder, cache=False)[1])
        assert skipped.called, "The tables were derived in another process."
    print(f"{folder.name}: {min(with_table):.2f} s of CPU, {min(without):.2f} s without the table")


def breakdowns(folder):
    log = ea.load(folder, cache=False)
    print(f"{log.events.count().execute():,} events, {log.context.count().execute():,} things")
    for by in ("phase", "content", "tool", "command", "target"):
        clock, cpu = min(measured(ea.cost_breakdown, log, by=by) for _ in range(ROUNDS))
        print(f"by {by}: {clock:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    if "EPISODIC_CORPUS" in os.environ:
        first_load(workloads.real(200, "claude-code/team"))
    first_load(workloads.episodic(240))
    breakdowns(workloads.episodic(240))
