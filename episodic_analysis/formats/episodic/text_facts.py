"""The size of a line's text, and whether a result was empty or reported an error."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from episodic_analysis.columnar import NAME, Rows, either
from episodic_analysis.readers.values import counts, each_distinct
from episodic_analysis.recording.tools.results import is_empty, reports_error
from episodic_analysis.schema import TOOL
from episodic_analysis.text.json_text import decode_json

_SIZED_TEXT = {"prompt": ("user_message",), "reply": ("llm_call",), "result": TOOL}
_LONGEST_DECODED = 4000  # bytes; of a longer result, only the start of its text is looked at
_START_CHARS = 200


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
        results = pc.if_else(events.is_true("is_error"), None, events["result"])
        is_long = pc.greater(pc.binary_length(results), _LONGEST_DECODED)
        start = pc.utf8_slice_codeunits(pc.if_else(is_long, results, None), 0, _START_CHARS)
        results = pc.coalesce(pc.utf8_ltrim(start, '"'), results)
        faults = Rows({"fault": each_distinct(results, _quiet_fault, NAME)}, len(events))
        is_blank = faults.is_in("fault", "empty") & ~events.has("outcome")
        events.fill("empty", pc.if_else(is_blank, True, None))
        events.fill("reports_error", pc.if_else(faults.is_in("fault", "error"), True, None))


def _sizes(values: pa.Array) -> np.ndarray:
    """The length of each JSON value without its quotes. An escape counts as it is written."""
    quotes = pc.if_else(pc.starts_with(values, '"'), 2, 0)
    sizes: np.ndarray = pc.subtract(pc.utf8_length(values), quotes).to_numpy(zero_copy_only=False)
    return sizes


def _quiet_fault(text: str) -> str | None:
    result = decode_json(text)
    if is_empty(result):
        return "empty"
    return "error" if reports_error(result) else None
