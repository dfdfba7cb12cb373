"""Input that can't be read is refused with its cause, and never loads as something else."""

import ast
import json
import re
from pathlib import Path

import pytest

import episodic_analysis as ea
from episodic_analysis.readers import lines
from tests.logs import log_of, rows, write

UNKNOWN = [{"type": "step.done", "session_id": "s", "time": 1780000000}, {"type": "error"}]


@pytest.mark.parametrize("url", ["s3://u:secret@bucket/logs", Path("gs://b/*"), "zip::https://h/a"])
def test_a_url_is_no_path(url):
    with pytest.raises(ea.EpisodicError, match="is a URL") as error:
        ea.load(url)
    assert "secret" not in str(error.value)


def test_a_folder_without_logs(tmp_path):
    write(tmp_path / "notes.json", {"steps": []})
    with pytest.raises(ea.EpisodicError, match="Keys seen: steps"):
        ea.load(tmp_path)


@pytest.mark.parametrize("records", [UNKNOWN, [{"note": 1}, {"note": 2}]])
def test_an_unknown_log_is_refused_alone_and_a_warning_among_others(tmp_path, records):
    path = write(tmp_path / "theirs.jsonl", *records)
    with pytest.raises(ea.EpisodicError, match="no known event or field"):
        ea.load(path)
    write(tmp_path / "ours.jsonl", {"event": "tool_call", "run_id": "r"})
    log = ea.load(tmp_path)
    assert rows(log.runs, "run_id") == ["r"]
    assert rows(log.problems, "file", "severity", "code") == [
        ("theirs.jsonl", "warning", "unknown_format")
    ]
    assert rows(log.files, "loaded", "rejected") == [(1, 0), (0, 2)]


def test_custom_events_load_once_their_run_is_known(tmp_path):
    write(tmp_path / "a.jsonl", {"event": "tool_call", "run_id": "r"})
    write(tmp_path / "b.jsonl", {"event": "note", "run_id": "r"})
    write(tmp_path / "c.jsonl", {"event": "note", "run_id": "q"})
    assert rows(ea.load(tmp_path).files, "loaded") == [1, 1, 0]
    write(tmp_path / "c.jsonl", {"event": "note", "run_id": "q"}, {"event": "completion"})
    assert rows(ea.load(tmp_path).files, "loaded") == [1, 1, 2]


def test_a_known_producer_is_named(tmp_path):
    with pytest.raises(ea.EpisodicError, match="opencode run"):
        log_of(tmp_path, {"type": "step_start", "sessionID": "ses_1"})


@pytest.mark.parametrize(
    "names", [("llm_call", "llm_response"), ("model_start", "model_chunk", "model_end")]
)
def test_the_suggested_format_counts_a_call_once(tmp_path, names):
    records = [{"kind": name} for name in (*names, "tool_request", "tool_start", "tool_end")] * 2
    with pytest.raises(ea.EpisodicError) as error:
        log_of(tmp_path, *records)
    fields, events = re.search(r"fields=(.*?), events=(.*)\)\)", str(error.value)).groups()
    log = ea.load(tmp_path, format=ea.Format(ast.literal_eval(fields), ast.literal_eval(events)))
    assert rows(log.runs, "llm_calls", "tool_calls") == [(2, 2)]


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_a_line_is_too_long_wherever_blocks_cut_it(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100_000)
    for size, codes in ((100_000, []), (100_001, ["line_too_long"])):
        (tmp_path / "log").write_bytes(b"{}\n" + b"x" * size + ending)
        reader = lines.LineReader(str(tmp_path / "log"), block_bytes=30_000)
        read = [number for block in reader.blocks() for number in block.numbers]
        assert [problem.code for problem in reader.problems] == codes
        assert (read, reader.lines) == ([1] if codes else [1, 2], 2)


def test_a_trailing_comma_loses_nothing(tmp_path):
    message = {"role": "assistant", "id": "m", "content": [{"type": "text", "text": "a,}"}]}
    message |= {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 1000, "output_tokens": 0}}
    line = json.dumps({"type": "assistant", "uuid": "u", "sessionId": "s", "message": message})
    log = log_of(tmp_path, line[:-1] + ",}")
    assert rows(log.runs, "cost_usd") == [pytest.approx(0.003)]
    assert log.run("s").steps().reply.tolist() == ["a,}"]
