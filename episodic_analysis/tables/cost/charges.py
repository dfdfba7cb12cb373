"""The events that say something about cost: what each one logged, and its price at list rates."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import Groups, changes, either, order_by, pick, spread, total
from episodic_analysis.readers.run_ids import cost_scope
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.schema import TOKENS, TOOL
from episodic_analysis.tables.cost.price_list import Prices
from episodic_analysis.tables.cost.prices import PER_TOKEN, rates_of
from episodic_analysis.tables.timeline import Timeline
from episodic_analysis.usage import SUMMED_GAP


class Charges:
    """Arrays with one value for each of `rows`, the timeline's calls, totals and ceilings.

    `logged` has the cost and token counts as the log gives them. `held` has what the row adds to
    `spend`, which starts as a call's own amounts and changes as the totals are settled.
    """

    def __init__(
        self, timeline: Timeline, prices: Prices, rows: np.ndarray, own: np.ndarray
    ) -> None:
        self.timeline, self.rows, self.entries = timeline, rows, timeline.events.take(rows)
        self.run = timeline.runs.ids[rows]
        self.own = own  # a charge in itself, not a total of others
        self.is_call = timeline.is_("llm_call")[rows]
        self.muted = np.zeros(len(rows), bool)
        self.priced_total = np.zeros(len(rows), bool)  # a total whose cost is our estimate
        self.counted = np.zeros(len(rows), bool)  # a total has this row's token counts
        self.logged = {name: self.entries.numbers(name) for name in ("cost_usd", *TOKENS)}
        self.held = {name: np.where(own, values, np.nan) for name, values in self.logged.items()}
        self.context = known_sum(*(self.held[name] for name in TOKENS[:3]))
        self._time, self._prices = timeline.runs.fill(timeline.time)[rows], prices
        # A sum of requests must not reach a long-context tier.
        request_size = np.where(self.entries.is_in("cost_gap", SUMMED_GAP), 0, self.context)
        self.rates = rates_of(self.entries, self._time, or_zero(request_size), prices)
        self.held["cost_usd"] = either(self.held["cost_usd"], self.estimate)
        self.unpriced = self.is_call & np.isnan(self.held["cost_usd"])

    def mute_narrower_costs(self, interleaved: Mapping[str, int]) -> None:
        """Keep only the costs of each file's widest scope, where its runs interleave."""
        widest = each_distinct(self.entries["file"], lambda f: interleaved.get(f, 0), pa.int8())
        narrower = cost_scope(self.entries) < widest.to_numpy()
        self.muted = narrower & self.entries.is_true("made_up_id")
        self.unpriced &= ~self.muted
        for costs in (self.held, self.logged):
            costs["cost_usd"] = np.where(self.muted, np.nan, costs["cost_usd"])

    def price_totals(self, scope: np.ndarray, totals: np.ndarray, is_short: np.ndarray) -> None:
        """Price the tokens that a total without a cost has beyond those of its calls."""
        size, logged_cost = len(is_short), ~np.isnan(self.logged["cost_usd"])
        totals_to_price = totals & ~logged_cost & ~self.muted & self.entries.has("model")
        if not totals_to_price.any():
            return
        # A cost without token counts may be for these same tokens.
        uncounted = np.isnan(self.logged["input_tokens"]) & ~self.timeline.is_(*TOOL)[self.rows]
        is_paid = total(scope, (logged_cost & (totals | uncounted)) * 1.0, size) > 0
        cost = self.token_cost()
        totals_to_price &= ~pick(is_paid, scope, True)
        priced = totals_to_price & ~np.isnan(cost)
        self.held["cost_usd"][priced] = cost[priced]
        self.priced_total |= priced
        has_both = ~np.isnan(self.logged["input_tokens"] + self.logged["output_tokens"])
        is_whole = (total(scope, (totals_to_price & has_both) * 1.0, size) > 0) & ~is_short
        self.counted |= pick(is_whole, scope, False)
        in_priced_total = pick(is_whole & (total(scope, priced * 1.0, size) > 0), scope, False)
        self.unpriced &= ~(in_priced_total & np.isnan(known_sum(*self.logged.values())))

    def may_reach_a_tier(self) -> np.ndarray:
        """Find the priced totals that are large enough to hold a long-context request."""
        rows = np.flatnonzero(self.priced_total)
        if not len(rows):
            return self.priced_total
        whole_input = sum(or_zero(self.held[name][rows]) for name in TOKENS[:3])
        as_one = rates_of(
            self.entries.take(rows), self._time[rows], np.array(whole_input), self._prices
        )
        differs = as_one.usd["input"] != self.rates.usd["input"][rows]
        return spread(differs, rows, len(self.rows), False)

    def call_columns(self) -> dict[str, np.ndarray]:
        """Return the columns that describe a request and its use of the cache."""
        timeline, usd = self.timeline, self.rates.usd
        if (compacts := timeline.is_("compaction")).any():
            rows, agents = timeline.by_agent(np.flatnonzero(compacts | timeline.is_("llm_call")))
            after = pick(compacts[rows], agents.before(np.ones(len(rows), bool)), False)
            compacts = spread(after, rows, len(compacts), False)
        fresh, _, written, _ = (or_zero(self.held[name]) for name in TOKENS)
        paid = ratio(
            fresh * usd["input"] + written * self.token_rates["cache_write_tokens"],
            fresh + written,
        )
        return {
            "is_call": self.is_call,
            "unpriced": self.unpriced,
            "context_tokens": self.context,
            "after_compaction": compacts[self.rows],
            "miss_usd_per_token": np.maximum(either(paid, usd["input"]) - usd["cache_read"], 0),
        }

    @cached_property
    def token_rates(self) -> dict[str, np.ndarray]:
        """Dollars for each kind of token. A cache write's rate depends on its lifetime."""
        usd, written = self.rates.usd, self.logged["cache_write_tokens"]
        hour = np.minimum(or_zero(ratio(self.entries.numbers("cache_write_1h_tokens"), written)), 1)
        write = usd["cache_write"] + hour * (usd["cache_write_1h"] - usd["cache_write"])
        return dict(
            zip(TOKENS, (usd["input"], usd["cache_read"], write, usd["output"]), strict=True)
        )

    def token_cost(self) -> np.ndarray:
        """Price the tokens that each row now holds."""
        return known_sum(*(self.held[name] * rate for name, rate in self.token_rates.items()))

    @cached_property
    def estimate(self) -> np.ndarray:
        """Each call's cost at list prices."""
        tokens = self.token_cost()
        searches = or_zero(self.entries.numbers("web_searches"))
        cost: np.ndarray = (
            tokens + searches * self.rates.usd["web_search"] + self.rates.usd["request"]
        )
        return cost

    def parts(self) -> dict[str, np.ndarray]:
        """Divide each charge by what it bought, in proportion to the list prices."""
        cost = self.held["cost_usd"]
        at, lane = np.flatnonzero(self.context > 0), self.timeline.lane[self.rows]
        at = at[order_by(lane[at])]
        agents = Groups(changes(lane[at]))
        first = spread(agents.repeat(self.context[at[agents.starts]]), at, len(self.rows), 0)
        left = starting = np.minimum(first, self.context)
        rates = self.token_rates
        paid = {name: or_zero(self.held[name] * rates[name]) for name in TOKENS}
        start = np.zeros(len(self.rows))
        for name in ("cache_read_tokens", "cache_write_tokens", "input_tokens"):
            used = np.fmin(left, or_zero(self.held[name]))
            start, left = start + or_zero(used * rates[name]), left - used
        context = sum(paid[name] for name in TOKENS[:3])
        estimate = np.where(self.own, self.estimate, context + paid["output_tokens"])
        scale = or_zero(ratio(cost, estimate))
        scale = np.where(self.own, scale, np.minimum(scale, 1))
        parts = {
            "starting_context_usd": start * scale,
            "context_growth_usd": np.where(self.own, np.maximum(context - start, 0), 0) * scale,
            "output_usd": paid["output_tokens"] * scale,
        }
        rest = cost - sum(parts.values())
        parts["unattributed_usd"] = np.where(rest > 1e-12, rest, 0)
        unknown = np.isnan(cost)
        parts = {name: np.where(unknown, np.nan, usd) for name, usd in parts.items()}
        # Without a price list, a logged cost doesn't say what the input's share was.
        scale = np.where(unknown | np.isnan(estimate) | ~self.is_call, np.nan, scale)
        paid_rates = {f"{name}_usd_per_token": self.rates.usd[name] * scale for name in PER_TOKEN}
        return parts | paid_rates | {"starting_tokens": starting}


def or_zero(amounts: np.ndarray) -> np.ndarray:
    """Replace NaN with 0."""
    result: np.ndarray = np.fmax(amounts, 0)  # none is negative, and nan_to_num is far slower
    return result


def known_sum(*columns: np.ndarray) -> np.ndarray:
    """Add up columns; NaN only where all of them are."""
    unknown = np.logical_and.reduce([np.isnan(column) for column in columns])
    return np.where(unknown, np.nan, sum(map(or_zero, columns)))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide; NaN where the divisor is 0."""
    result: np.ndarray = top / np.where(bottom > 0, bottom, np.nan)
    return result
