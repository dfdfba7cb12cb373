"""The notebooks on logs other than the sample, where nbval checks them."""

import re
import runpy
import shutil

import pytest
from click.testing import CliRunner

import episodic_analysis as ea
from episodic_analysis.bundled import folder
from episodic_analysis.cli import main
from episodic_analysis.report import execution, parameters
from tests.logs import write

NOTEBOOKS = sorted(folder("notebooks").glob("*.ipynb"))
INVESTIGATIONS = ["failures", "costs", "tools", "change", "replay", "trends"]


@pytest.fixture
def outputs_of(tmp_path, monkeypatch):
    """Run every cell of a copy of a notebook, and give its outputs as text."""
    monkeypatch.setattr(execution, "SKIP", "no cell is left out")

    def run(name, **values):
        path = tmp_path / "copies" / f"{name}.ipynb"
        path.parent.mkdir(exist_ok=True)
        notebook = parameters.read_notebook(folder("notebooks") / path.name)
        parameters.set_parameters(notebook, values)
        cells, *_ = execution.execute(notebook, path, own=True)
        return "\n".join(as_text(output) for cell in cells for output in cell.outputs)

    return run


def as_text(output):
    if isinstance(output, dict):
        return output["text/plain"]
    if isinstance(output, ea.Report):
        output.chart().to_dict(validate=False)
        return repr(output)
    return str(output.to_dict(validate=False).get("title"))


def call(run_id, tool, **fields):
    return {"run_id": run_id, "event": "tool_call", "tool": tool, "is_error": False} | fields


@pytest.fixture
def only_calls(tmp_path):
    """No outcomes, phases, times, costs, turns or text. `fetch` times out in two of three runs."""
    timeout = {"is_error": True, "message": "timed out after 30 s"}
    return str(
        write(
            tmp_path / "logs/log.jsonl",
            *(call("a", "read"), call("a", "fetch", **timeout)),
            *(call("b", "read"), call("b", "read"), call("b", "fetch", **timeout)),
            call("c", "read", is_error=True, message="no such file"),
        )
    )


@pytest.fixture
def no_failures(tmp_path):
    """Twelve runs that succeed, one a day from a Monday. In the second week they cost double."""
    lines = []
    for day in range(12):
        run = {"run_id": f"r{day}", "ticket": f"T{day % 2}", "ts": f"2026-06-{day + 1:02}T12:00Z"}
        usage = {"model": "m", "input_tokens": 1000, "output_tokens": 10}
        lines += [
            run | {"event": "llm_call", "cost_usd": 1 if day < 7 else 2} | usage,
            run | call(run["run_id"], "read", duration_ms=5),
            run | call(run["run_id"], "build", duration_ms=900),
            run | {"event": "completion", "success": True},
        ]
    return str(write(tmp_path / "logs/log.jsonl", *lines))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_a_question_with_its_outputs(path):
    notebook = parameters.read_notebook(path)
    code = parameters.code_cells(notebook)
    assert re.match(r"# .*\?$", notebook["cells"][0]["source"], re.M)
    assert sum("parameters" in parameters.tags(cell) for cell in code) == 1
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert path.stat().st_size < 1_000_000
    assert str(path.parent.parent) + "/" not in path.read_text()
    assert "/tmp/" not in path.read_text()
    for cell in notebook["cells"]:
        if cell["cell_type"] == "markdown":  # `episodic lab` copies only the notebooks
            links = re.findall(r"\]\((?!https://)(.+?)\)", cell["source"])
            assert {*links} <= {other.name for other in NOTEBOOKS}


@pytest.mark.parametrize(
    ("name", "last_words"),
    [
        ("tour", "unknown"),
        ("failures", "there is nothing to follow"),
        ("costs", "Next: log each request"),
        ("tools", "no such tool call to look into"),
        ("change", "Next: set CHANGE"),
        ("replay", "Next: put your agent"),
        ("trends", "Next: log the time"),
    ],
)
def test_on_a_log_that_lacks_everything(name, last_words, outputs_of, tmp_path):
    text = outputs_of(name, LOGS=str(write(tmp_path / "log.jsonl", {"event": "planning"})))
    assert last_words in text
    assert not re.search(r"\b(nan|None|NaT)\b", text)


@pytest.mark.parametrize(
    ("name", "findings"),
    [
        ("failures", ["No run is known to have failed", "Runs affected: 2", "RUN = 'a'"]),
        ("tools", ["fetch, which failed in 2 of 2", "no day on which it failed", "Runs: 2."]),
        ("replay", ["The cut goes before step 1", "Next: put your agent"]),
    ],
)
def test_failing_calls_stand_in_for_outcomes(name, findings, outputs_of, only_calls):
    text = outputs_of(name, LOGS=only_calls)
    assert [finding for finding in findings if finding not in text] == []


@pytest.mark.parametrize(
    ("name", "findings"),
    [
        ("failures", ["there is nothing to follow"]),
        ("costs", ["Of the $17.00 spent", "A priced request costs $1.42 on average"]),
        ("tools", ["build, which is never marked as failed", "step 3 of run r0"]),
        ("change", ["cost per run of ticket T1 went from $1.00 to $2.00", "Run r11 against r1"]),
        ("trends", ["from $1.00 in the earlier weeks to $2.00", "CHANGE = '2026-06-08'"]),
    ],
)
def test_on_runs_that_never_fail(name, findings, outputs_of, no_failures):
    text = outputs_of(name, LOGS=no_failures)
    assert [finding for finding in findings if finding not in text] == []


@pytest.mark.parametrize(
    ("name", "finding"),
    [
        ("failures", "book returned an error as its result"),
        ("tools", "reproduce this call to book"),
    ],
)
def test_on_a_chat_that_flags_no_errors(name, finding, outputs_of, tmp_path):
    messages = [{"role": "user", "content": "Book a seat."}]
    for tool, result in (("ask", "There is a flight."), ("book", "Error: no seats are left")):
        asked = {"id": tool, "type": "function", "function": {"name": tool, "arguments": "{}"}}
        messages += [
            {"role": "assistant", "tool_calls": [asked]},
            {"role": "tool", "tool_call_id": tool, "content": result},
        ]
    logs = write(tmp_path / "chat.jsonl", {"messages": messages})
    assert finding in outputs_of(name, LOGS=str(logs))


def dated(run_id, day, **fields):
    return {"run_id": run_id, "ts": f"2026-{day}T12:00Z"} | fields


def test_trends_does_not_date_a_rise_across_weeks_without_runs(outputs_of, tmp_path):
    costs = {"01-05": 1, "01-12": 1, "06-01": 5, "06-08": 5}
    lines = [dated(day, day, event="llm_call", cost_usd=cost) for day, cost in costs.items()]
    text = outputs_of("trends", LOGS=str(write(tmp_path / "log.jsonl", *lines)))
    assert "from $1.00 in the week of 2026-01-12 to $5.00 in that of 2026-06-01" in text


def test_change_gives_a_tickets_error_rate_over_its_calls(outputs_of, tmp_path):
    """After the change, 1 of 10 calls fails. The mean of the two runs' rates would be 50%."""
    lines = [
        dated("before", "06-01", ticket="T") | call("before", "read"),
        dated("short", "06-03", ticket="T") | call("short", "read", is_error=True),
    ]
    for run_id, day in (("before", "06-01"), ("long", "06-03")):
        lines += [dated(run_id, day, ticket="T") | call(run_id, "read", args={"n": n})
                  for n in range(9)]  # fmt: skip
    ends = (("before", "06-01"), ("short", "06-03"), ("long", "06-03"))
    lines += [dated(run_id, day, event="completion", success=True) for run_id, day in ends]
    logs = str(write(tmp_path / "log.jsonl", *lines))
    text = outputs_of("change", LOGS=logs, CHANGE="2026-06-02")
    assert "tool error rate of ticket T went from 0% to 10%" in text


def test_change_with_no_sides_names_the_labels_and_draws_nothing(outputs_of, only_calls):
    text = outputs_of("change", LOGS=only_calls)
    assert "takes 10 runs with times, and these logs have 0" in text
    assert "Labels with two values or more: none" in text
    assert "No runs are selected" not in text


def test_failures_prefers_the_error_that_the_agent_did_not_get_past(outputs_of, tmp_path):
    lines = [
        dated("a", "06-01") | call("a", "read", is_error=True, message="absent"),
        dated("a", "06-01") | call("a", "read"),
        dated("b", "06-03") | call("b", "push", is_error=True, message="rejected"),
    ]
    lines += [dated("a", "06-01", event="completion"), dated("b", "06-03", event="completion")]
    text = outputs_of("failures", LOGS=str(write(tmp_path / "log.jsonl", *lines)))
    assert 'Follow "rejected"' in text
    assert "The first affected run began on 2026-06-03" in text


def test_failures_breaks_a_tie_by_the_share_of_errors_not_got_past(outputs_of, tmp_path):
    """Each error stopped the agent once, but it had got past "absent" before."""
    absent = call("a", "read", is_error=True, message="absent")
    lines = [absent, call("a", "read"), absent, call("b", "push", is_error=True, message="refs")]
    text = outputs_of("failures", LOGS=str(write(tmp_path / "log.jsonl", *lines)))
    assert 'Follow "refs"' in text
    assert "It takes two affected runs" in text


def test_change_gives_no_release_decision_on_two_halves(outputs_of, no_failures):
    text = outputs_of("change", LOGS=no_failures)
    assert "so the runs are halved" in text
    assert re.findall(r"(?m)^Next: \w+ \w+", text) == ["Next: set CHANGE"]
    assert "Next: hold the change" in outputs_of("change", LOGS=no_failures, CHANGE="2026-06-08")


def test_replay_prefers_a_run_with_its_main_agent(outputs_of, tmp_path):
    lines = [
        {"run_id": "child", "event": "llm_call", "parent_run_id": "part", "reply": "Reading."},
        call("child", "read", parent_run_id="part", is_error=True, message="absent"),
        {"run_id": "whole", "event": "llm_call", "reply": "Done."},
    ]
    logs = str(write(tmp_path / "log.jsonl", *lines))
    assert "holds run whole" in outputs_of("replay", LOGS=logs)
    assert "holds run part" in outputs_of("replay", LOGS=logs, RUN="part")


def test_costs_checks_a_change_once_it_is_made(outputs_of, no_failures):
    text = outputs_of("costs", LOGS=no_failures, CHANGED="2026-06-08")
    assert "A priced request costs $1.00 on average" in text
    assert re.search(r"cost +\$1\.00 +\$2\.00", text)


def test_trends_reads_a_pruned_archive_and_leaves_it_alone(outputs_of, no_failures, tmp_path):
    archive = ea.Archive(tmp_path / "history")
    archive.add(ea.load(no_failures))
    archive.prune(as_of="2030-01-01", apply=True, cache=False)
    before = {path: path.read_bytes() for path in archive.path.rglob("*") if path.is_file()}
    assert "12 runs cost $17.00" in outputs_of("trends", LOGS=str(archive.path))
    assert {path: path.read_bytes() for path in archive.path.rglob("*") if path.is_file()} == before


def test_replay_saves_the_users_run_and_overwrites_nothing(outputs_of, tmp_path):
    calls = [call("../mine", "add", args={"n": n}, result=f"sum {n}") for n in range(3)]
    logs, saved = str(write(tmp_path / "log.jsonl", *calls)), tmp_path / "copies/replays"
    outputs_of("replay", LOGS=logs, STEP=3)
    replay, test = saved / "___mine_step_3.jsonl", saved / "test____mine_step_3.py"
    assert [c.result for c in ea.Replay.load(replay).calls] == ["sum 0", "sum 1"]

    runpy.run_path(test)["test_resumes"]()
    test.write_text(test.read_text().replace("call.args", "{'n': 7}"))
    with pytest.raises(ea.ReplayMismatch):
        runpy.run_path(test)["test_resumes"]()

    replay.write_text(replay.read_text().replace("sum 0", "edited"))
    edited = {path: path.read_text() for path in (replay, test)}
    outputs_of("replay", LOGS=logs, STEP=3)
    outputs_of("replay", LOGS=logs, STEP=2)
    assert {path: path.read_text() for path in edited} == edited
    assert len(ea.Replay.load(saved / "___mine_step_2.jsonl").calls) == 1


@pytest.mark.parametrize("name", INVESTIGATIONS)
def test_as_a_report_it_writes_only_the_page(name, no_failures, tmp_path):
    (place := tmp_path / "copies").mkdir()
    notebook = shutil.copy(folder("notebooks") / f"{name}.ipynb", place)
    arguments = ["report", no_failures, "--notebook", notebook, "-o", str(place / "page.html")]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert {path.name for path in place.iterdir()} == {f"{name}.ipynb", "page.html"}
    assert "$17.00" in (place / "page.html").read_text()


@pytest.mark.parametrize("name", INVESTIGATIONS)
@pytest.mark.parametrize(
    ("logs", "outcomes"),
    [
        ("claude-code/team", None),
        ("codex", None),
        ("chat", None),
        ("opencode", None),
        ("opencode", "opencode/katas-outcomes.csv"),
    ],
)
def test_on_real_logs(name, logs, outcomes, corpus, outputs_of):
    text = outputs_of(name, LOGS=str(corpus / logs), OUTCOMES=outcomes and str(corpus / outcomes))
    assert re.search("(?m)^Next: ", text)
