import numpy as np
import pandas as pd
import pytest

import episodic_analysis as ea
from benchmarks.alarms import UNCHANGED, alarms
from benchmarks.fleets import Shape, fleet
from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import Fleet
from tests.builders.fleet_logs import START, fleet_log, run
from tests.logs import log_of, write

HOUR = pd.Timedelta(hours=1)


def call(tool, fails=False, **fields):
    return {"tool": tool, "is_error": fails, "duration_ms": 100, **fields}


def watched(folder, runs, **options):
    return ea.early_warning(fleet_log(folder, runs, **options))


def test_the_sample_has_its_degrading_tool_and_its_prompt_change():
    report = ea.early_warning(ea.sample())
    tool, prompt = report.table.itertuples()
    assert (tool.signal, tool.suspect, tool.suspect_kind) == ("tool_errors", "search_code", "tool")
    assert abs(tool.started_at - Fleet().degraded_from) < 6 * HOUR
    assert (prompt.suspect, f"{prompt.started_at:%F}") == ("prompt_version=v42", "2026-05-18")
    assert report.table["cleared_at"].isna().all()
    assert "the error rate of search_code rose from 3.3% to 37%" in report.headline
    assert all(f'"rule text": "{rule}"' in report.chart().to_json() for rule in ("began", "alarm"))


def test_a_simulated_fleet_with_nothing_planted_is_quiet(tmp_path):
    simulate(tmp_path, Fleet(runs=200, stories=frozenset()))
    report = ea.early_warning(ea.load(tmp_path))
    assert report.headline == "No alarm in 200 runs."
    assert "WARN rate" in report.chart().to_json()


def test_an_outage_has_a_start_an_alarm_and_an_end(tmp_path):
    runs = [run(calls=[call("a"), call("b", 100 <= n < 130)]) for n in range(200)]
    log = fleet_log(tmp_path, runs)
    report = ea.early_warning(log)
    (alarm,) = report.table.itertuples()
    assert (alarm.started_at, alarm.cleared_at) == (START + 100 * HOUR, START + 130 * HOUR)
    assert (alarm.before, alarm.after, alarm.runs, alarm.suspect) == (0, 1, 30, "b")
    assert (alarm.still_raised, alarm.also) == (False, ["the WARN rate"])
    assert report.headline == (
        "From 2026-05-05 04:00 until 2026-05-06 10:00, the error rate of b rose from 0% to 100%."
    )
    # A job that had run at `alarm_at` would have raised it, and one that ran just before would not.
    then = ea.early_warning(log.where(log.runs.ended_at <= alarm.alarm_at)).table
    assert list(then["alarm_at"]) == [alarm.alarm_at]
    assert then["cleared_at"].isna().all()
    assert ea.early_warning(log.where(log.runs.ended_at < alarm.alarm_at)).table.empty


@pytest.mark.parametrize(
    ("stable", "raised", "signal", "levels"),
    [
        ({}, {"event": "compaction"}, "warn_rate", (0, 1 / 4)),
        ({}, {"event": "error", "message": "overloaded"}, "warn_rate", (0, 1 / 4)),
        ({"level": "INFO"}, {"level": "WARN"}, "warn_rate", (0, 1 / 4)),
        (call("a"), call("a", attempt=2), "retries", (0, 1)),
        (call("a"), call("a", duration_ms=300), "tool_latency", (100, 300)),
    ],
)
def test_each_signal_is_watched(tmp_path, stable, raised, signal, levels):
    kind = {"event": "tool_call" if "tool" in stable else "planning"}
    runs = [run(events=[kind | (stable if n < 60 else raised)]) for n in range(80)]
    (alarm,) = watched(tmp_path, runs).table.itertuples()
    assert (alarm.signal, alarm.started_at) == (signal, START + 60 * HOUR)
    assert (alarm.before, alarm.after) == pytest.approx(levels)


@pytest.mark.parametrize(
    "late",
    [
        {"event": "compaction", "level": "INFO"},
        {"event": "tool_call", **call("a", True, refused=True)},
    ],
    ids=["a logged level wins", "a refusal is no error"],
)
def test_what_is_no_warning(tmp_path, late):
    stable = {"event": "tool_call", **call("a")}
    assert watched(
        tmp_path, [run(events=[stable if n < 60 else late]) for n in range(90)]
    ).table.empty


def test_a_shells_latency_is_judged_command_by_command(tmp_path):
    def shell(listings, tests, test_ms=5000):
        listing = call("Bash", args={"command": "ls"}, duration_ms=10)
        test = call("Bash", args={"command": "go test"}, duration_ms=test_ms)
        return [run(calls=[listing] * listings + [test] * tests)] * 60

    assert watched(tmp_path / "mix", shell(3, 1) + shell(1, 3)).table.empty
    slower = watched(tmp_path / "slower", shell(3, 1) + shell(3, 1, 9000))
    assert slower.headline.endswith("the typical latency of Bash (go test) rose from 5.0s to 9.0s.")


def test_the_tool_behind_longer_runs_is_the_suspect(tmp_path):
    runs = [run(calls=[call("a"), *[call("b")] * (1 if n < 60 else 6)]) for n in range(80)]
    (alarm,) = watched(tmp_path, runs).table.itertuples()
    assert (alarm.signal, alarm.suspect) == ("steps", "b")
    assert (alarm.before, alarm.after) == pytest.approx((5, 10))


def test_a_dear_model_that_spread_is_the_suspect(tmp_path):
    large = [n % 10 == 0 or (n >= 100 and n % 10 < 8) for n in range(160)]
    runs = [run(cost=5, model="large") if is_large else run(model="small") for is_large in large]
    (alarm,) = watched(tmp_path, runs).table.itertuples()
    assert (alarm.signal, alarm.suspect, alarm.suspect_kind) == ("cost", "large", "model")


def test_a_dear_model_is_not_blamed_when_the_others_rose_too(tmp_path):
    large = [n % (10 if n < 100 else 5) == 0 for n in range(200)]
    runs = [
        run(cost=(1 + 19 * is_large) * (1 if n < 100 else 2), model=f"m{is_large}")
        for n, is_large in enumerate(large)
    ]
    table = watched(tmp_path, runs).table
    assert list(table["signal"]) == ["cost"]
    assert table["suspect"].isna().all()


def test_a_label_whose_runs_alone_rose_is_the_suspect(tmp_path):
    runs = [
        run(region=f"z{n % 3}", calls=[call("a", n >= 100 and n % 3 == 1)] * 2) for n in range(200)
    ]
    assert list(watched(tmp_path, runs).table["suspect"]) == ["region=z1"]


def test_many_tools_that_fail_together_are_one_alarm_with_no_suspect(tmp_path):
    runs = [run(calls=[call(tool, n >= 60) for tool in "abcd"]) for n in range(80)]
    (alarm,) = watched(tmp_path, runs).table.itertuples()
    assert pd.isna(alarm.suspect)
    assert len(alarm.also) == 4


def test_an_alarm_clears_when_its_tool_is_no_longer_used(tmp_path):
    runs = [run(calls=[call("old", n >= 60) if n < 80 else call("new")]) for n in range(140)]
    assert list(watched(tmp_path, runs).table["cleared_at"]) == [START + 80 * HOUR]


def test_retries_of_one_bad_ticket_are_no_trend(tmp_path):
    runs = [run(ticket=f"T{min(n, 80)}", calls=[call("a", n >= 80)]) for n in range(130)]
    assert watched(tmp_path, runs).table.empty


def test_one_ticket_that_runs_every_hour_is_held_against_itself(tmp_path):
    runs = [run(ticket="probe", calls=[call("a", n >= 80)]) for n in range(100)]
    assert list(watched(tmp_path, runs).table["started_at"]) == [START + 80 * HOUR]


@pytest.mark.parametrize(
    ("runs", "gap", "why"),
    [(39, 3600, "39 runs, of 40 needed."), (100, 1, "came in 2 waves, of 10 needed.")],
)
def test_too_little_data_raises_no_alarm(tmp_path, runs, gap, why):
    report = watched(tmp_path, [run(calls=[call("a", n >= 25)]) for n in range(runs)], gap=gap)
    assert report.table.empty
    assert report.headline.startswith("Too little data to watch")
    assert report.headline.endswith(why)


def test_logs_without_times_say_so(tmp_path):
    report = ea.early_warning(log_of(tmp_path, {"event": "completion", "success": True}))
    assert report.headline.startswith("The logs have no times")


def test_an_empty_selection_has_the_usual_columns():
    log = ea.sample()
    report = ea.early_warning(log.where(ticket="none"))
    pd.testing.assert_frame_equal(report.table, ea.early_warning(log).table.head(0))
    assert report.headline.startswith("No runs are selected; the newest event was at 2026-05-31")


def test_the_order_of_rows_from_the_database_changes_nothing():
    runs, tools = fleet(np.random.default_rng(0), Shape(2000, tickets="many"), "shell", 4, 14)
    found = alarms(runs, tools)
    assert list(found["suspect"]) == ["shell"]
    shuffled = (frame.sample(frac=1, random_state=0) for frame in (runs, tools))
    pd.testing.assert_frame_equal(alarms(*shuffled), found)


def test_unchanged_fleets_seldom_get_an_alarm():
    random = np.random.default_rng(0)
    found = [len(alarms(*fleet(random, shape))) > 0 for shape in [*UNCHANGED.values()] * 5]
    assert np.mean(found) <= 0.05


@pytest.mark.parametrize(
    ("folder", "says"),
    [
        ("claude-code/katas", "from $0.13 to $0.78. Suspect: claude-opus-4-7."),
        ("claude-code/projects", "Too little data"),
        ("codex/git-sync", "Too little data"),
        ("otlp", "Too little data"),
        ("chat", "The logs have no times"),
    ],
)
def test_real_logs(corpus, folder, says):
    assert says in ea.early_warning(ea.load(corpus / folder)).headline


def test_a_rise_in_graded_failures_is_an_alarm(tmp_path):
    random = np.random.default_rng(0)
    log = fleet_log(tmp_path, [run(success=None) for _ in range(150)])
    passed = random.random(150) > np.where(np.arange(150) < 100, 0.05, 0.6)
    outcomes = pd.DataFrame({"run_id": [f"r{n:03}" for n in range(150)], "success": passed})
    (alarm,) = ea.early_warning(log.with_outcomes(outcomes)).table.itertuples()
    assert (alarm.signal, alarm.still_raised) == ("failure_rate", True)
    assert abs(alarm.started_at - (START + 100 * HOUR)) <= 5 * HOUR


def test_each_format_is_watched_apart(tmp_path):
    def both(own, *costs):
        """Runs of our own at a cent each, and then chat records with these costs."""
        fleet_log(tmp_path, [run(cost=0.01)] * own)
        times = (START + (own + n) * HOUR for n in range(len(costs)))
        replies = (
            {"role": "assistant", "content": "Done", "cost": cost, "timestamp": time.isoformat()}
            for cost, time in zip(costs, times, strict=True)
        )
        write(tmp_path / "chat.jsonl", *({"messages": [reply]} for reply in replies))
        return ea.early_warning(ea.load(tmp_path)).headline

    assert both(100, *[1] * 100) == "No alarm in 200 runs."
    rose = "the cost of a typical run (chat logs) rose from $1.00 to $3.00."
    assert both(100, *[1] * 60, *[3] * 60).endswith(rose)
    assert both(25, *[1] * 20).endswith("needs 40 runs of its own, and the commonest has 25.")
