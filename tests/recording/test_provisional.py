"""How long a success's detail is kept, and where it can be read from."""

import gzip
import shutil

import pytest

import episodic_analysis as ea
from episodic_analysis.recording.detail import read_detail
from episodic_analysis.recording.files import codec_of
from episodic_analysis.recording.provisional import provisional_runs
from episodic_analysis.simulation.session import Clock

DAY = 86_400


@pytest.fixture
def clock():
    return Clock(1_780_000_000)


def record(folder, clock, run_id, success=True, **options):
    recorder = ea.Recorder(folder, sample_successes=0, clock=clock, **options)
    with recorder.run(run_id) as episode:
        episode.tool_call("look", {}, result="found")
        episode.tool_call("save", {}, error="disk full")
        with recorder.run(f"{run_id}-sub", parent_run_id=run_id) as subagent:
            subagent.user_message("help")
        episode.set_outcome(success)
    assert recorder.faults == 0


def kept(folder, run_id):
    return sorted(read_detail(folder / f"{run_id}.jsonl", run_id))


def compress(folder, suffix):
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        packed = path.with_name(path.name + suffix)
        with path.open("rb") as source, codec_of(packed).open(packed, "wb") as target:
            shutil.copyfileobj(source, target)
        path.unlink()


def test_a_success_judged_a_failure_later_can_be_replayed(tmp_path, clock):
    record(tmp_path, clock, "good")
    log = ea.load(tmp_path).with_outcomes([{"run_id": "good", "success": False}])
    assert log.problems.count().execute() == 0
    assert log.run("good").replay().player().call("look", {}) == "found"


@pytest.mark.parametrize("suffix", ["", ".gz", ".zst"])
def test_only_provisional_detail_expires_and_its_errors_stay(tmp_path, clock, suffix):
    record(tmp_path, clock, "good")
    record(tmp_path, clock, "bad", success=False)
    record(tmp_path, clock, "spared")
    if suffix:
        compress(tmp_path, suffix)
    next(run for run in provisional_runs(tmp_path) if run.run_id == "spared").keep()
    clock.now += 7 * DAY - 1
    record(tmp_path, clock, "later")
    assert (kept(tmp_path, "good"), kept(tmp_path, "good-sub")) == ([2, 3], [2])
    clock.now += 3601
    record(tmp_path, clock, "last")
    assert (kept(tmp_path, "good"), kept(tmp_path, "good-sub")) == ([3], [])
    assert [kept(tmp_path, name) for name in ("bad", "spared", "later")] == [[2, 3]] * 3
    assert [run.run_id for run in provisional_runs(tmp_path)] == ["later", "last"]


@pytest.mark.parametrize("options", [{"keep_days": 0}, {"level": "WARN"}, {"level": "ERROR"}])
def test_detail_can_be_deleted_at_once(tmp_path, clock, options):
    record(tmp_path, clock, "good", **options)
    assert kept(tmp_path, "good") == [3]


@pytest.mark.parametrize(("success", "steps"), [(False, 4), (True, 2)])
def test_the_last_part_of_a_continued_run_decides_for_all_parts(tmp_path, clock, success, steps):
    record(tmp_path, clock, "r")
    record(tmp_path, clock, "r", success)
    clock.now += 8 * DAY
    record(tmp_path, clock, "other")
    assert len(kept(tmp_path, "r")) == steps


def test_a_compressed_folder_replays_and_a_cut_off_file_gives_its_whole_lines(tmp_path, clock):
    record(tmp_path, clock, "r", success=False)
    compress(tmp_path, ".gz")
    assert ea.load(tmp_path).run("r").replay().player().call("look", {}) == "found"
    path = tmp_path / "detail" / "r.detail.jsonl.gz"
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), 0)[:-20])
    assert kept(tmp_path, "r") == [2]


@pytest.mark.parametrize(("suffix", "start"), [(".gz", 0), (".gz", 31), (".zst", 0)])
def test_a_damaged_compressed_file_loses_only_its_own_text(tmp_path, suffix, start):
    recorder = ea.Recorder(tmp_path / "logs", "DEBUG", clock=Clock(1e9))
    for name in ("damaged", "whole"):
        with recorder.run(name) as episode:
            episode.user_message(f"Open the {name} box.")
    compress(recorder.folder, suffix)
    path = recorder.folder / "detail" / f"damaged.detail.jsonl{suffix}"
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 4 + data[start + 4 :])
    archive = ea.Archive(tmp_path / "history", b"k" * 32, sample_successes=1)
    archive.add(ea.load(recorder.folder))
    assert archive.log().search("box").table.run_id.tolist() == ["whole"]
    archive.prune(details=recorder.folder, apply=True)
    assert not (recorder.folder / "detail" / f"whole.detail.jsonl{suffix}").exists()
