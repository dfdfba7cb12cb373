"""What to simulate."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, get_args

Story = Literal[
    "forced_draft", "leaked_flag", "degraded_tool", "ceilings", "prompt_change",
    "crash", "damaged_line", "loop", "cost_outlier", "cache_misses", "long_success",
]  # fmt: skip
STORIES: frozenset[Story] = frozenset(get_args(Story)) - {"long_success"}  # those of the sample


@dataclass(frozen=True)
class Tuning:
    """Long runs with pauses, and settings for the context. Sizes are in tokens.

    No setting changes a run's random numbers, so two fleets that differ in one do the same work.
    """

    extra_reads: int = 25  # at most, in a run
    pause_rate: float = 0.03  # of turns
    pause_minutes: tuple[float, float] = (6, 90)
    compact_at: float = 180_000
    restart_over: float | None = None  # summarise before a pause that outlasts the cache
    cache_life_ms: float = 300_000
    result_limit: int | None = None
    start_cut: int = 0
    # The share of what a summary drops that the agent reads again, and of shortened results whose
    # rest it asks for.
    reads_again: float = 0


@dataclass(frozen=True)
class Fleet:
    """The defaults give the bundled sample. With `stories=frozenset()` nothing is planted.

    A run's randomness comes from `seed` and its number alone, and a cap only cuts it short.
    """

    runs: int = 280
    days: float = 28
    end: datetime = datetime(2026, 6, 1, tzinfo=UTC)
    seed: int = 0
    stories: frozenset[Story] = STORIES
    # The story "degraded_tool": from this time on, the tool fails this many times as often.
    degraded_tool: str = "search_code"
    degraded_from: datetime = datetime(2026, 5, 27, 14, tzinfo=UTC)
    error_factor: float = 9
    # A run fails at the first model call that takes its spend, or that of `cap_phase`, over this.
    cap_usd: float | None = None
    cap_phase: str | None = None
    file_per: Literal["day", "run"] = "day"
    tuning: Tuning | None = None


@dataclass(frozen=True)
class Planted:
    """Where a story was planted. A cache miss has its turn and its cause."""

    story: Story
    run_id: str
    turn: int | None = None
    cause: Literal["idle gap", "model switch", "compaction", "changed prefix"] | None = None
