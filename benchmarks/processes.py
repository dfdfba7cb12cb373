"""Whole processes, imports included: the commands, the notebooks, and the last release."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.measuring import ROOT, ROUNDS, Figure, command, empty_cache, heading, row, typical

RELEASE = "8674bfa"  # 0.1.0
EPISODIC = [sys.executable, "-c", "from episodic_analysis.cli import main; main()"]
PAGE = workloads.WORK / "report.html"
SAMPLE = ROOT / "data" / "sample"
DAILY_COST = "print(ea.cost_breakdown(log, by='day'))"
DASHBOARD = """
ea.phase_health(log), ea.tool_performance(log, by="tool")
ea.cost_breakdown(log, by="phase"), ea.cost_ceilings(log)
"""


def large() -> Path:
    return workloads.real(370, *workloads.TRANSCRIPTS, "claude-code/team")


def script(folder: Path, code: str = "log.runs.count().execute()") -> list[Any]:
    start = "import sys; import episodic_analysis as ea; log = ea.load(sys.argv[1])"
    return [sys.executable, "-c", f"{start}\n{code}", folder]


def first_and_cached(versions: dict[Path, list[Any]]) -> list[tuple[Figure, Figure]]:
    """Run each version of the code's command, in turn: with an empty cache, and then again."""
    figures: dict[Path, list[list[Figure]]] = {version: [] for version in versions}
    for _ in range(ROUNDS):
        for version, words in versions.items():
            with empty_cache() as cache:
                figures[version].append([command(words, cache, version) for _ in range(2)])
    return [
        (typical([pair[0] for pair in pairs]), typical([pair[1] for pair in pairs]))
        for pairs in figures.values()
    ]


def commands() -> None:
    heading("Command", "280 runs, first", "Cached", "370 MB, first", "Cached")
    folders = {}
    for folder in (workloads.one_run_a_file(280), large()):
        with empty_cache() as cache:
            longest = "print(log.runs.order_by(log.runs.steps.desc()).run_id.first().execute())"
            folders[folder] = command(script(folder, longest), cache).answer.strip()
    for line in ("check", "analyze cost_breakdown", "search error", "show RUN", "report -o PAGE"):
        cells = []
        for folder, run_id in folders.items():
            words = [{"RUN": run_id, "PAGE": PAGE}.get(word, word) for word in line.split()]
            [figures] = first_and_cached({ROOT: [*EPISODIC, *words, folder]})
            cells += [f"{figure.seconds:.1f}" for figure in figures]
        row(f"`{line}`", *cells)


def notebooks() -> None:
    """Each is run and written as a page, from the cache."""
    heading("Notebook", "Sample", "370 MB")
    with empty_cache() as cache:
        for folder in (SAMPLE, large()):
            command(script(folder), cache)
        for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
            words = [*EPISODIC, "report", "--notebook", path, "-o", PAGE]
            figures = [command([*words, *logs], cache) for logs in ([], [large()])]
            row(path.stem, *(f"{figure.seconds:.1f}" for figure in figures))


def release() -> None:
    """Both versions use this environment's libraries."""

    def check_out(folder: Path) -> None:
        files = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=files, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)

    released = workloads.made(f"release-{RELEASE}", check_out)
    works = {
        "report, sample": [*EPISODIC, "report", "-o", PAGE],
        "report, 370 MB": [*EPISODIC, "report", "-o", PAGE, large()],
        "daily cost, 370 MB": script(large(), DAILY_COST),
        "dashboard, 1 GB": script(workloads.episodic(1000), DASHBOARD),
        "dashboard, 12,000 files": script(workloads.one_run_a_file(12_000), DASHBOARD),
    }
    for name, sources in workloads.READERS.items():
        works[f"load, 100 MB of {name}"] = script(workloads.real(100, *sources))
    races = {name: {ROOT: words, released: words} for name, words in works.items()}
    races["daily cost by `analyze`, against the release's script"] = {
        ROOT: [*EPISODIC, "analyze", "cost_breakdown", "--by", "day", large()],
        released: works["daily cost, 370 MB"],
    }
    heading("Seconds", "First", "0.1.0", "Ratio", "Cached", "0.1.0", "Ratio")
    for name, versions in races.items():
        cells = []
        for now, before in zip(*first_and_cached(versions), strict=True):
            cells += [now.seconds, before.seconds, now.seconds / before.seconds]
        row(name, *(f"{cell:.2f}" for cell in cells))
