"""A run is known by its events: a reused id overwrites nothing, and a new id adds nothing."""

import json
import shutil
from pathlib import Path

import pytest

import episodic_analysis as ea
from tests.archive.archives import KEY, files_of, logged, run
from tests.logs import rows, write

# Format 1 wrote `archive` from `logs`, under KEY. Never write it again.
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "archive-format-1-ids"
MISREAD = FORMAT_1.with_name("archive-format-1-misread")  # likewise, but without a key


@pytest.fixture
def archive(tmp_path):
    return ea.Archive(tmp_path / "history", KEY)


def costs(archive):
    return sorted(cost or 0 for cost in rows(archive.log().runs, "cost_usd"))


def test_a_rewritten_log_without_ids_or_times_keeps_each_nights_run(archive, tmp_path):
    for cost in (1, 2, 1):
        call = {"event": "llm_call", "model": "m", "cost_usd": cost}
        archive.add(logged(tmp_path, "a.jsonl", [{"event": "run_start"}, call]))
    assert costs(archive) == [1, 2]


def test_a_daily_job_that_reuses_its_id_keeps_each_run_once(archive, tmp_path):
    first, second = run("job"), run("job", day=1, calls=3)
    archive.add(logged(tmp_path, "a.jsonl", first))
    archive.add(logged(tmp_path, "a.jsonl", second[:5]))
    log = logged(tmp_path, "a.jsonl", second)
    assert archive.add(log).table.runs.tolist() == [0, 1, 0]
    before = files_of(archive.path)
    archive.add(log)
    assert files_of(archive.path) == before
    assert archive.add(logged(tmp_path, "a.jsonl", first + second)).table.runs.tolist() == [0, 0, 2]
    later = archive.log().run("job@2026-01-11T12:00:00")
    assert later.steps().result.dropna().tolist() == ["r1", "r2", "r3"]


def test_a_short_view_takes_nothing_from_a_run_whose_pieces_are_an_hour_apart(archive, tmp_path):
    def call(hour):
        return {
            "run_id": "a",
            "ts": f"2026-01-10T{hour}:00:00Z",
            "event": "llm_call",
            "cost_usd": 1,
        }

    for hour in (10, 11):
        write(tmp_path / "logs" / f"{hour}.jsonl", call(hour))
    archive.add(ea.load(tmp_path / "logs"))
    archive.add(ea.load(tmp_path / "logs" / "10.jsonl"))
    archive.add(logged(tmp_path, "12.jsonl", [call(12)]))
    assert costs(archive) == [3]


def test_an_id_that_starts_again_after_its_events_expired_is_a_new_run(archive, tmp_path):
    archive.add(logged(tmp_path, "a.jsonl", run("job")))
    archive.prune("2027-01-01", apply=True)
    assert archive.add(logged(tmp_path, "a.jsonl", run("job", day=1))).table.runs[0] == 1


def test_runs_that_format_1_named_differently_are_not_added_again(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    archive = ea.Archive(folder / "archive", KEY)
    with (folder / "logs" / "growing.jsonl").open("a") as file:
        file.write('{"ts": "2026-06-01T10:06:00Z", "event": "llm_call", "cost_usd": 64}\n')
    assert archive.add(ea.load(folder / "logs")).table.runs.tolist() == [0, 1, 5]
    # The rotated run stays two, and the two trials of "t" stay one.
    assert costs(archive) == [0, 1, 2, 4, 24, 96]


def test_they_are_also_known_after_their_events_have_expired(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "copy")
    archive = ea.Archive(folder / "archive", KEY)
    archive.prune("2100-01-01", apply=True)
    assert archive.add(ea.load(folder / "logs")).table.runs.tolist() == [0, 0, 6]
    assert archive.trends().table.cost_usd.sum() == 63


def test_a_hashed_signature_groups_with_the_same_one_from_format_1(tmp_path):
    archive = ea.Archive(shutil.copytree(FORMAT_1 / "archive", tmp_path / "history"), KEY)
    archive.add(ea.load(write(tmp_path / "logs" / "new.jsonl", *run("new"))))
    signatures = rows(ea.load(archive.path).errors, "signature")
    assert signatures == ["OSError: disk <n> is gone"] * 7


def test_a_run_from_format_1_that_turns_out_to_be_a_subagent_counts_once(tmp_path):
    archive = ea.Archive(shutil.copytree(FORMAT_1 / "archive", tmp_path / "history"), KEY)
    lines = (FORMAT_1 / "logs" / "trials.jsonl").read_text().splitlines()
    linked = [json.loads(line) | {"parent_run_id": "p"} for line in lines]
    parent = {"run_id": "p", "ts": "2026-06-01T10:02:59Z", "event": "llm_call", "cost_usd": 64}
    archive.add(logged(tmp_path, "trials.jsonl", [*linked, parent]))
    assert costs(archive) == [0, 1, 2, 4, 24, 32, 64]


@pytest.mark.parametrize("expired", [False, True])
def test_a_run_replaces_the_empty_one_that_format_1_made_of_its_log(tmp_path, expired):
    folder = shutil.copytree(MISREAD, tmp_path / "copy")
    archive = ea.Archive(folder / "archive")
    assert archive.trends().table.runs.sum() == 4
    if expired:
        archive.prune("2100-01-01", apply=True, cache=False)
    log = ea.load(folder / "logs")
    archive.add(log)
    # One log has gone since. And once its events expire, a run without times is known by its path.
    left = 2 if expired else 1
    assert archive.trends().table.runs.sum() == 3 + left
    real = archive.log().where(source=["copilot", "codex-exec", "pi"])
    assert rows(real.runs, "run_id", "llm_calls") == rows(log.runs, "run_id", "llm_calls")
