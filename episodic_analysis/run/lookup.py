"""Find a run by its id or its ticket."""

import difflib

from episodic_analysis.display.words import listing, plain, plural
from episodic_analysis.exceptions import EpisodicError
from episodic_analysis.run.run import Run
from episodic_analysis.selection.log_tables import LATEST_FIRST, LogTables

_SEARCHED = 20_000  # near matches are looked for among this many of the latest runs


def find_run(log: LogTables, key: str) -> Run:
    """Find a run by its id, else its ticket (the latest run), else a unique start of its id."""
    if not key:
        raise EpisodicError('Say which run, by its id or its ticket, as in log.run("BILL-482").')
    runs = log.runs
    starts = runs.run_id.startswith(key)
    found = runs.filter(starts | (runs.ticket == key)).to_pyarrow().sort_by(LATEST_FIRST)
    ids, tickets = found["run_id"].to_pylist(), found["ticket"].to_pylist()
    if key in ids or key in tickets or len(ids) == 1:
        index = ids.index(key) if key in ids else tickets.index(key) if key in tickets else 0
        return Run(log, ids[index], {"runs": found.slice(index, 1)})
    if ids:
        some = listing(plain(run_id, 80) for run_id in ids)
        raise EpisodicError(f"{plural(len(ids), 'run id')} start with {key!r}: {some}. Give more.")
    raise EpisodicError(f"No run has the id or ticket {key!r}{_hint(log, key)}")


def _hint(log: LogTables, key: str) -> str:
    every = log._all_runs
    elsewhere = every.filter(every.run_id.startswith(key) | (every.ticket == key))
    if elsewhere.count().execute():
        return " in this selection, though the whole log has one."
    latest = log.runs.select("ticket", *dict(LATEST_FIRST)).to_pyarrow()
    latest = latest.sort_by(LATEST_FIRST).slice(0, _SEARCHED)
    ids = latest["run_id"].to_pylist()
    if not ids:
        return ": no runs are selected."
    tickets, wanted = latest["ticket"].drop_null().unique().to_pylist(), key.lower()
    starts = {name[: len(key)].lower(): name for name in reversed(ids)}
    names = starts | {name.lower(): name for name in tickets}
    near = [name for name in [*tickets, *ids] if wanted in name.lower()][:5]
    near = near or [names[name] for name in difflib.get_close_matches(wanted, names, 5, 0.7)]
    lead = "Near matches" if near else "The latest runs"
    return f". {lead}: {', '.join(plain(name, 80) for name in near or ids[:3])}."
