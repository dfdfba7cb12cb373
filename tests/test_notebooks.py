"""The notebooks on logs other than the sample, where nbval checks them."""

import re

import pytest

from episodic_analysis.bundled import folder
from episodic_analysis.report import execution, parameters
from tests.formats.test_mapping import HOME_GROWN
from tests.logs import write
from tests.report.test_report import as_toml

NOTEBOOKS = sorted(folder("notebooks").glob("*.ipynb"))
ON_ANY_LOGS = ["tour", "failures", "costs", "tools", "change"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_a_question_with_its_outputs(path):
    notebook = parameters.read_notebook(path)
    code = parameters.code_cells(notebook)
    assert re.match(r"# .*\?$", notebook["cells"][0]["source"], re.M)
    assert sum("parameters" in parameters.tags(cell) for cell in code) == 1
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    assert path.stat().st_size < 1_000_000
    assert str(path.parent.parent) + "/" not in path.read_text()
    for link in re.findall(r"\]\((\w+\.ipynb)\)", path.read_text()):
        assert path.with_name(link).exists()


def assert_runs(name, values, monkeypatch):
    monkeypatch.setattr(execution, "SKIP", "no cell is left out")
    path = folder("notebooks") / f"{name}.ipynb"
    notebook = parameters.read_notebook(path)
    parameters.set_parameters(notebook, values)
    cells, log, _ = execution.execute(notebook, path, own=False)
    assert log.origin.root != folder("data") / "sample"
    silent = [cell for cell in cells if not cell.markdown and not cell.outputs]
    assert len(silent) == 2  # the parameters, and the cell that loads


@pytest.mark.parametrize("name", ON_ANY_LOGS)
def test_on_a_log_that_lacks_everything(name, tmp_path, monkeypatch):
    logs = write(tmp_path / "log.jsonl", {"event": "planning"})
    assert_runs(name, {"LOGS": str(logs)}, monkeypatch)


# The tour runs on each of them as the report.
@pytest.mark.parametrize("name", ON_ANY_LOGS[1:])
@pytest.mark.parametrize("logs", ["claude-code/katas", "chat", "home-grown/exgentic"])
def test_on_real_logs(name, logs, corpus, tmp_path, monkeypatch):
    values = {"LOGS": str(corpus / logs)}
    if format := HOME_GROWN.get(logs.removeprefix("home-grown/")):
        values["OPTIONS"] = {"format": str(write(tmp_path / "format.toml", as_toml(format)))}
    assert_runs(name, values, monkeypatch)
