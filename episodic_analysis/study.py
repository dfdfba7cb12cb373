"""The choices that a notebook has to make on logs it has never seen.

Every command opens a `Study`, so each analysis is imported only where it is used.
"""

import os
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import ibis
import pandas as pd

from episodic_analysis.analyses.counted_runs import (
    GIVE_OUTCOMES,
    NO_OUTCOMES,
    counted_frame,
    runs_frame,
    why_empty,
)
from episodic_analysis.analyses.frames import largest_first
from episodic_analysis.analyses.grouping import INCIDENTAL_LABELS
from episodic_analysis.analyses.sample_sizes import MIN_RUNS_TO_RANK
from episodic_analysis.bundled import folder
from episodic_analysis.display.report import Report
from episodic_analysis.display.specs import titled
from episodic_analysis.display.words import count, listing, plain, plural, usd, when
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.loading import SAMPLE_AS_OF, PathLike, load
from episodic_analysis.log import Log, active_between
from episodic_analysis.run.run import Run
from episodic_analysis.selection.times import moment, span_of
from episodic_analysis.selection.totals import totals
from episodic_analysis.tables.status import JUDGED, UNSUCCESSFUL

_MAX_VALUES, _MAX_LABELS = 12, 3
_MIN_TO_HALVE = 10


@dataclass(frozen=True, repr=False)
class Split:
    """Two sets of runs to compare. Its display says how they were told apart.

    `is_halved` is true if no change was named or found, so the sides are only two halves.
    """

    before: Log
    after: Log
    about: str
    is_halved: bool = False

    def compare(self) -> Report:
        """`compare` on the two sides, with a headline that names them."""
        from episodic_analysis.analyses.change.compare import compare

        if self.before is self.after:  # nothing told them apart
            return Report("Before and after", pd.DataFrame(), self.about)
        found = compare(self.before, self.after)
        return _with_headline(found, f"{self.about} {found.headline}")

    def gate(self, max_failure_increase: float = 0.05, max_cost_increase: float = 0.10) -> Report:
        """Is the change shown to be safe? The test of `episodic compare`, one row a measure.

        `change_share` lies between `low_share` and `high_share`, and has to stay under
        `limit_share`.

        >>> ea.Study().split().gate().table.set_index("measure").verdict["cost per run"]
        'worse'
        """
        from episodic_analysis.analyses.change.gate import COST, gate

        if self.before is self.after:
            return Report("Release gate", pd.DataFrame(), self.about)
        found = gate(self.before, self.after, max_failure_increase, max_cost_increase).report
        shares = {name: f"{name}_share" for name in ("change", "low", "high", "limit")}
        table = found.table.rename(columns=shares)
        table["unit"] = ["usd" if measure == COST else "share" for measure in table["measure"]]
        notes = [
            "A change in the failure rate is in points; one in cost is relative.",
            *found.notes,
        ]
        return replace(found, table=table, headline=f"{self.about} {found.headline}", notes=notes)

    def __repr__(self) -> str:
        return plain(self.about)


class Study:
    """Logs opened as the notebooks and the command open them, with sensible choices made.

    `logs` is a `Log`, what `load` takes, or None for the simulated sample; `options` go to `load`.
    `history` holds every run, and `log` those of the `last` span, such as "7d". With `text=False`
    they hold no titles, messages, results or error messages, so no display quotes any.

    >>> study = ea.Study(last="7d")
    >>> [int(log.runs.count().execute()) for log in (study.history, study.log, study.baseline)]
    [280, 70, 69]
    """

    def __init__(
        self,
        logs: Log | PathLike | list[PathLike] | list[str] | None = None,
        *,
        last: str | None = None,
        outcomes: str | os.PathLike[str] | pd.DataFrame | None = None,
        text: bool = True,
        **options: Any,
    ) -> None:
        if isinstance(logs, Log):
            if options:
                raise EpisodicError(f"{listing(options)} can't apply to a log that is loaded.")
            loaded, names = logs, logs.origin.root.name
        elif logs is None:
            loaded = load(folder("data") / "sample", **{"as_of": SAMPLE_AS_OF, **options})
            names = "The simulated sample"
        else:
            paths = logs if isinstance(logs, list | tuple) else [logs]
            loaded = load(*paths, **options)
            names = listing((_name(Path(path)) for path in paths), 3)
        self.about = plain(f"{names}, the last {last}" if last else names)
        self.last, self.text = last, text
        if not text:
            from episodic_analysis.archive.without_text import without_text

            loaded = without_text(loaded)
        self.history = loaded if outcomes is None else loaded.with_outcomes(outcomes)

    @cached_property
    def log(self) -> Log:
        """The runs to study. A span that holds none is an error, as no question has an answer."""
        if not self.history.runs.count().execute():  # only an archive loads without any
            raise EpisodicError(
                "This archive holds no runs, at most the roll-ups of those that were pruned. "
                "See those with `episodic archive trends`, or Archive.trends()."
            )
        if self.last is None:
            return self.history
        log = self.history.last(self.last)
        if why := why_empty(log, ""):
            now = when(log.as_of, log.tz)
            raise EpisodicError(
                f"{why} The last {self.last} counts back from {now}: give a longer span, or "
                "another moment with --as-of or as_of."
            )
        return log

    @cached_property
    def baseline(self) -> Log | None:
        """The runs that were active in the span before the `last` one, if there are any."""
        if self.last is None:
            return None
        earlier = active_between(self.history, self._back(2), self._back(1))
        return earlier if earlier.runs.count().execute() else None

    def alarms(self) -> Report:
        """`early_warning` on the whole history, unless all cleared before the `last` span."""
        from episodic_analysis.analyses.change.early_warning import early_warning

        history, started = self.history, self.history.runs.started_at
        found = early_warning(history.where((started <= self._back(0)).fill_null(True)))
        table = found.table
        if self.last and len(table) and (table["cleared_at"] < self._back(1)).all():
            earlier = plural(len(table), "earlier alarm")
            headline = f"No alarm in the last {self.last}; {earlier} had cleared by then."
            return Report(found.title, table.head(0), headline)
        return found

    def savings(self) -> Report:
        """`savings_plan`, with its three best changes in the headline, and how to make each.

        A cheaper model comes last, since the headline's figure keeps the same models.
        """
        from episodic_analysis.analyses.savings.savings_plan import savings_plan

        plan = savings_plan(self.log)
        is_model = plan.table["kind"] == "model"
        same = plan.table[~is_model]
        others = [
            f"{change[0].lower()}{change[1:]} ({usd(saves)})"
            for change, saves in zip(same["change"][1:3], same["saves_usd"][1:3], strict=True)
        ]
        if others:
            plan = _with_headline(plan, f"{plan.headline} Next: {'; '.join(others)}.")
        table = pd.concat([same, plan.table[is_model]], ignore_index=True)
        return replace(plan, table=table, shown=[*plan.shown, "how"])

    def costs_by(self, *names: str) -> list[Report]:
        """`cost_breakdown` by each of these `names` that tells the runs' costs apart.

        >>> [report.title for report in ea.Study().costs_by("source", "phase", "git_branch")]
        ['Cost by phase']
        """
        from episodic_analysis.analyses.cost.cost_breakdown import cost_breakdown

        log, reports = self.log, []
        most = max(_MAX_VALUES, totals(log).runs - 1)  # a folder for each run is no project
        for name in names:
            if is_of_runs := name in log.runs.columns:
                values = runs_frame(log)[name].nunique()
            else:
                values = name in log.spend.columns and log.spend[name].nunique().execute()
            if 1 < values <= most:
                # A cost per run against the baseline suits the parts of a run, not groups of runs.
                reports.append(cost_breakdown(log, name, None if is_of_runs else self.baseline))
        why = f"No {' or '.join(names)} sets one group of these runs apart from another."
        return reports or [Report(f"Cost by {' or '.join(names)}", pd.DataFrame(), why)]

    def rankings(self) -> list[Report]:
        """What to keep: `cost_breakdown` by each label that was varied, and by each pair of them.

        >>> list(ea.Study().rankings()[0].table.prompt_version)
        ['v41', 'v42']
        """
        from episodic_analysis.analyses.cost.cost_breakdown import cost_breakdown

        runs = counted_frame(self.log)
        labels = _useful_labels(self.log, runs[runs["status"].isin(JUDGED)])
        groupings = [list(chosen) for size in (1, 2) for chosen in combinations(labels, size)]
        if groupings:
            return [cost_breakdown(self.log, by=by) for by in groupings]
        why = f"{NO_OUTCOMES}: {GIVE_OUTCOMES}."
        known = totals(self.log)
        if known.judged and known.judged < known.runs / 2:
            why = (
                f"The outcome is known for only {count(known.judged)} of "
                f"{plural(known.runs, 'run')}, too few to rank anything: {GIVE_OUTCOMES}."
            )
        elif known.judged:
            why = f"No model or setting has two values with {MIN_RUNS_TO_RANK} runs or more each."
        return [Report("What to keep", pd.DataFrame(), why)]

    def run(self, key: str | None = None) -> Run:
        """The run that `key` names, or else the one most worth opening.

        That is the most expensive unsuccessful run; with none, the one with most tool errors.
        """
        if key is not None:
            return self.history.run(key)
        runs = runs_frame(self.log)
        unsuccessful = runs["status"].isin(UNSUCCESSFUL)
        runs = runs.assign(failed=unsuccessful, errors=runs["tool_errors"].mask(unsuccessful, 0))
        order = ["counted", "failed", "errors", "cost_usd", "steps"]
        return self.log.run(largest_first(runs, order, ["run_id"])["run_id"][0])

    def split(self, change: str | date | None = None) -> Split:
        """The runs before and after a change: a label that it altered, or the time it was made.

        By default, the `last` span against the one before; else the two newest values of a label;
        else the first half of the runs against the second.

        >>> ea.Study().split()
        From prompt_version v41 to v42.
        """
        log, runs = self.log, counted_frame(self.log)
        if change is None and self.baseline is not None:
            about = f"The last {self.last} against the {self.last} before."
            return Split(self.baseline, log, about)
        if change is None:
            # Not the model: people choose it by the task, so its runs are unlike anyway.
            change = next((n for n in _useful_labels(log, runs) if n != "main_model"), None)
        if isinstance(change, str) and change in (*log.labels, "main_model"):
            return _by_label(log, change)
        if change is None:
            starts = runs["started_at"].dropna().sort_values()
            if len(starts) < _MIN_TO_HALVE:
                nothing = log.where(ibis.literal(False))
                why = (
                    f"No change was named or found. Comparing two periods takes {_MIN_TO_HALVE} "
                    f"runs with times, and these logs have {count(len(starts))}."
                )
                return Split(nothing, nothing, why)
            at = starts.iloc[len(starts) // 2]
        else:
            try:
                at = moment(change, log.tz)
            except EpisodicError as error:
                labels = listing([*log.labels, "main_model"], 20)
                raise EpisodicError(f"{error} Nor is it a label: those are {labels}.") from None
        about = f"Runs since {when(at, log.tz)} ({log.tz}) against earlier ones."
        if change is None:
            about = f"No change was named or found, so the runs are halved. {about}"
        return Split(log.between(end=at), log.between(start=at), about, is_halved=change is None)

    def _back(self, spans: int) -> datetime:
        return self.history.as_of.to_pydatetime() - spans * span_of(self.last or "0s")


def _with_headline(report: Report, headline: str) -> Report:
    """Change the chart's title too: a display leaves it out only if it is the headline."""

    def draw() -> Any:
        drawn = report.draw() if report.draw else None
        return drawn and drawn | titled(headline)

    return replace(report, headline=headline, draw=draw)


def _name(path: Path) -> str:
    """A page is passed around, so it holds no more of a path than its end."""
    return path.expanduser().resolve().name


def _useful_labels(log: Log, runs: pd.DataFrame) -> list[str]:
    """Labels with a few well-used values, none of which only repeats another."""
    own = [name for name in log.labels if name not in INCIDENTAL_LABELS]
    frame = runs[[*own, "main_model"]]
    chosen: list[str] = []
    for name in frame.columns:
        sizes = frame[name].value_counts()
        is_choice = len(sizes) <= _MAX_VALUES and (sizes >= MIN_RUNS_TO_RANK).sum() > 1
        repeats = any((frame.groupby(other)[name].nunique() <= 1).all() for other in chosen)
        if is_choice and not repeats and 2 * sizes.sum() >= len(frame):
            chosen.append(name)
    return chosen[:_MAX_LABELS]


def _by_label(log: Log, label: str) -> Split:
    values = counted_frame(log).groupby(label)["started_at"].agg(first="min", runs="size")
    values = values.rename_axis("value").assign(enough=values["runs"] >= MIN_RUNS_TO_RANK)
    if len(found := values.sort_values(["enough", "first", "value"], ascending=False).head(2)) < 2:
        raise EpisodicError(f"These runs have no two values of {label} to compare.")
    before, after = found.sort_values(["first", "value"]).index
    about = f"From {label} {before} to {after}."
    return Split(log.where(log.runs[label] == before), log.where(log.runs[label] == after), about)
