"""Install the newest agents from npm into a work folder."""

import json
import subprocess
from pathlib import Path

WORK = Path(__file__).parent / ".work"
PACKAGES = {"claude": "@anthropic-ai/claude-code", "codex": "@openai/codex"}


def install() -> None:
    WORK.mkdir(exist_ok=True)
    newest = [f"{package}@latest" for package in PACKAGES.values()]
    command = ["npm", "install", "--prefix", str(WORK), "--no-audit", "--no-fund", *newest]
    subprocess.run(command, check=True)


def executable(program: str) -> Path:
    return WORK / "node_modules" / ".bin" / program


def version(program: str) -> str:
    manifest = WORK / "node_modules" / PACKAGES[program] / "package.json"
    return str(json.loads(manifest.read_text())["version"])
