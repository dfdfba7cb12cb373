"""A log with no more text than an archive gives without its key."""

from dataclasses import replace
from functools import cache

import ibis

from episodic_analysis.archive.storage.error_signatures import hashed_signature
from episodic_analysis.archive.storage.ibis_tables import distinct, with_mapped
from episodic_analysis.archive.storage.privacy import JSON_COLUMNS, LABEL, PROSE, READABLE_IF
from episodic_analysis.log import Log


def without_text(log: Log) -> Log:
    """The whole log. An error is known by its type, its HTTP status and a hash."""

    @cache
    def table(name: str) -> ibis.Table:
        rows = log.origin.table(name)
        if name == "problems":
            return rows.mutate(message=rows.code.replace("_", " "))
        dropped = (*PROSE, *JSON_COLUMNS, "signature") if name == "events" else PROSE
        public = {column: ibis.null("string") for column in dropped if column in rows.columns}
        patterns = dict.fromkeys(log.labels, LABEL) if name == "runs" else READABLE_IF
        for column, pattern in patterns.items():
            if column in rows.columns and rows[column].type().is_string():
                is_readable = rows[column].re_search(f"^(?:{pattern.pattern})$")
                public[column] = is_readable.ifelse(rows[column], None)
        rows = rows.mutate(public) if public else rows
        if name != "errors":
            return rows
        hashes = {text: hashed_signature(text, None, None) for text in distinct(rows, "signature")}
        return with_mapped(rows, "signature", hashes)

    origin = replace(
        log.origin,
        table=table,
        shortcut=None,
        texts=lambda events: [{} for _ in events],
        titles=lambda runs: [None] * len(runs),
        why_no_text="Text is left out.",
    )
    return replace(Log.of(origin), judged=log.judged)
