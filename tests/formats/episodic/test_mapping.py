"""Mapping home-grown logs."""

import json

import pytest

import episodic_analysis as ea
from tests.logs import log_of, rows, write

THEIRS = {
    "job": "j1",
    "when": 1780315200,
    "event": {"kind": "tool_use", "name": "grep"},
    "took_ms": 3,
}
TOML = """labels = ["meta.team"]
[fields]
event = "event.kind"
tool = "event.name"
run_id = "job"
[events]
tool_use = "tool_call"
"""


def test_a_format_in_toml(tmp_path):
    (tmp_path / "format.toml").write_text(TOML, encoding="utf-8-sig")
    log = log_of(tmp_path, THEIRS | {"meta": {"team": "a"}}, format=tmp_path / "format.toml")
    assert rows(log.tool_calls, "run_id", "tool") == [("j1", "grep")]
    assert rows(log.runs, "team") == ["a"]


def test_a_mapped_name_wins_over_a_built_in_one(tmp_path):
    record = {"event": "tool_call", "tool": "shell", "program": "git"}
    log = log_of(tmp_path, record, format=ea.Format(fields={"tool": "program"}))
    assert rows(log.tool_calls, "tool") == ["git"]


def test_a_line_that_is_two_events_is_paid_once(tmp_path):
    format = ea.Format(fields={"tool": "=python"}, events={"result": ["llm_call", "tool_call"]})
    log = log_of(tmp_path, {"event": "result", "cost": 2}, format=format)
    assert rows(log.events, "event", "tool") == [("llm_call", None), ("tool_call", "python")]
    assert rows(log.spend, "cost_usd") == [2]
    assert rows(log.files, "lines", "loaded") == [(1, 1)]


def test_running_totals_become_charges(tmp_path):
    totals = [("a", 1), ("b", 5), ("a", 3), ("a", 3), ("a", 0.5)]
    records = ({"event": "step", "run_id": run, "cost": cost} for run, cost in totals)
    log = log_of(tmp_path, *records, format=ea.Format(cumulative=("cost_usd",)))
    assert rows(log.runs, "cost_usd") == [3.5, 5]


def test_the_error_for_an_unreadable_log_holds_a_mapping_that_reads_it(tmp_path):
    path = write(tmp_path / "log.jsonl", THEIRS)
    with pytest.raises(ea.EpisodicError, match=r"Keys seen: job, when, event\.kind") as error:
        ea.load(path)
    (tmp_path / "format.toml").write_text(str(error.value).partition("--format`:")[2])
    log = ea.load(path, format=tmp_path / "format.toml")
    assert rows(log.tool_calls, "run_id", "tool", "duration_ms") == [("j1", "grep", 3)]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fields": {"tol": "x"}}, "Did you mean 'tool'"),
        ({"fields": {"tool": 3}}, "only names"),
        ({"fields": {"tool": ""}}, "only names"),
        ({"cumulative": ["phase"]}, "no cumulative field"),
    ],
)
def test_a_mistake_in_a_format_is_named(settings, message):
    with pytest.raises(ea.EpisodicError, match=message):
        ea.Format(**settings)


HOME_GROWN = {
    "fast-rlm": ea.Format(
        fields={"cost_usd": "usage.cost", "tool": "=python", "is_error": "hasError"},
        events={"execution_result": ["llm_call", "tool_call"], "code_generated": "llm_call"},
    ),
    "openclaw": ea.Format(
        fields={"run_id": "sessionKey", "args": "params"},
        events={"tool.start": "tool_call", "tool.end": "tool_response"},
    ),
    "exgentic": ea.Format(
        fields={"run_id": "session_id", "tool": "action.name", "cost_usd": "agent_cost"},
        events={"action": "tool_call", "observation": "observation"},
        cumulative=("cost_usd",),
    ),
}


@pytest.mark.parametrize("name", HOME_GROWN)
def test_real_home_grown_logs(corpus, name):
    expected = json.loads((corpus / "expected.json").read_text())[f"home-grown/{name}"]
    del expected["basis"]
    log = ea.load(corpus / "home-grown" / name, format=HOME_GROWN[name], strict=True)
    measures = {
        "lines": log.files.lines.sum(),
        "runs": log.runs.count(),
        "cost_usd": log.spend.cost_usd.sum(),
        "tool_calls": log.tool_calls.count(),
        "total_ms": log.tool_calls.duration_ms.sum(),
    }
    assert {key: measures[key].execute() for key in expected} == pytest.approx(expected)
