"""A run's steps with their text, which is read from the log when it is asked for."""

from typing import Any

import pandas as pd
import pyarrow as pa

from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.run.step_text import gist, one_line, readable
from episodic_analysis.run.steps_frame import StepsFrame
from episodic_analysis.schema import TEXT_FIELDS
from episodic_analysis.selection.origin import TEXT_PLACE
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.text.controls import printable
from episodic_analysis.text.masking import mask_value

_NEIGHBOURS = 5
_MAX_DEPTH = 100
_ROWS_AT_ONCE = 50_000  # as Python objects, rows take much more memory
_COLUMNS = [
    "step", "event", "tool", "outcome", "duration_ms", "cost_usd", "ts", "phase", "turn", "agent",
    "command", "model", "cost_gap", "is_error", "message", "flag", "reason",
]  # fmt: skip
_ALWAYS = {"step", "event", "tool", "summary", "ts", "phase", "turn", "args", "result", "reasoning"}


def steps(run: RunRows, around: int | None) -> pd.DataFrame:
    """Columns outside `_ALWAYS` are there only if some step has a value."""
    first, last = window(run, around, _NEIGHBOURS)
    events = run.rows("events")[first - 1 : last]
    table = _without_text(run, events)
    starts = range(0, len(events), _ROWS_AT_ONCE)
    texts = [text for i in starts for text in texts_of(run, events.slice(i, _ROWS_AT_ONCE))]
    for name in (*TEXT_FIELDS, "note"):
        table[name] = pd.Series([text.get(name) for text in texts], dtype=object)
    logged = table["message"].combine_first(table["reason"]).astype(object).fillna("")
    table["summary"] = [_summary(text) or other for text, other in zip(texts, logged, strict=True)]
    order = [*_COLUMNS[:3], "summary", *_COLUMNS[3:], *TEXT_FIELDS, "note", "file", "line"]
    present = [name for name in order if name in _ALWAYS or table[name].notna().any()]
    return StepsFrame.of(table[present])


def window(run: RunRows, around: int | None, neighbours: int) -> tuple[int, int]:
    """The first and the last step to show."""
    size = len(run.rows("events"))
    if around is None:
        return 1, size
    if not pd.api.types.is_integer(around) or not 1 <= around <= size:
        raise EpisodicError(f"This run has steps 1 to {size}, and no step {around!r}.")
    return max(int(around) - neighbours, 1), min(int(around) + neighbours, size)


def texts_of(run: RunRows, events: pa.Table) -> list[dict[str, Any]]:
    """Each event's text fields, safe to show, or a `note` on why its file can't be read."""
    texts = run.log.origin.texts_or_notes(events.select(TEXT_PLACE).to_pylist())
    return [_safe(text) for text in texts]


def costs_by_step(spend: pa.Table) -> dict[int, float]:
    priced = spend.select(["step", "cost_usd"]).drop_null()
    sums = priced.group_by("step").aggregate([("cost_usd", "sum")])
    return dict(zip(sums["step"].to_pylist(), sums["cost_usd_sum"].to_pylist(), strict=True))


def _summary(text: dict[str, Any]) -> str:
    """One line: what a call was about, else the start of what was said or returned."""
    said = (text.get(name) for name in ("reply", "result", "output", "reasoning", "prompt"))
    return one_line(gist(text.get("args")) or readable(next(filter(None, said), "")))


def _without_text(run: RunRows, events: pa.Table) -> pd.DataFrame:
    """The events' own columns, with each step's cost from `spend` and outcome from `tool_calls`."""
    selected = events.select([*_COLUMNS, "file", "line"])
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    table: pd.DataFrame = selected.to_pandas(types_mapper=nullable.get)
    table["ts"] = table["ts"].dt.tz_convert(run.log.tz)
    step = table["step"]

    table["cost_usd"] = step.map(costs_by_step(run.rows("spend"))).astype(float)
    gaps = run.rows("spend").select(["step", "cost_gap"]).drop_null().to_pylist()
    gap_by_step = {row["step"]: row["cost_gap"] for row in gaps}
    table["cost_gap"] = step.map(gap_by_step).combine_first(table["cost_gap"])

    calls = run.rows("tool_calls").select(["step", "response_step", "tool", "outcome"]).to_pandas()
    answered = calls.assign(step=calls["response_step"]).dropna(subset="step")
    of_step = pd.concat([calls, answered]).drop_duplicates("step").set_index("step")
    table["outcome"] = step.map(of_step["outcome"].to_dict())
    table["tool"] = step.map(of_step["tool"].to_dict()).combine_first(table["tool"])

    for field in selected.schema:
        if pa.types.is_string(field.type):
            column = table[field.name]
            table[field.name] = column.map({text: _safe(text) for text in column.dropna().unique()})
    return table


def _safe(value: Any) -> Any:
    """Remove terminal escape codes, then mask secrets."""
    return mask_value(_printable(value))


def _printable(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return printable(value)
    if depth > _MAX_DEPTH:
        return "[nested too deeply to show]"
    if isinstance(value, dict):
        return {_printable(key): _printable(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item, depth + 1) for item in value]
    return value
