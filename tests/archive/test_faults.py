"""Kills, a full disk and two writers lose nothing, and count nothing twice."""

import errno
import json
import os
import subprocess
import sys
from itertools import count

import pytest

import episodic_analysis as ea
from episodic_analysis.archive.storage import transaction
from tests.archive.archives import KEY, files_of, logged, run, totals
from tests.logs import rows

KILLS = int(os.environ.get("EPISODIC_KILLS", "8"))


def drill(*arguments):
    """In a process of its own, which can fork because it has no threads."""
    command = [sys.executable, "-m", "tests.archive.drills", *map(str, arguments)]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | threads)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_a_kill_leaves_the_state_before_or_the_state_after(tmp_path):
    found = drill("kills", tmp_path, KILLS)
    print(found)  # for `pytest -s`
    assert found["before"] + found["after"] == KILLS
    assert found["with files to clear up"] >= KILLS // 4


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
def test_writers_at_once_lose_nothing(tmp_path):
    drill("writers", tmp_path)
    found = totals(ea.Archive(tmp_path / "history"))
    assert (found["runs"], found["events"], found["cost_usd"]) == (5, 50, 5)


@pytest.mark.parametrize("act", ["add", "prune"])
def test_a_full_disk_changes_nothing(tmp_path, monkeypatch, act):
    archive, other = (ea.Archive(tmp_path / name, KEY) for name in ("history", "other"))
    archive.add(logged(tmp_path, "a.jsonl", run("a")[:6]))
    other.add(logged(tmp_path, "a.jsonl", run("a")))
    before, write = files_of(archive.path), transaction._write
    for room in count():  # the disk fills in the first file, then in the second, and so on
        files = count()

        def filling(path, data, room=room, files=files):
            if next(files) < room:
                return write(path, data)
            write(path, data[: len(data) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(transaction, "_write", filling)
        try:
            archive.add(other) if act == "add" else archive.prune("2027-01-01", apply=True)
            break
        except ea.EpisodicError as error:
            said = str(error)
        assert "No space left on device. It has lost nothing" in said
        assert files_of(archive.path) == before
    assert room >= 3
    assert totals(archive)["events"] == (10 if act == "add" else 6)
    assert rows(archive.log().runs, "steps") == ([10] if act == "add" else [])
