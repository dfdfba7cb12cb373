"""Where a run left the path that the passing runs of its ticket took.

The first call that differs is nearly always a harmless look-up. So only calls that worked and that
change something are compared, and only as closely as passing runs agree with each other.
"""

from weakref import WeakKeyDictionary

import ibis
import numpy as np
import pandas as pd

from episodic_analysis.recording.tools.side_effects import acts
from episodic_analysis.selection.log_tables import LogTables
from episodic_analysis.tables.status import JUDGED

# How closely two calls are compared, the loosest first, and the columns that must then be equal.
_LEVELS = {
    "tool": ["tool"],
    "command": ["tool", "command"],
    "arguments": ["call"],
    "repeat": ["call", "nth"],
}
_MAX_DISAGREEMENT = 0.15  # calls that another passing run lacks, for each run that uses the tool
_MIN_UNANIMOUS = 8  # passing runs of one ticket, to overrule how the tool is used elsewhere
_MAX_BY_CHANCE = 0.03  # the share of passing runs that may diverge from each other
_COLUMNS = [
    "run_id", "ticket", "passed", "passing_runs", "missing", "level", "tool", "command", "step",
    "other_run_id", "other_step", "other_use", "all_agree",
]  # fmt: skip
_FOUND: WeakKeyDictionary[LogTables, pd.DataFrame] = WeakKeyDictionary()


def divergences(log: LogTables) -> pd.DataFrame:
    """One row for each judged run that has a passing sibling, of all the runs that were loaded.

    `step` is its first call that no passing run made. Else the run is `missing` a call that all of
    them made, and `step` is where that was due. It is null if the run did neither. `other_run_id`
    is the passing run to compare with, and `other_step` is the call that it made instead. Runs that
    `passed` are held against the other passing runs, which shows how often this happens by chance.
    `other_use` is "looked" or "failed" if the side without the action called its tool in that way.
    `all_agree` says that no two passing runs of any ticket differ in their actions.
    """
    if log not in _FOUND:
        runs = _compared_runs(log)
        calls = _calls(log, runs)
        _FOUND[log] = find_divergences(runs.to_pyarrow().to_pandas(), calls)
    return _FOUND[log]


def find_divergences(runs: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """`divergences`, from the rows of the runs and of their calls."""
    runs = runs.sort_values(["started_at", "run_id"], ignore_index=True)
    runs["run"], runs["group"] = runs.index, pd.factorize(runs["ticket"])[0]
    runs["passes"] = runs.groupby("group")["passed"].transform("sum")
    runs["passing_runs"] = runs["passes"] - runs["passed"]
    calls = _numbered(calls, runs)
    actions = calls[calls["is_action"]]
    found = pd.concat([_at_level(runs, actions, level) for level in _LEVELS], ignore_index=True)
    found = _rare_in_passing_runs(found, runs)
    extra = found[~found["missing"]].drop(columns=["other", "other_step"])
    missing = found[found["missing"] & ~found["run"].isin(extra["run"])]
    # The sorts are stable, so that a call is described at the loosest level at which it differs.
    extra = extra.sort_values("step", kind="stable").drop_duplicates("run")
    missing = missing.sort_values("other_step", kind="stable").drop_duplicates("run")
    first = pd.concat([_with_counterpart(extra, actions), _with_due_step(missing, calls, runs)])
    rows = runs.join(first.drop(columns="group").set_index("run"))
    latest_pass = runs[runs["passed"]].groupby("group")["run"].max()
    other = rows["other"].fillna(rows["group"].map(latest_pass))
    rows["other_run_id"] = other.map(runs["run_id"])
    rows["other_use"] = rows["run"].map(_other_uses(extra, missing, calls))
    rows["all_agree"] = _all_agree(actions)
    rows["command"] = rows["command"].where(rows["level"] != "tool")
    rows = rows.astype({"step": "Int64", "other_step": "Int64", "tool": object, "command": object})
    return rows.loc[rows["passing_runs"] > 0, _COLUMNS]


def _compared_runs(log: LogTables) -> ibis.Table:
    runs = log._all_runs
    runs = runs.filter(runs.counted, runs.status.isin(JUDGED))
    runs = runs.select("run_id", "ticket", "started_at", "steps", passed=runs.status == "succeeded")
    tickets = runs.group_by("ticket").aggregate(runs=runs.count(), passed=runs.passed.any())
    return runs.filter(runs.ticket.isin(tickets.filter(tickets.passed, tickets.runs > 1).ticket))


def _calls(log: LogTables, runs: ibis.Table) -> pd.DataFrame:
    calls = log.origin.table("tool_calls")
    calls = calls.filter(calls.run_id.isin(runs.run_id), calls.tool.notnull())
    worked = (calls.outcome == "ok").fill_null(True) & ~calls.reports_error.fill_null(False)
    calls = calls.select(
        "run_id", "step", "tool", "command", "acts", "args_hash",
        has_args=calls.args_hash.notnull(),
        worked=worked & calls.rejected.isnull(),
        is_free_form=calls.command.notnull() | calls.target.notnull(),
    )  # fmt: skip
    table = calls.to_pyarrow()
    found: pd.DataFrame = table.drop("args_hash").to_pandas(strings_to_categorical=True)
    # Nearly every call has other arguments, so their hashes are only numbered.
    hashes = table["args_hash"].combine_chunks().dictionary_encode(null_encoding="encode")
    return found.assign(args_hash=hashes.indices.to_numpy())


def _numbered(calls: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """The calls in step order, each with its run's columns and whether it `is_action`."""
    position = pd.Index(runs["run_id"]).get_indexer(calls["run_id"].cat.categories)
    run = position[calls["run_id"].cat.codes.to_numpy()]
    calls = calls.assign(
        run=run,
        group=runs["group"].to_numpy()[run],
        passed=runs["passed"].to_numpy()[run],
        passes=runs["passes"].to_numpy()[run],
    ).sort_values("step", kind="stable")
    by_name = np.ones(len(calls), bool)
    for name in ("tool", "command"):
        # The code of a null is -1, which picks the last value.
        named = np.array([*map(acts, calls[name].cat.categories), True])
        by_name &= named[calls[name].cat.codes.to_numpy()]
    acting = np.where(calls["acts"].isna(), by_name, calls["acts"]).astype(bool)
    calls["is_action"] = acting & calls["worked"]
    calls["call"] = _codes(calls, ["group", "tool", "args_hash"])
    calls["nth"] = calls.groupby(_codes(calls, ["run", "call", "worked"]), sort=False).cumcount()
    return calls.drop(columns=["run_id", "acts", "args_hash"])


def _codes(calls: pd.DataFrame, columns: list[str]) -> "pd.Series[int]":
    """Number the distinct combinations of these columns. This is much faster than `ngroup`."""
    codes = np.zeros(len(calls), np.int64)
    for name in columns:
        own, values = pd.factorize(calls[name], use_na_sentinel=False)
        codes = pd.factorize(codes * len(values) + own)[0]
    return pd.Series(codes, calls.index)


def _at_level(runs: pd.DataFrame, actions: pd.DataFrame, level: str) -> pd.DataFrame:
    """The calls that only one side made: those that are extra in a run, and those it is missing."""
    if level == "command":
        actions = actions[actions["command"].notna()]
    elif level != "tool" and not actions["has_args"].all():
        logged = actions["has_args"].groupby(_codes(actions, ["group", "tool"]))
        actions = actions[logged.transform("all")]
    made = actions.assign(key=_codes(actions, ["group", *_LEVELS[level]]))
    made = made[~(made["key"] * len(runs) + made["run"]).duplicated()]
    made["shared"] = np.bincount(made["key"], made["passed"]).astype(int)[made["key"]]
    agreed = _is_agreed(made, level)
    is_extra = (made["shared"] == made["passed"]) & (made["passes"] > made["passed"])
    if level == "tool":
        # If most passing runs edit files or use the shell, it is the run without that is odd.
        users = made.groupby("tool", observed=True)["passed"].transform("sum")
        is_extra &= ~made["is_free_form"] | (users <= runs["passed"].sum() / 2)
    extra = made.loc[agreed & is_extra, ["run", "group", "tool", "command", "step"]]

    # A passing run is missing a call if all the other passing runs made it.
    is_usual = made["shared"] >= made["passes"] - 1
    usual = made[made["passed"] & is_usual & (agreed | _is_unanimous(made, is_usual, level))]
    usual = usual.sort_values("run").drop_duplicates("key", keep="last")
    usual = usual.rename(columns={"run": "other", "step": "other_step"})
    usual = usual[["group", "key", "shared", "tool", "command", "other", "other_step"]]
    due = runs[["run", "group", "passing_runs"]].merge(usual, on="group")
    due = due[due["shared"] == due["passing_runs"]]
    was_made = (due["key"] * len(runs) + due["run"]).isin(made["key"] * len(runs) + made["run"])
    missing = due[~was_made].drop(columns=["key", "shared", "passing_runs"])
    return pd.concat([extra.assign(missing=False), missing.assign(missing=True)]).assign(
        level=level
    )


def _rare_in_passing_runs(found: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Many tools that each vary a little add up. So leave out the comparisons that vary most."""
    allowed = _MAX_BY_CHANCE * (runs["passed"] & (runs["passing_runs"] > 0)).sum()
    comparison = _codes(found, ["tool", "level", "missing"])
    passing = found["run"][found["run"].map(runs["passed"]).astype(bool)].groupby(comparison)
    diverged: set[int] = set()
    noisy = []
    for code, own in sorted(passing, key=lambda group: group[1].nunique()):
        if len(diverged.union(own)) <= allowed:
            diverged.update(own)
        else:
            noisy.append(code)
    return found[~comparison.isin(noisy)]


def _is_agreed(made: pd.DataFrame, level: str) -> "pd.Series[bool]":
    """For each call, whether passing runs of one ticket tend to make the same calls of its tool."""
    passing = made[made["passed"] & (made["passes"] > 1)]
    lacking = (passing["passes"] - passing["shared"]) / (passing["passes"] - 1)
    tools = passing.assign(lacking=lacking).groupby("tool", observed=False)
    users = tools["run"].nunique()
    disagreement = (tools["lacking"].sum() / users).to_numpy()[made["tool"].cat.codes.to_numpy()]
    # With nothing to judge by, assume that no two runs write the same file or command line.
    by_default = ~made["is_free_form"] | (level in ("tool", "command"))
    return (by_default & np.isnan(disagreement)) | (disagreement <= _MAX_DISAGREEMENT)


def _is_unanimous(made: pd.DataFrame, is_usual: "pd.Series[bool]", level: str) -> "pd.Series[bool]":
    """Whether so many passing runs used a tool or command that it must be needed."""
    return is_usual & (made["shared"] >= _MIN_UNANIMOUS) & (level in ("tool", "command"))


def _other_uses(extra: pd.DataFrame, missing: pd.DataFrame, calls: pd.DataFrame) -> dict[int, str]:
    """By run. The side without the action is the run if it is `missing`, else the passing runs."""
    others = calls.loc[~calls["is_action"], ["run", "group", "tool", "passed", "worked"]]
    own = others[["run", "tool", "worked"]].drop_duplicates()
    passing = others.loc[others["passed"], ["group", "tool", "worked"]].drop_duplicates()
    uses = pd.concat([missing.merge(own), extra.merge(passing)])
    failed = uses.loc[~uses["worked"], "run"]
    looked = uses.loc[uses["worked"] & (uses["level"] == "tool"), "run"]
    return dict.fromkeys(failed, "failed") | dict.fromkeys(looked, "looked")


def _all_agree(actions: pd.DataFrame) -> bool:
    made = actions.loc[actions["passed"], ["call", "nth", "passes"]]
    key = _codes(made, ["call", "nth"])
    return bool((np.bincount(key)[key] == made["passes"]).all())


def _with_counterpart(extra: pd.DataFrame, actions: pd.DataFrame) -> pd.DataFrame:
    """Add the call of the same tool that a passing run made, and this run did not."""
    theirs = actions[actions["passed"]].sort_values("run", kind="stable")
    theirs = theirs.drop_duplicates("call", keep="last")[["group", "tool", "call", "run", "step"]]
    theirs = theirs.rename(columns={"run": "other", "step": "other_step"})
    pairs = extra.loc[extra["level"] == "arguments", ["run", "group", "tool"]].merge(theirs)
    ours = actions.loc[actions["run"].isin(pairs["run"]), ["run", "call"]].drop_duplicates()
    pairs = pairs.merge(ours, how="left", indicator=True).query("_merge == 'left_only'")
    pairs = pairs.sort_values(["other", "other_step"], ascending=[False, True])
    pairs = pairs.drop_duplicates("run")[["run", "other", "other_step"]]
    return extra.merge(pairs, on="run", how="left")


def _with_due_step(missing: pd.DataFrame, calls: pd.DataFrame, runs: pd.DataFrame) -> pd.DataFrame:
    """Add the run's first call that the passing run made only later, else the run's last step."""
    involved = calls[calls["run"].isin([*missing["run"], *missing["other"]])]
    involved = involved[["run", "call", "nth", "step"]]
    theirs = involved.rename(columns={"run": "other", "step": "later_step"})
    later = missing[["run", "other", "other_step"]].merge(theirs, on="other")
    later = later[later["later_step"] > later["other_step"]].merge(involved)
    went_on = missing["run"].map(later.groupby("run")["step"].min())
    return missing.assign(step=went_on.fillna(missing["run"].map(runs["steps"])))
