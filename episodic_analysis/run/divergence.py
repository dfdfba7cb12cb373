"""A failed run's divergence from the passing runs of its ticket, in words."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from episodic_analysis.display.words import count, plain
from episodic_analysis.replay.differences import arguments, canonical, contrast
from episodic_analysis.run.steps import texts_of
from episodic_analysis.selection.divergence import divergences
from episodic_analysis.selection.run_rows import RunRows
from episodic_analysis.tables.status import UNSUCCESSFUL

Row = Mapping[Any, Any]
_ARGUMENTS_SHOWN = 3
_VALUE_CHARS = 60
_NONE_DID = {1: "the passing run did not", 2: "neither passing run did"}
_ALL_DID = {1: "the passing run did", 2: "both passing runs did"}


def comparison_of(run: RunRows) -> Row | None:
    """An unsuccessful run's row of `divergences`, if its ticket has a passing run."""
    if run.about["ticket"] is None or run.about["status"] not in UNSUCCESSFUL:
        return None
    found = divergences(run.log)
    own = found[found["run_id"] == run.id].astype(object)
    return next(iter(own.where(own.notna(), None).to_dict("records")), None)


def why_not_compared(run: RunRows) -> str:
    if run.about["status"] not in UNSUCCESSFUL:
        return f"this run's status is {run.about['status']}"
    if run.about["ticket"] is None:
        return "this run has no ticket"
    return f"no run of {plain(run.about['ticket'], 60)} passed"


def explains(found: Any, end: Any) -> Any:
    """Whether a divergence says more than the run's ending does. Either takes a row or a table.

    It does where nothing else ended the run. A wrong call also does where it came before the
    error, or where it shows that the run got past the error of that tool.
    """
    is_origin = (found["step"] < end["end_step"]) | (found["tool"] == end["error_tool"])
    over_error = (end["end_fault"] == "error") & np.logical_not(found["missing"]) & is_origin
    return pd.isna(end["end_fault"]) | over_error


def leads(run: RunRows, found: Row) -> bool:
    """`explains`, for one run."""
    end_step = run.about["end_step"] or 0
    errors = run.rows("errors").filter(pc.field("step") == end_step).to_pylist()
    tool = next((error["tool"] for error in errors if error["event"] != "error"), None)
    return bool(explains(found, run.about | {"end_step": end_step, "error_tool": tool}))


def called(call: Row) -> str:
    """A call's tool, with what it ran."""
    tool = plain(call["tool"] or "an unnamed tool", 60)
    if pd.isna(call["command"]) or not call["command"]:
        return tool
    return f"{tool} ({plain(call['command'], 60)})"


def sentence(found: Row, ours: Any = None, theirs: Any = None) -> str:
    """Say what the run did. `ours` and `theirs` are the two calls' arguments, where known."""
    passing, name = found["passing_runs"], called(found)
    none_did = _NONE_DID.get(passing, f"none of the {count(passing)} passing runs did")
    if found["missing"]:
        all_did = _ALL_DID.get(passing, f"all {count(passing)} passing runs did")
        if found["other_use"] == "looked":
            return f"called {name} only to look things up; {all_did} more with it"
        what = {"arguments": _with(theirs) or " with certain arguments", "repeat": " again"}
        how = what.get(found["level"], "")
        verb = "never succeeded in calling" if found["other_use"] == "failed" else "never called"
        return f"{verb} {name}{how}; {all_did}"
    if found["other_use"] == "looked":
        none_did = "no passing run did more than look things up with it"
    elif found["other_use"] == "failed":
        none_did = "no passing run succeeded in that"
    if found["level"] == "repeat":
        return f"called {name} again{_with(ours)}; {none_did}"
    if found["level"] != "arguments":
        return f"called {name}{_with(ours)}; {none_did}"
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours != theirs:
        own, other = _differences(ours, theirs)
        return (
            f"called {name} with {own}; {none_did} ({'it' if passing == 1 else 'one'} gave {other})"
        )
    return f"called {name}{_with(ours) or ' with other arguments'}; {none_did}"


def describe(run: RunRows, found: Row) -> str:
    """The sentence, with the arguments that the logs still hold. Secrets are masked."""
    ours = None if found["missing"] else _arguments(run, found["step"])
    theirs = None
    if found["other_step"] is not None:
        theirs = _arguments(passing_run(run, found), found["other_step"])
    return sentence(found, ours, theirs)


def passing_run(run: RunRows, found: Row) -> RunRows:
    """The run to compare with. The selection may have left it out."""
    return type(run)(replace(run.log, runs=run.log._all_runs), found["other_run_id"])


def _arguments(run: RunRows, step: int) -> Any:
    [text] = texts_of(run, run.rows("events").slice(step - 1, 1))
    return canonical(arguments(text.get("args")))


def _with(args: Any) -> str:
    if not isinstance(args, dict):
        return "" if args is None else f" with {_value(args)}"
    return f" with {_listed({name: _value(args[name]) for name in args})}" if args else ""


def _differences(ours: dict[str, Any], theirs: dict[str, Any]) -> tuple[str, str]:
    """Each side's values of the arguments that differ, from near their first difference."""
    own, other = {}, {}
    for name in ours | theirs:
        if ours.get(name, ...) != theirs.get(name, ...):
            both = [_json(side[name]) if name in side else "(absent)" for side in (ours, theirs)]
            own[name], other[name] = (plain(text, _VALUE_CHARS) for text in contrast(*both))
    return _listed(own), _listed(other)


def _listed(values: dict[str, str]) -> str:
    pairs = [f"{plain(name, 40)}={value}" for name, value in values.items()]
    if len(pairs) > _ARGUMENTS_SHOWN:
        pairs[_ARGUMENTS_SHOWN:] = ["…"]
    return ", ".join(pairs)


def _value(value: Any) -> str:
    return plain(_json(value), _VALUE_CHARS)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=str)
