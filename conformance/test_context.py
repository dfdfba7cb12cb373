"""Each tool result's cost in `context`, against a server that counts what the agents send."""

import json
import random

import pytest

import episodic_analysis as ea
from conformance import claude_server, codex_server
from conformance.claude_program import ClaudeCode
from conformance.claude_server import Call, ClaudeServer
from conformance.codex_server import CodexServer
from conformance.counting import Meter, count_tokens
from conformance.server import Charge
from conformance.test_codex import Codex, function_call

LINES = {"a.py": 300, "b.py": 60, "c.py": 200, "d.py": 120, "e.py": 250}


@pytest.fixture(autouse=True)
def files(sandbox):
    draw = random.Random(0)
    words = ["total", "price", "order_id", "x", "customer", "len", "items", "42", "discounted"]
    for name, lines in LINES.items():
        text = ("{} = {}({}, {})\n".format(*draw.choices(words, k=4)) for _ in range(lines))
        (sandbox.project / name).write_text("".join(text))


class CountingClaudeServer(ClaudeServer):
    def __init__(self):
        super().__init__()
        self.meter = Meter(misses={4})

    def _charge(self, reply, request):
        [model] = (name for name in claude_server.PRICES if name.startswith(request["model"]))
        _, read_price, write_price, _ = claude_server.PRICES[model]
        parts = [{"tools": request.get("tools"), "system": request.get("system")}]
        for message in request["messages"]:
            content = message["content"]
            parts += content if isinstance(content, list) else [{"text": content}]
        read, written = self.meter.bill(parts, read_price, write_price)
        output = count_tokens([reply.text, *([call.tool, call.arguments] for call in reply.calls)])
        number = len(self.charges) + 1
        self.charges.append(
            Charge(f"msg_{number:024}", model, 0, read, written, output, 0, request)
        )
        return self.charges[-1]


class CountingCodexServer(CodexServer):
    def __init__(self):
        super().__init__()
        self.meter = Meter(misses={4})

    def _charge(self, response_id, request, reply):
        input_price, read_price, write_price, _ = codex_server.PRICES[request["model"], None]
        parts = [{name: request.get(name) for name in ("tools", "instructions")}, *request["input"]]
        read, new = self.meter.bill(parts, read_price, write_price or input_price)
        details = {"cached_tokens": read, "cache_write_tokens": new if write_price else 0}
        usage = {"input_tokens": read + new, "output_tokens": count_tokens(reply.items)}
        return usage | {"input_tokens_details": details, "total_tokens": sum(usage.values())}


def assert_true_costs(log, meter, results):
    calls = log.tool_calls.to_pandas()
    calls["sent_as"] = calls["parent_call_id"].fillna(calls["call_id"])
    rows = log.context.to_pandas().query("content == 'tool result'").merge(calls, on="step")
    found = rows.groupby("sent_as")["cost_usd"].sum().to_dict()
    assert len(meter.result_usd) == results
    assert found == pytest.approx(dict(meter.result_usd), rel=0.1)


def test_claude_code(sandbox):
    def read(*names):
        return claude_server.Reply("I'll read.", [Call("Read", {"file_path": n}) for n in names])

    with CountingClaudeServer() as server:
        claude = ClaudeCode(sandbox, server)
        shell = claude_server.Reply(calls=[Call("Bash", {"command": "cat d.py"})])
        server.script = [read("a.py"), read("b.py", "c.py"), shell]
        session = claude.run("Start")
        claude.run("Think it over", "--resume", session)
        server.script = [claude_server.Reply("<summary>Read four files.</summary>")]
        claude.run("/compact", "--resume", session)
        server.script = [read("e.py")]
        claude.run("Go on", "--resume", session)
    log = ea.load(claude.transcripts)
    # The request that writes a summary is on no line of the transcript, only in its total.
    assert_true_costs(log, server.meter, results=5)


@pytest.mark.parametrize("code_mode", [True, False])
def test_codex(sandbox, code_mode):
    def read(*names):
        calls = [{"cmd": f"cat {name}"} for name in names]
        if not code_mode:
            return codex_server.Reply([function_call("", "exec_command", call) for call in calls])
        lines = [f"text((await tools.exec_command({json.dumps(call)})).output);" for call in calls]
        script = {"type": "custom_tool_call", "name": "exec", "input": "\n".join(lines)}
        return codex_server.Reply([script])

    with CountingCodexServer() as server:
        codex = Codex(sandbox, server, code_mode)
        codex.reply(read("a.py"), read("b.py", "c.py"), read("d.py"), read("e.py"))
        codex.run("Go.")
    log = ea.load(codex.home / "sessions")
    assert_true_costs(log, server.meter, results=4 if code_mode else 5)
    commands = ea.cost_breakdown(log, by="command").table
    assert commands["cost_usd"][0] > 0.9 * sum(server.meter.result_usd.values())
