"""Tokens that could have come from the prompt cache and didn't."""

from functools import partial
from typing import Any

import ibis
import pandas as pd
from ibis import _

from episodic_analysis.analyses.counted_runs import counted_runs, why_empty
from episodic_analysis.analyses.frames import fetch, largest_first
from episodic_analysis.analyses.savings.requests import CHANGED_PROMPT, LONG_LIFE_MS, SHORT_LIFE_MS
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import compact, count, percent, plural, usd
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.log_tables import in_span
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals

_TITLE = "Cache misses"
_MIN_TOKENS, _MIN_SHARE = 2048, 0.1
# No model answers this fast. Such times are of a copy, as of the history that opens a Codex fork.
_COPIED_MS = 50
_REMEDIES = {
    "idle gap": "Shorten the waits, or compact before a long pause.",
    "model switch": "Keep one model in a conversation, and give other models' work to subagents.",
    "compaction": "Compact less often, and keep the instructions and tools ahead of the summary.",
    "changed prefix": "Keep the instructions, tools and earlier messages fixed, and only append.",
    "changed instructions": "Keep the system prompt fixed, and put what varies in a message.",
    "changed tools": "Connect every tool and MCP server before the first request, in one order.",
    "changed messages": "Only append to the conversation: don't edit or drop earlier messages.",
    "cache unused": "Turn prompt caching on up to the last message, and put what varies last.",
    "unknown": "An idle gap or a changed prefix: these requests have no times of their own.",
}
_OF_REQUESTS = [
    "run_id", "agent", "step", "turn", "ts", "model", "context_tokens", "cache_read_tokens",
    "cache_write_tokens", "cache_write_1h_tokens", "after_compaction", "cache_miss_reason",
    "miss_usd_per_token", "cache_write_usd_per_token", "cache_write_1h_usd_per_token", "file",
    "line",
]  # fmt: skip
_COLUMNS = [
    "cause", "misses", "tokens", "cost_usd", "unpriced_misses", "example_run_id", "file", "line",
    "remedy", "logged_misses",
]  # fmt: skip


@shows_titles
def cache_misses(log: Log) -> Report:
    """What did it cost to send again what the prompt cache could have held, and why?

    One row a likely `cause`: its `misses`, their `tokens`, `cost_usd` beyond the price of reading
    them from the cache, `unpriced_misses` left out of that cost, the largest miss
    (`example_run_id`, `file`, `line`), a `remedy`, and `logged_misses`,
    those for which the provider itself gave this cause.

    >>> sorted(ea.cache_misses(ea.sample()).table.cause)
    ['changed prefix', 'compaction', 'idle gap', 'model switch']
    """
    require_logs(log)
    calls = _requests(log)
    counts = fetch(calls.aggregate(requests=calls.count(), known=calls.read.count()))
    requests, known = counts.iloc[0]
    table = _by_cause(fetch(missed_requests(log))) if known else pd.DataFrame(columns=_COLUMNS)
    notes = []
    if 0 < known < requests:
        notes.append(
            f"No cache counts are logged for {count(requests - known)} of"
            f" {plural(requests, 'request')}, so their misses are unknown."
        )
    if table.empty:
        return Report(_TITLE, table, why_empty(log, _none_found(calls, requests, known)), notes)
    headline, priced = _headline(table, totals(log).cost_usd), table.cost_usd.notna().any()
    if priced:
        notes.append("The cost is what the tokens cost beyond a cache read, at list prices.")
    if unpriced := table.unpriced_misses.sum():
        notes.append(f"The cost leaves out {plural(unpriced, 'miss', 'misses')} with no price.")
    if logged := table.logged_misses.sum():
        notes.append(f"The provider itself gave the cause of {plural(logged, 'miss', 'misses')}.")
    notes += [f"{row.cause}: {row.remedy}" for row in table.itertuples()]
    if "changed prefix" in set(table.cause):
        notes.append(
            "A changed prefix is what remains when nothing else explains a miss. A provider can"
            " also drop a prompt early or, as OpenAI may, route it to a machine that lacks it."
        )
    draw = partial(
        charts.bars,
        table,
        label="cause",
        value="cost_usd" if priced else "tokens",
        title=headline,
        axis="Cost beyond a cache read (USD)" if priced else "Tokens sent again",
        tooltip=("misses", "tokens", "example_run_id", "remedy"),
    )
    hidden = ["remedy", "logged_misses"]
    if not unpriced:
        hidden.append("unpriced_misses")
    return Report(_TITLE, table, headline, notes, draw, [c for c in _COLUMNS if c not in hidden])


def missed_requests(log: Log) -> ibis.Table:
    """One row a request that missed the cache, with its `cause`, `tokens` and their `cost_usd`."""
    calls = _requests(log)
    calls = calls.filter(calls.context_tokens > 0)
    agent = [calls.run_id, calls.agent]
    in_order = ibis.window(group_by=agent, order_by=calls.step)
    earlier = ibis.window(group_by=agent, order_by=calls.step, rows=(None, -1))

    ms = calls.ts.epoch_seconds().cast("int64") * 1000 + calls.ts.millisecond()
    cached = calls.read.fill_null(0) + calls.cache_write_tokens.fill_null(0)
    # The agent's latest write says how long its cache lives: odd for an hour.
    write = 2 * calls.step + (calls.cache_write_1h_tokens > 0).ifelse(1, 0)
    paired = calls.mutate(
        before=calls.context_tokens.lag().over(in_order),
        cached_before=cached.lag().over(in_order),
        switched=calls.model != calls.model.lag().over(in_order),
        gap_ms=ms - ms.lag().over(in_order),
        last_write=(calls.cache_write_tokens > 0).ifelse(write, None).max().over(earlier),
        never_cached=cached.max().over(ibis.window(group_by=agent)) == 0,
    )
    tokens = ibis.least(_.before, _.context_tokens) - _.read
    missed = (
        in_span(log, paired)
        .mutate(tokens=tokens)
        .filter(_.tokens > _MIN_TOKENS, _.tokens > _.before * _MIN_SHARE)
    )
    is_idle = missed.gap_ms > (missed.last_write % 2 == 1).ifelse(LONG_LIFE_MS, SHORT_LIFE_MS)
    # Where writes are logged, a request that read all that was written lost nothing.
    never_written = missed.last_write.notnull() & (missed.read >= missed.cached_before)
    cause = ibis.cases(
        (missed.after_compaction, "compaction"),
        # The provider's other reasons say only that it could not compare the two requests.
        *((missed.cache_miss_reason == reason, name) for reason, name in CHANGED_PROMPT.items()),
        (missed.switched, "model switch"),
        (never_written & (missed.read > 0), "cache unused"),
        (is_idle, "idle gap"),
        (missed.never_cached, "cache unused"),
        (missed.gap_ms >= _COPIED_MS, "changed prefix"),
        else_="unknown",
    )
    return missed.select(
        "run_id",
        "agent",
        "step",
        "turn",
        "tokens",
        "file",
        "line",
        cause=cause,
        is_logged=missed.cache_miss_reason.isin(list(CHANGED_PROMPT)) & ~missed.after_compaction,
        # Only where the agent's own writes are for five minutes is there an hour to ask for.
        hour_would_help=(cause == "idle gap")
        & (missed.gap_ms <= LONG_LIFE_MS)
        & (missed.cache_write_tokens > 0)
        & (missed.cache_write_1h_tokens.fill_null(0) == 0)
        & (missed.cache_write_1h_usd_per_token > missed.cache_write_usd_per_token),
        cost_usd=missed.tokens * missed.miss_usd_per_token,
    )


def _requests(log: Log) -> ibis.Table:
    # Where runs interleave, the request before may be another run's.
    calls = log.llm_calls.select(_OF_REQUESTS)
    if totals(log).uncounted:
        calls = calls.semi_join(counted_runs(log), "run_id")
    only_wrote = calls.cache_write_tokens.notnull().ifelse(0, None)
    return calls.mutate(read=calls.cache_read_tokens.coalesce(only_wrote))


def _by_cause(missed: pd.DataFrame) -> pd.DataFrame:
    if missed.empty:
        return pd.DataFrame(columns=_COLUMNS)
    missed = largest_first(missed, ["cost_usd", "tokens"], ["run_id", "step"])
    causes = missed.assign(
        unpriced_misses=missed["cost_usd"].isna(),
        logged_misses=missed["is_logged"].eq(True),
        hour_would_help=missed["hour_would_help"].eq(True),
    ).groupby("cause")
    sums = ["tokens", "cost_usd", "unpriced_misses", "logged_misses", "hour_would_help"]
    largest = missed.drop_duplicates("cause").rename(columns={"run_id": "example_run_id"})
    table = largest[["cause", "example_run_id", "file", "line"]].join(
        causes[sums].sum(min_count=1).assign(misses=causes.size()), on="cause"
    )
    table["remedy"] = [_remedy(row) for row in table.itertuples()]
    return largest_first(table[_COLUMNS], ["cost_usd", "tokens"], ["cause"])


def _remedy(row: Any) -> str:
    remedy = _REMEDIES[row.cause]
    if not row.hour_would_help:
        return remedy
    return (
        f"{remedy} A one-hour cache would have covered {count(row.hour_would_help)} of these"
        " pauses, but its writes cost more: savings_plan says whether it pays."
    )


def _none_found(calls: ibis.Table, requests: int, known: int) -> str:
    if not requests:
        return "These logs give no run a model request of its own, so cache misses are unknown."
    if not known:
        return "These runs record no cache counts, so their misses are unknown."
    if calls.group_by("run_id", "agent").aggregate(known=_.read.count()).known.max().execute() < 2:
        return "No agent has two requests with cache counts, which it takes to show a miss."
    return f"No cache miss was found in {plural(known, 'request')}."


def _headline(table: pd.DataFrame, spend_usd: float | None) -> str:
    top, cost = table.iloc[0], table.cost_usd.sum()
    found = plural(table.misses.sum(), "cache miss", "cache misses")
    if table.cost_usd.isna().all():
        found += f" sent {compact(table.tokens.sum())} tokens again, at an unknown price"
        part = f"{compact(top.tokens)} tokens"
    else:
        verb = "cost at least" if table.unpriced_misses.any() else "cost"
        found += f" {verb} {usd(cost)}"
        if spend_usd:
            found += f", {percent(cost / spend_usd)} of spend"
        part = usd(top.cost_usd)
    if len(table) == 1:
        return f"{found}; likely cause: {top.cause}."
    return f"{found}; the largest likely cause is {top.cause} ({part})."
