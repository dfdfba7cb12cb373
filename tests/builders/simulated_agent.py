"""A simulated agent that knows the tokens and the cost of everything in its context."""

import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

START = datetime(2026, 6, 1, 22, tzinfo=UTC)
PRICES = {"sim": {"input": 3, "cache_read": 0.3, "cache_write": 3.75, "output": 15}}


@dataclass
class Thing:
    content: str
    event: dict
    tokens: int
    requests: int = 0
    cost_usd: float = 0


class Agent:
    """`events` is its log, and `things` is the truth. Each request is priced token by token."""

    def __init__(self, run_id="run", starting_tokens=5_000):
        self.run_id, self.starting_tokens = run_id, starting_tokens
        self.events, self.things, self.context = [], [], []
        self.cached, self.attached_chars = 0, 0
        self.add("starting context", None, starting_tokens)

    def log(self, event, **fields):
        ts = (START + timedelta(minutes=len(self.events))).isoformat()
        self.events.append({"event": event, "run_id": self.run_id, "ts": ts, **fields})
        return self.events[-1]

    def add(self, content, event, tokens):
        self.context.append(Thing(content, event, tokens))
        self.things.append(self.context[-1])

    def request(self, output_tokens, *, misses=False, writes=True):
        size, read = sum(thing.tokens for thing in self.context), 0 if misses else self.cached
        rest = "cache_write" if writes else "input"
        counts = {"input_tokens": 0, "cache_read_tokens": read, f"{rest}_tokens": size - read}
        event = self.log("llm_call", model="sim", output_tokens=output_tokens, **counts)
        event["attached_chars"], self.attached_chars = self.attached_chars, 0
        place, prices = 0, PRICES["sim"]
        for thing in self.context:
            hits = min(max(read - place, 0), thing.tokens)
            usd = hits * prices["cache_read"] + (thing.tokens - hits) * prices[rest]
            thing.event = thing.event or event
            thing.cost_usd, thing.requests = thing.cost_usd + usd / 1e6, thing.requests + 1
            place += thing.tokens
        self.cached = size if writes else read
        self.add("model output", event, output_tokens)

    def call(self, *results, chars_per_token=3):
        """Make parallel calls. Each result is a tool, a target and a number of tokens."""
        calls = [
            self.log("tool_call", tool=tool, target=target, call_id=f"c{len(self.events)}")
            for tool, target, _ in results
        ]
        for call, (*_, tokens) in zip(calls, results, strict=True):
            chars = round(tokens * chars_per_token)
            self.log("tool_response", call_id=call["call_id"], text_chars=chars, is_error=False)
            self.add("tool result", call, tokens)

    def prompt(self, tokens, chars_per_token=3):
        event = self.log("user_message", text_chars=round(tokens * chars_per_token))
        self.add("prompt", event, tokens)

    def attach(self, tokens, chars_per_token=3):
        self.attached_chars = round(tokens * chars_per_token)
        self.add("attachment", None, tokens)

    def compact(self, tokens, chars_per_token=3):
        event = self.log("compaction", text_chars=round(tokens * chars_per_token))
        self.context, self.cached = [], min(self.cached, self.starting_tokens)
        self.attached_chars = 0
        self.add("starting context", None, self.starting_tokens)
        self.add("summary", event, tokens)

    def rewind(self, things):
        """Keep only the first few things, which the cache still has."""
        del self.context[things:]
        self.cached = sum(thing.tokens for thing in self.context)

    def truth(self):
        """By step and content, each thing that was sent."""
        steps = {id(event): step for step, event in enumerate(self.events, 1)}
        return {(steps[id(t.event)], t.content): t for t in self.things if t.requests}


def simulated_run(seed, turns=60):
    """A run with parallel calls, prompts, attachments, compactions and cache misses."""
    draw, agent = random.Random(seed), Agent(f"run-{seed}")
    agent.log("user_message", text_chars=100)
    for _ in range(turns):
        agent.request(draw.randint(20, 900), misses=draw.random() < 0.1, writes=draw.random() < 0.9)
        ratio = draw.uniform(2, 4)
        tools = draw.choices(["read", "search", "test"], k=draw.choice([0, 1, 1, 1, 2, 4]))
        results = [(t, draw.choice(["a.py", "b.py", None]), draw.randint(200, 9000)) for t in tools]
        agent.call(*results, chars_per_token=ratio)
        if draw.random() < 0.06:
            agent.compact(draw.randint(500, 3000), ratio)
        if not tools:
            agent.prompt(draw.randint(200, 2000), ratio)
        if draw.random() < 0.2:
            agent.attach(draw.randint(200, 1000), ratio)
    return agent
