"""`episodic archive`."""

import io

import pandas as pd
import pytest
from click.testing import CliRunner

import episodic_analysis as ea
from episodic_analysis.cli import main
from tests.archive.archives import KEY, run
from tests.logs import rows, write


@pytest.fixture
def episodic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key").write_text(KEY.hex())
    (tmp_path / "wrong").write_bytes(bytes(32))

    def command(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return command


def test_add_prune_and_trends(episodic, tmp_path):
    write(tmp_path / "logs" / "a.jsonl", *run("a"), "not json", *run("b", day=20))
    write(tmp_path / "outcomes.csv", "run_id,success", "b,yes")
    add = "archive add history logs --key-file key --outcomes outcomes.csv --skeleton-days 100"
    assert episodic(add).splitlines() == [
        "Of 2 runs: 2 new, 0 grown, 0 already there.",
        "Problems in the logs: 1. `episodic check` lists them.",
    ]
    assert "2 new" in episodic("archive add team history --key-file key")
    assert "Wrong key" in episodic("archive add history logs --key-file wrong", status=1)
    assert "a.jsonl:11" in episodic("check history --key-file key", status=1)

    prune, kept = "archive prune history --as-of 2026-05-01", lambda: ea.load("history").runs
    assert "the skeletons of 1 run" in episodic(prune)
    assert rows(kept(), "run_id") == ["a", "b"]
    assert "Removed" in episodic(f"{prune} --apply --details logs")
    assert rows(kept(), "run_id", "status") == [("b", "succeeded")]

    lines = episodic("archive trends history").splitlines()
    assert lines[0].startswith("2 runs cost $2.00 from 2026-01-10 to 2026-01-30")
    assert lines[3].split()[:6] == ["2026-01-10", "1", "100%", "2", "1", "50%"]


def test_a_tools_name_stays_text_in_csv(episodic, tmp_path):
    write(tmp_path / "a.jsonl", {"event": "tool_call", "tool": "=1+1", "duration_ms": 1})
    assert "no text is kept" in episodic("archive add history a.jsonl")
    line = "archive trends history --by tool --by week --csv"
    table = pd.read_csv(io.StringIO(CliRunner().invoke(main, line.split()).stdout))
    assert table[["tool", "tool_calls", "p50_ms"]].to_numpy().tolist() == [["'=1+1", 1, 1]]


def test_mistakes_leave_no_archive_behind(episodic, tmp_path):
    assert "No such file" in episodic("archive add history nowhere", status=2)
    assert "no archive in" in episodic("archive trends history", status=1)
    assert "no archive in" in episodic("archive prune history --apply", status=1)
    assert not (tmp_path / "history").exists()
