"""Phases, tools, errors, flags and pass rates, on logs small enough to work out on paper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import episodic_analysis as ea
from episodic_analysis.analyses.failures.pass_rates import all_among
from episodic_analysis.analyses.unread import unread
from tests.builders.claude_logs import answer, assistant, use
from tests.builders.ticket_runs import call, drawn, llm, log_of_runs, phase, run, shell, values
from tests.logs import log_of

DRAFT = {"event": "policy_flag", "flag": "force_draft", "set_by": "lint", "reason": "untidy"}


def test_phase_health(tmp_path):
    compaction = {"event": "compaction", "tokens_saved": 700}
    log = log_of_runs(
        tmp_path,
        run("a", phase("refine", success=False, turns=1), phase("refine", compaction, turns=2)),
        run("b", phase("refine", compaction, turns=10), phase("execute", success=False, turns=4)),
        run("c", phase("refine", success=None, turns=3)),
        run("d", phase("refine", llm(), ends=False)),
    )
    report = ea.phase_health(log)
    assert values(
        report, "phase", "attempts", "failed", "judged", "compactions", "tokens_saved"
    ) == [
        ("execute", 1, 1, 1, 0, None),
        ("refine", 5, 1, 3, 2, 1400),
    ]
    refine = report.table.iloc[1]
    assert [refine.turns_p50, refine.turns_p95] == pytest.approx(
        np.percentile([1, 2, 3, 10], [50, 95])
    )
    # One run is too few to rank.
    assert report.headline == "The refine phase fails most often: 1 of 3 attempts (33%)."
    assert "The p95 is rough, from under 60 values, for execute and refine." in report.notes


def test_tool_performance(tmp_path):
    log = log_of_runs(
        tmp_path,
        run(
            "a", shell("go test | tail", ms=100), shell("go test", ms=300, error="FAIL x"), team="x"
        ),
        run("b", shell("ls", ms=1), call("read", 500), call("read", error=None), team="y"),
    )
    report = ea.tool_performance(log)
    columns = ("tool", "command", "calls", "errors", "error_rate", "p95_ms", "total_ms", "lost_ms")
    assert values(report, *columns) == [
        ("read", None, 2, 0, 0, 500, 500, 0),
        ("shell", "go test", 2, 1, 0.5, 290, 400, 300),
        ("shell", "ls", 1, 0, 0, 1, 1, 0),
    ]
    assert values(report, "top_error", "example_run_id")[1] == ("FAIL x", "a")
    assert report.headline == (
        "shell: go test has the most failures (1 of 2 calls, 50%); "
        "read takes the most time (500ms in 1 timed call)."
    )
    assert report.notes[0].startswith("1 call went through a pipe")
    assert drawn(report, "group", "outcome", "time_ms")[0] == ("shell: go test", "failed", 300)
    assert values(ea.tool_performance(log, by="team"), "team", "calls", "top_error") == [
        ("y", 3, None),
        ("x", 2, "FAIL x"),
    ]


@pytest.mark.parametrize(
    ("outcomes", "errors", "rate"),
    [
        ([True, False, None, None], 1, 0.5),
        ([True, None, None, None], 1, None),
        ([None, None], None, None),
        ([True, True], 2, 1),
    ],
)
def test_a_call_with_no_outcome_neither_failed_nor_worked(tmp_path, outcomes, errors, rate):
    log = log_of_runs(tmp_path, run("a", *(call("t", 1, error) for error in outcomes)))
    assert values(ea.tool_performance(log), "errors", "error_rate") == [(errors, rate)]


def test_a_refusal_is_in_no_rate_and_is_no_recurring_error(tmp_path):
    refusal = "The user doesn't want to proceed with this tool use. The tool use was rejected."
    results = [(refusal, True), ("broken", True), ("ok", None)]
    lines = []
    for i, (text, is_error) in enumerate(results):
        lines += [
            assistant(f"m{i}", f"r{i}", use(f"t{i}", "Edit")),
            answer(f"t{i}", text, is_error),
        ]
    log = log_of(tmp_path, *lines)
    assert values(ea.tool_performance(log), "errors", "refused", "error_rate") == [(2, 1, 0.5)]
    assert values(ea.recurring_errors(log), "message") == ["broken"]


@pytest.mark.parametrize("size", [1, 2, 59, 60])
def test_percentiles_are_numpys(tmp_path, size):
    times = np.random.default_rng(size).lognormal(5, 2, size).tolist()
    log = log_of_runs(tmp_path, run("a", *(call("t", ms) for ms in times)))
    row = ea.tool_performance(log).table.iloc[0]
    assert [row.p50_ms, row.p95_ms] == pytest.approx(np.percentile(times, [50, 95]))
    assert row.p95_is_rough == (size < 60)


def test_errors_rank_by_the_runs_they_affect(tmp_path):
    log = log_of_runs(
        tmp_path,
        run("a", *[call("loop", error="stuck")] * 9, success=False),
        run("b", call("get", error="shard 7 timed out"), call("get"), success=True),
        run("c", call("get", error="shard 8 timed out"), success=False, at="2026-05-02T12Z"),
    )
    report = ea.recurring_errors(log)
    assert values(report, "message", "runs", "errors", "recovered_share", "unsuccessful_runs") == [
        ("shard 7 timed out", 2, 2, 0.5, 1),
        ("stuck", 1, 9, 0, 1),
    ]
    assert values(report, "example_run_id", "line") == [("b", 13), ("a", 2)]


def test_errors_with_no_message_are_told_apart_by_tool(tmp_path):
    log = log_of_runs(tmp_path, run("a", call("x", error=True), call("y", error=True)))
    assert values(ea.recurring_errors(log), "signature") == ["x: no message", "y: no message"]


def test_flags_count_runs_and_leaks(tmp_path):
    snapshot = {"event": "policy_flags_snapshot", "snapshot": {"forceDraft": True}}
    log = log_of_runs(
        tmp_path,
        run("a", phase("review", DRAFT, DRAFT | {"reason": "large"})),
        run("b", phase("review", DRAFT, DRAFT)),
        run("c", phase("review", snapshot)),
    )
    report = ea.policy_flags(log)
    assert values(report, "reason", "runs", "leaked") == [
        ("untidy", 2, 0),
        (None, 1, 1),
        ("large", 1, 0),
    ]
    assert report.headline == (
        "The flag force_draft was on in 3 runs; force_draft leaked into 1 run that never set it."
    )


@pytest.mark.parametrize(
    ("later", "success", "start"),
    [
        ([], True, "The pull request opened as a draft because"),
        ([], False, "In run a,"),
        ([DRAFT | {"action": "cleared"}], True, "In run a,"),
        ([DRAFT | {"action": "cleared"}, DRAFT | {"reason": "z"}], True, "In run a,"),
    ],
)
def test_a_flag_explains_a_draft_only_if_it_made_one(tmp_path, later, success, start):
    log = log_of_runs(tmp_path, run("a", phase("review", DRAFT, *later), success=success))
    assert values(ea.policy_flags(log), "explanation")[0] == (
        f'{start} lint set force_draft in the review phase with reason "untidy".'
    )


def test_pass_rates(tmp_path):
    outcomes = {"A": [True, True, False], "B": [True, False], None: [False, False]}
    log = log_of_runs(
        tmp_path,
        *(
            run(f"{ticket}{i}", call("t"), success=success, ticket=ticket)
            for ticket, tries in outcomes.items()
            for i, success in enumerate(tries)
        ),
    )
    report = ea.pass_rates(log)
    assert report.table.to_numpy() == pytest.approx(
        np.array([[1, 7 / 12, 7 / 12, 2], [2, 1 / 6, 1, 2], [3, 0, 1, 1]])
    )
    assert "Left out: 2 runs with no ticket." in report.notes
    changed = ea.pass_rates(log.where(ticket="A"), baseline=log.where(ticket="B"))
    assert changed.headline.endswith("one attempt's chance went from 50% to 67%.")
    assert values(changed, "baseline_pass_all") == [0.5, 0, None]


@given(st.integers(0, 300), st.integers(1, 300))
def test_draws_are_hypergeometric(wanted, others):
    k = np.arange(1, wanted + others + 1)
    expected = stats.hypergeom.pmf(k, wanted + others, wanted, k)
    assert all_among(wanted, wanted + others) == pytest.approx(expected)


def test_unread_accounts_for_lines_fields_and_prices(tmp_path):
    log = log_of(tmp_path, llm(model="acme-1", input_tokens=5, price=3), '{"event": "tool_c', "")
    report = unread(log)
    assert report.headline == (
        "3 lines in 1 file: 1 loaded, 1 ignored, 0 duplicate, 1 rejected. 1 problem in the input."
    )
    assert values(report, "file", "line") == [("log.jsonl", 2)]
    assert [note.split(": ")[1] for note in report.notes] == ["acme-1 (1).", "price (1)."]


def failing(name, **failures):
    return run(
        name, call("fine"), *(call(t, 1, i < n) for t, n in failures.items() for i in range(9))
    )


def test_a_baseline_is_compared_per_run(tmp_path):
    before = [failing(f"b{i}", old=1, same=2, gone=1) for i in range(4)]
    log = log_of_runs(tmp_path, *before, failing("now", old=5, same=2, fresh=1))
    report = ea.tool_performance(
        log.where(run_id="now"), baseline=log.where(log.runs.run_id != "now")
    )
    columns = ("failed_per_run", "baseline_failed_per_run", "change_failed_per_run", "is_new")
    assert values(report, "tool", *columns) == [
        ("old", 5, 1, 4, False),
        ("same", 2, 2, 0, False),
        ("fresh", 1, 0, 1, True),
        ("fine", 0, 0, 0, False),
    ]
    assert report.headline.endswith(
        "Against the baseline, old rose from 1 to 5 failed calls a run."
    )
    assert report.notes[0] == (
        "Also against the baseline: fresh has begun to fail, at 1 failed calls a run; "
        "the total went from 4 to 8 failed calls a run."
    )
    assert "Only in the baseline: gone." in report.notes
    assert drawn(report, "group", "failed_per_run", "baseline_failed_per_run") == [
        ("old", 5, 1),
        ("same", 2, 2),
        ("fresh", 1, 0),
    ]


def test_a_cost_that_the_baseline_lacks_a_price_for_is_not_new(tmp_path):
    log = log_of_runs(
        tmp_path,
        run("before", llm(1, model="x"), llm(model="y", input_tokens=5)),
        run("now", llm(1, model="x"), llm(2, model="y")),
    )
    report = ea.cost_breakdown(log.where(run_id="now"), "model", log.where(run_id="before"))
    assert values(report, "model", "baseline_per_run_usd", "is_new") == [
        ("y", None, None),
        ("x", 1, False),
    ]


@pytest.mark.parametrize("of_call", ["boom", True])
@pytest.mark.parametrize("success", [False, True])
def test_a_failed_call_and_the_error_that_links_to_it_are_told_once(tmp_path, of_call, success):
    raised = {"event": "error", "error_type": "X", "message": "boom", "trigger_step": 2}
    log = log_of_runs(tmp_path, run("a", call("t", error=of_call), raised, success=success))
    assert values(ea.recurring_errors(log), "message", "tool", "errors") == [("boom", "t", 1)]
    assert log.run("a").findings.quote.tolist() == ["boom"]


def test_an_error_that_links_to_a_call_that_worked_is_told(tmp_path):
    raised = {"event": "error", "message": "boom", "trigger_step": 2}
    log = log_of_runs(tmp_path, run("a", call("t"), raised, call("u", error="gone"), success=True))
    assert sorted(values(ea.recurring_errors(log), "message")) == ["boom", "gone"]
    assert log.run("a").findings.quote.tolist() == ["boom", "gone"]


def test_only_failed_calls_count_and_the_headline_is_its_row(tmp_path):
    outcomes = ["ok", "failed", "no_match", "refused", "cancelled", "paused"]
    calls = [call("t", error=outcome != "ok", outcome=outcome) for outcome in outcomes]
    report = ea.tool_performance(log_of_runs(tmp_path, run("a", *calls)))
    assert values(report, "calls", "rated", "failed", "errors") == [(6, 3, 1, 5)]
    assert "t has the most failures (1 of 3 rated calls, 33%)" in report.headline
    assert {"rated", "failed"} <= set(report.shown)


def test_a_wait_hidden_in_one_gap_does_not_make_a_tool_the_slowest(tmp_path):
    events, now = [], 1_780_000_000
    for tool, seconds in [("edit", 1), ("edit", 1), ("edit", 600), ("test", 20), ("test", 20)]:
        events.append({"run_id": "a", "ts": now, "event": "tool_call", "tool": tool})
        now += seconds
        events.append({"run_id": "a", "ts": now, "event": "tool_response", "is_error": False})
    report = ea.tool_performance(log_of_runs(tmp_path, events))
    assert values(report, "tool", "work_ms", "total_ms") == [
        ("test", 40_000, 40_000),
        ("edit", 3_000, 602_000),
    ]


def test_work_is_never_longer_than_the_gaps_that_held_it(tmp_path):
    lines, now = [], 0
    for n, seconds in enumerate((1, 100, 100)):
        lines += [assistant(f"m{n}", "r", use(f"t{n}", "Agent"), second=now)]
        lines += [answer(f"t{n}", second=(now := now + seconds))]
    report = ea.tool_performance(log_of(tmp_path, *lines))
    assert values(report, "work_ms", "total_ms") == [(201_000, 201_000)]


def test_a_subagents_time_counts_in_full(tmp_path):
    lines = []
    for n, (start, end) in enumerate([(0, 10), (20, 30), (40, 640)]):
        lines += [
            assistant(f"m{n}", f"r{n}", use(f"t{n}", "Agent"), stop="tool_use", second=start),
            answer(f"t{n}", second=end, toolUseResult={"agentId": f"a{n}"}),
        ]
    report = ea.tool_performance(log_of(tmp_path, *lines))
    assert values(report, "gaps", "work_ms") == [(3, 620_000)]


def test_a_phase_that_logs_only_its_failures_has_no_rate(tmp_path):
    ends = enumerate([False, None, None])
    log = log_of_runs(tmp_path, *(run(f"r{n}", phase("plan", success=end)) for n, end in ends))
    report = ea.phase_health(log)
    assert values(report, "attempts", "failed", "failure_rate") == [(3, 1, None)]
    assert report.headline == "1 attempt at a phase failed; most don't log how they went."
