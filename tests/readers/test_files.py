"""Files as they come. Three calls of 1, 2 and 4 ms, so that a total says which were read."""

import gzip
import json
import os

import pytest

import episodic_analysis as ea
from episodic_analysis.readers import lines, streams
from tests.logs import rows, write

CALLS = [{"event": "tool_call", "run_id": "r", "tool": "t", "duration_ms": n} for n in (1, 2, 4)]
ONE, TWO, FOUR = (json.dumps(call).encode() for call in CALLS)
CLEAN = b"%b\n%b\n%b\n" % (ONE, TWO, FOUR)


def noting(text):
    return b'%b\n%b, "note": "%b"}\n%b\n' % (ONE, TWO[:-1], text, FOUR)


def read(path, data):
    path.write_bytes(data)
    log = ea.load(path)
    (counts,) = rows(log.files, "lines", "loaded", "ignored", "duplicate", "rejected")
    assert counts[0] == sum(counts[1:])
    assert min(counts) >= 0
    return sum(rows(log.tool_calls, "duration_ms")), rows(log.problems, "line", "code")


SOUND = {
    "lone surrogate": noting(rb"\ud83d"),
    "line separator": noting("\u2028".encode()),
    "raw tab": noting(b"\t"),
    "two objects on a line": b"%b\n%b%b\n" % (ONE, TWO, FOUR),
    "byte-order mark": b"\xef\xbb\xbf" + CLEAN,
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "blank lines": b"\n \n" + CLEAN.replace(b"\n", b"\n\n"),
    "no final newline": CLEAN.strip(),
    "indented": CLEAN.replace(b"{", b"  {"),
    "trailing commas": CLEAN.replace(b"}", b"},"),
    "array": json.dumps(CALLS).encode(),
    "pretty array": json.dumps(CALLS, indent=2).encode(),
    "array still open": json.dumps(CALLS, indent=2).encode()[:-1],
    "pretty objects": "\n".join(json.dumps(call, indent=2) for call in CALLS).encode(),
    "utf-16": CLEAN.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.decode().encode("utf-16-le"),
    "utf-16 array": json.dumps(CALLS, indent=2).encode("utf-16"),
    "gzip": gzip.compress(CLEAN),
    "gzip in members": gzip.compress(CLEAN[:70]) + gzip.compress(CLEAN[70:]),
    "zstd": streams.zstd.compress(CLEAN),
    "number as text": CLEAN.replace(b": 2}", b': " 2.0"}'),
    "NaN beside it": CLEAN.replace(b": 2}", b': 2, "score": NaN}'),
}


@pytest.mark.parametrize("data", SOUND.values(), ids=SOUND)
def test_an_ordinary_file_gives_the_clean_result(tmp_path, data):
    assert read(tmp_path / "log.jsonl", data) == (7, [])


DAMAGED = {
    "nul bytes": (b"%b\n%b\n\0\0\0\0%b\n" % (ONE, TWO, FOUR), 7, [(3, "nul_bytes")]),
    "nul bytes first": (b"\0" * 9 + CLEAN, 7, [(1, "nul_bytes")]),
    "half-written": (CLEAN[:-20], 3, [(3, "unfinished")]),
    "cut off by the next": (b"%b\n%b%b\n" % (ONE, TWO[:30], FOUR), 5, [(2, "cut_off")]),
    "cut after a colon": (b"%b\n%b%b\n" % (ONE, TWO[:-2], FOUR), 5, [(2, "cut_off")]),
    "cut after a nested event": (
        b'%b\n{"tool": "t", "args": {"event": "tool_call", "duration_ms": 2}\n%b\n' % (ONE, FOUR),
        5,
        [(2, "invalid_json")],
    ),
    "banner": (b"[INFO] agent 1.2 starting\n" + CLEAN, 7, [(1, "not_json")]),
    "prefixed": (CLEAN.replace(TWO, b"12:00 INFO " + TWO), 7, [(2, "prefix")]),
    "stray byte": (noting(b"caf\xe9"), 7, [(2, "bad_encoding")]),
    "no event": (CLEAN.replace(TWO, b'{"duration_ms": 2}'), 5, [(2, "not_an_event")]),
    "damaged record in an array": (
        json.dumps(CALLS, indent=2).encode().replace(b": 2\n", b": 2x\n"),
        5,
        [(8, "invalid_json")],
    ),
    "banners around an array": (
        b"> agent@1.0 export\n\n[info] writing\n%b\n3 done" % json.dumps(CALLS, indent=2).encode(),
        7,
        [
            (1, "not_json"),
            (3, "not_json"),
            (4 + json.dumps(CALLS, indent=2).count("\n") + 1, "not_json"),
        ],
    ),
    "gzip cut short": (gzip.compress(CLEAN)[:-4], 7, [(None, "unreadable")]),
}


@pytest.mark.parametrize(("data", "total", "problems"), DAMAGED.values(), ids=DAMAGED)
def test_damage_costs_only_what_it_touches(tmp_path, data, total, problems):
    assert read(tmp_path / "log.jsonl", data) == (total, problems)


def test_a_half_written_line_counts_once_it_is_complete(tmp_path):
    assert read(tmp_path / "log.jsonl", CLEAN[:-20])[0] == 3
    assert read(tmp_path / "log.jsonl", CLEAN[:-1]) == (7, [])
    assert read(tmp_path / "log.jsonl", CLEAN) == (7, [])


def test_a_40_mb_line_is_ordinary(tmp_path):
    assert read(tmp_path / "log.jsonl", noting(b"x" * 40_000_000)) == (7, [])


def test_a_line_past_the_limit_is_refused_and_the_rest_read(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 2**20)
    data = noting(b"x" * (lines.BLOCK_BYTES + 2**20))
    assert read(tmp_path / "log.jsonl", data) == (5, [(2, "line_too_long")])


def test_unpacking_stops_at_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_UNPACKED_BYTES", 2**20)
    _, problems = read(tmp_path / "log.jsonl.gz", gzip.compress(CLEAN + b" " * 2**24))
    assert problems == [(None, "too_large")]


@pytest.mark.parametrize(("depth", "expected"), [(499, (7, [])), (10**6, (5, [(2, "too_deep")]))])
def test_nesting_past_the_limit_is_refused(tmp_path, depth, expected):
    deep = b'%b, "args": %b}' % (TWO[:-1], b"[" * depth + b"]" * depth)
    assert read(tmp_path / "log.jsonl", CLEAN.replace(TWO, deep)) == expected


def test_copies_and_links_count_once(tmp_path):
    (tmp_path / "log.jsonl").write_bytes(CLEAN)
    (tmp_path / "log.jsonl.1.gz").write_bytes(gzip.compress(CLEAN))
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "dangling.jsonl").symlink_to(tmp_path / "nothing")
    log = ea.load(tmp_path, tmp_path / "log.jsonl", tmp_path / "*.jsonl")
    assert rows(log.files, "file", "loaded", "duplicate") == [
        ("log.jsonl", 3, 0),
        ("log.jsonl.1.gz", 0, 3),
    ]
    assert rows(log.tool_calls, "duration_ms") == [1, 2, 4]


def test_a_rotated_copy_of_a_file_that_grew_on_counts_once(tmp_path):
    timed = [{"event": "tool_call", "ts": "2026-06-01T12:00:00Z", "duration_ms": 1}] * 3
    write(tmp_path / "log.jsonl.1", *timed[:2])
    write(tmp_path / "log.jsonl", *timed)
    assert rows(ea.load(tmp_path).runs, "tool_calls") == [3]


def test_other_files_in_the_folder_are_listed_and_left_alone(tmp_path):
    (tmp_path / "agent.log").write_bytes(CLEAN)
    (tmp_path / "package.json").write_text('{\n  "name": "x",\n  "type": "module"\n}\n')
    (tmp_path / "README.md").write_text("# Logs\n")
    (tmp_path / "shot.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\xff" * 99)
    (tmp_path / "empty.jsonl").touch()
    os.mkfifo(tmp_path / "pipe.jsonl")
    log = ea.load(tmp_path, strict=True)
    assert rows(log.runs, "tool_calls") == [3]
    assert [name for name, format in rows(log.files, "file", "format") if format] == ["agent.log"]


@pytest.mark.parametrize(
    "name", ["it's [1] *.jsonl", "läuft 日本?.jsonl", os.fsdecode(b"\xff.jsonl")]
)
def test_odd_characters_in_paths(tmp_path, name):
    path = write(tmp_path / "a [b]" / name, {"event": "tool_call", "result": "text"})
    for given in (path, path.parent, path.parent / "*.jsonl"):
        log = ea.load(given)
        assert log.origin.texts(log.events.to_pyarrow().to_pylist()) == [{"result": "text"}]


def test_strict_raises_with_file_line_and_cause(tmp_path):
    with pytest.raises(ea.EpisodicError, match=r"log\.jsonl:2: invalid JSON: Expecting"):
        ea.load(write(tmp_path / "log.jsonl", ONE, b'{"event" 1}'), strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "every file is empty"), (b"hello\n", "no JSON objects")],
)
def test_nothing_to_read_says_why(tmp_path, content, message):
    if content is not None:
        (tmp_path / "log.jsonl").write_bytes(content)
    with pytest.raises(ea.EpisodicError, match=message):
        ea.load(tmp_path / "log.jsonl")


def test_macos_metadata_files_are_no_fault_in_any_folder(tmp_path):
    (tmp_path / "day").mkdir()
    (tmp_path / "day" / "log.jsonl").write_bytes(CLEAN)
    for folder in (tmp_path, tmp_path / "day"):
        (folder / "._log.jsonl").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X" + b"\0" * 40)
    assert ea.load(tmp_path).problems.count().execute() == 0
