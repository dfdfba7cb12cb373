"""The recorded requests that can be replayed: their sizes, their use of the cache, their rates."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from episodic_analysis.analyses.savings.charges import Charges
from episodic_analysis.analyses.savings.rates import RATES, PriceList, next_cheaper, price_list
from episodic_analysis.columnar import TIME, Groups, changes, order_by, pick, spread
from episodic_analysis.log import Log
from episodic_analysis.tables.cost.charges import or_zero, ratio

SHORT_LIFE_MS, LONG_LIFE_MS = 5 * 60_000, 60 * 60_000
# The provider's reasons for a miss that say the prompt itself changed, and the cause of each.
CHANGED_PROMPT = {
    "model_changed": "model switch",
    "system_changed": "changed instructions",
    "tools_changed": "changed tools",
    "messages_changed": "changed messages",
}
# Used where the log has fewer than `_FEW_COMPACTIONS` to measure.
_SUMMARY_TOKENS, _KEPT_TOKENS, _FEW_COMPACTIONS = 4000, 8000, 3
_RATE_COLUMNS = [f"{name}_usd_per_token" for name in RATES]
_COLUMNS = [
    "run_id", "step", "ts", "conversation", "priced_as", "after_compaction", "cache_miss_reason",
    "context_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens",
    "output_tokens", *_RATE_COLUMNS,
]  # fmt: skip


class Requests:
    """Arrays with a value for each priced request that has token counts, grouped by conversation.

    `places` has the place of each among `charges`.
    """

    def __init__(self, log: Log) -> None:
        self.charges = charges = Charges(log, "starting_tokens", "unattributed_usd", "agent")
        calls = log.llm_calls
        calls = calls.filter(calls.conversation.notnull(), calls.input_usd_per_token > 0)
        rows, places = charges.locate(calls.select(*_COLUMNS))
        order = order_by(charges.run[places], rows.numbers("conversation"), places)
        self._log, self.rows, self.places = log, rows.take(order), places[order]
        rows, spend = self.rows, charges.rows.take(self.places)
        self.run = charges.run[self.places]
        self.is_first = changes(self.run, rows.numbers("conversation"))
        self.conversations = Groups(self.is_first)
        self.is_main = ~spend.has("agent")
        self.size = rows.numbers("context_tokens")
        self.start = or_zero(spend.numbers("starting_tokens"))
        self.output = or_zero(rows.numbers("output_tokens"))
        self.fees = or_zero(spend.numbers("unattributed_usd"))  # such as for web searches
        self.rates = np.array([rows.numbers(name) for name in _RATE_COLUMNS])
        rows["ts"] = rows["ts"].cast(TIME)  # each backend has its own unit
        self.gap_ms = np.where(self.is_first, np.nan, np.diff(rows.numbers("ts"), prepend=0) / 1000)
        self._measure_cache()

    def __len__(self) -> int:
        return len(self.places)

    def resent(self, size: np.ndarray, start: np.ndarray) -> np.ndarray:
        """The history in each request that the request before it held too."""
        return np.where(self.is_first, 0, or_zero(np.minimum(np.roll(size, 1), size) - start))

    def _measure_cache(self) -> None:
        """Say what share of each part of a request was read, so that the parts can be resized."""
        rows, groups = self.rows, self.conversations
        read, written, for_an_hour = (
            or_zero(rows.numbers(f"cache_{name}_tokens")) for name in ("read", "write", "write_1h")
        )
        resent = self.resent(self.size, self.start)
        self.start_hit = np.fmin(ratio(read, self.start), 1)
        self.history_hit = np.where(
            resent > 0, np.minimum(or_zero(ratio(read - self.start, resent)), 1), read >= self.start
        )
        # Some providers also cache the reply, and a fork reads its parent's history.
        self.other_read = read - self.start_hit * self.start - self.history_hit * resent
        # A request that writes to the cache would write whatever more it had to send.
        self.max_unwritten = np.where(written > 0, self.size - read - written, np.inf)
        self.hour_share = np.minimum(or_zero(groups.fill(ratio(for_an_hour, written))), 1)
        self.was_long_lived = np.roll(self.hour_share > 0, 1)
        writes = (groups.count(written > 0) > 0)[groups.ids]
        self.has_two_lifetimes = writes & (self.rates[3] > self.rates[2])
        self.prompt_changed = changes(rows.codes("priced_as"))
        self.prompt_changed |= rows.is_in("cache_miss_reason", *CHANGED_PROMPT)

    @cached_property
    def ends_in_compaction(self) -> np.ndarray:
        """Whether each request's conversation went on until its agent compacted it."""
        starts, agent = self.conversations.starts, self.charges.rows.codes("agent")[self.places]
        order = order_by(self.run[starts], agent[starts])
        lanes = Groups(changes(self.run[starts][order], agent[starts][order]))
        compacted = self.rows.is_true("after_compaction")[starts][order]
        is_followed = np.arange(len(order)) < lanes.last(compacted)[lanes.ids]
        return spread(is_followed, order, len(order), False).take(self.conversations.ids)

    @cached_property
    def compaction_tokens(self) -> tuple[float, float]:
        """The usual size of a summary, and of all that a compaction keeps beyond the start."""
        compacted = self.is_first & self.rows.is_true("after_compaction")
        if compacted.sum() < _FEW_COMPACTIONS:
            return _SUMMARY_TOKENS, _KEPT_TOKENS
        kept = float(np.median((self.size - self.start)[compacted]))
        context = self._log.context
        sizes = context.filter(context.content == "summary").tokens.to_pyarrow().to_numpy()
        return (min(float(np.median(sizes)), kept) if len(sizes) else kept), kept

    @cached_property
    def results(self) -> tuple[np.ndarray, np.ndarray]:
        """For each tool result, the first request that held it, and its tokens."""
        context = self._log.context
        results = context.filter(context.content == "tool result")
        rows, places = self.charges.locate(results.select("run_id", "tokens", step="request_step"))
        request = pick(spread(np.arange(len(self)), self.places, len(self.charges.run)), places, -1)
        return request[request >= 0], rows.numbers("tokens")[request >= 0]

    @cached_property
    def long_requests(self) -> list[tuple[np.ndarray, PriceList]]:
        """The requests that paid a long-context tier's list rates, by model."""
        found = []
        for model, at in self._by_model():
            if (prices := price_list(model)) and len(prices.tiers):
                long = at[self.size[at] > prices.tiers[0]]
                # The user's own prices have no tiers. A logged cost can be a little off the list.
                is_listed = np.isclose(self.rates[0, long], prices.at(self.size[long])[0], 0.15, 0)
                found.append((long[is_listed], prices))
        return found

    @cached_property
    def cheaper_models(self) -> dict[str, tuple[np.ndarray, PriceList]]:
        """For each model that has a cheaper one, the requests that could move, and its prices."""
        found = {}
        longest = self.conversations.reduce(np.maximum, self.size)[self.conversations.ids]
        for model, at in self._by_model():
            if prices := next_cheaper(model):
                is_cheaper = prices.at(self.size[at])[0] < self.rates[0, at]
                found[model] = at[is_cheaper & (longest[at] <= prices.context_window)], prices
        return found

    def _by_model(self) -> Iterator[tuple[str, np.ndarray]]:
        codes = self.rows.codes("priced_as")
        for code in np.flatnonzero(np.bincount(codes[codes >= 0])):
            at = np.flatnonzero(codes == code)
            yield self.rows["priced_as"][int(at[0])].as_py(), at
