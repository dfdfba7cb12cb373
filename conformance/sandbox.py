"""Run an agent with a scratch home, an empty environment and no network but loopback."""

import shutil
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from conformance.install import executable

TIMEOUT_SECONDS = 90


def with_loopback_only(command: Sequence[str]) -> list[str]:
    """Wrap a command so that it runs in a new network namespace."""
    script = 'ip link set lo up && exec "$@"'
    return ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh", *command]


class Sandbox:
    """A home folder, and a git repository named `shop`, on the branch `main`, to work in."""

    def __init__(self, folder: Path) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("The agents must not reach a network. Run `make conformance`.")
        self.folder = folder
        self.home = folder / "home"
        self.project = folder / "shop"
        self.home.mkdir()
        node = Path(shutil.which("node") or "/usr/bin/node")  # Codex starts through a Node script
        self._environment = {"HOME": str(self.home), "PATH": f"{node.parent}:/usr/bin:/bin"}
        git_init = ["git", "init", "--quiet", "--initial-branch=main", str(self.project)]
        subprocess.run(git_init, env=self._environment, check=True)

    def start(
        self, program: str, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> subprocess.Popen[str]:
        """Start `claude` or `codex`, with pipes for its input and output."""
        return subprocess.Popen(
            [str(executable(program)), *arguments],
            cwd=self.project,
            env={**self._environment, **environment},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(
        self, program: str, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> subprocess.CompletedProcess[str]:
        """Run `claude` or `codex` to its end."""
        return finish(self.start(program, arguments, environment))


def finish(process: subprocess.Popen[str]) -> subprocess.CompletedProcess[str]:
    """Close a program's input and collect its output. Kill it if it does not end."""
    with process:
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
