"""Small runs to archive, and ways to look at what an archive holds."""

from datetime import UTC, datetime, timedelta

import pandas as pd
import pyarrow.parquet as pq

import episodic_analysis as ea
from tests.logs import write

KEY = bytes(range(32))
START = datetime(2026, 1, 10, 12, tzinfo=UTC)
SONNET = "claude-sonnet-4-5"


def run(name, day=0, success=False, calls=2, at=START, prompt="Fix the invoice"):
    """A run of one phase that costs $1 in all. Its nth call takes n ms, and the last one fails."""
    events = [{"event": "run_start", "ticket": f"T-{name}", "team": "billing"}]
    events.append({"event": "phase_start", "phase": "execute"})
    for n in range(1, calls + 1):
        tokens = {"input_tokens": 1000 * n, "output_tokens": 10, "duration_ms": 100 * n}
        said = {"prompt": prompt, "reply": f"reply {n}", "reasoning": f"thought {n}"}
        events.append({"event": "llm_call", "model": SONNET, **tokens, **said})
        events.append({"event": "tool_call", "tool": "read", "args": {"path": f"{n}.py"}})
        outcome = {"error": "OSError: disk 7 is gone"} if n == calls else {"is_error": False}
        events.append({"event": "tool_response", "duration_ms": n, "result": f"r{n}", **outcome})
    events.append({"event": "phase_end", "phase": "execute", "success": success, "cost_usd": 1})
    events.append({"event": "completion", "success": success})
    start = at + timedelta(days=day)
    return [
        {"run_id": name, "ts": (start + timedelta(seconds=n)).isoformat(), **event}
        for n, event in enumerate(events)
    ]


def logged(folder, name, records, **options):
    return ea.load(write(folder / "logs" / name, *records), **options)


def totals(archive):
    table = archive.trends().table
    sums = table[["runs", "events", "tool_calls", "errors", "tokens", "cost_usd"]].sum()
    return sums.round(9).to_dict()


def assert_same_trends(one, other):
    for by in (["day", "phase", "tool"], "model"):
        pd.testing.assert_frame_equal(one.trends(by).table, other.trends(by).table)


def files_of(folder):
    """Each file's bytes, by its path within the folder."""
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def decoded(folder):
    """Everything that can be read from an archive without its key."""
    tables = [pq.ParquetFile(path).read().to_pylist() for path in folder.rglob("*.parquet")]
    return repr([files_of(folder), tables])
