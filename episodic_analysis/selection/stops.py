"""The times that a person stopped the agent, by the log's own markers, and what they said."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.display.words import plain
from episodic_analysis.formats.openai_shapes import text_of
from episodic_analysis.selection.log_tables import LogTables, is_in
from episodic_analysis.selection.origin import TEXT_PLACE
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.selection.titles import IS_TYPED, typed_text

_SAID_CHARS = 400
_OF_STOP = ["run_id", "step", "tool", "command", "file", "line"]
_RUN_STEPS = 2**32  # more than any run has
# Harnesses pass on a reason for a refusal inside the call's result, after words such as these.
_REASON = re.compile(
    r"(?:the user said|reason for the rejection|following feedback|user feedback):(.*?)"
    r"(?:\n\nNote: The user's next message|\Z)",
    re.DOTALL | re.IGNORECASE,
)


def stops(log: LogTables) -> pd.DataFrame:
    """One row a stop, in step order. `at` is the step at which the person acted.

    A refusal's `step` is that of its call. A call that a rule refused is no stop.
    """
    events, calls = log.events, log.tool_calls
    marked = events.filter(events.interrupted | events.automatic)
    refused = calls.filter(calls.outcome == "refused")
    return _stops(
        marked.select(*_OF_STOP, "event", "interrupted", "automatic").to_pyarrow(),
        refused.select(*_OF_STOP, "response_step").to_pyarrow(),
    )


def in_context(log: LogTables, found: pd.DataFrame) -> pd.DataFrame:
    """Add to `stops` what the agent was doing, what that had cost, and what the person said."""
    if found.empty:
        return found.assign(said=pd.Series(dtype="string"), cost_usd=pd.Series(dtype=float))
    stopped = set(found["run_id"])
    events, calls, spend = (
        table.filter(is_in(table.run_id, stopped))
        for table in (log.events, log.tool_calls, log.spend)
    )
    return _in_context(
        log,
        found,
        events.select(*TEXT_PLACE, "automatic").to_pyarrow(),
        calls.select("run_id", "step", "agent", "tool", "command").to_pyarrow(),
        spend.select("run_id", "step", "is_call", "cost_usd").to_pyarrow(),
    )


def stops_of(run: RunRows) -> list[dict[str, Any]]:
    """One run's stops, in context."""
    events, calls = run.rows("events"), run.rows("tool_calls")
    refused = calls.filter(pc.field("outcome") == "refused")
    if not (len(refused) or pc.any(events["interrupted"]).as_py()):
        return []
    if (found := _stops(events, refused)).empty:
        return []
    found = _in_context(run.log, found, events, calls, run.rows("spend"))
    rows: list[dict[str, Any]] = pa.Table.from_pandas(found).to_pylist()
    return rows


def _stops(events: pa.Table, refused: pa.Table) -> pd.DataFrame:
    refused = _as_stops(refused, pc.coalesce(refused["response_step"], refused["step"]), "refused")
    is_by_rule = pc.field("automatic") & (pc.field("event") != "user_message")
    by_rule = events.select(["run_id", "step", "event", "automatic"]).filter(is_by_rule)
    refused = refused.join(by_rule, ["run_id", "at"], ["run_id", "step"], "left anti")
    marked = events.select(_OF_STOP).filter(events["interrupted"])
    interrupted = _as_stops(marked, marked["step"], "interrupted")
    found: pd.DataFrame = pa.concat_tables([refused, interrupted]).to_pandas()
    # A refusal that also ends the turn is one stop.
    found = found.sort_values(["run_id", "at", "kind"], ascending=[True, True, False])
    return found.drop_duplicates(["run_id", "at"], ignore_index=True)


def _as_stops(rows: pa.Table, at: pa.ChunkedArray, kind: str) -> pa.Table:
    kinds = pa.repeat(kind, len(rows))
    return rows.select(_OF_STOP).append_column("at", at).append_column("kind", kinds)


def _in_context(
    log: LogTables, found: pd.DataFrame, events: pa.Table, calls: pa.Table, spend: pa.Table
) -> pd.DataFrame:
    """The runs are laid end to end, so that one sorted `position` orders the rows of them all."""
    codes, run_ids = pd.factorize(found["run_id"])
    run_start = codes * _RUN_STEPS
    run_end, at = run_start + _RUN_STEPS, run_start + found["at"].to_numpy()

    def positioned(rows: pa.Table, *columns: str) -> pa.Table:
        run = pc.index_in(rows["run_id"], pa.array(list(run_ids))).to_numpy().astype(np.int64)
        position = pa.array(run * _RUN_STEPS + rows["step"].to_numpy())
        return rows.select(columns).append_column("position", position).sort_by("position")

    events = positioned(events, *TEXT_PLACE, "automatic")
    is_own = pc.field("agent").is_null()
    acted = np.sort(np.r_[0, at, events.filter(IS_TYPED)["position"].to_numpy()])
    since = np.maximum(acted[np.searchsorted(acted, at) - 1], run_start)

    calls = positioned(calls, "agent", "tool", "command").filter(is_own)
    first, end = _between(calls, since, at)
    doing = calls.take(pa.array(end - 1, mask=first == end)).to_pandas()
    is_refusal = found["kind"] == "refused"

    charges = positioned(spend, "is_call", "cost_usd").filter(pc.field("is_call"))
    amounts = charges["cost_usd"].to_numpy()  # a sum is unknown if one request has no price
    costs = [amounts[first:end].sum() for first, end in _between(charges, since, at).T]
    first, end = _between(charges, run_start, run_end)
    cost_usd = np.where(first < end, costs, np.nan)

    marks = events.take(np.searchsorted(events["position"].to_numpy(), at))
    turns = events.filter(IS_TYPED | (is_own & (pc.field("event") == "llm_call")))
    first, end = _between(turns, at, run_end)
    following = turns.take(pa.array(first, mask=first == end))
    return found.assign(
        tool=found["tool"].where(is_refusal, doing["tool"]),
        command=found["command"].where(is_refusal, doing["command"]),
        said=pd.array(_said(log, marks.to_pylist(), following.to_pylist(), is_refusal), "string"),
        cost_usd=cost_usd,
    )


def _between(rows: pa.Table, after: np.ndarray, up_to: np.ndarray) -> np.ndarray:
    """For each pair of positions, where the rows between them start and end."""
    return np.searchsorted(rows["position"].to_numpy(), np.array([after, up_to]), side="right")


def _said(
    log: LogTables,
    marks: list[dict[str, Any]],
    following: list[dict[str, Any]],
    is_refusal: "pd.Series[bool]",
) -> list[str | None]:
    """The reason in a refusal, else the message that came before the model's next request."""
    messages: list[dict[str, Any] | None] = []
    for mark, turn in zip(marks, following, strict=True):
        is_typed = mark["event"] == "user_message" and not mark["automatic"]
        if turn["event"] == "user_message":
            messages.append(turn)
        else:  # the marker itself can hold the person's words
            messages.append(mark if is_typed and turn["event"] else None)
    refusals = [mark if refused else None for mark, refused in zip(marks, is_refusal, strict=True)]
    wanted = {row["position"]: row for row in (*messages, *refusals) if row}
    texts = dict(zip(wanted, log.origin.texts_or_notes(list(wanted.values())), strict=True))

    def text(row: dict[str, Any] | None, field: str) -> str:
        return text_of(texts[row["position"]].get(field)) if row else ""

    said = []
    for refusal, message in zip(refusals, messages, strict=True):
        reason = _REASON.search(text(refusal, "result"))
        words = reason[1] if reason else text(refusal, "prompt") or text(message, "prompt")
        said.append(plain(typed_text(words), _SAID_CHARS) or None)
    return said
