"""Transcripts and titles of Claude Code sessions: `python benchmarks/transcript.py`.

The sessions are simulated. With EPISODIC_CORPUS, one more joins real sessions together.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import episodic_analysis as ea

RESULT = "".join(f"{n}\tdef total(lines):  return round(sum(lines), {n})\n" for n in range(20))


def write(path, steps):
    """Each turn is three steps: a request, a call, and a result of 1 kB."""
    with path.open("w") as file:
        for turn in range(steps // 3):
            call = {"type": "tool_use", "id": f"t{turn}", "name": "Bash"}
            call["input"] = {"command": f"cat part{turn}.py"}
            reply = {"id": f"{path.stem}-{turn}", "model": "claude-sonnet-4-5"}
            reply["content"] = [{"type": "text", "text": f"Next I read `part{turn}.py`."}, call]
            reply["usage"] = {"input_tokens": 1000 + turn % 900 * 100, "output_tokens": 50}
            result = {"type": "tool_result", "tool_use_id": f"t{turn}", "content": RESULT}
            messages = [("assistant", reply), ("user", {"content": [result]})]
            if turn % 50 == 0:
                messages.insert(0, ("user", {"content": f"Check part {turn}."}))
            for n, (kind, message) in enumerate(messages):
                line = {"type": kind, "sessionId": path.stem, "uuid": f"{path.stem}-{turn}-{n}"}
                print(json.dumps(line | {"message": message}), file=file)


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=int, default=200_000, help="steps in the long run")
    steps = parser.parse_args().long
    with tempfile.TemporaryDirectory() as folder:
        for name, size in (("first", 30), ("short", 5_000), ("long", steps)):
            write(Path(folder, f"{name}.jsonl"), size)
        log = ea.load(folder, cache=False)
        report("30 steps, with imports", lambda: log.run("first").transcript()._repr_html_())
        report("5,000 steps as HTML", lambda: log.run("short").transcript()._repr_html_())
        report("5,000 steps as text", lambda: str(log.run("short").transcript()))
        middle = steps // 2
        report(f"around step {middle:,}", lambda: log.run("long").transcript(middle)._repr_html_())
        size = sum(path.stat().st_size for path in Path(folder).iterdir())
        report(f"titles, of {size / 1e6:.0f} MB that log none", log.titles)
        if "EPISODIC_CORPUS" in os.environ:
            write_real(real := Path(folder, "real.jsonl"), 5_000)
            log = ea.load(real, cache=False)
            name = f"{log.events.count().execute():,} real steps"
            report(f"{name} as HTML", lambda: log.run("real").transcript()._repr_html_())
            report(f"{name} as text", lambda: str(log.run("real").transcript()))


if __name__ == "__main__":
    main()
