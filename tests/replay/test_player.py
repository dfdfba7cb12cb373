"""Playing a replay against an agent."""

import asyncio
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from itertools import count

import pytest

import episodic_analysis as ea
from tests.logs import log_of, rows
from tests.replay.test_replay import SECRET, ask, call, event


def never(**args):
    pytest.fail("A live tool ran.")


@pytest.fixture
def of(tmp_path):
    return lambda *lines, **cut: log_of(tmp_path, *lines).run("r1").replay(**cut)


@pytest.fixture
def recording(tmp_path):
    @contextmanager
    def record(**cut):
        replays = []
        with ea.Recorder(tmp_path / "logs", "DEBUG").run("r1") as episode:
            yield episode, replays
        saved = ea.load(tmp_path / "logs").run("r1").replay(**cut).save(tmp_path / "saved.jsonl")
        replays.append(ea.Replay.load(saved))

    return record


def test_equal_calls_get_their_results_in_turn_until_they_are_used_up(of):
    run_tests = (
        of(call("run_tests", "red"), call("run_tests", "green")).player().tool(never, "run_tests")
    )
    assert [run_tests(), run_tests()] == ["red", "green"]
    with pytest.raises(ea.ReplayMismatch, match="used up"):
        run_tests()


def test_order_is_free_within_a_turn_and_among_keys(of):
    calls = [call("read", path, {"path": path, "lines": 5}, turn=1) for path in "ab"]
    with of(*calls).player() as player:
        assert player.call("read", {"lines": 5.0, "path": "b"}) == "b"
        assert player.call("read", '{"lines": 5, "path": "a"}') == "a"


PLAN = [("read", {"path": "a"}), ("edit", {"path": "a", "text": "x"}), ("test", {})]


@pytest.mark.parametrize("cut", [{}, {"turn": 4}])
@pytest.mark.parametrize(
    ("made", "step", "said"),
    [
        ([PLAN[0], ("write", PLAN[1][1])], 4, r'\n- edit\(.*\n\+ write\({"path"'),
        ([PLAN[0], ("edit", {"path": "a", "text": "y"})], 4, r'-  "text": "x"\n\+  "text": "y"'),
        ([PLAN[0], PLAN[2]], 4, r"comes later, at step 6 \(turn 3\)"),
        ([PLAN[1]], 2, "comes later"),
        ([PLAN[0], PLAN[0]], 4, "used up"),
        (PLAN[:2], 6, "never called test"),
    ],
)
def test_a_planted_change_fails_at_its_step(of, cut, made, step, said):
    replay = of(*(line for t, args in PLAN for line in (ask(), call(t, "ok", args))), **cut)

    def agent():
        with replay.player() as player:
            for tool, args in made:
                player.tool(never, tool)(**args)

    with pytest.raises(ea.ReplayMismatch, match=said) as raised:
        agent()
    assert raised.value.step == step


def test_a_diff_shows_a_change_deep_in_a_long_argument(of):
    text = "".join(f"line {n}\n" for n in range(5000))
    player = of(call("write", "ok", {"text": text})).player()
    with pytest.raises(ea.ReplayMismatch, match=r"-line 4000\\n\n\+changed") as raised:
        player.call("write", {"text": text.replace("line 4000", "changed")})
    assert len(str(raised.value)) < 400


def test_tools_are_live_only_after_the_cut(of):
    player = of(ask(), call("read", "old"), ask(), call("read", "failed"), turn=2).player()
    read = player.tool(lambda: "live", "read")
    assert [read(), read(), player.call("other", live=lambda: 1)] == ["old", "live", 1]
    with pytest.raises(ea.EpisodicError, match="past the cut"):
        player.call("read")


def test_a_swallowed_mismatch_still_fails_and_nothing_goes_live(of):
    player = of(call("a"), call("b"), step=2).player()
    for tool in ("wrong", "a", "b"):
        with suppress(Exception):
            player.tool(never, tool)()
    with pytest.raises(ea.ReplayMismatch, match="wrong"):
        player.assert_finished()
    with pytest.raises(ea.ReplayMismatch, match="wrong"), player:
        raise KeyError("what the agent made of it")


def test_a_cut_inside_a_turn_lets_the_rest_of_it_come_first(of):
    lines = [
        *(ask(), call("first"), ask()),
        *(event("tool_call", tool=tool, args={}, call_id=tool) for tool in "ab"),
        *(event("tool_response", call_id=tool, result="old") for tool in "ab"),
        call("c"),
    ]
    replay = of(*lines, step=7)
    with replay.player() as player:
        made = [player.call(tool, live=lambda: "live") for tool in ("first", "c", "b", "a")]
    assert made == ["ok", "live", "live", "old"]
    for tools in (["b"], ["first", "d"]):
        player = replay.player()
        with pytest.raises(ea.ReplayMismatch):
            list(map(lambda tool, player=player: player.call(tool, live=never), tools))
    assert [m["role"] for m in replay.messages()] == ["assistant", "tool"] * 2


def test_without_turns_only_overlapping_calls_may_swap(of):
    replay = of(
        *(event("tool_call", tool=tool, args={}, call_id=tool) for tool in "ab"),
        *(event("tool_response", call_id=tool, result=tool) for tool in "ab"),
        call("c", "c"),
    )
    assert list(map(replay.player().call, "bac")) == list("bac")
    assert list(map(replay.player(ordered=False).call, "cab")) == list("cab")
    with pytest.raises(ea.ReplayMismatch):
        replay.player().call("c")


def test_threads_each_get_one_result(of):
    player = of(*(call("next", n, turn=1) for n in range(200))).player()
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(player.call, ["next"] * 200)) == list(range(200))


def test_async_tools_keep_their_signature(of):
    async def fetch(url: str) -> str:
        return "live"

    lines = [call("fetch", url.upper(), {"url": url}, turn=1) for url in "ab"]
    wrapped = of(*lines, turn=2).player().tool(fetch)

    async def agent():
        return [*await asyncio.gather(wrapped("b"), wrapped(url="a")), await wrapped("a")]

    assert asyncio.run(agent()) == ["B", "A", "live"]
    assert inspect.signature(wrapped) == inspect.signature(fetch)


def test_a_function_that_hides_being_async_is_still_awaited(recording):
    async def fetch():
        return "page"

    async def agent(tools):
        return [await tools.tool(lambda: fetch(), "get")(), await tools.model(lambda: fetch())()]

    with recording() as (episode, replays):
        asyncio.run(agent(episode))
    with replays[0].player() as player:
        assert asyncio.run(agent(player)) == ["page", "page"]


def test_a_resumed_run_pays_only_for_its_live_requests(recording, tmp_path):
    def model():
        return {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 1000, "output_tokens": 0}}

    with recording(turn=2) as (episode, replays):
        episode.model(model)()
    with ea.Recorder(tmp_path / "resumed").run() as episode, replays[0].player() as player:
        resumed = episode.model(player.model(model))
        assert resumed() == resumed()
    paid = rows(ea.load(tmp_path / "resumed").llm_calls, "input_tokens", "cost_usd")
    assert paid == [(None, 0), (1000, pytest.approx(0.003))]


def test_ignored_and_masked_arguments_match(of):
    replay = of(call("post", "ok", {"now": 1, "body": {"now": 1, "text": f"key {SECRET}"}}))
    args = {"now": 2, "body": {"now": 2, "text": f"key {SECRET}"}}
    assert replay.player(ignore="now").call("post", args) == "ok"
    assert replay.player().tool(never, "post", ignore=["now"])(**args) == "ok"
    with pytest.raises(ea.ReplayMismatch) as raised:
        replay.player().call("post", args)
    assert SECRET not in str(raised.value)


def test_a_caller_may_change_its_result(of):
    replay = of(call("list", {"files": ["a"]}))
    replay.player().call("list")["files"].clear()
    assert replay.player().call("list") == {"files": ["a"]}


def test_none_is_a_result_and_a_tuple_needs_restoring(recording):
    with recording() as (episode, replays):
        episode.tool(lambda: None, "quiet")()
        episode.tool(lambda: (1, 2), "pair")()
    player = replays[0].player()
    assert [player.call("quiet"), player.tool(never, "pair", restore=tuple)()] == [None, (1, 2)]
    player = replays[0].player()
    player.call("quiet")
    with pytest.raises(ea.ReplayMismatch, match=r"was a tuple.*restore="):
        player.call("pair")


class Refused(Exception):
    made = 0

    def __init__(self, *, code):
        super().__init__(f"refused with {code}")
        self.code = code
        Refused.made += 1


@pytest.mark.parametrize(
    ("error", "attribute"),
    [
        (KeyError("id"), "args"),
        (FileNotFoundError(2, "No such file", "a.py"), "filename"),
        (Refused(code=429), "code"),
        (subprocess.CalledProcessError(3, ["make"]), "returncode"),
    ],
)
def test_an_error_is_raised_as_its_own_class(recording, error, attribute):
    def fail():
        raise error

    with recording() as (episode, replays), suppress(Exception):
        episode.tool(fail)()
    with pytest.raises(type(error)) as raised:
        replays[0].player().call("fail")
    assert str(raised.value) == str(error)
    assert getattr(raised.value, attribute) == getattr(error, attribute)
    assert Refused.made == 1


@pytest.mark.parametrize(
    ("module", "name"), [("this", "Error"), ("builtins", "print"), ("builtins", "SystemExit")]
)
def test_what_a_log_names_is_never_imported_or_called(tmp_path, capsys, module, name):
    exception = {"module": module, "name": name, "message": "boom", "args": ["boom"]}
    line = call("a", is_error=True, detail={"exception": exception}, replay={"format": 1})
    log_of(tmp_path, line)
    with pytest.raises(ea.RecordedError, match="boom"):
        ea.Replay.load(tmp_path / "log.jsonl").player().call("a")
    assert ("this" not in sys.modules, capsys.readouterr().out) == (True, "")


def test_errors_from_other_logs(of):
    timeout = event("tool_call", tool="b", args={}, error={"type": "TimeoutError", "message": "5s"})
    player = of(call("a", "Exit code 1\nall of it", is_error=True), timeout).player()
    with pytest.raises(ea.RecordedError, match="Exit code 1\nall of it"):
        player.call("a")
    with pytest.raises(TimeoutError, match="5s"):
        player.call("b")


def test_a_model_is_held_to_its_prompt_unless_the_replay_is_cut(recording, tmp_path):
    def model(prompt):
        if prompt == "fail":
            raise ConnectionError("down")
        return prompt.upper()

    with recording() as (episode, replays):
        episode.model(model)("one")
        with suppress(ConnectionError):
            episode.model(model)("fail")
    played = replays[0].player().model(lambda prompt: never())
    assert played("one") == "ONE"
    with pytest.raises(ConnectionError, match="down"):
        played("fail")
    with pytest.raises(ea.ReplayMismatch, match="another prompt"):
        replays[0].player().model(model)("new")
    assert replays[0].player().model(model, match_prompt=False)("new") == "ONE"
    resumed = ea.load(tmp_path / "logs").run("r1").replay(turn=2).player().model(model)
    assert [resumed("new"), resumed("two")] == ["ONE", "TWO"]


def test_a_model_does_not_run_ahead_of_the_tools(of):
    model = of(ask(), call("a"), ask(), turn=2).player().model(never)
    model()
    with pytest.raises(ea.ReplayMismatch, match="step 2"):
        model()


def test_calls_made_by_a_tool_are_replayed_with_it(recording):
    with recording() as (episode, replays):
        inner, model = episode.tool(lambda: 1, "inner"), episode.model(lambda: 2)
        model()
        episode.tool(lambda: inner() + model(), "outer")()
    with replays[0].player() as player:
        assert [player.model(never)(), player.call("outer")] == [2, 3]


def test_a_subagent_that_a_tool_ran_has_its_own_player(of):
    sub = {"run_id": "scout", "parent_run_id": "r1"}
    replay = of(
        event("tool_call", tool="explore", args={}, call_id="c"),
        call("read", "theirs") | sub,
        event("tool_response", call_id="c", result="report"),
        call("read", "ours"),
    )
    with replay.player() as player:
        assert [player.call("explore"), player.call("read")] == ["report", "ours"]
    with replay.player(agent="scout") as player:
        assert player.call("read") == "theirs"
    assert "player(agent='scout')" in repr(replay)


def test_subagents_that_the_program_ran_share_the_player(of):
    lines = [call(a + n, a) | {"run_id": a, "parent_run_id": "r1"} for a in "xy" for n in "12"]
    replay = of(event("run_start"), *lines, step=6)
    with replay.player() as player:
        assert [player.call(t, live=never) for t in ("y1", "x1", "x2", "y2")] == list("yxxy")
    with pytest.raises(ea.ReplayMismatch):
        replay.player().call("x2", live=never)


def test_a_mismatch_holds_nothing_that_a_terminal_would_obey(tmp_path):
    call = {"event": "tool_call", "run_id": "r", "phase": "fix\x1b]0;title\x07", "result": "ok"}
    replay = log_of(tmp_path, call | {"tool": "read\x1b[2J", "args": {}}).run("r").replay()
    for fail in (lambda: replay.player().call("write"), replay.player().assert_finished):
        with pytest.raises(ea.ReplayMismatch, match=r"(?s)^step 1 \(fix\): .* read\({}\)") as found:
            fail()
        assert "\x1b" not in str(found.value)


@pytest.mark.parametrize("as_subagent", [False, True])
def test_a_cut_inside_a_tool_does_not_repeat_its_earlier_calls(tmp_path, as_subagent):
    recorder, ran = ea.Recorder(tmp_path, clock=count(1_800_000_000).__next__), []
    refund, notify = (ea.tool(ran.append, name=name) for name in ("refund", "notify"))

    @ea.tool
    def delegate():
        with recorder.run(parent_run_id="r") if as_subagent else nullcontext():
            refund("refund")
            notify("notify")

    with recorder.run("r") as episode:
        delegate()
        episode.set_outcome(success=False)
    run = ea.load(tmp_path).run("r")
    steps = {call.tool: call.step for call in run.replay().calls}
    inside = run.replay(step=steps["notify"])
    with pytest.raises(ea.ReplayMismatch, match=r"refund would run again.*step=2"), inside.player():
        delegate()
    assert ran == ["refund", "notify"]
    with run.replay(step=steps["refund"]).player():
        delegate()
    assert ran == ["refund", "notify"] * 2
