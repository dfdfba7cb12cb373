"""Search against `grep -ric`: `python -m benchmarks.search [MEGABYTES]`, by default 1,000.

The logs are real Claude Code sessions from EPISODIC_CORPUS, repeated. They are loaded first, as in
a notebook, so a time is that of one `search`. The memory is the whole process's, load included.
"""

import json
import subprocess
import sys
import time
from statistics import median

from benchmarks import workloads
from benchmarks.measuring import command, heading, row

WORDS = ("zanzibar", "flaky", "the", "push --force", "go to the", "permission denied", "München")
REPEATS = 3


def timed(work):
    """The median of wall-clock seconds, and of this process's CPU seconds."""
    seconds = []
    for _ in range(REPEATS):
        began = time.perf_counter(), time.process_time()
        work()
        seconds.append((time.perf_counter() - began[0], time.process_time() - began[1]))
    return [median(column) for column in zip(*seconds, strict=True)]


def measure(word, folder):
    import episodic_analysis as ea

    log = ea.load(folder)
    grep = ["grep", "-ric", "--", word, folder]
    # With its output thrown away, grep would stop at each file's first match.
    grep_seconds, _ = timed(lambda: subprocess.run(grep, stdout=subprocess.PIPE, check=False))
    print(json.dumps([grep_seconds, *timed(lambda: log.search(word)), len(log.search(word).table)]))


def main(megabytes=1000):
    for sources in (("claude-code/team", "claude-code/projects"), workloads.TRANSCRIPTS):
        race(workloads.real(int(megabytes), *sources))


def race(folder):
    cache = workloads.WORK / "search-cache"
    command([sys.executable, "-c", f"import episodic_analysis as ea; ea.load('{folder}')"], cache)
    files = sum(path.is_file() for path in folder.rglob("*"))
    heading(f"Text, in {files:,} files", "Steps", "grep -ric", "search", "CPU", "Ratio", "Memory")
    for word in WORDS:
        figure = command([sys.executable, "-m", "benchmarks.search", word, folder], cache)
        grep, wall, cpu, steps = json.loads(figure.answer)
        times = (f"{seconds:.2f} s" for seconds in (grep, wall, cpu))
        row(word, f"{steps:,}", *times, f"{wall / grep:.1f}", f"{figure.megabytes:,.0f} MB")


if __name__ == "__main__":
    (measure if len(sys.argv) == 3 else main)(*sys.argv[1:])
