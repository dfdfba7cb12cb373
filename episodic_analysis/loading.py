"""From paths to a `Log`. pandas and Ibis are imported late, so that parsing starts at once."""

import os
from collections import Counter, defaultdict
from datetime import date, tzinfo
from functools import cache as memoized
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from episodic_analysis.bundled import folder
from episodic_analysis.cache import bundles, entries
from episodic_analysis.cache.manifest import Request
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.formats.episodic.mapping import Format
from episodic_analysis.garbage_collection import collector_paused
from episodic_analysis.paths import local_path
from episodic_analysis.readers.discovery import ARCHIVE_MARKER, Selection
from episodic_analysis.selection.times import moment, zone
from episodic_analysis.tables.columns import COLUMNS
from episodic_analysis.tables.cost.price_list import Prices
from episodic_analysis.tables.cost.prices import checked

if TYPE_CHECKING:
    import pandas as pd

    from episodic_analysis.log import Log

SAMPLE_AS_OF = "2026-06-01T00:00:00Z"
_PROBLEMS_SHOWN = 5

PathLike = str | os.PathLike[str]


def load(
    *paths: PathLike | list[PathLike] | list[str],
    format: Format | PathLike | None = None,
    prices: Prices | None = None,
    tz: str | tzinfo | None = "UTC",
    as_of: str | date | None = None,
    strict: bool = False,
    cache: bool = True,
    key: bytes | PathLike | None = None,
) -> "Log":
    """Read agent logs from files, folders and globs. Each file's format is found from its content.

    - `format`: a `Format`, or the path of one in TOML, for a home-grown log.
    - `prices`: dollars a million tokens, as in `{"my-model": {"input": 3, "output": 15}}`.
    - `tz`: the zone of days and dates, and of times logged without one.
    - `as_of`: the moment that `last` counts back from; by default, now.
    - `strict`: raise at a fault in the input, in place of listing it in `problems`.
    - `cache`: keep the tables on disk, so that the next load parses only new bytes.
    - `key`: where the path is an `Archive`, the key to its text.
    """
    given = [
        path for item in paths for path in (item if isinstance(item, list | tuple) else [item])
    ]
    if not given or not all(isinstance(path, str | os.PathLike) and str(path) for path in given):
        raise EpisodicError('Say where the logs are, as in ea.load("logs/"), or try ea.sample().')
    tz = zone(tz)
    now = None if as_of is None else moment(as_of, tz)
    markers = (local_path(path) / ARCHIVE_MARKER for path in given)
    if key is not None or any(map(os.path.isfile, markers)):
        return _archived(
            given, key, tz, now or moment("now", tz), strict, rereads=bool(format or prices)
        )
    if isinstance(format, str | os.PathLike):
        format = Format.from_toml(format)
    elif not isinstance(format := Format() if format is None else format, Format):
        raise EpisodicError(
            'Give format as ea.Format(fields={"tool": "name"}), or as the path of one in TOML.'
        )
    selection = Selection.of(given)
    request = Request(selection, format, tz, checked(prices))
    loaded = entries.load(request, keep=cache)
    if "runs" not in loaded.summary:
        raise EpisodicError(_nothing_found(selection, loaded))
    if strict and "problems" in loaded.summary:
        raise EpisodicError("\n".join(_problems(selection.root, loaded)))
    return _log_of(loaded, request, now or moment("now", tz))


def sample() -> "Log":
    """The bundled, simulated fleet: four weeks of an agent that works on tickets.

    >>> sample().runs.source.first().execute()
    'episodic'
    """
    return load(folder("data") / "sample", as_of=SAMPLE_AS_OF)


def _archived(
    paths: list[PathLike],
    key: bytes | PathLike | None,
    tz: str,
    as_of: date,
    strict: bool,
    rereads: bool,
) -> "Log":
    from episodic_analysis.archive.archive import Archive

    if len(paths) > 1:
        raise EpisodicError(
            "An archive is loaded alone. To see it with other logs, add them to it."
        )
    if rereads:
        raise EpisodicError("An archive's runs were read and priced when they were added.")
    log = Archive(paths[0], key).log(tz=tz, as_of=as_of)
    if strict and (faults := log.problems.count().execute()):
        raise EpisodicError(
            f"Faults in the logs archived in {paths[0]}: {faults:,}. See `problems`."
        )
    return log


def _log_of(loaded: entries.Loaded, request: Request, as_of: "pd.Timestamp") -> "Log":
    with collector_paused():
        import ibis
        import ibis.expr.operations as ops

        from episodic_analysis.cache.stored_tables import StoredTables
        from episodic_analysis.formats.log_texts import LogTexts
        from episodic_analysis.log import Log
        from episodic_analysis.selection.origin import Origin, connect

        backend = connect()
    stored, texts = StoredTables(loaded), LogTexts(loaded.files, request.format)

    @memoized
    def table(name: str) -> ibis.Table:
        source = stored.whole(name)
        rows, schema = backend.con.from_arrow(source), source.schema
        if name in ("spend", "llm_calls"):
            rows = (rows.filter("is_call") if name == "llm_calls" else rows).select(*COLUMNS[name])
            schema = pa.schema(COLUMNS[name])
        rows.create_view(f"all_{name}")
        # `backend.table` would ask DuckDB for the types and parse them, which is slow.
        return ops.DatabaseTable(f"all_{name}", ibis.Schema.from_pyarrow(schema), backend).to_expr()

    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for row in bundles.table(loaded.summary, "tallies").to_pylist():
        tallies[row["kind"]][row["value"]] = row["count"]
    root = request.selection.root
    return Log.of(
        Origin(table, texts, request.tz, as_of, root, tallies, stored.of_run, texts.titles)
    )


def _problems(root: Path, loaded: entries.Loaded) -> list[str]:
    if "problems" not in loaded.summary:
        return []
    problems = bundles.table(loaded.summary, "problems")
    lines = []
    for row in problems.slice(0, _PROBLEMS_SHOWN).to_pylist():
        place = f"{row['file']}:{row['line']}" if row["line"] else row["file"]
        lines.append(f"{root / place}: {row['message']}")
    more = len(problems) - len(lines)
    return [*lines, f"... and {more:,} more"] if more else lines


def _nothing_found(selection: Selection, loaded: entries.Loaded) -> str:
    from episodic_analysis.formats.unknown import suggest_format

    where = f"No events in {', '.join(selection.patterns)}"
    states = sorted((s for s in loaded.files.values() if s.stamp[0]), key=lambda s: not s.expected)
    if not states:
        return f"{where}: {'every file is empty' if loaded.files else 'there are no files'}."
    lines = [f"{where}.", *_problems(selection.root, loaded)]
    unknown = (state for state in states if not (state.producer or state.unpacking_failed))
    if paths := [os.fsdecode(state.path) for state in unknown]:
        lines += ["", suggest_format(paths)]
    return "\n".join(lines)
