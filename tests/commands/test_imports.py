"""What importing the package, and running a command, leave behind."""

import gc
import subprocess
import sys

import pytest
from click.testing import CliRunner

from episodic_analysis.cli import main
from episodic_analysis.garbage_collection import collector_paused
from tests.logs import write


def collector_state():
    return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()


@pytest.mark.parametrize("change", [gc.enable, gc.disable, gc.freeze])
def test_a_pause_leaves_the_collector_as_the_program_set_it(change):
    change()
    try:
        enabled, thresholds, frozen = collector_state()
        with pytest.raises(ImportError), collector_paused():
            import no_such_module  # noqa: F401
        assert collector_state() == (enabled, thresholds, pytest.approx(frozen, rel=0.01))
    finally:
        gc.enable()
        gc.unfreeze()


def test_a_command_inside_a_program_leaves_the_collector_alone():
    before = collector_state()
    assert CliRunner().invoke(main, ["analyze", "--help"]).exit_code == 0
    assert collector_state() == before


DAILY_COST = """
import sys
import episodic_analysis as ea
print(ea.cost_breakdown(ea.load(sys.argv[1]), by="day"), file=sys.stderr)
print(*sys.modules)
"""


def test_an_answer_from_the_cache_imports_no_reader_and_no_renderer(tmp_path):
    logs = write(tmp_path / "log.jsonl", {"event": "llm_call", "cost_usd": 1})
    command = [sys.executable, "-c", DAILY_COST, logs]
    _, imported = (subprocess.check_output(command, text=True).split() for _ in range(2))
    unused = {"altair", "jinja2", "genai_prices", "scipy", "episodic_analysis.formats.registry"}
    assert not unused & set(imported)
