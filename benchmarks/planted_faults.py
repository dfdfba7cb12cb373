"""How often `failure_causes` names the step of a fault that was planted in a simulated agent.

The agent is an ordinary tool loop under the Recorder. Its model is a script behind a mock HTTP
transport. Only the skeleton is analysed. Run as `python -m benchmarks.planted_faults [FLEETS]`.
"""

import json
import random
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import httpx
import pandas as pd

import episodic_analysis as ea
from episodic_analysis.analyses.failures.faults import faults
from episodic_analysis.analyses.failures.origins import with_origins

FAULTS = ("empty", "reported error", "invented tool", "loop", "cut off", "wrong amount")
FIRST_SEED = 2000  # lower ones were used in development
_FAULT_RATE = 0.35
_MAX_TURNS = 14
_TOOLS = ("search_orders", "get_order", "get_policy", "refund", "send_email")

Move = tuple[str | None, dict[str, object], bool]  # a tool or a reply, and whether it is the fault


def _moves(chance: random.Random, order: int, fault: str | None) -> Iterator[Move]:
    """What the model does. Any run may also take harmless detours that look like faults."""
    if chance.random() < 0.3:
        yield "get_policy", {"topic": chance.choice(["returns", "gifts", "unlisted"])}, False
    if chance.random() < 0.2:
        yield "search_orders", {"query": "misspelt"}, False
        yield "search_orders", {"query": "recent"}, False
    yield "search_orders", {"query": "archived" if fault == "empty" else "mine"}, fault == "empty"
    if fault == "invented tool":
        yield chance.choice(["order_details", "open_order"]), {"order": order}, True
        return
    if chance.random() < 0.1:
        yield "get_order", {"order": -1}, False
        yield "get_order", {"order": order + 1}, False
    if fault == "reported error":
        yield "get_order", {"order": -order}, True
        return
    yield "get_order", {"order": 0 if fault == "empty" else order}, False
    if fault == "loop":
        for turn in range(_MAX_TURNS):
            yield "get_policy", {"topic": "refunds"}, turn == 0
    if fault == "cut off":
        yield None, {}, True
    is_wrong = fault == "wrong amount"
    yield "refund", {"order": order, "amount": order + is_wrong * chance.randint(1, 9)}, is_wrong
    if chance.random() < 0.6:
        yield "send_email", {"text": f"Dear customer {chance.random()}"}, False


def _attempt(episode: object, moves: Iterator[Move], order: int) -> tuple[int, str] | None:
    """Run the loop and grade it. Return the turn and event of the planted fault."""
    refunds, planted, turn = [], [], 0

    def model(_: httpx.Request) -> httpx.Response:
        tool, args, is_fault = next(moves, (None, {}, False))
        if is_fault:
            planted.append((turn, "tool_call" if tool else "llm_call"))
        message = {"role": "assistant", "content": None if tool else "I have"}
        if tool:
            function = {"name": tool, "arguments": json.dumps(args)}
            message["tool_calls"] = [{"id": f"t{turn}", "type": "function", "function": function}]
        stop = "tool_calls" if tool else "length" if is_fault else "stop"
        choice = {"index": 0, "message": message, "finish_reason": stop}
        usage = {"prompt_tokens": 100 * turn, "completion_tokens": 20}
        return httpx.Response(200, json={"model": "gpt-4o", "choices": [choice], "usage": usage})

    def search_orders(query: str) -> list[int]:
        return [] if query in ("misspelt", "archived") else [order]

    def get_order(order: int) -> dict[str, object]:
        if not order:
            raise KeyError("no such order")
        return {"total": order} if order > 0 else {"error": "The order service is unavailable."}

    def get_policy(topic: str) -> str:
        return "" if topic == "unlisted" else "Refund within 30 days."

    def refund(order: int, amount: int) -> str:
        refunds.append((order, amount))
        return "Refunded."

    def send_email(text: str) -> str:
        return "Sent."

    functions = (search_orders, get_order, get_policy, refund, send_email)
    tools = {function.__name__: episode.tool(function) for function in functions}
    offered = [{"type": "function", "function": {"name": name}} for name in _TOOLS]
    messages = [{"role": "user", "content": f"Refund order {order}."}]
    with httpx.Client(transport=httpx.MockTransport(model)) as client:
        try:
            while (turn := turn + 1) <= _MAX_TURNS:
                request = {"model": "gpt-4o", "messages": messages, "tools": offered}
                reply = client.post("http://model.test/v1/chat/completions", json=request).json()
                messages.append(reply["choices"][0]["message"])
                if "tool_calls" not in messages[-1]:
                    break
                [call] = messages[-1]["tool_calls"]
                tool = tools.get(call["function"]["name"], lambda **_: "There is no such tool.")
                result = json.dumps(tool(**json.loads(call["function"]["arguments"])))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        except KeyError as error:
            episode.record("error", error=error)
    episode.set_outcome(success=refunds == [(order, order)])
    return planted[0] if planted else None


def fleet(folder: Path, seed: int, tickets: int, repeats: int = 4) -> tuple[ea.Log, pd.DataFrame]:
    """Record a fleet. Return its log, and each planted `fault` with its `run_id` and `step`."""
    ea.instrument()
    chance, recorder, planted = random.Random(seed), ea.Recorder(folder), []
    for order in range(1, tickets + 1):
        for repeat in range(repeats):
            fault = chance.choice(FAULTS) if chance.random() < _FAULT_RATE else None
            with recorder.run(run_id=f"r{order}-{repeat}", ticket=f"T{order}") as episode:
                if place := _attempt(episode, _moves(chance, order, fault), order):
                    planted.append((episode.run_id, fault, *place))
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / "detail")
    log = ea.load(folder, cache=False)
    steps = log.events.select("run_id", "turn", "event", "step").to_pandas()
    return log, pd.DataFrame(planted, columns=["run_id", "fault", "turn", "event"]).merge(steps)


def named(log: ea.Log, planted: pd.DataFrame) -> "pd.Series[bool]":
    """For each planted fault, whether its step is the one that `failure_causes` gives its run."""
    found = with_origins(log, faults(log)).failures.set_index("run_id")["step"]
    return (planted["run_id"].map(found) == planted["step"]).fillna(False)


def false_alarms(log: ea.Log, seed: int, shuffles: int) -> int:
    """How many shuffles of the outcomes give a quiet fault or a divergence as a cause."""
    runs = log.runs.select("run_id", "status").order_by("run_id").to_pandas()
    chance, passed, alarms = random.Random(seed), list(runs["status"] == "succeeded"), 0
    for _ in range(shuffles):
        chance.shuffle(passed)
        shuffled = log.with_outcomes(runs[["run_id"]].assign(success=passed))
        kinds = with_origins(shuffled, faults(shuffled)).failures["kind"]
        alarms += int(kinds.isin(["quiet_fault", "divergence"]).any())
    return alarms


def main(fleets: int = 10, shuffles: int = 10, tickets: int = 60) -> None:
    right, total, alarms = Counter[str](), Counter[str](), 0
    for seed in range(FIRST_SEED, FIRST_SEED + fleets):
        with tempfile.TemporaryDirectory() as folder:
            log, planted = fleet(Path(folder), seed, tickets)
            total.update(planted["fault"])
            right.update(planted["fault"][named(log, planted)])
            alarms += false_alarms(log, seed, shuffles)
    for fault in FAULTS:
        print(f"{fault}: the right step in {right[fault]} of {total[fault]}")
    print(f"all: {right.total()} of {total.total()} ({right.total() / total.total():.1%})")
    print(f"shuffled outcomes: a cause in {alarms} of {fleets * shuffles}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
