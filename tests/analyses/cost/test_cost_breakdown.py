"""Where the money goes, what to keep, and which tickets hit ceilings."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import episodic_analysis as ea
from episodic_analysis.schema import TOKENS
from tests.builders.claude_logs import assistant
from tests.builders.ticket_runs import call, ceiling, drawn, llm, log_of_runs, phase, run, values
from tests.logs import log_of, write

PRICES = {"m": {"input": 10_000, "output": 100_000, "cache_read": 1000}}  # a cent an input token
GROUPINGS = ["phase", "part", "ticket", "run_id", "model", "agent", "day", "week", "status", "team"]


def test_cost_by_phase(tmp_path):
    log = log_of_runs(
        tmp_path,
        run("a", phase("refine", cost_usd=1), phase("learn", cost_usd=5), ticket="T1"),
        run("b", phase("refine", success=False, cost_usd=2), ticket="T1"),
        run(
            "c",
            phase("refine", success=False, cost_usd=1),
            phase("refine", cost_usd=5),
            ticket="T2",
        ),
    )
    report = ea.cost_breakdown(log)
    assert values(report, "phase", "cost_usd", "runs", "cost_per_run", "cost_per_ticket") == [
        ("refine", 9, 3, 3, 4.5),
        ("learn", 5, 1, 5, 5),
    ]
    assert report.headline == (
        "Of the $14.00 spent, the largest share, 64% ($9.00), went on phase refine."
    )
    assert drawn(report, "group", "cost_usd") == [("refine", 9), ("learn", 5)]


def test_parts_are_the_default_without_phases(tmp_path):
    first = llm(model="m", input_tokens=100, output_tokens=1)
    second = llm(model="m", input_tokens=30, cache_read_tokens=100, output_tokens=1)
    report = ea.cost_breakdown(log_of_runs(tmp_path, run("a", first, second), prices=PRICES))
    assert values(report, "part", "cost_usd", "input_tokens", "cache_read_tokens") == [
        ("starting context", 1.1, 100, 100),
        ("context growth", 0.3, 30, 0),
        ("output", 0.2, 0, 0),
    ]


def test_a_call_with_no_price_is_never_free(tmp_path):
    calls = [llm(model=name, input_tokens=30, output_tokens=0) for name in ("m", "acme-1")]
    log = log_of_runs(tmp_path, run("a", calls[0]), run("b", calls[1]), prices=PRICES)
    report = ea.cost_breakdown(log, by="model")
    assert values(report, "model", "cost_usd", "unpriced_calls") == [
        ("m", 0.3, 0),
        ("acme-1", None, 1),
    ]
    assert report.headline.endswith("not counting 1 call with no price.")
    alone = ea.cost_breakdown(log.where(run_id="b"))
    assert alone.headline == "The cost is unknown: none of 1 model call has a price."
    assert set(values(alone, "cost_usd")) == {None}


def test_a_day_is_in_the_logs_zone_in_table_and_chart(tmp_path):
    line = assistant() | {"timestamp": "2026-03-01T03:30:00Z"}
    log = log_of(tmp_path, line, tz="America/Los_Angeles")
    report = ea.cost_breakdown(log, by="day")
    assert values(report, "day") == [pd.Timestamp("2026-02-28")]
    [(day, tooltip)] = drawn(report, "day", "day text")
    assert (pd.Timestamp(day, unit="ms"), tooltip) == (
        pd.Timestamp("2026-02-28"),
        "2026-02-28",
    )
    assert report.chart().to_dict()["layer"][0]["encoding"]["x"]["scale"]["type"] == "utc"
    assert values(ea.cost_breakdown(log, by="week"), "week") == [pd.Timestamp("2026-02-23")]


def test_what_to_keep_ranks_by_cost_per_success(tmp_path):
    def runs(prompt, cost, *outcomes):
        return [
            run(f"{prompt}{i}", llm(cost), success=outcome, variant=prompt)
            for i, outcome in enumerate(outcomes)
        ]

    log = log_of_runs(
        tmp_path,
        *runs("cheap", 1, True, False, False, True),
        *runs("sure", 3, True, True, True),
        *runs("never", 0.1, False, False, False),
        *runs("lucky", 0.1, True, True),
        run("running", llm(50), variant="cheap", at="2026-05-31T23:59Z"),
    )
    report = ea.cost_breakdown(log, by="variant")
    assert values(
        report, "rank", "variant", "runs", "judged", "success_rate", "cost_per_success"
    ) == [
        (1, "cheap", 5, 4, 0.5, 2),
        (2, "sure", 3, 3, 1, 3),
        (3, "never", 3, 3, 0, None),
        (None, "lucky", 2, 2, 1, 0.1),
    ]
    assert "cheap had the lowest cost per success, $2.00 with 2 of 4 runs" in report.headline
    assert "sure had the highest success rate, 3 of 3 runs at $3.00" in report.headline


def test_a_tie_for_the_highest_success_rate_is_told_and_the_best_evidence_named(tmp_path):
    def runs(variant, cost, outcomes):
        made = enumerate(outcomes)
        return [run(f"{variant}{i}", llm(cost), success=ok, variant=variant) for i, ok in made]

    cheap = runs("cheap", 0.1, [True, True, False])
    log = log_of_runs(tmp_path, *cheap, *runs("few", 1, [True] * 3), *runs("many", 2, [True] * 6))
    assert ea.cost_breakdown(log, by="variant").headline.endswith(
        "2 tie for the highest success rate, among them many with 6 of 6 runs at $2.00."
    )


def test_each_request_is_charged_to_its_own_branch(tmp_path):
    branches = ["main", "fix", "fix"]
    lines = [assistant(f"m{n}") | {"gitBranch": name} for n, name in enumerate(branches)]
    labelled = run("other", llm(0), git_branch="main")
    write(tmp_path / "a.jsonl", *lines)
    write(tmp_path / "b.jsonl", *labelled)
    report = ea.cost_breakdown(ea.load(tmp_path), by="git_branch")
    assert values(report, "git_branch", "llm_calls") == [("fix", 2), ("main", 2)]


def test_a_span_costs_what_was_spent_inside_it(tmp_path):
    def spent(day, cost):
        return {"run_id": "long", "ts": f"2026-05-{day}T12:00Z", **llm(cost)}

    path = write(tmp_path / "a.jsonl", spent(10, 100), spent(20, 7), spent(30, 19))
    study = ea.Study(path, last="7d", as_of="2026-06-01")
    report = ea.cost_breakdown(study.log, by="run_id")
    assert values(report, "cost_usd") == [19]
    assert values(ea.cost_breakdown(study.baseline, by="run_id"), "cost_usd") == [7]


def test_the_note_names_why_a_cost_is_incomplete(tmp_path):
    line = assistant()
    line["message"]["usage"]["quantum_tokens"] = 5
    notes = " ".join(ea.cost_breakdown(log_of(tmp_path, line)).notes)
    assert "known only in part. Why: usage field quantum_tokens (1 run)." in notes


def test_a_label_cannot_hide_a_column(tmp_path):
    log = log_of_runs(tmp_path, run("a", llm(1), share="all", week="odd"))
    report = ea.cost_breakdown(log, by=["label_share", "label_week"])
    assert values(report, "label_share", "label_week", "share") == [("all", "odd", 1)]


@pytest.mark.parametrize("by", ["phse", [], ["phase", 3]])
def test_a_wrong_grouping_lists_the_right_ones(by):
    with pytest.raises(ea.EpisodicError, match=r"Choose from: phase, .*prompt_version"):
        ea.cost_breakdown(ea.sample(), by=by)


maybe_cost = st.none() | st.integers(0, 500).map(lambda cents: cents / 100)
tokens = st.none() | st.integers(0, 90)
calls = st.builds(
    llm,
    maybe_cost,
    model=st.sampled_from(["m", "unpriced", None]),
    **dict.fromkeys(TOKENS, tokens),
)
phases = st.builds(
    lambda name, events, **end: phase(name, *events, **end),
    st.sampled_from(["refine", "learn"]),
    st.lists(calls | st.builds(ceiling), max_size=3),
    success=st.booleans(),
    ends=st.booleans(),
    cost_usd=maybe_cost,
    output_tokens=tokens,
)
runs = st.fixed_dictionaries(
    {
        "steps": st.lists(phases | calls, min_size=1, max_size=4),
        "at": st.sampled_from(["2026-05-03T23:59:57Z", "2026-05-06T12:00Z"]),
        "ticket": st.sampled_from(["T1", "T2", None]),
        "team": st.sampled_from(["red", None]),
    }
)


@settings(max_examples=8)
@given(st.lists(runs, min_size=2, max_size=5), st.permutations(GROUPINGS))
def test_costs_add_up_under_every_grouping(tmp_path_factory, fleet, keys):
    made = [
        run(f"r{i}", *given["steps"], **{k: v for k, v in given.items() if k != "steps"})
        for i, given in enumerate(fleet)
    ]
    made.append(run("labelled", llm(1), team="blue"))
    log = log_of_runs(tmp_path_factory.mktemp("fleet"), *made, prices=PRICES)
    spend = log.spend.execute()
    expected = spend[["cost_usd", *TOKENS, "is_call", "unpriced"]].astype(float).sum().tolist()
    for by in [*keys, keys[:2], keys[2:5]]:
        table = ea.cost_breakdown(log, by=by).table
        found = table[["cost_usd", *TOKENS, "llm_calls", "unpriced_calls"]].sum().tolist()
        assert found == pytest.approx(expected), by
        assert table.share.sum() == pytest.approx(1)


def test_ceilings(tmp_path):
    stuck = phase("refine", llm(1), ceiling(), success=False)
    late = [phase("execute"), phase("review", llm(3), ceiling(2), success=False)]
    log = log_of_runs(
        tmp_path,
        run("a1", stuck, ticket="A"),
        run("a2", phase("execute", llm(2), ceiling(2), success=False), ticket="A"),
        run("b1", *late, ticket="B"),
        run("b2", phase("execute"), phase("learn"), ticket="B"),
        run("c1", stuck, ticket="C"),
        run("d1", phase("execute"), phase("learn"), ticket="D"),
        run("x1", stuck),
        run("x2", stuck),
    )
    report = ea.cost_ceilings(log)
    columns = ("ticket", "phases", "runs", "runs_hit", "before_output", "always", "cost_usd")
    assert values(report, *columns) == [
        ("A", "execute, refine", 2, 2, True, True, 3),
        (None, "refine", 2, 2, True, None, 2),
        ("B", "review", 2, 1, False, False, 3),
        ("C", "refine", 1, 1, True, False, 1),
    ]
    assert report.headline == (
        "6 of 8 runs hit a cost ceiling, 5 before producing any output; A hit one every time."
    )
    assert values(ea.cost_ceilings(log, output_phase="review"), "before_output") == [True] * 4


def test_without_the_output_phase_it_is_unknown_what_came_before_it(tmp_path):
    log = log_of_runs(
        tmp_path,
        run("a", phase("plan", ceiling(), success=False), ticket="A"),
        run("b", phase("plan"), phase("build"), success=True),
        run("c", call("x"), ceiling(), success=False, ticket="C"),
    )
    report = ea.cost_ceilings(log)
    assert values(report, "before_output") == [None, None]
    assert "No run has a phase named 'execute'" in report.notes[0]
    named = ea.cost_ceilings(log, output_phase="build")
    assert values(named, "ticket", "before_output") == [("A", True), ("C", None)]


def test_a_share_of_each_run_shows_no_cost_per_success(tmp_path):
    log = log_of_runs(tmp_path, run("a", llm(1, model="x"), llm(2, model="y"), success=True))
    for by in ("model", "agent", "day", "status"):
        assert ("cost_per_success" in ea.cost_breakdown(log, by).shown) == (by == "status")


def test_a_logged_total_is_not_called_an_estimate(tmp_path):
    request = llm(model="claude-sonnet-4-5", input_tokens=1_000_000, output_tokens=0)
    done = {"event": "completion", "success": True, "cost_usd": 2}
    log = log_of_runs(tmp_path, run("a", request, done))
    assert log.spend.filter(log.spend.is_call).basis.to_list() == ["share"]
    assert "$2.00 as logged" in repr(log)
    notes = " ".join(ea.cost_breakdown(log, by="model").notes)
    assert "A logged total is divided" in notes
    assert "worked out from tokens" not in notes


def test_a_group_with_few_outcomes_has_no_rate_and_no_rank(tmp_path):
    groups = {"few": [True] * 3 + [None] * 4, "crashes": [False] * 3 + [None] * 4}
    groups["half"] = [True, True, False] + [None] * 3
    log = log_of_runs(
        tmp_path,
        *(
            run(f"{name}{n}", llm(1), {"event": "completion", "success": outcome}, team=name)
            for name, outcomes in groups.items()
            for n, outcome in enumerate(outcomes)
        ),
    )
    report = ea.cost_breakdown(log, by="team")
    assert values(report, "team", "rank", "judged", "success_rate", "cost_per_success") == [
        ("half", 1, 3, pytest.approx(2 / 3), 1.5),
        ("crashes", None, 3, None, None),
        ("few", None, 3, None, None),
    ]
    assert "judged" in report.shown
    assert "judged" not in ea.cost_breakdown(log.where(status="failed"), by="team").shown
