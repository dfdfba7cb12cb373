"""The array operations that readers and tables are written in.

Most questions about a log have the form "the latest such event of this run". On rows sorted by run
that is one NumPy pass, far faster than a SQL window. A row number of -1 means "no such row".
"""

from episodic_analysis.columnar.arrow_arrays import (
    choose,
    concat,
    equal,
    joint_codes,
    named,
    null_unless,
    present,
    scatter,
    to_arrow,
    typed,
    where_present,
    whole,
)
from episodic_analysis.columnar.event_types import EVENT_TYPES, NAME, TIME
from episodic_analysis.columnar.groups import Groups
from episodic_analysis.columnar.numpy_arrays import (
    among,
    changes,
    either,
    find,
    first_seen,
    order_by,
    pick,
    spread,
    total,
)
from episodic_analysis.columnar.rows import Rows

__all__ = [
    "EVENT_TYPES",
    "NAME",
    "TIME",
    "Groups",
    "Rows",
    "among",
    "changes",
    "choose",
    "concat",
    "either",
    "equal",
    "find",
    "first_seen",
    "joint_codes",
    "named",
    "null_unless",
    "order_by",
    "pick",
    "present",
    "scatter",
    "spread",
    "to_arrow",
    "total",
    "typed",
    "where_present",
    "whole",
]
