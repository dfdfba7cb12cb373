import pandas as pd

import episodic_analysis as ea
from episodic_analysis.report.figures import figures
from tests.logs import log_of


def facts(log):
    headline, *lines = repr(log).splitlines()
    return headline, {k: v.strip() for k, v in (line.split("  ", 1) for line in lines)}


def run(name, success, day=1, **labels):
    common = {"run_id": name, "ts": f"2026-05-0{day}T09:00:00Z"}
    return [
        {"event": "run_start", "ticket": "T-1", **common, **labels},
        {"event": "completion", "success": success, "cost_usd": 1.5, **common},
    ]


def test_a_log_shows_runs_dates_outcomes_and_cost(tmp_path):
    records = run("a", True, 1, prompt="x", version="v1") + run("b", True, 2, version="v2")
    log = log_of(tmp_path, *records, *run("c", False, 3), *run("d", None, 4), tz="Asia/Tokyo")
    assert facts(log) == (
        "4 runs · 67% succeeded (of 3 with an outcome) · $6.00",
        {
            "outcomes": "2 succeeded, 1 failed, 1 unknown",
            "period": "2026-05-01 18:00 to 2026-05-04 18:00 (Asia/Tokyo)",
            "cost": "$6.00 as logged",
            "tickets": "1",
            "labels": "version (v1, v2)",
            "read": "1 file (episodic), 8 lines",
            "problems": "none",
        },
    )
    assert facts(log.where(status="failed"))[0] == "1 run · 0% succeeded · $1.50"
    assert "67% succeeded" in log._repr_html_()


def test_a_cost_logged_under_another_name_does_not_vanish_quietly(tmp_path):
    log = log_of(
        tmp_path,
        *[{"event": "llm_call", "dollars": 0.5}] * 3,
        *[{"event": "memory_read", "hits": 2}] * 2,
        '{"event": "llm_call", "cost',
        {"event": "tool_call", "duration_ms": "slow"},
    )
    headline, lines = facts(log)
    assert "$" not in headline
    assert lines["unused fields"] == "dollars (3) and hits (2)"
    assert lines["unknown events"] == "memory_read (2)"
    assert lines["read"] == "1 file (episodic), 7 lines: 6 loaded, 1 rejected"
    assert lines["problems"].startswith("2 in .problems, such as log.jsonl:6: ")
    assert all(text in log._repr_html_() for text in ("dollars (3)", "memory_read (2)"))


def test_a_total_says_how_it_is_known_and_what_it_lacks(tmp_path):
    def request(model):
        return {"event": "llm_call", "run_id": "a", "model": model, "input_tokens": 1_000_000}

    ceiling = {"event": "cost_ceiling", "run_id": "b", "spend_usd": 5}
    prices = {"mine": {"input": 2, "output": 2}}
    log = log_of(tmp_path, request("mine"), request("acme-1"), ceiling, prices=prices)
    headline, lines = facts(log)
    assert headline == "2 runs · at least $7.00"
    estimated, *rest = lines["cost"].split("; ")
    assert estimated == "$2.00 estimated from tokens"
    assert rest == [
        "$5.00 known only from ceilings, as a lower bound",
        "incomplete for 2 runs",
        "no price for 1 call, such as to acme-1",
    ]


def test_missing_times_and_costs_are_named(tmp_path):
    headline, lines = facts(log_of(tmp_path, {"event": "tool_call", "tool": "grep"}))
    assert headline == "1 run"
    assert (lines["period"], lines["cost"]) == ("no times are logged", "not logged")


def test_one_known_outcome_gives_no_rate_for_the_rest(tmp_path):
    log = log_of(tmp_path, *run("a", False), *run("b", None), *run("c", None))
    assert facts(log)[0] == "3 runs · $4.50"


def test_an_empty_selection_says_when_the_newest_event_was(tmp_path):
    log = log_of(tmp_path, *run("a", True, 1), *run("b", True, 3), tz="Asia/Tokyo").last("7d")
    said = "No runs are selected; the newest event was at 2026-05-03 18:00 (Asia/Tokyo)."
    assert facts(log)[0] == said
    assert said in log._repr_html_()


def test_outcomes_that_match_no_run_are_problems(tmp_path):
    outcomes = pd.DataFrame({"run_id": ["a", "gone"], "success": [True, True]})
    _, lines = facts(log_of(tmp_path, *run("a", None)).with_outcomes(outcomes))
    assert lines["outcomes"] == "1 succeeded"
    assert "gone" in lines["problems"]


def test_warm_ups_are_counted_separately(corpus):
    headline, lines = facts(ea.load(corpus / "claude-code/projects"))
    assert headline.startswith("26 runs")
    assert lines["not counted"].startswith("17 warm-up")


def test_missing_token_counts_are_not_blamed_on_the_price(tmp_path):
    _, lines = facts(log_of(tmp_path, {"event": "llm_call", "model": "gpt-5"}))
    assert lines["cost"].endswith("no cost or token counts for 1 call")
    assert "gpt-5" not in lines["cost"]


def test_a_total_that_the_logs_report_is_not_attributed_to_list_prices(tmp_path):
    request = {"event": "llm_call", "model": "gpt-5", "input_tokens": 10**6, "output_tokens": 1}
    total = {"event": "completion", "cost_usd": 1}
    for records, basis in (([request], "at list prices"), ([request, total], "as logged")):
        tiles = figures(log_of(tmp_path, *records), None).tiles
        assert [tile.detail for tile in tiles if tile.name == "Total cost"] == [basis]


def test_the_reason_for_an_incomplete_cost_is_named(tmp_path):
    request = {"event": "llm_call", "run_id": "a", "cost_usd": 2, "cost_gap": "audio tokens"}
    log = log_of(tmp_path, request)
    headline, lines = facts(log)
    assert (headline, lines["cost gaps"]) == ("1 run · at least $2.00", "audio tokens (1)")
    assert "The cost is incomplete: audio tokens." in repr(log.run("a"))
    assert list(log.run("a").steps().cost_gap) == ["audio tokens"]


def test_the_tool_tile_counts_only_failures_as_failed(tmp_path):
    outcomes = ["ok", "failed", "refused", "cancelled", "no_match"]
    calls = [{"event": "tool_call", "tool": "t", "outcome": outcome} for outcome in outcomes]
    tile = figures(log_of(tmp_path, *calls), None).tiles[-1]
    assert tile[:3] == ("Tool calls", "5", "1 failed, 1 refused, 1 cancelled")


def test_the_reasons_cover_a_run_that_logs_no_cost(tmp_path):
    request = {"event": "llm_call", "run_id": "a", "cost_usd": 2, "cost_gap": "audio tokens"}
    _, lines = facts(log_of(tmp_path, request, {"event": "run_start", "run_id": "b"}))
    assert lines["cost"].endswith("incomplete for 2 runs")
    assert lines["cost gaps"] == "audio tokens (1) and no cost is logged (1)"
