"""The columns of each table, in order. docs/columns.toml says what they mean.

To add a column, put its name in its table's list. Unless it is a field of `Event`, also put it
under its type in `_DERIVED`.
"""

import pyarrow as pa

from episodic_analysis.columnar import EVENT_TYPES, NAME, TIME
from episodic_analysis.schema import FIELDS, TOKENS

_RATES = """input_usd_per_token cache_read_usd_per_token cache_write_usd_per_token
    cache_write_1h_usd_per_token output_usd_per_token"""
_DERIVED = {
    NAME: "status basis content priced_as last_phase failed_phase main_model end_fault end_phase",
    TIME: "started_at ended_at",
    pa.date32(): "day",
    pa.int64(): """step response_step end_step last_repeat_step steps tool_calls tool_errors
        llm_calls unpriced_calls compactions context_tokens starting_tokens repeats polls
        conversation tokens requests request_step position""",
    pa.float64(): f"""active_ms miss_usd_per_token starting_context_usd context_growth_usd
        output_usd unattributed_usd missing_output_usd {_RATES}""",
    pa.bool_(): """cost_complete forced_draft pr_blocked counted hit_ceiling is_last pair_inferred
        trigger_inferred leaked recovered retry_worked is_duplicate unpriced is_call
        after_compaction duration_is_gap""",
}
_TYPES = EVENT_TYPES | {name: kind for kind, names in _DERIVED.items() for name in names.split()}

_PLACE = "run_id ticket step phase turn"
_TOKENS = " ".join(TOKENS)
# Every field that a log can hold is a column of `events`, except its text and the response's id.
_LOGGED = " ".join(
    name
    for name, field in FIELDS.items()
    if field.kind not in ("internal", "text") and name not in ("response_id", "snapshot")
)
_NAMES = {
    "events": f"""{_PLACE} ts event level agent agent_type {_LOGGED} signature snapshot extra
        forked_from ordinal counter started_agent file line part uid identity""",
    "runs": """run_id ticket source started_at ended_at day active_ms status ending end_fault
        end_phase end_step turns steps llm_calls tool_calls tool_errors cost_usd cost_complete
        cost_gap unpriced_calls main_model last_phase failed_phase hit_ceiling forced_draft
        pr_blocked counted file line""",
    "phases": """run_id ticket phase attempt is_last started_at ended_at duration_ms status turns
        cost_usd hit_ceiling cap_usd compactions tokens_saved step file line""",
    "tool_calls": f"""{_PLACE} tool command target piped call_id parent_call_id agent agent_type
        attempt started_at day duration_ms duration_is_gap outcome is_error refused exit_code
        http_status truncated args_hash repeats polls last_repeat_step response_step pair_inferred
        empty reports_error rejected acts text_chars file line""",
    "llm_calls": f"""{_PLACE} ts day model priced_as agent agent_type duration_ms cost_usd {_TOKENS}
        cache_write_1h_tokens context_tokens output_is_lower_bound after_compaction
        miss_usd_per_token first_token_ms abnormal_stop cache_miss_reason prompt_hash conversation
        {_RATES} file line""",
    "spend": f"""{_PLACE} ts day model agent agent_type git_branch cwd cost_usd basis is_call
        unpriced cost_gap {_TOKENS} starting_tokens starting_context_usd context_growth_usd
        output_usd unattributed_usd missing_output_usd conversation file line""",
    "context": f"""{_PLACE} ts day agent agent_type content tool command target tokens requests
        cost_usd input_tokens cache_read_tokens cache_write_tokens request_step position model
        git_branch cwd file line""",
    "flags": f"""{_PLACE} ts flag action set_by reason leaked trigger_step trigger_inferred
        file line""",
    "errors": f"""{_PLACE} ts day event level agent agent_type tool command error_type http_status
        message signature refused trigger_step recovered retry_worked is_duplicate file line""",
}
COLUMNS: dict[str, dict[str, pa.DataType]] = {
    table: {name: _TYPES[name] for name in names.split()} for table, names in _NAMES.items()
}
# With one row a run, a dictionary of names saves nothing.
COLUMNS["runs"] = {
    name: pa.string() if kind == NAME else kind for name, kind in COLUMNS["runs"].items()
}
COLUMNS["problems"] = {
    "file": pa.string(),
    "line": pa.int64(),
    "severity": pa.string(),
    "code": pa.string(),
    "message": pa.string(),
}
COLUMNS["files"] = {
    "file": pa.string(),
    "format": pa.string(),
    "lines": pa.int64(),
    "loaded": pa.int64(),
    "ignored": pa.int64(),
    "duplicate": pa.int64(),
    "rejected": pa.int64(),
}
# `spend` and `llm_calls` are stored as one table.
CHARGES = COLUMNS["spend"] | COLUMNS["llm_calls"]
