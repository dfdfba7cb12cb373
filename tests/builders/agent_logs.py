"""Tiny logs of OpenCode, Gemini CLI, Copilot CLI, Pi and `codex exec --json`.

Each `*_session` is the same run: a prompt, a `make` that exits with 2, and an answer. It has
200 input tokens, 100 read from the cache and 20 of output.
"""

import json
import sqlite3
from datetime import UTC, datetime

from tests.logs import rows

MODEL = "claude-haiku-4-5"
NOON_MS = 1780315200_000


def ms(second):
    return NOON_MS + round(second * 1000)


def iso(second):
    time = datetime.fromtimestamp(ms(second) / 1000, UTC)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def refusals(log):
    """Who refused each refused call. Only a person's refusal is an interruption."""
    refused = log.events.filter(log.events.outcome == "refused")
    return ["rule" if automatic else "person" for automatic in rows(refused, "automatic")]


def pi_header(session="pi-1", second=0):
    return {"type": "session", "id": session, "timestamp": iso(second), "cwd": "/home/ann/shop"}


def pi_message(second, role, content, **fields):
    message = {"role": role, "content": content, "timestamp": ms(second - 0.5), **fields}
    return {"type": "message", "timestamp": iso(second), "message": message}


def pi_reply(second, content, stop="stop", **usage):
    usage = {"input": 100, "cacheRead": 50, "output": 10, "cost": {"total": 0}} | usage
    return pi_message(second, "assistant", content, model=MODEL, usage=usage, stopReason=stop)


PI_CALL = {"type": "toolCall", "id": "c1", "name": "bash", "arguments": {"command": "make"}}


def pi_session(session="pi-1"):
    output = [{"type": "text", "text": "error: no rule\n\nCommand exited with code 2"}]
    return [
        pi_header(session),
        pi_message(1, "user", "build it"),
        pi_reply(2, [PI_CALL], "toolUse"),
        pi_message(3, "toolResult", output, toolCallId="c1", isError=True),
        pi_reply(4, [{"type": "text", "text": "it is broken"}]),
    ]


def gemini_header(session="gemini-1", **fields):
    return {"sessionId": session, "projectHash": "abc", "startTime": iso(0), **fields}


def gemini_message(second, kind, content, **fields):
    return {
        "id": f"g{second}",
        "timestamp": iso(second),
        "type": kind,
        "content": content,
        **fields,
    }


def gemini_reply(second, text="", **fields):
    tokens = {"input": 150, "cached": 50, "output": 6, "thoughts": 4, "tool": 0, "total": 160}
    return gemini_message(second, "gemini", text, model=MODEL, tokens=tokens) | fields


def gemini_call(response, status="success", **fields):
    result = [{"functionResponse": {"id": "c1", "response": response}}]
    call = {"id": "c1", "name": "run_shell_command", "args": {"command": "make"}}
    return call | {"result": result, "status": status, "timestamp": iso(3), **fields}


def gemini_session():
    call = gemini_call({"output": "Output: error: no rule\nExit Code: 2\nProcess Group PGID: 7"})
    return [
        gemini_header(),
        gemini_message(1, "user", [{"text": "build it"}]),
        gemini_reply(2),
        {"$set": {"lastUpdated": iso(2)}},
        gemini_reply(2, toolCalls=[call]),
        gemini_message(3, "user", call["result"]),
        gemini_reply(4, "it is broken"),
    ]


def copilot_line(second, kind, **data):
    return {
        "type": kind,
        "data": data,
        "id": f"e{second}",
        "timestamp": iso(second),
        "parentId": None,
    }


def copilot_reply(second, text="", **data):
    return copilot_line(
        second, "assistant.message", content=text, model=MODEL, outputTokens=10, **data
    )


def copilot_shutdown(second, requests):
    usage = {"inputTokens": 150, "cacheReadTokens": 50, "outputTokens": 10, "reasoningTokens": 4}
    usage = {name: count * requests for name, count in usage.items()}
    metrics = {MODEL: {"requests": {"count": requests, "cost": 3}, "usage": usage}}
    return copilot_line(second, "session.shutdown", modelMetrics=metrics)


def copilot_session():
    place = {"cwd": "/home/ann/work", "branch": "fix", "repository": "acme/shop"}
    call = {"toolCallId": "c1", "toolName": "bash", "arguments": {"command": "make"}}
    result = {"content": "error: no rule\n<shellId: 0 completed with exit code 2>"}
    return [
        copilot_line(0, "session.start", sessionId="copilot-1", context=place),
        copilot_line(1, "user.message", content="build it"),
        copilot_reply(2, toolRequests=[call]),
        copilot_line(2.5, "tool.execution_start", **call),
        copilot_line(3, "tool.execution_complete", toolCallId="c1", success=True, result=result),
        copilot_reply(4, "it is broken"),
        copilot_shutdown(5, requests=2),
    ]


def exec_item(number, kind, stage="completed", **fields):
    return {"type": f"item.{stage}", "item": {"id": f"item_{number}", "type": kind, **fields}}


def exec_session(thread="exec-1", output="error: no rule", turns=1):
    usage = {"input_tokens": 300, "cached_input_tokens": 100, "output_tokens": 20}
    command = {"command": "/bin/bash -lc make", "exit_code": None, "status": "in_progress"}
    ended = command | {"aggregated_output": output, "exit_code": 2, "status": "failed"}
    return [
        {"type": "thread.started", "thread_id": thread},
        {"type": "turn.started"},
        exec_item(0, "reasoning", text=f"turn {turns}"),
        exec_item(1, "command_execution", "started", **command),
        exec_item(1, "command_execution", **ended),
        exec_item(2, "agent_message", text="it is broken"),
        {"type": "turn.completed", "usage": {name: n * turns for name, n in usage.items()}},
    ]


OPENCODE_TOKENS = {"input": 100, "output": 6, "reasoning": 4, "cache": {"read": 50, "write": 0}}


def opencode_prompt(second, text):
    info = {"role": "user", "time": {"created": ms(second)}, "summary": {"diffs": []}}
    return {"info": info, "parts": [{"type": "text", "text": text}]}


def opencode_reply(second, *parts, tokens=OPENCODE_TOKENS, **info):
    time = {"created": ms(second), "completed": ms(second + 1)}
    info = {"role": "assistant", "time": time, "modelID": MODEL, "tokens": tokens, **info}
    finish = [{"type": "step-finish", "tokens": tokens, "cost": 0}] if tokens else []
    return {"info": info, "parts": [{"type": "step-start"}, *parts, *finish]}


def opencode_tool(tool="bash", **state):
    time = {"start": ms(2.5), "end": ms(3)}
    state = {"status": "completed", "input": {"command": "make"}, "time": time, **state}
    return {"type": "tool", "tool": tool, "callID": "c1", "state": state}


def opencode_export(*messages, session="ses_1", **info):
    about = {"id": session, "directory": "/home/ann/shop", "title": "Build", "version": "1.15.0"}
    return {"info": about | {"time": {"created": ms(0)}} | info, "messages": list(messages)}


def opencode_session(**info):
    return opencode_export(
        opencode_prompt(1, "build it"),
        opencode_reply(2, opencode_tool(output="error: no rule", metadata={"exit": 2})),
        opencode_reply(4, {"type": "text", "text": "it is broken"}),
        **info,
    )


def opencode_store(path, *exports, journal="wal"):
    """Add exports to a store, and return the open connection."""
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript(f"""
        PRAGMA journal_mode = {journal};
        PRAGMA synchronous = off;
        CREATE TABLE IF NOT EXISTS session (id, parent_id, directory, title, version, time_created);
        CREATE TABLE IF NOT EXISTS message (id, session_id, time_created, data);
        CREATE TABLE IF NOT EXISTS part (id, message_id, data);
        CREATE TABLE IF NOT EXISTS session_message (session_id, type, seq, time_created, data);
    """)
    for export in exports:
        info = export["info"]
        about = [info.get(key) for key in ("id", "parentID", "directory", "title", "version")]
        database.execute("INSERT INTO session VALUES (?, ?, ?, ?, ?, ?)", [*about, ms(0)])
        for message in export["messages"]:
            created = message["info"]["time"]["created"]
            row = [f"{info['id']}-{created}", info["id"], created, json.dumps(message["info"])]
            database.execute("INSERT INTO message VALUES (?, ?, ?, ?)", row)
            parts = [(n, row[0], json.dumps(part)) for n, part in enumerate(message["parts"])]
            database.executemany("INSERT INTO part VALUES (?, ?, ?)", parts)
    return database


SESSIONS = {
    "pi": pi_session(),
    "gemini": gemini_session(),
    "copilot": copilot_session(),
    "codex-exec": exec_session(),
    "opencode": [opencode_session()],
}
