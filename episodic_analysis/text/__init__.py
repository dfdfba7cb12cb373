"""Short, safe facts from a log's text. No dataframe library, because the Recorder uses this."""
