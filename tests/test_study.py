"""The choices that the notebooks make on logs they have never seen."""

from datetime import UTC, datetime, timedelta

import pytest

import episodic_analysis as ea
from tests.logs import rows, write

START = datetime(2026, 5, 1, tzinfo=UTC)


def study(folder, *runs, **options):
    """One run a day from 1 May, each given by its labels, and `ok` and `cost`."""
    records = []
    for day, given in enumerate(runs):
        labels = dict(given)
        common = {"run_id": f"r{day:02}", "ts": (START + timedelta(days=day)).isoformat()}
        end = {"success": labels.pop("ok", True), "cost": labels.pop("cost", 1)}
        records += [
            common | labels | {"event": "run_start"},
            common | end | {"event": "completion"},
        ]
    return ea.Study(write(folder / "log.jsonl", *records), **options)


def days(log):
    return [int(run_id[1:]) for run_id in rows(log.runs, "run_id")]


def test_the_baseline_is_the_span_before_the_last(tmp_path):
    found = study(tmp_path, *[{}] * 10, last="3d", as_of="2026-05-10 12:00")
    assert (days(found.log), days(found.baseline)) == ([7, 8, 9], [4, 5, 6])
    assert (days(found.split().before), days(found.split().after)) == ([4, 5, 6], [7, 8, 9])
    assert found.about == "log.jsonl, the last 3d"
    assert study(tmp_path, {}, last="3d", as_of="2026-05-02").baseline is None


def test_a_span_without_runs_says_when_the_newest_was(tmp_path):
    with pytest.raises(ea.EpisodicError, match=r"newest event was at 2026-05-01.*--as-of"):
        _ = study(tmp_path, {}, last="1d", as_of="2026-06-01").log


def test_a_split_is_between_the_two_newest_values_of_a_label(tmp_path):
    split = study(tmp_path, *({"style": v} for v in "cccbbbaaa")).split()
    assert (days(split.before), days(split.after)) == ([3, 4, 5], [6, 7, 8])
    assert split.compare().headline.startswith("From style b to a. ")


def test_a_split_by_time(tmp_path):
    found = study(tmp_path, *[{}] * 10)
    assert days(found.split().after) == [5, 6, 7, 8, 9]
    assert days(found.split("2026-05-03").before) == [0, 1]
    assert (found.split().is_halved, found.split("2026-05-03").is_halved) == (True, False)


def test_what_cannot_be_split(tmp_path):
    found = study(tmp_path, {"style": "a"}, {"style": "a"})
    assert found.split().compare().table.empty
    with pytest.raises(ea.EpisodicError, match="no two values of style"):
        found.split("style")
    with pytest.raises(ea.EpisodicError, match="Nor is it a label: those are style and"):
        found.split("stile")


def test_rankings_are_by_each_varied_label_and_each_pair(tmp_path):
    runs = [
        {"style": p, "alias": p * 2, "memory": m, "team": "one", "serial": f"{p}{m}{i}"}
        | {"ok": p == "a" or i == 0, "cost": 1 if m == "x" else 2}
        for p in "ab"
        for m in "xy"
        for i in range(3)
    ]
    style, memory, pair = (report.table for report in study(tmp_path, *runs).rankings())
    style, memory = (style, memory) if "memory" in memory else (memory, style)
    assert list(style.cost_per_success) == [9 / 6, 9 / 2]
    assert list(memory.cost_per_success) == [6 / 4, 12 / 4]
    assert list(pair.cost_per_success) == [1, 2, 3, 6]
    assert list(pair.runs) == [3] * 4


def test_one_known_outcome_among_many_runs_is_the_reason_for_no_ranking(tmp_path):
    calls = [{"run_id": name, "event": "tool_call"} for name in "abc"]
    failure = {"run_id": "d", "event": "completion", "success": False}
    (report,) = ea.Study(write(tmp_path / "a.jsonl", *calls, failure)).rankings()
    assert report.headline.startswith("The outcome is known for only 1 of 4 runs")


def test_with_nothing_to_rank_one_line_says_why(tmp_path):
    (report,) = study(tmp_path, {}, {}).rankings()
    assert report.headline.startswith("No model or setting has two values")
    (report,) = ea.Study(write(tmp_path / "b.jsonl", {"event": "tool_call"})).rankings()
    assert "--outcomes" in report.headline


def test_the_run_to_open_is_the_most_expensive_failure(tmp_path):
    found = study(tmp_path, {"cost": 9}, {"ok": False, "cost": 2}, {"ok": False, "cost": 1})
    assert (found.run().id, found.run("r00").id) == ("r01", "r00")


def test_alarms_see_only_what_was_known_by_then():
    assert "search_code" in list(ea.Study(last="1d").alarms().table.suspect)
    assert "search_code" not in list(ea.Study(as_of="2026-05-26").alarms().table.suspect)


def test_an_alarm_that_cleared_before_the_span_is_left_out(tmp_path):
    records = [
        {"event": "tool_call", "run_id": f"r{hour}", "tool": "grep", "is_error": 100 <= hour < 130}
        | {"ts": (START + timedelta(hours=hour)).isoformat()}
        for hour in range(480)
    ]
    logs, now = write(tmp_path / "log.jsonl", *records), "2026-05-21"
    assert list(ea.Study(logs, last="19d", as_of=now).alarms().table.still_raised) == [False]
    recent = ea.Study(logs, last="2d", as_of=now).alarms()
    assert recent.table.empty
    assert "1 earlier alarm had cleared" in recent.headline


def test_costs_are_split_only_by_what_groups_the_runs(tmp_path):
    runs = [{"project": f"folder{n}", "team": "ab"[n % 2], "site": "one"} for n in range(13)]
    found = study(tmp_path, *runs)
    (by_team,) = found.costs_by("project", "team", "site", "absent")
    assert list(by_team.table.cost_usd) == [7, 6]
    assert found.costs_by("project", "site")[0].headline.startswith("No project or site sets")


def test_savings_put_a_cheaper_model_last():
    table = ea.Study().savings().table
    assert (table.kind.iloc[-1], table.saves_usd.idxmax()) == ("model", len(table) - 1)


@pytest.mark.parametrize("ask", [ea.Study.savings, lambda study: study.split().compare()])
def test_a_display_does_not_repeat_the_headline_as_the_charts_title(ask):
    assert "title" not in dict(ask(ea.Study())._outputs())["chart"].to_dict(validate=False)
