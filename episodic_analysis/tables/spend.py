"""Charges that never overlap, from calls, totals and ceilings that report the same dollars."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa

from episodic_analysis.columnar import (
    NAME,
    Groups,
    Rows,
    changes,
    choose,
    either,
    named,
    pick,
    present,
    spread,
    total,
    typed,
)
from episodic_analysis.readers.run_ids import cost_scope
from episodic_analysis.readers.values import each_distinct
from episodic_analysis.schema import TOKENS, TOOL, TOTAL
from episodic_analysis.tables.prices import Prices, rates_of
from episodic_analysis.tables.timeline import Timeline
from episodic_analysis.usage import SUMMED_GAP, USAGE_GAP

_ROUNDING_USD = 1e-9
_CHARS_PER_OUTPUT_TOKEN = 2.0  # docs/cost.md says how it was measured
_EARLY_OUTPUT = "early output counts"
_READ_INTO = {"prompt_tokens": "input_tokens", "cached_tokens": "cache_read_tokens"}


class Ledger:
    """An event holds at most one charge: its own, or what is left of the total that it reports.

    Where runs without ids interleave, nobody can tell which calls a total covers. `interleaved`
    gives each such file's widest `cost_scope`, and only costs of that scope are charged there.
    """

    def __init__(
        self,
        timeline: Timeline,
        prices: Prices,
        cumulative: Sequence[str],
        interleaved: Mapping[str, int],
    ) -> None:
        _undo_running_totals(timeline, cumulative)
        _note_missing_subagents(timeline)
        reports_total = timeline.is_(*TOTAL, "cost_ceiling")
        has_cost = timeline.events.has("cost_usd") & ~reports_total
        if "cost_usd" not in cumulative:
            has_cost &= timeline.is_(*TOOL)
        charged = timeline.is_("llm_call") | has_cost
        rows = np.flatnonzero(charged | reports_total | timeline.events.has("cost_gap"))
        self._timeline, self.rows, self._entries = timeline, rows, timeline.events.take(rows)
        self.run, self.attempt = timeline.runs.ids[rows], timeline.attempt[rows]
        self.is_call = timeline.is_("llm_call")[rows]
        self._own = charged[rows]
        self._logged = {name: self._entries.numbers(name) for name in ("cost_usd", *TOKENS)}
        self._held = {n: np.where(self._own, x, np.nan) for n, x in self._logged.items()}
        self._context = _known_sum(*(self._held[name] for name in TOKENS[:3]))
        time = timeline.runs.fill(timeline.time)[rows]
        # A sum of requests must not reach a long-context tier.
        request_size = np.where(self._entries.is_in("cost_gap", SUMMED_GAP), 0, self._context)
        self._rates = rates_of(self._entries, time, _or_zero(request_size), prices)
        self._held["cost_usd"] = either(self._held["cost_usd"], self._estimate)
        self.unpriced = self.is_call & np.isnan(self._held["cost_usd"])
        self._covered, self._remainder, self._muted = np.zeros((3, len(rows)), bool)
        if interleaved:
            self._mute_narrower_costs(interleaved)
        self._settle_totals()
        self.cost = self._held["cost_usd"]
        self.gap = self._gaps()
        self.incomplete = present(self.gap)

    def charges(self) -> Rows:
        """Return the rows of `spend`. Those that are calls also have the columns of `llm_calls`."""
        charges = self._entries.take(np.arange(len(self.rows)))
        for name, column in (self._held | self._parts() | self._of_calls()).items():
            charges[name] = column
        whole_run = ~self._own & (self.attempt < 0) & ~self._lower_bound
        charges["phase"] = charges["phase"].take(pa.array(np.arange(len(charges)), mask=whole_run))
        for label in ("git_branch", "cwd"):
            if label in charges:  # a total takes the label of the request before it
                runs, known = Groups(changes(self.run)), charges.has(label)
                latest = runs.latest(known)
                source = np.where(latest < 0, runs.first(known)[runs.ids], latest)
                charges[label] = charges.take(source)[label]
        charges["priced_as"] = self._rates.priced_as
        charges["cost_gap"] = self.gap
        charges["missing_output_usd"] = self._missing_output_usd()
        charges["basis"] = named(
            {
                "lower_bound": self._lower_bound,
                "remainder": self._remainder,
                "estimated": self._own & np.isnan(self._logged["cost_usd"]),
            },
            default="reported",
        )
        holds = self._own | ~np.isnan(_known_sum(*self._held.values()))
        return charges.take(np.flatnonzero(holds))

    def run_gaps(self, runs: int) -> pa.Array:
        """Name one gap for each run. Early output counts are common, so any other comes first."""
        gaps = Rows({"gap": self.gap}, len(self.rows))
        rows = np.flatnonzero(self.incomplete)[::-1]
        rows = rows[np.argsort(~gaps.is_in("gap", _EARLY_OUTPUT)[rows], kind="stable")]
        return typed(gaps.take(spread(rows, self.run[rows], runs))["gap"], NAME)

    def _mute_narrower_costs(self, interleaved: Mapping[str, int]) -> None:
        widest = each_distinct(self._entries["file"], lambda f: interleaved.get(f, 0), pa.int8())
        narrower = cost_scope(self._entries) < widest.to_numpy()
        self._muted = narrower & self._entries.is_true("made_up_id")
        self.unpriced &= ~self._muted
        for costs in (self._held, self._logged):
            costs["cost_usd"] = np.where(self._muted, np.nan, costs["cost_usd"])

    def _gaps(self) -> pa.Array:
        """Name what is unknown about each row's cost, unless a logged cost makes up for it."""
        entries, size = self._entries, len(self.rows)
        has_cost = ~np.isnan(self._logged["cost_usd"])
        estimated = self.is_call & ~has_cost & ~self._muted
        reasons = {
            text: spread(estimated[rows], rows, size, False)
            for text, rows in self._rates.gaps.items()
        }
        no_counts = np.isnan(self._context) | np.isnan(self._logged["output_tokens"])
        reasons["a request without token counts"] = estimated & no_counts
        reasons["a model without a price"] = self.unpriced
        reasons[_EARLY_OUTPUT] = entries.is_true("output_is_lower_bound") & ~has_cost
        reasons["spend known only from a ceiling"] = self._lower_bound
        if "spend_usd" in entries:
            in_run = total(self.run, self.cost, len(self._timeline.runs))[self.run]
            beyond = entries.numbers("spend_usd") > 1.01 * in_run + 0.01
            reasons["a ceiling reports more than the calls"] = beyond
        leftover = ~self._own & (_known_sum(*(self._held[name] for name in TOKENS)) > 0)
        reasons["a total with tokens but no cost"] = leftover & ~has_cost & ~self._muted
        gaps = named(reasons)
        is_open = ~self._covered
        if "cost_gap" in entries:
            texts = entries["cost_gap"].dictionary_encode().dictionary.to_pylist()
            about_counts = [text for text in texts if text.startswith((USAGE_GAP, SUMMED_GAP))]
            logged = entries.has("cost_gap") & ~(
                has_cost & entries.is_in("cost_gap", *about_counts)
            )
            gaps = choose(logged, entries["cost_gap"], gaps)
            is_open |= logged & self._timeline.is_(*TOTAL)[self.rows]  # a total's own doubt stays
        return gaps.take(pa.array(np.arange(size), mask=~is_open))

    def _missing_output_usd(self) -> np.ndarray:
        """Estimate, from the length of the text, what an early output count leaves out."""
        tokens = self._entries.numbers("output_chars") / _CHARS_PER_OUTPUT_TOKEN
        missing = np.maximum(tokens - _or_zero(self._logged["output_tokens"]), 0)
        early = self._entries.is_true("output_is_lower_bound") & self.incomplete
        return np.where(early, missing * self._rates.usd["output"], np.nan)

    def _of_calls(self) -> dict[str, np.ndarray]:
        timeline, usd = self._timeline, self._rates.usd
        if (compacts := timeline.is_("compaction")).any():
            rows, agents = timeline.by_agent(np.flatnonzero(compacts | timeline.is_("llm_call")))
            after = pick(compacts[rows], agents.before(np.ones(len(rows), bool)), False)
            compacts = spread(after, rows, len(compacts), False)
        fresh, _, written, _ = (_or_zero(self._held[name]) for name in TOKENS)
        paid = _ratio(
            fresh * usd["input"] + written * self._token_rates["cache_write_tokens"],
            fresh + written,
        )
        return {
            "is_call": self.is_call,
            "unpriced": self.unpriced,
            "context_tokens": self._context,
            "after_compaction": compacts[self.rows],
            "miss_usd_per_token": np.maximum(either(paid, usd["input"]) - usd["cache_read"], 0),
        }

    @cached_property
    def _token_rates(self) -> dict[str, np.ndarray]:
        usd, written = self._rates.usd, self._logged["cache_write_tokens"]
        hour = np.minimum(
            _or_zero(_ratio(self._entries.numbers("cache_write_1h_tokens"), written)), 1
        )
        write = usd["cache_write"] + hour * (usd["cache_write_1h"] - usd["cache_write"])
        return dict(
            zip(TOKENS, (usd["input"], usd["cache_read"], write, usd["output"]), strict=True)
        )

    def _token_cost(self) -> np.ndarray:
        return _known_sum(*(self._held[name] * rate for name, rate in self._token_rates.items()))

    @cached_property
    def _estimate(self) -> np.ndarray:
        tokens = self._token_cost()
        searches = _or_zero(self._entries.numbers("web_searches"))
        cost: np.ndarray = (
            tokens + searches * self._rates.usd["web_search"] + self._rates.usd["request"]
        )
        return cost

    def _settle_totals(self) -> None:
        """Innermost first: a subagent's totals, the phases', then those of the whole run."""
        timeline, rows = self._timeline, self.rows
        main, ends = timeline.main[rows], timeline.is_("phase_end")[rows]
        completes, whole = timeline.is_("completion")[rows], timeline.is_("usage_total")[rows]
        self._settle_stretches(timeline.lane[rows], ends & ~main)
        self._settle_stretches(timeline.lane[rows], completes & ~main)
        self._settle(self.attempt, ends & main & (self.attempt >= 0))
        self._settle_stretches(
            np.where(self.attempt < 0, self.run, -1), ends & main & (self.attempt < 0)
        )
        self._lower_bound = self._bound_by_ceilings(
            timeline.is_("cost_ceiling")[rows] & ~self._muted
        )
        self.attempt = np.where((completes & main) | whole, -1, self.attempt)
        self._settle_stretches(self.run, completes & main)
        if whole.any():
            model, file = self._entries.codes("model"), self._entries.codes("file")
            scope = np.unique(self.run * (model.max() + 2) + model, return_inverse=True)[1]
            # What a file logs after its last total, before it is killed, is not in that total.
            runs = Groups(changes(self.run))
            last = runs.last(whole)[runs.ids]
            later = (np.arange(len(rows)) > last) & (file == pick(file, last, -1))
            self._settle(np.where(later, -1, scope), whole & (model >= 0))
            self._settle(np.where(later, -1, self.run), whole & (model < 0))
            # A run's totals for each model also cover events without one, such as a lost subagent.
            all_covered = runs.count(whole & ~self._covered) == 0
            self._covered |= ~self._own & ~later & (last >= 0) & all_covered[runs.ids]

    def _settle_stretches(self, owner: np.ndarray, totals: np.ndarray) -> None:
        """Each total covers what its owner did since the total before."""
        if totals.any():
            order = np.argsort(owner, kind="stable")
            stretches = Groups(changes(owner[order]) | np.roll(totals[order], 1))
            self._settle(spread(stretches.ids, order, len(order)), totals)

    def _settle(self, scope: np.ndarray, totals: np.ndarray) -> None:
        """A total wins: calls that exceed it shrink, and what they leave is its remainder.

        The exception is a total with fewer tokens than its calls, which has missed some of them.
        """
        if not totals.any():
            return
        size = scope.max(initial=0) + 1
        scope = self._without_separate_subagents(scope, totals, size)
        is_short = self._has_fewer_tokens(scope, totals, size)
        for name in (*TOKENS, "cost_usd"):
            if not len(at := np.flatnonzero(totals & ~np.isnan(self._logged[name]))):
                continue
            held = self._held[name]
            reported = total(scope[at], self._logged[name][at], size)
            found = total(scope, held, size)
            holder = spread(at, scope[at], size)
            rest = reported - _or_zero(found)
            if name == "cost_usd":
                shrinks = (found > reported) & ~is_short
                held *= pick(np.where(shrinks, _ratio(reported, found), 1), scope, 1)
                self._covered |= pick((holder >= 0) & ~is_short, scope, False)
                if is_short.any():  # it can still report tokens that the calls lack
                    rest = np.fmax(
                        rest, np.where(is_short, pick(self._token_cost(), holder), np.nan)
                    )
            left = (holder >= 0) & ((rest > _ROUNDING_USD) | np.isnan(found))
            held[holder[left]] = rest[left]
            divided = ~np.isnan(found) | (total(scope, self._own * 1.0, size) > 0)
            self._remainder[holder[left & divided]] = True

    def _has_fewer_tokens(self, scope: np.ndarray, totals: np.ndarray, size: int) -> np.ndarray:
        """Compare input as a whole, since a total may divide it differently from its calls."""
        excess = {}
        for name in TOKENS:
            reported = total(np.where(totals, scope, -1), self._logged[name], size)
            if np.isnan(reported).all():
                excess[name] = reported
            else:
                excess[name] = total(scope, self._held[name], size) - reported
        input_excess = np.nansum([excess[name] for name in TOKENS[:3]], axis=0)
        is_short: np.ndarray = (input_excess > 0) | (excess["output_tokens"] > 0)
        return is_short

    def _without_separate_subagents(
        self, scope: np.ndarray, totals: np.ndarray, size: int
    ) -> np.ndarray:
        """A total that is less than what the subagents report can only be the main agent's own."""
        main, logged = self._timeline.main[self.rows], self._logged["cost_usd"]
        if main.all():
            return scope
        theirs = np.where(main | np.isnan(logged), -1, scope)
        own = total(np.where(totals & main, scope, -1), logged, size)
        separate = total(theirs, self._held["cost_usd"], size) > own + _ROUNDING_USD
        return np.where(~main & pick(separate, scope, False), -1, scope)

    def _bound_by_ceilings(self, ceilings: np.ndarray) -> np.ndarray:
        """Where nothing else is known, charge a ceiling's spend, less the earlier charges."""
        cost, spent = self._held["cost_usd"], self._entries.numbers("spend_usd")
        if (ceilings := ceilings & ~np.isnan(spent)).any():
            in_attempt = pick(total(self.attempt, cost, self.attempt.max() + 1), self.attempt)
            in_run = total(self.run, cost, self.run.max() + 1)[self.run]
            at = np.flatnonzero(ceilings & np.isnan(np.where(self.attempt < 0, in_run, in_attempt)))
            earlier = pd.Series(_or_zero(cost)).groupby(self.run).cumsum().to_numpy()
            beyond = pd.Series(np.maximum(spent - earlier, 0)[at]).groupby(self.run[at]).cummax()
            cost[at] = beyond.groupby(self.run[at]).diff().fillna(beyond)
        result: np.ndarray = ceilings & ~np.isnan(cost)
        return result

    def _parts(self) -> dict[str, np.ndarray]:
        """Divide each charge by what it bought, in proportion to the list prices."""
        rows, agents = self._timeline.by_agent(self.rows[self._context > 0])
        at = np.searchsorted(self.rows, rows)
        first = spread(self._context[at][agents.starts][agents.ids], at, len(self.rows), 0)
        left = starting = np.minimum(first, self._context)
        rates = self._token_rates
        paid = {name: _or_zero(self._held[name] * rates[name]) for name in TOKENS}
        start = np.zeros(len(self.rows))
        for name in ("cache_read_tokens", "cache_write_tokens", "input_tokens"):
            used = np.fmin(left, _or_zero(self._held[name]))
            start, left = start + _or_zero(used * rates[name]), left - used
        context = sum(paid[name] for name in TOKENS[:3])
        estimate = np.where(self._own, self._estimate, context + paid["output_tokens"])
        scale = _or_zero(_ratio(self.cost, estimate))
        scale = np.where(self._own, scale, np.minimum(scale, 1))
        parts = {
            "starting_context_usd": start * scale,
            "context_growth_usd": np.where(self._own, np.maximum(context - start, 0), 0) * scale,
            "output_usd": paid["output_tokens"] * scale,
        }
        rest = self.cost - sum(parts.values())
        parts["unattributed_usd"] = np.where(rest > 1e-12, rest, 0)
        unknown = np.isnan(self.cost)
        return {n: np.where(unknown, np.nan, x) for n, x in parts.items()} | {
            "starting_tokens": starting
        }


def _undo_running_totals(timeline: Timeline, names: Sequence[str]) -> None:
    events = timeline.events
    for name in {_READ_INTO.get(name, name) for name in names}:
        values = events.numbers(name).copy()
        for kinds in (timeline.is_("phase_end"), ~timeline.is_(*TOTAL, "cost_ceiling")):
            rows, agents = timeline.by_agent(np.flatnonzero(kinds & ~np.isnan(values)))
            rise = np.diff(values[rows], prepend=0)
            # A total that falls has started again from nothing.
            values[rows] = np.where((rise < 0) | (agents.position() == 0), values[rows], rise)
        events[name] = values


def _note_missing_subagents(timeline: Timeline) -> None:
    events, run = timeline.events, timeline.runs.ids
    if "started_agent" not in events:
        return
    logged: set[tuple[int, str]] = set()
    for name in ("agent", "agent_type"):
        rows = np.flatnonzero(changes(run, events.codes(name)) & events.has(name))
        logged.update(zip(run[rows].tolist(), events[name].take(rows).to_pylist(), strict=True))
    rows = np.flatnonzero(events.has("started_agent"))
    started = zip(run[rows].tolist(), events["started_agent"].take(rows).to_pylist(), strict=True)
    missing = spread(np.array([one not in logged for one in started]), rows, len(events), False)
    events.fill("cost_gap", named({"a subagent's log is missing": missing}))


def _or_zero(amounts: np.ndarray) -> np.ndarray:
    result: np.ndarray = np.fmax(amounts, 0)  # none is negative, and nan_to_num is far slower
    return result


def _known_sum(*columns: np.ndarray) -> np.ndarray:
    unknown = np.logical_and.reduce([np.isnan(column) for column in columns])
    return np.where(unknown, np.nan, sum(map(_or_zero, columns)))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    result: np.ndarray = top / np.where(bottom > 0, bottom, np.nan)
    return result
