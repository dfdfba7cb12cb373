"""Pruning, and the trends that outlast it."""

import math
from datetime import UTC, datetime, timedelta
from itertools import count

import numpy as np
import pandas as pd
import pytest

import episodic_analysis as ea
from episodic_analysis.cache import entries
from episodic_analysis.recording.provisional import provisional_runs
from tests.archive.archives import KEY, START, files_of, logged, run, totals
from tests.logs import rows


@pytest.fixture
def archive(tmp_path):
    """One failed run, which ended on 10 January."""
    archive = ea.Archive(tmp_path / "history", KEY)
    archive.add(logged(tmp_path, "a.jsonl", run("a"), cache=False))
    return archive


def kinds(archive):
    return {path.parts[-3] for path in archive.path.rglob("*.parquet")}


def going(report):
    return dict(zip(report.table.what, report.table.number, strict=True))


def test_a_dry_run_changes_nothing(archive):
    before = files_of(archive.path)
    report = ea.Archive(archive.path, prompt_days=1).prune("2027-01-01", cache=False)
    assert going(report) == {"prompts and replies": 1, "decision logs": 1, "skeletons": 1}
    assert report.headline.startswith("Would remove")
    assert "sooner" not in repr(report)
    assert files_of(archive.path) == before


def test_each_tier_goes_on_its_day_and_needs_no_key(archive):
    def prune(as_of):
        return going(ea.Archive(archive.path).prune(as_of, apply=True, cache=False))

    assert prune("2026-02-09 23:59") == {}
    assert prune("2026-02-10") == {"prompts and replies": 1}
    log = archive.log()
    assert log.origin.texts(log.run("a").rows("events").to_pylist())[2] == {
        "reasoning": "thought 1"
    }
    assert prune("2026-04-10 23:59") == {}
    assert prune("2026-04-11") == {"decision logs": 1, "skeletons": 1}
    assert prune("2126-01-01") == {}
    assert kinds(archive) == {"rollups", "ledger"}
    assert repr(archive.log()).startswith("The archive holds no events")


def test_tiers_are_remembered_and_text_keeps_its_steps(archive, tmp_path):
    tiers = {"skeleton_days": 1, "decision_days": math.inf, "rollup_days": 2}
    log = logged(tmp_path, "b.jsonl", run("won", success=True))
    ea.Archive(archive.path, KEY, **tiers).add(log)
    report = archive.prune("2027-01-01", apply=True, cache=False)
    assert going(report) == {"prompts and replies": 1, "skeletons": 1, "roll-ups": 1}
    assert archive.log().run("a").steps().result.dropna().tolist() == ["r1", "r2"]
    assert totals(archive)["runs"] == 1


def test_a_run_that_turns_out_a_success_loses_its_text(archive):
    archive.add(archive.log().with_outcomes(pd.DataFrame({"run_id": ["a"], "success": [True]})))
    report = archive.prune("2026-01-11", apply=True, cache=False)
    assert going(report) == {"prompts and replies": 1, "decision logs": 1}
    assert "sooner, because its runs now count as successes" in report.notes[1]
    assert rows(archive.log().runs, "status") == ["succeeded"]


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("x")])
def test_nothing_goes_unless_its_rollups_are_sound(archive, damage):
    damage(next(archive.path.glob("rollups/*/*.parquet")))
    before = files_of(archive.path)
    with pytest.raises(ea.EpisodicError, match=r"Can't read .*rollups"):
        archive.prune("2027-01-01", apply=True)
    assert files_of(archive.path) == before


def test_expired_runs_stay_expired_when_their_logs_are_added_again(archive, tmp_path):
    before = totals(archive)
    archive.prune("2027-01-01", apply=True)
    for records in (run("a"), run("a")[:4], run("a")[4:]):
        archive.add(logged(tmp_path, "again.jsonl", records))
    assert totals(archive) == before
    assert not kinds(archive) & {"events", "prompts", "decisions"}


@pytest.mark.parametrize("whole", [True, False])
def test_a_run_that_goes_on_after_it_expired_adds_only_what_is_new(archive, tmp_path, whole):
    more = run("a", day=200)[3:5]
    for _ in range(2):
        archive.prune("2027-01-01", apply=True)
        archive.add(logged(tmp_path, "a.jsonl", [*run("a"), *more] if whole else more))
        found = totals(archive)
        assert [found[name] for name in ("runs", "events", "tool_calls", "cost_usd")] == [
            1,
            12,
            3,
            1,
        ]


def test_trends_match_the_analyses_and_run_unbroken_across_pruning(tmp_path):
    log, archive = ea.sample().last("10d"), ea.Archive(tmp_path)
    archive.add(log)
    groupings = ("day", "week", "phase", "tool", "model")
    before = {by: archive.trends(by).table for by in groupings}
    for by in ("day", "week", "phase", "model"):
        both = before[by].merge(ea.cost_breakdown(log, by=by).table, on=by, how="outer")
        assert both.cost_usd_x.tolist() == pytest.approx(both.cost_usd_y.tolist())
    both = before["tool"].merge(ea.tool_performance(log, by="tool").table, on="tool", how="outer")
    assert both.tool_calls.tolist() == both.calls.tolist()
    assert both.errors_x.tolist() == both.errors_y.tolist()
    assert both.error_rate_x.tolist() == both.error_rate_y.tolist()
    assert before["day"].runs.sum() == before["week"].runs.sum() == log.runs.count().execute()

    archive.prune("2026-08-25", apply=True, cache=False)
    assert archive.log().runs.day.min().execute() == pd.Timestamp("2026-05-27")
    for by in groupings:
        report = archive.trends(by)
        pd.testing.assert_frame_equal(report.table, before[by])
        assert "Events have expired up to 2026-05-26; their roll-ups are all here." in report.notes
    drawn = archive.trends().chart().to_json()
    assert "only roll-ups up to here" in drawn


def test_percentiles_merged_across_days_and_machines_are_within_one_percent(tmp_path):
    random = np.random.default_rng(0)
    shapes = {
        "heavy": random.pareto(0.7, 900) * 40,
        "tiny": random.uniform(0, 0.01, 900),
        "split": np.r_[np.zeros(450), random.normal(6e4, 10, 450)],
        "few": np.array([3.0, 1e7]),
    }
    calls = [(tool, ms) for tool, values in shapes.items() for ms in values]
    team = ea.Archive(tmp_path / "team")
    for machine in range(2):
        records = [
            {"event": "tool_call", "run_id": f"{machine}-{n % 3}", "tool": tool, "duration_ms": ms}
            | {"ts": (START + timedelta(days=n % 3, seconds=n)).isoformat()}
            for n, (tool, ms) in enumerate(calls[machine::2])
        ]
        own = ea.Archive(tmp_path / str(machine))
        own.add(logged(tmp_path, f"{machine}.jsonl", records))
        own.prune("2027-01-01", apply=True)
        team.add(own)
    table = team.trends("tool").table.set_index("tool")
    for tool, values in shapes.items():
        found = table.loc[tool, ["p50_ms", "p95_ms"]].tolist()
        assert found == pytest.approx(np.percentile(values, [50, 95]), rel=0.005)


def test_an_archive_of_no_runs_has_empty_trends(tmp_path):
    archive = ea.Archive(tmp_path / "history")
    archive.add(logged(tmp_path, "a.jsonl", run("a")).where(ticket="none"))
    report = archive.trends()
    assert report.headline == "The archive has nothing to show by day."
    assert {"runs", "tokens", "p95_ms"} <= set(report.table.columns)
    assert archive.prune().headline == "Nothing has expired."


def test_detail_files_follow_the_tiers_once_their_runs_are_archived(tmp_path):
    def record(name, parent=None):
        with recorder.run(name, parent_run_id=parent) as episode:
            episode.llm_call(model="m", prompt="the prompt", reasoning="the thought")
            episode.set_outcome(success=False)

    logs, archive = tmp_path / "logs", ea.Archive(tmp_path / "history")
    recorder = ea.Recorder(logs, clock=count(START.timestamp()).__next__)
    record("archived"), record("helper", parent="archived")
    killed = logs / "helper.jsonl"  # between writing a step's detail and the step
    killed.write_text(killed.read_text().splitlines(keepends=True)[0])
    archive.add(ea.load(logs))
    record("not-archived")
    before = files_of(logs)
    archive.prune("2027-01-01", details=logs)
    archive.prune("2026-02-10", apply=True)
    assert files_of(logs) == before

    for expected in ({"recorded prompts": 2}, {}):
        report = archive.prune("2026-02-10", apply=True, details=logs)
        assert going(report) == expected
    assert "Kept 1 expired detail file of runs that the archive lacks" in report.notes[1]
    left = (logs / "detail" / "archived.detail.jsonl").read_text()
    assert ("the prompt" in left, "the thought" in left) == (False, True)
    archive.prune("2026-04-11", apply=True, details=[logs], cache=False)
    gone = {"detail/archived.detail.jsonl", "detail/helper.detail.jsonl"}
    assert files_of(logs) == {name: data for name, data in before.items() if name not in gone}


def test_the_cache_forgets_expired_runs_and_keeps_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("EPISODIC_CACHE_DIR", str(tmp_path / "cache"))
    archive = ea.Archive(tmp_path / "history")
    archive.add(logged(tmp_path, "old.jsonl", run("old")))
    archive.add(logged(tmp_path, "new.jsonl", run("new", day=200)))
    logged(tmp_path, "other.jsonl", run("other"))
    assert going(archive.prune("2026-08-01"))["cached tables"] == 1
    assert len(entries.entries()) == 3
    archive.prune("2026-08-01", apply=True)
    assert len(entries.entries()) == 2
    (tmp_path / "logs" / "new.jsonl").unlink()
    archive.prune("2026-08-01", apply=True)
    assert [b"other" in (entry / "sources").read_bytes() for entry in entries.entries()] == [True]


def test_provisional_detail_expires_unless_its_run_has_since_failed(tmp_path):
    logs = tmp_path / "recorded"
    recorder = ea.Recorder(logs, sample_successes=0)
    for name in ("fine", "regraded"):
        with recorder.run(name) as episode:
            episode.tool(lambda: "found", name="look")()
    archive = ea.Archive(tmp_path / "own history")
    archive.add(ea.load(logs).with_outcomes([{"run_id": "regraded", "success": False}]))
    later = datetime.now(UTC) + timedelta(days=9)
    before = files_of(logs)
    assert "provisional detail of 1 run" in archive.prune(later, details=logs).headline
    assert files_of(logs) == before
    archive.prune(later, apply=True, details=logs)
    assert [p.name for p in logs.rglob("*") if p.is_file() and "found" in p.read_text()] == [
        "regraded.detail.jsonl"
    ]
    assert not list(provisional_runs(logs))  # so no Recorder deletes it later
