"""Kills, full disks and other processes."""

import json
import random
import subprocess
import sys
import time

import episodic_analysis as ea
from episodic_analysis.recording.detail import read_detail
from tests.logs import rows

# Prints each call's number once the call has returned.
ENDLESS = """
import itertools, os, sys
import episodic_analysis as ea

recorder = ea.Recorder(sys.argv[1])
with recorder.run(sys.argv[2]) as episode, episode.phase("execute"):
    echo = episode.tool(lambda n: str(n) * 2000, name="echo")
    for n in itertools.count():
        episode.llm_call(model="m", input_tokens=1)
        echo(n)
        os.write(1, b"%d\\n" % n)
"""


def start(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    out, err = process.communicate()
    assert process.returncode == 0, err
    return out, err


def whole_lines(folder):
    for path in sorted(folder.glob("*.jsonl")):
        yield from (json.loads(x) for x in path.read_text().splitlines() if x.endswith("}"))


def test_a_kill_leaves_every_step_that_had_returned(tmp_path):
    moments, returned = random.Random(1), {}
    for run_id in (f"r{n}" for n in range(12)):
        with start(ENDLESS, tmp_path, run_id) as process:
            first = process.stdout.readline()
            time.sleep(moments.uniform(0, 0.02))
            process.kill()
            returned[run_id] = [int(n) for n in (first + process.stdout.read()).split()]
    log = ea.load(tmp_path)
    finished = rows(log.tool_calls.filter(log.tool_calls.duration_ms.notnull()), "run_id")
    responses = [line for line in whole_lines(tmp_path) if line["event"] == "tool_response"]
    for run_id, numbers in returned.items():
        assert 0 < len(numbers) <= finished.count(run_id) <= len(numbers) + 1
        steps = read_detail(tmp_path / f"{run_id}.jsonl", run_id)
        results = [steps[x["step_index"]]["result"] for x in responses if x["run_id"] == run_id]
        assert results[: len(numbers)] == [str(n) * 2000 for n in numbers]


def test_processes_and_forks_that_share_a_run_id_never_share_a_step(tmp_path):
    script = """
import os, sys
import episodic_analysis as ea

with ea.Recorder(sys.argv[1]).run("r1") as episode:
    child = os.fork()
    for n in range(100):
        episode.tool_call("t", {"n": n}, result=n)
    os.waitpid(child, 0) if child else os._exit(0)
    episode.set_outcome(False)
assert not {"numpy", "pandas", "pyarrow", "ibis", "duckdb"} & set(sys.modules)
"""
    for process in [start(script, tmp_path) for _ in range(3)]:
        finish(process)
    steps = [line["step_index"] for line in whole_lines(tmp_path)]
    assert len(steps) == len(set(steps)) == 3 * 202
    assert len(read_detail(tmp_path / "r1.jsonl", "r1")) == 600


def test_a_full_disk_is_reported_once_and_recording_goes_on_when_there_is_room(tmp_path):
    script = """
import resource, sys
import episodic_analysis as ea

recorder = ea.Recorder(sys.argv[1])
room = resource.getrlimit(resource.RLIMIT_FSIZE)
with recorder.run("r1") as episode:
    double = episode.tool(lambda n: 2 * n)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, room[1]))
    print(sum(map(double, range(10))), recorder.faults > 10)
    resource.setrlimit(resource.RLIMIT_FSIZE, room)
    episode.set_outcome(False, output="after")
"""
    out, err = finish(start(script, tmp_path))
    assert (out, err.count("Could not record")) == ("90 True\n", 1)
    last = list(whole_lines(tmp_path))[-1]
    assert last["event"] == "completion"
    assert read_detail(tmp_path / "r1.jsonl", "r1")[last["step_index"]] == {"output": "after"}


def test_a_folder_that_cannot_be_made_does_not_stop_the_agent(tmp_path, caplog):
    (tmp_path / "file").touch()
    with ea.Recorder(tmp_path / "file" / "logs").run() as episode, episode.phase("a"):
        assert episode.tool(abs)(-2) == episode.model(abs)(-2) == 2
    assert "file/logs" in caplog.text
