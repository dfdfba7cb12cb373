"""Speed beside the peers and at scale: `python -m benchmarks.speed [SECTION ...]`.

The sections on real logs need EPISODIC_CORPUS. Installing the peers needs npm and the network.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import workloads
from benchmarks.contenders import PEERS
from benchmarks.measuring import ROUNDS, Figure, contender, empty_cache, heading, row, typical
from benchmarks.processes import commands, notebooks, release
from benchmarks.workloads import READERS, TRANSCRIPTS


def first(name: str, folder: Path) -> Figure:
    with empty_cache() as cache:
        return contender(name, folder, cache)


def race(work: str, folder: Path, ours: str, peers: dict[str, str], python=sys.executable) -> None:
    """`peers` names the contender to set beside our first load, and beside our cached one."""
    figures: dict[str, list[Figure]] = {}
    for _ in range(ROUNDS):
        with empty_cache() as cache:
            for state in dict.fromkeys(["first", *peers]):
                figures.setdefault(state, []).append(contender(ours, folder, cache))
            for peer in dict.fromkeys(peers.values()):
                figures.setdefault(peer, []).append(contender(peer, folder, cache, python))
    for state, peer in peers.items():
        mine, theirs = typical(figures[state]), typical(figures[peer])
        assert flat(mine.answer) == pytest.approx(flat(theirs.answer)), (mine.answer, theirs.answer)
        ratio = f"{theirs.seconds / mine.seconds:.2f}"
        row(f"{work}, {state}", mine, peer.partition("_")[0], theirs, ratio)


def flat(answer, key=()):
    if not isinstance(answer, dict):
        return {key: answer}
    return {k: v for name, part in answer.items() for k, v in flat(part, (*key, name)).items()}


def install_peers() -> None:
    if not (PEERS / "node_modules").exists():
        subprocess.run(["npm", "install", "--prefix", PEERS, "ccusage@20.0.24"], check=True)
    if not (PEERS / "scout").exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS / "scout"], check=True)
        pip = [PEERS / "scout/bin/python", "-m", "pip", "install", "--quiet"]
        subprocess.run([*pip, "inspect-scout==0.7.1"], check=True)


def episodic() -> None:
    heading("Work", "Ours", "Peer", "Theirs", "Times as fast")
    peers = {"first": "pandas_dashboard", "cached": "duckdb_dashboard"}
    race("1 GB in 8 files", workloads.episodic(1000), "our_dashboard", peers)
    race("12,000 files", workloads.one_run_a_file(12_000), "our_dashboard", peers)


def transcripts() -> None:
    install_peers()
    heading("Work", "Ours", "Peer", "Theirs", "Times as fast")
    peers = dict.fromkeys(("first", "cached"), "ccusage_daily_cost")
    race("1 GB, daily cost", workloads.real(1000, *TRANSCRIPTS), "our_daily_cost", peers)
    folder, python = workloads.sessions(100), PEERS / "scout/bin/python"
    race("100 MB, fully loaded", folder, "our_transcripts", {"first": "scout_transcripts"}, python)


def readers() -> None:
    heading("100 MB of", "Events", "First load")
    folders = {name: workloads.real(100, *sources) for name, sources in READERS.items()}
    for name, folder in ({"episodic": workloads.episodic(100)} | folders).items():
        figure = typical([first("our_load", folder) for _ in range(ROUNDS)])
        row(name, f"{figure.answer['events']:,}", figure)


def append() -> None:
    heading("One run appended to", "First load", "Next load", "Share")
    works = {"1 GB in 8 files": workloads.episodic(1000)}
    works["12,000 files"] = workloads.one_run_a_file(12_000)
    for name, original in works.items():
        with empty_cache() as scratch:
            folder = shutil.copytree(original, scratch / "logs")
            loads = [contender("our_load", folder, scratch)]
            for _, run in zip(range(ROUNDS), workloads.simulated_runs(b"new"), strict=False):
                with (folder / "0.jsonl").open("ab") as file:
                    file.write(run)
                loads.append(contender("our_load", folder, scratch))
                assert loads[-1].answer["events"] == loads[-2].answer["events"] + run.count(b"\n")
            again = typical(loads[1:])
            row(name, loads[0], again, f"{again.seconds / loads[0].seconds:.0%}")


def scale() -> None:
    heading("The dashboard, first", "Ours", "Without mapped files", "Times 1 GB's")
    figures = {size: first("our_dashboard", workloads.episodic(size * 1000)) for size in (1, 10)}
    for size, figure in figures.items():
        growth = figure.seconds / figures[1].seconds
        row(f"{size} GB", figure, f"{figure.allocated:,.0f} MB", f"{growth:.1f}")


def shapes() -> None:
    """Every public function, on a million events and on shapes that are far from the usual."""
    chosen = os.environ.get("EPISODIC_BENCH_SHAPES", "").split() or workloads.SHAPES
    figures = {name: first("our_functions", workloads.SHAPES[name]()) for name in chosen}
    heading("Seconds", *figures)
    for function in figures[next(iter(figures))].answer:
        row(function, *(f"{figure.answer[function]:.2f}" for figure in figures.values()))
    row("peak MB", *(f"{figure.megabytes:,.0f}" for figure in figures.values()))


SECTIONS = (episodic, transcripts, readers, append, scale, commands, notebooks, release, shapes)
ON_REAL_LOGS = (transcripts, readers, commands, notebooks, release)

if __name__ == "__main__":
    known = {section.__name__: section for section in SECTIONS}
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No section {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    for name in sys.argv[1:] or known:
        if known[name] in ON_REAL_LOGS and "EPISODIC_CORPUS" not in os.environ:
            print(f"\nSkipped {name}: EPISODIC_CORPUS names no folder of real logs.")
        else:
            known[name]()
