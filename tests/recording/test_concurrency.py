"""Phases side by side, forks, cancelled calls and generators: recorded, and played back."""

import asyncio
import inspect
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

import episodic_analysis as ea
from tests.logs import rows


@pytest.fixture
def recorder(tmp_path):
    recorder = ea.Recorder(tmp_path)
    yield recorder
    assert recorder.faults == 0


def costs_by_phase(recorder):
    return dict(rows(ea.load(recorder.folder).spend, "cost_usd", "phase"))


def test_concurrent_phases_keep_their_own_costs_and_turns(recorder):
    async def work(episode, name, costs):
        with episode.phase(name):
            for cost in costs:
                await asyncio.sleep(0)
                episode.llm_call(model="m", cost_usd=cost)

    async def main():
        with recorder.run("r") as episode:
            await asyncio.gather(work(episode, "a", [1]), work(episode, "b", [2, 3]))
            episode.llm_call(model="m", cost_usd=4)

    asyncio.run(main())
    assert costs_by_phase(recorder) == {1: "a", 2: "b", 3: "b", 4: None}
    assert dict(rows(ea.load(recorder.folder).phases, "phase", "turns")) == {"a": 1, "b": 2}


def test_a_plain_thread_is_in_the_open_phase(recorder):
    pool = ThreadPoolExecutor()
    with recorder.run("r") as episode, episode.phase("outer"), episode.phase("inner"), pool:
        pool.submit(episode.llm_call, model="m", cost_usd=1)
    assert costs_by_phase(recorder) == {1: "inner"}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_inside_the_totals_of_its_phase_and_run(recorder):
    def spend(cost):
        fields = {"model": "m", "cost_usd": cost}
        child = multiprocessing.get_context("fork").Process(target=episode.llm_call, kwargs=fields)
        child.start()
        child.join()

    with recorder.run("r") as episode:
        with episode.phase("a") as phase:
            spend(1)
            phase.set_outcome(cost_usd=1)
        spend(2)
        episode.set_outcome(cost_usd=3)
    assert rows(ea.load(recorder.folder).runs, "cost_usd", "status") == [(3, "succeeded")]


def test_a_cancelled_call_is_no_failure_and_is_cancelled_again_on_replay(recorder):
    async def agent(wrap):
        with suppress(TimeoutError):
            await asyncio.wait_for(wrap(asyncio.sleep)(60), 0.01)
            return "slept"

    with recorder.run("r") as episode:
        asyncio.run(agent(episode.tool))
    log = ea.load(recorder.folder)
    assert rows(log.tool_calls, "outcome", "is_error") == [("cancelled", False)]
    with log.run("r").replay().player() as player:
        assert asyncio.run(agent(player.tool)) is None


def pages(count):
    yield from range(count)
    raise OSError("gone")


async def pages_async(count):
    for page in pages(count):
        yield page


def read(function, most):
    async def read_async(items):
        async for item in items:
            found.append(item)
            if len(found) == most:
                return await items.aclose()

    found, items = [], function(2)
    try:
        if inspect.isasyncgen(items):
            asyncio.run(read_async(items))
        else:
            found.extend(next(items) for _ in range(most))
            items.close()
    except OSError as error:
        found.append(str(error))
    return found


@pytest.mark.parametrize("function", [pages, pages_async, lambda count: pages(count)])
@pytest.mark.parametrize(
    ("most", "seen", "outcome"), [(9, [0, 1, "gone"], "failed"), (1, [0], "cancelled")]
)
def test_a_generator_ends_when_it_does_and_is_replayed(recorder, function, most, seen, outcome):
    with recorder.run("r") as episode:
        wrapped = episode.tool(function)
        assert read(wrapped, most) == seen
    for test in (inspect.isgeneratorfunction, inspect.isasyncgenfunction):
        assert test(wrapped) == test(function)
    log = ea.load(recorder.folder)
    assert rows(log.tool_calls, "outcome") == [outcome]
    with log.run("r").replay().player() as player:
        assert read(player.tool(function), most) == seen


def test_a_generator_still_takes_what_is_sent_to_it(recorder):
    def echo():
        return (yield (yield "ready"))

    with recorder.run("r") as episode:
        items = episode.tool(echo)()
        assert (next(items), items.send("a")) == ("ready", "a")
        with pytest.raises(StopIteration, match="b"):
            items.send("b")


def test_an_async_generator_still_takes_what_is_sent_and_thrown(recorder):
    async def echo():
        try:
            yield (yield "ready")
        except KeyError:
            yield "caught"

    async def talk(items):
        found = [await anext(items), await items.asend("a"), await items.athrow(KeyError())]
        return found + [item async for item in items]

    with recorder.run("r") as episode:
        assert asyncio.run(talk(episode.tool(echo)())) == ["ready", "a", "caught"]
    assert rows(ea.load(recorder.folder).tool_calls, "outcome") == ["ok"]
