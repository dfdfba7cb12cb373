"""What is in the logs, but in none of the figures?"""

from collections import Counter

from episodic_analysis.analyses.frames import fetch
from episodic_analysis.display.report import Report
from episodic_analysis.display.words import commonest, count, plural
from episodic_analysis.log import Log

_LINE_COUNTS = ("loaded", "ignored", "duplicate", "rejected")
_TALLIES = {
    "unused": "Fields that no figure uses",
    "event": "Unknown events, kept as steps",
    "uncharged": "Events whose cost is in no total",
}
_LISTED = 10


def unread(log: Log) -> Report:
    """Account for every line and every model call. One row a problem, of the first few."""
    files, problems, spend = log.files, log.problems, log.spend
    sums = {name: files[name].sum().fill_null(0) for name in ("lines", *_LINE_COUNTS)}
    (total,) = files.aggregate(files=files.count(), **sums).to_pyarrow().to_pylist()
    counts = ", ".join(f"{count(total[kind])} {kind}" for kind in _LINE_COUNTS)
    headline = f"{plural(total['lines'], 'line')} in {plural(total['files'], 'file')}: {counts}."
    first = problems.order_by("severity", "file", "line", "message").limit(_LISTED)
    table = fetch(first.select("file", "line", problem="message"))
    if len(table):
        found = problems.count().execute() if len(table) == _LISTED else len(table)
        headline += f" {plural(found, 'problem')} in the input."
    unpriced = spend.filter(spend.unpriced).group_by("model").aggregate(calls=lambda t: t.count())
    models = {r["model"] or "no model": r["calls"] for r in unpriced.to_pyarrow().to_pylist()}
    kinds = {"Model calls with no price, and in no dollar figure": Counter(models)}
    kinds |= {words: log.origin.tallies.get(kind, Counter()) for kind, words in _TALLIES.items()}
    notes = [f"{words}: {commonest(counts, _LISTED)}." for words, counts in kinds.items() if counts]
    return Report("What was not read", table, headline, notes)
