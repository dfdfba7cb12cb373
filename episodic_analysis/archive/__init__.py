"""Long-term storage of runs: Parquet files by day, under a retention policy."""
