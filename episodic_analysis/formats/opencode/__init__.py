"""OpenCode: its exported sessions, and its SQLite store."""
