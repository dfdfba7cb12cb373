"""Changes to policy flags, and the call that triggered each."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow.compute as pc

from episodic_analysis.columnar import Rows, pick
from episodic_analysis.schema import FLAG
from episodic_analysis.tables.timeline import Timeline


class _Change(NamedTuple):
    row: int
    flag: str
    action: str
    reason: str | None = None
    set_by: str | None = None
    leaked: bool = False


def flags(timeline: Timeline) -> tuple[Rows, np.ndarray]:
    """Return the changes, and the row of each."""
    events, runs = timeline.events, timeline.runs
    # Most runs only ever reset their flags, which changes nothing.
    flagged = runs.any(events.has("flag") | events.has("snapshot"))
    rows = np.flatnonzero(timeline.is_(*FLAG) & flagged)
    logged = timeline.events.take(rows)
    names = ("flag", "action", "reason", "set_by", "snapshot")
    columns = [logged.values(name) for name in names]
    found: list[_Change] = []
    current, active, seen = -1, set[str](), set[str]()
    for row, run, *facts in zip(
        rows.tolist(), timeline.runs.ids[rows].tolist(), *columns, strict=True
    ):
        if run != current:
            current, active, seen = run, set(), set()
        for change in list(_changes(row, active, seen, *facts)):
            if change.action == "set":
                active.add(change.flag)
            else:
                active.discard(change.flag)
            seen.add(change.flag)
            found.append(change)
        if facts[-1] is not None:
            seen.add("")  # from here on, a flag that appears was set by this run
    details = Rows.from_records(found, _Change._fields)
    rows = details.numbers("row").astype(int)
    changes = timeline.events.take(rows)
    for name in _Change._fields[1:]:
        changes[name] = details[name]
    linked = timeline.linked_rows(rows)
    nearest = timeline.runs.latest(timeline.is_("tool_call"))[rows] if len(rows) else rows
    caused = ~changes.is_true("leaked") & ~changes.is_in("action", "reset")
    trigger = np.where(caused, np.where(linked < 0, nearest, linked), -1)
    changes["trigger_step"] = pick(timeline.events.numbers("step"), trigger)
    changes["trigger_inferred"] = pc.if_else(trigger >= 0, linked < 0, None)
    return changes, rows


def _changes(
    row: int,
    active: set[str],
    seen: set[str],
    flag: str | None,
    action: str | None,
    reason: str | None,
    set_by: str | None,
    snapshot: str | None,
) -> Iterator[_Change]:
    in_snapshot = _decode(snapshot) if snapshot else {}
    if flag:
        action = action if action in ("set", "cleared", "reset") else None
        action = action or ("cleared" if snapshot and flag not in in_snapshot else "set")
        why, who = in_snapshot.get(flag, (None, None))
        yield _Change(row, flag, action, reason or why, set_by or who)
    if snapshot or (action == "reset" and not flag):
        for name in sorted(active - in_snapshot.keys() - {flag}):
            own = (None, None) if flag else (reason, set_by)
            yield _Change(row, name, "reset" if action == "reset" else "cleared", *own)
    # A mutation that names no flag still says that something changed.
    explained = not flag and action in ("set", "changed")
    for name in sorted(in_snapshot.keys() - active - {flag}):
        why, who = in_snapshot[name]
        leaked = not explained and not seen & {"", name}
        yield _Change(
            row,
            name,
            "set",
            why or (reason if explained else None),
            who or (set_by if explained else None),
            leaked,
        )


@lru_cache(maxsize=1024)
def _decode(snapshot: str) -> dict[str, tuple[str | None, str | None]]:
    return msgspec.json.decode(snapshot, type=dict[str, tuple[str | None, str | None]])
