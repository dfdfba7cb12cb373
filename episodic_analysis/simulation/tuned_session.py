"""A session that manages its context as a `Tuning` says, to check the savings plan against."""

from dataclasses import dataclass, field
from random import Random

from episodic_analysis.simulation.session import Session
from episodic_analysis.simulation.settings import Tuning

_SUMMARY_TOKENS, _PAGE_TOKENS = 5000, 6000


@dataclass
class TunedSession(Session):
    _tuning: Tuning = field(init=False)
    _cached_at: float = 0
    _unread: list[int] = field(default_factory=list)  # what it will ask for before its next turn

    def __post_init__(self) -> None:
        self._tuning = self.fleet.tuning or Tuning()
        self.prefix -= self._tuning.start_cut
        self._own_random = Random(self.episode.run_id)

    def _input_tokens(self) -> dict[str, int]:
        if (self.clock.now - self._cached_at) * 1000 > self._tuning.cache_life_ms:
            self._cached = 0
        self._cached_at, tokens = self.clock.now, super()._input_tokens()
        if self._tuning.cache_life_ms > Tuning.cache_life_ms:
            tokens["cache_write_1h_tokens"] = tokens["cache_write_tokens"]
        return tokens

    def _add_result(self, tokens: int) -> int:
        shown = min(tokens, self._tuning.result_limit or tokens)
        if shown < tokens and self._own_random.random() < self._tuning.reads_again:
            self._unread.append(tokens - shown)
        return super()._add_result(shown)

    def _lose_cache(self) -> None:
        tuning, pauses = self._tuning, self.random.random() < self._tuning.pause_rate
        pause_s = 60 * self.random.uniform(*tuning.pause_minutes) if pauses and self.turn else 0
        # What a setting adds uses other random numbers, so that the rest of the run stays the same.
        shared, self.random = self.random, self._own_random
        self._read_again()
        limit = tuning.compact_at
        if tuning.restart_over and pause_s * 1000 > tuning.cache_life_ms:
            limit = min(limit, tuning.restart_over)
        if self.prefix + self._history > limit:
            self._summarise()
        self.clock.now += pause_s
        self._read_again()
        self.random = shared

    def _summarise(self) -> None:
        dropped = self._history - _SUMMARY_TOKENS
        self._request("The context is long.", "A summary.", _SUMMARY_TOKENS)
        self.episode.record("compaction", tokens_saved=dropped)
        self._history, self._cached = _SUMMARY_TOKENS, self.prefix
        pages, rest = divmod(round(dropped * self._tuning.reads_again), _PAGE_TOKENS)
        self._unread += filter(None, [*[_PAGE_TOKENS] * pages, rest])

    def _read_again(self) -> None:
        while self._unread:
            self._request("Something is missing.", "Calling read_file.", self.around(120))
            self._history += self._unread.pop()
            self.episode.tool_call("read_file", {"turn": self.turn}, result="export ...")
