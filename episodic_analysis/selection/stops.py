"""The times that a person stopped the agent, by the log's own markers, and what they said."""

import re
from typing import Any

import ibis
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.display.words import plain
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.openai_shapes import text_of
from episodic_analysis.selection.log_tables import LogTables
from episodic_analysis.selection.titles import _INJECTED, _PLACE

_SAID_CHARS = 400
_OF_STOP = ["run_id", "step", "tool", "command", "file", "line"]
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
    return stops_in(
        marked.select(*_OF_STOP, "event", "interrupted", "automatic").to_pyarrow(),
        refused.select(*_OF_STOP, "outcome", "response_step").to_pyarrow(),
    )


def stops_in(events: pa.Table, calls: pa.Table) -> pd.DataFrame:
    """`stops`, from rows that are already read."""
    calls = calls.select([*_OF_STOP, "response_step"]).filter(pc.equal(calls["outcome"], "refused"))
    refused = _as_stops(calls, pc.coalesce(calls["response_step"], calls["step"]), "refused")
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


def in_context(log: LogTables, found: pd.DataFrame) -> pd.DataFrame:
    """Add to `stops` what the agent was doing, what that had cost, and what the person said."""
    if found.empty:
        return found.assign(said=pd.Series(dtype="string"), cost_usd=pd.Series(dtype=float))
    stopped = ibis.memtable({"run_id": found["run_id"].unique().tolist()}).run_id
    events, calls, spend = (
        table.filter(table.run_id.isin(stopped))
        for table in (log.events, log.tool_calls, log.spend)
    )
    return in_context_of(
        log,
        found,
        events.select(*_PLACE, "automatic").to_pyarrow(),
        calls.select("run_id", "step", "agent", "tool", "command").to_pyarrow(),
        spend.select("run_id", "step", "is_call", "cost_usd").to_pyarrow(),
    )


def in_context_of(
    log: LogTables, found: pd.DataFrame, events: pa.Table, calls: pa.Table, spend: pa.Table
) -> pd.DataFrame:
    """`in_context`, from the rows of the runs that were stopped."""
    events = events.select([*_PLACE, "automatic"])
    is_own, event = pc.field("agent").is_null(), pc.field("event")
    is_typed = (event == "user_message") & ~pc.coalesce(pc.field("automatic"), pa.scalar(False))
    dialogue = events.filter(is_own & (is_typed | (event == "llm_call")))
    turns = dialogue.select(["run_id", "step", "event"]).to_pandas()
    typed = turns[turns["event"] == "user_message"]
    acted = pd.concat([typed["run_id"], found["run_id"]]).to_frame()
    acted["step"] = [*typed["step"], *found["at"]]
    since = _nearest(found, acted, "backward")["step"].fillna(0)

    own_calls = calls.filter(is_own).select(["run_id", "step", "tool", "command"]).to_pandas()
    last_call = _nearest(found, own_calls, "backward", same_step=True)
    doing = last_call[["tool", "command"]].where(last_call["step"] > since)
    is_refusal = found["kind"] == "refused"
    charges = spend.select(["run_id", "step", "cost_usd"]).filter(spend["is_call"]).to_pandas()
    return found.assign(
        tool=found["tool"].where(is_refusal, doing["tool"]),
        command=found["command"].where(is_refusal, doing["command"]),
        said=_said(log, events, found, _nearest(found, turns, "forward")),
        cost_usd=_spent(found.assign(since=since), charges),
    )


def _nearest(
    found: pd.DataFrame, rows: pd.DataFrame, direction: Any, same_step: bool = False
) -> pd.DataFrame:
    """For each stop, the row of its run that is nearest before it, or after it."""
    ordered = found[["run_id", "at"]].astype({"run_id": object}).sort_values("at")
    nearest = pd.merge_asof(
        ordered,
        rows.astype({"run_id": object, "step": "int64"}).sort_values("step"),
        left_on="at",
        right_on="step",
        by="run_id",
        direction=direction,
        allow_exact_matches=same_step,
    )
    return nearest.set_index(ordered.index).sort_index()


def _spent(found: pd.DataFrame, charges: pd.DataFrame) -> "pd.Series[float]":
    """The cost of the requests between `since` and `at`. It is unknown if one has no price."""
    costs = pd.Series(float("nan"), found.index)
    stops_of = found.groupby("run_id")
    for run_id, own in charges.groupby("run_id"):
        steps, amounts = own["step"].to_numpy(), own["cost_usd"].to_numpy(float)
        for index, since, at in stops_of.get_group(run_id)[["since", "at"]].itertuples():
            costs[index] = amounts[(steps > since) & (steps <= at)].sum()
    return costs


def _said(
    log: LogTables, events: pa.Table, found: pd.DataFrame, following: pd.DataFrame
) -> "pd.Series[str]":
    """The reason in a refusal, else the message that came before the model's next request."""
    marks = list(zip(found["run_id"], found["at"], strict=True))
    answers = following[following["event"] == "user_message"]
    wanted = {*marks, *zip(answers["run_id"], answers["step"].astype(int), strict=True)}
    near = events.filter(pc.field("step").isin([int(step) for _, step in wanted]))
    places = zip(near["run_id"].to_pylist(), near["step"].to_pylist(), strict=True)
    texts = _texts(log, near.filter([place in wanted for place in places]).to_pylist())
    said = []
    for mark, kind, (event, step) in zip(
        marks, found["kind"], following[["event", "step"]].to_numpy(), strict=True
    ):
        own = texts.get(mark, {})
        if kind == "refused" and (reason := _REASON.search(text_of(own.get("result")))):
            words = reason[1]
        elif event == "user_message":
            words = text_of(texts.get((mark[0], step), {}).get("prompt"))
        elif event == "llm_call" and own.get("is_typed"):  # the marker holds the person's words
            words = text_of(own.get("prompt"))
        else:
            words = ""
        said.append(plain(_INJECTED.sub("", words), _SAID_CHARS) or None)
    return pd.Series(said, found.index, "string")


def _texts(log: LogTables, rows: list[dict[str, Any]]) -> dict[Any, dict[str, Any]]:
    """By run id and step. The rows of a file that has gone are left out."""
    by_file: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        by_file.setdefault(row["file"], []).append(row)
    texts = {}
    for own in by_file.values():
        try:
            read = log.origin.texts(own)
        except EpisodicError:
            continue
        for row, text in zip(own, read, strict=True):
            is_typed = row["event"] == "user_message" and not row["automatic"]
            texts[row["run_id"], row["step"]] = text | {"is_typed": is_typed}
    return texts
