"""The `by` of an analysis: which names it takes, and the groups' names."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import ibis
import pandas as pd

from episodic_analysis.analyses.frames import TIMES, Row, rows_of
from episodic_analysis.display import charts
from episodic_analysis.display.cells import cell
from episodic_analysis.display.words import is_unknown, listing, plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.log import Log
from episodic_analysis.selection.log_tables import agent_type_of

BARS = 12
MANY = 200  # beyond this many groups, a bar for all the others would dwarf the rest
# Labels that say where or which time a run happened, rather than how it was set up.
INCIDENTAL_LABELS = ("project", "cwd", "git_branch", "conversation", "service", "trial", "version")
CHANGING_LABELS = ("git_branch", "cwd")  # a charge has its own value of these
OF_RESULTS = ("tool", "command", "target")
CONTENT_KEYS = ("content", *OF_RESULTS)
_TARGET_CHARS = 48
_OF_RUNS = ("ticket", "run_id", "status", "main_model", "source")


def grouping(
    log: Log, by: str | Sequence[str], own: Sequence[str], taken: Collection[str]
) -> tuple[list[str], dict[str, str]]:
    """Check `by`. Return its names, and for those that are not `own`, their columns in `runs`.

    A label whose name is `taken`, or is one of ours, goes by `label_` and its name.
    """
    ours = {*own, *_OF_RUNS, *taken}
    of_runs = {name: name for name in _OF_RUNS}
    for name in log.labels:
        if name not in own or name not in CHANGING_LABELS:
            of_runs[f"label_{name}" if name in ours else name] = name
    known = [*own, *of_runs]
    keys = list(by) if isinstance(by, list | tuple) else [by]
    if wrong := [key for key in keys or [by] if key not in known]:
        raise EpisodicError(f"Can't group by {wrong[0]!r}. Choose from: {', '.join(known)}.")
    names = list(dict.fromkeys(map(str, keys)))
    return names, {name: of_runs[name] for name in names if name in of_runs}


def key_column(table: ibis.Table, key: str) -> Any:
    if key == "week":
        return table.day.truncate("W").cast("date")  # its Monday
    if key == "agent_type":
        return agent_type_of(table)
    return table.agent.fill_null("main") if key == "agent" else table[key]


def group_name(row: Row, keys: Sequence[str]) -> str:
    """
    >>> group_name({"tool": "Bash", "command": "ls", "phase": None}, ["tool", "command", "phase"])
    'Bash: ls, no phase'
    """
    names = {key: cell(key, row[key], 120) for key in keys if not is_unknown(row[key])}
    if "target" in names:
        names["target"] = _last_folders(plain(row["target"]))
    if "content" in keys and (of_results := [key for key in keys if key in OF_RESULTS]):
        # A result goes by what it has of these. Anything else goes by its content.
        if lacks_all := not names.keys() & of_results:
            is_result = row["content"] == "tool result"
            names["content"] = f"results with no {of_results[0]}" if is_result else row["content"]
        unused = {*of_results} if lacks_all else {"content", *({*of_results} - names.keys())}
        keys = [key for key in keys if key not in unused]
    if "tool" in names and "command" in keys:
        if "command" in names:
            names["tool"] += f": {names['command']}"
        keys = [key for key in keys if key != "command"]
    return ", ".join(names.get(key, f"no {key}") for key in keys)


def _last_folders(target: str) -> str:
    """Shorten a long path at its start, since its end tells it from others."""
    if len(target) <= _TARGET_CHARS or "://" in target:
        return target
    end = target[-_TARGET_CHARS:]
    return "…" + re.sub(r"^[^/\\]*(?=[/\\])", "", end)


def described(row: Row, keys: Sequence[str]) -> str:
    """A group in a sentence.

    >>> described({"run_id": "r1", "tool": "Bash", "team": None}, ["run_id", "tool", "team"])
    'Bash in run r1 with no team'
    """
    tool = [key for key in keys if key in ("tool", "command")]
    parts = [group_name(row, tool)] if tool else []
    for key in keys:
        if key in tool or (parts and key == "phase" and is_unknown(row[key])):
            continue
        if parts:
            parts.append(
                {"day": "on", "week": "in", "phase": "in", "run_id": "in"}.get(key, "with")
            )
        if key in ("agent", "agent_type") and row[key] == "main":
            parts.append("the main agent")
            continue
        if not is_unknown(row[key]):
            parts.append(key.removesuffix("_id").replace("agent_type", "agent type"))
        parts.append(group_name(row, [key]))
    return " ".join(parts)


def with_names(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Add the `group` column that a chart labels its bars with."""
    return table.assign(group=[group_name(row, keys) for row in rows_of(table[list(keys)])])


def by_time_chart(table: pd.DataFrame, keys: Sequence[str], **style: Any) -> Any:
    """A chart along the day or week among `keys`, with a colour for each group of the others."""
    time = next(key for key in keys if key in TIMES)
    rest = [key for key in keys if key != time]
    color = "group" if rest else None
    return charts.over_time(with_names(table, rest), time=time, color=color, **style)


def listed(
    table: pd.DataFrame,
    keys: Sequence[str],
    limit: int,
    name: Callable[[Row, Sequence[str]], str] = group_name,
) -> str:
    """Name the first few groups and count the rest, of which there may be thousands."""
    names = [name(row, keys) for row in rows_of(table.head(limit + 1))]
    return listing(names + [""] * (len(table) - len(names)), limit)
