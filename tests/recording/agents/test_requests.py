"""Requests over HTTP that go wrong, run side by side, or ask for tools that aren't wrapped."""

import asyncio
import contextvars
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anthropic
import httpx
import httpx2
import openai
import pytest

import episodic_analysis as ea
from episodic_analysis.recording.capture import http
from episodic_analysis.recording.capture.exchange import Exchange
from tests.logs import rows
from tests.recording.agents.server import KEY, Fault, Say

GPT, CLAUDE = "gpt-5", "claude-sonnet-4-6"
APIS = ["chat", "responses", "messages"]
HELLO = [{"role": "user", "content": "Hello"}]
SAID = Say("Hello there", [("look", {"at": "you"})], thinking="Be polite.")


@pytest.fixture(scope="module")
def clients(server):
    options = {"base_url": server.url, "api_key": KEY}
    with openai.OpenAI(**options) as gpt, anthropic.Anthropic(**options) as claude:
        yield gpt, claude


@pytest.fixture
def ask(clients):
    gpt, claude = clients

    def ask(api="chat", messages=HELLO, stream=False, **options):
        if api == "responses":
            return gpt.responses.create(model=GPT, input=messages, stream=stream, **options)
        if api == "messages":
            options |= {"model": CLAUDE, "max_tokens": 99}
            return claude.messages.create(messages=messages, stream=stream, **options)
        if stream:
            options.setdefault("stream_options", {"include_usage": True})
        return gpt.chat.completions.create(model=GPT, messages=messages, stream=stream, **options)

    return ask


def read(reply):
    """What the agent sees, up to any error."""
    if hasattr(reply, "model_dump"):
        return [reply.model_dump()]
    seen = []
    try:
        seen.extend(event.model_dump() for event in reply)
    except Exception as error:
        seen.append(type(error).__name__)
    return seen


def requests_of(recorder, *columns):
    events = ea.load(recorder.folder).events
    return rows(events.filter(events.event.isin(["llm_call", "error"])), *columns)


def replay_of(recorder, **cut):
    return ea.load(recorder.folder).run("r").replay(**cut)


def written(recorder):
    return "".join(path.read_text() for path in recorder.folder.rglob("*.jsonl"))


@pytest.mark.parametrize("api", APIS)
def test_the_agent_sees_the_same_and_a_stream_is_stored_as_its_reply(api, ask, server, recorder):
    def both():
        server.play(SAID, faults=[Fault(compress=True)])
        server.number = 0
        whole = read(ask(api))
        server.number = 0
        return whole, read(ask(api, stream=True)), server.requests

    plain = both()
    with recorder.run("r"):
        assert both() == plain
    first, second = (call.result for call in replay_of(recorder).calls if call.tool is None)
    assert first == second
    steps = ea.load(recorder.folder).run("r").steps().query("event == 'llm_call'")
    assert set(zip(steps.reply, steps.reasoning, strict=True)) == {("Hello there", "Be polite.")}


@pytest.mark.parametrize("api", APIS)
def test_no_chunk_is_held_back(api, ask, server, recorder):
    go_on = threading.Event()
    server.play(Say("Hello there"), faults=[Fault(pause=(1, go_on))])
    with recorder.run("r"):
        stream = ask(api, stream=True)
        next(stream)  # the server sends no more until we have this
        go_on.set()
        read(stream)
    assert requests_of(recorder, "output_tokens") == [server.totals()[2]]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_cut_off_and_refused_replies_are_marked(api, stream, ask, server, recorder):
    with recorder.run("r"):
        for stop in ("length", "refusal", ""):
            server.play(Say("I can't", stop=stop))
            read(ask(api, stream=stream))
    found = requests_of(recorder, "abnormal_stop", "text_chars")
    assert found == [("cut_off", 7), ("refused", 7), (None, 7)]


@pytest.mark.parametrize("api", APIS)
def test_retries_are_recorded_and_replayed_without_the_key(api, ask, server, recorder):
    def agent():
        first = read(ask(api))
        with pytest.raises((openai.BadRequestError, anthropic.BadRequestError), match="Too busy"):
            ask(api, messages=HELLO * 2)
        return first[0]["id"]

    server.play(Say("Hi"), faults=[Fault(529), Fault(429), Fault(), Fault(400)])
    with recorder.run("r"):
        seen = agent()
    assert requests_of(recorder, "event", "http_status", "attempt", "error_type") == [
        ("error", 529, None, "overloaded_error"),
        ("error", 429, 2, "overloaded_error"),
        ("llm_call", None, 3, None),
        ("error", 400, None, "overloaded_error"),
    ]
    assert KEY not in written(recorder)
    with replay_of(recorder).player():
        assert agent() == seen
    assert len(server.requests) == 4


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("fault", [Fault(drop_after=4), Fault(error_after=4)])
def test_a_stream_that_breaks_breaks_again_on_replay(api, fault, ask, server, recorder):
    server.play(Say("Hello there", [("look", {})]), faults=[fault])
    with recorder.run("r"):
        ending = read(ask(api, stream=True))[-1]
    assert requests_of(recorder, "event", "abnormal_stop") == [
        ("llm_call", "broken"),
        ("error", None),
    ]
    log = ea.load(recorder.folder)
    assert rows(log.runs, "cost_complete", "tool_calls") == [(False, 0)]
    assert log.run("r").steps().reply.dropna().item().startswith("Hello")
    with replay_of(recorder).player():
        assert read(ask(api, stream=True))[-1] == ending


@pytest.mark.parametrize("close", [True, False])
def test_an_abandoned_stream_is_recorded(close, ask, server, recorder):
    go_on = threading.Event()
    server.play(Say("Hello there"), faults=[Fault(pause=(2, go_on))])
    with recorder.run("r"):
        stream = ask(stream=True)
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "Hello"]
        if close:
            stream.close()
    go_on.set()
    stream.close()
    assert requests_of(recorder, "abnormal_stop", "model") == [("abandoned", GPT)]
    with replay_of(recorder).player(), ask(stream=True) as stream:
        assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "Hello"]


def test_a_timeout_is_recorded_and_replayed(clients, server, recorder):
    def agent():
        client = clients[0].with_options(max_retries=0, timeout=0.2)
        with pytest.raises(openai.APITimeoutError):
            client.chat.completions.create(model=GPT, messages=HELLO)

    go_on = threading.Event()
    server.play(Say("Late"), faults=[Fault(pause=(0, go_on))])
    with recorder.run("r"):
        agent()
    go_on.set()
    assert requests_of(recorder, "error_type") == ["ReadTimeout"]
    with replay_of(recorder).player():
        agent()


def test_a_key_that_ends_a_run_in_an_exception_is_masked(ask, server, recorder):
    server.play(faults=[Fault(401)])
    with pytest.raises(openai.AuthenticationError, match=KEY), recorder.run("r"):
        ask()
    assert KEY not in written(recorder)
    assert requests_of(recorder, "error_type") == ["overloaded_error", "AuthenticationError"]


def test_a_request_that_is_cancelled_is_cancelled_again_on_replay(server, recorder):
    async def agent():
        async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as client:
            await client.chat.completions.create(model=GPT, messages=HELLO)  # warms it up
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.responses.create(model=GPT, input="Hi"), 0.5)

    go_on = threading.Event()
    server.play(Say("Hi"), faults=[Fault(), Fault(pause=(0, go_on))])
    with recorder.run("r"):
        asyncio.run(agent())
    go_on.set()
    assert requests_of(recorder, "abnormal_stop") == [None, "abandoned"]
    with replay_of(recorder).player():
        asyncio.run(agent())


def test_a_stream_without_usage_has_no_complete_cost(ask, server, recorder):
    server.play(Say("Hi"))
    with recorder.run("r"):
        read(ask(stream=True, stream_options={}))
    ((complete, gap),) = rows(ea.load(recorder.folder).runs, "cost_complete", "cost_gap")
    assert (complete, "include_usage" in gap) == (False, True)


def test_a_secret_split_between_chunks_is_masked(ask, server, recorder):
    secret = "sk-ant-" + "a1B2c3D4e5F6g7H8i9J0"
    server.play(Say(secret))
    with recorder.run("r"):
        read(ask(stream=True, messages=[{"role": "user", "content": f"Repeat {secret}"}]))
    assert secret[-12:] not in written(recorder)


def test_a_fault_of_ours_never_reaches_the_agent(ask, server, tmp_path, monkeypatch):
    recorder = ea.Recorder(tmp_path)
    server.play(Say("Hi"))
    for broken in ("_write", "__init__"):
        monkeypatch.setattr(Exchange, broken, lambda *args: 1 / 0)
        with recorder.run():
            assert len(read(ask(stream=True))) == 5
    assert recorder.faults == 2


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_any_transport_is_seen_and_other_requests_are_left_alone(library, recorder):
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    reply = {"model": GPT, "choices": [choice], "usage": {"prompt_tokens": 5}}
    transport = library.MockTransport(lambda request: library.Response(200, json=reply))
    with library.Client(transport=transport, base_url="http://mock") as client:

        def agent():
            client.post("/v1/messages", json={"channel": "general", "text": "Hi"})
            client.post("/v1/messages", data={"form": "yes"})
            client.post("/v1/embeddings", json={"model": GPT, "input": "Hi"})
            return client.post("/v1/chat/completions", json={"messages": HELLO}).json()

        with recorder.run("r"):
            agent()
        assert requests_of(recorder, "input_tokens") == [5]
        with replay_of(recorder).player():
            assert agent() == reply


def loop(ask, tools, call=lambda function, args: function(**args), system="Be brief."):
    messages = [{"role": "system", "content": system}, *HELLO]
    offered = [{"type": "function", "function": {"name": name}} for name in tools]
    while (reply := ask(messages=messages, tools=offered).choices[0].message).tool_calls:
        messages.append(reply.model_dump(exclude_none=True))
        for asked in reply.tool_calls:
            result = call(tools[asked.function.name], json.loads(asked.function.arguments))
            messages.append({"role": "tool", "tool_call_id": asked.id, "content": result})
    return reply.content


def test_tools_that_are_not_wrapped_are_analysed_and_never_run_again(ask, server, recorder):
    ran = []
    tools = {"charge": lambda: ran.append("charge") or "Error: card declined", "clock": lambda: ""}
    script = Say("", [("clock", {})]), Say("", [("charge", {})]), Say("Sorry.")
    server.play(*script)
    with recorder.run("r"):
        loop(ask, tools)
    calls = rows(ea.load(recorder.folder).tool_calls, "tool", "turn", "outcome")
    assert calls == [("clock", 1, "ok"), ("charge", 2, "failed")]
    replay = replay_of(recorder, turn=3)
    assert "Not wrapped when recorded: charge and clock" in repr(replay)
    assert replay.messages()[-1]["content"] == "Error: card declined"
    refusal = pytest.raises(ea.ReplayMismatch, match="asks for charge, which was not wrapped")
    with refusal, replay.player(safe=["clock"]):
        loop(ask, tools)
    assert (ran, len(server.requests)) == (["charge"], 3)
    with replay.player(safe=["clock", "charge"]):
        assert loop(ask, tools) == "Sorry."
    assert len(server.requests) == 4


def test_a_tool_that_is_no_longer_wrapped_does_not_run(ask, server, recorder):
    server.play(Say("", [("ship", {})]), Say("Done."))
    with recorder.run("r") as episode:
        loop(ask, {"ship": episode.tool(lambda: "Shipped.", "ship")})
    with pytest.raises(ea.ReplayMismatch, match="is not wrapped"), replay_of(recorder).player():
        loop(ask, {"ship": pytest.fail})


def test_a_changed_prompt_fails_a_whole_replay_and_resumes_a_cut_one(ask, server, recorder):
    tools = {"look": ea.tool(lambda: "Seen.", "look")}
    server.play(Say("", [("look", {})]), Say("Done."))
    with recorder.run("r"):
        loop(ask, tools)
    mismatch = pytest.raises(ea.ReplayMismatch, match=r'\+ +"content": "Be kind."')
    with mismatch, replay_of(recorder).player():
        loop(ask, tools, system="Be kind.")
    with replay_of(recorder, turn=2).player():
        loop(ask, tools, system="Be kind.")
    assert [request["messages"][0]["content"] for request in server.requests[2:]] == ["Be kind."]


def test_a_thread_pool_belongs_to_the_only_run_and_raises_if_that_is_unclear(ask, server, recorder):
    ran = []
    tools = {"pay": ea.tool(lambda: ran.append("pay") or "Paid.", "pay")}
    server.play(Say("", [("pay", {})]), Say("Done."))
    with ThreadPoolExecutor(1) as pool:

        def agent():
            return loop(ask, tools, lambda function, args: pool.submit(function).result())

        with recorder.run("r"):
            agent()
        replay = replay_of(recorder)
        with replay.player():
            assert agent() == "Done."
        other, elsewhere = recorder.run("other"), contextvars.Context()
        elsewhere.run(other.__enter__)
        with pytest.raises(ea.ReplayMismatch, match="A thread made a call"), replay.player():
            agent()
        elsewhere.run(other.__exit__, None, None, None)
    assert (ran, len(server.requests)) == (["pay"], 2)


def test_a_tool_that_runs_while_its_reply_streams_counts_once(ask, server, recorder):
    look = ea.tool(lambda at: "Seen.", "look")

    def agent():
        for chunk in ask(stream=True):
            if chunk.choices and chunk.choices[0].finish_reason:
                look(at="you")

    server.play(SAID)
    with recorder.run("r"):
        agent()
        agent()
    log = ea.load(recorder.folder)
    assert rows(log.tool_calls, "turn") == rows(log.llm_calls, "turn") == [1, 2]
    with replay_of(recorder, turn=2).player():
        agent()
        agent()
    assert len(server.requests) == 3


def test_a_request_inside_a_tool_is_charged_and_not_replayed(ask, server, recorder):
    tools = {"expert": ea.tool(lambda: ask("messages").content[0].text, "expert")}
    server.play(lambda body: Say("Yes.", [("expert", {})] if "tools" in body else []), Say("Done."))
    with recorder.run("r"):
        loop(ask, tools)
    log = ea.load(recorder.folder)
    assert log.spend.output_tokens.sum().execute() == server.totals()[2]
    with replay_of(recorder).player():
        assert loop(ask, tools) == "Done."
    assert len(server.requests) == 3


def echo(body):
    """Ask for `note` with the user's own words."""
    return Say("", [("note", {"text": body["messages"][0]["content"]})])


async def note_taker(client, note, text):
    messages = [{"role": "user", "content": text}]
    while True:
        options = {"model": GPT, "messages": messages, "stream_options": {"include_usage": True}}
        async with client.chat.completions.stream(**options) as stream:
            reply = (await stream.get_final_completion()).choices[0].message
        if not reply.tool_calls:
            return messages[-1]["content"]
        (asked,) = reply.tool_calls
        result = await asyncio.to_thread(note, **json.loads(asked.function.arguments))
        messages.append(reply.model_dump(exclude_none=True))
        messages.append({"role": "tool", "tool_call_id": asked.id, "content": result})


def test_fifty_concurrent_runs_keep_their_events_apart(server, recorder):
    note = ea.tool(lambda text: f"Noted {text}", "note")
    names = [f"run-{n:02}" for n in range(50)]

    async def one(client, name):
        with recorder.run(name):
            await note_taker(client, note, name)

    async def many(names):
        async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as client:
            await asyncio.gather(*(one(client, name) for name in names))

    server.play(echo, Say("Done."))
    with ThreadPoolExecutor(5) as pool:
        list(pool.map(asyncio.run, [many(names[n::5]) for n in range(5)]))
    log = ea.load(recorder.folder)
    assert rows(log.runs, "run_id", "llm_calls", "tool_calls") == [(name, 2, 1) for name in names]
    assert log.spend.output_tokens.sum().execute() == server.totals()[2]
    for name in names:
        text = (recorder.folder / "detail" / f"{name}.detail.jsonl").read_text()
        assert [other for other in names if other in text] == [name]


def test_branches_of_one_run_resume_in_any_order(server, recorder):
    ran = []
    note = ea.tool(lambda text: ran.append(text) or f"Noted {text}", "note")

    async def agent(order):
        async with openai.AsyncOpenAI(base_url=server.url, api_key=KEY) as client:
            return await asyncio.gather(*(note_taker(client, note, text) for text in order))

    server.play(echo, Say("Done."))
    with recorder.run("r"):
        asyncio.run(agent("abc"))
    for cut in ({}, {"turn": 3}, {"turn": 5}):
        replay = replay_of(recorder, **cut)
        played = [call.tool for call in replay.calls]
        ran.clear()
        server.play(echo, Say("Done."))
        with replay.player():
            assert asyncio.run(agent("cba")) == ["Noted c", "Noted b", "Noted a"]
        assert (len(server.requests), len(ran)) == (
            6 - played.count(None),
            3 - played.count("note"),
        )


def test_detail_grows_with_the_conversation(ask, server, recorder):
    tools = {"read": ea.tool(lambda page: f"{page} " + "word " * 1000, "read")}
    server.play(*(Say("", [("read", {"page": page})]) for page in range(20)), Say("Done."))
    with recorder.run("r"):
        loop(ask, tools, system="Be brief. " * 500)
    conversation = len(json.dumps(server.requests[-1]))
    assert (recorder.folder / "detail" / "r.detail.jsonl").stat().st_size < 2.5 * conversation
    prompts = [call.args for call in replay_of(recorder).calls if call.tool is None]
    assert prompts == server.requests


@pytest.mark.parametrize("instrument", [False, True])
def test_a_wrapped_model_may_stream(instrument, clients, server, recorder):
    def agent(wrap):
        options = {"messages": HELLO, "stream": True, "stream_options": {"include_usage": True}}
        stream = wrap(clients[0].chat.completions.create)(model=GPT, **options)
        assert isinstance(stream, openai.Stream)
        chunks = [chunk.choices[0].delta.content for chunk in stream if chunk.choices]
        with wrap(clients[1].messages.stream)(model=CLAUDE, max_tokens=9, messages=HELLO) as stream:
            return chunks + list(stream.text_stream)

    if not instrument:
        http._recording.clear()
    server.play(Say("Hello there"))
    with recorder.run("r") as episode:
        seen = agent(episode.model)
    assert seen == ["", "Hello", " there", None, "Hello", " there"]
    with replay_of(recorder).player() as player, recorder.run("again") as episode:
        assert agent(lambda function: episode.model(player.model(function))) == seen
    log = ea.load(recorder.folder)
    assert len(server.requests) == 2
    paid = [output for _, _, output in server.ledger]
    assert rows(log.llm_calls, "output_tokens") == [None, None, *paid]


def test_a_wrapped_generator_of_chunks_is_one_reply(ask, server, recorder):
    def chunks():
        yield from ask(stream=True)

    def texts(function):
        return [chunk.choices[0].delta.content for chunk in function() if chunk.choices]

    http._recording.clear()
    server.play(Say("Hello there"))
    with recorder.run("r") as episode:
        seen = texts(episode.model(chunks))
    assert requests_of(recorder, "output_tokens") == [server.totals()[2]]
    restore = openai.types.chat.ChatCompletionChunk.model_validate
    with replay_of(recorder).player() as player:
        assert texts(player.model(chunks, restore=restore)) == seen
    with suppress(ea.ReplayMismatch), replay_of(recorder).player():
        ask()  # not through the wrapper
    assert len(server.requests) == 1


@pytest.mark.parametrize("api", APIS)
def test_messages_begin_with_the_chat_that_a_run_continues(api, ask, server, recorder):
    chat = [*HELLO, {"role": "assistant", "content": "Hi."}, {"role": "user", "content": "Pay."}]
    server.play(Say("Paid."))
    with recorder.run("r"):
        ask(api, chat)
    assert replay_of(recorder).messages() == [*chat, {"role": "assistant", "content": "Paid."}]


def test_a_cut_before_the_first_request_keeps_its_system_prompt(ask, server, recorder):
    asked = [{"role": "system", "content": "Be brief."}, *HELLO]
    server.play(Say("Hi."))
    with recorder.run("r"):
        ask("chat", asked)
    assert replay_of(recorder, turn=1).messages() == asked
