"""Where people stopped the agent, and what they said."""

import pytest

import episodic_analysis as ea
from tests.builders.ticket_runs import call, drawn, llm, log_of_runs, run, shell, values
from tests.logs import log_of

DECLINED = "The user doesn't want to proceed with this tool use."


def says(words, **fields):
    return {"event": "user_message", "prompt": words, **fields}


@pytest.fixture
def log(tmp_path):
    steps = [
        says("Fix the build."),  # step 2
        llm(1),
        shell("go test"),
        llm(2, interrupted=True),
        says("[stopped]", automatic=True),
        says("Not that one.\nPASSWORD=hunter2"),
        llm(4),
        shell("git push", outcome="refused", error=None),  # step 9
        llm(8),
        says("Thanks."),
        llm(16, interrupted=True),
    ]
    return log_of_runs(tmp_path, run("a", *steps), run("b", says("Hello."), llm(1), call("read")))


def test_a_stop_has_the_work_before_it_and_the_words_after_it(log):
    report = ea.interruptions(log)
    assert values(report, "step", "kind", "command", "said", "cost_usd", "line") == [
        (12, "interrupted", None, None, 16, 12),
        (9, "refused", "git push", None, 4, 9),
        (5, "interrupted", "go test", "Not that one. PASSWORD=[masked]", 3, 5),
    ]
    assert report.headline == (
        "People stopped the agent in 1 of 2 runs, with 2 interruptions and 1 refusal, "
        "after $23.00 of work; most often it was using shell (2 times)."
    )
    assert ("shell: git push", "refused", 1) in drawn(report, "doing", "kind", "stops")


def test_runs_without_a_stop_give_the_usual_columns(log):
    table = ea.interruptions(log.where(run_id="b")).table
    assert table.empty
    assert list(table) == list(ea.interruptions(log).table)


def test_stops_are_still_listed_when_their_file_has_gone(log, tmp_path):
    (tmp_path / "log.jsonl").unlink()
    assert values(ea.interruptions(log), "said") == [None] * 3


def test_an_unknown_cost_is_not_zero(tmp_path):
    log = log_of_runs(tmp_path, run("a", says("Go."), llm(model="mine", interrupted=True)))
    report = ea.interruptions(log)
    assert values(report, "cost_usd") == [None]
    assert "The cost before 1 stop is unknown." in report.notes


def claude(*contents):
    """A Claude Code transcript in which each result answers a request for one command."""
    lines = []
    for n, content in enumerate(contents):
        if isinstance(content, tuple):
            use = {"type": "tool_use", "id": f"t{n}", "name": "Bash", "input": {"command": "ls"}}
            message = {"id": f"m{n}", "model": "claude-sonnet-4-5", "content": [use]}
            lines.append({"type": "assistant", "message": message | {"usage": {"input_tokens": 9}}})
            result = {"type": "tool_result", "tool_use_id": f"t{n}", "is_error": True}
            content = [result | {"content": content[0]}]
        lines.append({"type": "user", "message": {"role": "user", "content": content}})
    return [
        line | {"sessionId": "s", "uuid": f"u{n}", "timestamp": f"2026-05-01T12:00:{n:02}Z"}
        for n, line in enumerate(lines)
    ]


def test_a_refusal_counts_once_and_only_if_a_person_made_it(tmp_path):
    lines = claude(
        "Tidy up.",
        (f"{DECLINED} To tell you how to proceed, the user said:\nuse pnpm",),
        ("This command requires approval",),
        (DECLINED,),
        "[Request interrupted by user for tool use]",
        "Wrong folder.",
        "[Request interrupted by user]",
        "I mean the branch.",
    )
    report = ea.interruptions(log_of(tmp_path, *lines))
    assert sorted(values(report, "step", "kind", "said")) == [
        (3, "refused", "use pnpm"),
        (9, "refused", "Wrong folder."),
        (13, "interrupted", "I mean the branch."),
    ]
    assert "Left out: 1 call that a permission rule refused." in report.notes


def test_real_sessions(corpus):
    table = ea.interruptions(ea.load(corpus / "claude-code/team")).table
    assert table.kind.value_counts().to_dict() == {"refused": 29, "interrupted": 8}
