"""Claude Code's settings for spending less, as of 2.1.358."""

from episodic_analysis.readers.advice import Advice

ADVICE = Advice(
    program="Claude Code",
    compact='In settings.json: "autoCompactWindow": {window}',
    compaction_margin=33_000,
    min_compaction_tokens=67_000,
    restart="Run /compact before a break, whenever /context shows over {tokens:,} tokens.",
    long_cache='In settings.json: "promptCacheTtl": "1h"',
    short_cache='In settings.json: "promptCacheTtl": "5m", "subagentPromptCacheTtl": "5m"',
    limit_results=(
        'In settings.json: "bashOutputMaxChars": {chars}, "env":'
        ' {{"CLAUDE_CODE_FILE_READ_MAX_OUTPUT_TOKENS": "{tokens}",'
        ' "MAX_MCP_OUTPUT_TOKENS": "{tokens}"}}'
    ),
    trim_start=(
        "Run /context, and remove {tokens:,} tokens of memory files, skills, MCP servers or tools"
        " (--tools)."
    ),
    cap="claude --print --max-budget-usd {usd:g}",
    model='In settings.json: "model": "{model}"',
)
