"""Load AI agents' run logs into validated tables, and question them.

Names are imported on first use, so that an agent that only records never loads a dataframe library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from episodic_analysis.garbage_collection import collector_paused
from episodic_analysis.version import __version__ as __version__

if TYPE_CHECKING:
    from episodic_analysis.analyses.change.compare import compare as compare
    from episodic_analysis.analyses.change.early_warning import early_warning as early_warning
    from episodic_analysis.analyses.cost.cache_misses import cache_misses as cache_misses
    from episodic_analysis.analyses.cost.ceiling_what_if import ceiling_what_if as ceiling_what_if
    from episodic_analysis.analyses.cost.cost_breakdown import cost_breakdown as cost_breakdown
    from episodic_analysis.analyses.cost.cost_ceilings import cost_ceilings as cost_ceilings
    from episodic_analysis.analyses.failures.failure_causes import failure_causes as failure_causes
    from episodic_analysis.analyses.failures.interruptions import interruptions as interruptions
    from episodic_analysis.analyses.failures.pass_rates import pass_rates as pass_rates
    from episodic_analysis.analyses.failures.phase_health import phase_health as phase_health
    from episodic_analysis.analyses.failures.policy_flags import policy_flags as policy_flags
    from episodic_analysis.analyses.failures.recurring_errors import (
        recurring_errors as recurring_errors,
    )
    from episodic_analysis.analyses.failures.unusual_runs import unusual_runs as unusual_runs
    from episodic_analysis.analyses.savings.savings_plan import savings_plan as savings_plan
    from episodic_analysis.analyses.tools.tool_performance import (
        tool_performance as tool_performance,
    )
    from episodic_analysis.archive.archive import Archive as Archive
    from episodic_analysis.display.report import Report as Report
    from episodic_analysis.exceptions import EpisodicError as EpisodicError
    from episodic_analysis.exceptions import RecordedError as RecordedError
    from episodic_analysis.exceptions import ReplayMismatch as ReplayMismatch
    from episodic_analysis.formats.episodic.mapping import Format as Format
    from episodic_analysis.loading import load as load
    from episodic_analysis.loading import sample as sample
    from episodic_analysis.log import Log as Log
    from episodic_analysis.recording.capture.decorator import tool as tool
    from episodic_analysis.recording.capture.http import instrument as instrument
    from episodic_analysis.recording.recorder import Recorder as Recorder
    from episodic_analysis.replay.replay import Replay as Replay
    from episodic_analysis.run.run import Run as Run
    from episodic_analysis.study import Study as Study


_HOMES = {
    "load": "loading",
    "sample": "loading",
    "Log": "log",
    "Run": "run.run",
    "Study": "study",
    "Report": "display.report",
    "Format": "formats.episodic.mapping",
    "Recorder": "recording.recorder",
    "instrument": "recording.capture.http",
    "tool": "recording.capture.decorator",
    "Replay": "replay.replay",
    "Archive": "archive.archive",
    "EpisodicError": "exceptions",
    "ReplayMismatch": "exceptions",
    "RecordedError": "exceptions",
    "failure_causes": "analyses.failures.failure_causes",
    "phase_health": "analyses.failures.phase_health",
    "tool_performance": "analyses.tools.tool_performance",
    "cost_breakdown": "analyses.cost.cost_breakdown",
    "cost_ceilings": "analyses.cost.cost_ceilings",
    "policy_flags": "analyses.failures.policy_flags",
    "recurring_errors": "analyses.failures.recurring_errors",
    "compare": "analyses.change.compare",
    "early_warning": "analyses.change.early_warning",
    "unusual_runs": "analyses.failures.unusual_runs",
    "ceiling_what_if": "analyses.cost.ceiling_what_if",
    "cache_misses": "analyses.cost.cache_misses",
    "interruptions": "analyses.failures.interruptions",
    "savings_plan": "analyses.savings.savings_plan",
    "pass_rates": "analyses.failures.pass_rates",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        with collector_paused():
            module = import_module(f"{__name__}.{_HOMES[name]}")
    except ModuleNotFoundError as error:
        error.add_note(f"{name} needs all of episodic-analysis, and not the Recorder alone.")
        raise
    globals()[name] = getattr(module, name)  # so that later uses don't come here
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
