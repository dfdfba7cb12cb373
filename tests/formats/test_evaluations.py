"""What holds for each of Inspect's two formats and Langfuse's."""

import json

import pytest

import episodic_analysis as ea
from episodic_analysis.schema import TOKENS
from tests.builders.evaluation_logs import EVALUATIONS, inspect_sample, write_eval
from tests.logs import rows

SOURCES = ["inspect", *EVALUATIONS]


@pytest.fixture(scope="module")
def every_format(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluations")
    for copy in ("", " (1)"):
        write_eval(folder / f"a{copy}.eval", inspect_sample("zipped"))
        for name, (document,) in EVALUATIONS.items():
            (folder / f"{name}{copy}.json").write_text(json.dumps(document, indent=2))
    return ea.load(folder)


@pytest.mark.parametrize("source", SOURCES)
def test_one_run(every_format, source):
    log = every_format.where(source=source)
    found = rows(log.runs, "ending", "llm_calls", "cost_usd", "cost_complete")
    assert found == [("finished", 2, pytest.approx(0.00031), True)]
    spend = log.spend.to_pandas()
    assert [spend[name].sum() for name in TOKENS] == [200, 100, 0, 20]
    assert rows(log.tool_calls, "command", "outcome", "duration_ms") == [("make", "failed", 1000)]
    assert rows(log.errors, "message") == ["no rule"]
    assert log.titles().tolist() == ["build it"]
    assert log.search("is broken").table.field.tolist() == ["reply"]
    assert rows(log.llm_calls.select("step").join(log.events, "step"), "text_chars")[-1] == 12


@pytest.mark.parametrize("source", SOURCES)
def test_a_replay_has_the_conversation(every_format, source):
    log = every_format.where(source=source)
    messages = log.run(rows(log.runs, "run_id")[0]).replay().messages()
    assert [message["role"] for message in messages] == ["user", "assistant", "tool", "assistant"]
    assert "no rule" in messages[2]["content"]
    assert messages[3]["content"] == "it is broken"


def test_an_archive_keeps_the_figures_and_the_text(every_format, tmp_path):
    archive = ea.Archive(tmp_path, key=bytes(32))
    for _ in range(2):
        archive.add(every_format)
    columns = ("run_id", "status", "llm_calls", "tool_errors", "cost_usd", "steps")
    restored = ea.load(tmp_path, key=bytes(32))
    assert rows(restored.runs, *columns) == rows(every_format.runs, *columns)
    assert len(restored.search("is broken").table) == len(SOURCES)
