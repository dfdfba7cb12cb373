"""A run's steps with their text, which is read from the log when it is asked for."""

from collections import defaultdict
from typing import Any

import pandas as pd
import pyarrow as pa

from episodic_analysis.display.words import plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.schema import TEXT_FIELDS
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.text.masking import mask, mask_value

_NEIGHBOURS = 5
_ROWS_AT_ONCE = 50_000  # as Python objects, a row of events takes 2 kB
_SKELETON = ["step", "ts", "phase", "turn", "agent", "event", "tool", "command", "model"]
_SKELETON += ["duration_ms", "cost_usd", "is_error", "message", "flag", "reason"]
_ALWAYS = {"step", "ts", "phase", "turn", "event", "tool", "args", "result", "reasoning"}


def steps(run: RunRows, around: int | None) -> pd.DataFrame:
    """Columns outside `_ALWAYS` are there only if some step has a value."""
    events = run.rows("events")
    if around is not None:
        if not pd.api.types.is_integer(around) or not 1 <= around <= len(events):
            raise EpisodicError(f"This run has steps 1 to {len(events)}, and no step {around!r}.")
        events = events[max(around - 1 - _NEIGHBOURS, 0) : around + _NEIGHBOURS]
    skeleton = events.select([*_SKELETON, "file", "line"])
    kinds = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    table: pd.DataFrame = skeleton.to_pandas(types_mapper=kinds.get)
    for name in map(str, table.select_dtypes("str")):
        table[name] = table[name].map({text: mask(text) for text in table[name].dropna().unique()})
    charges = run.rows("spend").select(["step", "cost_usd"]).to_pandas()
    table["cost_usd"] = table["step"].map(charges.groupby("step")["cost_usd"].sum(min_count=1))
    table["ts"] = table["ts"].dt.tz_convert(run.log.tz)
    starts = range(0, len(events), _ROWS_AT_ONCE)
    texts = [text for i in starts for text in texts_of(run, events.slice(i, _ROWS_AT_ONCE))]
    for name in (*TEXT_FIELDS, "note"):
        table[name] = pd.Series([text.get(name) for text in texts], dtype=object)
    order = [*_SKELETON, *TEXT_FIELDS, "note", "file", "line"]
    return table[[name for name in order if name in _ALWAYS or table[name].notna().any()]]


def texts_of(run: RunRows, events: pa.Table) -> list[dict[str, Any]]:
    """Each event's text fields, masked; or a `note` that says why its file can't be read."""
    rows = events.to_pylist()
    by_file: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        by_file[row["file"]].append(row)
    found: dict[int, dict[str, Any]] = {}
    for own in by_file.values():
        try:
            texts = [mask_value(text) for text in run.log.origin.texts(own)]
        except EpisodicError as error:
            texts = [{"note": plain(error)}] * len(own)
        found |= {row["step"]: text for row, text in zip(own, texts, strict=True)}
    return [found[row["step"]] for row in rows]
