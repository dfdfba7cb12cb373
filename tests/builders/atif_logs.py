"""Tiny ATIF trajectories and Harbor trials."""

import json

from tests.builders.agent_logs import MODEL, iso

SESSION = "0199-session-1"


def step(second, source, message="", **fields):
    return {"timestamp": iso(second), "source": source, "message": message, **fields}


def reply(second, message="done", cost=0.25, **fields):
    metrics = {"prompt_tokens": 150, "cached_tokens": 50, "completion_tokens": 10, "cost_usd": cost}
    return step(second, "agent", message, **{"metrics": metrics} | fields)


def calling(second, *results, tools=("bash",), **fields):
    calls = [
        {"tool_call_id": f"c{n}", "function_name": tool, "arguments": {"command": "make"}}
        for n, tool in enumerate(tools)
    ]
    return reply(second, "on it", tool_calls=calls, observation={"results": results}, **fields)


def trajectory(*steps, session=SESSION, producer="toy", **fields):
    failure = {"source_call_id": "c0", "content": "no rule", "extra": {"is_error": True}}
    steps = steps or (step(0, "user", "build it"), calling(1, failure), reply(2))
    return {
        "schema_version": "ATIF-v1.7",
        "session_id": session,
        "agent": {"name": producer, "version": "1", "model_name": MODEL},
        "steps": [{"step_id": n, **one} for n, one in enumerate(steps, start=1)],
        **fields,
    }


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document, indent=2))
    return path


def save_trial(folder, document, rewards, **fields):
    result = {"task_name": folder.name.partition("__")[0], "trial_name": folder.name}
    result |= {"task_checksum": "0", "verifier_result": rewards and {"rewards": rewards}}
    save(folder / "result.json", result | fields)
    if document:
        save(folder / "agent" / "trajectory.json", document)
