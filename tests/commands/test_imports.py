"""What importing the package, and running a command, leave behind."""

import gc

import pytest
from click.testing import CliRunner

from episodic_analysis.cli import main
from episodic_analysis.collector import collector_paused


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
