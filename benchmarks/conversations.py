"""Simulated conversations against a model of a prompt cache, as Claude Code and Codex log them.

Nothing here sets a cache count. Something happens to the conversation, and the cache answers.
"""

import json
from datetime import UTC, datetime, timedelta
from random import Random

import numpy as np
import pandas as pd

from episodic_analysis.analyses.cost.cache_misses import missed_requests

CAUSES = ("idle gap", "model switch", "compaction", "changed prefix")
MODELS = {"claude": ("claude-sonnet-4-5", "claude-opus-4-5"), "codex": ("gpt-5", "gpt-5-mini")}
START = datetime(2026, 6, 1, tzinfo=UTC)


class Cache:
    """Holds each model's latest prompt, until its life has passed since that request began."""

    def __init__(self, life, block):
        self.life, self.block, self.held = life, block, {}

    def read(self, model, prompt, now):
        earlier, until = self.held.get(model, ([], 0))
        self.held[model] = list(prompt), now + self.life()
        tokens = 0
        for old, new in zip(earlier if now <= until else [], prompt, strict=False):
            if old != new:
                break
            tokens += new[1]
        return tokens - tokens % self.block


def requests(random, kind, hour):
    """Yield (planted cause, second of the reply, model, context, tokens read) for one agent."""

    def part(median):
        return random.random(), round(median * random.lognormvariate(0, 0.7))

    # OpenAI's cache lives five to ten minutes, and matches in blocks of 128 tokens.
    life = 3600 if hour else 300
    cache = (
        Cache(lambda: life * random.uniform(1, 2), 128)
        if kind == "codex"
        else Cache(lambda: life, 1)
    )
    prompt, model, now = [part(5000), part(9000), part(500)], 0, 0
    for number in range(random.randint(5, 60)):
        cause = random.choice(CAUSES) if number and random.random() < 0.12 else None
        expiry = cache.held[model][1] if number else 0
        # A pause that the cache outlives can come right up to its end.
        now += random.uniform(0, expiry - now if random.random() < 0.1 else 9)
        if cause == "idle gap":
            now = expiry + life * random.expovariate(0.5)
        elif cause == "model switch":
            model = 1 - model
        elif cause == "compaction":
            prompt = [*prompt[: random.randint(0, 2)], part(5000), part(8000)]
        elif cause == "changed prefix":
            place = random.randrange(len(prompt))
            prompt[place] = random.random(), prompt[place][1]
        read = cache.read(model, prompt, now)
        now += min(random.lognormvariate(1.8, 0.8), 120)
        yield cause, now, MODELS[kind][model], sum(size for _, size in prompt), read
        prompt.append(part(1500))


def claude_lines(run, agent, number, cause, model, context, read, hour):
    shared = {"sessionId": run, "isSidechain": bool(agent)} | ({"agentId": agent} if agent else {})
    if cause == "compaction":
        yield shared | {"type": "system", "subtype": "compact_boundary"}
    written = context - read
    lives = {f"ephemeral_{'1h' if hour else '5m'}_input_tokens": written}
    usage = {"input_tokens": 0, "output_tokens": 200, "cache_read_input_tokens": read}
    usage |= {"cache_creation_input_tokens": written, "cache_creation": lives}
    name = f"{run}-{agent}-{number}"
    message = {"id": name, "role": "assistant", "model": model, "usage": usage}
    call = {"type": "tool_use", "id": name, "name": "Read", "input": {"part": number}}
    for block in ({"type": "text", "text": "Reading."}, call):  # each line repeats the usage
        said = message | {"content": [block], "stop_reason": "tool_use"}
        yield shared | {"type": "assistant", "requestId": name, "message": said}


def codex_lines(run, agent, number, cause, model, context, read, hour):
    if not number:
        source = {"subagent": {"thread_spawn": {"parent_thread_id": run}}} if agent else "cli"
        yield {"type": "session_meta", "payload": {"id": agent or run, "source": source}}
    if cause == "compaction":
        yield {"type": "compacted", "payload": {"message": "A summary."}}
    yield {"type": "turn_context", "payload": {"model": model}}
    call = {"type": "function_call", "call_id": f"c{number}", "name": "read", "arguments": "{}"}
    yield {"type": "response_item", "payload": call}
    last = {"input_tokens": context, "cached_input_tokens": read, "output_tokens": 200}
    info = {"last_token_usage": last, "total_token_usage": {"output_tokens": 200 * (number + 1)}}
    for _ in range(2):  # the counter repeats unchanged
        yield {"type": "event_msg", "payload": {"type": "token_count", "info": info}}


def write(folder, kind, seed, runs):
    """Write each run's main agent and, beside it in time, a subagent. Return the answer key.

    It has one row a request: its file, its place there, the cause planted (if any), the size of its
    prompt, and the tokens that the cache gave.
    """
    key, lines_of = [], claude_lines if kind == "claude" else codex_lines
    for run in (f"run{number}" for number in range(runs)):
        for agent in (None, f"{run}-helper"):
            random, name, lines = Random(f"{seed}/{run}/{agent}"), f"{agent or run}.jsonl", []
            hour = kind == "claude" and random.random() < 0.4
            for number, (cause, second, *call) in enumerate(requests(random, kind, hour)):
                stamp = {"timestamp": (START + timedelta(seconds=second)).isoformat()}
                for line in lines_of(run, agent, number, cause, *call, hour):
                    lines.append(json.dumps(stamp | {"uuid": f"{name}{len(lines)}"} | line) + "\n")
                key.append((name, number, cause, *call[1:]))
            (folder / name).write_text("".join(lines))
    return pd.DataFrame(key, columns=["file", "place", "planted", "prompt", "read"])


def graded(key, log):
    """The key, with the `cause` found for each request. Some events lose too little to count."""
    calls = log.llm_calls.left_join(missed_requests(log), ["run_id", "step"])
    calls = calls.select("file", "line", "cause").order_by("file", "line").execute()
    both = key.merge(calls.assign(place=calls.groupby("file").cumcount()), how="left")
    before = both.groupby("file").prompt.shift()
    return both.assign(
        over_floor=np.minimum(before, both.prompt) - both.read > np.maximum(2048, before / 10),
        named=both.cause == both.planted,
        misnamed=both.cause.notna() & (both.cause != both.planted),
    )
