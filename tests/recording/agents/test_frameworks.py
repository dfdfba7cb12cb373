"""Real agents on real libraries: built once, recorded while they stream, failed and resumed."""

import asyncio
import gc
import json
import re
import sys
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Annotated

import agents
import anthropic
import openai
import pydantic
import pydantic_ai
import pytest
from agents.mcp import MCPServerStdio
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, tools_condition
from langgraph.types import Command, interrupt
from mcp import Client
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import episodic_analysis as ea
from tests import logs
from tests.recording.agents import shop_server
from tests.recording.agents.server import KEY, Say

pytestmark = pytest.mark.filterwarnings("ignore:Model .* is deprecated")
TASK, DSN = "Refund order 7.", "host=orders.internal dbname=shop"
GPT, CLAUDE = "gpt-5", "claude-sonnet-4-6"
SCRIPT = (
    Say("I will look.", [("find_order", {"number": 7})], thinking="Find it first."),
    Say("", [("refund", {"number": 7})]),
    Say("", [("notify", {"number": 7})]),
    Say("The order is refunded."),
)
NUMBER = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}


class Order(pydantic.BaseModel):
    number: int
    placed: date


@dataclass
class Shop:
    ran: list = field(default_factory=list)
    is_broken: bool = True

    def find_order(self, number: int) -> Order:
        """Find an order."""
        self.ran.append("find_order")
        return Order(number=number, placed=date(2026, 5, 4))

    def refund(self, number: int) -> str:
        """Refund an order."""
        self.ran.append("refund")
        return "Refunded."

    def notify(self, number: int) -> str:
        """Tell the customer."""
        self.ran.append("notify")
        if self.is_broken:
            raise ConnectionError("The mail server is down")
        return "Sent."

    @property
    def tools(self):
        return [self.find_order, self.refund, self.notify]


def on_openai(shop, url, run):
    client = openai.OpenAI(base_url=url, api_key=KEY)
    tools = {function.__name__: ea.tool(function) for function in shop.tools}
    offered = [{"type": "function", "function": {"name": n, "parameters": NUMBER}} for n in tools]

    def agent():
        messages, chunks = [{"role": "user", "content": TASK}], []
        while True:
            options = {"tools": offered, "stream_options": {"include_usage": True}}
            with client.chat.completions.stream(model=GPT, messages=messages, **options) as stream:
                chunks += [event.delta for event in stream if event.type == "content.delta"]
                reply = stream.get_final_completion().choices[0].message
            if not reply.tool_calls:
                return chunks
            messages.append(reply.model_dump(exclude_none=True))
            for call in reply.tool_calls:
                result = tools[call.function.name](**json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": repr(result)})

    return agent


def on_anthropic(shop, url, run):
    client = anthropic.AsyncAnthropic(base_url=url, api_key=KEY)
    tools = {function.__name__: ea.tool(function) for function in shop.tools}
    offered = [{"name": name, "input_schema": NUMBER} for name in tools]

    async def agent():
        messages, chunks = [{"role": "user", "content": TASK}], []
        while True:
            options = {"model": CLAUDE, "max_tokens": 999, "system": "Be brief.", "tools": offered}
            async with client.messages.stream(messages=messages, **options) as stream:
                chunks += [text async for text in stream.text_stream]
                reply = await stream.get_final_message()
            if reply.stop_reason != "tool_use":
                return chunks
            results = [
                {
                    "type": "tool_result",
                    "tool_use_id": block.id,
                    "content": repr(await asyncio.to_thread(tools[block.name], **block.input)),
                }
                for block in reply.content
                if block.type == "tool_use"
            ]
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": results})

    return lambda: run(agent())


def graph_of(model, tools, checkpointer=None):
    bound = model.bind_tools(tools)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode(tools))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile(checkpointer)


def streaming(graph):
    def agent():
        config = {"configurable": {"database": DSN}}
        stream = graph.stream({"messages": [("user", TASK)]}, config, stream_mode="messages")
        return [chunk.text for chunk, about in stream if about["langgraph_node"] == "model"]

    return agent


def on_langgraph(shop, url, run, model=None):
    @ea.tool
    @langchain_tool
    def find_order(
        number: int, config: RunnableConfig, state: Annotated[dict, InjectedState]
    ) -> Order:
        """Find an order."""
        assert config["configurable"]["database"] == DSN
        return shop.find_order(number)

    @langchain_tool
    @ea.tool
    def refund(number: int, config: RunnableConfig) -> str:
        """Refund an order."""
        return shop.refund(number)

    class Notify(BaseTool):
        name: str = "notify"
        description: str = "Tell the customer."

        def _run(self, number: int, run_manager=None) -> str:
            return shop.notify(number)

    model = model or ChatOpenAI(model=GPT, base_url=url, api_key=KEY, stream_usage=True)
    return streaming(graph_of(model, [find_order, refund, ea.tool(Notify())]))


def on_langgraph_with_claude(shop, url, run):
    return on_langgraph(shop, url, run, ChatAnthropic(model=CLAUDE, base_url=url, api_key=KEY))


def sdk_agent(url, **options):
    model = agents.OpenAIResponsesModel(GPT, openai.AsyncOpenAI(base_url=url, api_key=KEY))
    agent = agents.Agent("Support", instructions="Be brief.", model=model, **options)

    async def streamed():
        events = agents.Runner.run_streamed(agent, TASK).stream_events()
        raw = [event.data async for event in events if event.type == "raw_response_event"]
        return [event.delta for event in raw if event.type == "response.output_text.delta"]

    return streamed


def on_agents_sdk(shop, url, run):
    tools = [ea.tool(agents.function_tool(f, failure_error_function=None)) for f in shop.tools]
    agent = sdk_agent(url, tools=tools)
    return lambda: run(agent())


def on_pydantic_ai(shop, url, run):
    model = OpenAIChatModel(GPT, provider=OpenAIProvider(base_url=url, api_key=KEY))
    tools = [ea.tool(shop.find_order), ea.tool(pydantic_ai.Tool(shop.refund)), ea.tool(shop.notify)]
    agent = pydantic_ai.Agent(model, tools=tools)

    async def streamed():
        chunks = []

        async def collect(context, events):
            async for event in events:
                if isinstance(part := getattr(event, "part", None), pydantic_ai.TextPart):
                    chunks.append(part.content if event.event_kind == "part_start" else "")
                elif isinstance(delta := getattr(event, "delta", None), pydantic_ai.TextPartDelta):
                    chunks.append(delta.content_delta)

        await agent.run(TASK, event_stream_handler=collect)
        return chunks

    return lambda: run(streamed())


BUILDS = [
    on_openai,
    on_anthropic,
    on_langgraph,
    on_langgraph_with_claude,
    on_agents_sdk,
    on_pydantic_ai,
]


@pytest.fixture
def run():
    """Runs a coroutine in the caller's context. An async client needs the same loop each time."""
    loop = asyncio.new_event_loop()
    yield loop.run_until_complete
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.run_until_complete(loop.shutdown_default_executor())
    loop.close()


def rows(table, *columns):
    """Sorted, since calls that run side by side are logged in any order."""
    return sorted(logs.rows(table, *columns), key=str)


def tokens(log):
    names = "input_tokens", "cache_read_tokens", "output_tokens"
    return tuple(log.spend[name].sum().execute() for name in names)


@pytest.mark.parametrize("build", BUILDS)
def test_an_agent_streams_is_recorded_fails_and_resumes(build, server, recorder, run):
    shop = Shop()
    agent = build(shop, server.url, run)
    server.play(*SCRIPT)
    with pytest.raises(Exception, match="mail server"), recorder.run("first"):
        agent()
    log = ea.load(recorder.folder)
    failed, recorded_requests = log.run("first"), server.requests
    assert tokens(log) == server.totals()
    assert rows(log.runs, "status", "cost_complete") == [("failed", True)]
    calls = failed.rows("tool_calls").select(["tool", "turn", "outcome"]).to_pylist()
    assert [tuple(call.values()) for call in calls] == [
        ("find_order", 1, "ok"),
        ("refund", 2, "ok"),
        ("notify", 3, "failed"),
    ]
    steps = failed.steps()
    first = steps[steps.event == "llm_call"].iloc[0]
    assert (first.reply, first.reasoning) == ("I will look.", "Find it first.")
    assert steps[steps.event == "user_message"].prompt.tolist() == [TASK]
    assert steps[steps.event == "tool_call"].args.tolist() == [{"number": 7}] * 3
    assert all(failed.rows("events").to_pandas().query("event == 'llm_call'").first_token_ms > 0)
    written = "".join(path.read_text() for path in recorder.folder.rglob("*.jsonl"))
    assert not [text for text in (KEY, DSN, "stainless", "user-agent") if text in written.lower()]

    shop.ran, shop.is_broken = [], False
    server.play(*SCRIPT)
    with failed.replay(turn=3).player(), recorder.run("resumed"):
        chunks = list(filter(None, agent()))
    assert chunks == ["I will", " look.", "The order i", "s refunded."]
    assert (shop.ran, len(server.requests)) == (["notify"], 2)
    # Even the order and the reasoning came back as they were.
    assert without_varying(server.requests[0]) == without_varying(recorded_requests[2])
    log = ea.load(recorder.folder)
    assert tokens(log.where(status="succeeded")) == server.totals()

    shop.ran = []
    server.play()
    with log.run("resumed").replay().player():
        assert list(filter(None, agent())) == chunks
    assert (shop.ran, server.requests) == ([], [])


def without_varying(request):
    return {name: value for name, value in request.items() if name != "prompt_cache_key"}


@pytest.mark.parametrize("build", [on_langgraph, on_pydantic_ai])
def test_calls_that_never_reach_a_tool_leave_a_trace(build, server, recorder, run):
    shop = Shop()
    agent = build(shop, server.url, run)
    wrong = [("refund", {"number": "seven"}), ("cancel_order", {"number": 7})]
    server.play(Say("", wrong), Say("", [("refund", {"number": 7})]), Say("Done."))
    with recorder.run("r"):
        agent()
    log = ea.load(recorder.folder)
    responses = log.events.filter(log.events.event == "tool_response")
    assert rows(responses, "tool", "turn", "is_error", "rejected") == [
        ("cancel_order", 1, True, "unknown_tool"),
        ("refund", 1, True, "invalid_arguments"),
        ("refund", 2, False, None),
    ]
    with log.run("r").replay().player():
        agent()
    assert (shop.ran, len(server.requests)) == (["refund"], 3)


def test_a_langgraph_tool_that_asks_a_person_and_returns_a_command(server, recorder):
    shop = Shop()

    @ea.tool
    @langchain_tool
    def refund(number: int, call_id: Annotated[str, InjectedToolCallId]) -> Command:
        """Refund an order, if a person agrees."""
        assert interrupt("Are you sure?") == "yes"
        return Command(
            update={"messages": [ToolMessage(shop.refund(number), tool_call_id=call_id)]}
        )

    model = ChatOpenAI(model=GPT, base_url=server.url, api_key=KEY)
    graph = graph_of(model, [refund], InMemorySaver())

    def agent(thread):
        config = {"configurable": {"thread_id": thread}}
        (question,) = graph.invoke({"messages": TASK}, config)["__interrupt__"]
        messages = graph.invoke(Command(resume="yes"), config)["messages"]
        return question.value, [(type(message), message.text) for message in messages]

    server.play(*SCRIPT[1:2], Say("Done."))
    with recorder.run("r"):
        seen = agent("first")
    log = ea.load(recorder.folder)
    assert rows(log.tool_calls, "outcome") == ["ok", "paused"]
    with log.run("r").replay().player():
        assert agent("second") == seen
    assert (shop.ran, len(server.requests)) == (["refund"], 2)


def test_the_agents_sdk_hides_an_exception_and_we_record_it(server, recorder, run):
    shop = Shop()
    agent = sdk_agent(server.url, tools=[ea.tool(agents.function_tool(shop.notify))])
    server.play(Say("", [("notify", {"number": "x"}), ("notify", {"number": 7})]), Say("Sorry."))
    with recorder.run("r"):
        run(agent())
    log = ea.load(recorder.folder)
    responses = log.events.filter(log.events.event == "tool_response")
    assert rows(responses, "error_type", "rejected") == [
        ("ConnectionError", None),
        ("ModelBehaviorError", "invalid_arguments"),
    ]
    with log.run("r").replay().player():
        run(agent())
    assert (shop.ran, len(server.requests)) == (["notify"], 2)


def test_an_agent_with_an_mcp_server(server, recorder, run, tmp_path):
    shop, asked = Shop(), tmp_path / "asked"
    looks = [("stock", {"item": "apples"}), ("stock", {"item": "pears"})]
    script = Say("", looks), Say("", [("notify", {"number": 7})]), Say("Done.")
    command = {"command": sys.executable, "args": [shop_server.__file__, str(asked)]}
    notify = ea.tool(agents.function_tool(shop.notify, failure_error_function=None))

    async def main():
        async with ea.tool(MCPServerStdio(command, client_session_timeout_seconds=60)) as mcp:
            agent = sdk_agent(server.url, tools=[notify], mcp_servers=[mcp])
            server.play(*script)
            with pytest.raises(Exception, match="mail server"), recorder.run("r"):
                await agent()
            log = ea.load(recorder.folder)
            assert tokens(log) == server.totals()
            recorded_request, shop.is_broken = server.requests[1], False
            server.play(*script)
            with log.run("r").replay(turn=2).player():
                assert "".join(await agent()) == "Done."
            assert without_varying(server.requests[0]) == without_varying(recorded_request)
            return log

    log = run(main())
    assert sorted(asked.read_text().split()) == ["apples", "pears"]
    assert len(server.requests) == 2
    outcomes = rows(log.tool_calls, "tool", "outcome")
    assert outcomes == [("notify", "failed"), ("stock", "failed"), ("stock", "ok")]
    calls = log.events.filter(log.events.event == "tool_call")
    assert rows(calls, "tool", "acts") == [("notify", None), ("stock", False), ("stock", False)]


def test_one_run_can_wrap_framework_tools_and_leaves_them_as_they_were(
    recorder, run, tmp_path, monkeypatch
):
    monkeypatch.setattr(sys, "argv", ["shop", str(tmp_path / "asked")])
    shop = Shop()
    refund = langchain_tool(shop.refund)

    async def agent(wrap):
        async with Client(shop_server.server) as client:
            result = await wrap(client).call_tool("stock", {"item": "apples"})
        return wrap(refund).invoke({"number": 7}), result

    with recorder.run("r") as episode:
        results = run(agent(episode.tool))
        refund.invoke({"number": 8})
    replay = ea.load(recorder.folder).run("r").replay()
    assert [call.tool for call in replay.calls] == ["stock", "refund"]
    with replay.player() as player:
        assert run(agent(player.tool)) == results
    assert (shop.ran, Path(sys.argv[1]).read_text()) == (["refund"] * 2, "apples\n")


def test_a_wrapped_langchain_model_has_its_tokens(server, recorder, monkeypatch):
    monkeypatch.setattr("episodic_analysis.recording.capture.http._recording.is_set", lambda: False)
    model = ChatOpenAI(model=GPT, base_url=server.url, api_key=KEY, stream_usage=True)
    server.play(Say("Hello there"))
    with recorder.run("r") as episode:
        episode.model(model.invoke)("Hi")
        assert "".join(chunk.text for chunk in episode.model(model.stream)("Hi")) == "Hello there"
    log = ea.load(recorder.folder)
    assert tokens(log) == server.totals()
    assert log.run("r").steps().reply.dropna().tolist() == ["Hello there"] * 2


def test_a_golden_run_drives_the_same_agent(
    golden_run, request, monkeypatch, server, recorder, run
):
    shop, path = Shop(is_broken=False), recorder.folder.with_name("golden.jsonl")
    agent = on_langgraph(shop, server.url, run)

    def check(option, *script):
        for name in ("golden_record", "golden_live_model"):
            monkeypatch.setattr(request.config.option, name, name == option)
        shop.ran = []
        server.play(*script)
        with golden_run(path) as golden, recorder.run():  # the agent's own run
            golden.output = "".join(agent()).endswith("The order is refunded.")
        return len(shop.ran), len(server.requests)

    assert check("golden_record", *SCRIPT) == (3, 4)
    assert check(None) == (0, 0)
    assert check("golden_live_model", *SCRIPT[1:]) == (0, 3)  # it may skip the look-up
    with pytest.raises(pytest.fail.Exception, match="never called refund"):
        check("golden_live_model", SCRIPT[0], *SCRIPT[2:])
    assert shop.ran == []


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*event loop:DeprecationWarning")
def test_the_agents_in_the_docs(server, tmp_path, monkeypatch):
    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_API_BASE", raising=False)
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[3] / "docs" / "agents.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), names)
    shown = [name for name in names if name.startswith("on_")]
    assert len(shown) == 5
    for name in shown:
        server.play(Say("", [("refund", {"order": 7})]), Say("Done."))
        assert (names["record_and_resume"](names[name]), len(server.requests)) == ("Done.", 3)
    assert rows(ea.load("recorded").tool_calls, "tool", "outcome") == [("refund", "ok")] * 5
    loop = asyncio.get_event_loop()  # left open by run_sync
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()
    asyncio.set_event_loop(None)
    names.clear()
    gc.collect()
