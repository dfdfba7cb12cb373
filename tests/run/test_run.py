import json
import random
import re

import pandas as pd
import pytest

import episodic_analysis as ea
from episodic_analysis.analyses.failures.faults import faults
from episodic_analysis.schema import EVENTS
from tests.formats.episodic.test_mapping import HOME_GROWN
from tests.logs import log_of, write

SECRET = "sk-ant-api03-" + "aB3dE6gH9j" * 5


def event(name, **fields):
    return {"event": name, "run_id": "r1", **fields}


def call(tool="grep", **fields):
    return event("tool_call", tool=tool, **{"is_error": False, **fields})


def failure(tool, message, **fields):
    return call(tool, is_error=True, message=message, **fields)


def phase(name, *events, success=True, **end):
    """With `success=None`, the phase never ends."""
    last = [] if success is None else [event("phase_end", success=success, **end)]
    return [{**each, "phase": name} for each in (event("phase_start"), *events, *last)]


def run_of(folder, *events, **options):
    return log_of(folder, *events, **options).run("r1")


def findings_of(run):
    return list(run.findings[["step", "kind", "finding"]].itertuples(index=False, name=None))


def test_the_display_says_why_a_pull_request_opened_as_a_draft(tmp_path):
    why = "total() has 12 consumers"
    flag = event("policy_flag", flag="force-draft", set_by="blast_radius", reason=why, turn=14)
    earlier = event("run_start", run_id="r0", ticket="BILL-1", ts="2026-05-01T08:00:00Z")
    log = log_of(
        tmp_path,
        earlier,
        event("run_start", ticket="BILL-1", ts="2026-05-01T09:00:00Z"),
        *phase("validate", call("edit_file", turn=14), flag, cost_usd=3),
        *phase("learn", cost_usd=0.41, ts="2026-05-01T09:14:02Z"),
    )
    run = log.run("BILL-1")
    assert repr(run).splitlines() == [
        "run r1 · BILL-1 (latest of 2) · succeeded, forced to draft · 14m 02s · $3.41",
        "validate ok > learn ok",
        "The pull request opened as a draft because blast_radius set force_draft at turn 14 in the"
        " validate",
        'phase with reason "total() has 12 consumers".',
        "step 4  validate, turn 14  force_draft set by blast_radius, never cleared  log.jsonl:5",
        '        "total() has 12 consumers"',
        "step 3  validate, turn 14  nearest earlier tool call: edit_file"
        " (inferred: the log records no link)  log.jsonl:4",
        "Read the run with .transcript(), or at a step with .transcript(around=4)",
    ]
    assert run.headline == " ".join(repr(run).splitlines()[2:4])
    assert "BILL-1 (1 of 2)" in repr(log.run("r0"))


def test_a_linked_trigger_is_not_called_inferred_and_a_cleared_flag_has_no_effect(tmp_path):
    run = run_of(
        tmp_path,
        call("edit_file", call_id="a"),
        call("grep", call_id="b"),
        event("policy_flag", flag="force_draft", call_id="a"),
        event("policy_flag", flag="force_draft", action="cleared"),
        event("completion", success=True),
    )
    assert findings_of(run) == [
        (3, "flag", "force_draft set, cleared at step 4"),
        (1, "trigger", "triggered by a call to edit_file"),
    ]
    assert run.headline == "Succeeded in 5 steps."


def test_a_leaked_flag_is_not_blamed_on_the_run(tmp_path):
    leak = event("policy_flags_snapshot", snapshot={"blockPrCreation": True})
    run = run_of(tmp_path, call(), leak, event("completion", success=True))
    assert run.headline == (
        "The pull request was blocked because block_pr_creation was already set,"
        " though nothing in this run set it."
    )
    assert list(run.findings.kind) == ["flag"]


def test_a_failed_run_opened_no_draft(tmp_path):
    flag = event("policy_flag", flag="force_draft")
    run = run_of(tmp_path, *phase("validate", flag, success=False))
    assert "pull request" not in repr(run) + run._repr_html_()


def test_a_failed_run_leads_with_its_end_then_earlier_trouble_then_the_last_reply(tmp_path):
    run = run_of(
        tmp_path,
        *phase(
            "execute",
            failure("grep", "shard 1 timed out"),  # 2
            failure("grep", "shard 2 timed out"),
            *[call("grep", args={"q": "x"})] * 5,  # 4 to 8
            event("compaction", tokens_saved=20_000),
            event("compaction"),
            call("deploy", is_error=True, refused=True),
            event("evaluation", success=False),  # 12
            failure("lint", "no config", http_status=404),
            event("llm_call", reply="I will try the tests."),
            event("llm_call", reply="I give up."),
            event("llm_call"),
            failure("run_tests", "3 tests failed", turn=18),  # 17
            success=False,
        ),
    )
    assert findings_of(run) == [
        (17, "ending", "run_tests failed, and the run never recovered"),
        (2, "recovered", "grep failed (2 times, up to step 3), recovered"),
        (4, "repeat", "grep repeated with the same arguments (5 times, up to step 8)"),
        (9, "compaction", "context compacted at steps 9 and 10, saving at least 20k tokens"),
        (11, "refusal", "deploy was refused"),
        (12, "evaluation", "an evaluation failed"),
        (13, "error", "lint failed with HTTP 404, not recovered"),
        (15, "reply", "the model's last reply"),
    ]
    assert list(run.findings.quote.iloc[[0, -1]]) == ["3 tests failed", "I give up."]
    assert list(run.findings.line) == list(run.findings.step)
    assert run.headline.startswith("Failed in execute at turn 18: run_tests failed")
    assert repr(run).splitlines()[1] == "execute FAILED"


CEILING = event("cost_ceiling", spend_usd=5.1, cap_usd=5)
HIT = "the cost ceiling of $5.00 was hit, with $5.10 spent"
UNEXPLAINED = "the phase ended without success, and no error explains it"
ENDINGS = {
    "a ceiling wins over an error": (
        phase("execute", CEILING, failure("grep", "no"), success=False),
        (2, f"Failed in execute: {HIT}."),
    ),
    "a ceiling in a phase that it got past": (
        phase("refine", CEILING) + phase("execute", success=False),
        (5, f"Failed in execute: {UNEXPLAINED}."),
    ),
    "a ceiling in an earlier attempt": (
        phase("refine")
        + phase("execute", CEILING, success=False)
        + phase("execute", success=False),
        (7, f"Failed in execute: {UNEXPLAINED}."),
    ),
    "an error that it recovered from": (
        phase("execute", failure("grep", "no"), call("grep"), success=False),
        (4, f"Failed in execute: {UNEXPLAINED}."),
    ),
    "a refusal is no error": (
        phase("execute", call(is_error=True, refused=True), success=False),
        (3, f"Failed in execute: {UNEXPLAINED}."),
    ),
    "an exception": (
        phase("execute", event("error", error_type="KeyError", message="'id'"), success=None),
        (2, "Abandoned in execute: KeyError occurred."),
    ),
    "cut off, long after a failed call": (
        phase("execute", failure("lint", "no"), call(), call("edit"), success=None),
        (4, "Abandoned in execute: the log stops after a call to edit."),
    ),
    "cut off after a message that no person typed": (
        phase("execute", event("user_message", automatic=True), success=None),
        (2, "Abandoned in execute: the log stops after an automatic message."),
    ),
    "cut off after the marker of an interruption": (
        phase("execute", event("user_message", automatic=True, interrupted=True), success=None),
        (2, "Abandoned in execute: the log stops after a person interrupted."),
    ),
    "cut off before a running total": (
        phase("execute", call("edit"), event("usage_total", cost_usd=1), success=None),
        (2, "Abandoned in execute: the log stops after a call to edit."),
    ),
    "no phases": (
        [call(), event("completion", success=False), event("note")],
        (2, "Failed: the run ended without success, and no error explains it."),
    ),
}


@pytest.mark.parametrize(("events", "expected"), ENDINGS.values(), ids=ENDINGS)
def test_what_ended_a_run(tmp_path, events, expected):
    run = run_of(tmp_path, *events)
    assert (run.findings.step[0], run.headline) == expected
    assert run.findings.kind[0] == "ending"


def test_a_run_that_is_still_going_has_not_failed(tmp_path):
    events = phase("execute", call(ts="2026-05-01T09:00:00Z"), success=None)
    run = run_of(tmp_path, *events, as_of="2026-05-01 09:10")
    assert run.headline.startswith("Still running in execute")


def test_running_the_tests_after_each_new_edit_is_no_loop(tmp_path):
    def kinds(edits):
        pairs = [(call("edit", args={"n": n}), call("test", args={})) for n in edits]
        return list(run_of(tmp_path, *(c for pair in pairs for c in pair)).findings.kind)

    assert kinds([1, 2, 3, 4, 5]) == kinds([1] * 4) == []
    assert kinds([1] * 6) == ["repeat", "repeat"]
    assert list(run_of(tmp_path, *[call("no_arguments_logged")] * 5).findings.kind) == []


def test_only_a_failed_call_is_a_failure(tmp_path):
    outcomes = ["refused", "refused", "cancelled", "no_match", "paused", "failed"]
    run = run_of(tmp_path, *(call("t", is_error=True, outcome=outcome) for outcome in outcomes))
    assert findings_of(run) == [
        (1, "refusal", "t was refused (2 times, up to step 2)"),
        (6, "error", "t failed, not recovered"),
    ]
    assert list(run.steps().outcome) == outcomes


def test_in_a_run_judged_failed_an_error_is_recovered_only_by_a_retry(tmp_path):
    events = [failure("read", "no", args={"n": 1}), call("read", args={"n": 2})]
    log = log_of(tmp_path, *events, failure("test", "2 failed"), event("completion", success=True))
    judged = log.with_outcomes([{"run_id": "r1", "success": False}])
    assert [each.errors.recovered.sum().execute() for each in (log, judged)] == [2, 0]
    assert findings_of(judged.run("r1")) == [
        (3, "ending", "test failed, and the run never recovered"),
        (1, "error", "read failed, not recovered"),
    ]


def test_unknowns_are_not_shown_as_zero(tmp_path):
    run = run_of(tmp_path / "deep", call())
    assert repr(run).splitlines() == [
        "run r1 · outcome unknown",
        "The log shows no errors, flags or other trouble.",
        "The run starts at log.jsonl:1",
        "Read the run with .transcript()",
    ]
    priced = event("llm_call", cost_usd=1)
    unpriced = event("llm_call", model="acme-1", input_tokens=5)
    assert "at least $1.00 · 1 call with no price" in repr(run_of(tmp_path, priced, unpriced))


def test_a_long_story_keeps_its_end_and_says_what_it_left_out(tmp_path):
    errors = [failure(f"tool_{chr(97 + n)}", "no") for n in range(20)]
    run = run_of(
        tmp_path, *errors, event("llm_call", reply="Sorry."), event("completion", ok=False)
    )
    assert len(run.findings) == 21
    assert repr(run).splitlines()[1].startswith("step 20  ")
    assert '"Sorry."\n9 more in .findings' in repr(run)
    assert "9 more marked at their steps in the transcript" in str(run.transcript())


def test_a_run_of_several_days_says_when_it_ended(tmp_path):
    days = [event("llm_call", ts=f"2026-05-{day}T09:00:00Z") for day in (18, 22)]
    assert "2026-05-18 09:00 to 2026-05-22 09:00 UTC" in run_of(tmp_path, *days)._repr_html_()


def test_many_findings_of_one_kind_do_not_hide_another_kind(tmp_path):
    flags = [event("policy_flag", flag=f"flag_{n}") for n in range(30)]
    assert "lint failed" in repr(run_of(tmp_path, failure("lint", "no"), *flags))


def test_outcomes_change_the_story_and_the_ticket(tmp_path):
    outcomes = pd.DataFrame({"run_id": ["r1"], "ticket": ["T-9"], "success": [False]})
    run = log_of(tmp_path, call()).with_outcomes(outcomes).where(ticket="T-9").run("T-9")
    assert repr(run).startswith("run r1 · T-9 · failed")
    assert run.rows("events")["ticket"].to_pylist() == ["T-9"]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    runs = [("7f3a", "BILL-482", 2), ("7f3abc", "BILL-482", 1), ("90c1", "7f", 3), ("e5d2", "X", 4)]
    starts = (call(run_id=r, ticket=t, ts=f"2026-05-0{day}T09:00:00Z") for r, t, day in runs)
    return log_of(tmp_path_factory.mktemp("fleet"), *starts)


@pytest.mark.parametrize(
    ("key", "found"), [("7f3a", "7f3a"), ("7f3ab", "7f3abc"), ("BILL-482", "7f3a"), ("7f", "90c1")]
)
def test_an_id_wins_over_a_ticket_and_a_ticket_over_a_prefix(fleet, key, found):
    assert fleet.run(key).id == found


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("7f3", "2 run ids start with '7f3': 7f3a and 7f3abc"),
        ("BILL-428", "Near matches: BILL-482."),
        ("bill", "Near matches: BILL-482."),
        ("e5d3", "Near matches: e5d2."),
        ("zzz", "The latest runs: e5d2, 90c1, 7f3a."),
        ("", "Say which run"),
    ],
)
def test_an_unknown_id_lists_near_matches(fleet, key, message):
    with pytest.raises(ea.EpisodicError, match=message):
        fleet.run(key)


def test_a_run_outside_the_selection_gets_its_own_message(fleet):
    with pytest.raises(ea.EpisodicError, match="in this selection, though the whole log has one"):
        fleet.where(ticket="X").run("BILL-482")


def test_without_times_the_latest_run_is_the_last_in_the_log(tmp_path):
    log = log_of(tmp_path, call(run_id="z", ticket="T"), call(run_id="a", ticket="T"))
    assert log.run("T").id == "a"


def test_steps_hold_the_text_and_the_cost(tmp_path):
    run = run_of(
        tmp_path,
        event("llm_call", reasoning="Look first.", cost_usd=0.25, ts="2026-05-01T09:00:00Z"),
        call("read_file", args={"path": "a.py"}, result="x = 1"),
        tz="Europe/Berlin",
    )
    first, second = run.steps().to_dict("records")
    assert (first["reasoning"], first["cost_usd"], first["ts"].hour) == ("Look first.", 0.25, 11)
    assert (second["args"], second["result"], second["line"]) == ({"path": "a.py"}, "x = 1", 2)
    assert pd.isna(second["cost_usd"])


def test_steps_around_one(tmp_path):
    run = run_of(tmp_path, *(call(result=n) for n in range(1, 21)))
    assert list(run.steps(around=10).result) == list(range(5, 16))
    assert list(run.steps(around=2).step) == list(range(1, 8))
    assert list(run.steps(around=20).step) == list(range(15, 21))
    for step in (0, 21, "3", 2.5):
        with pytest.raises(ea.EpisodicError, match="has steps 1 to 20, and no step"):
            run.steps(around=step)


def test_a_changed_file_loses_only_its_text(tmp_path):
    run = run_of(tmp_path, event("llm_call", reply="Done."), call(result="old"))
    write(tmp_path / "log.jsonl", event("llm_call", reply="Gone."), call(result="new"))
    assert list(run.steps().result) == [None, None]
    assert set(run.steps().note) == {"log.jsonl has changed since it was loaded. Load it again."}
    assert findings_of(run) == [(1, "reply", "the model's last reply can't be read")]


def test_secrets_and_escape_codes_are_never_shown(tmp_path):
    text = f"\x1b]0;title\x07\x1b[2J\u202e {SECRET}"
    run = run_of(
        tmp_path,
        event("run_start", ticket=text),
        *phase(
            text,
            event("llm_call", model=text, reply=text),
            event("policy_flag", flag="force_draft", set_by=text, reason=text),
            failure(text, text, args={"key": SECRET, text: [text]}, result=text),
            success=False,
        ),
    )
    chart = json.dumps(run.chart().to_dict(), ensure_ascii=False)
    for shown in (repr(run), run._repr_html_(), run.findings.to_csv(), chart):
        assert "[masked]" in shown
        assert not any(part in shown for part in (SECRET[:20], "\x1b", "\u202e"))
    steps = run.steps().to_string()
    assert not any(part in steps for part in (SECRET[:20], "\x1b", "\u202e"))


def test_replay_and_diff(tmp_path):
    def turns(run_id, *tools):
        return [call(t, run_id=run_id, turn=n, args={}, result=n) for n, t in enumerate(tools, 1)]

    log = log_of(tmp_path, *turns("r1", "read", "edit"), *turns("r2", "read", "delete"))
    player = log.run("r1").replay(turn=2).player()
    assert player.call("read", {}) == 1
    player.assert_finished()
    assert "at step 2" in log.run("r1").diff(log.run("r2")).headline


def assert_every_view_works(run):
    """Every view of a run can be made, shows no null, and has all its steps and all its cost."""
    for shown in (repr(run), run._repr_html_()):
        assert not {"None", "nan", "NaT", "<NA>"} & set(re.split(r"[ ,.:()]", shown))
    steps, cost = run.steps(), run.about["cost_usd"] or 0
    assert list(steps.step) == list(range(1, run.about["steps"] + 1))
    assert sum(steps.get("cost_usd", pd.Series()).dropna()) == pytest.approx(cost)
    spec = run.chart().to_dict()
    json.dumps(spec, allow_nan=False)
    drawn = [row.get("cost_usd", 0) for rows in spec["datasets"].values() for row in rows]
    assert max(drawn, default=0) == pytest.approx(cost, rel=1e-6)


def random_log(folder, seed, runs):
    """Runs whose events come in any order, with any of their fields."""
    values = {
        "ts": [0, 1.78e9, 1.78e9 + 1, 1.78e9 + 9000],
        "phase": ["execute", "learn"],
        "tool": ["a", "b"],
        "command": ["ls"],
        "call_id": ["c"],
        "args": [{}],
        "turn": [0, 2],
        "success": [True, False],
        "refused": [True],
        "message": ["no"],
        "level": ["WARN"],
        "flag": ["force_draft"],
        "action": ["set", "cleared"],
        "snapshot": [{"x": True}],
        "cost_usd": [0, 0.5],
        "spend_usd": [2],
        "duration_ms": [0, 9e6],
        "reply": [["a"]],
    }
    chance, events = random.Random(seed), []
    for n in range(runs):
        for _ in range(chance.choice([1, 2, 5, 20])):
            fields = {name: chance.choice(v) for name, v in values.items() if chance.random() < 0.5}
            whose = {"run_id": f"r{n}"}
            if chance.random() < 0.1:
                whose = {"run_id": f"helper{n}", "parent_run_id": f"r{n}"}
            events.append({"event": chance.choice(EVENTS), **whose, **fields})
    return log_of(folder, *events)


def test_any_run_can_be_shown(tmp_path):
    log = random_log(tmp_path, seed=1, runs=15)
    for run_id in log.runs.run_id.execute():
        assert_every_view_works(log.run(run_id))


def assert_stories_agree_with_causes(log, most=12, each=2):
    """A run's story and `failure_causes` must name the same ending."""
    causes = faults(log).sort_values("run_id").groupby(["kind", "cause"]).head(each).head(most)
    assert len(causes)
    for cause in causes.itertuples():
        ending = log.run(cause.run_id).findings.query("kind == 'ending'").iloc[0]
        assert ("cost ceiling" in ending.finding) == (cause.kind == "ceiling")
        assert ("the log stops" in ending.finding) == (cause.kind == "cut_off")
        assert ("without success" in ending.finding) == (cause.kind == "unexplained")
        if cause.kind == "error":
            assert (ending.file, ending.line) == (cause.file, cause.line)


def test_stories_agree_with_failure_causes(tmp_path):
    runs = enumerate(events for events, _ in ENDINGS.values())
    log = log_of(tmp_path, *({**e, "run_id": f"r{n}"} for n, events in runs for e in events))
    assert_stories_agree_with_causes(log)
    assert_stories_agree_with_causes(ea.sample())


def test_stories_of_random_runs_agree_with_failure_causes(tmp_path):
    choose = random.Random(5).choice
    kinds = ["phase_start", "phase_end", "cost_ceiling", "error", "tool_call", "completion"]
    events = [
        event(choose(kinds), run_id=f"r{n}", phase=choose(["a", "b", None]), success=choose([0, 1]))
        | {"message": f"fault{'x' * n}"}
        for n in range(80)
        for _ in range(6)
    ]
    assert_stories_agree_with_causes(log_of(tmp_path, *events), most=80, each=80)


def test_stories_of_real_failures_agree_with_failure_causes(corpus):
    folder = corpus / "claude-code"
    log = ea.load(folder / "katas").with_outcomes(folder / "katas-outcomes.csv")
    assert_stories_agree_with_causes(log)


@pytest.mark.parametrize(
    "folder",
    [
        *(f"claude-code/{name}" for name in ("katas", "projects", "github-bench")),
        *("codex/git-sync", "otlp", "chat"),
        *(f"home-grown/{name}" for name in HOME_GROWN),
    ],
)
def test_the_longest_run_of_each_real_log(corpus, folder):
    log = ea.load(corpus / folder, format=HOME_GROWN.get(folder.rpartition("/")[2]))
    longest = log.runs.execute().sort_values(["steps", "run_id"]).iloc[-1]
    assert not {"None", "nan", "NaT", "<NA>"} & set(repr(log).split())
    assert_every_view_works(log.run(longest.run_id))
