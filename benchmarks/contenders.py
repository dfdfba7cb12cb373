"""One contender on one folder, in a process of its own: `python -m benchmarks.contenders NAME DIR`.

Each does its imports, and returns the work to time. That work returns the answer to compare.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

PEERS = Path(os.environ.get("EPISODIC_BENCH_DIR", Path(__file__).parent / ".work")) / "peers"
TOKENS = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
ANALYSES = (
    "failure_causes", "interruptions", "phase_health", "tool_performance", "cost_breakdown",
    "cost_ceilings", "policy_flags", "recurring_errors", "pass_rates", "early_warning",
    "unusual_runs", "savings_plan", "ceiling_what_if", "cache_misses",
)  # fmt: skip


def ours():
    """The package, with what it would otherwise import on first use."""
    import genai_prices.data_snapshot
    import ibis.backends.duckdb  # noqa: F401

    import episodic_analysis as ea
    import episodic_analysis.formats.episodic.reader

    genai_prices.data_snapshot.get_snapshot()
    for name in ("load", "compare", "Run", "Replay", *ANALYSES):
        getattr(ea, name)
    return ea


def dashboard(phases, tools, costs, ceilings):
    """The dashboard's five answers, from tables with our column names."""
    phases, costs = phases.set_index("phase"), costs.set_index("phase")
    tools = tools.set_index("tool")
    return {
        "failures by phase": phases["failed"].to_dict(),
        "p95 turns by phase": phases["turns_p95"].to_dict(),
        "p95 ms by tool": tools["p95_ms"].to_dict(),
        "cost a ticket by phase": costs["cost_per_ticket"].to_dict(),
        "tickets capped before output": int(ceilings),
    }


def our_dashboard(folder):
    ea = ours()

    def work():
        log = ea.load(folder)
        return dashboard(
            ea.phase_health(log).table,
            ea.tool_performance(log, by="tool").table,
            ea.cost_breakdown(log, by="phase").table,
            ea.cost_ceilings(log).table["before_output"].sum(),
        )

    return work


def pandas_dashboard(folder):
    import pandas as pd

    def work():
        files = sorted(folder.glob("*.jsonl"))
        events = pd.concat(pd.read_json(file, lines=True, dtype={"run_id": str}) for file in files)
        ticket = events[events.event == "run_start"].set_index("run_id").ticket
        ends = events[events.event == "phase_end"]
        ends = ends.assign(failed=ends.success == 0, ticket=ends.run_id.map(ticket))
        by_phase = ends.groupby("phase")
        phases = by_phase.agg(failed=("failed", "sum"), cost=("cost_usd", "sum"))
        phases["turns_p95"] = by_phase.turns.quantile(0.95)
        phases["cost_per_ticket"] = phases.cost / by_phase.ticket.nunique()
        tools = events[events.event == "tool_call"].groupby("tool").duration_ms.quantile(0.95)
        capped = events.run_id[events.event == "cost_ceiling"]
        produced = ends.run_id[(ends.phase == "execute") & ~ends.failed]
        tickets = capped[~capped.isin(produced)].map(ticket).nunique()
        phases = phases.reset_index()
        return dashboard(phases, tools.reset_index(name="p95_ms"), phases, tickets)

    return work


def duckdb_dashboard(folder):
    import duckdb
    import pandas  # noqa: F401

    def work():
        sql = duckdb.connect(config={"preserve_insertion_order": False}).execute
        sql("SET enable_progress_bar = false")
        sql(f"""CREATE TABLE events AS FROM read_json('{folder}/*.jsonl', format='nd', columns={{
            run_id: 'TEXT', ticket: 'TEXT', event: 'TEXT', phase: 'TEXT', tool: 'TEXT',
            success: 'BOOL', turns: 'INT', cost_usd: 'DOUBLE', duration_ms: 'DOUBLE'}})
            WHERE event IN ('run_start', 'phase_end', 'tool_call', 'cost_ceiling')""")
        sql("CREATE VIEW runs AS SELECT run_id, ticket FROM events WHERE event = 'run_start'")
        phases = sql("""SELECT phase, count_if(NOT success)::INT AS failed,
            quantile_cont(turns, 0.95) AS turns_p95,
            sum(cost_usd) / count(DISTINCT runs.ticket) AS cost_per_ticket
            FROM events JOIN runs USING (run_id) WHERE event = 'phase_end' GROUP BY phase""").df()
        tools = sql("""SELECT tool, quantile_cont(duration_ms, 0.95) AS p95_ms
            FROM events WHERE event = 'tool_call' GROUP BY tool""").df()
        tickets = sql("""SELECT count(DISTINCT ticket) FROM runs
            WHERE run_id IN (SELECT run_id FROM events WHERE event = 'cost_ceiling')
            AND run_id NOT IN (SELECT run_id FROM events
                WHERE event = 'phase_end' AND phase = 'execute' AND success)""").fetchone()[0]
        return dashboard(phases, tools, phases, tickets)

    return work


def our_daily_cost(folder):
    """The whole command, imports included, as with ccusage."""
    episodic = Path(sys.executable).with_name("episodic")
    command = [episodic, "analyze", "cost_breakdown", folder, "--by", "day", "--json"]

    def work():
        days = json.loads(subprocess.check_output(command))["rows"]
        return {row["day"][:10]: {name: row[name] or 0 for name in TOKENS} for row in days}

    return work


def ccusage_daily_cost(folder):
    command = [PEERS / "node_modules/.bin/ccusage", "claude", "daily", "--offline", "--json"]
    theirs = ["inputTokens", "cacheReadTokens", "cacheCreationTokens", "outputTokens"]

    def work():
        settings = os.environ | {"CLAUDE_CONFIG_DIR": str(folder), "TZ": "UTC"}
        days = json.loads(subprocess.check_output(command, env=settings))["daily"]
        return {
            day["date"]: {ours: day[name] for ours, name in zip(TOKENS, theirs, strict=True)}
            for day in days
        }

    return work


def our_transcripts(folder):
    ea = ours()

    def work():
        log = ea.load(folder)
        calls = log.runs.tool_calls.to_list()
        return {"runs": len(calls), "tool calls": sum(calls)}

    return work


def scout_transcripts(folder):
    import asyncio

    from inspect_scout.sources import claude_code

    async def count():
        runs = calls = 0
        for project in sorted((folder / "projects").iterdir()):
            async for transcript in claude_code(path=project):
                runs += 1
                calls += len({event.id for event in transcript.events if event.event == "tool"})
        return {"runs": runs, "tool calls": calls}

    return lambda: asyncio.run(count())


def inspect_frames(folder):
    import pandas  # noqa: F401
    from inspect_ai.analysis import events_df, samples_df

    def work():
        samples, events = samples_df(folder, quiet=True), events_df(folder, quiet=True)
        return {"runs": len(samples), "tool calls": int(events["event"].eq("tool").sum())}

    return work


def our_load(folder):
    ea = ours()
    return lambda: {"events": int(ea.load(folder).runs.steps.sum().execute())}


def our_functions(folder):
    """The answer is the seconds that each took, the first time and with its display."""
    ea = ours()
    ea.tool_performance(ea.sample()).chart().to_dict()

    def work():
        seconds = {}

        def timed(name, function, *arguments):
            began = time.perf_counter()
            result = function(*arguments)
            seconds[name] = time.perf_counter() - began
            return result

        timed("first load", ea.load, folder)
        log = timed("cached load", ea.load, folder)
        timed("the log's display", repr, log)
        for name in ANALYSES:
            timed(name, lambda name=name: repr(getattr(ea, name)(log)))
        timed("cost_breakdown by target", lambda: repr(ea.cost_breakdown(log, by="target")))
        middle = log.runs.started_at.to_pandas().median()
        timed("compare", ea.compare, log.between(end=middle), log.between(start=middle))
        longest = log.runs.order_by(log.runs.steps.desc(), "run_id").run_id.first().execute()
        timed("a run's display", lambda: repr(log.run(longest)))
        timed("a run's timeline", lambda: log.run(longest).chart())
        timed("a run's replay", lambda: log.run(longest).replay())
        return seconds

    return work


if __name__ == "__main__":
    work = globals()[sys.argv[1]](Path(sys.argv[2]))
    began = time.perf_counter()
    answer = work()
    print(json.dumps({"seconds": time.perf_counter() - began, "answer": answer}, default=float))
