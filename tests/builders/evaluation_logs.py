"""Tiny Inspect logs and Langfuse traces. Each has one run that calls `make`, which fails."""

import json

from episodic_analysis.readers.containers import zipfile

MODEL = "claude-haiku-4-5"
HEADER = {"status": "success", "eval": {"task": "build", "task_id": "T"}, "plan": {}}


def at(second):
    return f"2026-06-01T12:00:{second:02}Z"


def model_event(second, said, given=(), calls=None, **fields):
    usage = {"input_tokens": 100, "input_tokens_cache_read": 50, "output_tokens": 10}
    message = {"role": "assistant", "content": said, "tool_calls": calls}
    output = {"model": MODEL, "choices": [{"message": message}], "usage": usage}
    times = {"timestamp": at(second), "completed": at(second + 1)}
    request = {"model": f"anthropic/{MODEL}", "input": list(given), "output": output}
    return {"event": "model", **times, **request, **fields}


def tool_event(second, **fields):
    call = {"id": f"c{second}", "function": "bash", "arguments": {"command": "make"}}
    return {"event": "tool", "timestamp": at(second), "completed": at(second + 1), **call, **fields}


def inspect_sample(id=1, epoch=1, score="I", **fields):
    pool = [{"id": "m1", "role": "user", "content": "build it"}, {"role": "assistant"}]
    events = [
        model_event(0, "", input_refs=[[0, 1]]),
        tool_event(2, error={"type": "unknown", "message": "attachment://a1"}),
        model_event(4, [{"type": "text", "text": "attachment://a2"}], input_refs=[[0, 2]]),
    ]
    return {
        "id": id,
        "epoch": epoch,
        "uuid": f"{id}-{epoch}",
        "input": "build it",
        "scores": {"match": {"value": score}},
        "events": events,
        "events_data": {"messages": pool},
        "attachments": {"a1": "no rule", "a2": "it is broken"},
        **fields,
    }


def write_eval(path, *samples, header=HEADER, header_name="header.json"):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        for sample in samples:
            name = f"samples/{sample['id']}_epoch_{sample['epoch']}.json"
            archive.writestr(name, json.dumps(sample))
        archive.writestr(header_name, json.dumps(header))
    return path


def observation(id, type, second, parent="root", **fields):
    times = {"startTime": at(second), "endTime": at(second + 1)}
    place = {"id": id, "traceId": "trace-1", "parentObservationId": parent}
    return {**place, "type": type, "name": id, **times, "usageDetails": {}, "totalCost": 0} | fields


def langfuse_download():
    usage = {"input": 100, "input_cached_tokens": 50, "output": 10, "total": 160}
    request = {"model": MODEL, "usageDetails": usage}
    prompt = json.dumps([{"role": "user", "content": "build it"}])
    failure = {"level": "ERROR", "statusMessage": "no rule"}
    observations = [
        observation("g2", "GENERATION", 4, **request, output="it is broken"),
        observation("bash", "TOOL", 2, input='{"command": "make"}', **failure),
        observation("root", "GENERATION", 0, None, endTime=at(6), traceName="builder"),
        observation("g1", "GENERATION", 0, **request, input=prompt),
    ]
    scores = [{"name": "off topic", "dataType": "NUMERIC", "value": 1}]
    trace = {"id": "trace-1", "name": "builder", "input": '"build it"', "scores": scores}
    return {"trace": trace | {"observations": observations}, "observations": observations}


EVALUATIONS = {
    "inspect-json": [HEADER | {"samples": [inspect_sample()]}],
    "langfuse": [langfuse_download()],
}
