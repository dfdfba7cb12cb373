"""GitHub Copilot CLI's `events.jsonl`, and the same events on its standard output."""
