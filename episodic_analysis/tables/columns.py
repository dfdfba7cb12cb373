"""The columns of each table, in order. docs/tables.md says what they mean."""

import pyarrow as pa

from episodic_analysis.columnar import EVENT_TYPES, NAME, TIME
from episodic_analysis.schema import FIELDS, TOKENS

_TYPES: dict[str, pa.DataType] = {
    **EVENT_TYPES,
    **dict.fromkeys(
        (
            "status",
            "basis",
            "priced_as",
            "last_phase",
            "failed_phase",
            "main_model",
            "end_fault",
            "end_phase",
        ),
        NAME,
    ),
    **dict.fromkeys(
        (
            *("step", "response_step", "steps", "tool_calls", "tool_errors", "llm_calls"),
            *("unpriced_calls", "compactions", "context_tokens", "starting_tokens"),
            *("repeats", "polls", "last_repeat_step", "end_step"),
        ),
        pa.int64(),
    ),
    **dict.fromkeys(
        (
            *("cost_complete", "forced_draft", "pr_blocked", "counted", "hit_ceiling", "is_last"),
            *("pair_inferred", "trigger_inferred", "leaked", "recovered", "unpriced", "is_call"),
            *("after_compaction", "duration_is_gap", "retry_worked", "is_duplicate"),
        ),
        pa.bool_(),
    ),
    **dict.fromkeys(
        (
            *("active_ms", "miss_usd_per_token", "missing_output_usd"),
            *("starting_context_usd", "context_growth_usd", "output_usd", "unattributed_usd"),
        ),
        pa.float64(),
    ),
    **{"started_at": TIME, "ended_at": TIME, "day": pa.date32()},
}
_PLACE = "run_id ticket step phase turn"
_TOKENS = " ".join(TOKENS)
_PLACED = {*_PLACE.split(), "response_id", "ts", "event", "level", "snapshot"}
_TYPED = " ".join(
    name
    for name, field in FIELDS.items()
    if field.kind not in ("internal", "text") and name not in _PLACED
)
_COLUMNS = {
    "events": f"""{_PLACE} ts event level agent agent_type {_TYPED} signature snapshot extra
        forked_from ordinal file line part uid identity""",
    "runs": """run_id ticket source started_at ended_at day active_ms status ending
        end_fault end_phase end_step turns steps
        llm_calls tool_calls tool_errors cost_usd cost_complete cost_gap unpriced_calls main_model
        last_phase failed_phase hit_ceiling forced_draft pr_blocked counted file line""",
    "phases": """run_id ticket phase attempt is_last started_at ended_at duration_ms status turns
        cost_usd hit_ceiling cap_usd compactions tokens_saved step file line""",
    "tool_calls": f"""{_PLACE} tool command target piped call_id parent_call_id agent
        agent_type attempt
        started_at day duration_ms duration_is_gap outcome is_error refused exit_code http_status
        truncated args_hash repeats polls last_repeat_step response_step pair_inferred file line""",
    "llm_calls": f"""{_PLACE} ts day model priced_as agent agent_type duration_ms cost_usd {_TOKENS}
        cache_write_1h_tokens context_tokens output_is_lower_bound after_compaction
        miss_usd_per_token first_token_ms abnormal_stop prompt_hash file line""",
    "spend": f"""{_PLACE} ts day model agent agent_type git_branch cwd cost_usd basis is_call
        unpriced cost_gap {_TOKENS}
        starting_tokens starting_context_usd context_growth_usd output_usd unattributed_usd
        missing_output_usd
        file line""",
    "flags": f"""{_PLACE} ts flag action set_by reason leaked trigger_step trigger_inferred
        file line""",
    "errors": f"""{_PLACE} ts day event level agent agent_type tool command error_type
        http_status message signature refused trigger_step recovered
        retry_worked is_duplicate file line""",
}
COLUMNS = {table: {n: _TYPES[n] for n in names.split()} for table, names in _COLUMNS.items()}
COLUMNS["runs"] = {n: pa.string() if kind == NAME else kind for n, kind in COLUMNS["runs"].items()}
COLUMNS["problems"] = {
    name: pa.int64() if name == "line" else pa.string()
    for name in ("file", "line", "severity", "code", "message")
}
COLUMNS["files"] = {
    **dict.fromkeys(("file", "format"), pa.string()),
    **dict.fromkeys(("lines", "loaded", "ignored", "duplicate", "rejected"), pa.int64()),
}
CHARGES = COLUMNS["spend"] | COLUMNS["llm_calls"]
