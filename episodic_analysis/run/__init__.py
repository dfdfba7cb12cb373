"""One run: its findings, story, timeline and diff."""
