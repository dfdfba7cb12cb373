"""Codex's settings for spending less, as of 0.177."""

from episodic_analysis.readers.advice import Advice

ADVICE = Advice(
    program="Codex",
    compact="In config.toml: model_auto_compact_token_limit = {window}",
    restart="Run /compact before a break, whenever /status shows over {tokens:,} tokens in use.",
    limit_results="In config.toml: tool_output_token_limit = {tokens}",
    usual_result_limit=10_000,
    trim_start="Remove {tokens:,} tokens of AGENTS.md, skills or MCP servers.",
    cap="Have the script that starts Codex stop it once a run has spent ${usd:g}.",
    model='In config.toml: model = "{model}"',
)
