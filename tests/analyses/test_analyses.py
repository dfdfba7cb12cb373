"""What holds for every counting analysis, and what they find in the sample."""

import re
from functools import partial

import pytest

import episodic_analysis as ea
from episodic_analysis.simulation.fleet import simulate
from episodic_analysis.simulation.settings import Fleet
from tests.builders.ticket_runs import call, ceiling, llm, log_of_runs, marks_of, phase, run, values
from tests.logs import log_of

COLUMNS = {
    "failure_causes": "phase cause runs share cost_usd first_seen_at example_run_id",
    "phase_health": """phase attempts failed failure_rate turns_p50 turns_p95 compactions
        tokens_saved""",
    "tool_performance": """tool command calls errors refused error_rate p50_ms p95_ms total_ms
        lost_ms""",
    "cost_breakdown": """cost_usd share runs successes success_rate cost_per_run cost_per_ticket
        cost_per_success unpriced_calls input_tokens output_tokens""",
    "cost_ceilings": "ticket phases runs runs_hit before_output always",
    "policy_flags": "flag set_by reason runs leaked",
    "recurring_errors": "signature message runs errors",
    "pass_rates": "k pass_all pass_any",
}
BARE = {
    "one call": [{"event": "tool_call"}],
    "no times": [call("t", error=True), llm(1), ceiling(), {"event": "error"}],
    "phases alone": [{"event": e, "phase": "refine"} for e in ("phase_start", "phase_end")],
    "a flag alone": [{"event": "policy_flag", "flag": "force_draft"}],
    "a bare failure": [{"event": "completion", "success": False}],
    "still running": run("a", phase("refine", ceiling(), ends=False), at="2026-05-31T23:59Z"),
}


def check(name, report):
    """The usual columns, a plain headline, and a chart with marks in it or none at all."""
    assert set(COLUMNS[name].split()) <= set(report.table)
    words = " ".join([report.headline, *report.notes]).replace(".", " ").replace(",", " ").split()
    assert not {"nan", "NaN", "None", "<NA>", "NaT", "inf", "\N{EN DASH}"} & set(words)
    assert report.headline.rstrip('"').endswith(".")
    if (chart := report.draw()) is not None:
        assert len(report.table)
        assert marks_of(chart)
    assert report.headline in repr(report)


@pytest.fixture(scope="module")
def sample():
    return ea.sample()


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    folder = tmp_path_factory.mktemp("control")
    simulate(folder, Fleet(runs=140, seed=1, stories=frozenset()))
    return ea.load(folder, as_of="2026-06-01")


@pytest.mark.parametrize("name", COLUMNS)
def test_an_empty_selection_has_the_usual_columns(sample, name):
    analysis, nothing = getattr(ea, name), sample.last("1m")
    analysis = partial(analysis, by="phase") if name == "cost_breakdown" else analysis
    empty, full = analysis(nothing, baseline=sample), analysis(sample, baseline=nothing)
    assert empty.headline == "No runs are selected; the newest event was at 2026-05-31 21:40 (UTC)."
    assert (len(empty.table), list(empty.table), empty.draw()) == (0, list(full.table), None)
    assert "The baseline has no runs to compare with." in full.notes
    check(name, full)


@pytest.mark.parametrize("shape", BARE)
def test_logs_that_lack_nearly_everything(tmp_path, shape):
    log = log_of(tmp_path, *BARE[shape], as_of="2026-06-01")
    for name in COLUMNS:
        check(name, getattr(ea, name)(log, baseline=log))
    check("cost_breakdown", ea.cost_breakdown(log, by=["day", "ticket"]))
    check("tool_performance", ea.tool_performance(log, by=["week", "tool", "command"]))


@pytest.mark.parametrize("name", COLUMNS)
def test_nothing_grows_against_itself(sample, name):
    report = getattr(ea, name)(sample, baseline=sample)
    check(name, report)
    assert report.table.filter(like="change_").abs().max(axis=None) == pytest.approx(0)
    assert not re.search(r" rose |, at ", report.headline)


def test_log_text_is_masked_in_what_is_shown(tmp_path):
    secret = "sk-ant-api03-" + "Ab3" * 12
    steps = phase("refine", call("t", 1, f"bad key {secret}"), llm(1), success=False)
    log = log_of_runs(tmp_path, run("a", steps), run("b", steps))
    for analysis in (ea.failure_causes, ea.tool_performance, ea.recurring_errors):
        report = analysis(log)
        shown = repr(report) + report.chart().to_json() + report.table.to_csv()
        assert "bad key" in shown
        assert secret not in shown


def test_hundreds_of_groups_make_a_small_chart(tmp_path):
    def word(number):
        return "".join("ghijklmnop"[int(digit)] for digit in str(number))

    log = log_of_runs(
        tmp_path,
        *(
            run(name, call(f"t_{name}", 1, f"no {name}"), llm(1), success=False)
            for name in map(word, range(400))
        ),
    )
    by_run = partial(ea.cost_breakdown, by="run_id")
    for analysis in (ea.failure_causes, ea.tool_performance, ea.recurring_errors, by_run):
        report = analysis(log)
        assert len(report.table) == 400
        assert len(report.chart().to_json()) < 20_000
        assert max(map(len, [report.headline, *report.notes])) < 250


def test_the_planted_ceilings(sample, control):
    assert sorted(values(ea.cost_ceilings(sample), "ticket", "phases", "always")) == [
        ("BILL-310", "refine", True),
        ("SHIP-204", "execute", True),
        ("SHOP-77", "refine", True),
    ]
    assert ea.cost_ceilings(control).headline == "No run logged hitting a cost ceiling."


def test_the_planted_leak_and_crash(sample, control):
    for log, planted in ((sample, 1), (control, 0)):
        assert ea.policy_flags(log).table.leaked.sum() == planted
        causes = ea.failure_causes(log).table
        assert causes.runs[causes.kind == "cut_off"].sum() == planted
        # A simulated review that rejects the change does stop before the pull request.
        associated = set(causes.cause[causes.kind == "association"])
        assert associated <= {"associated with never using open_pull_request"}
        unsuccessful = log.where(status=["failed", "abandoned"]).runs
        assert causes.runs.sum() == unsuccessful.count().execute()
        assert causes.cost_usd.sum() == pytest.approx(unsuccessful.cost_usd.sum().execute())


def test_the_planted_degraded_tool(sample, control):
    def changes(log):
        after, before = log.between("2026-05-28"), log.between("2026-05-18", "2026-05-27")
        return [
            f(after, baseline=before).headline for f in (ea.tool_performance, ea.recurring_errors)
        ]

    tools, errors = changes(sample)
    assert "search_code rose" in tools
    assert "The p95 of search_code rose" in tools
    assert '"TimeoutError: index shard <n> timed out" rose' in errors
    assert "search_code" not in changes(control)[0]


def test_the_planted_prompt_change(sample):
    report = ea.cost_breakdown(sample, by="prompt_version")
    assert values(report, "rank", "prompt_version", "runs") == [(1, "v41", 140), (2, "v42", 140)]
    old, new = (sample.where(prompt_version=version) for version in ("v41", "v42"))
    assert "validate rose" in ea.phase_health(new, baseline=old).headline
    parts = ea.cost_breakdown(new, by="part", baseline=old).table.set_index("part")
    assert parts.change_per_run_usd["starting context"] > 0


def test_the_planted_cost_outlier(sample):
    most_expensive = sample.runs.order_by(sample.runs.cost_usd.desc()).limit(1).run_id.to_list()
    assert values(ea.cost_breakdown(sample, by="run_id"), "run_id")[:1] == most_expensive


def test_runs_that_interleave_without_ids_give_only_what_each_event_says(tmp_path):
    def steps(number):
        first = phase("refine", call("t", 1), call("t", 1), turns=2, cost_usd=1)
        return first + phase("execute", call("t", 1), ceiling(), success=number > 1, cost_usd=2)

    timed = [(3 * n + 2 * i, event) for n in range(8) for i, event in enumerate(steps(n))]
    timed.sort(key=lambda pair: pair[0])
    log = log_of(tmp_path, *(event | {"ts": 1_779_000_000 + second} for second, event in timed))
    assert values(ea.phase_health(log), "phase", "attempts", "failed", "unfinished", "p50_ms") == [
        ("execute", 8, 2, 0, None),
        ("refine", 8, 0, 0, None),
    ]
    assert values(ea.cost_breakdown(log), "phase", "cost_per_run") == [
        ("execute", None),
        ("refine", None),
    ]
    assert values(ea.tool_performance(log), "calls") == [24]
    for analysis in (ea.failure_causes, ea.cost_ceilings):
        assert "can't be told apart" in analysis(log).headline
