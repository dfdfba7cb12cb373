"""The tables of selected runs, their totals, and one run's rows. `Log` and `Run` build on these."""
