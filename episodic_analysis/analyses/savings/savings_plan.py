"""What to change to spend less, and what each change would have saved."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from episodic_analysis.analyses.counted_runs import why_empty
from episodic_analysis.analyses.frames import largest_first
from episodic_analysis.analyses.savings.charges import MIN_SHARE, ROUNDING_USD, Charges
from episodic_analysis.analyses.savings.options import Option, options
from episodic_analysis.analyses.savings.requests import Requests
from episodic_analysis.analyses.savings.resizing import Changes, replay, saving_range
from episodic_analysis.display import charts
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import percent, plural, usd
from episodic_analysis.formats.registry import traits_of
from episodic_analysis.log import Log, require_logs
from episodic_analysis.selection.titles import shows_titles
from episodic_analysis.selection.totals import totals

_TITLE = "Savings plan"
_SHOWN = ["change", "saves_usd", "low_usd", "high_usd", "runs", "example_run_id"]
_COLUMNS = [*_SHOWN[:5], "how", "risk", "kind", "saves_share", "example_run_id"]
_NEARLY_BEST = 0.8
_MIN_PROGRAM_SHARE = 0.1  # of a change's saving, for that program's setting to be given
_METHOD = (
    "Savings overlap, so don't add them. The ranges pay for summaries and for reading things again."
    " A log can't show the effect on quality: make a change on some runs, and use compare."
)


@shows_titles
def savings_plan(log: Log) -> Report:
    """What should change to spend less, and what would each change have saved on these runs?

    One row a `change` that saves at least 1% of spend: `saves_usd`, between `low_usd` and
    `high_usd`, over the `runs` that it affects; `how` to make it; its `risk`; its `kind`; and the
    run on which it saves most. Savings overlap, so don't add them: the headline replays them
    together.

    >>> ea.savings_plan(ea.sample()).table.set_index("kind").change["results"]
    'Limit tool results to 10,000 tokens'
    """
    require_logs(log)
    requests = Requests(log)
    spend_usd, rows, chosen = totals(log).cost_usd or 0, [], {}
    for kind, settings in options(requests).items() if spend_usd else ():
        if best := _choose(requests, settings, MIN_SHARE * spend_usd):
            chosen[kind] = best[0]
            rows.append(_row(requests, *best) | {"kind": kind})
    table = pd.DataFrame(rows, columns=_COLUMNS)
    if table.empty:
        headline = why_empty(log, _why_nothing(log, requests))
        return Report(_TITLE, table, headline, _limits(log, requests) if len(requests) else ())
    table = largest_first(table, ["saves_usd"], ["change"])
    table["saves_share"] = table.saves_usd / spend_usd
    headline = _headline(requests, table, chosen, spend_usd)
    notes = [f"{row.change}. Risk: {row.risk} How: {row.how}" for row in table.itertuples()]
    draw = partial(_chart, table, headline)
    return Report(_TITLE, table, headline, [*notes, _METHOD, *_limits(log, requests)], draw, _SHOWN)


def _chart(table: pd.DataFrame, title: str) -> Any:
    """A cheaper model comes last, in its own colour, since the headline keeps the same models."""
    is_model = table.kind == "model"
    rows = table.assign(models=np.where(is_model, "cheaper models", "the same models"))
    return charts.bars(
        pd.concat([rows[~is_model], rows[is_model]]),
        label="change",
        value="saves_usd",
        color="models" if is_model.any() else None,
        title=title,
        axis="Saved by this change alone (USD)",
        tooltip=("low_usd", "high_usd", "runs", "example_run_id"),
        sort=False,
    )


def _choose(
    requests: Requests, settings: list[Option], least_usd: float
) -> tuple[Option, np.ndarray] | None:
    """The mildest setting that saves nearly as much as any, and what it saves on each run."""
    saved = [requests.charges.saved(replay(requests, Changes(**x.setting))) for x in settings]
    enough = max(least_usd, _NEARLY_BEST * max((by_run.sum() for by_run in saved), default=0))
    return next(
        (pair for pair in zip(settings, saved, strict=True) if pair[1].sum() >= enough), None
    )


def _row(requests: Requests, option: Option, saved: np.ndarray) -> dict[str, Any]:
    low, high = saving_range(requests, Changes(**option.setting), saved.sum())
    return {
        "change": option.change,
        "saves_usd": saved.sum(),
        "low_usd": low,
        "high_usd": high,
        "runs": int((abs(saved) > ROUNDING_USD).sum()),
        "how": _how(requests.charges, option, saved),
        "risk": option.risk,
        "example_run_id": requests.charges.example(saved),
    }


def _how(charges: Charges, option: Option, saved: np.ndarray) -> str:
    """The setting for each program that has a fair part of the saving."""
    by_source = pd.Series(saved).groupby(charges.runs["source"].to_pylist()).sum()
    by_source = by_source[by_source >= _MIN_PROGRAM_SHARE * by_source.max()]
    texts: dict[str, str] = {}
    for source in by_source.sort_values(ascending=False).index:
        advice = traits_of(source).advice
        values = option.values_by_source.get(source, option.values)
        window = values.get("tokens", 0) + advice.compaction_margin
        text = getattr(advice, option.advice).format(**values, window=window)
        texts.setdefault(advice.program, text)
    if len(charges.runs["source"].unique()) == 1:
        return str(*texts.values())
    return " | ".join(f"For {program}: {text}" for program, text in texts.items())


def _headline(
    requests: Requests, table: pd.DataFrame, chosen: dict[str, Option], spend_usd: float
) -> str:
    joint = table[table.kind != "model"]
    if joint.empty:
        saved = f"{usd(table.saves_usd[0])} ({percent(table.saves_share[0])} of spend)"
        return (
            f"Only a cheaper model would have saved 1% or more: up to {saved}, if it does as well."
        )
    top = joint.iloc[0]
    likely, low, high = top.saves_usd, top.low_usd, top.high_usd
    if len(joint) > 1:
        changes = Changes(**{k: v for kind in joint.kind for k, v in chosen[kind].setting.items()})
        likely = requests.charges.saved(replay(requests, changes)).sum()
        low, high = saving_range(requests, changes, likely)
    spread = "" if usd(low) == usd(high) else f" ({usd(low)} to {usd(high)})"
    saved = f"would have saved about {usd(likely)}{spread}, {percent(likely / spend_usd)} of spend"
    change = top.change[0].lower() + top.change[1:]
    if len(joint) == 1:
        return f"With the same models, one change {saved}: {change}."
    return (
        f"With the same models, {len(joint)} changes together {saved}; the largest is to {change}"
        f" ({usd(top.saves_usd)})."
    )


def _why_nothing(log: Log, requests: Requests) -> str:
    if len(requests):
        return "None of the seven changes would have saved 1% of spend."
    if model := totals(log).unpriced_model:
        return f"There is no price for {model}, so savings are unknown; load with prices=."
    return "These runs have no priced token counts for each request, so savings are unknown."


def _limits(log: Log, requests: Requests) -> list[str]:
    notes, charges, whole = [], requests.charges, totals(log)
    replayed_usd = (charges.cost * charges.inside)[requests.places].sum()
    if whole.cost_usd and (rest := 1 - replayed_usd / whole.cost_usd) >= MIN_SHARE:
        notes.append(
            f"{percent(rest)} of spend has no priced token counts for each request, so only a cap"
            " is tried on it."
        )
    if whole.unpriced_calls:
        notes.append(
            f"The plan leaves out {plural(whole.unpriced_calls, 'request')} with no price, such as"
            f" those to {whole.unpriced_model or 'an unnamed model'}."
        )
    if whole.runs > whole.judged:
        notes.append(
            "A cap is advised only where it stops no run that may have succeeded;"
            " ceiling_what_if prices the others."
        )
    return notes
