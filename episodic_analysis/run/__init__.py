"""One run: its findings, story, steps, transcript, timeline and diff."""
