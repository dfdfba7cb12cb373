"""The report page, and running a notebook for it."""
