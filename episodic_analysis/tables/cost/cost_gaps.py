"""Why a cost is incomplete, in a few words for each charge and run."""

import numpy as np
import pyarrow as pa

from episodic_analysis.columnar import (
    NAME,
    Rows,
    changes,
    choose,
    named,
    null_unless,
    spread,
    total,
    typed,
)
from episodic_analysis.schema import TOKENS, TOTAL
from episodic_analysis.tables.cost.charges import Charges, known_sum, or_zero
from episodic_analysis.tables.timeline import Timeline
from episodic_analysis.usage import SUMMED_GAP, USAGE_GAP

_CHARS_PER_OUTPUT_TOKEN = 2.0  # docs/cost.md says how it was measured
_EARLY_OUTPUT = "early output counts"


def note_missing_subagents(timeline: Timeline) -> None:
    """Set `cost_gap` on each event that started a subagent of which the run has no events."""
    events, run = timeline.events, timeline.runs.ids
    if "started_agent" not in events:
        return
    logged: set[tuple[int, str]] = set()
    for name in ("agent", "agent_type"):
        rows = np.flatnonzero(changes(run, events.codes(name)) & events.has(name))
        logged.update(zip(run[rows].tolist(), events.take(rows).values(name), strict=True))
    rows = np.flatnonzero(events.has("started_agent"))
    started = zip(run[rows].tolist(), events.take(rows).values("started_agent"), strict=True)
    missing = spread(np.array([one not in logged for one in started]), rows, len(events), False)
    events.fill("cost_gap", named({"a subagent's log is missing": missing}))


def name_gaps(charges: Charges, covered: np.ndarray, lower_bound: np.ndarray) -> pa.Array:
    """Name what is unknown about each row's cost, unless a logged cost makes up for it."""
    entries, size = charges.entries, len(charges.rows)
    has_cost = ~np.isnan(charges.logged["cost_usd"])
    estimated = charges.is_call & ~has_cost & ~charges.muted
    reasons = {
        text: spread(estimated[rows], rows, size, False)
        for text, rows in charges.rates.gaps.items()
    }
    no_counts = np.isnan(charges.logged["input_tokens"] + charges.logged["output_tokens"])
    reasons["a request without token counts"] = estimated & no_counts & ~charges.counted
    reasons["a model without a price"] = charges.unpriced
    reasons[_EARLY_OUTPUT] = entries.is_true("output_is_lower_bound") & ~has_cost
    reasons["spend known only from a ceiling"] = lower_bound
    if "spend_usd" in entries:
        in_run = total(charges.run, charges.held["cost_usd"], len(charges.timeline.runs))[
            charges.run
        ]
        beyond = entries.numbers("spend_usd") > 1.01 * in_run + 0.01
        reasons["a ceiling reports more than the calls"] = beyond
    leftover = ~charges.own & (known_sum(*(charges.held[name] for name in TOKENS)) > 0)
    is_estimated_run = np.isin(charges.run, charges.run[estimated]) if leftover.any() else leftover
    unpriced_total = leftover & ~has_cost & ~charges.priced_total
    reasons["a total with tokens but no cost"] = unpriced_total & is_estimated_run
    reasons[SUMMED_GAP] = charges.may_reach_a_tier()
    gaps = named(reasons)
    is_open = ~covered
    if "cost_gap" in entries:
        texts = entries["cost_gap"].dictionary_encode().dictionary.to_pylist()
        about_counts = [text for text in texts if text.startswith((USAGE_GAP, SUMMED_GAP))]
        closed = has_cost & entries.is_in("cost_gap", *about_counts)
        logged = entries.has("cost_gap") & ~closed
        gaps = choose(logged, entries["cost_gap"], gaps)
        is_open |= logged & charges.timeline.is_(*TOTAL)[charges.rows]  # a total's own doubt stays
    gaps = null_unless(is_open, gaps)
    is_orphan = _lacks_main_agent(charges.timeline)[charges.run] & changes(charges.run)
    if is_orphan.any():
        return choose(is_orphan, named({"the main agent's log is missing": is_orphan}), gaps)
    return gaps


def _lacks_main_agent(timeline: Timeline) -> np.ndarray:
    """Find the runs of which only subagents are left. A warm-up never had a main agent."""
    runs = timeline.runs
    had_one = timeline.is_("tool_call") | timeline.events.has("parent_run_id")
    found: np.ndarray = (runs.count(timeline.main) == 0) & (runs.count(had_one) > 0)
    return found


def missing_output_usd(charges: Charges, incomplete: np.ndarray) -> np.ndarray:
    """Estimate, from the length of the text, what an early output count leaves out."""
    tokens = charges.entries.numbers("output_chars") / _CHARS_PER_OUTPUT_TOKEN
    missing = np.maximum(tokens - or_zero(charges.logged["output_tokens"]), 0)
    early = charges.entries.is_true("output_is_lower_bound") & incomplete
    return np.where(early, missing * charges.rates.usd["output"], np.nan)


def first_gaps(gap: pa.Array, run: np.ndarray, runs: int) -> pa.Array:
    """Name one gap for each run. Early output counts are common, so any other comes first."""
    gaps = Rows({"gap": gap}, len(gap))
    rows = np.flatnonzero(gaps.has("gap"))[::-1]  # `spread` keeps the last that it is given
    rows = rows[np.argsort(~gaps.is_in("gap", _EARLY_OUTPUT)[rows], kind="stable")]
    return typed(gaps.take(spread(rows, run[rows], runs))["gap"], NAME)
