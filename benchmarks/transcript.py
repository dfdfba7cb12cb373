"""Transcripts and titles: `python -m benchmarks.transcript`.

The sessions are simulated, in three formats. With EPISODIC_CORPUS, one more joins real Claude Code
sessions together, and titles are read from 1 GB of them.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import episodic_analysis as ea
from benchmarks import workloads

RESULT = "".join(f"{n}\tdef total(lines):  return round(sum(lines), {n})\n" for n in range(20))


def claude_code(name, turn, prompt, reply, args):
    call = {"type": "tool_use", "id": f"t{turn}", "name": "Bash", "input": args}
    request = {"id": f"{name}-{turn}", "model": "claude-sonnet-4-5"}
    request["content"] = [{"type": "text", "text": reply}, call]
    request["usage"] = {"input_tokens": 1000 + turn % 900 * 100, "output_tokens": 50}
    result = {"type": "tool_result", "tool_use_id": f"t{turn}", "content": RESULT}
    messages = [("user", {"content": prompt})] if prompt else []
    messages += [("assistant", request), ("user", {"content": [result]})]
    for n, (kind, message) in enumerate(messages):
        yield {"type": kind, "sessionId": name, "uuid": f"{name}-{turn}-{n}", "message": message}


def codex(name, turn, prompt, reply, args):
    lines = [] if turn else [("session_meta", {"id": name, "cwd": "/work"})]
    if prompt:
        lines.append(("turn_context", {"model": "gpt-5", "turn_id": f"{name}-{turn}"}))
        lines.append(("event_msg", {"type": "user_message", "message": prompt}))
    said = [{"type": "output_text", "text": reply}]
    call = {"type": "function_call", "name": "shell", "arguments": json.dumps(args)}
    result = {"type": "function_call_output", "output": RESULT}
    last = {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
    total = {kind: tokens * (turn + 1) for kind, tokens in last.items()}
    usage = {"last_token_usage": last, "total_token_usage": total}
    lines += [
        ("response_item", {"type": "message", "role": "assistant", "content": said}),
        ("response_item", call | {"call_id": f"{name}-{turn}"}),
        ("event_msg", {"type": "token_count", "info": usage}),
        ("response_item", result | {"call_id": f"{name}-{turn}"}),
    ]
    for kind, payload in lines:
        yield {"type": kind, "payload": payload}


def pi(name, turn, prompt, reply, args):
    if not turn:
        yield {"type": "session", "id": name, "cwd": "/work"}
    call = {"type": "toolCall", "id": f"t{turn}", "name": "bash", "arguments": args}
    usage = {"input": 1000, "output": 50, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0.01}}
    messages = [{"role": "user", "content": prompt}] if prompt else []
    messages += [
        {"role": "assistant", "content": [{"type": "text", "text": reply}, call], "usage": usage},
        {"role": "toolResult", "toolCallId": f"t{turn}", "content": RESULT},
    ]
    for message in messages:
        yield {"type": "message", "message": message | {"timestamp": 1780315200_000 + turn}}


def write(path, steps, format):
    """Each turn is three steps: a request, a call, and a result of 1 kB."""
    with path.open("w") as file:
        for turn in range(steps // 3):
            prompt = None if turn % 50 else f"Check part {turn}."
            reply, args = f"Next I read `part{turn}.py`.", {"command": f"cat part{turn}.py"}
            for line in format(path.stem, turn, prompt, reply, args):
                print(json.dumps(line), file=file)


def write_real(path, steps):
    """Join the corpus's sessions, longest first, and stop after about this many steps."""
    team = ea.load(Path(os.environ["EPISODIC_CORPUS"], "claude-code/team"), cache=False)
    events = team.events.filter(team.events.agent.isnull()).select("run_id", "file", "line")
    events = events.to_pandas()
    with path.open("w") as file:
        for name in events["file"].value_counts().index:
            lines = sorted(events.loc[events["file"] == name, "line"])[:steps]
            source = Path(os.environ["EPISODIC_CORPUS"], "claude-code/team", name)
            for line in source.read_bytes().splitlines()[: lines[-1]]:
                print(json.dumps(json.loads(line) | {"sessionId": path.stem}), file=file)
            if not (steps := steps - len(lines)):
                return


def report(name, action):
    wall, cpu = time.perf_counter(), time.process_time()
    action()
    print(f"{name}: {time.perf_counter() - wall:.2f} s, {time.process_time() - cpu:.2f} s of CPU")


def simulated(folder, format, steps):
    name = format.__name__
    for run, size in (("first", 30), ("short", 5_000), ("long", steps)):
        write(folder / f"{run}.jsonl", size, format)
    short, long = (ea.load(folder / f"{run}.jsonl", cache=False) for run in ("short", "long"))
    first = ea.load(folder / "first.jsonl", cache=False)
    report(f"{name}, 30 steps", lambda: first.run("first").transcript()._repr_html_())
    report(f"{name}, 5,000 steps as HTML", lambda: short.run("short").transcript()._repr_html_())
    report(f"{name}, 5,000 steps as text", lambda: str(short.run("short").transcript()))
    step = steps * 9 // 10
    report(f"{name}, around {step:,}", lambda: long.run("long").transcript(step)._repr_html_())


def real(folder, megabytes):
    write_real(folder / "real.jsonl", 5_000)
    log = ea.load(folder / "real.jsonl", cache=False)
    name = f"{log.events.count().execute():,} real steps"
    report(f"{name} as HTML", lambda: log.run("real").transcript()._repr_html_())
    report(f"{name} as text", lambda: str(log.run("real").transcript()))
    log = ea.load(workloads.real(megabytes, "claude-code/team", "claude-code/projects"))
    costs = ea.cost_breakdown(log, by="run_id")
    report(f"a report's titles, in {megabytes:,} MB", lambda: repr(costs))
    report(f"all {log.runs.count().execute():,} titles", log.titles)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=int, default=200_000, help="steps in the long run")
    parser.add_argument("--megabytes", type=int, default=1000, help="of logs to read titles from")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for format in (claude_code, codex, pi):
            simulated(Path(folder), format, options.long)
        if "EPISODIC_CORPUS" in os.environ:
            real(Path(folder), options.megabytes)


if __name__ == "__main__":
    main()
