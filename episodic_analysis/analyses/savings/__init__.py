"""Replay the recorded requests under a change, and price them again. See docs/savings.md."""
