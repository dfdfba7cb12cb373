"""How reliable is the agent when it tries the same ticket again?"""

from typing import Any

import numpy as np
import pandas as pd

from episodic_analysis.analyses.counted_runs import (
    GIVE_OUTCOMES,
    NO_OUTCOMES,
    counted_frame,
    why_empty,
)
from episodic_analysis.analyses.frames import rows_of
from episodic_analysis.analyses.grouping import INCIDENTAL_LABELS
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import count, listing, percent, plain, plural
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.tables.status import JUDGED


@shows_titles
def pass_rates(log: Log, baseline: Log | None = None) -> Report:
    """How reliable is the agent when it tries the same ticket again?

    One row a number of attempts, `k`. `pass_all` is the chance that k runs of a ticket all succeed,
    and `pass_any` that at least one does. Each is a mean over the `tickets` with k or more runs.

    >>> ea.pass_rates(ea.sample().where(ticket="BILL-482")).table.pass_any.tolist()
    [0.5, 1.0]
    """
    require_logs(log, baseline)
    runs = _judged(log)
    table = _rates(runs)
    notes = []
    if runs.empty:
        headline = why_empty(log, f"{NO_OUTCOMES}: {GIVE_OUTCOMES}.")
    elif table.empty:
        headline = "No run names its ticket: add a ticket column to the outcomes, beside run_id."
    else:
        headline = _headline(table)
        if mixed := _mixed_labels(runs, log.labels):
            notes.append(
                f"Runs of one ticket differ in {listing(mixed)}, so a gap between all and any may "
                "come from the set-up, which a retry doesn't change. Select one with where()."
            )
        if table["tickets"].nunique() > 1:
            notes.append(
                "Tickets ran unequal numbers of times, so later rows rest on fewer of them. If "
                "tickets are run again because they failed, those rows understate the agent."
            )
        if unnamed := runs["ticket"].isna().sum():
            notes.append(f"Left out: {plural(unnamed, 'run')} with no ticket.")
    text = headline
    if baseline is not None:
        before = _rates(_judged(baseline)).set_index("k").add_prefix("baseline_")
        table = table.join(before, on="k")
        table["change_pass_all"] = table["pass_all"] - table["baseline_pass_all"]
        if len(table) and len(before):
            was, now = map(percent, table.loc[0, ["baseline_pass_all", "pass_all"]])
            text += f" Against the baseline, one attempt's chance went from {was} to {now}."
        elif len(table):
            notes.append("The baseline has no runs to compare with.")
    return Report("Pass rates", table, text, notes, lambda: _chart(table, headline))


def _judged(log: Log) -> pd.DataFrame:
    runs = counted_frame(log)
    return runs[runs["status"].isin(JUDGED)]


def _mixed_labels(runs: pd.DataFrame, labels: list[str]) -> list[str]:
    """The labels that divide a ticket's runs into groups. One that differs in every run doesn't."""
    tickets = runs.groupby("ticket", sort=False)[[n for n in labels if n not in INCIDENTAL_LABELS]]
    values = tickets.nunique()
    divides = ((values > 1) & (values < tickets.count())).any()
    return [plain(name, 40) for name in divides.index[divides]]


def _rates(judged: pd.DataFrame) -> pd.DataFrame:
    records = (judged["status"] == "succeeded").groupby(judged["ticket"]).agg(["size", "sum"])
    most = max(records["size"], default=0)
    tickets, every, none = np.zeros(most, int), np.zeros(most), np.zeros(most)
    for runs, successes, weight in records.value_counts().reset_index().to_numpy():
        tickets[:runs] += weight
        every[:runs] += weight * all_among(successes, runs)
        none[:runs] += weight * all_among(runs - successes, runs)
    rates = {"pass_all": every / tickets, "pass_any": 1 - none / tickets}
    return pd.DataFrame({"k": np.arange(most) + 1, **rates, "tickets": tickets})


def all_among(wanted: int, runs: int) -> np.ndarray:
    """For k from 1 to `runs`, the chance that k runs drawn are all among the `wanted` ones.

    >>> all_among(3, 4).tolist()
    [0.75, 0.5, 0.25, 0.0]
    """
    drawn = np.arange(runs)
    return np.cumprod(np.maximum(wanted - drawn, 0) / (runs - drawn))


def _typical(table: pd.DataFrame) -> pd.DataFrame:
    """Rows that rest on only a few of the tickets describe those tickets, not the agent."""
    return table.query("tickets * 2 > tickets.max()")


def _headline(table: pd.DataFrame) -> str:
    rows = rows_of(_typical(table).head(10))
    first = rows[0]
    text = (
        f"Over {plural(first['tickets'], 'ticket')}, "
        f"one attempt succeeds {percent(first['pass_all'])} of the time"
    )
    if len(rows) == 1:
        return f"{text}; too few were tried again to say how reliably."
    last = [row for row in rows if row["tickets"] == first["tickets"] or row["k"] == 2][-1]
    at = f" at {count(last['tickets'])} of them" if last["tickets"] < first["tickets"] else ""
    return (
        f"{text}; of {count(last['k'])} attempts{at}, all succeed {percent(last['pass_all'])} "
        f"of the time and at least one {percent(last['pass_any'])}."
    )


def _chart(table: pd.DataFrame, title: str) -> Any:
    if len(table := _typical(table)[["k", "pass_all", "pass_any", "tickets"]]) < 2:
        return None
    lines = table.head(50).rename(columns={"pass_all": "all succeed", "pass_any": "any succeeds"})
    return charts.over_time(
        lines.melt(["k", "tickets"], var_name="attempts", value_name="pass_rate"),
        time="k",
        value="pass_rate",
        color="attempts",
        line=True,
        title=title,
        axis="chance",
        time_axis="attempts at a ticket",
        tooltip=["tickets"],
    )
