"""Golden runs: recorded once, then replayed by pytest."""

import os
import subprocess
import sys

import pytest

import episodic_analysis as ea

FILES = {"a.py": "rounds twice", "b.py": "fine"}


class Agent:
    """It reads the files that its model names, and reports on them."""

    def __init__(self):
        self.live = []

    def read(self, path, now=0):
        self.live.append("read")
        return FILES[path]

    def __call__(self, run, paths=("a.py", "b.py"), prompt="Look.", now=0, order=sorted):
        def model(prompt):
            self.live.append("model")
            return list(paths)

        read, named = run.tool(self.read), run.model(model)(prompt)
        run.output = order(read(path, now=now) for path in named)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "golden" / "look.jsonl"


@pytest.fixture
def option(request, monkeypatch):
    return lambda name, on: monkeypatch.setattr(request.config.option, name, on)


@pytest.fixture
def agent(golden_run, option, path):
    option("golden_record", True)
    option("golden_live_model", False)
    with golden_run(path) as run:
        Agent()(run)
    option("golden_record", False)
    return Agent()


def test_nothing_runs_live(golden_run, agent, path):
    with golden_run(path) as run:
        agent(run)
    assert (agent.live, run.output) == ([], ["fine", "rounds twice"])
    assert ea.load(path, strict=True).tool_calls.count().execute() == 2


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"now": 1}, r'step 3 \(turn 1\): read was called with other.*-  "now": 0,\n\+  "now": 1'),
        ({"prompt": "See."}, r'step 2 \(turn 1\): .*another prompt.*\+  "prompt": "See."'),
        ({"order": list}, r"The output differs.*\+  \"fine\""),
        ({"order": next}, r"step 5 \(turn 1\): the agent never called read"),
    ],
)
def test_a_change_fails_at_its_step(golden_run, agent, path, change, said):
    again = r".*pytest --golden-record '\S*test_golden.py::test_a_change"
    with pytest.raises(pytest.fail.Exception, match=f"(?s){said}{again}"), golden_run(path) as run:
        agent(run, **change)
    assert agent.live == []


def test_named_arguments_may_differ(golden_run, agent, path):
    with golden_run(path, ignore=["now"]) as run:
        agent(run, now=99)
    assert agent.live == []


@pytest.mark.parametrize("by_option", [True, False])
def test_a_live_model_has_recorded_tools_and_its_output_is_compared(
    golden_run, agent, path, option, by_option
):
    option("golden_live_model", by_option)
    with golden_run(path, live_model=not by_option) as run:
        agent(run, paths=("b.py", "a.py"), prompt="A new prompt.")
    for paths, said in ((["b.py"], "output differs"), (["c.py"], "other arguments")):
        failing = pytest.raises(pytest.fail.Exception, match=said)
        with failing, golden_run(path, live_model=not by_option) as run:
            agent(run, paths=paths)
    assert agent.live == ["model"] * 3


def test_recording_again_keeps_the_old_file_if_the_test_fails(golden_run, agent, path, option):
    before = path.read_bytes()
    option("golden_record", True)
    with pytest.raises(KeyError), golden_run(path) as run:
        agent(run, paths=["missing.py"])
    assert path.read_bytes() == before
    with golden_run(path) as run:
        agent(run, paths=["b.py"])
    assert ea.Replay.load(path).output == ["fine"]


def test_a_test_cannot_pass_by_comparing_nothing(golden_run, agent, path, tmp_path):
    failing = pytest.raises(pytest.fail.Exception, match=r"never set run\.output")
    with failing, golden_run(path, live_model=True):
        pass
    cut = ea.load(path).run("look").replay(turn=1).save(tmp_path / "cut.jsonl")
    with pytest.raises(ea.EpisodicError, match="would run live"), golden_run(cut):
        pass


def test_from_the_command_line(tmp_path):
    test = tmp_path / "test_agent.py"
    test.write_text(
        "import sys\n"
        "def test_it(golden_run):\n"
        "    assert 'pandas' not in sys.modules\n"
        "    with golden_run('golden/it.jsonl') as run:\n"
        "        run.output = run.tool(lambda text: text.upper(), 'shout')('one')\n"
    )

    def run(*options):
        command = [sys.executable, "-Bm", "pytest", "-p", "episodic_analysis.testing.plugin"]
        alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        done = subprocess.run(
            [*command, *options], cwd=tmp_path, env=alone, capture_output=True, text=True
        )
        return done.returncode, done.stdout

    status, said = run()
    assert status == 1
    assert "To record it: pytest --golden-record test_agent.py::test_it" in said
    assert [run("--golden-record")[0], run()[0]] == [0, 0]
    test.write_text(test.read_text().replace("one", "two"))
    status, said = run()
    assert status == 1
    assert "it.jsonl: step 2: shout was called with other arguments." in said
