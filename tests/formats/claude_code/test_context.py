"""What Claude Code's logs say about sizes, interruptions and quiet faults."""

from collections import Counter

import episodic_analysis as ea
from tests.builders.claude_logs import answer, assistant, line, text, use, user
from tests.logs import log_of, rows, write

IMAGE = {"type": "image", "source": {"type": "base64", "data": "A" * 90_000}}


def of_kind(log, event, *columns):
    return rows(log.events.filter(log.events.event == event), *columns)


def attachment(kind, **fields):
    return line("attachment", attachment={"type": kind}, **fields)


def test_sizes(tmp_path):
    log = log_of(
        tmp_path,
        user([text("Look"), IMAGE]),
        assistant("m1", "r1", {"type": "thinking", "thinking": "Hmm"}),
        assistant("m1", "r1", text("On it")),
        assistant("m1", "r1", use("t1", command="ls"), use("t2")),  # {"command":"ls"} and {}
        answer("t1", "a.py"),
        answer("t2", [text("see"), IMAGE]),
        line("system", subtype="compact_boundary"),
        user("A summary", isCompactSummary=True),
    )
    assert rows(log.events, "event", "text_chars") == [
        ("user_message", 4004),
        ("llm_call", 5 + 16 + 2),
        ("tool_call", None),
        ("tool_call", None),
        ("tool_response", 4),
        ("tool_response", 4003),
        ("compaction", 9),
    ]


def test_attachments_go_to_their_agents_next_request_also_when_the_file_grows(tmp_path):
    lines = [
        user("Go"),
        attachment("date", rendered="12345678"),  # ten characters, with its quotes
        attachment("command_permissions"),
        user("<system-reminder>", isMeta=True),
        assistant("m0", isSidechain=True),
        assistant("m1"),
        assistant("m2"),
    ]
    ea.load(write(tmp_path / "s1.jsonl", *lines[:4]))
    log = ea.load(write(tmp_path / "s1.jsonl", *lines))
    requests = of_kind(log, "llm_call", "line", "attached_chars")
    assert sorted(requests) == [(5, None), (6, 10 + 17), (7, None)]
    assert rows(log.runs, "steps") == [4]


def test_interruptions_and_automatic_messages(tmp_path):
    log = log_of(
        tmp_path,
        user("Go"),
        user([text("[Request interrupted by user]")]),
        user([text("[Request interrupted by user for tool use]")]),
        user("<task-notification>Done"),
        user([text("How to test")], isMeta=True),
        user("Look", isSidechain=True, second=1),
    )
    assert rows(log.events, "automatic") == [False, True, True, True, True, True]
    assert rows(log.events, "interrupted") == [None, True, None, None, None, None]


def test_quiet_faults(tmp_path):
    log = log_of(
        tmp_path,
        assistant("m1", stop="max_tokens"),
        assistant("m2", stop="refusal"),
        answer("t1", "(Bash completed with no output)"),
        answer("t2", "<tool_use_error>InputValidationError: no path", is_error=True),
        answer("t3", "<tool_use_error>Error: No such tool available: Fly", is_error=True),
    )
    assert of_kind(log, "llm_call", "abnormal_stop") == ["cut_off", "refused"]
    assert of_kind(log, "tool_response", "empty", "rejected") == [
        (True, None),
        (False, "invalid_arguments"),
        (False, "unknown_tool"),
    ]


def test_a_result_can_report_an_error_without_the_flag(tmp_path):
    results = ([text('{"error": "No such order"}')], '{"error": null}', "Error: not a repository")
    log = log_of(tmp_path, *(answer(f"t{n}", result) for n, result in enumerate(results)))
    assert rows(log.events, "reports_error") == [True, False, True]


def test_real_interruptions_and_cache_misses(corpus):
    log = ea.load(corpus / "claude-code/team")
    assert rows(log.events, "interrupted").count(True) == 8
    assert Counter(rows(log.events, "cache_miss_reason"))["tools_changed"] > 0
