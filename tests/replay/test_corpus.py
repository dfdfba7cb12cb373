"""Real runs, extracted, saved, loaded and played."""

import re
import shutil
from collections import Counter
from contextlib import suppress

import pytest

import episodic_analysis as ea
from episodic_analysis.schema import TOKENS
from tests.logs import assert_same_tables, rows

CALLS = ("run_id", "tool", "command", "is_error", "truncated", "duration_ms")


def play(replay):
    """Make each agent's calls as recorded. Return how many were played, or the gap that was met."""
    played = 0
    for agent in replay.agents:
        player = replay.player(agent=agent)
        for call in replay.calls:
            if call.agent == agent and call.tool:
                try:
                    with suppress(ea.RecordedError):
                        assert player.call(call.tool, call.args) == call.result
                except ea.ReplayMismatch as mismatch:
                    return call.gap if mismatch.step == call.step and call.gap else str(mismatch)
                played += 1
        player.assert_finished()
    return played


def check_messages(replay):
    """Both APIs want each call answered straight away, under an id of its own."""
    waiting, ids = [], []
    for message in replay.messages("anthropic"):
        blocks = message["content"]
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        ids += waiting
    assert waiting == []
    assert len(set(ids)) == len(ids)
    assert all(re.fullmatch(r"[\w-]{1,40}", id) for id in ids)
    assert [m["tool_call_id"] for m in replay.messages("openai") if m["role"] == "tool"] == ids


def round_trip(log, folder):
    outcomes = []
    for number, run_id in enumerate(rows(log.runs, "run_id")):
        replay = ea.Replay.load(log.run(run_id).replay().save(folder / f"{number}.jsonl"))
        outcomes.append(play(replay))
        if isinstance(outcomes[-1], int):
            check_messages(replay)
        else:
            assert outcomes[-1] in [call.gap for call in replay.gaps]
    saved = ea.load(folder, strict=True)
    # Agents that act in the same instant may merge in another order.
    assert Counter(rows(saved.tool_calls, *CALLS)) == Counter(rows(log.tool_calls, *CALLS))
    for column in ("cost_usd", *TOKENS):
        ours, theirs = (x.spend[column].sum().fill_null(0).execute() for x in (saved, log))
        assert ours == pytest.approx(theirs), column
    agents = [x.events.select("run_id", "agent").distinct().count().execute() for x in (saved, log)]
    assert agents[0] == agents[1]
    facts = ("run_id", "llm_calls", "cost_complete")
    assert rows(saved.runs, *facts) == rows(log.runs, *facts)
    return outcomes


def test_every_kata_plays_to_its_end(corpus, tmp_path):
    outcomes = round_trip(ea.load(corpus / "claude-code/katas"), tmp_path)
    assert Counter(map(type, outcomes)) == {int: 78}
    assert sum(outcomes) == 1314


@pytest.mark.parametrize("folder", ["claude-code/one-run-twice", "codex/sregym", "otlp"])
def test_a_replay_beside_its_log_adds_nothing_and_differs_in_nothing(corpus, tmp_path, folder):
    logs = shutil.copytree(corpus / folder, tmp_path / "logs")
    log = ea.load(logs)
    run = log.run(log.runs.order_by(["tool_calls", "run_id"]).run_id.to_list()[-1])
    saved = run.replay().save(logs / "0.jsonl")
    assert_same_tables(ea.load(logs), log, ("runs", "spend", "tool_calls"))
    assert set(run.diff(ea.load(saved).run(run.id)).table.change) == {"same"}


@pytest.mark.parametrize(
    "folder",
    [
        *("claude-code/projects", "claude-code/github-bench", "claude-code/one-run-twice"),
        *("codex", "otlp", "chat"),
    ],
)
def test_other_formats(corpus, tmp_path, folder):
    log = ea.load(corpus / folder)
    busiest = log.runs.order_by(["tool_calls", "run_id"]).run_id.to_pyarrow().to_pylist()[-4:]
    outcomes = round_trip(log.where(run_id=busiest), tmp_path)
    assert any(isinstance(played, int) and played > 0 for played in outcomes)
