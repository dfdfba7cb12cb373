"""Inspect's logs."""

import copy
import json
import random
import re

import pytest

import episodic_analysis as ea
from episodic_analysis.readers import lines
from episodic_analysis.readers.containers import zipfile
from tests.builders.agent_logs import refusals
from tests.builders.evaluation_logs import (
    HEADER,
    at,
    inspect_sample,
    model_event,
    tool_event,
    write_eval,
)
from tests.formats.test_properties import ODD, places
from tests.logs import rows

USER = {"role": "user", "content": "build it"}


def load(folder, *samples, **options):
    write_eval(folder / "a.eval", *samples, **options)
    return ea.load(folder)


def span(id, type, parent=None):
    return {"event": "span_begin", "id": id, "parent_id": parent, "type": type, "name": id}


def test_scores_and_epochs_give_pass_rates(tmp_path):
    scores = {(1, 1): "C", (1, 2): "I", (2, 1): "C", (2, 2): "C"}
    log = load(tmp_path, *(inspect_sample(*key, score) for key, score in scores.items()))
    assert sorted(rows(log.runs, "ticket", "epoch", "status"))[:2] == [
        ("build/1", "1", "succeeded"),
        ("build/1", "2", "failed"),
    ]
    table = ea.pass_rates(log).table
    assert (table.pass_all.tolist(), table.pass_any.tolist()) == ([0.75, 0.5], [0.75, 1])


def test_which_scores_are_outcomes(tmp_path):
    values = {
        "succeeded": ["C", 1, True, "Yes", "1.0"],
        "failed": ["I", "P", "N", 0, 0.9, False, "no"],
        "unknown": [7, -1, "good", float("nan"), [1], {"a": 1}, None],
    }
    cases = [(status, value) for status in values for value in values[status]]
    log = load(tmp_path, *(inspect_sample(n, score=case[1]) for n, case in enumerate(cases)))
    expected = {f"build/{n}": status for n, (status, _) in enumerate(cases)}
    assert dict(rows(log.runs, "ticket", "status")) == expected


def test_the_headline_score_decides(tmp_path):
    header = HEADER | {"results": {"headline": {"scorer": "tests", "score": "hidden"}}}
    scores = {"style": {"value": "I"}, "tests": {"value": {"public": 0, "hidden": 1}}}
    log = load(tmp_path, inspect_sample(scores=scores), header=header)
    assert rows(log.runs, "status") == ["succeeded"]


def test_what_stopped_a_sample(tmp_path):
    failed_request = model_event(0, "", [USER], error="overloaded", output={})
    log = load(
        tmp_path,
        inspect_sample(1, limit={"type": "message", "limit": 3}),
        inspect_sample(2, limit={"type": "cost", "limit": 3}),
        inspect_sample(3, scores={}, error={"message": "KeyError"}, events=[]),
        inspect_sample(4, scores={}, error={"message": "overloaded"}, events=[failed_request]),
        inspect_sample(5, limit={"type": "operator", "limit": 1}),
    )
    assert sorted(rows(log.runs, "ticket", "status", "ending", "end_fault"))[:4] == [
        ("build/1", "failed", "cut_off", "error"),
        ("build/2", "failed", "cut_off", "ceiling"),
        ("build/3", "unknown", "cut_off", "error"),
        ("build/4", "unknown", "api_error", "api_error"),
    ]
    assert rows(log.events.filter(log.events.interrupted), "ticket") == ["build/5"]
    assert set(log.titles()) == {"build it"}


def test_a_cached_reply_is_free_and_a_cost_of_0_is_not(tmp_path):
    unpriced = model_event(2, "b")
    unpriced["output"]["usage"]["total_cost"] = 0
    events = [model_event(0, "a", [USER], cache="read"), unpriced]
    log = load(tmp_path, inspect_sample(events=events))
    assert rows(log.runs, "cost_usd", "cost_complete") == [(pytest.approx(0.000155), True)]
    assert sum(rows(log.llm_calls, "input_tokens")) == 100


def test_an_old_log_counts_the_cache_in_its_input(tmp_path):
    request = model_event(0, "a", [USER])
    request["output"]["usage"]["total_tokens"] = 110
    log = load(tmp_path, inspect_sample(events=[request]))
    assert rows(log.llm_calls, "input_tokens", "cache_read_tokens") == [(50, 50)]


def test_subagents_and_graders_in_spans_and_in_older_logs(tmp_path):
    spans = [
        span("react", "agent"),
        model_event(0, "", [USER], span_id="react"),
        span("bash", "tool", "react"),
        tool_event(2, span_id="react"),
        span("helper", "agent", "bash"),
        model_event(2, "", span_id="helper"),
        span("match", "scorer"),
        model_event(5, "", span_id="match"),
    ]
    nested = [
        model_event(0, "", [USER]),
        tool_event(2, events=[model_event(2, "")]),
        {"event": "step", "type": "scorer", "action": "begin"},
        model_event(5, ""),
    ]
    log = load(tmp_path, inspect_sample(1, events=spans), inspect_sample(2, events=nested))
    assert rows(log.llm_calls, "agent_type") == [None, "bash", "grader"] * 2
    assert rows(log.tool_calls, "agent") == [None, None]


def test_tools_that_only_the_messages_show(tmp_path):
    call = {"id": "c", "function": "bash", "arguments": {"command": "attachment://a1"}}
    result = {"role": "tool", "tool_call_id": "c", "content": "done"}
    events = [
        model_event(0, "", [USER], [call]),
        model_event(2, "ok", [USER, {"role": "assistant"}, result]),
    ]
    log = load(tmp_path, inspect_sample(events=events, attachments={"a1": "make"}))
    assert rows(log.tool_calls, "command", "outcome", "duration_ms") == [("make", "ok", None)]


def test_the_kinds_of_tool_error(tmp_path):
    errors = [("approval", "No"), ("cancelled", ""), ("parsing", "Tool x not found")]
    events = [tool_event(n, error={"type": t, "message": m}) for n, (t, m) in enumerate(errors)]
    log = load(tmp_path, inspect_sample(events=[*events, tool_event(4, failed=True)]))
    assert rows(log.tool_calls, "outcome", "rejected") == [
        ("refused", None),
        ("cancelled", None),
        ("failed", "unknown_tool"),
        ("failed", None),
    ]


def test_only_the_human_approver_is_a_person(tmp_path):
    def rejection(second, approver):
        call = {"id": f"c{second}"}
        return {"event": "approval", "approver": approver, "decision": "reject", "call": call}

    error = {"type": "approval", "message": "No"}
    events = [
        *(rejection(1, "auto"), tool_event(1, error=error)),
        *(rejection(3, "human"), tool_event(3, error=error)),
        tool_event(5, error=error, events=[rejection(5, "human")]),
    ]
    assert refusals(load(tmp_path, inspect_sample(events=events))) == ["rule", "person", "person"]


def test_a_compaction(tmp_path):
    summary = {"role": "user", "content": "so far", "metadata": {"summary": True}}
    compaction = {"event": "compaction", "timestamp": at(4), "tokens_before": 90, "tokens_after": 9}
    events = [
        model_event(0, "", [USER | {"id": "m"}]),
        model_event(2, "so far", uuid="summing"),
        compaction | {"metadata": {"model_events": ["summing"]}},
        model_event(5, "", [USER | {"id": "m"}, summary]),
    ]
    log = load(tmp_path, inspect_sample(events=events))
    assert rows(log.llm_calls, "agent_type") == [None, "compaction", None]
    found = log.events.filter(log.events.event.isin(["user_message", "compaction"]))
    assert rows(found, "text_chars", "tokens_saved") == [(8, None), (6, 81)]


def test_a_retried_evaluation_counts_its_copies_once(tmp_path):
    write_eval(tmp_path / "first.eval", inspect_sample(1), header_name="_journal/start.json")
    log = load(tmp_path, inspect_sample(1), inspect_sample(2, error_retries=[{"message": "x"}]))
    found = rows(log.runs, "ticket", "llm_calls", "cost_complete")
    assert sorted(found) == [("build/1", 2, True), ("build/2", 2, False)]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_sample_that_was_written_again(tmp_path):
    log = load(tmp_path, inspect_sample(score="I"), inspect_sample(score="C", uuid="again"))
    assert rows(log.runs, "status") == ["succeeded"]


def test_a_cut_off_zip_and_one_that_is_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MAX_UNPACKED_BYTES", 10_000)
    monkeypatch.setattr(lines, "MAX_RATIO", 1)
    data = write_eval(tmp_path / "whole.eval", inspect_sample()).read_bytes()
    (tmp_path / "cut.eval").write_bytes(data[:-30])
    write_eval(tmp_path / "large.eval", inspect_sample(2, store="x" * 20_000))
    write_eval(tmp_path / "started.eval")
    cut, large, started = rows(ea.load(tmp_path).problems, "code", "message")
    assert "cut off or damaged" in cut[1]
    assert large[0] == "too_large"
    assert "has no samples" in started[1]


@pytest.mark.parametrize("seed", range(3))
def test_damage_spoils_only_its_own_file(tmp_path, seed):
    chance = random.Random(seed)
    whole = write_eval(tmp_path / "whole.eval", inspect_sample("whole")).read_bytes()
    for number in range(60):
        at = chance.randrange(4, len(whole))
        damaged = whole[:at] + chance.randbytes(2) + whole[at + chance.choice([2, 2, 0, 50]) :]
        (tmp_path / f"{number}.eval").write_bytes(damaged)
    with zipfile.ZipFile(tmp_path / "odd.eval", "w") as archive:
        archive.writestr("header.json", json.dumps(HEADER))
        for number in range(60):
            sample = inspect_sample(number)
            for holder, key in chance.sample(list(places(sample)), 4):
                holder[key] = copy.deepcopy(chance.choice(ODD))
            archive.writestr(f"samples/{number}.json", json.dumps(sample))
    log = ea.load(tmp_path, cache=False)
    assert rows(log.where(ticket="build/whole").runs, "llm_calls", "tool_errors") == [(2, 1)]
    assert len(rows(log.runs, "run_id")) > 50
    assert {"unreadable", "bad_field"} <= set(rows(log.problems, "code"))


def test_a_real_pass_rate_is_the_accuracy_in_the_header(corpus):
    assert ea.pass_rates(ea.load(corpus / "inspect/current")).table.pass_any[0] == 0.5


def test_a_wrong_answer_is_explained_from_the_log_and_not_from_the_cache(tmp_path):
    scores = {"match": {"value": "I", "answer": "Quito", "explanation": "wrong country"}}
    sample = inspect_sample(events=[model_event(0, "Hm", [USER])], scores=scores, target=" Lima")
    log = load(tmp_path, sample)
    run = log.run(rows(log.runs, "run_id")[0])
    why = "Target: Lima; Score by match: I; Answer: Quito; Explanation: wrong country"
    assert run.findings.loc[0, ["finding", "quote"]].tolist() == [
        "the run ended without success",
        why,
    ]
    assert log.search("wrong country").table.field.tolist() == ["reasoning"]
    assert not re.search("Lima|Quito|country", str(log.events.to_pyarrow().to_pylist()))
    assert "Lima" not in str(run.replay().messages())
