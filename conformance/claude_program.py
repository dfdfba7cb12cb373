"""Run Claude Code in a sandbox, and keep what it prints."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from conformance.claude_server import MODEL, ClaudeServer
from conformance.sandbox import Sandbox, finish
from conformance.server import Json

_MCP = {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]}
_OPTIONS = (
    *("--print", "--verbose", "--output-format", "stream-json", "--model", MODEL),
    *("--mcp-config", json.dumps({"mcpServers": {"shop": _MCP}})),
    *("--allowedTools", "Bash,Read,Agent,mcp__shop__stock"),
)


class ClaudeCode:
    """`transcripts` is the folder that Claude Code writes. `streams` has a file for each run."""

    def __init__(self, sandbox: Sandbox, server: ClaudeServer) -> None:
        self._sandbox = sandbox
        self.transcripts = sandbox.home / "claude" / "projects"
        self.streams = sandbox.folder / "streams"
        self.streams.mkdir()
        self.environment = {
            "CLAUDE_CONFIG_DIR": str(self.transcripts.parent),
            "ANTHROPIC_DEFAULT_HAIKU_MODEL": "claude-haiku-4-5",
            "CLAUDE_CODE_TMPDIR": str(sandbox.home),
            "XDG_RUNTIME_DIR": str(sandbox.home),
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": "not-a-key",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def run(self, prompt: str, *options: str) -> str:
        """Run one prompt to its end, and return the session id."""
        arguments = [prompt, *_OPTIONS, *options]
        done = self._sandbox.run("claude", arguments, self.environment)
        assert done.stdout, done.stderr
        return self._save(done.stdout)

    def converse(self, prompt: str, answer: Callable[[Json], Json | None], *options: str) -> str:
        """Act as the Agent SDK does: `answer` sees each line, and may send a message back."""
        arguments = [*_OPTIONS, "--input-format", "stream-json", *options]
        process = self._sandbox.start("claude", arguments, self.environment)
        assert process.stdout
        _send(process, {"type": "user", "message": {"role": "user", "content": prompt}})
        printed = ""
        for text in process.stdout:
            printed += text
            line = json.loads(text)
            if line["type"] == "result":
                break
            if message := answer(line):
                _send(process, message)
        return self._save(printed + finish(process).stdout)

    def _save(self, printed: str) -> str:
        number = len(list(self.streams.iterdir())) + 1
        (self.streams / f"{number}.jsonl").write_text(printed)
        lines = map(json.loads, printed.splitlines())
        return str([line["session_id"] for line in lines if line["type"] == "result"][-1])


def _send(process: subprocess.Popen[str], message: Json) -> None:
    print(json.dumps(message), file=process.stdin, flush=True)
