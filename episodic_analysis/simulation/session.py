"""One simulated run's turns: the time they take, the tokens they use, and the tools that fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any, NamedTuple

from episodic_analysis.recording.episode import Episode
from episodic_analysis.simulation.settings import Fleet, Planted

SONNET, OPUS, HAIKU = "claude-sonnet-4-5", "claude-opus-4-5", "claude-haiku-4-5"
USD_PER_INPUT_TOKEN = {SONNET: 3e-6, OPUS: 5e-6, HAIKU: 1e-6}
_CHARS_PER_TOKEN = 3
_RELATIVE_PRICES = {
    "input_tokens": 1, "cache_read_tokens": 0.1, "cache_write_tokens": 1.25, "output_tokens": 5,
    "cache_write_1h_tokens": 0.75,  # beyond the price of any write
}  # fmt: skip


class ToolProfile(NamedTuple):
    median_ms: int
    median_tokens: int
    error_rate: float
    error_type: str
    message: str


TOOLS = {
    "read_ticket": ToolProfile(320, 900, 0.02, "HTTPError", "HTTP 429 from the issue tracker"),
    "search_code": ToolProfile(450, 1800, 0.04, "TimeoutError", "index shard {n} timed out"),
    "read_file": ToolProfile(12, 4500, 0.01, "OSError", "stale file handle on volume {n}"),
    "edit_file": ToolProfile(25, 300, 0.04, "EditConflict", "the file changed near line {n}"),
    "run_tests": ToolProfile(21_000, 2200, 0.02, "WorkerLost", "test worker {n} was killed"),
    "shell": ToolProfile(1400, 800, 0.02, "OSError", "could not lock the working tree"),
    "open_pull_request": ToolProfile(1900, 150, 0.03, "HTTPError", "HTTP 502 from the code host"),
}


class Stop(Exception):
    """The phase has failed, and the run with it."""


@dataclass
class Clock:
    now: float = 0

    def __call__(self) -> float:
        return self.now


@dataclass
class Session:
    episode: Episode
    fleet: Fleet
    random: Random
    clock: Clock
    model: str
    prefix: int  # tokens of instructions and tool definitions
    budgets: dict[str, float]
    flaky: bool  # whether anything goes wrong by chance
    compact_at: int = 48_000
    planted: list[Planted] = field(default_factory=list)
    turn: int = 0
    _phase: str = ""
    _spend: dict[str, float] = field(default_factory=dict)
    _history: int = 0
    _cached: int = 0

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability and self.flaky

    def around(self, median: float, spread: float = 0.5) -> int:
        return round(median * min(self.random.lognormvariate(0, spread), 6)) + 1

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._phase, self._spend[name], stopped = name, 0, False
        with self.episode.phase(name) as phase:
            try:
                yield
            except Stop:  # an exception would put this machine's paths in the recorded stack
                stopped = True
            phase.set_outcome(not stopped, cost_usd=round(self._spend[name], 8))
        if stopped:
            raise Stop

    def think(self, reasoning: str, reply: Any) -> None:
        """Make one model call, retried if the API is overloaded."""
        if self.chance(0.006):
            fatal = self.chance(0.3)
            fault = {"error_type": "APIError", "message": "HTTP 529 overloaded", "http_status": 529}
            self.episode.record("error", level="ERROR" if fatal else "WARN", **fault)
            if fatal:
                raise Stop
            self.clock.now += 8
        self._lose_cache()
        self._request(reasoning, reply, self.around(380, 0.7))

    def _input_tokens(self) -> dict[str, int]:
        return {
            "input_tokens": self.random.randint(3, 9),
            "cache_read_tokens": self._cached,
            "cache_write_tokens": self.prefix + self._history - self._cached,
        }

    def _request(self, reasoning: str, reply: Any, output: int) -> None:
        context = self.prefix + self._history
        tokens: dict[str, Any] = self._input_tokens() | {"output_tokens": output}
        self._cached, self._history, self.turn = context, self._history + output, self.turn + 1
        duration_ms = self.around(900 + 16 * output, 0.2)
        self.clock.now += duration_ms / 1000
        self.episode.llm_call(
            model=self.model, **tokens, duration_ms=duration_ms, reasoning=reasoning, reply=reply
        )
        weighted = sum(count * _RELATIVE_PRICES[name] for name, count in tokens.items())
        self._spend[self._phase] += weighted * USD_PER_INPUT_TOKEN[self.model]
        self._stop_over(self.budgets.get(self._phase), self._spend[self._phase])
        if self.fleet.cap_phase is None:
            self._stop_over(self.fleet.cap_usd, sum(self._spend.values()))
        elif self.fleet.cap_phase == self._phase:
            self._stop_over(self.fleet.cap_usd, self._spend[self._phase])

    def use(
        self,
        why: str,
        tool: str,
        args: dict[str, Any],
        result: str,
        tokens: int = 0,
        fails: str = "",
    ) -> int | None:
        """Spend a turn on a tool, and up to two more on retries. `fails` is a test's failure."""
        kind, rate = TOOLS[tool], TOOLS[tool].error_rate
        for attempt in (None, 2, 3):
            self.think("That looks transient: try again." if attempt else why, f"Calling {tool}.")
            degraded = "degraded_tool" in self.fleet.stories and tool == self.fleet.degraded_tool
            degraded &= self.clock.now >= self.fleet.degraded_from.timestamp()
            broke = self.chance(rate * (self.fleet.error_factor if degraded else 1))
            duration_ms = self.around(kind.median_ms)
            outcome: dict[str, Any] = {"result": result}
            if broke:
                message = kind.message.format(n=self.random.randint(1, 64))
                outcome = {"is_error": True, "error_type": kind.error_type, "message": message}
                outcome["level"] = "ERROR" if attempt == 3 else "WARN"
                if kind.error_type == "TimeoutError":
                    duration_ms += 10_000
            elif fails:
                outcome |= {"is_error": True, "error_type": "AssertionError", "message": fails}
            self.clock.now += duration_ms / 1000
            size = self._add_result(60 if broke else tokens or self.around(kind.median_tokens, 0.8))
            outcome["text_chars"] = size * _CHARS_PER_TOKEN  # `result` stands for a longer text
            step = self.episode.tool_call(
                tool, args, duration_ms=duration_ms, attempt=attempt, **outcome
            )
            if not broke:
                return step
        raise Stop

    def _add_result(self, tokens: int) -> int:
        """Return how many of the tokens the model is sent."""
        self._history += tokens
        return tokens

    def _stop_over(self, cap_usd: float | None, spend_usd: float) -> None:
        if cap_usd is not None and spend_usd > cap_usd:
            self.episode.record("cost_ceiling", spend_usd=round(spend_usd, 8), cap_usd=cap_usd)
            raise Stop

    def _lose_cache(self) -> None:
        cause: Any = None
        if self.prefix + self._history > self.compact_at:
            cause, summary = "compaction", 6000
            self.episode.record("compaction", tokens_saved=self._history - summary)
            self._history, self._cached = summary, min(self._cached, self.prefix)
        elif self.chance(0.02) and self._cached and "cache_misses" in self.fleet.stories:
            cause = self.random.choice(["idle gap", "idle gap", "model switch", "changed prefix"])
            self._cached = 0
            if cause == "idle gap":
                self.clock.now += self.random.uniform(400, 900)
            elif cause == "model switch":
                self.model = HAIKU if self.model == SONNET else SONNET
        if cause:
            self.planted.append(Planted("cache_misses", self.episode.run_id, self.turn + 1, cause))
