"""Formats whose source is not JSON lines, each added as one declaration in the list."""

import json
import sqlite3
from contextlib import closing

import pytest

import episodic_analysis as ea
from episodic_analysis.formats.registry import READERS
from episodic_analysis.readers import containers, lines
from episodic_analysis.readers.records import Reader
from episodic_analysis.schema import Event
from tests.logs import rows


def read(source):
    grade = source.path.with_name("grade.txt")
    for record in source.records(dict):
        reply = record.get("said") if source.text else None
        yield Event("llm_call", "r", cost_usd=record["toy"], uid=str(record["toy"]), reply=reply)
    if grade.exists():
        yield Event("completion", "r", success=grade.read_text() == "pass")


def members(path):
    with containers.open_zip(path) as archive:
        for name in archive.namelist():
            yield containers.read_member(archive, name)


def table_rows(path):
    with containers.open_database(path) as database:
        for (data,) in database.execute("SELECT data FROM calls ORDER BY id"):
            yield data.encode()


TOYS = [
    Reader(
        "toy",
        lambda record: "toy" in record,
        read,
        companions=lambda path: [path.with_name("grade.txt")],
    ),
    Reader(
        "toy-zip",
        lambda _: False,
        read,
        unpack=members,
        recognises_file=lambda path, start: (
            path.suffix == ".toy" and start.startswith(containers.ZIP_START)
        ),
    ),
    Reader(
        "toy-db",
        lambda _: False,
        read,
        unpack=table_rows,
        companions=containers.write_ahead_log,
        recognises_file=lambda path, start: start.startswith(containers.SQLITE_START),
    ),
]


@pytest.fixture(autouse=True)
def listed():
    READERS[:0] = TOYS
    yield
    del READERS[: len(TOYS)]


def call(cost):
    return json.dumps({"toy": cost, "said": f"reply {cost}"}, indent=2)


def replies(log):
    return log.run("r").steps().reply.dropna().tolist()


def zipped(path, *records):
    with containers.zipfile.ZipFile(path, "w", containers.zipfile.ZIP_ZSTANDARD) as archive:
        for number, record in enumerate(records):
            archive.writestr(f"{number}.json", record)
    return path


def test_a_document_and_the_file_beside_it(tmp_path):
    (tmp_path / "run.json").write_text(call(1))
    assert replies(ea.load(tmp_path)) == ["reply 1"]
    for grade, status in (("pass", "succeeded"), ("no", "failed")):
        (tmp_path / "grade.txt").write_text(grade)
        assert rows(ea.load(tmp_path).runs, "status") == [status]


@pytest.mark.parametrize("before", ["", "starting\n", "{'config': 1}\n" + "noise\n" * 50])
def test_indented_objects_among_printed_lines(tmp_path, before):
    (tmp_path / "out.txt").write_text(f"{before}{call(1)}\nworking {{\n[INFO] ok\n{call(2)}\n")
    log = ea.load(tmp_path)
    assert rows(log.llm_calls, "cost_usd") == [1, 2]
    assert rows(log.files, "loaded") == [8]


def test_a_zip_with_zstandard_members(tmp_path):
    zipped(tmp_path / "a.toy", call(1), '{"toy": ', call(2))
    log = ea.load(tmp_path)
    assert rows(log.files, "format", "lines", "loaded", "rejected") == [("toy-zip", 3, 2, 1)]
    assert rows(log.problems, "line", "code") == [(2, "invalid_json")]
    assert replies(log) == ["reply 1", "reply 2"]


def test_the_limits_and_damage_of_a_zip(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1000)
    monkeypatch.setattr(lines, "MAX_UNPACKED_BYTES", 1500)
    monkeypatch.setattr(lines, "MAX_RATIO", 1)
    zipped(tmp_path / "a.toy", call(1), call(2) + " " * 10**6)
    zipped(tmp_path / "b.toy", *[call(3) + " " * 900] * 3)
    (tmp_path / "c.toy").write_bytes(containers.ZIP_START + b"cut off")
    found = rows(ea.load(tmp_path).problems, "file", "code")
    assert found == [("a.toy", "line_too_long"), ("b.toy", "too_large"), ("c.toy", "unreadable")]


def test_a_database_in_use(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a?.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE calls (id, data)")
        database.execute("INSERT INTO calls VALUES (5, ?)", [call(1)])
        before = ea.load(tmp_path)
        database.execute("INSERT INTO calls VALUES (1, ?)", [call(2)])  # only the -wal file changes
        assert rows(ea.load(tmp_path).runs, "cost_usd") == [3]
        assert replies(before) == ["reply 1"]
    assert rows(ea.load(tmp_path).runs, "cost_usd") == [3]
    assert [path.name for path in tmp_path.iterdir()] == ["a?.db"]
