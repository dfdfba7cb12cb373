"""A log's display: what was read, what it adds up to, and what could not be used."""

from typing import Any, NamedTuple

import ibis

from episodic_analysis.display import markup
from episodic_analysis.display.palette import FIXED
from episodic_analysis.display.words import (
    commonest,
    count,
    known_usd,
    listing,
    percent,
    plain,
    plural,
    usd,
    when,
)
from episodic_analysis.selection.log_tables import LogTables
from episodic_analysis.selection.totals import Totals, nothing_selected, totals

_STATUSES = ("succeeded", "failed", "abandoned", "running", "unknown")
_LINE_KINDS = ("loaded", "ignored", "duplicate", "rejected")
_LABELS_SHOWN = 6
# For each of the origin's tallies: the name of its line, and the words that start it.
_TALLIES = {
    "unused": ("unused fields", ""),
    "event": ("unknown events", ""),
    "uncharged": ("costs not counted", "on "),
}


class _Overview(NamedTuple):
    headline: str
    outcomes: dict[str, int]
    lines: dict[str, str]


def overview_text(log: LogTables) -> str:
    headline, _, lines = _overview(log)
    width = max(map(len, lines))
    return "\n".join([headline, *(f"{name:<{width}}  {text}" for name, text in lines.items())])


def overview_html(log: LogTables) -> str:
    headline, outcomes, lines = _overview(log)
    runs = sum(outcomes.values())
    shares = [
        {"text": f"{count(n)} {status}", "percent": 100 * n / runs, "color": FIXED[status]}
        for status, n in outcomes.items()
    ]
    return markup.output(
        markup.render("overview.html", title="Log", headline=headline, outcomes=shares, lines=lines)
    )


def _overview(log: LogTables) -> _Overview:
    total = totals(log)
    if not total.runs and not total.uncounted:
        return _Overview(nothing_selected(log), {}, _input(log))
    outcomes = {status: n for status in _STATUSES if (n := getattr(total, status))}
    lines = {}
    if outcomes:
        lines["outcomes"] = ", ".join(f"{count(n)} {status}" for status, n in outcomes.items())
    if total.uncounted:
        others = plural(total.uncounted, "warm-up or interleaved run")
        lines["not counted"] = f"{others}, included only in cost"
    lines["period"] = _period(total, log.tz)
    lines["cost"] = _cost(log, total)
    if not total.cost_complete and (gaps := _cost_gaps(log)):
        lines["cost gaps"] = gaps
    if total.tickets:
        lines["tickets"] = count(total.tickets)
    if labels := _labels(log):
        lines["labels"] = labels
    return _Overview(_headline(total), outcomes, lines | _input(log))


def _headline(total: Totals) -> str:
    facts = [plural(total.runs, "run")]
    if total.success_rate is not None:
        rate = f"{percent(total.success_rate)} succeeded"
        if total.judged < total.runs:
            rate += f" (of {count(total.judged)} with an outcome)"
        facts.append(rate)
    if total.cost_usd is not None:
        facts.append(known_usd(total.cost_usd, total.cost_complete))
    return " · ".join(facts)


def _period(total: Totals, tz: str) -> str:
    if total.started_at is None:
        return "no times are logged"
    return f"{when(total.started_at, tz)} to {when(total.ended_at, tz)} ({tz})"


def _cost(log: LogTables, total: Totals) -> str:
    """Say how the total cost is known, and what it lacks."""
    parts = []
    if total.cost_usd is not None:
        estimated, bound = total.estimated_usd or 0, total.lower_bound_usd or 0
        if (logged := total.cost_usd - estimated - bound) > 1e-9 or not total.cost_usd:
            parts.append(f"{usd(max(logged, 0))} as logged")
        if estimated:
            parts.append(f"{usd(estimated)} estimated from tokens")
        if bound:
            parts.append(f"{usd(bound)} known only from ceilings, as a lower bound")
        if log._span:
            parts.append(f"only what was spent since {when(log._span[0], log.tz)}")
        if not total.cost_complete:
            parts.append(_incomplete(total))
        if total.missing_output_usd:
            parts.append(f"early output counts leave out about {usd(total.missing_output_usd)}")
    elif log._span and log.runs.cost_usd.count().execute():
        parts.append(f"no cost is logged since {when(log._span[0], log.tz)}")
    if total.unpriced_calls:
        unpriced = f"no price for {plural(total.unpriced_calls, 'call')}"
        if total.unpriced_model:
            unpriced += f", such as to {plain(total.unpriced_model, 60)}"
        parts.append(unpriced)
    if total.tokenless_calls:
        parts.append(f"no cost or token counts for {plural(total.tokenless_calls, 'call')}")
    return "; ".join(parts) or "not logged"


def _incomplete(total: Totals) -> str:
    runs = []
    if total.missing_cost:
        runs.append(plural(total.missing_cost, "run"))
    if total.uncounted_missing_cost:
        runs.append(f"{count(total.uncounted_missing_cost)} not counted")
    return f"incomplete for {listing(runs)}"


def _cost_gaps(log: LogTables) -> str:
    """The most common reasons why a run's cost is incomplete, each with its number of runs."""
    runs = log.runs.filter(log.runs.cost_gap.notnull() | log.runs.cost_usd.isnull())
    rows = runs.cost_gap.value_counts().to_pyarrow().to_pylist()
    if not any(row["cost_gap"] for row in rows):
        return ""
    gaps = {row["cost_gap"] or "no cost is logged": row["cost_gap_count"] for row in rows}
    return commonest(gaps, 3)


def _labels(log: LogTables) -> str:
    """List each label with its values, or with their number if it has more than two."""
    names = log.labels[:_LABELS_SHOWN]
    if not names:
        return ""
    measures = {
        f"{measure}_{i}": getattr(log.runs[name], measure)()
        for i, name in enumerate(names)
        for measure in ("nunique", "min", "max")
    }
    row = _first_row(log.runs.aggregate(**measures))
    parts = []
    for i, name in enumerate(names):
        if (number := row[f"nunique_{i}"]) > 2:
            parts.append(f"{plain(name, 40)} ({plural(number, 'value')})")
        elif number:
            values = dict.fromkeys([row[f"min_{i}"], row[f"max_{i}"]])
            parts.append(f"{plain(name, 40)} ({', '.join(plain(v, 30) for v in values)})")
    if more := len(log.labels) - len(names):
        parts.append(f"{more} more")
    return ", ".join(parts)


def _input(log: LogTables) -> dict[str, str]:
    """Say what became of the files, whichever runs are selected."""
    lines = {}
    if read := _files_read(log.files):
        lines["read"] = read
    lines["problems"] = _problems(log.problems)
    for kind, (name, start) in _TALLIES.items():
        if tally := log.origin.tallies.get(kind):
            lines[name] = start + commonest(tally, 6)
    return lines


def _files_read(files: ibis.Table) -> str:
    sums = {kind: files[kind].sum() for kind in ("lines", *_LINE_KINDS)}
    formats = files.group_by("format").aggregate(files=files.count(), **sums).to_pyarrow()
    total = {name: sum(filter(None, formats[name].to_pylist())) for name in ("files", *sums)}
    if not total["files"]:
        return ""
    names = listing(sorted(formats["format"].drop_null().to_pylist()))
    read = f"{plural(total['files'], 'file')} ({names}), {plural(total['lines'], 'line')}"
    if total["loaded"] >= total["lines"]:
        return read
    kinds = ", ".join(f"{count(total[kind])} {kind}" for kind in _LINE_KINDS if total[kind])
    return f"{read}: {kinds}"


def _problems(problems: ibis.Table) -> str:
    if not (number := problems.count().execute()):
        return "none"
    first = _first_row(problems.order_by("severity", "file", "line", "message").limit(1))
    place = plain(first["file"], 120) + (f":{first['line']}" if first["line"] else "")
    example = f"{place}: {plain(first['message'], 160)}"
    return f"{count(number)} in .problems, such as {example}" if number > 1 else example


def _first_row(table: ibis.Table) -> dict[str, Any]:
    row: dict[str, Any] = table.to_pyarrow().to_pylist()[0]
    return row
