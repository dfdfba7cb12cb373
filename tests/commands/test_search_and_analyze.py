"""`episodic search` and `episodic analyze`, as scripts and spreadsheets use them."""

import csv
import io
import json
import shlex
from html import unescape
from pathlib import Path

import pytest
from click.testing import CliRunner

from episodic_analysis.cli import main
from episodic_analysis.commands.analyze import NAMES
from tests.logs import write

TOOLS = ["=1+1", "+a", "-a", "@a", " =a", "\x1b[1m=b", "PASSWORD=hunter2"]


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = [
        {"event": "tool_call", "run_id": "r1", "tool": tool, "args": f"{tool} flaky"}
        for tool in TOOLS
    ]
    charges = [
        {"event": "llm_call", "run_id": run, "ts": f"2026-06-{day}T12:00:00Z", "cost_usd": cost}
        for run, day, cost in [("r1", "01", 1.5), ("r2", "20", 2)]
    ]
    write(tmp_path / "logs/a.jsonl", *calls, *charges)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["FLAKY", "logs"], 0),
        (["-E", "fl.ky", "logs", "--json"], 0),
        (["flaky", "logs", "--field", "result"], 1),
        (["flaky", "logs", "--last", "2d", "--as-of", "2026-06-21"], 1),
        (["hunter", "logs", "--csv"], 1),
        (["", "logs"], 2),
        (["-E", "(", "logs"], 2),
        (["flaky", "missing"], 2),
        (["flaky", "logs", "--json", "--csv"], 2),
    ],
)
def test_search_exits_as_grep_does(arguments, status):
    assert run("search", *arguments).exit_code == status


def test_search_says_how_to_read_a_match():
    assert "Read one with: episodic show r1 logs --around " in run("search", "flaky", "logs").stdout


def test_the_suggested_command_reads_the_logs_in_the_same_way(tmp_path):
    """Without the prices, the run's cost would be unknown."""
    request = {"event": "llm_call", "run_id": "r3", "model": "acme", "input_tokens": 10**6}
    write(tmp_path / "logs/b.jsonl", request | {"output_tokens": 0, "reply": "Found it."})
    (tmp_path / "my prices.toml").write_text("[acme]\ninput = 7\noutput = 1")
    arguments = ("logs", "--prices", "my prices.toml")
    command = run("search", "found it", *arguments).stdout.split("Read one with: episodic ")[1]
    assert "$7.00" in run(*shlex.split(command)).stdout
    run("report", *arguments)
    assert "show r3 logs --prices 'my prices.toml'" in unescape(Path("report.html").read_text())


def test_search_names_the_tool_of_a_match():
    assert "  +a args       +a flaky\n" in run("search", "flaky", "logs").stdout


@pytest.mark.parametrize("command", [["search", "flaky"], ["analyze", "tool_performance"]])
def test_log_text_stays_masked_text(command):
    for form in ([], ["--json"], ["--csv"]):
        output = run(*command, "logs", *form).output
        assert "[masked]" in output
        assert not any(text in output for text in ("hunter2", "\x1b", "u001b"))
    printed = run(*command, "logs", "--csv").stdout
    cells = [cell for row in csv.reader(io.StringIO(printed)) for cell in row]
    assert any(cell.startswith("'=1+1") for cell in cells)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


def test_numbers_stay_numbers_and_labels_group(tmp_path):
    (tmp_path / "teams.csv").write_text("run_id,team\nr1,-1\nr2,web\n")
    command = ["analyze", "cost_breakdown", "logs", "--labels", "teams.csv", "--by", "day,team"]
    found = json.loads(run(*command, "--json").stdout)
    assert list(found) == ["headline", "notes", "rows"]
    rows = sorted((row["day"], row["team"], row["cost_usd"]) for row in found["rows"])
    assert rows == [("2026-06-01", "-1", 1.5), ("2026-06-20", "web", 2)]
    assert '\n"2026-06-01","\'-1",1.5,' in run(*command, "--csv").stdout
    recent = run(*command, "--json", "--last", "2d", "--as-of", "2026-06-21")
    assert [row["team"] for row in json.loads(recent.stdout)["rows"]] == ["web"]


@pytest.mark.parametrize("name", NAMES)
def test_every_analysis_prints_strict_json(name):
    result = run("analyze", name, "--last", "7d", "--json")
    assert json.loads(result.stdout, parse_constant=pytest.fail)["headline"]
    assert "simulated sample" in result.stderr


def test_by_is_refused_where_it_means_nothing():
    assert "leave out --by" in run("analyze", "cache_misses", "logs", "--by", "day").stderr
    assert "Can't group by 'x'" in run("analyze", "cost_breakdown", "logs", "--by", "x").stderr
