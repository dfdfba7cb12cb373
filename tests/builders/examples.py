"""A small valid file in every format, as bytes, for the tests that damage or grow them."""

import json

from tests.builders.agent_logs import SESSIONS
from tests.builders.atif_logs import trajectory
from tests.builders.evaluation_logs import EVALUATIONS

NOON = 1780315200


def episodic(run_id, start=NOON):
    steps = [
        {"event": "run_start", "ticket": "T-1", "team": "billing"},
        {"event": "phase_start", "phase": "refine"},
        {
            "event": "llm_call",
            "model": "claude-haiku-4-5",
            "input_tokens": 100,
            "output_tokens": 10,
        },
        {"event": "tool_call", "tool": "bash", "call_id": f"c{start}", "args": {"command": "make"}},
        {"event": "tool_response", "call_id": f"c{start}", "error": "exit 2", "result": "no"},
        {"event": "policy_flags_snapshot", "mutation": {"flag": "a"}, "snapshot": {"a": True}},
        {"event": "cost_ceiling", "spend_usd": 1, "cap_usd": 1},
        {"event": "error", "message": "gave up", "trigger_step": 4},
        {"event": "phase_end", "success": True, "cost_usd": 1.5},
    ]
    identity = {"run_id": run_id} if run_id else {}
    return [{"ts": start + n + 0.5, **identity, **step} for n, step in enumerate(steps)]


def _transcript(session, stream=False):
    def line(n, role, content, **message):
        message |= {"role": role, "content": content}
        if stream:
            return {
                "type": role,
                "session_id": session,
                "parent_tool_use_id": None,
                "message": message,
            }
        ids = {"uuid": f"u{n}", "sessionId": session, "requestId": f"r{n}"}
        return {"type": role, **ids, "timestamp": f"2026-06-01T12:00:0{n}Z", "message": message}

    reply = {"model": "claude-haiku-4-5", "usage": {"input_tokens": 100, "output_tokens": 10}}
    use = {"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "make"}}
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "no", "is_error": True}
    return [
        line(0, "user", "build it"),
        line(1, "assistant", [{"type": "text", "text": "on it"}], id="m1", **reply),
        line(1, "assistant", [use], id="m1", **reply),
        line(2, "user", [result]),
        line(3, "assistant", [], id=f"m-{session}", stop_reason="end_turn", **reply),
    ]


def _stream():
    usage = {"claude-haiku-4-5": {"inputTokens": 210, "outputTokens": 100, "costUSD": 0.5}}
    result = {"type": "result", "subtype": "success", "total_cost_usd": 0.5, "modelUsage": usage}
    init = {"type": "system", "subtype": "init", "session_id": "s3"}
    return [init, *_transcript("s3", stream=True), result | {"session_id": "s3", "duration_ms": 10}]


def _codex():
    usage = {"input_tokens": 100, "cached_input_tokens": 10, "output_tokens": 10}
    info = {"total_token_usage": usage, "last_token_usage": usage}
    call = {"name": "exec_command", "call_id": "c", "arguments": '{"cmd": "make"}'}
    payloads = [
        ("session_meta", {"id": "thread"}),
        ("turn_context", {"model": "gpt-5"}),
        ("response_item", {"type": "function_call", **call}),
        (
            "response_item",
            {"type": "function_call_output", "call_id": "c", "output": "Exit code: 2"},
        ),
        ("event_msg", {"type": "token_count", "info": info}),
    ]
    return [{"timestamp": "2026-06-01T12:00:00Z", "type": t, "payload": p} for t, p in payloads]


def _otlp():
    def export(id, parent, operation):
        attributes = [
            {"key": "gen_ai.operation.name", "value": {"stringValue": operation}},
            {"key": "gen_ai.usage.input_tokens", "value": {"intValue": "100"}},
        ]
        times = {"startTimeUnixNano": f"{NOON}000000000", "endTimeUnixNano": f"{NOON}250000000"}
        span = {
            "traceId": "ab" * 16,
            "spanId": id * 16,
            "parentSpanId": parent * 16,
            "name": operation,
        }
        return {
            "resourceSpans": [
                {"scopeSpans": [{"spans": [span | times | {"attributes": attributes}]}]}
            ]
        }

    return [
        export("2", "1", "chat"),
        export("3", "1", "execute_tool"),
        export("1", "", "invoke_agent"),
    ]


def _chat():
    call = {"id": "c", "type": "function", "function": {"name": "book", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "book it"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Error: full"},
    ]
    return [{"task_id": n, "reward": n % 2, "messages": messages} for n in (10, 11)]


RECORDS = {
    "episodic": episodic("parent") + episodic("other"),
    "subagent": [step | {"parent_run_id": "parent"} for step in episodic("child", NOON + 2)],
    "without-ids": episodic(None) + episodic(None, NOON + 60),
    "transcript": _transcript("s1"),
    "resumed": _transcript("s2"),
    "stream": _stream(),
    "codex": _codex(),
    "otlp": _otlp(),
    "chat": _chat(),
    "atif": [trajectory(final_metrics={"total_prompt_tokens": 400, "total_cost_usd": 1})],
    **SESSIONS,
    **EVALUATIONS,
}
RUNS = 19  # how many `RECORDS` holds
EXAMPLES = {
    name: "".join(json.dumps(record) + "\n" for record in records).encode()
    for name, records in RECORDS.items()
} | {"array": json.dumps(episodic("array"), indent=1).encode()}
