"""A log with no more text than an archive gives without its key."""

from dataclasses import replace
from functools import cache

import ibis

from episodic_analysis.archive.storage.error_signatures import hashed_signature
from episodic_analysis.archive.storage.ibis_tables import distinct, with_mapped
from episodic_analysis.log import Log

_PROSE = ("message", "reason", "target", "extra", "snapshot")
_SENTENCE = r"\s.{12}|.{12}\s|.{81}"  # a label like this is prose, and no name


def without_text(log: Log) -> Log:
    """The whole log. An error is known by its type, its HTTP status and a hash."""

    @cache
    def table(name: str) -> ibis.Table:
        rows = log.origin.table(name)
        if name == "problems":
            return rows.mutate(message=rows.code.replace("_", " "))
        gone = {column: ibis.null("string") for column in _PROSE if column in rows.columns}
        for label in log.labels:
            if name == "runs" and rows[label].type().is_string():
                gone[label] = rows[label].re_search(_SENTENCE).ifelse(None, rows[label])
        if name == "events":
            gone["signature"] = ibis.null("string")
        rows = rows.mutate(gone) if gone else rows
        return _with_hashed_signatures(rows) if name == "errors" else rows

    origin = replace(
        log.origin,
        table=table,
        shortcut=None,
        texts=lambda events: [{} for _ in events],
        titles=lambda runs: [None] * len(runs),
        why_no_text="Text is left out.",
    )
    return replace(Log.of(origin), judged=log.judged)


def _with_hashed_signatures(errors: ibis.Table) -> ibis.Table:
    hashes = {text: hashed_signature(text, None, None) for text in distinct(errors, "signature")}
    error_type = errors.error_type.re_search(_SENTENCE).ifelse(None, errors.error_type)
    return with_mapped(errors.mutate(error_type=error_type), "signature", hashes)
