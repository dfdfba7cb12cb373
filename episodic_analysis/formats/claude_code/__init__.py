"""Claude Code's transcripts and stream-json output."""
