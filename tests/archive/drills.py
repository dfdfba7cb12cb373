"""Writers that are killed or that race, forked from one process that has done the imports.

A fork has none of its parent's threads, so whatever uses DuckDB or Arrow runs in a child.
"""

import hashlib
import json
import os
import random
import shutil
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import duckdb  # noqa: F401
import ibis.backends.duckdb  # noqa: F401

import episodic_analysis as ea
import episodic_analysis.archive.adding.add
from episodic_analysis.archive import (
    archive,  # noqa: F401
    external_pruning,  # noqa: F401
)
from episodic_analysis.archive.storage.batches import SEALED, TEXT, TYPES, Batch
from episodic_analysis.archive.storage.catalog import Contents
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.texts import opened_texts
from episodic_analysis.loading import load
from tests.archive.archives import KEY, run
from tests.logs import write


def start(work, *arguments):
    """Returns the child's id, and the pipe that its answer comes by."""
    answers, answer = os.pipe()
    if pid := os.fork():
        os.close(answer)
        return pid, answers
    try:
        os.write(answer, json.dumps(work(*arguments)).encode())
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def finish(pid, answers):
    with os.fdopen(answers) as pipe:
        answer = pipe.read()
    assert os.waitpid(pid, 0)[1] == 0
    return json.loads(answer)


def add(folder, logs):
    ea.Archive(folder, KEY).add(load(logs))


def prune(folder, _logs=None):
    ea.Archive(folder).prune("2026-04-11", apply=True, cache=False)


def state(folder):
    """A digest of every row and all text, and the number of files that the catalog doesn't list."""
    contents = Contents(folder)
    segments = contents.catalog.segments
    batch = Batch.joined(*map(contents.read, segments))
    held = [json.dumps(opened_texts(batch, Key(KEY)), sort_keys=True)]
    for kind in TYPES.keys() - {*TEXT}:
        held += [repr((kind, row | {SEALED: None})) for row in batch[kind].to_pylist()]
    strays = len(list(folder.rglob("*.parquet"))) - sum(len(s.checksums) for s in segments)
    return [hashlib.sha256(repr(sorted(held)).encode()).hexdigest(), strays]


def recover(act, folder, logs):
    left = state(folder)
    act(folder, logs)
    return [left, state(folder)]


def writing_time(child, folder, seconds=60):
    """Wait until the child begins to write, and then until it is done or `seconds` have passed."""
    running = lambda: os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None  # noqa: E731
    while running() and not (folder / ".journal").exists():
        time.sleep(0.002)
    began = time.monotonic()
    while running() and time.monotonic() - began < seconds:
        time.sleep(0.002)
    return time.monotonic() - began


def kills(root, number):
    """Kill an add or a prune at a random moment of its writing; until then it only reads."""
    logs, base, folder = root / "logs", root / "base", root / "history"
    write(logs / "a.jsonl", *run("old"), *run("grows", day=1)[:6], *run("stays", day=1))
    finish(*start(add, base, logs))
    write(logs / "a.jsonl", *run("grows", day=1)[4:], *run("new", day=2))

    def begin(act):
        shutil.rmtree(folder, ignore_errors=True)
        return start(act, shutil.copytree(base, folder), logs)

    before, after, seconds = finish(*start(state, base)), {}, {}
    for act in (add, prune):
        child = begin(act)
        seconds[act] = writing_time(child[0], folder)
        finish(*child)
        after[act] = finish(*start(state, folder))
        assert after[act] != before
    found, moments = Counter(), random.Random(0)
    while found["before"] + found["after"] < int(number):
        act = moments.choice((add, prune))
        pid, answers = begin(act)
        writing_time(pid, folder, moments.uniform(0, seconds[act]))
        os.kill(pid, signal.SIGKILL)
        os.close(answers)
        if os.WIFSIGNALED(os.waitpid(pid, 0)[1]):  # else it was done first
            (left, strays), redone = finish(*start(recover, act, folder, logs))
            assert left in (before[0], after[act][0])
            assert redone == after[act]
            found.update([act.__name__, "before" if left == before[0] else "after"])
            found["with files to clear up"] += strays > 0
    return {"before": 0, "after": 0} | found


def writers(root):
    """Three adds that share runs start an archive together, then race a prune."""
    folder, shared = root / "history", [*run("shared"), *run("long", day=1)[:6]]
    ends = [run("long", day=1)[6:], [], []]
    logs = [
        write(root / f"{n}.jsonl", *shared, *end, *run(f"own{n}")) for n, end in enumerate(ends)
    ]
    for acts in ([add, add, add], [add, prune, add]):
        for child in [start(act, folder, file) for act, file in zip(acts, logs, strict=True)]:
            finish(*child)
    assert finish(*start(state, folder))[1] == 0


if __name__ == "__main__":
    name, root, *rest = sys.argv[1:]
    print(json.dumps({"kills": kills, "writers": writers}[name](Path(root), *rest)))
