"""Cached always equals fresh, and the cache is private, forgetful and hard to break."""

import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodic_analysis as ea
from episodic_analysis.cache import bundles, parts, updating
from episodic_analysis.readers import batches
from tests.builders.examples import EXAMPLES, episodic
from tests.logs import assert_same_tables, rows, write


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("EPISODIC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def cached_text(root):
    stored = [bundles.read(path) for path in root.rglob("*.bundle")]
    tables = [bundles.table(bundle, name) for bundle in stored for name in bundle]
    columns = [chunk for table in tables for column in table.columns for chunk in column.chunks]
    plain = [path.read_bytes() for path in root.rglob("*") if path.is_file()]
    return str([getattr(column, "dictionary", column).to_pylist() for column in columns] + plain)


CHANGES = st.tuples(
    st.sampled_from(["grow", "grow", "grow", "cut", "edit", "remove", "copy"]),
    st.sampled_from(list(EXAMPLES)),
    st.integers(1, 2500),
)


@given(st.lists(CHANGES, min_size=3, max_size=8))
def test_cached_equals_fresh(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("logs")
    write(folder / "first.jsonl", {"event": "tool_call", "run_id": "child", "ts": 1780315200})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "EVENTS_A_PART", 6)
        patch.setattr(updating, "_SMALL_BATCHES", 3)
        for change, name, size in changes:
            path = folder / f"{name}.jsonl"
            held = path.read_bytes() if path.exists() else b""
            if change == "remove":
                path.unlink(missing_ok=True)
            elif change == "copy":
                (folder / "copy.jsonl").write_bytes(held)
            else:
                grown = held + EXAMPLES[name][len(held) : len(held) + size]
                edited = grown.replace(b"10", b"20", 1)
                path.write_bytes({"grow": grown, "cut": held[:size], "edit": edited}[change])
            cached = ea.load(folder, as_of="2027-01-01")
    assert_same_tables(cached, ea.load(folder, as_of="2027-01-01", cache=False))


def test_only_new_bytes_are_parsed(tmp_path, root, monkeypatch):
    path = write(tmp_path / "logs/log.jsonl", *episodic("a"))
    write(tmp_path / "logs/other.jsonl", *episodic("b"))
    ea.load(path.parent)
    parsed, read = [], batches.BatchReader._hold_blocks

    def watch(self, state, blocks):
        return read(self, state, (parsed.append(block.data) or block for block in blocks))

    monkeypatch.setattr(batches.BatchReader, "_hold_blocks", watch)
    ea.load(path.parent)
    added = b'{"event": "tool_call", "run_id": "c"}\n'
    path.write_bytes(path.read_bytes() + added)
    assert rows(ea.load(path.parent).runs, "run_id") == ["a", "b", "c"]
    assert parsed == [added]


def test_it_is_owner_only_and_holds_no_text(tmp_path, root):
    secret = "sk-ant-api03-" + "a1B2" * 12
    private = {"prompt": "my diary", "args": {"q": "my diary"}, "note": "my diary", "word": secret}
    events = ("run_start", "tool_call", "llm_call", "error", "policy_flag")
    private |= {"message": f"bad key {secret}", "flag": "f", "reason": secret}
    starts = {"event": "run_start", "key": secret}
    ea.load(write(tmp_path / "log.jsonl", starts, *({"event": e} | private for e in events[1:])))
    assert "bad key" in cached_text(root)
    assert "diary" not in cached_text(root)
    assert "a1B2" not in cached_text(root)
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [root, *root.rglob("*")]} == {0}


def test_it_forgets_a_file_that_is_gone_while_a_loaded_log_stays_whole(tmp_path, root):
    write(tmp_path / "logs/a.jsonl", *episodic("stays"))
    gone = write(tmp_path / "logs/b.jsonl", *episodic("forget-me"))
    write(tmp_path / "elsewhere/c.jsonl", *episodic("forget-me-too"))
    for path in (tmp_path / "elsewhere", gone):
        ea.load(path)
    earlier = ea.load(tmp_path / "logs")
    gone.unlink()
    shutil.rmtree(tmp_path / "elsewhere")
    assert rows(ea.load(tmp_path / "logs").runs, "run_id") == ["stays"]
    assert "forget-me" not in cached_text(root)
    assert set(rows(earlier.tool_calls, "run_id")) == {"forget-me", "stays"}


def test_without_the_cache_nothing_is_kept(tmp_path, root):
    log = ea.load(write(tmp_path / "log.jsonl", *episodic("a")), cache=False)
    assert set(rows(log.events, "run_id")) == {"a"}
    assert not root.exists()


@pytest.mark.parametrize("victim", ["manifest", "*.bundle"])
@pytest.mark.parametrize("left", [0, 0.5])
def test_a_damaged_cache_is_rebuilt(tmp_path, root, victim, left):
    path = write(tmp_path / "log.jsonl", *episodic("a"))
    fresh = ea.load(path, cache=False)
    ea.load(path)
    for file in root.rglob(victim):
        os.truncate(file, int(file.stat().st_size * left))
    assert_same_tables(ea.load(path), fresh)


GROWING = """
import sys, json, itertools, episodic_analysis as ea
folder, name = sys.argv[1:]
for n in itertools.count():
    with open(f"{folder}/{name}.jsonl", "a") as file:
        file.write(json.dumps({"event": "tool_call", "run_id": f"{name}{n}"}) + "\\n")
    log = ea.load(folder)
    assert log.tool_calls.filter(log.tool_calls.run_id.startswith(name)).count().execute() == n + 1
    print(n, flush=True)
"""


def test_it_survives_two_processes_at_once_and_their_kills(tmp_path, root):
    (logs := tmp_path / "logs").mkdir()
    command = [sys.executable, "-c", GROWING, str(logs)]
    workers = [subprocess.Popen([*command, name], stdout=subprocess.PIPE) for name in "abc"]
    chance = random.Random(1)
    for worker in workers:
        with worker:
            rounds = [worker.stdout.readline() for _ in range(4)]
            time.sleep(chance.uniform(0, 0.1))
            worker.kill()
        assert (rounds[-1], worker.returncode) == (b"3\n", -signal.SIGKILL)
    assert_same_tables(ea.load(logs), ea.load(logs, cache=False))


UNGUARDED = """
import sys, episodic_analysis as ea
from episodic_analysis.cache import parsing
parsing.CORES, parsing._WORTH_A_PROCESS_BYTES, parsing.BLOCK_BYTES = 2, 0, 1
print(ea.load(sys.argv[1]).llm_calls.count().execute())
"""


def test_worker_processes_do_not_run_an_unguarded_script_again(tmp_path, root):
    for n in range(30):
        message = {"id": f"m{n}", "role": "assistant", "model": "m", "usage": {"input_tokens": 1}}
        line = {"type": "assistant", "uuid": f"u{n}", "sessionId": f"s{n}", "message": message}
        write(tmp_path / f"logs/{n}.jsonl", json.dumps(line))
    (tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "logs"]
    assert subprocess.run(command, capture_output=True, check=True).stdout.split() == [b"30"]
