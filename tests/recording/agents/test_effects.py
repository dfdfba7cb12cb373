"""Each way in which a reply can ask for a tool, and in which a call can reach one."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import anthropic
import httpx
import pytest

import episodic_analysis as ea
from tests.logs import rows
from tests.recording.agents.server import KEY, Say

HELLO = {"role": "user", "content": "Hello"}
PAY = {"name": "pay", "arguments": '{"cents": 5}'}


def chat(*messages):
    choices = [
        {"index": index, "finish_reason": "stop", "message": {"role": "assistant"} | message}
        for index, message in enumerate(messages)
    ]
    return "chat/completions", {"object": "chat.completion", "choices": choices}


def response(item):
    output = [item | {"call_id": "c"}]
    return "responses", {"object": "response", "status": "completed", "output": output}


def post(path, reply, *messages, **options):
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=reply))
    field = "input" if path == "responses" else "messages"
    with httpx.Client(transport=transport) as client:
        body = {"model": "gpt-5", field: [HELLO, *messages]} | options
        return client.post(f"http://mock/{path}", json=body).json()


def replay_of(recorder, **cut):
    return ea.load(recorder.folder).run("r").replay(**cut)


ASKS = {
    "function_call": ("pay", chat({"function_call": PAY})),
    "custom": ("pay", chat({"tool_calls": [{"id": "c", "custom": {"name": "pay", "input": "5"}}]})),
    "second choice": ("pay", chat({"content": "No."}, {"tool_calls": [{"function": PAY}]})),
    "custom item": ("pay", response({"type": "custom_tool_call", "name": "pay", "input": "5"})),
    "shell": ("shell", response({"type": "shell_call", "action": {"commands": ["rm a"]}})),
}


@pytest.mark.parametrize(("tool", "exchange"), ASKS.values(), ids=ASKS)
def test_no_reply_that_asks_for_an_unwrapped_tool_is_served(recorder, tool, exchange):
    with recorder.run("r"):
        served = post(*exchange)
    replay = replay_of(recorder)
    with pytest.raises(ea.ReplayMismatch, match=f"asks for {tool}"), replay.player():
        post(*exchange)
    with replay.player(safe=[tool]):
        assert served.items() <= post(*exchange).items()


@pytest.mark.parametrize(
    ("result", "ran"),
    [
        ("Paid.", True),
        ("Unknown tool: pay", False),
        ('{"error": "Function pay not found"}', False),
        ("Error: pay is not a valid tool", False),
    ],
)
def test_a_tool_that_was_not_offered_may_have_run(recorder, result, ran):
    asked = {"role": "assistant", "tool_calls": [{"id": "c", "function": PAY}]}
    tools = [{"type": "function", "function": {"name": "look"}}]

    def agent():
        post(*chat(asked), tools=tools)
        answer = {"role": "tool", "tool_call_id": "c", "content": result}
        post(*chat({"content": "Done."}), asked, answer, tools=tools)

    with recorder.run("r"):
        agent()
    assert rows(ea.load(recorder.folder).tool_calls, "outcome") == ["ok" if ran else "failed"]
    stops = pytest.raises(ea.ReplayMismatch, match="asks for pay") if ran else nullcontext()
    with stops, replay_of(recorder).player():
        agent()


def test_the_older_functions_parameter_is_recorded(recorder):
    asked, messages = {"role": "assistant", "function_call": PAY}, []
    with recorder.run("r"):
        for result in ("Declined.", "Paid."):
            post(*chat(asked), *messages, functions=[{"name": "pay"}])
            messages += [asked, {"role": "function", "name": "pay", "content": result}]
        post(*chat({"content": "Done."}), *messages)
    found = [(call.tool, call.args, call.result) for call in replay_of(recorder).calls if call.tool]
    assert found == [("pay", {"cents": 5}, "Declined."), ("pay", {"cents": 5}, "Paid.")]


@pytest.mark.parametrize(
    ("tool", "offered"),
    [
        ("pay", {"functions": [{"name": "pay"}]}),
        ("apply_patch", {"tools": [{"type": "apply_patch"}]}),
        ("computer", {"tools": [{"type": "web_search"}, {"type": "computer_use_preview"}]}),
    ],
)
def test_a_live_model_is_offered_no_unwrapped_tool(recorder, tool, offered):
    with recorder.run("r"):
        post(*chat({"content": "Done."}), **offered)
    player = replay_of(recorder).player(live_model=True)
    with pytest.raises(ea.ReplayMismatch, match=f"may ask for {tool},"), player:
        post(*chat({"content": "Done."}), **offered)


def test_an_agent_that_opens_its_run_in_a_worker_thread_is_replayed(recorder, tmp_path):
    sent = []
    send = ea.tool(sent.append, name="send")

    def agent(recorder):
        with recorder.run("r"):
            send("letter")

    agent(recorder)
    with replay_of(recorder).player(), ThreadPoolExecutor(1) as pool:
        pool.submit(agent, ea.Recorder(tmp_path / "again")).result()
    assert sent == ["letter"]


def test_a_call_in_a_thread_of_unknown_run_is_counted_in_none(tmp_path, caplog):
    recorder, sent = ea.Recorder(tmp_path), []
    send = ea.tool(sent.append, name="send")
    both_open, done = threading.Barrier(3), threading.Event()

    def wait_in(run_id):
        with recorder.run(run_id):
            both_open.wait(30)
            done.wait(30)

    with ThreadPoolExecutor(3) as pool:
        pool.submit(wait_in, "a")
        pool.submit(wait_in, "b")
        both_open.wait(30)
        pool.submit(send, "letter").result()
        done.set()
    assert (sent, recorder.faults) == (["letter"], 2)
    assert "several runs were open" in caplog.text
    assert rows(ea.load(tmp_path).tool_calls, "tool") == []


def test_a_tool_that_is_wrapped_twice_counts_and_plays_once(recorder):
    sent = []
    send = ea.tool(ea.tool(lambda text: sent.append(text), name="send"), name="send")
    with recorder.run("r"):
        send("letter")
    assert rows(ea.load(recorder.folder).tool_calls, "tool") == ["send"]
    with replay_of(recorder).player():
        send("letter")
    assert sent == ["letter"]


def test_a_wrapped_model_may_be_an_async_stream_helper(recorder, server):
    async def agent(wrapper):
        async with anthropic.AsyncAnthropic(base_url=server.url, api_key=KEY) as client:
            ask = wrapper.model(client.messages.stream)
            async with ask(model="claude-sonnet-4-6", max_tokens=9, messages=[HELLO]) as stream:
                return await stream.get_final_text()

    server.play(Say("Hello there"))
    with recorder.run("r") as episode:
        assert asyncio.run(agent(episode)) == "Hello there"
    assert asyncio.run(agent(replay_of(recorder).player())) == "Hello there"
    assert len(server.requests) == 1


def test_a_bedrock_reply_is_shown_as_its_text(recorder):
    content = [{"text": "Paying."}, {"toolUse": {"toolUseId": "c", "name": "pay", "input": {}}}]
    reply = {"output": {"message": {"role": "assistant", "content": content}}}
    reply |= {"stopReason": "tool_use", "usage": {"inputTokens": 9, "outputTokens": 2}}
    with recorder.run("r") as episode:
        episode.model(lambda **request: reply)(modelId="m")
    steps = ea.load(recorder.folder).run("r").steps()
    assert steps.reply.dropna().tolist() == ["Paying."]
    assert replay_of(recorder).calls[0].result == reply


def test_a_tool_that_is_defined_again_without_its_wrapper_is_not_run(recorder):
    paid = []

    def pay(cents):
        paid.append(cents)

    def agent():
        post(*chat({"function_call": PAY}))
        tools["pay"](cents=5)

    tools = {"pay": ea.tool(pay)}
    with recorder.run("r"):
        agent()
    with replay_of(recorder).player():
        agent()
    tools["pay"] = pay  # as when a notebook's cell is edited and run again
    with pytest.raises(ea.ReplayMismatch, match="pay, which is not"), replay_of(recorder).player():
        agent()
    assert paid == [5]
