"""The `episodic` command: exit statuses, messages, and what it writes."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from episodic_analysis.bundled import folder
from episodic_analysis.cli import main
from tests.logs import write
from tests.report.test_report import SECRET, notebook

CALL = {"event": "tool_call", "tool": "grep", "run_id": "r1", "duration_ms": 5}
SAMPLE = folder("data") / "sample"


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "logs/a.jsonl", CALL)


def run(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    return result.exit_code, result.output


def test_help_imports_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "import episodic_analysis.cli as c; c.main()",
    ]
    done = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("report", "lab", "check", "archive"))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "ibis", "duckdb", "IPython", "altair"}


def test_check_accounts_for_every_line():
    assert run("check", "logs") == (
        0,
        "1 line in 1 file: 1 loaded, 0 ignored, 0 duplicate, 0 rejected.\n",
    )


@pytest.mark.parametrize(
    ("records", "status", "said"),
    [
        ([CALL, '{"event": oops}', CALL], 1, "logs/a.jsonl:2: error: invalid JSON"),
        ([CALL, {"tool": "grep"}], 1, "logs/a.jsonl:2: error: no event name"),
        ([CALL, CALL | {"duration_ms": "slow"}], 1, "logs/a.jsonl:2: error: duration_ms"),
        ([CALL, "Segmentation fault", CALL], 1, "logs/a.jsonl:2: error: not a JSON object"),
        (["Starting the agent", CALL], 0, "logs/a.jsonl:1: warning: not a JSON object"),
    ],
)
def test_check_gives_file_line_and_cause(tmp_path, records, status, said):
    write(tmp_path / "logs/a.jsonl", *records)
    found, output = run("check", "logs")
    assert found == status
    assert output.startswith(said)
    assert run("check", "logs", "--strict")[0] == 1


def test_a_log_being_written_passes(tmp_path):
    with (tmp_path / "logs/a.jsonl").open("a") as file:
        file.write('{"event": "tool_ca')
    status, output = run("check", "logs")
    assert status == 0
    assert "a.jsonl:2: warning: the last line is only half written" in output


def test_check_lists_errors_first_and_counts_the_rest(tmp_path):
    write(tmp_path / "logs/a.jsonl", "banner", CALL, *["{oops}"] * 5)
    status, output = run("check", "logs", "--limit", 2)
    assert status == 1
    assert [line.split(": ")[:2] for line in output.splitlines()[:2]] == [
        ["logs/a.jsonl:3", "error"],
        ["logs/a.jsonl:4", "error"],
    ]
    assert "5 errors and 1 warning, of which 4 not listed" in output


def test_check_names_an_outcome_that_matches_no_run(tmp_path):
    write(tmp_path / "outcomes.csv", "run_id,success", "r1,yes", "r2,no")
    status, output = run("check", "logs", "--outcomes", "outcomes.csv")
    assert status == 0
    assert output.startswith("outcomes.csv:3: warning:")


def test_the_terminal_gets_no_secret_and_no_escape_code(tmp_path):
    write(tmp_path / "logs/\x1b[2J.jsonl", CALL, CALL | {"duration_ms": f"\x1b[2J {SECRET}"})
    output = run("check", "logs")[1]
    assert ".jsonl:2: error" in output
    assert "\x1b" not in output
    assert SECRET not in output


def test_alarms_have_a_status_of_their_own():
    status, output = run("check", SAMPLE, "--alarms", "--as-of", "2026-06-01")
    assert status == 3
    assert "search_code" in output
    assert run("check", "logs", "--alarms")[0] == 0
    assert run("check", SAMPLE)[0] == 1  # its damaged line


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["check"], 2, "Missing argument"),
        (["check", "nowhere"], 2, "No such file or folder"),
        (["check", ""], 2, "A path is empty"),
        (["check", "logs", "--last", "1d"], 2, "--last goes with --alarms"),
        (["check", "theirs.jsonl"], 1, "No events in"),
        (["check", "logs", "--format", "theirs.jsonl"], 2, "theirs.jsonl"),
        (["check", "logs", "--prices", "theirs.jsonl"], 2, "dollars a million tokens"),
        (["check", "logs", "--outcomes", "theirs.jsonl"], 1, "theirs.jsonl"),
        (["check", "logs", "--tz", "Mars"], 2, "'Mars' is no time zone"),
        (["check", "logs", "--as-of", "soon"], 2, "'soon' is no date"),
        (["report", "theirs.jsonl"], 1, "No events in"),
        (["report", "logs", "--last", "a while"], 2, "no span of time"),
        (
            ["report", SAMPLE, "--last", "1d", "--as-of", "2030-01-01"],
            1,
            "newest event was at 2026",
        ),
        (["report", "logs", "-o", "nowhere/r.html"], 2, "Can't write in"),
        (["report", "--notebook", "theirs.jsonl"], 1, "is not a Jupyter notebook"),
        (["lab", "theirs.jsonl", "--no-open"], 1, "No events in"),
        (["lab", "--no-open", "--lats", "7d"], 2, "--lats"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing(tmp_path, arguments, status, said):
    write(tmp_path / "theirs.jsonl", {"kind": "step"})
    found, output = run(*arguments)
    assert (found, said in output) == (status, True), output
    assert {path.name for path in tmp_path.iterdir()} == {"logs", "theirs.jsonl"}


def test_an_archive_is_a_path_until_its_runs_are_pruned(tmp_path):
    write(tmp_path / "logs/a.jsonl", CALL | {"ts": "2026-05-01T12:00:00Z"})
    assert run("archive", "add", "history", "logs", "--as-of", "2026-05-02")[0] == 0
    assert run("check", "history")[0] == 0
    assert run("report", "history")[0] == 0
    assert "grep" in (tmp_path / "report.html").read_text()
    assert run("archive", "prune", "history", "--apply", "--as-of", "2027-05-01")[0] == 0
    status, output = run("report", "history")
    assert (status, "episodic archive trends" in output) == (1, True)
    assert run("lab", "history", "--no-open")[0] == 0  # for the notebook on trends
    assert run("check", "history", "--alarms")[0] == 0


def test_options_reach_the_page(tmp_path):
    call = {"type": "llm_call", "ts": "2026-03-01T03:30:00Z", "llm": "mine", "input_tokens": 2e6}
    call["output_tokens"] = 0
    write(tmp_path / "logs/a.jsonl", call)
    write(tmp_path / "format.toml", "[fields]", 'model = "llm"')
    write(tmp_path / "prices.toml", "[mine]", "input = 3", "output = 15")
    options = ["--format", "format.toml", "--prices", "prices.toml", "--tz", "America/Los_Angeles"]
    assert run("report", "logs/*.jsonl", *options) == (0, "Wrote report.html.\n")
    page = (tmp_path / "report.html").read_text()
    assert '<div class="value">$6.00</div>' in page
    assert "2026-02-28 (America/Los_Angeles)" in page


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_the_page_never_replaces_a_log(tmp_path, link):
    log = target = tmp_path / "logs/a.jsonl"
    before = log.read_bytes()
    if link:
        link(log, target := tmp_path / "report.html")
    status, output = run("report", "logs", "-o", target)
    assert (status, "left alone" in output) == (2, True)
    assert log.read_bytes() == before


def test_the_page_is_private_and_replaces_an_earlier_one(tmp_path):
    for word in ("first", "second"):
        assert run("report", "--notebook", notebook(tmp_path / "n.ipynb", f"md:{word}"))[0] == 0
        assert word in (tmp_path / "report.html").read_text()
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("cells", "status", "said"),
    [
        ([("LOGS = None", "parameters"), "LOGS\n1 / 0"], 1, "n.ipynb, cell 2: ZeroDivisionError"),
        ([("LOGS = None", "parameters"), "LOGS +"], 1, "n.ipynb, cell 2: SyntaxError"),
        (["LOGS = 'elsewhere'", "print(LOGS)"], 1, "needs a cell tagged `parameters`"),
        (["print(1)"], 2, "never reads LOGS"),
        ([("LOGS = None", "parameters")], 2, "never reads LOGS"),
    ],
)
def test_a_notebook_that_fails_or_would_ignore_the_logs(tmp_path, cells, status, said):
    found, output = run("report", "logs", "--notebook", notebook(tmp_path / "n.ipynb", *cells))
    assert (found, said in output) == (status, True), output
    assert not (tmp_path / "report.html").exists()


def cells_of(path):
    return [c for c in json.loads(path.read_text())["cells"] if c["cell_type"] == "code"]


def test_lab_points_copies_at_the_logs(tmp_path):
    assert run("lab", "logs", "--no-open", "--tz", "Asia/Tokyo")[0] == 0
    copies = tmp_path / "episodic-notebooks/logs"
    assert {p.name for p in copies.glob("*.ipynb")} == {
        p.name for p in folder("notebooks").glob("*.ipynb")
    }
    cells, given = cells_of(copies / "tour.ipynb"), {}
    exec(cells[0]["source"], given)
    assert (given["LOGS"], given["OPTIONS"]) == (str(tmp_path / "logs"), {"tz": "Asia/Tokyo"})
    assert not any(cell["outputs"] for cell in cells)  # they were the sample's


def test_lab_on_the_sample_keeps_the_outputs(tmp_path):
    assert run("lab", "--no-open")[0] == 0
    assert any(c["outputs"] for c in cells_of(tmp_path / "episodic-notebooks/sample/tour.ipynb"))


def test_lab_never_overwrites_an_edit(tmp_path):
    run("lab", "logs", "--no-open")
    copies = tmp_path / "episodic-notebooks/logs"
    (copies / "tour.ipynb").write_text("mine")
    (copies / "costs.ipynb").unlink()
    run("lab", "logs", "--no-open")
    assert (copies / "costs.ipynb").exists()
    write(tmp_path / "other/logs/a.jsonl", CALL)
    assert "episodic-notebooks/logs-2" in run("lab", "other/logs", "--no-open")[1]
    assert "logs/sample" in run("lab", "--dir", copies, "--no-open")[1]
    assert (copies / "tour.ipynb").read_text() == "mine"


def test_lab_opens_the_tour_and_passes_options_on(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execve", lambda _, command, __: started.extend(command))
    run("lab", "--port", "8890", "logs", "--no-browser")
    root = tmp_path / "episodic-notebooks/logs"
    assert started[1:] == [
        *("-m", "jupyterlab", str(root / "tour.ipynb"), f"--ServerApp.root_dir={root}"),
        *("--port", "8890", "--no-browser"),
    ]


def test_lab_does_not_take_a_mistyped_path_for_an_options_value(monkeypatch):
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("JupyterLab was started"))
    status, output = run("lab", "--no-browser", "lgos")
    assert status == 2
    assert "lgos" in output


@pytest.mark.parametrize(
    "command",
    ["check URL", "report -o URL", "lab --no-open --dir URL", "archive add URL logs"],
)
def test_a_url_is_refused(tmp_path, command):
    status, output = run(*command.replace("URL", "s3://bucket/x").split())
    assert status != 0
    assert "is a URL" in output
    assert [path.name for path in tmp_path.iterdir()] == ["logs"]


def test_check_alarms_when_runs_have_stopped(tmp_path):
    june = 1780272000
    hourly = (CALL | {"run_id": hour, "ts": june + hour * 3600} for hour in range(24 * 15))
    write(tmp_path / "logs/a.jsonl", *hourly)
    assert run("check", "logs", "--alarms", "--as-of", "2026-06-16")[0] == 0
    assert run("check", "logs", "--alarms", "--as-of", "2026-06-19")[0] == 3
