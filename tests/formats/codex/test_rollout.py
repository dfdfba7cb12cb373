import json
import sys
from datetime import UTC, date, datetime, timedelta
from itertools import combinations

import pytest

import episodic_analysis as ea
from episodic_analysis.formats.codex import rollout
from episodic_analysis.schema import TOKENS
from tests.formats.test_chat import check_odd_values, read
from tests.logs import log_of, rows, write

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def line(kind, /, **payload):
    return {"type": kind, "payload": payload}


def item(kind, **payload):
    return line("response_item", type=kind, **payload)


def notice(kind, **payload):
    return line("event_msg", type=kind, **payload)


def meta(thread, **payload):
    return line("session_meta", id=thread, **payload)


def count(total, last, **more):
    usage = {"total_token_usage": {"input_tokens": total} | more}
    return notice("token_count", info=usage | {"last_token_usage": {"input_tokens": last} | more})


def record(response, tokens):
    return line("token_usage_record", response_id=response, usage={"input_tokens": tokens})


def call(id, name="exec_command", **args):
    return item("function_call", call_id=id, name=name, arguments=json.dumps(args))


def output(id, text):
    return item("function_call_output", call_id=id, output=text)


def reply(text):
    return item("message", role="assistant", content=[{"type": "output_text", "text": text}])


def spawned_by(parent):
    return {"subagent": {"thread_spawn": {"parent_thread_id": parent}}}


def uuid(moment):
    return f"019d0000-{moment:04x}-7000-8000-000000000000"


def turn(moment):
    return notice("task_started", turn_id=uuid(moment))


def timed(*parts, day=1):
    """Stamp lines a second apart. The lines in a list are written at once, as a copy is."""
    start = datetime(2026, 6, day, 12, tzinfo=UTC)
    return [
        {"timestamp": (start + timedelta(seconds=second)).isoformat()} | line
        for second, part in enumerate(parts)
        for line in (part if isinstance(part, list) else [part])
    ]


def thread(folder, *parts):
    return log_of(folder, *timed(meta("t"), *parts))


def inputs(log):
    return rows(log.llm_calls, "input_tokens")


TWO_REQUESTS = (count(100, 100), count(100, 100), count(200, 100))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (TWO_REQUESTS, [100, 100]),
        ((notice("token_count", info=None), count(100, 100)), [100]),
        ((count(100, 100), count(0, 0), count(100, 100)), [100, 100]),
        (
            (
                record("a", 100),
                count(100, 100),
                record("b", 900),
                line("compacted"),
                count(100, 100),
            ),
            [100, 900],
        ),
        ((count(100, 100), record("a", 100), record("a", 100), record("b", 100)), [100, 100]),
        ((count(7, 7), record("a", 100), count(107, 100), count(207, 100)), [7, 100, 100]),
        ((reply("a"), record("a", 100), reply("b"), count(200, 100)), [100, 100]),
    ],
)
def test_each_request_counts_once(tmp_path, lines, expected):
    assert inputs(thread(tmp_path, *lines)) == expected


def test_counts_are_disjoint_and_priced_by_the_latest_model(tmp_path):
    usage = {"cached_input_tokens": 40, "output_tokens": 10, "reasoning_output_tokens": 5}
    log = thread(
        tmp_path,
        count(100, 100, cache_write_input_tokens=30, **usage),
        line("turn_context", model="gpt-5"),
        count(200, 100, **usage),
    )
    assert rows(log.llm_calls, "model", *TOKENS, "cost_usd") == [
        (None, 30, 40, 30, 10, None),
        ("gpt-5", 60, 40, 0, 10, pytest.approx((60 * 1.25 + 40 * 0.125 + 10 * 10) / 1e6)),
    ]


def test_a_rollout_in_two_forms_counts_once(tmp_path):
    write(tmp_path / "a.jsonl", *timed(meta("a"), *TWO_REQUESTS))
    other = write(tmp_path / "b.jsonl", *timed(meta("b"), *TWO_REQUESTS))
    (tmp_path / "archived_sessions").mkdir()
    packed = tmp_path / "archived_sessions" / "b.jsonl.zst"
    packed.write_bytes(zstd.compress(other.read_bytes()))
    for log in (ea.load(tmp_path / "a.jsonl", packed), ea.load(tmp_path)):
        assert (rows(log.runs, "run_id"), sum(inputs(log))) == (["a", "b"], 400)


def test_a_snapshot_of_a_growing_rollout_adds_nothing(tmp_path):
    lines = timed(
        meta("t"),
        turn(1),
        count(7, 7),
        call("c"),
        record("r", 100),
        output("c", ""),
        count(107, 100),
    )
    write(tmp_path / "whole.jsonl", *lines)
    write(tmp_path / "snapshot.jsonl", *lines[:5])
    log = ea.load(tmp_path)
    assert (inputs(log), rows(log.tool_calls, "call_id")) == ([7, 100], ["c"])


def test_a_thread_in_two_files(tmp_path):
    write(tmp_path / "b.jsonl", *timed(meta("t"), count(100, 100)))
    write(tmp_path / "a.jsonl", *timed(meta("t"), count(100, 100), count(150, 50), day=2))
    assert rows(ea.load(tmp_path).llm_calls, "run_id", "input_tokens") == [("t", 100), ("t", 50)]


def test_rollouts_joined_end_to_end(tmp_path):
    log = log_of(tmp_path, *timed(meta("a"), count(9, 9), meta("a"), meta("b"), count(9, 9)))
    assert rows(log.llm_calls, "run_id") == ["a", "b"]


def test_without_its_first_line_a_rollout_is_named_by_its_file(tmp_path):
    path = write(tmp_path / f"rollout-2026-06-01T12-00-00-{uuid(1)}.jsonl", count(9, 9))
    assert rows(ea.load(path).runs, "run_id") == [uuid(1)]


@pytest.mark.parametrize("second_meta", [[], [meta("p")]])
def test_a_fork_repeats_only_its_prefix(tmp_path, second_meta):
    def fork(name):
        lines = (meta(name, forked_from_id="p"), *second_meta, count(100, 100), count(150, 50))
        return write(tmp_path / f"{name}.jsonl", *timed(*lines, day=2))

    write(tmp_path / "p.jsonl", *timed(meta("p"), count(100, 100)))
    first = fork("f")
    days = rows(ea.load(tmp_path).llm_calls, "day", "input_tokens")
    assert days == [(date(2026, 6, 2), 50), (date(2026, 6, 1), 100)]
    sibling = fork("g")
    assert sum(inputs(ea.load(tmp_path))) == 200
    assert sum(inputs(ea.load(first, sibling))) == 200


@pytest.mark.parametrize("dated", [True, False])
def test_any_part_of_a_family_counts_each_request_once(tmp_path, dated):
    def work(moment, total, last):
        lines = [call(f"c{moment}"), count(total, last), output(f"c{moment}", "")]
        return [turn(moment), *lines] if dated else lines

    root, child = [meta(uuid(1))], [meta(uuid(3), forked_from_id=uuid(1))]
    first, second = work(2, 1, 1), work(4, 11, 10)
    grandchild = [meta(uuid(5), forked_from_id=uuid(3))]
    files = {
        "root": (timed(root, *first), {2}),
        "child": (timed(child + root + first, *second, day=2), {2, 4}),
        "twin": (timed([meta(uuid(7)), *root, *first], *work(8, 11, 10), day=3), {2, 8}),
        "grandchild": (
            timed(grandchild + child + root + first + second, *work(6, 111, 100), day=4),
            {2, 4, 6},
        ),
    }
    for names in (*combinations(files, 2), files):
        log = ea.load(*(write(tmp_path / f"{name}.jsonl", *files[name][0]) for name in names))
        done = sorted(set().union(*(files[name][1] for name in names)))
        assert sum(inputs(log)) == sum({2: 1, 4: 10, 6: 100, 8: 10}[moment] for moment in done)
        assert sorted(rows(log.tool_calls, "call_id")) == [f"c{moment}" for moment in done]


def test_an_ordinal_ends_a_copy_that_holds_only_the_counter(tmp_path):
    write(
        tmp_path / "p.jsonl",
        *timed(meta("p"), turn(1), call("c"), record("r", 100), count(100, 100)),
    )
    for name in "ab":
        head = meta(name, parent_thread_id="p", subagent_history_start_ordinal=2)
        lines = timed([head, count(100, 100), count(150, 50)], day=2)
        write(tmp_path / f"{name}.jsonl", *(x | {"ordinal": n} for n, x in enumerate(lines)))
    found = rows(ea.load(tmp_path).llm_calls, "run_id", "agent", "input_tokens")
    assert found == [("p", None, 100), ("p", "a", 50), ("p", "b", 50)]


def test_a_fork_without_a_copy_may_still_repeat_the_last_counter(tmp_path):
    write(tmp_path / "p.jsonl", *timed(meta(uuid(1)), turn(2), count(9, 9), count(109, 100)))
    fork = (
        meta(uuid(3), forked_from_id=uuid(1)),
        turn(4),
        count(109, 100),
        reply("a"),
        count(159, 50),
    )
    write(tmp_path / "f.jsonl", *timed(*fork, day=2))
    assert inputs(ea.load(tmp_path)) == [9, 100, 50]


def test_a_subagent_is_not_charged_or_timed_for_what_it_inherits(tmp_path):
    history = [turn(2), call("c"), count(100, 100), output("c", "Wall time: 2 seconds")]
    head = meta(uuid(3), forked_from_id=uuid(1), source=spawned_by(uuid(1)))
    own = (turn(4), call("d"), output("d", ""), count(150, 50))
    write(tmp_path / "child.jsonl", *timed([head, meta(uuid(1)), *history], *own, day=2))
    found = rows(ea.load(tmp_path).tool_calls, "run_id", "agent", "duration_ms")
    assert found == [(uuid(1), "inherited", None), (uuid(1), uuid(3), 1000)]
    write(tmp_path / "parent.jsonl", *timed(meta(uuid(1)), *history))
    assert rows(ea.load(tmp_path).tool_calls, "agent", "duration_ms") == [
        (None, 2000),
        (uuid(3), 1000),
    ]


@pytest.mark.parametrize("usage_at", [0, 1, 2], ids=["first", "before the output", "last"])
def test_a_call_belongs_to_the_request_that_asked_for_it(tmp_path, usage_at):
    lines = []
    for id, usage in (("a", count(100, 100)), ("b", count(300, 200))):
        response = [call(id), output(id, "")]
        lines += [*response[:usage_at], usage, *response[usage_at:]]
    log = thread(tmp_path, *lines)
    assert rows(log.llm_calls, "turn", "input_tokens") == [(1, 100), (2, 200)]
    assert rows(log.tool_calls, "turn", "call_id") == [(1, "a"), (2, "b")]


WRAPPED = json.dumps({"output": "no", "metadata": {"exit_code": 1, "duration_seconds": 0.5}})


@pytest.mark.parametrize(
    ("text", "is_error", "refused", "duration_ms"),
    [
        (
            "Wall time: 0.25 seconds\nProcess exited with code 0\nOutput:\nExit code: 1",
            False,
            None,
            250,
        ),
        ("Wall time: 0.0000 seconds\nProcess exited with code -1\nOutput:\n", True, None, 1000),
        ("Exit code: 2\nWall time: 3 seconds\nOutput:\n", True, None, 3000),
        (
            "Process running with session ID 7\nOutput:\nProcess exited with code 1",
            None,
            None,
            1000,
        ),
        (
            [{"type": "input_text", "text": "Script failed\nWall time 2.0 seconds\nOutput:\n"}],
            True,
            None,
            2000,
        ),
        (WRAPPED, True, None, 500),
        ("apply_patch verification failed: no such file", True, None, 1000),
        ("exec command rejected by user", True, True, None),
        ("The notes say:\nExit code: 1", None, None, 1000),
    ],
)
def test_status_in_the_output(tmp_path, text, is_error, refused, duration_ms):
    calls = thread(tmp_path, call("c"), output("c", text)).tool_calls
    assert rows(calls, "is_error", "refused", "duration_ms") == [(is_error, refused, duration_ms)]


ENDS = [
    (
        notice(
            "exec_command_end", call_id="c", exit_code=1, duration={"secs": 1, "nanos": 5 * 10**8}
        ),
        True,
        1500,
    ),
    (notice("patch_apply_end", call_id="c", success=True), False, 2000),
    (notice("mcp_tool_call_end", call_id="c", result={"Err": "timed out"}), True, 2000),
    (notice("mcp_tool_call_end", call_id="c", result={"Ok": {"isError": True}}), True, 2000),
    (notice("mcp_tool_call_end", call_id="c", result={"Ok": {"content": []}}), False, 2000),
    (
        notice("item_completed", item={"type": "McpToolCall", "id": "c", "status": "failed"}),
        True,
        2000,
    ),
]


@pytest.mark.parametrize(("end", "is_error", "duration_ms"), ENDS)
def test_an_end_record_describes_the_same_call(tmp_path, end, is_error, duration_ms):
    calls = thread(tmp_path, call("c"), end, output("c", "text")).tool_calls
    assert rows(calls, "is_error", "duration_ms") == [(is_error, duration_ms)]


def test_a_long_command_fails_once_in_the_call_that_sees_it_end(tmp_path):
    log = thread(
        tmp_path,
        call("a", cmd="go test ./..."),
        output("a", "Process running with session ID 7\nOutput:\n"),
        call("b", "write_stdin", session_id=7),
        notice("exec_command_end", call_id="a", exit_code=1),
        output("b", "Chunk ID: 1\nProcess exited with code 1\nOutput:\npanic: nil map"),
    )
    assert rows(log.tool_calls, "command", "is_error") == [("go test", None), ("go test", True)]
    assert rows(log.errors, "message") == ["panic: nil map"]


OTHER_CALLS = [
    item("custom_tool_call", call_id="a", name="apply_patch", input="*** Begin Patch"),
    item("custom_tool_call_output", call_id="a", output=WRAPPED),
    item("local_shell_call", call_id="b", action={"command": ["bash", "-lc", "git push"]}),
    item("tool_search_call", call_id="c", arguments={"query": "mail"}),
    item("tool_search_output", call_id="c", status="completed", tools=[]),
    item("web_search_call", status="completed"),
    item("web_search_call", status="completed"),
]


def test_every_kind_of_call(tmp_path):
    assert rows(thread(tmp_path, *OTHER_CALLS).tool_calls, "tool", "command", "is_error") == [
        ("apply_patch", None, True),
        ("local_shell", "git push", None),
        ("tool_search", None, None),
        *[("web_search", None, False)] * 2,
    ]


CONVERSATION = [
    meta(
        "t",
        cwd="/app",
        git={"branch": "fix"},
        cli_version="1.0",
        base_instructions={"text": "Be brief."},
    ),
    item("message", role="user", content=[{"type": "input_text", "text": "Test it."}]),
    notice("user_message", message="Test it."),
    item("reasoning", summary=[{"type": "summary_text", "text": "Run make."}]),
    call("c", cmd="make"),
    output("c", "a…9 tokens truncated…z"),
    count(100, 100),
    line("compacted", replacement_history=[call("c")["payload"], reply("Done.")["payload"]]),
    notice("context_compacted"),
    notice("agent_message", message="Done."),
    reply("Done."),
    count(150, 50),
    notice("task_complete"),
]


def test_what_is_logged_twice_is_read_once():
    start, prompt, first, call, response, compaction, last = read(rollout.READER, *CONVERSATION)
    assert (start.prompt, prompt.prompt, compaction.event) == (
        "Be brief.",
        "Test it.",
        "compaction",
    )
    assert (first.reasoning, first.reply, last.reply) == ("Run make.", None, "Done.")
    assert (call.args, response.result) == ({"cmd": "make"}, "a…9 tokens truncated…z")
    assert response.truncated


def test_labels_and_the_wait_for_a_person(tmp_path):
    prompt = notice("item_completed", item={"type": "UserMessage", "content": [{"text": "More."}]})
    log = log_of(
        tmp_path, *timed(*CONVERSATION), *timed(prompt, reply("No."), count(160, 10), day=2)
    )
    # Eight seconds from the first prompt to its answer, and one for the second.
    found = rows(log.runs, "cwd", "git_branch", "version", "active_ms", "turns")
    assert found == [("/app", "fix", "1.0", 9000, 3)]


@pytest.mark.parametrize(
    ("lines", "ending"),
    [
        ((reply("Done."), count(9, 9)), "finished"),
        ((call("c"), count(9, 9), output("c", "")), "cut_off"),
        ((reply("First"), notice("turn_aborted")), "cut_off"),
        ((notice("task_complete", error={"message": "usage limit"}),), "api_error"),
        ((notice("error", message="usage limit"), notice("task_complete")), "api_error"),
        ((notice("stream_error", message="retrying"), reply("Done."), count(9, 9)), "finished"),
    ],
)
def test_endings(tmp_path, lines, ending):
    log = thread(tmp_path, notice("user_message", message="Go."), *lines)
    assert rows(log.runs, "ending", "status") == [(ending, "unknown")]


def test_an_interrupted_response_keeps_its_text_but_is_no_request():
    _, said = read(rollout.READER, meta("t"), reply("First"), notice("turn_aborted"))
    assert (said.event, said.reply) == ("planning", "First")


def test_odd_values(tmp_path):
    head = meta(
        uuid(2), forked_from_id="p", source=spawned_by("p"), subagent_history_start_ordinal=9
    )
    ends = [line for end, *_ in ENDS[::3] for line in (call("c"), end, output("c", ""))]
    fork = [head, count(1, 1), turn(1) | {"ordinal": 2}, record("r", 5)]
    for lines in (
        CONVERSATION,
        OTHER_CALLS,
        ends,
        timed(*fork, notice("task_complete", error={"message": "x"})),
    ):
        check_odd_values(rollout.READER, tmp_path, lines)


@pytest.mark.parametrize("folder", ["codex/git-sync", "codex/sregym"])
def test_real_rollouts(corpus, folder):
    log = ea.load(corpus / folder)
    expected = json.loads((corpus / "expected.json").read_text())[folder]
    del expected["basis"]
    assert {name: log.spend[name].sum().execute() for name in TOKENS} | {
        "runs": log.runs.count().execute(),
        "llm_calls": log.llm_calls.count().execute(),
        "function_and_custom_tool_calls": (log.tool_calls.tool != "web_search").sum().execute(),
    } == {"runs": 1} | expected
    assert rows(log.problems, "message") == []


def settings(**values):
    return notice("thread_settings_applied", thread_settings=values)


def test_each_request_has_the_tier_and_folder_of_its_time(tmp_path):
    git = {"branch": "fix", "repository_url": "git@example.com:acme/shop.git"}
    log = log_of(
        tmp_path,
        *timed(
            meta("t", cwd="/checkout", git=git),
            line("turn_context", model="gpt-6-sol"),
            settings(service_tier="priority"),
            record("a", 1000),
            meta("t", git={"branch": "next"}),
            line("turn_context", cwd="/checkout/web"),
            settings(),
            record("b", 1000),
            day=1,
        ),
    )
    requests = log.events.filter(log.events.event == "llm_call")
    assert rows(requests, "service_tier") == ["priority", None]
    assert rows(log.spend, "git_branch", "cwd") == [("fix", "/checkout"), ("next", "/checkout/web")]
    assert rows(log.runs, "project") == ["shop"]


WHOLE = {"input_tokens": 900, "output_tokens": 1}
NEXT = count(200, 100, output_tokens=1)


@pytest.mark.parametrize(
    ("lines", "gap"),
    [
        ([], None),
        ([count(200, 100, output_tokens=1, hologram_tokens=7)], "hologram_tokens"),
        ([reply("First,"), notice("turn_aborted")], "response's usage"),
        ([line("compacted", message="")], "compaction's usage"),
        ([line("token_usage_record", response_id="r", usage=WHOLE), line("compacted")], None),
        ([call("s", "spawn_agent"), output("s", '{"agent_id":"x"}'), NEXT], "subagent"),
        ([item("image_generation_call"), NEXT], "image_generation"),
        ([item("web_search_call"), NEXT], "web_search"),
    ],
)
def test_a_cost_that_lacks_a_part_is_not_complete(tmp_path, lines, gap):
    first = (line("turn_context", model="gpt-5"), reply("Yes."), count(100, 100, output_tokens=1))
    log = thread(tmp_path, *first, *lines)
    [(is_complete, named)] = rows(log.runs, "cost_complete", "cost_gap")
    assert is_complete == (gap is None)
    if gap:
        assert gap in named


def test_a_search_has_a_fee_and_opening_a_page_has_none(tmp_path):
    actions = [item("web_search_call", action={"type": kind}) for kind in ("search", "open_page")]
    log = thread(tmp_path, line("turn_context", model="gpt-5"), *actions, count(1000, 1000))
    assert rows(log.runs, "cost_usd") == [pytest.approx(1000 * 1.25 / 1e6 + 0.01)]


def test_a_namespace_is_part_of_a_tools_name(tmp_path):
    names = [("mcp__docs", "search"), ("mcp__mail__", "search"), ("collaboration", "wait_agent")]
    calls = [item("function_call", call_id=n, namespace=n, name=name) for n, name in names]
    assert rows(thread(tmp_path, *calls).tool_calls, "tool") == [
        "mcp__docs__search",
        "mcp__mail__search",
        "wait_agent",
    ]


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("Process exited with code 1\nOutput:\n", "no_match"),
        ("Process exited with code 2\nOutput:\nrg: no such folder", "failed"),
        ("Wall time: 0.6 seconds\naborted by user", "cancelled"),
        ("aborted by user after 3.0s", "cancelled"),
        ('exec_command failed: CreateProcess { message: "Rejected(\\"rejected by user', "refused"),
        ('exec_command failed: CreateProcess { message: "Rejected(\\"Failed to create', "failed"),
        ("patch rejected: writing outside of the project", "refused"),
        ("Process exited with code 0\nOutput:\naborted by user", "ok"),
    ],
)
def test_outcomes(tmp_path, text, outcome):
    log = thread(tmp_path, call("c", cmd="rg word"), output("c", text))
    assert rows(log.tool_calls, "outcome") == [outcome]


@pytest.mark.parametrize(
    ("before", "exit_code", "outcome"),
    [([], 1, "failed"), ([], 137, "failed"), ([notice("task_complete")], 137, "cancelled")],
)
def test_a_command_that_no_later_call_saw_end(tmp_path, before, exit_code, outcome):
    log = thread(
        tmp_path,
        call("a", cmd="make"),
        output("a", "Process running with session ID 7\nOutput:\n"),
        *before,
        notice("exec_command_end", call_id="a", exit_code=exit_code),
    )
    assert rows(log.tool_calls, "outcome", "exit_code") == [(outcome, exit_code)]


def test_a_wait_for_approval_is_no_duration(tmp_path):
    lines = [meta("t"), call("c", cmd="rm a")]
    done = output("c", "Wall time: 0.0000 seconds\nProcess exited with code 0\nOutput:\n")
    log = log_of(tmp_path, *timed(*lines), *timed(done, day=2))
    assert rows(log.tool_calls, "duration_ms") == [None]


IMPORTED = [
    notice("task_started", turn_id="external-import-turn-1"),
    notice("user_message", message="Asked elsewhere."),
    reply("Answered elsewhere."),
    notice("task_complete"),
]


def test_an_imported_session_counts_only_for_what_codex_added(tmp_path):
    assert rows(thread(tmp_path, *IMPORTED).runs, "counted") == [False]
    log = thread(tmp_path, *IMPORTED, turn(1), reply("Mine."), count(9, 9))
    assert rows(log.events, "event") == ["run_start", "llm_call"]


GUARDIAN = {"subagent": {"other": "guardian"}}


@pytest.mark.parametrize("link", [{}, {"parent_thread_id": "p"}, {"session_id": "p"}])
def test_a_guardian_is_no_run_of_its_own(tmp_path, link):
    write(tmp_path / "p.jsonl", *timed(meta("p"), count(100, 100)))
    lines = (meta("g", source=GUARDIAN, **link), call("c"), output("c", ""), count(50, 50))
    write(tmp_path / "g.jsonl", *timed(*lines))
    log = ea.load(tmp_path)
    assert rows(log.runs.filter(log.runs.counted), "run_id") == ["p"]
    assert set(rows(log.spend, "agent_type", "input_tokens")) == {(None, 100), ("guardian", 50)}


def test_a_guardians_request_counts_once_with_or_without_its_rollout(tmp_path):
    usage = {"response_id": "r", "token_usage": {"input_tokens": 50}, "guardian": {"model": "m"}}
    write(tmp_path / "p.jsonl", *timed(meta("p"), notice("raw_response_completed", **usage)))
    assert inputs(ea.load(tmp_path)) == [50]
    head = meta("g", source=GUARDIAN, parent_thread_id="p")
    write(tmp_path / "g.jsonl", *timed(head, record("r", 50)))
    assert inputs(ea.load(tmp_path)) == [50]


def test_a_fork_by_reference_has_its_history_but_not_its_cost(tmp_path):
    def exchange(text):
        return [notice("user_message", message=text), reply("Yes."), record(text, 100)]

    def rollout_file(name, first, *lines):
        numbered = (x | {"ordinal": n} for n, x in enumerate(timed(*lines), first))
        write(tmp_path / f"{name}.jsonl", *numbered)

    rollout_file("p", 0, meta("p"), *exchange("First."), *exchange("Later."))
    base = {"thread_id": "p", "end_ordinal_exclusive": 4}
    rollout_file("f", 4, meta("f", forked_from_id="p", history_base=base), *exchange("Second."))
    log = ea.load(tmp_path)
    assert rows(log.llm_calls, "run_id") == ["f", "p", "p"]
    said = [message["content"] for message in log.run("f").replay().messages()]
    assert said == ["First.", "Yes.", "Second.", "Yes."]


def test_a_fork_by_copy_has_its_history_with_or_without_its_parent(tmp_path):
    def exchange(n):
        return [turn(n), notice("user_message", message=f"Ask {n}"), reply("Yes."), count(n, 1)]

    head = meta(uuid(5), forked_from_id=uuid(1))
    write(tmp_path / "f.jsonl", *timed([head, *exchange(2)], *exchange(6), day=2))
    alone = ea.load(tmp_path).run(uuid(5)).replay()
    write(tmp_path / "p.jsonl", *timed(meta(uuid(1)), *exchange(2), *exchange(3)))
    for replay in (alone, ea.load(tmp_path).run(uuid(5)).replay()):
        said = [message["content"] for message in replay.messages()]
        assert said == ["Ask 2", "Yes.", "Ask 6", "Yes."]


def test_an_api_error_has_its_message_and_status(tmp_path):
    info = {"response_too_many_failed_attempts": {"http_status_code": 429}}
    error = {"message": '{"error":{"message":"Slow down."}}', "codex_error_info": info}
    log = thread(tmp_path, notice("task_complete", error=error))
    assert rows(log.errors, "message", "http_status") == [("Slow down.", 429)]


def test_sizes_of_what_entered_the_context():
    def message(role, text):
        return item("message", role=role, content=[{"type": "input_text", "text": text}])

    _, prompt, first, _, _, result, image, compaction = read(
        rollout.READER,
        meta("t"),
        message("developer", "Be brief."),
        message("user", "Go."),
        notice("user_message", message="Go."),
        reply("Yes."),
        call("a", cmd="ls"),
        call("b", "view_image"),
        count(9, 9),
        output("a", "Exit code: 0\nOutput:\n"),
        output("b", [{"type": "input_image", "image_url": "data:"}]),
        line("compacted", message="So far."),
    )
    assert (prompt.text_chars, first.attached_chars, compaction.text_chars) == (3, 9, 7)
    assert first.text_chars == len('Yes.{"cmd": "ls"}{}')
    assert [(e.text_chars, e.empty) for e in (result, image)] == [(21, True), (4000, False)]


@pytest.mark.parametrize(
    ("head", "reason", "expected"),
    [
        (meta("t"), "interrupted", (True, False)),
        (meta("t"), "replaced", (None, False)),
        (meta("t", source=spawned_by("p")), "interrupted", (None, True)),
    ],
)
def test_only_a_person_interrupts_and_types(head, reason, expected):
    lines = (notice("user_message", message="Go."), notice("turn_aborted", reason=reason))
    _, prompt = read(rollout.READER, head, *lines)
    assert (prompt.interrupted, prompt.automatic) == expected


def test_calls_that_never_reached_a_tool(tmp_path):
    texts = ("unsupported call: nosuch", "failed to parse function arguments: no cmd", "Fine.")
    lines = [line for text in texts for line in (call(text), output(text, text))]
    found = rows(thread(tmp_path, *lines).tool_calls, "rejected")
    assert found == ["unknown_tool", "invalid_arguments", None]


def test_counts_saved_with_a_decimal_point(tmp_path):
    log = log_of(
        tmp_path, meta("t"), reply("a"), count(100.0, 100.0), reply("b"), count(250, 150.0)
    )
    assert rows(log.llm_calls, "input_tokens") == [100, 150]
