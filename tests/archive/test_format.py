"""Every version must open the archives in fixtures/. Never write them again.

archive-format-1 was made by adding `logs` under KEY, and pruning as of 15 June 2026.
"""

import shutil
from pathlib import Path

import ibis
import pyarrow as pa
import pytest

import episodic_analysis as ea
from episodic_analysis.archive.storage.batches import SEALED, TYPES
from episodic_analysis.tables.columns import COLUMNS
from tests.archive.archives import KEY, run, totals
from tests.builders import claude_logs as claude
from tests.logs import rows, write

FIXTURE = Path(__file__).parents[1] / "fixtures" / "archive-format-1"
TOTALS = {
    "runs": 3,
    "events": 25,
    "tool_calls": 5,
    "errors": 2,
    "tokens": 6050,
    "cost_usd": 2.00003,
}
TRANSCRIPT = [
    claude.user("List the files", uuid="a"),
    claude.assistant("m1", "r1", claude.text("Looking"), claude.use(command="ls"), uuid="b"),
    claude.answer(content="a.py", second=2, uuid="c"),
]


def logs(folder):
    recent = run("recent", day=142)
    flag = {"event": "policy_flag", "flag": "force_draft", "reason": "it has 12 callers"}
    recent.insert(8, {"run_id": "recent", "ts": recent[7]["ts"], **flag})
    write(folder / "old.jsonl", *run("old"))
    write(folder / "recent.jsonl", *recent, "not json")
    write(folder / "s1.jsonl", *TRANSCRIPT)
    return ea.load(folder)


@pytest.fixture
def archive(tmp_path):
    return ea.Archive(shutil.copytree(FIXTURE, tmp_path / "history"), KEY)


def test_its_tables_prose_text_and_trends_all_open():
    archive = ea.Archive(FIXTURE, KEY)
    log = archive.log()
    assert {name: len(getattr(log, name).to_pyarrow()) for name in COLUMNS} == {
        **{"events": 15, "runs": 2, "phases": 1, "tool_calls": 3, "llm_calls": 3, "spend": 4},
        **{"flags": 1, "errors": 1, "problems": 1, "files": 2, "context": 0},
    }
    assert rows(log.runs, "run_id", "status", "team") == [
        ("recent", "failed", "billing"),
        ("s1", "unknown", None),
    ]
    assert rows(log.flags, "reason") == ["it has 12 callers"]
    assert rows(ea.load(FIXTURE).errors, "signature") == ["OSError: disk <n> is gone"]
    assert log.run("recent").replay().player().call("read", {"path": "1.py"}) == "r1"
    assert log.run("s1").replay().messages()[0]["content"] == "List the files"
    assert totals(archive) == TOTALS
    by_tool = archive.trends("tool").table.set_index("tool")
    assert by_tool.p50_ms.to_dict() == pytest.approx({"read": 1.5, "Bash": 2000}, rel=0.01)


def test_it_knows_its_runs_again_and_can_be_pruned(archive, tmp_path):
    archive.add(logs(tmp_path / "logs"))
    write(tmp_path / "again" / "piece.jsonl", *run("recent", day=142)[3:6], *run("old")[3:6])
    write(tmp_path / "again" / "s2.jsonl", *(line | {"sessionId": "s2"} for line in TRANSCRIPT))
    archive.add(ea.load(tmp_path / "again"))
    assert totals(archive) == TOTALS
    archive.prune("2027-01-01", apply=True)
    assert (totals(archive), archive.log().runs.count().execute()) == (TOTALS, 0)


def test_columns_that_it_lacks_are_derived_or_null(archive, tmp_path):
    def calls():
        table = archive.log().tool_calls.filter(ibis._.run_id == "recent")
        return rows(table, "outcome", "target")

    assert calls() == [("ok", None), ("failed", None)]
    assert rows(archive.log().runs, "end_fault", "end_phase") == [
        ("error", "execute"),
        ("cut_off", None),
    ]
    write(tmp_path / "logs" / "new.jsonl", *run("same day", day=142))
    archive.add(ea.load(tmp_path / "logs"))  # this writes the day's files again
    assert calls() == [("ok", None), ("failed", None)]


def test_format_2_opens_with_and_without_its_key():
    folder = FIXTURE.with_name("archive-format-2")
    archive = ea.Archive(folder, KEY)
    log = archive.log()
    assert rows(log.runs, "run_id", "end_fault") == [
        ("a", "error"),
        ("a@2026-01-10T13:00:00", "error"),
    ]
    assert rows(log.errors, "signature") == ["OSError: disk <n> is gone"] * 2
    assert rows(ea.load(folder).errors, "signature") == ["OSError: #73ddd411512b"] * 2
    assert log.run("a@2026-01-10T13:00:00").replay().player().call("read", {"path": "1.py"}) == "r1"
    assert totals(archive)["cost_usd"] == 2


def test_a_table_that_an_archive_lacks_is_empty(monkeypatch):
    monkeypatch.setitem(TYPES, "later", {"run_id": pa.string(), SEALED: pa.string()})
    table = ea.Archive(FIXTURE, KEY).log().origin.table("later")
    assert (table.columns, table.count().execute()) == (("run_id",), 0)
