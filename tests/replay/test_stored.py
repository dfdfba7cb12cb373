"""A log, its detail file and a replay that version 0.1.0 wrote still load and play."""

import shutil
from pathlib import Path

import pytest

import episodic_analysis as ea
from tests.logs import rows
from tests.replay.stored_agent import agent

STORED = Path(__file__).parent.parent / "fixtures" / "recording-0.1"
FOUND = [{"number": 7, "total": 12.5}, (3, 4)]


def test_the_log_and_its_detail_load():
    log = ea.load(STORED / "logs", strict=True)
    ((status, cost, version),) = rows(log.runs, "status", "cost_usd", "prompt_version")
    assert (status, cost, version) == ("failed", pytest.approx(2 * 0.0051), "v42")
    replies = log.run("T-1").steps().query("event == 'llm_call'")
    assert replies.reply.tolist() == ["Reply 1", "Reply 2"]
    assert set(replies.reasoning) == {"Check the order."}


@pytest.mark.parametrize("source", ["log", "saved"])
def test_it_plays_whole(source):
    ran = []
    if source == "log":
        replay = ea.load(STORED / "logs").run("T-1").replay()
    else:
        replay = ea.Replay.load(STORED / "whole.jsonl")
    with replay.player() as player:
        found, messages = agent(player, ran, restore=tuple)
    assert (found, ran, messages[-1]["content"][1]["text"]) == (FOUND, [], "Reply 2")


def test_a_cut_replay_resumes():
    ran = []
    with ea.Replay.load(STORED / "turn-2.jsonl").player() as player:
        assert agent(player, ran, restore=tuple)[0] == FOUND
    assert ran == ["model", "refund"]


def test_a_recorder_continues_the_run_and_deletes_none_of_its_detail(tmp_path):
    folder = shutil.copytree(STORED / "logs", tmp_path / "logs")
    with ea.Recorder(folder, keep_days=0).run("r1") as episode:
        episode.llm_call(model="m", cost_usd=1)
    run = ea.load(folder).run("r1")
    assert run.rows("llm_calls")["turn"].to_pylist() == [1, 2, 3]
    assert run.replay().calls[1].result == FOUND[0]
