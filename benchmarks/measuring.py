"""Time and peak memory of a command, and tables to print them in."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import psutil

from benchmarks.workloads import WORK

ROOT = Path(__file__).parent.parent
ROUNDS = int(os.environ.get("EPISODIC_BENCH_ROUNDS", 3))


class Figure(NamedTuple):
    seconds: float
    megabytes: float
    answer: Any
    allocated: float  # megabytes, without the mapped files that the system can drop

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def command(words: list[Any], cache: Path, code: Path = ROOT) -> Figure:
    """Memory is the most that the process and its children had resident at one time."""
    settings = os.environ | {"EPISODIC_CACHE_DIR": str(cache), "PYTHONPATH": str(code)}
    settings.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package is compiled
    with TemporaryFile() as output:
        began, peak, allocated = time.perf_counter(), 0, 0
        process = psutil.Popen(words, stdout=output, env=settings, cwd=code)
        family, listed = [process], began
        while process.poll() is None:
            with suppress(psutil.Error):
                if (now := time.perf_counter()) > listed + 1:
                    family, listed = [process, *process.children(recursive=True)], now
                sizes = [member.memory_info() for member in family]
                resident = sum(size.rss for size in sizes)
                mapped = sum(getattr(size, "shared", 0) for size in sizes)  # only Linux says
                peak, allocated = max(peak, resident), max(allocated, resident - mapped)
            time.sleep(0.005 if now < began + 2 else 0.05)  # looking costs the contender time
        seconds = time.perf_counter() - began
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, words)
        output.seek(0)
        return Figure(seconds, peak / 1e6, output.read().decode(), allocated / 1e6)


def contender(name: str, folder: Path, cache: Path, python: Any = sys.executable) -> Figure:
    """The time leaves out the process's imports; the memory doesn't."""
    for path in (*folder.rglob("*"), *cache.rglob("*")):  # so that nobody waits for the disk
        if path.is_file():
            with path.open("rb") as file:
                while file.read(2**24):
                    pass
    figure = command([python, "-m", "benchmarks.contenders", name, folder], cache)
    return figure._replace(**json.loads(figure.answer.splitlines()[-1]))


@contextmanager
def empty_cache() -> Iterator[Path]:
    WORK.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=WORK) as folder:
        yield Path(folder)


def typical(figures: list[Figure]) -> Figure:
    seconds, megabytes, answers, allocated = zip(*figures, strict=True)
    return Figure(median(seconds), max(megabytes), answers[0], max(allocated))


def heading(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
