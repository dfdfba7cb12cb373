"""The size of a line's text, and whether a result was empty or reported an error."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import NAME, Rows, either, scatter
from episodic_analysis.readers.values import counts, each_distinct
from episodic_analysis.recording.tools.results import is_empty, reports_error
from episodic_analysis.schema import TOOL
from episodic_analysis.text.json_text import decode_json

_SIZED_TEXT = {"prompt": ("user_message",), "reply": ("llm_call",), "result": TOOL}
_LONGEST_DECODED = 4000  # bytes of an object or a list
_START_BYTES = 60


def describe_text(events: Rows) -> None:
    """Fill `text_chars`, `empty` and `reports_error` by the rules that the Recorder uses."""
    sizes = [
        np.where(events.is_in("event", *kinds), _sizes(events[name]), np.nan)
        for name, kinds in _SIZED_TEXT.items()
        if name in events
    ]
    if sizes:
        events.fill("text_chars", counts(pa.array(either(*sizes))))
    if "result" in events:
        results = events["result"]
        rows = np.flatnonzero(_may_be_faulty(results) & ~events.is_true("is_error"))
        found = each_distinct(results.take(rows), _quiet_fault, NAME)
        faults = Rows({"fault": scatter(found, rows, len(events))}, len(events))
        is_blank = faults.is_in("fault", "empty") & ~events.has("outcome")
        events.fill("empty", pc.if_else(is_blank, True, None))
        events.fill("reports_error", pc.if_else(faults.is_in("fault", "error"), True, None))


def _sizes(values: pa.Array) -> np.ndarray:
    """The length of each JSON value without its quotes. An escape counts as it is written."""
    quotes = pc.if_else(pc.starts_with(values, '"'), 2, 0)
    sizes: np.ndarray = pc.subtract(pc.utf8_length(values), quotes).to_numpy(zero_copy_only=False)
    return sizes


def _may_be_faulty(results: pa.Array) -> np.ndarray:
    """Rule out ordinary text by its two ends, which is much faster than decoding it."""
    start = pc.binary_slice(results.view(pa.binary()), 0, _START_BYTES)

    def starts_like(pattern: str) -> pa.Array:
        return pc.match_substring_regex(start, pattern)

    is_short = pc.less_equal(pc.binary_length(results), _LONGEST_DECODED)
    found = pc.and_(is_short, starts_like(r'^"?([\[{]|(\s|\\[nrt])*"?$)'))
    found = pc.or_(found, starts_like("rror|RROR|Exception|Traceback"))
    found = pc.or_(found, pc.ends_with(results, 'try again."'))
    mask: np.ndarray = found.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def _quiet_fault(text: str) -> str | None:
    result = decode_json(text)
    if is_empty(result):
        return "empty"
    return "error" if reports_error(result) else None
