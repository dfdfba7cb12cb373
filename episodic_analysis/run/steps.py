"""A run's steps with their text, which is read from the log when it is asked for."""

from collections import defaultdict
from typing import Any

import pandas as pd
import pyarrow as pa

from episodic_analysis.display.words import plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.schema import TEXT_FIELDS
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask_value

_NEIGHBOURS = 5
_ROWS_AT_ONCE = 50_000  # as Python objects, a row of events takes 2 kB
_COLUMNS = ["step", "ts", "phase", "turn", "agent", "event", "tool", "command", "model"]
_COLUMNS += ["duration_ms", "cost_usd", "cost_gap", "outcome", "is_error", "message"]
_COLUMNS += ["flag", "reason"]
_ALWAYS = {"step", "ts", "phase", "turn", "event", "tool", "args", "result", "reasoning"}


def steps(run: RunRows, around: int | None) -> pd.DataFrame:
    """Columns outside `_ALWAYS` are there only if some step has a value."""
    events = run.rows("events")
    if around is not None:
        if not pd.api.types.is_integer(around) or not 1 <= around <= len(events):
            raise EpisodicError(f"This run has steps 1 to {len(events)}, and no step {around!r}.")
        events = events[max(around - 1 - _NEIGHBOURS, 0) : around + _NEIGHBOURS]
    table = _without_text(run, events)
    starts = range(0, len(events), _ROWS_AT_ONCE)
    texts = [text for i in starts for text in texts_of(run, events.slice(i, _ROWS_AT_ONCE))]
    for name in (*TEXT_FIELDS, "note"):
        table[name] = pd.Series([text.get(name) for text in texts], dtype=object)
    order = [*_COLUMNS, *TEXT_FIELDS, "note", "file", "line"]
    return table[[name for name in order if name in _ALWAYS or table[name].notna().any()]]


def texts_of(run: RunRows, events: pa.Table) -> list[dict[str, Any]]:
    """Each event's text fields, safe to show, or a `note` on why its file can't be read."""
    rows = events.to_pylist()
    by_file: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        by_file[row["file"]].append(row)
    found: dict[int, dict[str, Any]] = {}
    for own in by_file.values():
        try:
            texts = [_safe(text) for text in run.log.origin.texts(own)]
        except EpisodicError as error:
            texts = [{"note": plain(error)}] * len(own)
        found |= {row["step"]: text for row, text in zip(own, texts, strict=True)}
    return [found[row["step"]] for row in rows]


def _without_text(run: RunRows, events: pa.Table) -> pd.DataFrame:
    """The events' own columns, with each step's cost from `spend` and outcome from `tool_calls`."""
    selected = events.select([*_COLUMNS, "file", "line"])
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    table: pd.DataFrame = selected.to_pandas(types_mapper=nullable.get)
    table["ts"] = table["ts"].dt.tz_convert(run.log.tz)
    step = table["step"]

    charges = run.rows("spend").select(["step", "cost_usd", "cost_gap"]).to_pandas().groupby("step")
    table["cost_usd"] = step.map(charges["cost_usd"].sum(min_count=1))
    table["cost_gap"] = step.map(charges["cost_gap"].first().to_dict()).combine_first(
        table["cost_gap"]
    )

    outcomes = {}
    for call in run.rows("tool_calls").select(["step", "response_step", "outcome"]).to_pylist():
        outcomes[call["step"]] = outcomes[call["response_step"] or call["step"]] = call["outcome"]
    table["outcome"] = step.map(outcomes)

    for field in selected.schema:
        if pa.types.is_string(field.type):
            column = table[field.name]
            table[field.name] = column.map({text: _safe(text) for text in column.dropna().unique()})
    return table


def _safe(value: Any) -> Any:
    """Remove terminal escape codes, then mask secrets."""
    return mask_value(_printable(value))


def _printable(value: Any) -> Any:
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {_printable(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return value
