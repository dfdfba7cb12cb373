"""Run the real Codex against the scripted server, in code mode and with plain tool calls."""

import json
import signal
import sys
import time
from pathlib import Path

import pytest

import episodic_analysis as ea
from conformance.checks import assert_matches_ledger, assert_spend_matches
from conformance.codex_server import CodexServer, Reply, say
from conformance.sandbox import finish

PLAIN_MODEL = "gpt-5.5"  # the one model that has no code mode
# Codex asks the provider to write a compaction's summary only if the provider is named OpenAI.
CONFIG = """
model_provider = "scripted"
sandbox_mode = "workspace-write"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false, enable_request_compression = false }}

[model_providers.scripted]
name = "OpenAI"
base_url = "{url}/v1"
wire_api = "responses"

[mcp_servers.fruit-shop]
command = "{python}"
args = ["{mcp_server}"]
required = true
"""
ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "It needs more."}


class Codex:
    """Codex with a scratch home, and the script that its model follows."""

    def __init__(self, sandbox, server, code_mode):
        self.sandbox, self.server, self.code_mode = sandbox, server, code_mode
        self.home = sandbox.home / "codex"
        self.home.mkdir()
        mcp_server = Path(__file__).with_name("mcp_server.py")
        config = CONFIG.format(url=server.url, python=sys.executable, mcp_server=mcp_server)
        if not code_mode:
            config = f'model = "{PLAIN_MODEL}"\n{config}'
        (self.home / "config.toml").write_text(config)

    def reply(self, *replies, to="user"):
        self.server.replies[to] += replies

    def call(self, tool, args, outcome, script_outcome="ok"):
        """A reply that calls a tool. In code mode a script calls it, and prints nothing."""
        if self.code_mode:
            source = f"await tools.{tool}({json.dumps(args)})"
            item = {"type": "custom_tool_call", "name": "exec", "input": source}
            return Reply([item], [("exec", script_outcome), (tool, outcome)])
        if isinstance(args, str):
            item = {"type": "custom_tool_call", "name": tool, "input": args}
            return Reply([item], [(tool, outcome)])
        namespace, _, name = tool.rpartition("__")
        return Reply([function_call(namespace, name, args)], [(tool, outcome)])

    def command(self, command, outcome, script_outcome="ok", **args):
        return self.call("exec_command", {"cmd": command} | args, outcome, script_outcome)

    def start(self, *arguments):
        arguments = ["exec", "--json", *arguments]
        process = self.sandbox.start("codex", arguments, {"CODEX_HOME": str(self.home)})
        process.stdin.close()  # Codex reads it to its end before it starts
        process.stdin = None
        return process

    def run(self, *arguments, status=0):
        """Return the thread's id."""
        result = finish(self.start(*arguments))
        assert result.returncode == status, result.stderr
        return json.loads(result.stdout.splitlines()[0])["thread_id"]

    def interrupt_when(self, condition):
        process = self.start("Go.")
        deadline = time.monotonic() + 60
        while not condition() and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        finish(process)

    def check(self):
        assert not any(self.server.replies.values()), "Codex did not ask for every reply"
        log = ea.load(self.home / "sessions")
        assert_matches_ledger(log, self.server)
        assert log.llm_calls.count().execute() == len(self.server.charges)
        return log


def function_call(namespace, name, args):
    item = {"type": "function_call", "name": name, "arguments": json.dumps(args)}
    return item | {"namespace": namespace} if namespace else item


@pytest.fixture(params=["code_mode", "plain_calls"])
def codex(request, sandbox):
    with CodexServer() as server:
        yield Codex(sandbox, server, request.param == "code_mode")


def test_commands(codex):
    codex.reply(
        codex.command("echo hello", "ok"),
        codex.command("ls missing", "failed"),
        codex.command("grep absent /dev/null", "no_match"),
        codex.call("apply_patch", "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch", "ok"),
    )
    codex.run("Go.")
    log = codex.check()
    [error] = log.errors.to_pandas().itertuples()
    assert "No such file or directory" in error.message
    [run] = log.runs.to_pandas().itertuples()
    assert (run.project, run.ending, run.tool_errors) == ("shop", "finished", 1)
    assert run.cost_complete


def test_commands_that_outlive_their_calls(codex):
    codex.reply(
        codex.command("sleep 2; exit 3", "failed", yield_time_ms=250),
        codex.command("sleep 60", "cancelled", yield_time_ms=250),
        codex.command("sleep 3", "ok"),
    )
    codex.run("Go.")
    assert codex.check().runs.ending.to_list() == ["finished"]


@pytest.mark.parametrize("policy", ["on-request", "never"])
def test_a_command_without_approval(codex, policy):
    reply = codex.command("echo hello", "refused", "cancelled", **ESCALATED)
    if codex.code_mode and policy == "never":
        reply.outcomes = [("exec", "refused")]  # Codex logs nothing of the command itself
    codex.reply(reply)
    codex.run("-c", f'approval_policy="{policy}"', "Go.")
    codex.check()


def test_an_mcp_tool(codex):
    codex.reply(
        codex.call("mcp__fruit_shop__stock", {"item": "apples"}, "ok"),
        codex.call("mcp__fruit_shop__stock", {"item": "pears"}, "failed"),
    )
    codex.run("Go.")
    assert codex.check().errors.message.to_list() == ["No such item"]


def test_a_subagent(codex):
    spawn = function_call("collaboration", "spawn_agent", {"task_name": "look", "message": "Look."})
    wait = function_call("collaboration", "wait_agent", {"timeout_ms": 60_000})
    codex.reply(
        codex.command("echo hello", "ok"),  # the subagent's rollout opens with a copy of this
        Reply([spawn], [("spawn_agent", "ok")]),
        Reply([wait], [("wait_agent", "ok")]),
    )
    codex.reply(codex.command("sleep 1; ls missing", "failed"), to="subagent")
    thread = codex.run("--enable", "multi_agent_v2", "Go.")
    log = codex.check()
    assert log.runs.run_id.to_list() == [thread]
    assert log.runs.cost_complete.to_list() == [True]
    assert log.errors.agent_type.to_list() == ["default"]
    [parent] = codex.home.glob(f"sessions/**/*{thread}.jsonl")
    assert ea.load(parent).runs.cost_complete.to_list() == [False]


def test_a_guardian(codex):
    reply = codex.command("echo hello", "refused", **ESCALATED)
    if codex.code_mode:
        reply.outcomes = [("exec", "refused")]
    codex.reply(reply)
    codex.reply(say(json.dumps({"outcome": "deny", "rationale": "No."})), to="guardian_review")
    thread = codex.run("-c", 'approvals_reviewer="auto_review"', "Go.")
    assert codex.check().runs.run_id.to_list() == [thread]
    [parent] = codex.home.glob(f"sessions/**/*{thread}.jsonl")
    assert_spend_matches(ea.load(parent), codex.server)


def test_a_resume_with_another_tier_and_model(codex):
    codex.reply(codex.command("ls missing", "failed"))
    thread = codex.run("-c", 'service_tier="priority"', "First.")
    codex.run("resume", thread, "-c", 'service_tier="default"', "Second.")
    codex.run("resume", thread, "--model", "gpt-6-sol", "Third.")
    assert codex.check().runs.run_id.to_list() == [thread]


def test_a_fork(codex):
    codex.reply(codex.command("ls missing", "failed"))
    first = codex.run("First.")
    second = codex.run("fork", first, "Second.")
    codex.run("resume", first, "Not in a fork.")
    third = codex.run("fork", second, "Third.")
    log = codex.check()
    assert set(log.runs.run_id.to_list()) == {first, second, third}
    messages = log.run(third).replay().messages()
    asked = [message["content"] for message in messages if message["role"] == "user"]
    assert asked == ["First.", "Second.", "Third."]
    assert sum(message["role"] == "tool" for message in messages) == 1


@pytest.mark.parametrize("provider", ["OpenAI", "Other"])
def test_a_compaction(codex, provider):
    large = codex.command("echo hello", "ok")
    large.input_tokens = 90_000
    codex.reply(large, codex.command("ls missing", "failed"))
    limit = "model_auto_compact_token_limit=80000"
    codex.run("-c", limit, "-c", f'model_providers.scripted.name="{provider}"', "Go.")
    log = codex.check()
    assert codex.server.compactions == log.events.event.to_list().count("compaction") == 1
    assert log.runs.cost_complete.to_list() == [True]


def test_an_interrupted_command(codex):
    codex.reply(codex.command("touch started; sleep 60", "cancelled", "cancelled"))
    codex.interrupt_when((codex.sandbox.project / "started").exists)
    assert codex.check().runs.ending.to_list() == ["cut_off"]


def test_an_interrupted_response(codex):
    codex.reply(codex.command("echo hello", "ok"), Reply(say("First,").items, hangs=True))
    codex.interrupt_when(codex.server.is_hanging.is_set)
    [run] = codex.check().runs.to_pandas().itertuples()
    assert (run.ending, run.cost_complete) == ("cut_off", False)


def test_an_api_error(codex):
    codex.reply(Reply(status=500), codex.command("echo hello", "ok"), Reply(status=400))
    codex.run("Go.", status=1)
    log = codex.check()
    assert log.runs.ending.to_list() == ["api_error"]
    assert log.errors.message.to_list() == ["The scripted server refuses."]
