"""The selected runs' tables, and the queries that a log, a run and the analyses share."""
