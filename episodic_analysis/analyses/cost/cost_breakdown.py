"""Where does the money go?"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from episodic_analysis.analyses.change.baseline import Measure, against
from episodic_analysis.analyses.cost import content_groups, content_report
from episodic_analysis.analyses.cost.cost_per_success import (
    ranked,
    ranking_chart,
    ranking_notes,
    verdict,
)
from episodic_analysis.analyses.cost.groups import COLUMNS, cost_groups
from episodic_analysis.analyses.cost.parts import PARTS
from episodic_analysis.analyses.counted_runs import counted_frame, why_empty
from episodic_analysis.analyses.frames import TIMES, largest_first, rows_of
from episodic_analysis.analyses.grouping import (
    BARS,
    CHANGING_LABELS,
    CONTENT_KEYS,
    MANY,
    by_time_chart,
    described,
    group_name,
    grouping,
    with_names,
)
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import listing, percent, plural, usd
from episodic_analysis.log import Log, require_logs
from episodic_analysis.readers.discovery import ARCHIVE_MARKER
from episodic_analysis.schema import TOKENS
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals

_OWN = ("phase", "part", "model", "agent", "agent_type", *CONTENT_KEYS, *CHANGING_LABELS, *TIMES)
_TAKEN = (*COLUMNS, *content_groups.COLUMNS, "rank", "counted", "largest", "example")
# A team chooses its set-up, which labels describe. It doesn't choose between these.
_NO_CHOICE = {*_OWN, "ticket", "run_id", "status", "source", "project"}
_COLORED = ("phase", "part", "status")  # each value has its own colour in every chart
_MEASURE = Measure("counted_usd", "per_run_usd", "a run", "cost a run", "cost")


@shows_titles
def cost_breakdown(
    log: Log, by: str | Sequence[str] | None = None, baseline: Log | None = None
) -> Report:
    """Where does the money go?

    One row a group, the most expensive first. `by` takes phase (the default), part (the default
    without phases), ticket, run_id, model, agent, agent_type, git_branch, cwd, day, week, status
    or a label. `cost_usd`, the tokens and `unpriced_calls` add up to the same totals under every
    grouping; after `last`, they are what was spent inside the span. `success_rate` and
    `cost_per_success` are over the `judged` runs, those with a known outcome, and are null where
    those are under half of `runs`. Groups of labels have a `rank` by cost per success, and parts a
    `remedy`.

    `by` also takes content, tool, command and target, which say what filled the context. Then
    `items` things with `tokens` in all entered it, and the most expensive is `example_step` of
    `example_run_id`. Rows without a tool, command or target come last, one for each `content`.

    >>> ea.cost_breakdown(ea.sample()).table.phase[0]
    'execute'
    """
    require_logs(log, baseline)
    runs = totals(log)
    default = "phase" if runs.phased or runs.uncounted else "part"
    keys, of_runs = grouping(log, default if by is None else by, _OWN, _TAKEN)
    if set(keys) & set(CONTENT_KEYS):
        return _by_content(log, keys, baseline)
    table = cost_groups(log, keys, of_runs)
    if by is None and default == "phase" and table["phase"].isna().all():  # no cost has a phase
        keys, table = ["part"], cost_groups(log, ["part"], {})
    if not table[["cost_usd", *TOKENS, "successes"]].notna().any(axis=None):
        table = table[table["unpriced_calls"] > 0].reset_index(drop=True)
    is_choice = not _NO_CHOICE & set(keys)
    table = ranked(table, keys) if is_choice else table
    choice = verdict(table, keys) if is_choice else None
    headline = choice or _headline(log, table, keys)
    report = Report(
        "What to keep" if choice else f"Cost by {listing(keys)}",
        table,
        headline,
        [*(ranking_notes(table) if choice else []), *_notes(log, table, keys)],
        lambda: (ranking_chart if choice else _chart)(table, keys, headline),
        _shown(table, keys),
    )
    if baseline is None:
        return report
    before = cost_groups(baseline, *grouping(baseline, keys, _OWN, _TAKEN))
    return against(report, runs.priced, before, totals(baseline).priced, keys, _MEASURE)


def _by_content(log: Log, by: list[str], baseline: Log | None) -> Report:
    def groups_of(side: Log) -> pd.DataFrame:
        return content_groups.content_groups(side, *grouping(side, keys, _OWN, _TAKEN))

    keys = list(dict.fromkeys([*by, "content"]))
    table, is_archive = groups_of(log), (log.origin.root / ARCHIVE_MARKER).is_file()
    headline = why_empty(log, content_report.content_headline(table, keys, is_archive=is_archive))
    notes = content_report.content_notes(table, keys, is_archive=is_archive)
    report = Report(
        f"Cost by {listing(by)}",
        table,
        headline,
        [*notes, *_cost_notes(log, table)] if notes else [],
        lambda: content_report.content_chart(table, keys, headline),
        content_report.content_columns(table, keys),
    )
    if baseline is None:
        return report
    runs, runs_before = totals(log).priced, totals(baseline).priced
    return against(report, runs, groups_of(baseline), runs_before, keys, _MEASURE)


def _headline(log: Log, table: pd.DataFrame, keys: list[str]) -> str:
    unpriced = table["unpriced_calls"].sum()
    if table["cost_usd"].isna().all():
        if unpriced:
            return f"The cost is unknown: none of {plural(unpriced, 'model call')} has a price."
        return why_empty(log, "These runs have no costs or token counts.")
    spent = f"the {usd(table['cost_usd'].sum())} spent"
    besides = f", not counting {plural(unpriced, 'call')} with no price." if unpriced else "."
    if lacking := [key for key in keys if table[key].isna().all()]:
        lacks = "time" if lacking[0] in TIMES else lacking[0]
        return f"These logs give no {lacks} for any of {spent}{besides}"
    if not table["cost_usd"].any():
        return f"The logs put the cost at {usd(0)}{besides}"
    if keys == ["part"] and _is_unsplit(table):
        return f"These runs have no priced token counts to split {spent} by{besides}"
    # The top day and the top model say more than the top model of any one day.
    times = [key for key in TIMES if key in keys][:1]
    rest = [key for key in keys if key not in TIMES]
    shares = [_largest(table, by) for by in (rest, times) if by]
    return f"Of {spent}, {'; '.join(shares)}{besides}"


def _largest(table: pd.DataFrame, keys: list[str]) -> str:
    groups = table.groupby(keys, dropna=False, as_index=False)[["cost_usd", "share"]].sum()
    [largest] = rows_of(largest_first(groups, ["cost_usd"], []).head(1))
    subject = PARTS[largest["part"]].description if keys == ["part"] else described(largest, keys)
    if largest["share"] > 1 - 1e-9:
        return f"all went on {subject}"
    amount = f"{percent(largest['share'])} ({usd(largest['cost_usd'])})"
    if keys[0] in TIMES:
        return f"the most expensive {keys[0]}, {group_name(largest, keys)}, took {amount}"
    return f"the largest share, {amount}, went on {subject}"


def _is_unsplit(table: pd.DataFrame) -> bool:
    return "part" in table and not table["cost_usd"][table["part"] != "unattributed"].any()


def _cost_notes(log: Log, table: pd.DataFrame) -> list[str]:
    """Say how far the dollars can be trusted, under any grouping."""
    notes, runs = [], totals(log)
    if unpriced := table["unpriced_calls"].sum():
        notes.append(
            f"No dollar figure includes the {plural(unpriced, 'call')} with no price. A price "
            "needs the call's token counts and a known model; add models with the prices option."
        )
    if not runs.cost_usd:
        return notes
    if runs.estimated_usd:
        notes.append(
            f"{percent(runs.estimated_usd / runs.cost_usd)} of the cost is worked out from tokens, "
            "at list prices."
        )
    if runs.shared_usd:
        notes.append("A logged total is divided among its requests by their tokens' list prices.")
    return [*notes, _incomplete(log)] if runs.incomplete else notes


def _notes(log: Log, table: pd.DataFrame, keys: list[str]) -> list[str]:
    notes, runs = _cost_notes(log, table), totals(log)
    withheld = table["successes"].notna() & table["success_rate"].isna()
    if withheld.any() and "success_rate" in _shown(table, keys):
        notes.append(
            "Judged runs are those with a known outcome. A group in which they are under half has "
            "no success rate, since some logs record only their failures."
        )
    if not runs.cost_usd:
        return notes
    if "part" in keys and not _is_unsplit(table):
        notes.insert(
            0,
            "The starting context is what an agent's first request held, paid for again on every "
            "call. Context growth is the rest of each request: group by content, tool, command or "
            "target to see what it was.",
        )
    gaps = {
        "Left out of costs per run and per success: {} with no known cost.": (
            runs.runs - runs.priced
        ),
        "Left out of success rates and costs per success: {} with no known outcome.": (
            runs.runs - runs.judged if runs.judged else 0
        ),
        "In the totals alone: {} that only warmed up, or interleaved without ids.": runs.uncounted,
    }
    return notes + [text.format(plural(number, "run")) for text, number in gaps.items() if number]


def _incomplete(log: Log) -> str:
    """Name what makes costs incomplete, the reason that touches most runs first."""
    runs = counted_frame(log)
    gaps = Counter(runs["cost_gap"][~runs["cost_complete"] & runs["cost_usd"].notna()].dropna())
    ranked_gaps = sorted(gaps, key=lambda gap: (-gaps[gap], gap))
    reasons = [f"{gap} ({plural(gaps[gap], 'run')})" for gap in ranked_gaps]
    text = f"The figures are lower bounds: the cost of {plural(totals(log).incomplete, 'run')} "
    text += "is known only in part."
    if reasons:
        text += f" Why: {listing(reasons, 3)}."
    if missing := totals(log).missing_output_usd:
        text += f" By the length of the replies, early output counts miss about {usd(missing)}."
    return text


def _shown(table: pd.DataFrame, keys: list[str]) -> list[str]:
    if "part" in keys:
        figures = ["cost_per_run", "remedy"]
    elif "phase" in keys:
        figures = ["runs", "cost_per_run", "cost_per_ticket", "output_tokens"]
    elif "run_id" in keys:
        figures = ["llm_calls", *TOKENS]
    else:
        figures = ["runs", "cost_per_run"]
        if 0 < table["judged"].sum() < table["runs"].sum():
            figures.append("judged")
        figures += ["successes", "success_rate"]
        # A model, an agent or a day may hold only a share of what a success cost.
        if not set(keys) & set(_OWN):
            figures.append("cost_per_success")
    if table["cost_usd"].isna().all():
        figures += TOKENS
    unpriced = ["unpriced_calls"] if table["unpriced_calls"].any() else []
    return ["rank", *keys, "cost_usd", "share", *unpriced, *figures]


def _chart(table: pd.DataFrame, keys: list[str], title: str) -> Any:
    if table[keys].isna().all().any() or _is_unsplit(table):
        return None
    common: dict[str, Any] = {"value": "cost_usd", "title": title, "axis": "cost"}
    common["tooltip"] = ["share", "runs", "cost_per_run", "unpriced_calls", "example_run_id"]
    table = table[table["cost_usd"] > 0]
    if set(keys) & set(TIMES):
        return by_time_chart(table, keys, **common)
    if len(table) > MANY:
        return charts.bars(with_names(table.head(BARS), keys), label="group", **common)
    named = with_names(table, keys[:1])
    if len(keys) > 1:
        named["within"] = with_names(table, keys[1:])["group"]
    color = "within" if len(keys) > 1 else "group" if keys[0] in _COLORED else None
    return charts.bars(named, label="group", color=color, **common)
