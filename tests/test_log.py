"""Choosing runs, and giving their outcomes."""

from datetime import UTC, date, datetime, timedelta
from inspect import signature
from zoneinfo import ZoneInfo

import ibis
import pandas as pd
import pytest
from ibis import _

import episodic_analysis as ea
from episodic_analysis.log import active_between
from episodic_analysis.selection.times import span_of
from episodic_analysis.selection.totals import totals
from tests.logs import log_of, rows, write

TIMES = {"a": ("05-01T06:59", "05-30T00:00"), "b": ("05-01T07:00",), "007": ("05-31T00:00",)}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    records = [
        {
            "event": "tool_call",
            "run_id": run,
            "ticket": f"T{len(run)}",
            "tool": run,
            "ts": f"2026-{ts}Z",
        }
        for run, times in TIMES.items()
        for ts in times
    ]
    return log_of(
        tmp_path_factory.mktemp("log"), *records, tz="America/Los_Angeles", as_of="2026-06-01"
    )


def ids(log):
    return rows(log.runs, "run_id")


def test_last_keeps_whole_runs_that_were_active(log):
    assert rows(log.last("7d").tool_calls, "run_id") == ["007", "a", "a"]
    assert ids(log.last("1h")) == []


def test_between_goes_by_the_start_in_the_logs_zone(log):
    assert ids(log.between(date(2026, 5, 1), "2026-05-30 17:00")) == ["b"]
    assert ids(log.between(end="2026-05-01")) == ["a"]
    assert rows(log.runs, "day") == [date(2026, 5, 30), date(2026, 4, 30), date(2026, 5, 1)]


def test_where_chains(log):
    assert ids(log.where(ticket="T1").where(_.steps > 1)) == ["a"]
    assert ids(log.where(tool=["b", "007"])) == ["007", "b"]
    assert ids(log.where(ticket="'; DROP TABLE runs --")) == []


@pytest.mark.parametrize("missing", [None, float("nan"), pd.NA, pd.NaT, [None, "T9"]])
def test_a_missing_value_from_a_table_selects_the_runs_without_one(tmp_path, missing):
    call = {"event": "tool_call", "tool": "read"}
    log = log_of(tmp_path, call | {"run_id": "a", "ticket": "nan"}, call | {"run_id": "b"})
    assert ids(log.where(ticket=missing)) == ["b"]
    assert ids(log.where(run_id=[])) == []


def test_sql_sees_the_selected_runs(log):
    query = "WITH n AS (SELECT count(*) AS calls FROM tool_calls JOIN runs USING (run_id)) FROM n;"
    assert rows(log.where(ticket="T1").sql(query), "calls") == [3]
    assert rows(log.sql(query), "calls") == [4]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda log: log.where(tiket="x"), "Choose from: run_id, ticket"),
        (lambda log: log.last("7"), "no span of time"),
        (lambda log: log.last("2 months"), "no span of time"),
        (lambda log: log.where("status == 'failed'"), "A predicate is an Ibis condition"),
        (lambda log: log.where(_.tool == "a"), 'tool="run_tests"'),
        (lambda log: log.where(log.tool_calls.tool == "a"), "columns of `runs`"),
        (lambda log: log.where(_.steps), "A predicate is"),
        (lambda log: log.where(_.steps > "many"), "A predicate is"),
        (lambda log: log.where(cost_usd="high"), "cost_usd holds values of type float64"),
        (lambda log: log.where(day=3), "day holds values of type date"),
        (lambda log: log.sql("SELEC 1"), "syntax error"),
        (lambda log: log.sql("SELECT stepz FROM runs"), '(?s)"stepz" not found.*steps'),
        (lambda log: log.sql("FROM al_runs"), "does not exist!\nThe tables are: [a-z_, ]+.$"),
        (lambda log: log.with_outcomes({"a": True}), "Give the outcomes as"),
        (lambda log: log.with_outcomes(["a"]), "Give the outcomes as"),
        (lambda log: log.with_outcomes(None), "Give the outcomes as"),
        (lambda log: ea.load(log.origin.root, format={"fields": {}}), "Give format as"),
        (lambda log: ea.compare(log, "v42"), "takes a Log, not 'v42'"),
        (lambda log: ea.compare(log, None), "takes a Log, not None"),
        (lambda log: ea.Recorder(log.origin.root, sample_successes="5%"), "share from 0 to 1"),
        (lambda log: log.last("1M"), "no span of time"),
        (lambda log: log.last("3 decades"), "no span of time"),
        (lambda log: log.between("May 25"), "no date"),
        (lambda log: log.between("soon"), "no date"),
        (lambda log: log.between("01/02/2026"), "no date"),
        (lambda log: ea.load(log.origin.root, tz="Mars"), "no time zone"),
        (lambda log: ea.load(), "Say where the logs are"),
    ],
)
def test_a_mistake_is_named(log, mistake, message):
    with pytest.raises(ea.EpisodicError, match=message):
        mistake(log)


ANALYSES = [name for name, home in ea._HOMES.items() if home.startswith("analyses.")]


@pytest.mark.parametrize("name", ANALYSES)
def test_an_analysis_takes_only_logs(log, name):
    analysis = getattr(ea, name)
    others = [log] * (name == "compare")
    for wrong in ("logs", log.runs, log.run("a")):
        with pytest.raises(ea.EpisodicError, match="takes a Log"):
            analysis(wrong, *others)
    if "baseline" in signature(analysis).parameters:
        with pytest.raises(ea.EpisodicError, match="takes a Log, not '7d'"):
            analysis(log, baseline="7d")


def test_other_spellings_of_an_argument_work(log):
    assert ids(log.where({"ticket": "T1"}, steps="2")) == ["a"]
    assert ids(log.where(day="2026-05-01", counted="true")) == ["b"]
    assert ids(log.where(steps=[])) == ids(log.where(ticket=[])) == []
    for span in ("1D", "1 day", "24 hrs", "1440m", "86400 Seconds"):
        assert span_of(span) == timedelta(days=1)
    for given in (
        [{"run_id": "a", "success": True}],
        ibis.memtable({"run_id": ["a"], "success": [True]}),
    ):
        assert ids(log.with_outcomes(given).where(status="succeeded")) == ["a"]
    for tz, name in ((ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"), (UTC, "UTC"), (None, "UTC")):
        assert ea.load(log.origin.root, tz=tz).tz == name


SHEETS = {
    "plain": b"run_id,success,team\na,true,x\n007,false,y\n",
    "semicolons": "\ufeffRun ID;Success;Team\r\na;TRUE;x\r\n;;\r\n007;FALSE;y\r\n".encode(),
    "a title": b'"Results, May",,\n\nrun_id,success,team\n\na,yes,x\n007,no,y',
    "tabs in utf-16": "run_id\tsuccess\tteam\r\na\t1\tx\r\n007\t0\ty\r\n".encode("utf-16"),
    "decimal commas": b"sep=;\nteam;success;run_id;\nx;1,00; a ;\ny;0,00;007;\n",
}


@pytest.mark.parametrize("sheet", SHEETS.values(), ids=SHEETS)
def test_outcomes_as_spreadsheets_save_them(log, tmp_path, sheet):
    (tmp_path / "outcomes.csv").write_bytes(sheet)
    judged = log.with_outcomes(tmp_path / "outcomes.csv")
    assert rows(judged.runs, "status", "team") == [
        ("failed", "y"),
        ("succeeded", "x"),
        ("unknown", None),
    ]
    assert rows(judged.problems, "code") == []


def test_a_tickets_outcome_decides_its_latest_run_and_unmatched_rows_are_reported(log):
    judged = log.with_outcomes(pd.DataFrame({"ticket": ["T1", "T9"], "success": [True, False]}))
    assert ids(judged.where(status="succeeded")) == [log.run("T1").id] == ["b"]
    assert rows(judged.problems, "line", "message") == [(2, "no run has the ticket 'T9'")]


def test_given_both_the_ticket_becomes_the_runs_in_every_table(log):
    judged = log.with_outcomes(pd.DataFrame({"run_id": ["a"], "ticket": ["new"], "success": [0]}))
    assert rows(judged.tool_calls, "ticket") == ["T3", "new", "new", "T1"]
    assert rows(judged.where(ticket="new").events, "run_id") == ["a", "a"]


def test_a_run_outside_the_selection_still_matches_its_outcome(log):
    judged = log.where(run_id="a").with_outcomes(pd.DataFrame({"run_id": ["b"], "success": [1]}))
    assert rows(judged.runs, "status") + rows(judged.problems, "code") == ["unknown"]


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        ("run_id,passed\na,1", "needs a `success` column"),
        ("run_id,success\na,0.5", r"csv:2: success is '0\.5'"),
        ("ticket,success\nT1,1\nT1,0", "csv:3: ticket T1 failed here, but succeeded on line 2"),
    ],
)
def test_unclear_outcomes_are_refused(log, tmp_path, sheet, message):
    (tmp_path / "outcomes.csv").write_text(sheet)
    with pytest.raises(ea.EpisodicError, match=message):
        log.with_outcomes(tmp_path / "outcomes.csv")


@pytest.mark.parametrize("name", ["events", "phases", "tool_calls", "llm_calls", "spend", "flags"])
def test_the_shortcut_to_a_run_gives_what_a_query_does(name):
    log = ea.sample()
    run_id, table = log.run("BILL-482").id, getattr(log, name)
    queried = table.filter(table.run_id == run_id).to_pyarrow()
    assert len(queried)
    assert log.origin.rows(name, run_id).sort_by("step").equals(queried.sort_by("step"))


def test_a_span_costs_what_was_spent_inside_it(tmp_path):
    def request(run_id, day, cost):
        ts = {"ts": f"2026-05-{day:02}T00:00:00Z"} if day else {}
        return {"event": "llm_call", "run_id": run_id, "cost_usd": cost} | ts

    records = [request("long", 2, 100), request("long", 10, 8), request("long", 15, 4)]
    records += [request("long", 22, 2), request("long", None, 1), request("old", 9, 16)]
    log = log_of(tmp_path, *records, as_of="2026-05-22")
    week = log.last("7d")
    before = active_between(
        log, datetime(2026, 5, 8, tzinfo=UTC), datetime(2026, 5, 15, tzinfo=UTC)
    )
    assert week.spend.cost_usd.sum().execute() == 115
    assert [totals(each).cost_usd for each in (log, week, before)] == [131, 7, 24]
    assert totals(week.where(run_id="long").last("30d")).cost_usd == 7
    assert repr(week).startswith("1 run · $7.00")
    assert "only what was spent since 2026-05-15 00:00" in repr(week)


def test_a_label_does_not_hide_a_model_of_the_same_name(tmp_path):
    log = log_of(
        tmp_path,
        {"event": "run_start", "run_id": "a", "model": "big"},
        {"event": "llm_call", "run_id": "a", "model": "small"},
        {"event": "llm_call", "run_id": "b", "model": "big"},
    ).with_outcomes([{"run_id": "a", "success": True, "tool": "mine"}])
    assert sorted(log.where(model="big").runs.run_id.to_list()) == ["a", "b"]
    assert log.where(model="small").runs.run_id.to_list() == ["a"]
    assert log.where(tool="mine").runs.run_id.to_list() == ["a"]


def test_outcomes_reach_the_runs_outside_a_selection(tmp_path):
    log = log_of(tmp_path, *({"event": "run_start", "run_id": name} for name in "ab"))
    selected = log.where(run_id="a").with_outcomes([{"run_id": "b", "success": True}])
    assert selected.runs.run_id.to_list() == ["a"]
    assert selected._all_runs.filter(_.status == "succeeded").run_id.to_list() == ["b"]


def test_a_branch_selects_the_runs_that_ever_worked_on_it(tmp_path):
    def reply(session, number, branch):
        usage = {"input_tokens": 10, "output_tokens": 10}
        message = {"id": f"{session}{number}", "role": "assistant", "content": [], "usage": usage}
        return {
            "type": "assistant",
            "sessionId": session,
            "uuid": f"{session}{number}",
            "timestamp": f"2026-05-01T09:00:0{number}Z",
            "gitBranch": branch,
            "message": message | {"model": "claude-sonnet-4-5"},
        }

    write(tmp_path / "a.jsonl", reply("a", 1, "main"), reply("a", 2, "fix"), reply("a", 3, "main"))
    write(tmp_path / "b.jsonl", reply("b", 1, "main"))
    log = ea.load(tmp_path)
    assert ids(log.where(git_branch="fix")) == ["a"]
    assert ids(log.where(git_branch="main")) == ["a", "b"]


def test_labels_go_to_a_run_or_to_all_runs_of_a_ticket_and_judge_nothing(log, tmp_path):
    path = tmp_path / "people.csv"
    path.write_text("Run ID;Ticket;Team;success\n;T1;web;\nb;;data;no\ngone;;data;\n")
    labelled = log.with_labels(path)
    assert rows(labelled.runs, "run_id", "team") == [("007", None), ("a", "web"), ("b", "data")]
    assert rows(labelled.where(team="data").runs, "run_id") == ["b"]
    assert rows(labelled.runs, "status") == rows(log.runs, "status")
    assert rows(labelled.problems, "line", "code") == [(4, "unmatched_label")]


def test_labels_need_a_key_and_a_label(log):
    for frame in (pd.DataFrame({"team": ["web"]}), pd.DataFrame({"run_id": ["a"]})):
        with pytest.raises(ea.EpisodicError, match="The labels need a `run_id` or a `ticket`"):
            log.with_labels(frame)
