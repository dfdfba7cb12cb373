"""The archive, which keeps runs after their logs are gone."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from datetime import date, tzinfo
from typing import Any

from episodic_analysis.archive import retention
from episodic_analysis.archive.reading import archived_log
from episodic_analysis.archive.storage import spark
from episodic_analysis.archive.storage.catalog import Contents
from episodic_analysis.archive.storage.keys import Key
from episodic_analysis.archive.storage.tiers import checked
from episodic_analysis.archive.storage.transaction import Transaction, writing
from episodic_analysis.display.report import Report
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.log import Log
from episodic_analysis.paths import local_path
from episodic_analysis.selection.origin import connect
from episodic_analysis.selection.times import moment, zone

PathLike = str | os.PathLike[str]


class Archive:
    """A folder of Parquet files that keeps runs under a retention policy.

    With a `key` (32 bytes, or the path of a file that holds them) text is kept too, encrypted.
    The tiers count days from a run's end, and `math.inf` is forever. The archive remembers those
    that are given; a new one keeps skeletons and decision logs 90 days, prompts 30, roll-ups for
    ever, and the text of 5% of successes.

    >>> archive = ea.Archive(getfixture("tmp_path"))
    >>> archive.add(ea.sample().where(ticket="BILL-482")).headline
    'Of 2 runs: 2 new, 0 grown, 0 already there.'
    >>> int(archive.trends().table.runs.sum())
    2
    """

    def __init__(
        self,
        path: PathLike,
        key: bytes | PathLike | None = None,
        *,
        skeleton_days: float | None = None,
        decision_days: float | None = None,
        prompt_days: float | None = None,
        rollup_days: float | None = None,
        sample_successes: float | None = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise EpisodicError('Say where the archive is, as in ea.Archive("history").')
        self.path = local_path(path).resolve()
        self._key = None if key is None else Key(key)
        self._settings = checked({
            "skeleton_days": skeleton_days, "decision_days": decision_days,
            "prompt_days": prompt_days, "rollup_days": rollup_days,
            "sample_successes": sample_successes,
        })  # fmt: skip

    def __repr__(self) -> str:
        return f"Archive({str(self.path)!r}{', key=…' if self._key else ''})"

    def add(self, log: "Log | Archive") -> Report:
        """Keep a log's runs, or all that another archive has. Nothing ever counts twice."""
        from episodic_analysis.archive.adding.add import add_archive, add_log

        if not isinstance(log, Log | Archive):
            raise EpisodicError('Give a log or an archive, as in archive.add(ea.load("logs/")).')
        other = self._with_its_key(Contents.pinned(log.path)) if isinstance(log, Archive) else log
        with writing(self.path, create=True) as archive:
            catalog = self._with_its_key(archive).catalog
            catalog.key_id = self._key.id if self._key else None
            catalog.tiers = catalog.tiers.changed(self._settings)
            archive.upgrade()
            if isinstance(other, Log):
                return add_log(archive, other, self._key)
            return add_archive(archive, other, self._key)

    def prune(
        self,
        as_of: str | date | None = None,
        apply: bool = False,
        details: PathLike | Sequence[PathLike] = (),
        cache: bool = True,
    ) -> Report:
        """List what has expired; with `apply`, remove it. It needs no key.

        `details` are Recorder folders, whose detail files follow the same tiers and whose
        provisional detail expires too. With `cache`, expired runs also leave the cache.
        """
        from episodic_analysis.archive.external_pruning import (
            prune_cache,
            prune_details,
            prune_provisional,
        )

        now = moment("now" if as_of is None else as_of, "UTC").to_pydatetime()
        given = [details] if isinstance(details, str | os.PathLike) else details
        folders = [local_path(path) for path in given]
        for path, folder in zip(given, folders, strict=True):
            if not (os.fspath(path) and folder.is_dir()):
                raise EpisodicError(f"No such folder of detail files: {path}")
        with writing(self.path) if apply else nullcontext(Contents.pinned(self.path)) as contents:
            catalog = self._checked(contents).catalog
            catalog.tiers = catalog.tiers.changed(self._settings)
            policy = retention.Policy(catalog.tiers, now)
            plan = list(retention.expired(contents, policy))
            removals = [removal for step in plan for removal in retention.removals(contents, *step)]
            entries = contents.entries(catalog.segments)
            # These go first, while the ledger still knows every run.
            notes: list[str] = []
            for folder in folders:
                removals += prune_provisional(folder, entries, policy, apply)
                removals += prune_details(folder, entries, policy, apply, notes)
            if cache:
                removals += prune_cache(entries, policy, apply)
            if isinstance(contents, Transaction):
                retention.remove(contents, plan)
        return retention.report(removals, policy, apply, notes)

    def log(
        self,
        backend: Any = None,
        *,
        url: str | None = None,
        tz: str | tzinfo | None = "UTC",
        as_of: str | date | None = None,
    ) -> Log:
        """The runs whose events are still kept. `tz` and `as_of` are as in `load`.

        With an Ibis Spark connection as `backend`, queries run there. `url` is where the cluster
        finds a copy of this folder, if not at the same path.
        """
        if getattr(backend, "name", None) == "pyspark":
            backend = spark.corrected(backend)
        elif backend is not None and getattr(backend, "name", None) != "duckdb":
            raise EpisodicError("The backend must be an Ibis connection to Spark or to DuckDB.")
        elif url:
            raise EpisodicError("Only Spark reads from a url. Give its connection as the backend.")
        tz = zone(tz)
        now = moment("now" if as_of is None else as_of, tz)
        contents = self._checked(Contents.pinned(self.path))
        return archived_log(contents, self._key, backend or connect(), url, tz, now)

    def trends(self, by: str | Sequence[str] = "day", tz: str | tzinfo | None = "UTC") -> Report:
        """How have runs, errors, cost and latency moved, over all time?

        One row a day, week, phase, tool or model, or a combination such as ["week", "tool"].
        `failure_rate` is given along time alone. `p50_ms` and `p95_ms` are of tool calls; by
        model, of model calls.
        """
        from episodic_analysis.archive.trends import trends

        contents = self._checked(Contents.pinned(self.path, ("rollups", "ledger")))
        return trends(contents, by, zone(tz))

    def _checked(self, contents: Contents) -> Contents:
        if self._key:
            self._key.require(contents.catalog.key_id, contents.folder)
        return contents

    def _with_its_key(self, contents: Contents) -> Contents:
        """A job that forgot the key could otherwise run for months and keep no text."""
        if contents.catalog.key_id and not self._key:
            raise EpisodicError(
                f"The archive in {contents.folder} keeps text, so adding needs its key: "
                "give key= or --key-file."
            )
        return self._checked(contents)
