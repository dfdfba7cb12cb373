"""Two runs side by side."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import episodic_analysis as ea
from episodic_analysis.run.diff.alignment import align
from tests.logs import log_of
from tests.replay.test_replay import SECRET, ask, call, event


def turns(*calls):
    """Each call has a request of its own, which costs $1. A line takes a second."""
    lines = [line for made in calls for line in (ask(cost_usd=1), made)]
    lines = [event("run_start"), *lines]
    return [line | {"ts": 1_780_000_000 + n} for n, line in enumerate(lines)]


@pytest.fixture
def diff(tmp_path):
    def of(ours, theirs):
        logs = [log_of(tmp_path / name, *x) for name, x in (("ours", ours), ("theirs", theirs))]
        return logs[0].run("r1").diff(logs[1].run("r1"))

    return of


def test_an_inserted_step_changes_no_later_one_and_has_its_price(diff):
    found = diff(turns(*map(call, "abcd")), turns(*map(call, "abxcd")))
    assert list(found.table.change) == ["same", "same", "added", "same", "same"]
    assert found.headline == (
        "The runs diverge at the other's step 7 (turn 3): only it has x. From there, the other took"
        " 2.0s more (6.0s against 4.0s) and cost $1.00 more ($3.00 against $2.00)."
    )
    assert ["added" in repr(found), "\nsame" in repr(found)] == [True, False]
    assert "diverge after 2 shared steps" in found.chart().to_json()


@pytest.mark.parametrize(
    ("changed", "differs_in", "this", "other"),
    [
        (call("b", "ok", {"n": 2}), "arguments", '{"n": 1}', '{"n": 2}'),
        (call("b", "new", {"n": 1}), "result", "ok", "new"),
        (call("b", "ok", {"n": 1}, is_error=True), "outcome", "worked", "failed"),
    ],
)
def test_what_changed(diff, changed, differs_in, this, other):
    same = call("b", "ok", {"n": 1}, is_error=False)
    found = diff(turns(call("a"), same, call("c")), turns(call("a"), changed, call("c")))
    assert list(found.table.change) == ["same", "changed", "same"]
    assert list(found.table.loc[1, ["differs_in", "this", "other"]]) == [differs_in, this, other]
    assert f"step 5 (turn 2): b differs in its {differs_in}" in found.headline


def test_a_change_at_the_end_of_long_text_is_shown_and_secrets_are_not(diff):
    found = diff(*(turns(call("a", f"{'word ' * 999}{SECRET} {end}")) for end in ("red", "green")))
    assert "[masked] red" in repr(found)
    assert "[masked] green" in repr(found)


def test_order_within_a_turn_is_no_difference(diff):
    found = diff(*([ask(), *map(call, order)] for order in ("abc", "cab")))
    assert found.headline == "The runs take the same 3 steps."
    assert list(found.table.other_step) == [3, 4, 2]
    assert "same" in found.chart().to_json()


def test_a_subagent_that_diverges_first_is_first_and_earlier_cost_is_left_out(diff):
    def run(name, second, last):
        own = {"run_id": name, "parent_run_id": "r1"}
        lines = turns(call("read"), call(second), call(last))
        return [line | own if 1 <= n <= 4 else line for n, line in enumerate(lines)]

    early = diff(run("x", "grep", "edit"), run("y", "find", "write"))
    assert "diverge at step 5" in early.headline
    late = diff(run("x", "grep", "edit"), run("y", "grep", "write"))
    assert "cost the same ($1.00)" in late.headline


def test_an_outline_is_matched_by_tool_and_claims_no_price(diff):
    outline = [event("tool_call", tool=tool) for tool in "ac"]
    found = diff(outline, turns(*map(call, "abc")))
    assert list(found.table.change) == ["same", "added", "same"]
    assert "From there" not in found.headline
    assert any("matched by tool" in note for note in found.notes)


def test_times_that_miss_much_of_the_run_are_withheld(diff):
    ours = [*turns(call("a")), event("completion", duration_ms=60_000)]
    found = diff(ours, turns(call("b")))
    assert found.table.duration_ms.isna().all()
    assert "took" not in found.headline
    assert "The log doesn't time each step of this run, which took 1m 00s in all." in found.notes


def test_a_wait_for_the_user_is_no_time_spent(diff):
    waited = [*turns(call("a")), event("user_message", prompt="Go on.", ts=1_780_009_999)]
    assert "took the same (2.0s)" in diff(waited, waited).headline


def test_each_step_and_dollar_is_there_once():
    log = ea.sample()
    runs = log.run("25e2653302"), log.run("BILL-482")
    table = runs[0].diff(runs[1]).table
    for side, run in zip(("", "other_"), runs, strict=True):
        about, steps = run.rows("runs").to_pylist()[0], table[f"{side}step"].dropna()
        assert steps.is_unique
        assert set(run.rows("tool_calls")["step"].to_pylist()) <= set(steps)
        assert table[f"{side}cost_usd"].sum() == pytest.approx(about["cost_usd"])
        assert table[f"{side}duration_ms"].sum() == pytest.approx(about["active_ms"])


def test_diff_takes_a_run():
    with pytest.raises(ea.EpisodicError, match=r"log\.run\('r2'\)"):
        ea.sample().run("BILL-482").diff("r2")


def check(old, new):
    pairs = align(old, new)
    assert all(old[i] == new[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    return len(pairs)


@given(st.text("abc", max_size=30), st.text("abcd", max_size=30))
def test_alignment_is_a_longest_common_subsequence(old, new):
    row = [0] * (len(new) + 1)
    for item in old:
        above, row = row, [0]
        for j, other in enumerate(new):
            row.append(above[j] + 1 if item == other else max(above[j + 1], row[j]))
    assert check(old, new) == row[-1]


@pytest.mark.parametrize("kinds", [5, 100_000])
def test_long_runs_with_many_edits_stay_aligned(kinds):
    draw = random.Random(0)
    old = [draw.randrange(kinds) for _ in range(20_000)]
    new = old.copy()
    for _ in range(1000):
        new.insert(draw.randrange(len(new)), draw.choice(old))
    assert check(old, new) == len(old)


def test_a_run_with_no_steps_is_not_said_to_cost_nothing(tmp_path):
    total = {"run_id": "total", "event": "usage_total", "cost_usd": 2}
    log = log_of(tmp_path, total, {"run_id": "call", "event": "llm_call", "cost_usd": 1})
    assert log.run("total").diff(log.run("total")).headline == "The runs take the same 0 steps."
    assert "$" not in log.run("total").diff(log.run("call")).headline
