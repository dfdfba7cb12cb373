"""The README and the docs: their examples run, and their links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.builders.examples import EXAMPLES

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data" / "sample", tmp_path / "logs")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples(page, folder):
    (folder / "examples.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, "examples.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def shell(line, folder):
    """The home folder is the test's own, with logs where Claude Code keeps them."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    settings = os.environ | {"HOME": str(folder), "PATH": path}
    return subprocess.run(line, shell=True, env=settings, capture_output=True, text=True)


@pytest.mark.parametrize("page", pages_with("sh"))
def test_shell_examples(page, folder):
    (folder / ".claude/projects").mkdir(parents=True)
    (folder / ".claude/projects/s1.jsonl").write_bytes(EXAMPLES["transcript"])
    (folder / "outcomes.csv").write_text("ticket,success\nBILL-482,true\n")
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith(("episodic", "openssl")):  # not make, a benchmark or another's agent
            line = re.sub(r"^(episodic lab \S+).*", r"\1 --no-open", line)
            done = shell(line.replace("--last", "--as-of 2026-06-01 --last"), folder)
            assert done.returncode == 0, (line, done.stderr)


@pytest.mark.parametrize("page", pages_with("console"))
def test_shown_output(page, folder):
    for block in blocks(page, "console"):
        line, _, output = block.removeprefix("$ ").partition("\n")
        assert shell(line, folder).stdout == output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings]
