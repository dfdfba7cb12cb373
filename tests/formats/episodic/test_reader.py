"""The episodic format: its spellings, its validation, and runs that have no ids."""

import json
from datetime import UTC, datetime
from pathlib import Path

import jsonschema
import pytest

import episodic_analysis as ea
from episodic_analysis.schema import json_schema
from tests.logs import log_of, rows, write

NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)
FLAT = {"ts": "2026-06-01T12:00:00Z", "event": "tool_call", "runId": "r", "toolName": "grep"}
FLAT |= {"durationMs": 12, "isError": True}
NESTED = {"timestamp": 1780315200, "session_id": "r", "step_index": 0, "event_type": "tool_call"}
NESTED |= {"payload": {"tool_name": "grep", "latency_ms": 12, "success": False}}
SHOUTED = {"TIME": 1780315200000, "Type": "Tool-Call", "TASK-ID": "r", "Tool": "grep"}
SHOUTED |= {"Duration_MS": "12", "error": "boom"}


@pytest.mark.parametrize("record", [FLAT, NESTED, SHOUTED])
def test_every_spelling_reads_alike(tmp_path, record):
    calls = log_of(tmp_path, record, strict=True).tool_calls
    found = rows(calls, "run_id", "started_at", "tool", "duration_ms", "is_error")
    assert found == [("r", NOON, "grep", 12, True)]


def test_spellings_can_share_a_file(tmp_path):
    log = log_of(tmp_path, FLAT, NESTED, SHOUTED, {**FLAT, "toolname": "x", "toolName": None})
    assert sorted(rows(log.tool_calls, "tool")) == ["grep", "grep", "grep", "x"]


@pytest.mark.parametrize(
    "ts",
    [
        *(
            "2026-06-01T12:00:00.000000000Z",
            "2026-06-01T14:00:00+02:00",
            "2026-06-01T14:00:00+0200",
        ),
        *("2026-06-01 14:00:00", "2026-06-01 14:00:00,000", "2026-06-01 12:00:00 UTC"),
        *("2026/06/01 14:00", "20260601T120000Z", "Mon, 01 Jun 2026 12:00:00 GMT"),
        *("Mon Jun 01 2026 08:00:00 GMT-0400 (Eastern Daylight Time)", "June 1, 2026 2:00 PM"),
        *(1780315200.0, "1780315200", 1780315200 * 10**6, 1780315200 * 10**9),
    ],
)
def test_the_usual_spellings_of_a_time(tmp_path, ts):
    alone = log_of(tmp_path, {"event": "planning", "ts": ts}, tz="Europe/Berlin")
    mixed = log_of(tmp_path, FLAT, {**FLAT, "ts": ts}, tz="Europe/Berlin")
    assert rows(alone.events, "ts") + rows(mixed.events, "ts") == [NOON] * 3


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(
            ("ts", "01/06/2026 12:00"),
            ("ts", "12:00"),
            ("ts", 12.5),
            ("ts", "2026-06-01 12:00 CST"),
        ),
        *(("duration_ms", "slow"), ("duration_ms", -1), ("duration_ms", True)),
        *(("duration_ms", "1,234"), ("turn", 1.5), ("is_error", "maybe"), ("tool", {"a": 1})),
    ],
)
def test_a_bad_field_is_null_and_the_event_stays(tmp_path, field, value):
    log = log_of(tmp_path, {"event": "tool_call", field: value})
    assert rows(log.events, field) == [None]
    ((line, code, message),) = rows(log.problems, "line", "code", "message")
    assert (line, code, message.split()[0]) == (1, "bad_field", field)


def test_a_field_that_first_appears_late_is_read(tmp_path):
    calls = [{"event": "tool_call", "run_id": "r", "note": None, "args": {"a": 1}}] * 30_000
    log = log_of(tmp_path, *calls, {"event": "cost_ceiling", "run_id": "r", "cap_usd": 5})
    assert log.events.cap_usd.max().execute() == 5


def test_a_fraction_after_many_zeros_is_kept(tmp_path):
    calls = [
        {"event": "llm_call", "run_id": "r", "cost_usd": cost} for cost in [0] * 30_000 + [0.4]
    ]
    assert log_of(tmp_path, *calls).spend.cost_usd.sum().execute() == 0.4


def test_a_key_is_only_ever_text(tmp_path):
    odd = {"it's": 1, 'a"b': 2, "x\\": 3, "$1'); --": 4, "Ünï": 5}
    extra = rows(log_of(tmp_path, {"event": "planning", "": 0, **odd}).events, "extra")
    assert json.loads(extra[0]) == odd


def test_ids_are_text(tmp_path):
    ids = ["007", "7", 1767225600123456789]
    log = log_of(tmp_path, *({"event": "tool_call", "run_id": id} for id in ids))
    assert sorted(rows(log.runs, "run_id")) == sorted(map(str, ids))


def test_prompt_tokens_include_the_cached_ones(tmp_path):
    call = {
        "event": "llm_call",
        "prompt_tokens": 1000,
        "cached_tokens": 800,
        "completion_tokens": 5,
    }
    found = rows(
        log_of(tmp_path, call).llm_calls, "input_tokens", "cache_read_tokens", "output_tokens"
    )
    assert found == [(200, 800, 5)]


def test_unknown_fields_are_counted_and_only_their_words_and_numbers_kept(tmp_path):
    unknown = {"price": 0.5, "hit": True, "region": "eu-1", "story": "two words", "api_key": "abc"}
    log = log_of(
        tmp_path,
        {"event": "memoryRead", **unknown},
        {"event": "memoryRead", "price": 1},
        {"event": "planning"},
    )
    extras = [json.loads(extra) for extra in rows(log.events, "extra")[:2]]
    assert extras == [{"price": 0.5, "hit": True, "region": "eu-1"}, {"price": 1}]
    assert log.origin.tallies["unused"] == dict.fromkeys(unknown, 1) | {"price": 2}
    assert log.origin.tallies["event"] == {"memoryRead": 2}


def test_the_short_fields_of_run_start_become_labels(tmp_path):
    start = {"event": "run_start", "promptVersion": 42, "status": "new", "brief": "x" * 200}
    log = log_of(tmp_path, start)
    assert log.labels == ["label_status", "prompt_version"]
    assert log.where(prompt_version=42).runs.count().execute() == 1


def test_a_logged_command_line_is_cut_to_its_program(tmp_path):
    calls = [
        {"event": "tool_call", "tool": "bash", "command": "go test ./... -token hunter2 | tail"},
        {"event": "tool_call", "tool": "bash", "args": {"command": "cd x && go test"}},
    ]
    found = rows(log_of(tmp_path, *calls).tool_calls, "command", "piped")
    assert found == [("go test", True), ("go test", False)]


def test_equal_arguments_hash_alike_however_they_are_written(tmp_path):
    spellings = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, '{"a": 1, "b": 2}', {"a": 2}]
    log = log_of(tmp_path, *({"event": "tool_call", "args": args} for args in spellings))
    hashes = rows(log.tool_calls, "args_hash")
    assert hashes[0] == hashes[1] == hashes[2] != hashes[3]


def test_the_published_schema_is_current_and_holds_the_sample():
    root = Path(__file__).parents[3]
    assert json.loads((root / "docs/episodic.schema.json").read_text()) == json_schema()
    validator = jsonschema.Draft202012Validator(json_schema())
    for line in min((root / "data/sample").glob("*.jsonl")).read_text().splitlines():
        validator.validate(json.loads(line))
    assert not validator.is_valid({"event": "tool_call", "duration_ms": "slow"})


def story(*steps):
    """`+refine` starts a phase, `-refine` ends it, and anything else is an event's name."""
    kinds = {"+": "phase_start", "-": "phase_end"}
    return [
        step
        if isinstance(step, dict)
        else {
            "event": kinds[step[0]],
            "phase": step[1:],
            "success": True if step[0] == "-" else None,
        }
        if step[0] in kinds
        else {"event": step}
        for step in steps
    ]


def lines_by_run(log):
    runs = {}
    for run_id, line in rows(log.events, "run_id", "line"):
        runs.setdefault(run_id, []).append(line)
    return sorted(runs.values())


RETRY = {"event": "phase_start", "phase": "refine", "attempt": 2}
SPLITS = {
    "first phase again": (story("+refine", "-refine", "+refine"), [[1, 2], [3]]),
    "after a crash": (story("+refine", "+refine", "-refine"), [[1], [2, 3]]),
    "a retry": (story("+refine", "-refine", RETRY), [[1, 2, 3]]),
    "a later phase again": (story("+refine", "+execute", "+execute"), [[1, 2, 3]]),
    "reset": (story("tool_call", "policy_flags_reset", "tool_call"), [[1, 2], [3]]),
    "reset first and last": (
        story("policy_flags_reset", "+a", "-a", "policy_flags_reset"),
        [[1, 2, 3, 4]],
    ),
    "completion": (story("llm_call", "completion", "evaluation", "llm_call"), [[1, 2, 3], [4]]),
    "only ends": (story("-refine", "-execute", "-refine"), [[1, 2], [3]]),
    "named once": (
        story(
            "x",
            {"event": "run_start", "run_id": "a"},
            "+a",
            "+a",
            {"event": "planning", "run_id": "b"},
            "x",
        ),
        [[1, 2, 3, 4], [5, 6]],
    ),
    "tickets at once": (
        [step | {"ticket": t} for step in story("+refine", "tool_call", "-refine") for t in "AB"],
        [[1, 3, 5], [2, 4, 6]],
    ),
}


@pytest.mark.parametrize(("records", "runs"), SPLITS.values(), ids=SPLITS)
def test_runs_without_ids(tmp_path, records, runs):
    log = log_of(tmp_path, *records, strict=True)
    assert lines_by_run(log) == runs


def test_interleaved_runs_without_ids_withhold_their_figures(tmp_path):
    log = log_of(tmp_path, *story("+refine", "+refine", "-refine", "-refine", "+learn", "-learn"))
    assert rows(log.problems, "line", "code") == [(4, "interleaved_runs")]
    assert set(rows(log.runs, "status", "counted")) == {("unknown", False)}


def test_an_outcome_is_read_from_a_status_or_a_level(tmp_path):
    said = [{"status_code": 429}, {"status": 200}, {"level": "error"}, {"status_code": 1}]
    said += [{"status": "rate_limited"}, {"status": "queued"}, {"status_code": 404, "ok": True}]
    log = log_of(tmp_path, *({"event": "tool_call", "tool": "get", **fields} for fields in said))
    assert rows(log.tool_calls, "is_error") == [True, False, True, None, True, None, False]
    assert log.origin.tallies["unused"] == {"status": 1}


def test_cached_tokens_are_part_of_the_input_beside_them(tmp_path):
    call = {"event": "llm_call", "input_tokens": 100}
    log = log_of(tmp_path, call | {"cached_tokens": 90}, call | {"cache_read_tokens": 90}, call)
    counts = rows(log.llm_calls, "input_tokens", "cache_read_tokens")
    assert counts == [(10, 90), (100, 90), (100, None)]


def test_each_task_of_a_session_is_a_run(tmp_path):
    records = [
        {"session_id": "s", "step_index": step, "event": event, **fields}
        for task, success in (("a", False), ("b", True))
        for step, event, fields in (
            (0, "llm_call", {"task_id": task}),
            (1, "completion", {"success": success}),
        )
    ]
    records += [{"run_id": "t", "session_id": "s", "event": "step", "task_id": n} for n in "ab"]
    found = rows(log_of(tmp_path, *records).runs, "run_id", "steps", "status")
    assert found == [("s", 2, "failed"), ("s/b", 2, "succeeded"), ("t", 2, "unknown")]


def test_the_wording_of_a_task_is_no_label(tmp_path):
    start = {"event": "run_start", "task": "pay Jane", "why": "she asked for it twice"}
    log = log_of(tmp_path, start | {"team": "core billing", "prompt": "v2", "query": "q7"})
    assert log.labels == ["query", "team"]


def test_a_reset_inside_a_phase_that_goes_on_ends_no_run(tmp_path):
    events = ["phase_start", "tool_call", "policy_flags_reset", "tool_call", "phase_end"]
    log = log_of(tmp_path, *({"event": event, "phase": "execute"} for event in events))
    assert rows(log.runs, "steps") == [5]


def test_a_flag_whose_value_is_false_is_cleared(tmp_path):
    flag = {"event": "policy_flag", "flag": "forceDraft"}
    log = log_of(tmp_path, flag | {"value": True}, flag | {"value": False})
    assert rows(log.flags, "action") == ["set", "cleared"]
    assert rows(log.runs, "forced_draft") == [False]


@pytest.mark.parametrize("name", ["agent-2026-06-01.jsonl", "agent copy.jsonl", "agent.jsonl.1"])
def test_made_up_ids_survive_rotation_and_the_loss_of_earlier_runs(tmp_path, name):
    runs = [
        {"ts": f"2026-06-01T12:00:0{second}.250Z", "event": event, "phase": "refine"}
        for second in (1, 2, 2)
        for event in ("phase_start", "phase_end")
    ]
    ids = set(rows(ea.load(write(tmp_path / "agent.jsonl", *runs)).runs, "run_id"))
    later = set(rows(ea.load(write(tmp_path / name, *runs[2:])).runs, "run_id"))
    assert (len(ids), len(later), len(ids & later)) == (3, 2, 2)


@pytest.mark.parametrize(
    "more", [{"event": "cost_ceiling", "spend": 5}, {"event": "llm_call", "output_tokens": 5}]
)
def test_a_cost_that_is_known_to_fall_short_is_not_complete(tmp_path, more):
    call = {"event": "llm_call", "input_tokens": 9, "output_tokens": 5}
    log = log_of(tmp_path, *({"model": "gpt-5", **event} for event in (call, more)))
    assert rows(log.runs, "cost_complete") == [False]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 1000, "prompt_cache_hit_tokens": 800, "completion_tokens": 50},
        {"prompt_tokens": 1000, "cached_tokens": 800, "output_tokens": 50, "total_tokens": 1050},
        {"input_tokens": 200, "cache_read_tokens": 800, "output_tokens": 50, "reasoning_tokens": 9},
        {"usage": {"input_tokens": 200, "cache_read_input_tokens": 800, "output_tokens": 50}},
        {
            "prompt_tokens": 1000,
            "prompt_tokens_details": {"cached_tokens": 800},
            "output_tokens": 50,
        },
        {
            "payload": {
                "usageMetadata": {
                    "promptTokenCount": 1000,
                    "cachedContentTokenCount": 800,
                    "candidatesTokenCount": 20,
                    "thoughtsTokenCount": 30,
                }
            }
        },
    ],
)
def test_usage_in_any_spelling(tmp_path, usage):
    log = log_of(tmp_path, {"event": "llm_call", "model": "gpt-5", **usage})
    assert rows(log.llm_calls, "input_tokens", "cache_read_tokens", "output_tokens") == [
        (200, 800, 50)
    ]
    assert not log.origin.tallies["unused"]


def test_an_unknown_count_makes_the_cost_incomplete(tmp_path):
    call = {"event": "llm_call", "model": "gpt-5", "input_tokens": 5, "output_tokens": 5}
    log = log_of(
        tmp_path,
        call | {"run_id": "a", "hologram_tokens": 7},
        call | {"run_id": "b", "hologram_tokens": 0, "max_tokens": 99},
    )
    assert rows(log.runs, "cost_complete") == [False, True]


def test_a_calls_outcome_exit_code_and_target(tmp_path):
    said = [{"status": "Canceled"}, {"outcome": "refused", "is_error": True}, {"exit_code": -9}]
    said.append({"exit_code": 0, "args": {"file_path": "a.py"}})
    log = log_of(
        tmp_path, *({"event": "tool_call", "tool": "Read", **s} for s in said), strict=True
    )
    assert rows(log.tool_calls, "outcome") == ["cancelled", "refused", "failed", "ok"]
    assert rows(log.tool_calls, "target")[-1] == "a.py"


def test_the_commonest_label_is_kept_among_too_many(tmp_path):
    starts = [{"event": "run_start", "run_id": i, "team": "a", f"k{i}": "v"} for i in range(300)]
    assert "team" in log_of(tmp_path, *starts).labels


def test_sizes_and_quiet_faults_come_from_the_text(tmp_path):
    results = ["größe", "", {"hits": []}, {"error": "no"}, "Error: " + "x" * 5000, "y" * 5000]
    lines = [{"event": "tool_call", "tool": "find", "result": result} for result in results]
    lines.append({"event": "tool_call", "result": "", "text_chars": 9, "empty": False})
    lines.append({"event": "tool_call", "result": "Error: x", "is_error": True})
    lines.append({"event": "llm_call", "prompt": "a long prompt", "reply": "ok"})
    lines.append({"event": "user_message", "prompt": "go on"})
    events = log_of(tmp_path, *lines).events
    assert rows(events, "text_chars") == [5, 0, 11, 14, 5007, 5000, 9, 8, 2, 5]
    assert rows(events.filter(events.empty), "line") == [2, 3]
    assert rows(events.filter(events.reports_error), "line") == [4, 5]
