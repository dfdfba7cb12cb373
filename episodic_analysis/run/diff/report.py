"""Two runs side by side: where they first differ, and what that cost."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from episodic_analysis.display import words
from episodic_analysis.display.report import Report
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.replay.differences import contrast, key_of
from episodic_analysis.run import divergence
from episodic_analysis.run.diff.alignment import paired
from episodic_analysis.run.diff.outline import Step, outline
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.text.masking import mask_value

Texts = dict[int, dict[str, Any]]
_WITH_TEXT = 5000  # steps whose results are read back from the logs
_TEXT_FIELD = {"tool_call": "result", "llm_call": "reply", "user_message": "prompt"}
_TEXT = pd.Series(["text"]).dtype  # `str` in pandas 3, and `object` before
_COLUMNS: dict[str, Any] = {
    "change": _TEXT,
    "step": "Int64",
    "other_step": "Int64",
    "phase": _TEXT,
    "turn": "Int64",
    "what": _TEXT,
    "differs_in": _TEXT,
    "this": _TEXT,
    "other": _TEXT,
    "duration_ms": "float64",
    "other_duration_ms": "float64",
    "cost_usd": "float64",
    "other_cost_usd": "float64",
}


@dataclass(frozen=True, eq=False, repr=False)
class _Diff(Report):
    start: int = 0  # the first row to show

    def _visible(self) -> pd.DataFrame:
        """Only the steps that differ."""
        return super()._visible()[self.table["change"] != "same"].loc[self.start :]


def diff(run: RunRows, other: RunRows | None = None) -> Report:
    """Where did two runs diverge, and what did it cost?

    A row is a step of either run, or one of each: `change` is same, changed, removed (only in
    this run) or added (only in the other). `differs_in` names what changed, and `this` and `other`
    show it. A step's time and cost include the model request that led to it. Without `other`,
    an unsuccessful run is compared with a passing run of its ticket, and its divergence leads.

    >>> run = ea.sample().run("BILL-482")
    >>> set(run.diff(run).table.change)
    {'same'}
    """
    if other is None:
        return _against_passing(run)
    if not isinstance(other, type(run)):
        raise EpisodicError(f"diff takes another run, as in run.diff(log.run({other!r})).")
    notes: list[str] = []
    ours, theirs = _outline(run, "this run", notes), _outline(other, "the other", notes)
    if not all(any(s.given for s in side if s.event == "tool_call") for side in (ours, theirs)):
        notes.append("Arguments are not logged in both runs, so calls are matched by tool.")
        ours, theirs = (
            [replace(s, given=None) if s.event == "tool_call" else s for s in side]
            for side in (ours, theirs)
        )
    pairs = paired(ours, theirs)
    texts = [_texts(each, [p[i] for p in pairs], notes) for i, each in enumerate((run, other))]
    table = pd.DataFrame([_row(a, b, *texts) for a, b in pairs], columns=list(_COLUMNS))
    table = table.astype(_COLUMNS)
    if len(pairs) > _WITH_TEXT:
        notes.append(f"Results and replies are compared in the first {_WITH_TEXT:,} steps only.")
    elif not all(any("result" in text for text in side.values()) for side in texts):
        notes.append("Results are not logged in both runs, so they are not compared.")

    title = f"Run {run.id} against {other.id}"
    differing = table[table["change"] != "same"]
    # A run without steps has no row that could hold its time and cost.
    charged = table if ours and theirs else table.head(0)
    if differing.empty:
        headline = f"The runs take the same {words.plural(len(table), 'step')}."
        headline += f" {_cost_sentence(charged, 'In all')}"
        return _Diff(title, table, headline, notes, lambda: _chart(table, len(table)))
    first = int(differing.index[0])
    headline = f"The runs diverge at {_place(table.iloc[first])}."
    headline += f" {_cost_sentence(charged.iloc[first:], 'From there')}"
    tally = Counter(table["change"])
    notes.insert(0, f"Steps: {words.listing(f'{n:,} {change}' for change, n in tally.items())}.")
    is_call = pd.Series([any(s and s.event == "tool_call" for s in pair) for pair in pairs])
    calls = differing[
        is_call[differing.index] & ~differing["differs_in"].isin(["result", "outcome"])
    ]
    if len(calls) and calls.index[0] != first:
        notes.insert(1, f"Their calls first differ at {_place(calls.iloc[0])}.")
    shown = list(_COLUMNS)[:9]
    return _Diff(title, table, headline, notes, lambda: _chart(table, first), shown)


def _against_passing(run: RunRows) -> Report:
    found = divergence.comparison_of(run)
    if found is None:
        raise EpisodicError(
            "With no argument, diff compares a failed run with a passing run of its ticket, but "
            f"{divergence.why_not_compared(run)}. Name the other run, as in run.diff(log.run(...))."
        )
    report = diff(run, divergence.passing_run(run, found))
    if found["step"] is None:
        note = "None of its actions sets this run apart from the passing runs of its ticket."
        return replace(report, notes=[note, *report.notes])
    headline = f"At step {found['step']}, this run {divergence.describe(run, found)}."
    # Rows before the divergence are mostly other words and look-ups, and could push it out of view.
    own = report.table.index[report.table["step"].eq(found["step"]).fillna(False)]
    other = report.table.index[
        report.table["other_step"].eq(found["other_step"] or 0).fillna(False)
    ]
    start = min([*own, *other], default=0)
    notes = [report.headline, *report.notes]
    if start:
        notes.append("The rows shown start at the divergence. The earlier ones are in .table.")
    return _Diff(
        report.title, report.table, headline, notes, report.draw, report.shown, start=start
    )


def _outline(run: RunRows, name: str, notes: list[str]) -> list[Step]:
    """A run's steps, with notes on how far their times and costs can be trusted."""
    steps, about = outline(run), run.about
    if (whole := about["active_ms"]) and all(step.duration_ms is None for step in steps):
        notes.append(
            f"The log doesn't time each step of {name}, which took {words.duration(whole)} in all."
        )
    if about["cost_usd"] is not None and not about["cost_complete"]:
        notes.append(f"The cost of {name} is a lower bound.")
    if not all(run.rows("spend")["is_call"].to_pylist()):
        notes.append(f"Cost that {name} logged only as a total counts at the step that logged it.")
    return steps


def _texts(run: RunRows, steps: list[Step | None], notes: list[str]) -> Texts:
    wanted = sorted({n for s in steps[:_WITH_TEXT] if s for n in (s.step, s.text_step)})
    events = run.rows("events").take(pa.array([n - 1 for n in wanted], pa.int64())).to_pylist()
    try:
        return dict(zip(wanted, run.log.origin.texts(events), strict=True))
    except EpisodicError as error:
        notes.append(str(error))
        return {}


def _row(a: Step | None, b: Step | None, ours: Texts, theirs: Texts) -> dict[str, Any]:
    step = a or b
    assert step
    differs, shown = None, (_value(a, "args", ours), _value(b, "args", theirs))
    if a and b:
        field = _TEXT_FIELD.get(a.event, "output")
        both = _value(a, field, ours), _value(b, field, theirs)
        # A saved replay's arguments are masked, and the log's are not.
        if a.given != b.given and (None in shown or _differ(*shown)):
            differs = "arguments" if a.event == "tool_call" else "action"
            shown = shown if a.event == "tool_call" else (a.given, b.given)
        elif None not in (a.outcome, b.outcome) and a.outcome != b.outcome:
            differs, shown = "outcome", (_outcome_word(a), _outcome_word(b))
        elif None not in both and _differ(*both):
            differs, shown = field, both
        else:
            shown = (None, None)
    change = "added" if not a else "removed" if not b else "changed" if differs else "same"
    what = step.name if step.event == "tool_call" else f"{step.event} {step.name or ''}".strip()
    this, other = (text and words.plain(text, 160) for text in contrast(*map(mask_value, shown)))
    return {
        "change": change,
        "step": a and a.step,
        "other_step": b and b.step,
        "phase": step.phase,
        "turn": step.turn,
        "what": what,
        "differs_in": differs,
        "this": this,
        "other": other,
        "duration_ms": a and a.duration_ms,
        "other_duration_ms": b and b.duration_ms,
        "cost_usd": a and a.cost_usd,
        "other_cost_usd": b and b.cost_usd,
    }


def _outcome_word(step: Step) -> str | None:
    return "worked" if step.outcome == "ok" else step.outcome


def _value(step: Step | None, name: str, texts: Texts) -> Any:
    if step is None or step.step not in texts:
        return None
    return texts[step.text_step].get(name, texts[step.step].get(name))


def _differ(a: Any, b: Any) -> bool:
    return bool(a != b) and key_of(mask_value(a)) != key_of(mask_value(b))


def _place(row: "pd.Series[Any]") -> str:
    where = [row["phase"], None if pd.isna(row["turn"]) else f"turn {row['turn']}"]
    inside = ", ".join(part for part in where if isinstance(part, str))
    inside = f" ({inside})" if inside else ""
    if row["change"] == "added":
        return f"the other's step {row['other_step']}{inside}: only it has {row['what']}"
    if row["change"] == "removed":
        return f"step {row['step']}{inside}: only this run has {row['what']}"
    return f"step {row['step']}{inside}: {row['what']} differs in its {row['differs_in']}"


def _cost_sentence(rows: pd.DataFrame, span: str) -> str:
    if rows.empty:
        return ""
    measures: list[tuple[str, str, Callable[[Any], str]]] = [
        ("duration_ms", "took", words.duration),
        ("cost_usd", "cost", words.usd),
    ]
    parts = []
    for column, verb, show in measures:
        ours, theirs = _sum(rows, "", column), _sum(rows, "other_", column)
        if ours is not None and theirs is not None:
            gap = f"{show(abs(theirs - ours))} {'more' if theirs > ours else 'less'}"
            same = abs(theirs - ours) < 1e-9
            against = f"({show(theirs)} against {show(ours)})"
            parts.append(f"{verb} the same ({show(ours)})" if same else f"{verb} {gap} {against}")
    return f"{span}, the other {' and '.join(parts)}." if parts else ""


def _sum(rows: pd.DataFrame, side: str, column: str) -> float | None:
    """A run with no steps here spent nothing. One whose steps have no figure is unknown."""
    known = rows[side + column].dropna()
    return float(known.sum()) if len(known) or rows[side + "step"].isna().all() else None


def _chart(table: pd.DataFrame, first: int) -> Any:
    from episodic_analysis.display.charts import over_time

    priced = table[["cost_usd", "other_cost_usd"]].notna().any().all()
    value, axis = ("cost_usd", "Cost so far") if priced else ("duration_ms", "Time so far")
    sides = {"this run": table[value], "the other": table[f"other_{value}"]}
    every = max(len(table) // 200, 1)
    lines = [
        pd.DataFrame({"step": table.index + 1, value: side.fillna(0).cumsum(), "run": name})
        for name, side in sides.items()
        if side.notna().any()
    ]
    if not lines:
        return None
    return over_time(
        pd.concat(line.iloc[::-every] for line in lines),
        time="step",
        value=value,
        color="run",
        line=True,
        title=f"The runs diverge after {words.plural(first, 'shared step')}"
        if first < len(table)
        else "The runs take the same steps",
        axis=axis,
        time_axis="Aligned steps",
        rules=[(first + 1, "first difference")] if first < len(table) else [],
    )
