"""A search's answer: the matching steps as a report, or the runs that have one."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import chain, groupby, islice

import pandas as pd
import pyarrow as pa

from episodic_analysis.display.report import Report
from episodic_analysis.display.shown_rows import ROWS
from episodic_analysis.display.words import count, plain, plural
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.registry import formats_where
from episodic_analysis.search.matches import FIELDS, Match, Search
from episodic_analysis.search.query import Query
from episodic_analysis.selection.log_tables import LogTables, is_in
from episodic_analysis.selection.titles import titles_of

_TYPES = dict.fromkeys(Match._fields, "str") | {"step": "int64", "line": "Int64"}


def search_report(
    log: LogTables, text: str, regex: bool, field: str | Sequence[str] | None, limit: int | None
) -> tuple[Report, list[str]]:
    """Return the report, and the reasons why any text could not be searched."""
    if limit is not None and (type(limit) is not int or limit < 1):
        raise EpisodicError(f"The limit is a number of steps, or None for all, not {limit!r}.")
    fields = [field] if isinstance(field, str) else list(field or FIELDS)
    if wrong := [name for name in fields if name not in FIELDS]:
        raise EpisodicError(f"Steps have no field {wrong[0]!r}. Choose from: {', '.join(FIELDS)}.")
    search = Search(log, Query.of(text, regex), fields)
    found = list(islice(search, None if limit is None else limit + 1))
    matches = _in_order(log, found[:limit])
    what = f'"{plain(text, 80)}"'
    per_run = Counter(match.run_id for match in matches)
    notes = [_summary(search.gaps)] if search.gaps else search.notes
    if not matches:
        headline = f"Nothing matches {what}{' in the text that could be read' if notes else ''}."
        recorded = log.runs.source.isin(formats_where(lambda traits: traits.logs_run_events))
        if not notes and log.runs.count(where=recorded).execute():
            notes.append("A Recorder may not have kept the text of runs that succeeded.")
    elif len(found) > len(matches):
        headline = (
            f"{what} is in more than {plural(len(matches), 'step')}. These are the first that were "
            f"found, in {plural(len(per_run), 'recent run')}."
        )
        notes.append("For all of them, give limit=None, or --limit 0 to the command.")
    else:
        size = f"{plural(len(matches), 'step')} of {plural(len(per_run), 'run')}"
        headline = f"{what} is in at least {size}" if search.gaps else f"{what} is in {size}"
        (most, steps), *others = per_run.most_common(2)
        if others and steps > others[0][1]:
            headline += f", most often ({count(steps)}) in {most}"
        headline += "."
    if matches:
        first = matches[0]
        notes.append(f'Read one with log.run("{first.run_id}").transcript(around={first.step}).')
    if len(matches) > ROWS and {"args"} < {match.field for match in matches}:
        notes.append('For only what the agent did, give field="args", or --field args.')
    table = pd.DataFrame(matches, columns=list(Match._fields)).astype(_TYPES)
    table["tool"] = pd.Series(_tools(log, matches), dtype="string")
    shown = ("run_id", "step", "tool", "field", "snippet")
    report = Report("Search", table, headline, notes, shown=shown, titles=partial(titles_of, log))
    return report, search.gaps


def runs_with_text(log: LogTables, texts: list[str]) -> set[str]:
    """The selected runs in which any of these texts occurs."""
    runs: set[str] = set()
    for text in texts:
        search = Search(log, Query.of(text), once_per_run=True)
        runs.update(match.run_id for match in search)
        if search.gaps:  # a selection has nowhere to say that it is incomplete
            raise EpisodicError(
                f"Can't tell which runs have this text. {_summary(search.gaps)} "
                "`search` gives the matches in the text that is left."
            )
    return runs


def _summary(gaps: list[str]) -> str:
    more = f" Nor could {plural(len(gaps) - 1, 'other file')} be searched." if gaps[1:] else ""
    return f"{min(gaps).rstrip('.')}.{more}"


def _tools(log: LogTables, matches: list[Match]) -> list[str | None]:
    """The tool of each match in a call or a result. It tells a command from an edit about one."""
    if not matches:
        return []
    calls = log.origin.table("tool_calls").select("run_id", "step", "response_step", "tool")
    rows = calls.filter(is_in(calls.run_id, {match.run_id for match in matches})).to_pyarrow()
    wanted = pa.table({"run_id": [m.run_id for m in matches], "at": [m.step for m in matches]})
    tools = {}
    for step in ("step", "response_step"):
        for call in rows.join(wanted, ["run_id", step], ["run_id", "at"], "left semi").to_pylist():
            tools[call["run_id"], call[step]] = call["tool"]
    return [tools.get((match.run_id, match.step)) for match in matches]


def _in_order(log: LogTables, matches: list[Match]) -> list[Match]:
    """Newest run first. The first few steps of each run lead, so that no run fills the display."""
    if (run_count := len({match.run_id for match in matches})) < 2:
        return sorted(matches)
    runs = log.runs.order_by(log.runs.ended_at.desc(), "run_id").run_id.to_pyarrow().to_pylist()
    place = {run_id: place for place, run_id in enumerate(runs)}
    ordered = sorted(matches, key=lambda match: (place[match.run_id], match.step))
    if len(matches) <= ROWS:
        return ordered
    by_run = [list(own) for _, own in groupby(ordered, key=lambda match: match.run_id)]
    few = max(ROWS // run_count, 1)
    return [*chain(*(own[:few] for own in by_run), *(own[few:] for own in by_run))]
