"""The Arrow type of each column of events."""

import pyarrow as pa

from episodic_analysis.schema import FIELDS, PYTHON_TYPES

TIME = pa.timestamp("us", "UTC")
NAME = pa.dictionary(pa.int32(), pa.string())  # text with few distinct values
_ARROW = {str: NAME, int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
_MOSTLY_DISTINCT = (
    "call_id",
    "parent_call_id",
    "response_id",
    "args_hash",
    "prompt_hash",
    "span_id",
    "parent_span_id",
    "extra",
)


def _type_of(name: str) -> pa.DataType:
    if name in _MOSTLY_DISTINCT or name not in PYTHON_TYPES:
        return pa.string()
    return _ARROW[PYTHON_TYPES[name]]


EVENT_TYPES: dict[str, pa.DataType] = {name: _type_of(name) for name in FIELDS} | {
    "ts": TIME,
    "uid": pa.int64(),
    "identity": pa.int8(),
    # Columns that are added while a file is read.
    "file": NAME,
    "run_file": NAME,  # where a run without a logged id began
    "source": NAME,  # the format
    "signature": NAME,
    "unused": NAME,  # the line's unknown keys
    "part": pa.int32(),  # which of its line's events this is
    "position": pa.int64(),
    "counts_line": pa.bool_(),  # this event stands for its line when lines are counted
    "made_up_id": pa.bool_(),
}
