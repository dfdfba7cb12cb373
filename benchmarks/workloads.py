"""The logs that the speed benchmark reads. Each is written once, and kept in benchmarks/.work."""

import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count, islice
from pathlib import Path

from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import STORIES, Fleet

WORK = Path(os.environ.get("EPISODIC_BENCH_DIR", Path(__file__).parent / ".work"))
MB = 10**6
TRANSCRIPTS = ("claude-code/katas", "claude-code/projects")
READERS = {
    "claude-code": TRANSCRIPTS,
    "claude-stream": ("claude-code/github-bench",),
    "codex": ("codex",),
    "otlp": ("otlp",),
    "chat": ("chat",),
}
_IDS = re.compile(
    rb'("(?:sessionId|session_id|uuid|parentUuid|requestId|call_id|forked_from_id'
    rb'|parent_thread_id)": ?"'
    rb'|"id": ?"(?=[0-9a-f]{8}-)|"(?:msg|toolu)_)'
)


def made(name: str, write: Callable[[Path], object]) -> Path:
    if not (folder := WORK / name).exists():
        shutil.rmtree(draft := WORK / f"{name}.draft", ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(folder)
    return folder


@cache
def _fleet() -> list[bytes]:
    # pandas stops at a damaged line, and its cost for a crashed phase would need our own rules.
    fleet = Fleet(runs=2000, seed=7, stories=STORIES - {"damaged_line", "crash"})
    runs = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        simulate(Path(folder), fleet)
        for path in sorted(Path(folder).glob("*.jsonl")):
            for line in path.read_bytes().splitlines(keepends=True):
                runs[line.partition(b'"run_id":"')[2].partition(b'"')[0]].append(line)
    return [b"".join(lines) for lines in runs.values()]


def simulated_runs(tag: bytes = b"") -> Iterator[bytes]:
    """A simulated fleet over and over, each time with new run ids and tickets."""
    for round in count():
        for run in _fleet():
            run = run.replace(b'"run_id":"', b'"run_id":"%b%x' % (tag, round))
            yield run.replace(b'"ticket":"', b'"ticket":"%d' % round)


def episodic(megabytes: int, files: int = 8) -> Path:
    def write(folder: Path) -> None:
        runs = simulated_runs()
        for number in range(files):
            with (folder / f"{number}.jsonl").open("wb") as file:
                while file.tell() < megabytes * MB / files:
                    file.write(next(runs))

    return made(f"episodic-{megabytes}", write)


def one_run_a_file(files: int) -> Path:
    def write(folder: Path) -> None:
        for number, run in zip(range(files), simulated_runs(), strict=False):
            (folder / f"{number}.jsonl").write_bytes(run)

    return made(f"files-{files}", write)


def real(megabytes: int, *sources: str) -> Path:
    """Real logs from EPISODIC_CORPUS over and over, each time with new ids."""
    corpus = Path(os.environ["EPISODIC_CORPUS"])
    paths = [
        path
        for source in sources
        for path in sorted([corpus / source, *(corpus / source).rglob("*")])
        if path.is_file() and not path.name.endswith(".meta.json")
    ]

    def write(folder: Path) -> None:
        written = 0
        pieces = {path: _IDS.sub(b"\\1\0", path.read_bytes()) for path in paths}
        for round in count():
            for path, data in pieces.items():
                data = data.replace(b"\0", b"%x" % (round + 256))
                data = re.sub(rb'("traceId": ?")...', b"\\g<1>%x" % (round + 256), data)
                data = re.sub(rb'("task_id": ?)', b"\\g<1>%d" % (round + 1), data)
                parts = path.relative_to(corpus).parts
                target = folder.joinpath("projects", f"{round}-{'-'.join(parts[:-1])}", parts[-1])
                target.parent.mkdir(parents=True, exist_ok=True)
                if (written := written + target.write_bytes(data)) >= megabytes * MB:
                    return

    return made(f"{'+'.join(sources).replace('/', '-')}-{megabytes}", write)


def sessions(megabytes: int) -> Path:
    """The coding runs and their subagents, in the folders and under the names of Claude Code."""

    def write(folder: Path) -> None:
        for path in real(megabytes, "claude-code/katas").rglob("*.jsonl"):
            data = path.read_bytes()
            session = re.search(rb'"sessionId": ?"(.*?)"', data)[1].decode()
            is_main = path.name == "transcript.jsonl"
            name = f"{session}.jsonl" if is_main else f"{session}/subagents/{path.name}"
            target = folder / "projects" / path.parent.name.partition("-")[0] / name
            target.parent.mkdir(parents=True, exist_ok=True)
            if (path.parents[1] / path.parent.name.removesuffix("-transcript-subagents")).exists():
                target.write_bytes(data)

    return made(f"sessions-{megabytes}", write)


def altered(name: str, alter: Callable[[int, bytes], bytes], lines_a_file: int = 250_000) -> Path:
    """A million simulated events, each changed by a function of its number and its line."""

    def write(folder: Path) -> None:
        lines = (line for run in simulated_runs() for line in run.splitlines(keepends=True))
        changed = map(alter, range(10**6), lines)
        for number in range(10**6 // lines_a_file):
            (folder / f"{number}.jsonl").write_bytes(b"".join(islice(changed, lines_a_file)))

    return made(name, write)


def _one_run(number: int, line: bytes) -> bytes:
    line = re.sub(rb'"ts":.*?"step_index":\d+', b'"ts":%d' % (1_777_000_000 + number), line)
    line = re.sub(rb',"(turn|trigger_step)":\d+', b"", line)
    line = line.replace(b'"completion"', b'"evaluation"')
    return line.replace(b"{", b'{"run_id":"long","step_index":%d,' % (number + 1), 1)


def _distinct_error(number: int, line: bytes) -> bytes:
    word = b"%d" % (number * 7919 % 50_000)
    fault = b'"is_error":true,"message":"Bad%bError: no' % word.translate(_LETTERS)
    return line.replace(b'"is_error":false', fault + b'"') if number % 3 == 0 else line


def _mixed() -> Path:
    def write(folder: Path) -> None:
        shutil.copytree(episodic(100), folder / "episodic")
        for source in ("claude-code/katas", "claude-code/github-bench", "codex", "otlp", "chat"):
            shutil.copytree(real(20, source), folder / source)

    return made("mixed", write)


_LETTERS = bytes.maketrans(b"0123456789", b"abcdefghij")
SHAPES: dict[str, Callable[[], Path]] = {
    "usual": lambda: altered("million", lambda _, line: line),
    "one-run": lambda: altered("one-run", _one_run),
    "tiny-files": lambda: altered("tiny-files", lambda _, line: line, lines_a_file=10),
    "many-errors": lambda: altered("many-errors", _distinct_error),
    "damaged": lambda: altered("damaged", lambda n, line: line if n % 100 else line[:60] + b"\n"),
    "many-tools": lambda: altered(
        "many-tools", lambda n, line: re.sub(rb'"tool":"\w+"', b'"tool":"t%d"' % (n % 500), line)
    ),
    **({"mixed": _mixed} if "EPISODIC_CORPUS" in os.environ else {}),
}
