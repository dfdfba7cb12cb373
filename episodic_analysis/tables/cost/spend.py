"""Charges that never overlap, from calls, totals and ceilings that report the same dollars."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import (
    Groups,
    Rows,
    changes,
    first_seen,
    named,
    null_unless,
    pick,
    present,
    spread,
    total,
)
from episodic_analysis.schema import TOKENS, TOOL, TOTAL
from episodic_analysis.tables.cost import cost_gaps
from episodic_analysis.tables.cost.charges import Charges, known_sum, or_zero, ratio
from episodic_analysis.tables.cost.price_list import Prices
from episodic_analysis.tables.timeline import Timeline

_ROUNDING_USD = 1e-9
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
        cost_gaps.note_missing_subagents(timeline)
        reports_total = timeline.is_(*TOTAL, "cost_ceiling")
        has_cost = timeline.events.has("cost_usd") & ~reports_total
        if "cost_usd" not in cumulative:
            has_cost &= timeline.is_(*TOOL)
        charged = timeline.is_("llm_call") | has_cost
        rows = np.flatnonzero(charged | reports_total | timeline.events.has("cost_gap"))
        self._charges = Charges(timeline, prices, rows, charged[rows])
        if interleaved:
            self._charges.mute_narrower_costs(interleaved)
        self.rows, self.run, self.attempt = rows, self._charges.run, timeline.attempt[rows]
        self.unpriced = self._charges.unpriced
        self._covered = np.zeros(len(rows), bool)  # inside a total whose cost is logged
        self._remainder = np.zeros(len(rows), bool)
        self._settle_totals()
        self.cost = self._charges.held["cost_usd"]
        self.gap = cost_gaps.name_gaps(self._charges, self._covered, self._lower_bound)

    def charges(self) -> Rows:
        """Return the rows of `spend`. Those that are calls also have the columns of `llm_calls`."""
        charges = self._charges
        table = charges.entries.take(np.arange(len(self.rows)))
        for name, column in (charges.held | charges.parts() | charges.call_columns()).items():
            table[name] = column
        table["row"] = self.rows
        whole_run = ~charges.own & (self.attempt < 0) & ~self._lower_bound
        table["phase"] = null_unless(~whole_run, table["phase"])
        for label in ("git_branch", "cwd"):
            if label in table:  # a total takes the label of the request before it
                runs, known = Groups(changes(self.run)), table.has(label)
                latest = runs.latest(known)
                source = np.where(latest < 0, runs.first(known)[runs.ids], latest)
                table[label] = table.take(source)[label]
        table["priced_as"] = charges.rates.priced_as
        table["cost_gap"] = self.gap
        table["missing_output_usd"] = cost_gaps.missing_output_usd(charges, present(self.gap))
        # An archive gives its earlier estimates back as costs, and marks them.
        unlogged = np.isnan(charges.logged["cost_usd"]) | table.is_true("cost_is_estimate")
        from_tokens = charges.own & unlogged
        table["basis"] = named(
            {
                "lower_bound": self._lower_bound,
                "share": from_tokens & self._covered & ~np.isnan(self.cost),
                "estimated": charges.priced_total | from_tokens,
                "remainder": self._remainder,
            },
            default="reported",
        )
        holds = charges.own | ~np.isnan(known_sum(*charges.held.values()))
        return table.take(np.flatnonzero(holds))

    def run_gaps(self, runs: int) -> pa.Array:
        """Return `runs.cost_gap`."""
        return cost_gaps.first_gaps(self.gap, self.run, runs)

    def _settle_totals(self) -> None:
        """Innermost first: a subagent's totals, the phases', then those of the whole run."""
        charges = self._charges
        timeline, rows = charges.timeline, self.rows
        main, ends = timeline.main[rows], timeline.is_("phase_end")[rows]
        completes, whole = timeline.is_("completion")[rows], timeline.is_("usage_total")[rows]
        self._settle_stretches(timeline.lane[rows], ends & ~main)
        self._settle_stretches(timeline.lane[rows], completes & ~main)
        self._settle(self.attempt, ends & main & (self.attempt >= 0))
        self._settle_stretches(
            np.where(self.attempt < 0, self.run, -1), ends & main & (self.attempt < 0)
        )
        self._lower_bound = self._bound_by_ceilings(
            timeline.is_("cost_ceiling")[rows] & ~charges.muted
        )
        self.attempt = np.where((completes & main) | whole, -1, self.attempt)
        self._settle_stretches(self.run, completes & main)
        if whole.any():
            model, file = charges.entries.codes("model"), charges.entries.codes("file")
            scope = first_seen(self.run, model)
            # What a file logs after its last total, before it is killed, is not in that total.
            runs = Groups(changes(self.run))
            last = runs.last(whole)[runs.ids]
            later = (np.arange(len(rows)) > last) & (file == pick(file, last, -1))
            self._settle(np.where(later, -1, scope), whole & (model >= 0))
            self._settle(np.where(later, -1, self.run), whole & (model < 0))
            # A run's totals for each model also cover events without one, such as a lost subagent.
            all_covered = runs.count(whole & ~self._covered) == 0
            self._covered |= ~charges.own & ~later & (last >= 0) & all_covered[runs.ids]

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
        charges = self._charges
        if not totals.any():
            return
        size = scope.max(initial=0) + 1
        scope = self._without_separate_subagents(scope, totals, size)
        is_short = self._has_fewer_tokens(scope, totals, size)
        for name in (*TOKENS, "cost_usd"):
            if not len(at := np.flatnonzero(totals & ~np.isnan(charges.logged[name]))):
                continue
            held = charges.held[name]
            reported = total(scope[at], charges.logged[name][at], size)
            found = total(scope, held, size)
            holder = spread(at, scope[at], size)
            rest = reported - or_zero(found)
            if name == "cost_usd":
                shrinks = (found > reported) & ~is_short
                held *= pick(np.where(shrinks, ratio(reported, found), 1), scope, 1)
                self._covered |= pick((holder >= 0) & ~is_short, scope, False)
                if is_short.any():  # it can still report tokens that the calls lack
                    priced = pick(charges.token_cost(), holder)
                    rest = np.where(is_short, np.fmax(rest, priced), rest)
            left = (holder >= 0) & ((rest > _ROUNDING_USD) | np.isnan(found))
            held[holder[left]] = rest[left]
            divided = ~np.isnan(found) | (total(scope, charges.own * 1.0, size) > 0)
            self._remainder[holder[left & divided]] = True
        charges.price_totals(scope, totals, is_short)

    def _has_fewer_tokens(self, scope: np.ndarray, totals: np.ndarray, size: int) -> np.ndarray:
        """Compare input as a whole, since a total may divide it differently from its calls."""
        charges = self._charges
        excess = {}
        for name in TOKENS:
            reported = total(np.where(totals, scope, -1), charges.logged[name], size)
            if np.isnan(reported).all():
                excess[name] = reported
            else:
                excess[name] = total(scope, charges.held[name], size) - reported
        input_excess = np.nansum([excess[name] for name in TOKENS[:3]], axis=0)
        is_short: np.ndarray = (input_excess > 0) | (excess["output_tokens"] > 0)
        return is_short

    def _without_separate_subagents(
        self, scope: np.ndarray, totals: np.ndarray, size: int
    ) -> np.ndarray:
        """A total that is less than what the subagents report can only be the main agent's own."""
        charges = self._charges
        main, logged = charges.timeline.main[self.rows], charges.logged["cost_usd"]
        if main.all():
            return scope
        theirs = np.where(main | np.isnan(logged), -1, scope)
        own = total(np.where(totals & main, scope, -1), logged, size)
        separate = total(theirs, charges.held["cost_usd"], size) > own + _ROUNDING_USD
        return np.where(~main & pick(separate, scope, False), -1, scope)

    def _bound_by_ceilings(self, ceilings: np.ndarray) -> np.ndarray:
        """Where nothing else is known, charge a ceiling's spend, less the earlier charges."""
        charges = self._charges
        cost, spent = charges.held["cost_usd"], charges.entries.numbers("spend_usd")
        if (ceilings := ceilings & ~np.isnan(spent)).any():
            in_attempt = pick(total(self.attempt, cost, self.attempt.max() + 1), self.attempt)
            in_run = total(self.run, cost, self.run.max() + 1)[self.run]
            at = np.flatnonzero(ceilings & np.isnan(np.where(self.attempt < 0, in_run, in_attempt)))
            capped = np.flatnonzero(np.isin(self.run, self.run[at]))
            sums = Groups(changes(self.run[capped])).accumulate("cumsum", or_zero(cost[capped]))
            earlier = spread(sums, capped, len(cost), 0)
            runs = Groups(changes(self.run[at]))
            beyond = runs.accumulate("cummax", np.maximum(spent - earlier, 0)[at])
            cost[at] = beyond - np.where(runs.position() > 0, np.roll(beyond, 1), 0)
        result: np.ndarray = ceilings & ~np.isnan(cost)
        return result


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
