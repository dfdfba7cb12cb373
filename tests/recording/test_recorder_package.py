"""The Recorder's own distribution records and replays with only the packages that it names."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
SCRIPT = """
import sys

class OnlyDeclared:
    def find_spec(self, name, path=None, target=None):
        allowed = {"episodic_analysis", "backports", "msgspec", "re2", "xxhash"}
        allowed |= sys.stdlib_module_names
        if name.partition(".")[0] not in allowed:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyDeclared())
sys.path.insert(0, "site")
import episodic_analysis as ea

assert ea.instrument and "site" in ea.__file__
with ea.Recorder("logs").run("r") as episode:
    ea.tool(lambda command: "ok", "shell")("ls")
    episode.model(lambda: {"usage": {"input_tokens": 5}})()
print(ea.Replay.load(sys.argv[1]).player(ordered=False).call("find_order", {"number": 7}))
"""


def test_its_wheel_is_small_and_works(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, CHECKOUT / "recorder"], check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert sum(file.file_size for file in wheel.filelist) < 3_000_000
        wheel.extractall(tmp_path / "site")
    saved = CHECKOUT / "tests/fixtures/recording-0.1/whole.jsonl"
    command = [sys.executable, "-c", SCRIPT, saved]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("{'number': 7, 'total': 12.5}\n", "")
    assert len((tmp_path / "logs/r.jsonl").read_text().splitlines()) == 5


def test_its_requirements_are_among_the_whole_packages():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]
        for folder in (CHECKOUT, CHECKOUT / "recorder")
    )
    assert set(alone) <= set(whole)
    assert len(alone) < 5
