"""Paste the savings plan's settings into the real programs, and see what they then send."""

import json

import pytest

from conformance.claude_program import ClaudeCode
from conformance.claude_server import Call, ClaudeServer, Reply
from conformance.codex_server import CodexServer
from conformance.test_codex import Codex
from episodic_analysis.formats.claude_code.advice import ADVICE as CLAUDE
from episodic_analysis.formats.codex.advice import ADVICE as CODEX

LONG_OUTPUT = "seq 100000 103500"  # 24,500 characters


def claude_requests(sandbox, how, *replies):
    settings = "{" + how.removeprefix("In settings.json: ") + "}"
    with ClaudeServer() as server:
        server.script += replies
        program = ClaudeCode(sandbox, server)
        program.run("Count.", "--settings", settings)
        transcript = "".join(path.read_text() for path in program.transcripts.rglob("*.jsonl"))
        return [json.dumps(charge.request) for charge in server.charges], transcript


@pytest.mark.parametrize(("tokens", "compacts"), [(95_000, False), (101_000, True)])
def test_claude_code_compacts_at_the_size_that_the_plan_names(sandbox, tokens, compacts):
    how = CLAUDE.compact.format(window=100_000 + CLAUDE.compaction_margin)
    call = [Call("Bash", {"command": "true"})]
    replies = [Reply("Go.", call), Reply("On.", call), Reply("On.", call, cache_read_tokens=tokens)]
    assert ("compact_boundary" in claude_requests(sandbox, how, *replies)[1]) == compacts


@pytest.mark.parametrize(
    ("how", "is_long"), [(CLAUDE.long_cache, True), (CLAUDE.short_cache, False)]
)
def test_claude_code_asks_for_the_cache_s_lifetime(sandbox, how, is_long):
    assert ('"ttl": "1h"' in claude_requests(sandbox, how)[0][0]) == is_long


@pytest.mark.parametrize(("tokens", "is_whole"), [(10_000, True), (3000, False)])
def test_claude_code_limits_a_command_s_output(sandbox, tokens, is_whole):
    how = CLAUDE.limit_results.format(tokens=tokens, chars=round(tokens * 2.5))
    sent, _ = claude_requests(sandbox, how, Reply("Go.", [Call("Bash", {"command": LONG_OUTPUT})]))
    assert ("101750" in sent[-1]) == is_whole


def codex_with(sandbox, server, how):
    codex = Codex(sandbox, server, code_mode=False)
    config = codex.home / "config.toml"
    config.write_text(f"{how.removeprefix('In config.toml: ')}\n{config.read_text()}")
    return codex


@pytest.mark.parametrize(("tokens", "compactions"), [(70_000, 0), (76_000, 1)])
def test_codex_compacts_at_the_size_that_the_plan_names(sandbox, tokens, compactions):
    with CodexServer() as server:
        codex = codex_with(sandbox, server, CODEX.compact.format(window=75_000))
        reply = codex.command("true", "ok")
        reply.input_tokens = tokens
        codex.reply(reply)
        codex.run("Count.")
        assert server.compactions == compactions


@pytest.mark.parametrize(("tokens", "is_whole"), [(10_000, True), (3000, False)])
def test_codex_limits_a_command_s_output(sandbox, tokens, is_whole):
    with CodexServer() as server:
        codex = codex_with(sandbox, server, CODEX.limit_results.format(tokens=tokens))
        codex.reply(codex.command(LONG_OUTPUT, "ok"))
        codex.run("Count.")
        assert ("101750" in json.dumps(server.charges[-1].request)) == is_whole
