"""Of several prompts, models or workflows, which gets a success for the least money?"""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from episodic_analysis.analyses.frames import Row, rows_of
from episodic_analysis.analyses.grouping import BARS, group_name
from episodic_analysis.analyses.sample_sizes import MIN_RUNS_TO_RANK
from episodic_analysis.display import charts
from episodic_analysis.display.words import count, plural, usd

_MAX_UNPRICED = 0.05  # beyond this share of its calls, a group may only look cheap


def ranked(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Add `rank`, by cost per success or else by success rate, and sort by it."""
    fit = table[[*keys, "success_rate"]].notna().all(axis=1)
    fit &= table["judged"] >= MIN_RUNS_TO_RANK
    score = -table["success_rate"]
    if table["cost_usd"].notna().any():
        fit &= table["cost_usd"].notna()
        fit &= table["unpriced_calls"] <= _MAX_UNPRICED * table["llm_calls"]
        score = table["cost_per_success"].mask(table["successes"] == 0, float("inf"))
    table = table.assign(rank=score.where(fit).round(7).rank(method="min"))
    # Of groups that tie, the one with most runs has the best evidence.
    table = table.assign(evidence=-table["judged"].where(fit))
    return table.sort_values(["rank", "evidence"], ignore_index=True).drop(columns="evidence")


def verdict(table: pd.DataFrame, keys: Sequence[str]) -> str | None:
    """The headline, where there are at least two groups to choose from."""
    choices = table[table["rank"].notna()]
    if len(choices) < 2 or not choices["successes"].any():
        return None
    lead = f"Of {count(len(choices))} choices of {' and '.join(keys)}"
    reliable = choices[choices["success_rate"] == choices["success_rate"].max()]
    [most_runs] = rows_of(reliable.nlargest(1, "judged"))
    highest = f"{group_name(most_runs, keys)} had the highest success rate, {_record(most_runs)}"
    if len(reliable) > 1:
        highest = (
            f"{count(len(reliable))} tie for the highest success rate, among them "
            f"{group_name(most_runs, keys)} with {_record(most_runs)}"
        )
    if choices["cost_usd"].isna().all():
        return f"{lead}, {highest}."
    [best] = rows_of(choices.head(1))
    tied = " (tied)" if (choices["rank"] == 1).sum() > 1 else ""
    text = (
        f"{lead}, {group_name(best, keys)} had the lowest cost per success{tied}, "
        f"{usd(best['cost_per_success'])} with {_record(best)} succeeding"
    )
    if most_runs["success_rate"] > best["success_rate"]:
        text += f"; {highest} at {usd(most_runs['cost_per_success'])}"
    return f"{text}."


def ranking_notes(table: pd.DataFrame) -> list[str]:
    notes = [
        "Groups may have run different tickets. Use compare to test whether a difference is more "
        "than chance."
    ]
    if unranked := table["rank"].isna().sum():
        notes.append(
            f"Shown but not ranked: {plural(unranked, 'group')} with under {MIN_RUNS_TO_RANK} "
            "runs of known outcome, or with a label, prices or most outcomes missing."
        )
    return notes


def ranking_chart(table: pd.DataFrame, keys: Sequence[str], title: str) -> Any:
    choices = table[table["rank"].notna()].head(BARS)
    priced = choices["cost_per_success"].notna().any()
    names = [f"{group_name(row, keys)} ({_record(row)})" for row in rows_of(choices)]
    return charts.bars(
        choices.assign(group=names),
        label="group",
        value="cost_per_success" if priced else "success_rate",
        title=title,
        axis="cost per success" if priced else "runs that succeeded",
        tooltip=["success_rate", "judged", "cost_per_run", "example_run_id"],
        other=False,
        sort=False,
    )


def _record(row: Row) -> str:
    return f"{count(row['successes'])} of {plural(row['judged'], 'run')}"
