"""The first load of 100 MB in each format: `python -m benchmarks.formats [FORMAT ...]`.

It needs EPISODIC_CORPUS. The logs are real ones, repeated with new ids and times. Inspect's
are measured unpacked. `inspect-peer` sets 10 MB of them beside inspect_ai, which it installs.
"""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

from benchmarks.contenders import PEERS
from benchmarks.measuring import heading, row, typical
from benchmarks.speed import ROUNDS, first, race
from benchmarks.workloads import MB, made
from episodic_analysis.readers.containers import zipfile

MEGABYTES = int(os.environ.get("EPISODIC_BENCH_MB", 100))
_IDS = re.compile(rb'\b(?:ses|msg|prt|resp)_|"(?=[0-9a-f]{8}-[0-9a-f]{4}-|[0-9a-f]{32}")')
_INSPECT_IDS = re.compile(rb'"(?=[0-9A-Za-z]{22}")')
_EPOCH_MS = re.compile(rb"\b17\d{11}\b")


def _corpus(name: str) -> Path:
    return Path(os.environ["EPISODIC_CORPUS"]) / name


def _copy(data: bytes, number: int) -> bytes:
    data = _IDS.sub(lambda start: b"%b%04x" % (start[0], number), data)
    return _EPOCH_MS.sub(lambda ms: b"%d" % (int(ms[0]) - number), data)


def _fill(files: Callable[[], list[bytes]], folder: Path) -> None:
    originals, written = files(), 0
    for number in count():
        for place, data in enumerate(originals):
            written += (folder / f"{number}-{place}.json").write_bytes(_copy(data, number))
            if written >= MEGABYTES * MB:
                return


def _repeated(pattern: str) -> Callable[[Path], None]:
    return partial(_fill, lambda: [path.read_bytes() for path in sorted(_corpus("").glob(pattern))])


def _capture_lines() -> Iterator[dict[str, object]]:
    """The real captures are too short, so this simulates one from the commands of a Pi session."""
    yield {"type": "thread.started", "thread_id": "019c8143-0e53-7271-89e8-3eec4d067c77"}
    commands = {}
    for line in _corpus("pi/pi-mono/large-session.jsonl").read_text().splitlines():
        message = json.loads(line).get("message", {})
        for block in message.get("content", ()):
            if block["type"] == "toolCall":
                command = (
                    block["arguments"].get("command") or f"cat {block['arguments'].get('path')}"
                )
                item = {"id": block["id"], "type": "command_execution", "command": command}
                commands[block["id"]] = item
                yield {"type": "item.started", "item": item | {"status": "in_progress"}}
            elif message["role"] == "toolResult":
                status = "failed" if message["isError"] else "completed"
                end = {"aggregated_output": block.get("text", ""), "status": status}
                end["exit_code"] = int(message["isError"])
                yield {"type": "item.completed", "item": commands[message["toolCallId"]] | end}
            elif message["role"] == "assistant":
                item = {"id": "item_0", "type": "agent_message", "text": block.get("text", "")}
                yield {"type": "item.completed", "item": item}
    yield {"type": "turn.completed", "usage": {"input_tokens": 10**6, "output_tokens": 10**4}}


def _capture() -> list[bytes]:
    return ["".join(json.dumps(line) + "\n" for line in _capture_lines()).encode()]


def _store(folder: Path) -> None:
    path = shutil.copyfile(_corpus("opencode/store/opencode.db"), folder / "opencode.db")
    with closing(sqlite3.connect(path)) as database:
        tables = {
            name: json.dumps(database.execute(f"SELECT * FROM {name}").fetchall()).encode()
            for name in ("session", "message", "part")
        }
        for number in count(1):
            for name, rows in tables.items():
                copies = json.loads(_copy(rows, number))
                marks = ", ".join("?" * len(copies[0]))
                database.executemany(f"INSERT INTO {name} VALUES ({marks})", copies)
            (size,) = database.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()
            if size >= MEGABYTES * MB:
                break
        database.commit()


def _harbor_job(folder: Path) -> None:
    job, written = _corpus("atif/harbor-job"), 0
    for number in count():
        for trial in sorted(job.iterdir()):
            name = f"{trial.name}{number}"
            (folder / name / "agent").mkdir(parents=True)
            for file in ("result.json", "agent/trajectory.json"):
                data = (trial / file).read_bytes().replace(trial.name.encode(), name.encode())
                written += (folder / name / file).write_bytes(_copy(data, number))
            if written >= MEGABYTES * MB:
                return


def _inspect_logs(folder: Path, megabytes: int = MEGABYTES) -> None:
    originals, written = [], 0
    for path in sorted(_corpus("inspect").rglob("*.eval")):
        with zipfile.ZipFile(path) as archive:
            originals.append({name: archive.read(name) for name in archive.namelist()})
    for number in count():
        for place, members in enumerate(originals):
            path = folder / f"{number}-{place}.eval"
            with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
                for name, data in members.items():
                    archive.writestr(name, _INSPECT_IDS.sub(b'"%04x' % number, data))
                    written += len(data)
            if written >= megabytes * MB:
                return


def beside_inspect() -> None:
    python = PEERS / "inspect/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS / "inspect"], check=True)
        packages = ["inspect_ai==0.3.299", "pandas", "pyarrow"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    folder = made("inspect-10", partial(_inspect_logs, megabytes=10))
    heading("Work", "Ours", "Peer", "Theirs", "Times as fast")
    race("10 MB of Inspect logs", folder, "our_transcripts", {"first": "inspect_frames"}, python)


WORKLOADS: dict[str, Callable[[Path], None]] = {
    "atif": _harbor_job,
    "codex-exec": partial(_fill, _capture),
    "copilot": _repeated("copilot/session-state/*/events.jsonl"),
    "gemini": _repeated("gemini/sregym/*.jsonl"),
    "gemini-documents": _repeated("gemini/entire/chats/*.json"),
    "inspect": _inspect_logs,
    "langfuse": _repeated("langfuse/*/*.json"),
    "opencode": _repeated("opencode/*/*.json"),
    "opencode-store": _store,
    "pi": _repeated("pi/*/*.jsonl"),
}


def workload(name: str) -> Path:
    return made(f"{name}-{MEGABYTES}", WORKLOADS[name])


def main(names: list[str]) -> None:
    if formats := [name for name in names or WORKLOADS if name != "inspect-peer"]:
        heading("Format", f"First load of {MEGABYTES} MB")
    for name in formats:
        row(name, typical([first("our_load", workload(name)) for _ in range(ROUNDS)]))
    if not names or "inspect-peer" in names:
        beside_inspect()


if __name__ == "__main__":
    main(sys.argv[1:])
