"""Short runs in the episodic format, for tests of the analyses."""

import pandas as pd

import episodic_analysis as ea
from episodic_analysis.display.renderer import ready
from tests.logs import write


def call(tool, ms=None, error=False, **fields):
    """`error` is a message, a flag, or None where the log doesn't say."""
    return {"event": "tool_call", "tool": tool, "duration_ms": ms, "error": error, **fields}


def shell(command, **fields):
    return call("shell", args={"command": command}, **fields)


def llm(cost=None, **fields):
    return {"event": "llm_call", "cost_usd": cost, **fields}


def ceiling(cap=1):
    return {"event": "cost_ceiling", "cap_usd": cap, "spend_usd": cap}


def phase(name, *events, success=True, ends=True, **totals):
    end = [{"event": "phase_end", "success": success, **totals}] * ends
    return [{"phase": name, **event} for event in ({"event": "phase_start"}, *events, *end)]


def run(name, *steps, success=None, at="2026-05-01T12:00Z", ticket=None, **labels):
    """A run of events and phases, a second apart. It completes only if `success` is given."""
    events = [{"event": "run_start", "ticket": ticket, **labels}]
    for step in steps:
        events += step if isinstance(step, list) else [step]
    events += [{"event": "completion", "success": success}] * (success is not None)
    times = pd.date_range(at, periods=len(events), freq="s")
    return [
        {"run_id": name, "ts": time.isoformat()} | {k: v for k, v in e.items() if v is not None}
        for time, e in zip(times, events, strict=True)
    ]


def log_of_runs(folder, *runs, **options):
    path = write(folder / "log.jsonl", *(event for events in runs for event in events))
    return ea.load(path, **{"as_of": "2026-06-01", "cache": False, **options})


def values(report, *columns):
    """A report's columns as tuples (values, for one column), with None for what is unknown."""
    table = report.table[list(columns)].astype(object)
    found = [
        tuple(round(x, 9) if isinstance(x, float) else x for x in row)
        for row in table.where(table.notna(), None).itertuples(index=False)
    ]
    return found if len(columns) > 1 else [row[0] for row in found]


def marks_of(chart):
    """The rows of a chart's first layer. Altair keeps those of a lone layer on the chart."""
    chart = ready(chart)
    return (chart if len(chart.layer) == 1 else chart.layer[0]).data["values"]


def drawn(report, *fields):
    """The same of the marks in a report's chart."""
    marks = marks_of(report.chart())
    return [tuple(mark.get(field) for field in fields) for mark in marks]
