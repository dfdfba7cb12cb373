"""Extracting, cutting, showing and saving a replay."""

import asyncio
import json
import stat
from pathlib import Path

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

import episodic_analysis as ea
from tests.logs import log_of, rows, write

SECRET = "sk-ant-" + "a1B2c3D4e5F6g7H8i9J0"
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "replay-format-1.jsonl"


def event(name, **fields):
    return {"event": name, "run_id": "r1"} | fields


def call(tool, result="ok", args=None, **fields):
    return event("tool_call", tool=tool, args=args or {}, result=result, **fields)


def ask(**fields):
    return event("llm_call", **{"reply": "Next."} | fields)


def tools(replay):
    return [c.tool for c in replay.calls if c.tool]


@pytest.fixture
def run(tmp_path):
    return log_of(
        tmp_path,
        event("phase_start", phase="plan"),
        ask(model="claude-sonnet-4-5", input_tokens=1000, output_tokens=100),
        call("a"),
        event("phase_end", phase="plan", success=True),
        event("phase_start", phase="execute"),
        ask(cost_usd=1),
        call("b"),
        ask(cost_usd=2),
        call("c"),
        event("phase_end", phase="execute", success=False, cost_usd=5),
    ).run("r1")


@pytest.mark.parametrize(
    ("cut", "step", "kept"),
    [
        ({}, None, "abc"),
        ({"turn": 1}, 2, ""),
        ({"turn": 3}, 8, "ab"),
        ({"turn": 4}, 10, "abc"),
        ({"phase": "plan"}, 1, ""),
        ({"phase": "execute"}, 5, "a"),
        ({"phase": "execute", "turn": 3}, 8, "ab"),
        ({"step": 7}, 7, "a"),
        ({"step": 11}, 11, "abc"),
    ],
)
def test_cuts_and_that_they_are_saved(run, tmp_path, cut, step, kept):
    replay = run.replay(**cut)
    for each in (replay, ea.Replay.load(replay.save(tmp_path / "saved.jsonl"))):
        assert (each.cut, tools(each), each.run_id) == (step, list(kept), "r1")


@pytest.mark.parametrize(
    ("cut", "said"),
    [
        ({"turn": 5}, "no turn 5 in the run, which goes from turn 1 to turn 3.*turn=4"),
        ({"step": 12}, "ends at step 10"),
        ({"step": 0}, "is not a step"),
        ({"turn": "2"}, "is not a turn"),
        ({"phase": "review"}, "has plan and execute"),
        ({"phase": "plan", "turn": 3}, "no turn 3 in plan"),
        ({"step": 1, "turn": 1}, "step= alone"),
    ],
)
def test_a_cut_that_the_run_does_not_have(run, cut, said):
    with pytest.raises(ea.EpisodicError, match=said):
        run.replay(**cut)


def test_turns_numbered_per_phase(tmp_path):
    places = [("a", "plan", 1), ("b", "execute", 1), ("c", "execute", 2), ("d", "review", 1)]
    run = log_of(tmp_path, *(call(t, phase=p, turn=n) for t, p, n in places)).run("r1")
    assert tools(run.replay(turn=2)) == ["a", "b"]
    assert tools(run.replay(turn=1, phase="execute")) == ["a"]
    with pytest.raises(ea.EpisodicError, match=r"step 1 \(plan\), step 2 \(execute\) and step 4"):
        run.replay(turn=1)
    with pytest.raises(ea.ReplayMismatch):  # two turns, though both are turn 1
        run.replay().player().call("b")


def test_a_log_without_turns_is_cut_by_step(tmp_path):
    run = log_of(tmp_path, call("a"), call("b")).run("r1")
    with pytest.raises(ea.EpisodicError, match="step="):
        run.replay(turn=2)
    assert tools(run.replay(step=2)) == ["a"]


def test_a_turn_keeps_a_response_that_came_late(tmp_path):
    run = log_of(
        tmp_path,
        *(ask(), event("tool_call", tool="slow", args={}, call_id="c"), ask()),
        event("tool_response", call_id="c", result="done"),
    ).run("r1")
    assert run.replay(turn=2).player().call("slow") == "done"


def test_gaps_are_listed_kept_and_never_filled(tmp_path):
    replay = (
        log_of(
            tmp_path,
            call("whole"),
            call("cut", "the start of", truncated=True),
            event("tool_call", tool="bare", args={}, duration_ms=5),
            event("tool_call", tool="hung", args={}),
        )
        .run("r1")
        .replay()
    )
    saved = replay.save(tmp_path / "saved.jsonl")
    for each in (replay, ea.Replay.load(saved), ea.load(saved).run("r1").replay()):
        assert [(c.step, c.gap) for c in each.gaps] == [
            (2, "its result was truncated in the log"),
            (3, "its result was not logged"),
            (4, "the log holds no response to it"),
        ]
        assert "3 of the calls can't be replayed" in repr(each)
        assert "truncated in the log" in each._repr_html_()
        player = each.player()
        player.call("whole")
        with pytest.raises(ea.ReplayMismatch, match="step 2: cut can't be replayed"):
            player.call("cut")
        lenient = each.player(allow_truncated=True)
        assert [lenient.call("whole"), lenient.call("cut")] == ["ok", "the start of"]
        with pytest.raises(ea.ReplayMismatch, match="step 3: bare can't be replayed"):
            lenient.call("bare")


def test_an_outline_says_what_to_log(tmp_path):
    line = {"event": "tool_call", "tool": "read", "turn": 1, "durationMs": 4, "isError": False}
    log = log_of(tmp_path, line)
    shown = repr(log.run(rows(log.runs, "run_id")[0]).replay())
    assert "An outline of 1 tool call" in shown
    assert "log `args` and `result`" in shown


def test_a_success_whose_detail_was_dropped(tmp_path):
    with ea.Recorder(tmp_path, sample_successes=0, keep_days=0).run("r1") as episode:
        episode.tool_call("read", {"path": "a"}, error="busy")
        episode.tool_call("read", {"path": "a"}, result="text")
    gaps = ea.load(tmp_path).run("r1").replay().gaps
    assert [c.gap for c in gaps] == ["its detail was not kept"] * 2


def test_log_text_stays_text(tmp_path):
    shown = log_of(tmp_path, call("<script>x", "<img src=x>")).run("r1").replay()._repr_html_()
    assert "&lt;script&gt;x" in shown
    assert "<script" not in shown
    assert "<img" not in shown


def test_a_saved_replay_is_an_ordinary_log(run, tmp_path):
    saved = ea.load(run.replay().save(tmp_path / "out" / "saved.jsonl"), strict=True)
    assert rows(saved.tool_calls, "step", "tool", "turn") == [(3, "a", 1), (7, "b", 2), (9, "c", 3)]
    assert rows(saved.runs, "status", "cost_usd") == [("failed", pytest.approx(5.0045))]
    assert rows(saved.llm_calls, "input_tokens") == [1000, None, None]


def test_a_replay_saved_beside_its_log_is_not_counted_again(run, tmp_path):
    run.replay(turn=3).save(tmp_path / "a-saved.jsonl")
    assert rows(ea.load(tmp_path).runs, "tool_calls", "cost_usd") == [(3, pytest.approx(5.0045))]


@pytest.mark.parametrize("cut", [{}, {"turn": 1}, {"turn": 2}])
@pytest.mark.parametrize("run_id", ["r1", None])
def test_a_long_first_line_or_no_step_indexes_does_not_count_it_again(tmp_path, run_id, cut):
    lines = [event("user_message", prompt="word " * 20_000), *[ask(cost_usd=1), call("a")] * 2]
    log = log_of(tmp_path / "logs", *(line | {"run_id": run_id} for line in lines))
    before = rows(ea.load(tmp_path).runs, "run_id", "steps", "cost_usd")
    for name in ("a.jsonl", "z.jsonl"):
        ea.load(tmp_path).run(before[0][0]).replay(**cut).save(tmp_path / "logs" / name)
    after = ea.load(tmp_path)
    assert rows(after.runs, "run_id", "steps", "cost_usd") == before
    assert before[0][1:] == (5, 2)
    assert after.files.loaded.sum().execute() == log.files.loaded.sum().execute()


def test_a_saved_replay_is_masked_and_private(tmp_path):
    log = log_of(tmp_path, call("get", f"key {SECRET}", {"password": "hunter2"}))
    replay = log.run("r1").replay()
    path = replay.save(tmp_path / "saved.jsonl")
    for private in (SECRET, "hunter2", rows(log.tool_calls, "args_hash")[0]):
        assert private not in path.read_text() + repr(replay) + repr(replay.calls)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "[masked] in place of a secret" in repr(replay)


def test_saving_replaces_only_another_replay(run, tmp_path):
    replay, log = run.replay(), tmp_path / "log.jsonl"
    before = log.read_bytes()
    (tmp_path / "link.jsonl").symlink_to(log)
    for path in (log, tmp_path / "link.jsonl"):
        with pytest.raises(ea.EpisodicError, match="log's own files"):
            replay.save(path)
    for path in (write(tmp_path / "notes.txt", "mine"), tmp_path):
        with pytest.raises(ea.EpisodicError, match="not a saved replay"):
            replay.save(path)
    assert log.read_bytes() == before
    saved = replay.save(tmp_path / "saved.jsonl")
    assert ea.Replay.load(run.replay(turn=2).save(saved)).cut == 6
    with pytest.raises(ea.EpisodicError, match="log's own files"):
        ea.load(saved).run("r1").replay().save(saved)


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ([], "not a saved replay"),
        ([call("a")], "not a saved replay"),
        ([call("a", replay={"format": 2})], "format 2.*Upgrade"),
        ([call("a", replay={"format": 1}), '{"event": '], r"bad.jsonl:2: "),
        ([call("a", replay={"format": 1}), call(["a"])], r"bad.jsonl:2: .*tool"),
    ],
)
def test_loading_a_bad_file(tmp_path, lines, said):
    with pytest.raises(ea.EpisodicError, match=said):
        ea.Replay.load(write(tmp_path / "bad.jsonl", *lines))


def test_format_1_still_opens():
    """The file is never written again: it stands for those that users have kept."""
    replay = ea.Replay.load(FORMAT_1)
    assert (replay.cut, replay.agents) == (17, ["main", "scout"])
    assert [(c.step, c.tool) for c in replay.gaps] == [(15, "size")]
    with replay.player() as player:
        ask_model = player.model(lambda: pytest.fail("live"))
        assert ask_model() == "Look around."
        assert player.call("explore", {"api_key": "any"}) == ["a.py"]
        with pytest.raises(FileNotFoundError) as raised:
            player.call("read", {"path": "b.py"})
        assert ask_model() == "Measure it."
        assert player.call("read", {"path": "c.py"}, live=lambda: "live") == "live"
        assert player.tool(lambda: None, "size", restore=tuple)() == (1, 2)
    assert raised.value.filename == "b.py"
    assert rows(ea.load(FORMAT_1, strict=True).runs, "cost_usd") == [0.75]


@pytest.fixture
def talk(tmp_path):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    return log_of(
        tmp_path,
        event("run_start", prompt="Be brief."),
        event("user_message", prompt="Fix it."),
        ask(reply="Looking. "),
        call("fs.read", {"n": 1}, {"path": "a"}, call_id="fs.read:0"),
        call("test", "red", call_id="t1", is_error=True),
        ask(reply=""),
        call("shot", [image], call_id="t2"),
        event("user_message", prompt="Go on."),
        ask(),
        call("big", truncated=True),
    ).run("r1")


def test_messages_for_openai(talk):
    def calling(id, name, arguments="{}"):
        return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}

    first = [calling("step-4", "fs_read", json.dumps({"path": "a"})), calling("t1", "test")]
    assert talk.replay(step=9).messages() == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": "Looking. ", "tool_calls": first},
        {"role": "tool", "tool_call_id": "step-4", "content": '{"n": 1}'},
        {"role": "tool", "tool_call_id": "t1", "content": "red"},
        {"role": "assistant", "content": None, "tool_calls": [calling("t2", "shot")]},
        {"role": "tool", "tool_call_id": "t2", "content": "[image]"},
        {"role": "user", "content": "Go on."},
    ]


def test_messages_for_anthropic(talk):
    replay = talk.replay(step=9)
    found = replay.messages("anthropic")
    assert replay.system_prompt == "Be brief."
    assert [(m["role"], [block["type"] for block in m["content"]]) for m in found] == [
        ("user", ["text"]),
        ("assistant", ["text", "tool_use", "tool_use"]),
        ("user", ["tool_result", "tool_result"]),
        ("assistant", ["tool_use"]),
        ("user", ["tool_result", "text"]),
    ]
    failed = {"type": "tool_result", "tool_use_id": "t1", "content": "red", "is_error": True}
    assert found[2]["content"][1] == failed
    assert found[4]["content"][0]["content"][0]["type"] == "image"


def test_messages_from_a_pydantic_ai_agent(tmp_path):
    model = TestModel(custom_output_text="Hi.")
    with ea.Recorder(tmp_path, "DEBUG").run("r1") as episode:
        model.request = episode.model(model.request)
        asyncio.run(Agent(model, instructions="Be brief.").run("Hello?"))
    said = [tuple(m.values()) for m in ea.load(tmp_path).run("r1").replay().messages()]
    assert said == [("system", "Be brief."), ("user", "Hello?"), ("assistant", "Hi.")]


def test_a_replay_says_when_its_messages_lack_the_task(talk, tmp_path):
    lacking = log_of(tmp_path / "other", ask(), call("a")).run("r1").replay()
    assert "messages() lacks it" in repr(lacking)
    assert "messages() lacks it" not in repr(talk.replay(step=9))


def test_messages_hold_a_truncated_result_only_if_asked(talk):
    with pytest.raises(ea.EpisodicError, match=r"step 10.*truncated.*Cut with step=10"):
        talk.replay().messages()
    assert talk.replay().messages(allow_truncated=True)[-1]["content"] == "ok"


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"role": "assistant", "content": "Hi."}}]},
        {"type": "message", "content": [{"type": "thinking"}, {"type": "text", "text": "Hi."}]},
        {"output": [{"type": "message", "content": [{"type": "output_text", "text": "Hi."}]}]},
        {"parts": [{"part_kind": "text", "content": "Hi."}, {"part_kind": "tool-call"}]},
    ],
)
def test_messages_from_a_wrapped_model(tmp_path, reply):
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello?"}]
    with ea.Recorder(tmp_path, "DEBUG").run("r1") as episode:
        episode.model(lambda messages: reply)(opening)
    said = ea.load(tmp_path).run("r1").replay().messages()
    assert said == [*opening, {"role": "assistant", "content": "Hi."}]
