"""Adding: whatever is added, however often and in whatever pieces, counts once."""

import json
import shutil
import stat
from datetime import UTC, date, datetime
from itertools import pairwise

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodic_analysis as ea
from episodic_analysis.archive.adding import ingest
from episodic_analysis.archive.storage.batches import OF_RUNS
from episodic_analysis.archive.storage.catalog import Contents
from tests.archive.archives import KEY, assert_same_trends, files_of, logged, run, totals
from tests.builders import claude_logs as claude
from tests.formats.codex.test_rollout import count, meta, timed
from tests.logs import assert_same_tables, rows, write

ONE_RUN = {"runs": 1, "events": 10, "tool_calls": 2, "errors": 1, "tokens": 3020, "cost_usd": 1}
PLACES = ("uid", "file", "line")


@pytest.fixture
def archive(tmp_path):
    return ea.Archive(tmp_path / "history", KEY)


def test_with_its_key_an_archive_has_the_tables_of_the_log(archive, monkeypatch):
    monkeypatch.setattr(ingest, "EVENTS_PER_BATCH", 900)
    log = ea.sample().last("7d")
    assert archive.add(log).table.runs.tolist() == [70, 0, 0]
    assert_same_tables(archive.log(as_of=log.as_of), log, OF_RUNS, without=["uid"])


def test_adding_again_changes_no_file_and_never_the_logs(archive, tmp_path):
    log = logged(tmp_path, "a.jsonl", [*run("a"), "not json", *run("b", day=1)])
    logs = files_of(tmp_path / "logs")
    archive.add(log)
    before = files_of(archive.path)
    assert archive.add(log).headline == "Of 2 runs: 0 new, 0 grown, 2 already there."
    assert (files_of(archive.path), files_of(tmp_path / "logs")) == (before, logs)
    assert sorted(p.name for p in (archive.path / "events").iterdir()) == [
        "ended_on=2026-01-10",
        "ended_on=2026-01-11",
    ]
    assert_same_tables(archive.log(), log, ["files", "problems"])
    modes = {stat.S_IMODE(p.stat().st_mode) for p in [archive.path, *archive.path.rglob("*")]}
    assert modes == {0o600, 0o700}


def test_a_run_that_grows_past_midnight_counts_once(archive, tmp_path):
    records = run("a", at=datetime(2026, 1, 10, 23, 59, 55, tzinfo=UTC))
    archive.add(logged(tmp_path, "a.jsonl", records[:5]))
    assert rows(archive.log().runs, "status") == ["abandoned"]
    log = logged(tmp_path, "a.jsonl", records)
    assert archive.add(log).headline == "Of 1 run: 0 new, 1 grown, 0 already there."
    assert totals(archive) == ONE_RUN
    assert archive.trends().table[["runs", "tool_calls"]].to_numpy().tolist() == [[1, 1], [0, 1]]
    assert_same_tables(archive.log(), log, without=["uid"])


@pytest.mark.parametrize("part", [slice(0, 4), slice(6, None)])
def test_a_shorter_view_takes_nothing_away(archive, tmp_path, part):
    whole = logged(tmp_path, "a.jsonl", run("a"))
    archive.add(whole)
    archive.add(logged(tmp_path, "b.jsonl", run("a")[part]))
    assert_same_tables(archive.log(), whole, OF_RUNS, without=["uid"])


@settings(max_examples=6)
@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=2, unique=True),
    st.integers(0, 2),
    st.randoms(),
)
def test_pieces_in_any_order_make_the_whole(tmp_path_factory, cuts, overlap, random):
    folder = tmp_path_factory.mktemp("pieces")
    records, archive = run("a", calls=3), ea.Archive(folder / "history", KEY)
    bounds = [0, *sorted(cuts), len(records)]
    pieces = [records[start : end + overlap] for start, end in pairwise(bounds)]
    random.shuffle(pieces)
    for piece in pieces:  # rotation gives each the same name
        archive.add(logged(folder, "agent.jsonl", piece))
    whole = logged(folder, "whole.jsonl", records)
    assert_same_tables(archive.log(), whole, OF_RUNS, without=PLACES)
    assert archive.log().run("a").steps().result.dropna().tolist() == ["r1", "r2", "r3"]


def test_a_transcripts_pieces_keep_their_order_and_are_priced_as_they_were(archive, tmp_path):
    records = [claude.user("Go")]
    for n in (1, 2, 3):
        request = claude.assistant(f"m{n}", f"r{n}", claude.use(f"t{n}"), second=n * 10)
        records += [request, claude.answer(f"t{n}", second=n * 10 + n)]
    prices = {"claude-sonnet-4-5": {"input": 1e5, "output": 0}}
    for piece in (records[4:], records[:4]):
        archive.add(logged(tmp_path, "s1.jsonl", piece, prices=prices))
    log = archive.log()
    assert rows(log.tool_calls, "turn", "duration_ms") == [(1, 1000), (2, 2000), (3, 3000)]
    assert rows(log.spend, "cost_usd", "basis") == [(pytest.approx(1), "estimated")] * 3


def test_the_same_lines_read_in_another_zone_or_format_count_once(archive, tmp_path):
    records = [r | {"ts": r["ts"][:19], "took": 5} for r in run("a")]
    archive.add(logged(tmp_path, "a.jsonl", records))
    archive.add(logged(tmp_path, "a.jsonl", records, tz="Asia/Kolkata"))
    archive.add(logged(tmp_path, "a.jsonl", records, format=ea.Format({"duration_ms": "took"})))
    assert totals(archive) == ONE_RUN
    assert rows(archive.log().tool_calls, "duration_ms") == [5, 5]


def test_nothing_depends_on_duckdbs_hash(archive, tmp_path):
    archive.add(logged(tmp_path, "a.jsonl", run("a")))
    assert set(rows(archive.log().events, "uid")) == {None}


def test_outcomes_and_prices_outlast_an_add_without_them(archive, tmp_path):
    records = [r | {"model": "own"} if "model" in r else r for r in run("a")[:-2]]
    priced = logged(tmp_path, "a.jsonl", records, prices={"own": {"input": 1e3, "output": 0}})
    said = pd.DataFrame({"run_id": ["a"], "ticket": ["X"], "success": [True], "by": ["a judge"]})
    archive.add(priced.with_outcomes(said))
    archive.add(logged(tmp_path, "a.jsonl", records))
    log = archive.log()
    assert rows(log.runs, "status", "by", "team", "cost_usd") == [
        ("succeeded", "a judge", "billing", 3)
    ]
    assert (set(rows(log.events, "ticket")), log.judged) == ({"X"}, {"a"})


def resumed(session, records):
    return [record | {"sessionId": session} for record in records]


@pytest.mark.parametrize("order", [("s1", "s2"), ("s2", "s1"), ("s1", "prune", "s2")])
def test_history_copied_into_a_resumed_session_counts_once(archive, tmp_path, order):
    first = [claude.user("Go"), claude.assistant("m1", "r1", second=1, usage={"input_tokens": 100})]
    later = claude.assistant("m2", "r2", second=9, usage={"input_tokens": 50})
    sessions = {"s1": first, "s2": resumed("s2", [*first, claude.user("On", second=8), later])}
    for name in (*order, *order):
        if name == "prune":
            archive.prune("2027-01-01", apply=True)
        else:
            archive.add(logged(tmp_path, f"{name}.jsonl", sessions[name]))
    found = totals(archive)
    assert (found["tokens"], found["events"]) == (150, 4)


def test_a_forks_copy_counts_once_though_its_times_are_new(archive, tmp_path):
    parent = timed(meta("p"), count(100, 100))
    fork = timed(meta("f", forked_from_id="p"), count(100, 100), count(150, 50), day=2)
    for name, records in (("p.jsonl", parent), ("f.jsonl", fork)):
        archive.add(logged(tmp_path, name, records))
    assert archive.trends().table.tokens.tolist() == [100, 50]


def test_real_logs_added_file_by_file_have_the_totals_of_the_whole(corpus, tmp_path):
    for name in ("claude-code/projects", "codex"):
        archive = ea.Archive(tmp_path / name)
        whole = ea.load(corpus / name)
        files = sorted(rows(whole.files.filter(whole.files.loaded > 0), "file"))
        for part in range(3):
            archive.add(ea.load([corpus / name / file for file in files[part::3]]))
        sums = [
            log.spend.aggregate(
                [log.spend[n].sum() for n in ("input_tokens", "output_tokens", "cost_usd")]
            ).execute()
            for log in (archive.log(), whole)
        ]
        pd.testing.assert_frame_equal(*sums)
        assert totals(archive)["tool_calls"] == whole.tool_calls.count().execute()


def test_two_machines_archives_merge_with_their_expired_runs(archive, tmp_path):
    own = {"east": [*run("a"), *run("c", day=200)], "west": [*run("b"), *run("c", day=200)[:6]]}
    for name, records in own.items():
        machine = ea.Archive(tmp_path / name, KEY)
        machine.add(logged(tmp_path, f"{name}.jsonl", records))
        if name == "east":
            archive.add(machine)
        machine.prune("2026-08-01", apply=True)
        archive.add(machine)
        archive.add(machine)
    together = ea.Archive(tmp_path / "together")
    together.add(logged(tmp_path, "all.jsonl", [*own["east"], *run("b")]))
    assert_same_trends(archive, together)
    assert rows(archive.log().runs, "run_id") == ["a", "c"]
    assert archive.log().run("c").steps().result.dropna().tolist() == ["r1", "r2"]


def test_a_log_stays_whole_while_the_archive_moves_on(archive, tmp_path):
    archive.add(logged(tmp_path, "a.jsonl", run("a")))
    log = archive.log()
    archive.prune("2027-01-01", apply=True)
    assert log.run("a").steps().result.dropna().tolist() == ["r1", "r2"]
    assert archive.log().runs.count().execute() == 0


def test_a_reader_starts_again_if_a_writer_is_quicker(archive, tmp_path, monkeypatch):
    archive.add(logged(tmp_path, "a.jsonl", run("a")))

    def overtaken(contents, path):
        monkeypatch.undo()
        archive.prune("2027-01-01", apply=True)
        return contents._mapped(path)

    monkeypatch.setattr(Contents, "_mapped", overtaken)
    assert totals(archive) == ONE_RUN


def test_days_follow_the_zone_that_is_asked_for(archive, tmp_path):
    records = run("a", at=datetime(2026, 3, 1, 3, 30, tzinfo=UTC))
    archive.add(logged(tmp_path, "a.jsonl", records, tz="Asia/Tokyo"))
    for tz, day in (("UTC", date(2026, 3, 1)), ("America/Los_Angeles", date(2026, 2, 28))):
        assert set(rows(ea.load(archive.path, tz=tz).spend, "day")) == {day}
        assert archive.trends(tz=tz).table.day.tolist() == [pd.Timestamp(day)]


def test_runs_without_times_or_ids(archive, tmp_path):
    records = [{"event": "tool_call", "tool": "t", "duration_ms": 1}] * 3
    for size in (2, 3, 3):
        archive.add(logged(tmp_path, "a.jsonl", records[:size]))
    archive.prune("2100-01-01", apply=True)
    archive.add(logged(tmp_path, "a.jsonl", records * 2))
    table = archive.trends().table
    assert (table.runs.tolist(), table.tool_calls.tolist()) == ([1], [6])
    assert table[["day", "errors", "tokens", "cost_usd"]].isna().all(axis=None)


def test_load_takes_an_archive_alone_and_passes_over_one_among_logs(tmp_path):
    log = logged(tmp_path, "a.jsonl", [*run("a"), "not json"])
    folder = tmp_path / "logs" / "history"
    ea.Archive(folder, KEY).add(log)
    assert rows(ea.load(folder, key=KEY).errors, "message") == ["OSError: disk 7 is gone"]
    assert rows(ea.load(tmp_path / "logs").files, "file") == ["a.jsonl"]
    for options, said in [
        ({"strict": True}, "Faults in the logs"),
        ({"prices": {"m": {"input": 1, "output": 1}}}, "priced when they were added"),
    ]:
        with pytest.raises(ea.EpisodicError, match=said):
            ea.load(folder, **options)
    with pytest.raises(ea.EpisodicError, match="loaded alone"):
        ea.load(folder, tmp_path / "logs")


def test_mistakes_get_a_clear_error(archive, tmp_path):
    log = logged(tmp_path, "a.jsonl", run("a"))
    for act, said in [
        (archive.log, "no archive in"),
        (lambda: archive.prune(apply=True), "no archive in"),
        (lambda: archive.add("logs"), "Give a log"),
        (lambda: ea.Archive(tmp_path / "logs").add(log), "holds other files"),
        (lambda: ea.Archive(write(tmp_path / "file", "")).add(log), "Can't write"),
        (lambda: ea.Archive(tmp_path, prompt_days=-1), "prompt_days is -1"),
        (lambda: ea.Archive("s3://bucket/history"), "is a URL"),
        (lambda: ea.Archive(tmp_path, b"short"), "A key is 32 bytes"),
    ]:
        with pytest.raises(ea.EpisodicError, match=said):
            act()
    assert not archive.path.exists()
    archive.add(log)
    for act, said in [
        (lambda: archive.trends("ticket"), "Choose from: day"),
        (lambda: archive.trends(tz="Mars"), "no time zone"),
        (lambda: archive.prune(details=tmp_path / "nowhere"), "No such folder"),
        (lambda: archive.log("spark"), "Ibis connection"),
    ]:
        with pytest.raises(ea.EpisodicError, match=said):
            act()


def test_a_later_format_and_a_damaged_file_are_named(archive, tmp_path):
    archive.add(logged(tmp_path, "a.jsonl", run("a")))
    later = shutil.copytree(archive.path, tmp_path / "later")
    (later / "episodic-archive.json").write_text(json.dumps({"format": 3, "segments": 0}))
    with pytest.raises(ea.EpisodicError, match=r"has format 3.*Upgrade"):
        ea.load(later)
    file = next(archive.path.glob("spend/*/*.parquet"))
    file.write_bytes(file.read_bytes().replace(b"execute", b"exacute"))
    with pytest.raises(ea.EpisodicError, match=f"{file.name}: it is not as it was written"):
        ea.cost_breakdown(archive.log())


def test_a_day_on_which_few_runs_have_an_outcome_has_no_failure_rate(tmp_path):
    def ended(name, day, success):
        return [*run(name, day)[:-2], run(name, day)[-1] | {"success": success}]

    outcomes = [(0, False), (0, None), (0, None), (1, False), (1, True), (1, None)]
    records = [event for n, each in enumerate(outcomes) for event in ended(f"r{n}", *each)]
    archive = ea.Archive(tmp_path / "archive", key=KEY)
    archive.add(logged(tmp_path, "a.jsonl", records))
    rates = archive.trends("day").table.failure_rate
    assert (rates.isna().tolist(), rates[1]) == ([True, False], 0.5)
