"""What the archive should hold of a run, given what it held and another view of it.

A view may be longer (the run has grown), shorter (its first file was rotated away), or a different
piece altogether. It may also hold history that was copied from a run that the archive has.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from episodic_analysis.archive.adding.rederive import logged_events, rederived
from episodic_analysis.archive.adding.rollups import rolled_up
from episodic_analysis.archive.storage.batches import (
    OF_FILES,
    OF_RUNS,
    SEALED,
    TYPES,
    Batch,
    Entry,
    in_runs,
    of_run,
    replaced,
    schema_of,
)
from episodic_analysis.archive.storage.fingerprints import event_ids, found_in
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.privacy import with_prose, without_prose
from episodic_analysis.archive.storage.texts import combined
from episodic_analysis.formats.registry import formats_where

Row = dict[str, Any]
Side = tuple[Entry, Row]  # the row of `runs` is empty if the run's events have expired


def merged(old: Batch, new: Batch, copied: np.ndarray, key: Key | None) -> Batch:
    """`old` is all that is stored under the new batch's ids.

    `copied` marks the new events that the archive has as part of another run.
    """
    before, after = _sides(old, key), _sides(new, key)
    events, held = new["events"], old["events"]
    other_zone = [name for name in before if before[name][0].tz != after[name][0].tz]
    lacking = (
        ~found_in(held, events, other_zone) & ~_is_reread(old, new)
        if len(held)
        else np.zeros(0, bool)
    )
    fresh = ~copied & ~found_in(events, held, other_zone) if len(held) else ~copied
    grown = _runs(events, fresh)
    partial = _runs(events, copied) | _runs(held, lacking)
    taken = {name for name, side in after.items() if _is_better(side, before.get(name), grown)}
    # A view that came from an archive without its key has lost the prose.
    without_words = _runs(held, held[SEALED].is_valid()) - _runs(events, events[SEALED].is_valid())
    taken -= (partial | without_words) - grown
    to_rederive = taken & partial

    parts = [old.without(taken), new.only(taken - to_rederive)]
    if to_rederive:
        views = [(old, lacking), (new, ~copied)]
        pieces = [
            logged_events(view.only(to_rederive), key).filter(
                kept[in_runs(view["events"], to_rederive)]
            )
            for view, kept in views
        ]
        parts.append(rederived(pa.concat_tables(pieces), key))
    batch = Batch.joined(*(part.kinds(*OF_RUNS, *OF_FILES) for part in parts))
    chosen = _run_rows(batch, key)
    settled = [
        _combined_entry(
            before.get(name), side, chosen.get(name, {}), name in taken, name in to_rederive
        )
        for name, side in after.items()
    ]
    rows = [row for _, row in settled if row]
    runs = pa.Table.from_pylist(rows, schema_of("runs", {name for row in rows for name in row}))
    batch["runs"] = without_prose("runs", runs, key)
    for kind in OF_RUNS:
        if kind != "runs" and "ticket" in TYPES[kind]:
            batch[kind] = replaced(batch[kind], ticket=of_run(batch[kind], batch["runs"], "ticket"))
    batch |= Batch.of(entry for entry, _ in settled) | combined(old, new, key).only(chosen)

    theirs = {n for n, (e, _) in after.items() if e.rolled_size > _rolled_size(before.get(n))}
    final = Batch.joined(old.kinds("rollups").without(theirs), new.kinds("rollups").only(theirs))
    rollups = [final["rollups"].filter(pc.field("final")), rolled_up(batch)]
    shared = pa.table(
        [batch["events"]["run_id"], event_ids(batch["events"])], schema_of("history").names
    )
    known = pa.concat_tables([old["history"], new.only(theirs)["history"], shared.drop_null()])
    firsts = np.unique(known["event_id"].to_numpy(), return_index=True)[1]
    known = known.take(np.sort(firsts)).sort_by("run_id")
    return Batch(batch | {"rollups": pa.concat_tables(rollups), "history": known})


def _is_reread(old: Batch, new: Batch) -> np.ndarray:
    """Whether each stored event is from a part of a file that the new view covers.

    A later version can turn the same lines into other events, and those replace the stored ones.
    Episodic logs are left out, because rotation gives one name to many of their files. So are
    captures that only an id joins, since the next piece can be saved under the same name.
    """
    keys = ["run_id", "name"]
    held, events = (
        replaced(
            rows.select(["run_id", "ts"]),
            name=pc.replace_substring_regex(rows["file"], ".*/", ""),
            row=np.arange(len(rows)),
        )
        for rows in (old["events"], new["events"])
    )
    spans = events.group_by(keys).aggregate([("ts", "min"), ("ts", "max")])
    within = (pc.field("ts_min") <= pc.field("ts")) & (pc.field("ts") <= pc.field("ts_max"))
    covered = held.join(spans, keys, join_type="inner").filter(within | pc.field("ts").is_null())
    exempt = pa.array(formats_where(lambda traits: traits.logs_run_events or traits.unique_ids))
    is_exempt = pc.is_in(of_run(old["events"], old["runs"], "source"), exempt).to_numpy()
    reread: np.ndarray = np.isin(np.arange(len(held)), covered["row"].to_numpy()) & ~is_exempt
    return reread


def _run_rows(batch: Batch, key: Key | None) -> dict[str, Row]:
    return {row["run_id"]: row for row in with_prose(batch["runs"], key).to_pylist()}


def _sides(batch: Batch, key: Key | None) -> dict[str, Side]:
    rows = _run_rows(batch, key)
    return {name: (entry, rows.get(name, {})) for name, entry in batch.entries().items()}


def _runs(events: pa.Table, chosen: np.ndarray) -> set[str]:
    return set(events["run_id"].filter(chosen).unique().to_pylist())


def _rolled_size(side: Side | None) -> int:
    return side[0].rolled_size if side else 0


def _is_better(new: Side, old: Side | None, grown: set[str]) -> bool:
    """Whether the new view's rows should replace or extend the stored ones."""
    if old is None:
        return True
    (entry, row), (held, held_row) = new, old
    if not entry.is_run:
        return entry.size >= held.size
    if held.rolled_size and not held_row:  # its events expired, so only later ones can be added
        if entry.started_at and entry.ended_at and held.started_at and held.ended_at:
            span = held.ended_at - held.started_at
            same = (entry.size, entry.ended_at - entry.started_at) == (held.size, span)
            return entry.ended_at > held.ended_at and not same
        return entry.size > held.size
    if not (row and held_row):
        return bool(row)
    # The same events may have been read better, or priced worse.
    return entry.id in grown or row["unpriced_calls"] <= held_row["unpriced_calls"]


def _combined_entry(old: Side | None, new: Side, row: Row, taken: bool, to_rederive: bool) -> Side:
    """The run's entry and its row of `runs`, from the `row` of the events that are kept.

    Outcomes, tickets and labels are kept when a view is added without them.
    """
    (held, held_row), (entry, new_row) = old or new, new
    aliases = sorted({*held.aliases, *entry.aliases})
    if not entry.is_run:
        kept = entry if taken else held
        return replace(
            kept, digest=entry.digest, aliases=aliases, from_format_1=held.from_format_1
        ), {}
    ranked = [held_row, new_row] if held.judged and not entry.judged else [new_row, held_row]
    given = {name for side in ranked for name in side if name not in TYPES["runs"]} | {"ticket"}
    rolled = max(held, entry, key=lambda side: side.rolled_size)
    facts, status = rolled, rolled.status
    if row:
        row = row | {name: ranked[0].get(name) or ranked[1].get(name) for name in given}
        if to_rederive:  # how a run ended comes from the view that saw its end, and its other runs
            ends = [side.ended_at.timestamp() if side.ended_at else 0 for side in (held, entry)]
            last = held_row if held_row and ends[0] > ends[1] else new_row
            row["ending"] = last["ending"]
            if row["status"] != "failed":
                row["status"] = last["status"]
        status = row["status"]
        if status == "unknown" and row["steps"] == held.size:
            status = held.status
        facts = replace(
            rolled,
            **{name: row[name] for name in ("started_at", "ended_at", "counted")},
            size=row["steps"],
        )
    elif not rolled.rolled_size:  # all its events belong to another run
        facts = replace(rolled, size=0, counted=False)
    status = entry.status if entry.judged else held.status if held.judged else status
    settled = replace(
        facts,
        digest=entry.digest,
        text_digest=entry.text_digest,
        status=status,
        judged=entry.judged or held.judged,
        agents=sorted({*held.agents, *entry.agents}),
        aliases=aliases,
        tz=entry.tz if taken else held.tz,
        from_format_1=held.from_format_1,
    )
    return settled, (row | {"status": status, SEALED: None} if row else {})
