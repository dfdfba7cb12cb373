import asyncio
import inspect
import json
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.usage import RequestUsage

import episodic_analysis as ea
from episodic_analysis.recording.detail import detail_files, read_detail
from episodic_analysis.recording.file_names import file_stem, log_path
from episodic_analysis.recording.sampling import is_sampled
from episodic_analysis.text.arguments import args_hash
from tests.logs import rows

SECRET = "sk-ant-" + "a1B2c3D4e5F6g7H8i9J0"


@pytest.fixture
def recorder(tmp_path):
    recorder = ea.Recorder(
        tmp_path, sample_successes=0, keep_days=0, clock=lambda: 1_780_000_000.25
    )
    yield recorder
    assert recorder.faults == 0


def lines(recorder, event=None, run_id="r1", recording=1):
    raw = log_path(recorder.folder, run_id, recording).read_bytes().splitlines()
    return [line for line in map(json.loads, raw) if event in (None, line["event"])]


def detail(recorder, run_id="r1"):
    return read_detail(log_path(recorder.folder, run_id), run_id)


def read_file(path: str, limit: int = 5) -> str:
    """Read a file."""
    if path == "missing":
        raise FileNotFoundError(2, "No such file", path)
    return f"text of {path}"


def test_a_secret_in_coloured_output_reaches_neither_file(recorder):
    said = "error: \x1b[1mDB_PASSWORD\x1b[0m=hunter2 was refused"
    with recorder.run("r1") as episode:
        episode.tool_call("shell", is_error=True, message=said, result=said)
        episode.set_outcome(False)
    assert lines(recorder, "tool_call")[0]["message"] == "error: DB_PASSWORD=[masked] was refused"
    assert detail(recorder)[2]["result"] == "error: DB_PASSWORD=[masked] was refused"


def test_a_reply_with_no_cached_tokens_is_recorded_as_a_miss(recorder):
    def ask(cached):
        usage = {"prompt_tokens": 10_000, "prompt_tokens_details": {"cached_tokens": cached}}
        return {"model": "gpt-5", "usage": usage}

    with recorder.run("r1") as episode:
        for cached in (0, 9900, 0):
            episode.model(ask)(cached)
    assert [line["cache_read_tokens"] for line in lines(recorder, "llm_call")] == [0, 9900, 0]
    assert ea.cache_misses(ea.load(recorder.folder)).table.tokens.tolist() == [10_000]


def test_the_skeleton_has_every_step_and_the_detail_has_the_text(recorder):
    with recorder.run("r1", "BILL-1", prompt_version="v42") as episode:
        episode.user_message("Fix it")
        with episode.phase("execute") as phase:
            episode.llm_call(model="m", input_tokens=9, reasoning="Look first")
            assert episode.tool(read_file)("a.py") == "text of a.py"
            episode.record("memory_read", hits=2, query="my words", detail={"documents": ["d"]})
            phase.set_outcome(success=False, cost_usd=0.5)
        episode.set_outcome(output="Gave up")
    found = lines(recorder)
    assert [line.pop("step_index") for line in found] == list(range(1, 10))
    assert {(x.pop("ts"), x.pop("run_id")) for x in found} == {("2026-05-28T20:26:40.250Z", "r1")}
    assert found[5].pop("duration_ms") >= 0
    turn = {"phase": "execute", "turn": 1}
    call = {"tool": "read_file", "call_id": "c5", **turn}
    failed = {"success": False, "level": "ERROR"}
    assert found == [
        {"event": "run_start", "ticket": "BILL-1", "prompt_version": "v42"},
        {"event": "user_message", "text_chars": 6},
        {"event": "phase_start", "phase": "execute"},
        {"event": "llm_call", "model": "m", "input_tokens": 9, **turn},
        {"event": "tool_call", "args_hash": args_hash({"path": "a.py"}), "target": "a.py", **call},
        {"event": "tool_response", "is_error": False, "text_chars": 12, **call},
        {"event": "memory_read", "hits": 2, **turn},
        {"event": "phase_end", "phase": "execute", "turns": 1, "cost_usd": 0.5, **failed},
        {"event": "completion", "turn": 1, **failed},
    ]
    assert detail(recorder) == {
        2: {"prompt": "Fix it"},
        4: {"reasoning": "Look first"},
        5: {"args": {"path": "a.py"}},
        6: {"result": "text of a.py"},
        7: {"detail": {"query": "my words", "documents": ["d"]}},
        9: {"output": "Gave up"},
    }
    (file,) = detail_files(recorder.folder)
    assert (file.run_id, file.last_at) == ("r1", datetime.fromtimestamp(1_780_000_000.25, UTC))
    assert stat.S_IMODE(file.path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("level", "share", "success", "kept"),
    [
        ("INFO", 0, True, False),
        ("INFO", 1, True, True),
        ("INFO", 0, False, True),
        ("INFO", 0, None, True),
        ("DEBUG", 0, True, True),
        ("WARN", 1, True, False),
        ("ERROR", 1, False, True),
    ],
)
def test_whose_detail_is_kept(tmp_path, level, share, success, kept):
    recorder = ea.Recorder(tmp_path, level, share, keep_days=0)
    with recorder.run("r1") as episode:
        episode.user_message("private")
        episode.set_outcome(success)
    assert len(lines(recorder)) == 3
    assert len(list(detail_files(tmp_path))) == kept


def test_a_success_keeps_errors_and_calls_that_never_recovered(recorder):
    with recorder.run("r1") as episode:
        episode.tool_call("search", {"q": 1}, error="timed out")
        episode.tool_call("search", {"q": 1}, result="found")
        with suppress(FileNotFoundError):
            episode.tool(read_file)("missing")
        episode.llm_call(reply="{oops", level="error")
    assert sorted(detail(recorder)) == [4, 5, 6]
    assert [x.get("level") for x in lines(recorder)[1:6]] == ["WARN", None, None, "WARN", "ERROR"]


@pytest.mark.parametrize("outside", [False, True])
def test_debug_is_switched_on_for_one_run_while_it_runs(recorder, outside):
    with recorder.run("r1") as one, recorder.run("r2") as other:
        for episode in (one, other):
            episode.user_message("early")
            episode.record("memory_read", level="DEBUG")
        (recorder.folder / ".debug").write_text("r1\n") if outside else recorder.debug("r1")
        for episode in (one, other):
            episode.record("memory_read", level="DEBUG")
    assert (detail(recorder), detail(recorder, "r2")) == ({2: {"prompt": "early"}}, {})
    assert [len(lines(recorder, "memory_read", name)) for name in ("r1", "r2")] == [1, 0]


@pytest.mark.parametrize("success", [True, False])
def test_a_subagent_keeps_its_detail_if_its_parent_fails(recorder, success):
    with recorder.run("r1") as episode:
        with recorder.run("sub", parent_run_id="r1") as subagent:
            subagent.user_message("help")
        episode.set_outcome(success)
    assert {line["parent_run_id"] for line in lines(recorder, run_id="sub")} == {"r1"}
    assert bool(detail(recorder, "sub")) is not success


def test_an_exception_is_recorded_once_linked_to_its_call_and_raised(recorder):
    with pytest.raises(FileNotFoundError), recorder.run("r1") as episode, episode.phase("a"):
        episode.tool(read_file)("missing")
    (error,) = lines(recorder, "error")
    assert (error["error_type"], error["trigger_step"]) == ("FileNotFoundError", 3)
    assert [line["success"] for line in lines(recorder)[-2:]] == [False, False]
    assert "in read_file" in detail(recorder)[4]["stack"]
    assert detail(recorder)[4]["detail"]["exception"] == {
        "module": "builtins",
        "name": "FileNotFoundError",
        "message": "[Errno 2] No such file: 'missing'",
        "args": [2, "No such file", "missing"],
    }


def test_a_retried_phase_and_a_clean_exit_are_a_success(recorder):
    with suppress(SystemExit), recorder.run("r1") as episode:
        for success in (False, True):
            with episode.phase("validate") as phase:
                phase.set_outcome(success)
        sys.exit(0)
    assert [line.get("attempt") for line in lines(recorder, "phase_end")] == [None, 2]
    assert lines(recorder)[-1]["success"] is True


def test_flags_are_linked_to_the_call_that_set_them_among_threads_and_tasks(recorder):
    with recorder.run("r1") as episode:

        def edit(name):
            episode.on_flag_change({"force_draft": True}, {"flag": "force_draft", "reason": name})

        async def later(name):
            await asyncio.sleep(0)
            edit(name)

        async def together():
            hidden = episode.tool(lambda name: later(name))
            await asyncio.gather(episode.tool(later)("a"), hidden("b"), hidden("c"))

        asyncio.run(together())
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(episode.tool(edit), map(str, range(50))))
        edit("outside")
        episode.set_outcome(False)
    *inside, outside = lines(recorder, "policy_flags_snapshot")
    steps = detail(recorder)
    assert len(inside) == 53
    assert all(steps[x["trigger_step"]]["args"]["name"] == x["mutation"]["reason"] for x in inside)
    assert "trigger_step" not in outside
    assert [line["step_index"] for line in lines(recorder)] == list(range(1, 163))


def test_pydantic_ai_sees_the_tool_as_it_was_written(recorder):
    async def lookup(ctx: RunContext[None], city: str) -> str:
        """Find a city."""
        return city

    with recorder.run("r1") as episode:
        wrapped = episode.tool(lookup)
        asyncio.run(Agent("test", tools=[wrapped]).run("Go"))
        episode.set_outcome(False)
    assert (inspect.signature(wrapped), wrapped.__doc__) == (
        inspect.signature(lookup),
        "Find a city.",
    )
    assert detail(recorder) == {2: {"args": {"city": "a"}}, 3: {"result": "a"}}


@pytest.mark.parametrize(
    "reply",
    [
        {"model": "m", "usage": {"input_tokens": 2, "cache_read_input_tokens": 8}},
        {"model": "m", "usage": {"input_tokens": 10, "input_tokens_details": {"cached_tokens": 8}}},
        ModelResponse(
            [TextPart("hi")],
            usage=RequestUsage(input_tokens=10, cache_read_tokens=8),
            model_name="m",
        ),
    ],
)
def test_a_wrapped_model_gives_disjoint_counts_and_the_prompt_as_it_was_sent(recorder, reply):
    def ask(messages):
        messages.append("the reply")
        return reply

    with recorder.run("r1") as episode:
        assert episode.model(ask)(["hello"]) is reply
        episode.set_outcome(False)
    (call,) = lines(recorder, "llm_call")
    assert (call["model"], call["input_tokens"], call["cache_read_tokens"]) == ("m", 2, 8)
    assert detail(recorder)[2]["prompt"] == {"messages": ["hello"]}
    assert detail(recorder)[2].get("truncated", False) is not isinstance(reply, dict)


@dataclass
class Point:
    x: int


class Hostile:
    def __str__(self):
        raise RuntimeError


CYCLE = []
CYCLE += [CYCLE, CYCLE]
ODD = [(1,), {1: 2}, {3}, b"\xff", float("nan"), 10**5000, "\ud83d", Point(1), Hostile(), CYCLE]


@pytest.mark.parametrize("value", ODD, ids=lambda value: type(value).__name__)
def test_a_result_that_json_cannot_hold_is_marked(recorder, value):
    with recorder.run("r1") as episode:
        assert episode.tool(lambda x: x)(value) is value
        episode.tool(lambda: None)()
        episode.set_outcome(False)
    assert [line.get("truncated") for line in lines(recorder, "tool_response")] == [True, None]
    assert detail(recorder)[3]["truncated"] is True
    assert detail(recorder)[5] == {"result": None}


def test_no_secret_reaches_the_disk(recorder):
    password = "hunter2"

    def shell(command, password):
        raise RuntimeError(f"{'x' * 285} {SECRET}")

    with suppress(RuntimeError), recorder.run("r1", SECRET, api_key="hunter2") as episode:
        episode.llm_call(prompt=SECRET, model=SECRET, detail={"password": "hunter2"})
        episode.on_flag_change({"a": {"reason": SECRET}}, SECRET)
        episode.tool(shell, name="Bash")(f"KEY={SECRET} go test ./... | tail", password)
    written = "".join(path.read_text() for path in recorder.folder.rglob("*.jsonl"))
    assert "sk-ant" not in written
    assert "hunter2" not in written
    (call,) = lines(recorder, "tool_call")
    assert (call["command"], call["piped"]) == ("go test", True)
    assert call["args_hash"] == args_hash(detail(recorder)[4]["args"])


def test_recording_a_run_id_again_continues_the_run(recorder):
    for text in ("first", "second"):
        with recorder.run("r1") as episode:
            episode.llm_call(reply=text)
            episode.set_outcome(False)
    (again,) = lines(recorder, "llm_call", recording=2)
    assert (again["step_index"], again["turn"]) == (1_000_000_002, 2)
    assert detail(recorder) == {2: {"reply": "first"}, 1_000_000_002: {"reply": "second"}}
    for path in recorder.folder.rglob("r1.[dj]*"):
        path.unlink()
    assert list(read_detail(log_path(recorder.folder, "r1", 2), "r1")) == [1_000_000_002]


def test_any_string_is_a_run_id(recorder):
    ids = ["r1", "R1", "r1.2", "../up", "/", ".", "nul", "a.detail", "é" * 999, "a\0b\n", "r1\n"]
    for run_id in ids:
        with recorder.run(run_id) as episode:
            episode.set_outcome(False, output=run_id)
    assert [detail(recorder, run_id) for run_id in ids] == [{2: {"output": x}} for x in ids]
    assert len({path.name.lower() for path in recorder.folder.glob("*.jsonl")}) == len(ids)


@given(st.text())
def test_file_names_are_short_and_plain(run_id):
    assert len(file_stem(run_id)) <= 100
    assert set(file_stem(run_id)) <= set("abcdefghijklmnopqrstuvwxyz0123456789_-+")


def test_sampling_takes_its_share_and_is_nested():
    small, large = ({n for n in range(10_000) if is_sampled(f"r{n}", x)} for x in (0.05, 0.1))
    assert 435 < len(small) < 565  # three standard deviations
    assert small < large


@pytest.mark.parametrize("options", [{"level": "LOUD"}, {"sample_successes": 5}, {"keep_days": -1}])
def test_a_bad_setting_is_refused_at_once(tmp_path, options):
    with pytest.raises(ea.EpisodicError, match=next(iter(options))):
        ea.Recorder(tmp_path, **options)


def test_an_input_that_leaves_out_the_cache_never_goes_negative(recorder):
    with recorder.run("r1") as episode:
        episode.model(lambda: {"usage": {"input_tokens": 5, "cache_read_tokens": 900}})()
    (line,) = lines(recorder, "llm_call")
    assert (line["input_tokens"], line["cache_read_tokens"]) == (5, 900)


def test_every_argument_of_a_run_is_a_label_and_prose_is_private(recorder):
    labels = {"task_id": "T7", "session_id": "S8", "type": "bugfix", "team": "core payments"}
    prose = {
        "task": "Refund Jane",
        "message": "Call Jane",
        "note": "Jane was billed once too often",
    }
    with recorder.run("r1", level="debug", event="push", **labels, **prose) as episode:
        episode.set_outcome(False)
    log = ea.load(recorder.folder)
    (row,) = log.runs.to_pyarrow().to_pylist()
    assert row.items() >= (labels | {"label_level": "debug", "label_event": "push"}).items()
    assert "Jane" not in str(lines(recorder))
    assert detail(recorder)[1] == {"detail": prose}


def test_a_url_is_refused_wherever_a_path_is_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in (ea.Recorder, ea.Replay.load, ea.sample().run("BILL-482").replay(turn=2).save):
        with pytest.raises(ea.EpisodicError, match="is a URL"):
            use("s3://bucket/logs")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ("found", {"text_chars": 5}),
        ([], {"text_chars": 0, "empty": True}),
        ({"hits": []}, {"text_chars": 11, "empty": True}),
        ({"error": "no such order"}, {"text_chars": 25, "reports_error": True}),
        ([{"type": "text", "text": "Error: busy"}], {"text_chars": 11, "reports_error": True}),
        ({"error": 0.02}, {"text_chars": 14}),
        (0, {"text_chars": 1}),
    ],
)
def test_the_skeleton_describes_a_result_without_quoting_it(recorder, result, expected):
    with recorder.run("r1") as episode:
        episode.tool_call("fetch", {"url": "https://example.com/a?key=1"}, result=result)
    (line,) = lines(recorder, "tool_call")
    assert {k: line[k] for k in ("text_chars", "empty", "reports_error") if k in line} == expected
    assert line["target"] == "https://example.com/a"


def test_searches_and_tiers_in_a_reply_are_priced(recorder):
    usage = {"input_tokens": 10_000, "output_tokens": 1000}
    with recorder.run("r1") as episode:
        for more in (
            {},
            {"server_tool_use": {"web_search_requests": 3}},
            {"service_tier": "batch"},
        ):
            episode.model(dict)(model="claude-sonnet-4-5", usage=usage | more)
    costs = ea.load(recorder.folder).llm_calls.order_by("step").cost_usd.to_list()
    assert costs == pytest.approx([0.045, 0.045 + 3 * 0.01, 0.045 / 2])


@pytest.mark.parametrize("acts", [True, False])
def test_acts_is_declared_for_every_tool_of_an_mcp_session(tmp_path, acts):
    class Session:
        async def list_tools(self):
            return [SimpleNamespace(name="stock", annotations={"readOnlyHint": acts})]

        async def call_tool(self, name, arguments):
            return "ok"

    async def agent(session):
        await session.call_tool("unlisted", {})
        await session.list_tools()
        await session.call_tool("stock", {})

    with ea.Recorder(tmp_path).run():
        asyncio.run(agent(ea.tool(Session(), acts=acts)))
    assert rows(ea.load(tmp_path).tool_calls, "acts") == [acts, acts]
