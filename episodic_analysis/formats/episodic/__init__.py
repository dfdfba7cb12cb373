"""The episodic format, and home-grown logs that map onto it."""

from episodic_analysis.readers.records import Traits

TRAITS = Traits(
    "episodic",
    file_order=False,
    has_all_replies=False,
    logs_run_events=True,
    stable_uids=False,  # a uid is DuckDB's hash of the line, which can change with its version
)
