"""The analyses on real logs, against totals and tables that others worked out."""

import json

import numpy as np
import pandas as pd
import pytest

import episodic_analysis as ea
from episodic_analysis.schema import TOKENS
from tests.analyses.test_analyses import COLUMNS, check
from tests.builders.ticket_runs import values
from tests.formats.episodic.test_mapping import HOME_GROWN

FOLDERS = [
    *(f"claude-code/{name}" for name in ("katas", "projects", "github-bench", "one-run-twice")),
    *("codex/git-sync", "codex/sregym", "otlp", "chat"),
    *(f"home-grown/{name}" for name in HOME_GROWN),
]


@pytest.fixture(scope="module")
def expected(corpus):
    return json.loads((corpus / "expected.json").read_text())


@pytest.fixture(scope="module")
def outcomes(corpus):
    return pd.read_csv(corpus / "claude-code/katas-outcomes.csv")


@pytest.fixture(scope="module")
def katas(corpus, outcomes):
    return ea.load(corpus / "claude-code/katas").with_outcomes(outcomes)


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_analysis_answers_and_agrees_with_the_known_totals(corpus, expected, folder):
    log = ea.load(corpus / folder, format=HOME_GROWN.get(folder.removeprefix("home-grown/")))
    reports = {name: getattr(ea, name)(log) for name in COLUMNS}
    for name, report in reports.items():
        check(name, report)
    costs, tools = reports["cost_breakdown"].table, reports["tool_performance"].table
    found = costs[["cost_usd", "llm_calls", *TOKENS]].sum().to_dict()
    found |= {"tool_calls": tools.calls.sum(), "tool_errors": tools.errors.sum()}
    found |= {"total_ms": tools.total_ms.sum()}
    known = {name: x for name, x in expected.get(folder, {}).items() if name in found}
    assert {name: found[name] for name in known} == pytest.approx(known, rel=0, abs=5e-5)
    for by in ("content", "tool", "command", "target"):
        spent = ea.cost_breakdown(log, by=by).table["cost_usd"].sum()
        assert spent == pytest.approx(found["cost_usd"]), by


def test_what_filled_a_teams_context(corpus):
    log = ea.load(corpus / "claude-code/team")
    tools = ea.cost_breakdown(log, by="tool").table.set_index("tool")["cost_usd"]
    assert (tools["Read"], tools["Bash"]) == pytest.approx((50, 40), rel=0.05)
    file = ea.cost_breakdown(log, by="target").table.iloc[0]
    assert file["target"].endswith("/smarthttp.go")
    assert file["cost_usd"] == pytest.approx(6, rel=0.1)


def test_over_half_of_the_katas_cost_is_the_starting_context(katas, expected):
    report = ea.cost_breakdown(katas)
    assert report.headline == (
        "Of the $58.83 spent, the largest share, 56% ($32.72), "
        "went on re-sending the starting context."
    )
    [(runs, successes)] = values(ea.cost_breakdown(katas, by="source"), "runs", "successes")
    known = expected["claude-code/katas"]
    assert (runs, successes) == (known["runs"], known["succeeded_with_outcomes"])


def test_the_katas_shell_is_broken_down_by_command(katas):
    bash = ea.tool_performance(katas).table.query("tool == 'Bash'").set_index("command")
    assert {"pnpm test", "pnpm install", "tsc", "vitest run"} <= set(bash.index)
    assert bash.errors.idxmax() == "pnpm test"


def test_the_katas_have_one_error_about_ignored_builds(katas):
    table = ea.recurring_errors(katas).table
    ignored = table[table.message.str.contains("ERR_PNPM_IGNORED_BUILDS")]
    assert ignored[["runs", "errors"]].to_records().tolist() == [(0, 4, 6)]


def test_what_sets_the_katas_failures_apart(katas):
    report = ea.failure_causes(katas)
    causes = dict(values(report, "cause", "evidence"))
    assert causes.pop("missing call to Bash").startswith(
        ("never called Bash; all ", "called Bash only to look things up; all ")
    )
    assert causes.pop("missing call to Write") == "never called Write; all 5 passing runs did"
    assert list(report.table.kind).count("api_error") == 2
    assert {cause: text for cause, text in causes.items() if "api_error" not in cause} == {
        "associated with never using Bash: pnpm test": (
            "in 23 of 24 failures and 10 of 54 successes"
        ),
        "associated with using Skill: test-list": "in 20 of 24 failures and 5 of 54 successes",
    }
    assert report.table.runs.sum() == 24


def test_shuffled_outcomes_rarely_give_an_association(corpus, outcomes):
    """benchmarks/associations.py measures the rate on many more shuffles."""
    log, random, alarms = ea.load(corpus / "claude-code/katas"), np.random.default_rng(0), 0
    for _ in range(20):
        shuffled = outcomes[["run_id"]].assign(success=random.permutation(outcomes.success))
        kinds = ea.failure_causes(log.with_outcomes(shuffled)).table.kind
        alarms += (kinds == "association").any()
    assert alarms <= 1


@pytest.mark.parametrize("by", [["workflow"], ["workflow", "model_setting"]])
def test_what_to_keep_in_the_katas(katas, outcomes, by):
    runs = outcomes.merge(katas.runs.select("run_id", "cost_usd").execute())
    groups, priced = runs.groupby(by), runs.dropna(subset="cost_usd").groupby(by)
    per_success = (priced.cost_usd.sum() / priced.success.sum()).replace(np.inf, np.nan)
    table = ea.cost_breakdown(katas, by=by).table.set_index(by).sort_index()
    assert table.runs.tolist() == groups.size().tolist()
    assert table.success_rate.tolist() == pytest.approx(groups.success.mean().tolist())
    assert table.cost_per_success.dropna().to_dict() == pytest.approx(
        per_success.dropna().to_dict()
    )
    assert (table["rank"].notna() == (table.runs >= 3) & table.cost_usd.notna()).all()


def test_the_published_github_bench_table(corpus, expected):
    log = ea.load(corpus / "claude-code/github-bench")
    log = log.with_outcomes(corpus / "claude-code/github-bench-outcomes.csv")
    table = ea.cost_breakdown(log, by="condition").table.set_index("condition")
    for condition, row in table.iterrows():
        known = expected[f"claude-code/github-bench/{condition}"]
        assert [row.runs, row.successes, round(row.cost_usd, 5), row.output_tokens] == [
            known[name] for name in ("runs", "succeeded_with_outcomes", "cost_usd", "output_tokens")
        ]
    assert table.success_rate.round(2).to_dict() == {"axi": 1, "cli": 0.86}


def test_the_published_tau_bench_pass_rates(corpus, expected):
    table = ea.pass_rates(ea.load(corpus / "chat")).table
    assert table.pass_all.round(3).tolist() == expected["chat"]["pass_all"]
    assert table.tickets.tolist() == [50] * 4
