import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.logs import log_of

START = datetime(2026, 5, 1, 9, tzinfo=UTC)


def at(seconds, name, **fields):
    ts = {} if seconds is None else {"ts": (START + timedelta(seconds=seconds)).isoformat()}
    return {"event": name, "run_id": "r1", **ts, **fields}


def drawn(folder, *events):
    """The chart's specification, and the rows of each kind of mark."""
    spec = log_of(folder, *events).run("r1").chart().to_dict()
    marks = {}
    for panel in spec["vconcat"]:
        for layer in panel["layer"]:
            data = spec["datasets"][(spec | panel | layer)["data"]["name"]]
            marks.setdefault(layer["mark"]["type"], []).extend(data)
    return spec, marks


def spans(marks):
    return {
        (row["what"], row["start"], row["end"]) for row in marks["bar"] if row["lane"] != "phase"
    }


def axis_title(spec):
    return spec["vconcat"][-1]["layer"][-1]["encoding"]["x"]["title"]


def test_calls_errors_flags_and_cost_are_drawn_at_their_times(tmp_path):
    spec, marks = drawn(
        tmp_path,
        at(0, "phase_start", phase="execute"),
        at(10, "llm_call", duration_ms=8000, cost_usd=0.25),  # logged at its end
        at(20, "tool_call", tool="run_tests", call_id="a"),
        at(50, "tool_response", call_id="a", error="3 tests failed"),
        at(60, "policy_flag", flag="force_draft"),
        at(80, "llm_call", duration_ms=5000, cost_usd=0.5),
        at(100, "phase_end", phase="execute", success=False),
    )
    assert spans(marks) == {
        ("model", 2000, 10_000),
        ("run_tests", 20_000, 50_000),
        ("model", 75_000, 80_000),
    }
    assert {(row["lane"], row["kind"], row["start"], row["detail"]) for row in marks["point"]} == {
        ("run_tests", "error, not recovered", 50_000, "3 tests failed"),
        ("events", "flag change", 60_000, "force_draft set"),
    }
    cost = [(row["start"], row["cost_usd"]) for row in marks["line"]]
    assert cost == [(0, 0), (10_000, 0.25), (80_000, 0.75), (100_000, 0.75)]
    assert [(row["what"], row["detail"]) for row in marks["text"]] == [("execute", "1m 40s")]
    assert spec["title"]["text"][0].startswith("Failed in execute")
    assert spec["title"]["subtitle"] == "run r1 · failed, forced to draft · 1m 40s · $0.75"


def test_without_times_steps_are_the_axis_and_without_costs_there_is_no_cost(tmp_path):
    spec, marks = drawn(tmp_path, *(at(None, "tool_call", tool=tool) for tool in "ab"))
    assert spans(marks) == {("a", 0.6, 1.4), ("b", 1.6, 2.4)}
    assert (axis_title(spec), len(spec["vconcat"])) == ("step", 1)


def test_a_night_s_pause_is_cut_short_but_labelled_with_its_length(tmp_path):
    times = (0, 100, 36_100, 36_200)
    spec, marks = drawn(tmp_path, *(at(t, "tool_call", tool="a", phase="execute") for t in times))
    assert [row["detail"] for row in marks["rule"]] == ["10h 00m"]
    assert sorted(x for _, x, _ in spans(marks)) == [0, 100_000, 103_000, 203_000]
    assert marks["text"][0]["detail"] == "10h 03m"
    assert "pauses cut" in axis_title(spec)


def test_common_commands_have_their_own_lanes(tmp_path):
    commands = ["go test", "go test", "go test", "ls", "cat"]
    _, marks = drawn(tmp_path, *(at(None, "tool_call", tool="Bash", command=c) for c in commands))
    assert sorted(row["lane"] for row in marks["bar"]) == 3 * ["Bash (go test)"] + 2 * [
        "Bash (other)"
    ]


def test_a_tool_named_like_a_lane_has_its_own(tmp_path):
    _, marks = drawn(tmp_path, at(None, "llm_call"), at(None, "tool_call", tool="model"))
    assert {row["lane"] for row in marks["bar"]} == {"model", "model (tool)"}


def test_a_run_with_nothing_to_draw_has_a_chart(tmp_path):
    spec, marks = drawn(tmp_path, at(None, "run_start"))
    assert spec["title"]["subtitle"].startswith("run r1")
    assert not any(marks.values())


def test_5000_steps_merge_into_few_marks_that_lose_no_call_and_no_lone_error(tmp_path):
    def step(n):
        if n % 2:
            return at(n, "llm_call", cost_usd=0.01)
        return at(n, "tool_call", tool=f"tool_{n % 1000}", is_error=n == 2500)

    spec, marks = drawn(tmp_path, *map(step, range(5000)))
    assert len({row["lane"] for row in marks["bar"]}) == 11  # the model, nine tools and the rest
    assert len(marks["bar"]) < 500
    assert sum(int(row["detail"].split()[0]) for row in marks["bar"]) == 5000
    assert [row["steps"] for row in marks["point"]] == ["2501"]
    assert marks["line"][-1]["cost_usd"] == pytest.approx(25)
    assert len(json.dumps(spec)) < 150_000
